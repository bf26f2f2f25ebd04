"""Every setting, with its type, default and help text.

The command line makes its flags from these fields. To give a setting a flag, declare it with `setting()` and name it
in one of the groups in `cli/options.py`.
"""

import re
import shlex
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, SecretStr

from selfcorrect.config.field_types import (
    AgentPrompt,
    BranchName,
    CaseInsensitive,
    CommaList,
    Count,
    DebianPackages,
    Dollars,
    Duration,
    EnvEntries,
    Globs,
    Headers,
    ImageName,
    IncludeGlobs,
    LiteralEnvEntries,
    Minutes,
    PortMapping,
    Positive,
    ProjectFolder,
    ProjectGlob,
    RepositoryName,
    RetryCount,
    SecretUrls,
    ServiceName,
    Size,
    StrictModel,
    UrlPath,
    VariableNames,
)
from selfcorrect.core.typography import find_typographic_character
from selfcorrect.core.verdict import Evidence


def _validate_regex(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"give a regular expression ({error})") from None
    return text


def _validate_command(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("give a shell command")
    if character := find_typographic_character(text):
        raise ValueError(f"it has {character}; type the plain character, or put it in straight quotes")
    return text


def _split_words(value: object) -> object:
    try:
        return shlex.split(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("close its quotes, or give a list of words") from None


RegexPattern = Annotated[str, AfterValidator(_validate_regex)]
ShellCommand = Annotated[str, AfterValidator(_validate_command)]
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
"""Reads one string as a list of one item. For lists whose items may hold commas."""
ShellCommands = Annotated[tuple[ShellCommand, ...], OneOrMore]
MergeMethod = Literal["squash", "merge", "rebase"]


def setting(
    default: object, metavar: str | None, help: str, *, repeatable: bool = False, suggest: tuple[str, ...] = ()
) -> Any:
    """Declare a field that has a command-line flag.

    Args:
        default: The default value. `--help` shows it after the help text, unless it is empty.
        metavar: What `--help` calls the flag's value. None makes an on/off switch.
        help: What the setting means.
        repeatable: Whether the flag may be given several times, to make a list.
        suggest: Values for shell completion, beside those that the field's type lists.
    """
    flag: dict[str, Any] = {"metavar": metavar, "repeatable": repeatable, "suggest": list(suggest)}
    return Field(default, description=help, json_schema_extra=flag)


class CommandSettings(StrictModel):
    """One entry of `[[checks]]`: a command, with its input and expected output."""

    command: ShellCommand
    name: str | None = None
    stdin: str = ""
    output: str | None = None
    """What the command must print. `...` stands for any text."""
    exit_code: Annotated[int, Field(ge=0, le=255)] = 0

    @property
    def is_example(self) -> bool:
        """Whether the check expects a particular result, and not just that the command succeeds."""
        return self.output is not None or self.exit_code != 0


class RequestSettings(StrictModel):
    """One entry of `[[server.requests]]`. A table or a list as `body` or `reply` stands for JSON."""

    path: UrlPath
    method: Annotated[str, Field(pattern=r"^[A-Za-z]+$")] = "GET"
    headers: Headers = Field(default_factory=dict)
    body: JsonValue = None
    status: Annotated[int, Field(ge=100, le=599)] | None = None
    reply_headers: Headers = Field(default_factory=dict)
    reply: JsonValue = None


class ServerSettings(StrictModel):
    """The `[server]` table: a web server to start, and requests to send to it."""

    command: ShellCommand | None = None
    """By default, the project's main file is run."""
    port: Annotated[int, Field(ge=1024, le=65535)] | None = None
    """Also given to the server as `PORT`. By default, whichever port it listens on."""
    health: UrlPath | None = None
    requests: tuple[RequestSettings, ...] = ()


class ServiceSettings(StrictModel):
    """One entry of `[[services]]`: a server, such as a database, that runs in a container beside the checks."""

    name: ServiceName
    image: ImageName
    env: Annotated[LiteralEnvEntries, Field(repr=False)] = ()
    command: Annotated[tuple[str, ...], BeforeValidator(_split_words)] = ()
    health: ShellCommand | None = None
    """Runs in the service's container, and succeeds once the service is ready."""
    port: PortMapping | None = None
    """By default, the usual port of the image."""
    timeout: Annotated[Duration, Field(le=600)] | None = None
    """The time in which it must become healthy."""


def _read_none_as_empty(value: object) -> object:
    return () if isinstance(value, str) and value.strip().lower() == "none" else value


def _validate_unique_names(services: tuple[ServiceSettings, ...]) -> tuple[ServiceSettings, ...]:
    if len({service.name.lower() for service in services}) < len(services):
        raise ValueError("give each service a name of its own")
    return services


Services = Annotated[
    tuple[ServiceSettings, ...],
    Field(max_length=16),
    BeforeValidator(_read_none_as_empty),
    AfterValidator(_validate_unique_names),
]


class ComponentSettings(StrictModel):
    """One entry of `[[components]]`: a part of the project. Its commands and paths are relative to its root."""

    root: ProjectFolder
    language: str | None = None
    """By default, it is detected from the files below the root."""
    test_command: ShellCommand | None = None
    junit_path: ProjectGlob | None = None
    image: str | None = None
    extras: CommaList | None = None
    groups: CommaList | None = None
    packages: CommaList = ()
    system_packages: DebianPackages | None = None
    setup: ShellCommands | None = None


class Ceiling(StrictModel):
    """The `[ceiling]` table: the most that a project's own settings file may ask for."""

    max_attempts: Count = 20
    timeout: Duration = 1800
    memory: Size = 4 * 2**30
    disk: Size = 4 * 2**30
    cpus: Positive = 8
    processes: Count = 2048


class IterateSettings(StrictModel):
    """The `[iterate]` table, which configures the outer loop. `validate --repo` reads its GitHub settings too."""

    repo: RepositoryName | None = setting(None, "OWNER/NAME", "The repository on GitHub.")
    dir: str | None = setting(None, "DIR", "A git repository on this machine, in place of one on GitHub.")
    base: BranchName | None = setting(None, "BRANCH", "The branch to merge into. Default: the repository's own.")
    prompt: AgentPrompt = setting("Do something interesting in this codebase", "TEXT", "What each session is told.")
    api_key: SecretStr | None = None
    github_token: SecretStr | None = None
    jules_url: str = setting("https://jules.googleapis.com/v1alpha", "URL", "The address of the Jules API.")
    github_url: str = setting("https://api.github.com", "URL", "The address of GitHub's API.")
    git_url: str | None = setting(None, "URL", "The repository's clone URL.")
    state_dir: str | None = setting(None, "DIR", "Where the loop keeps its state and its log.")
    alerts: SecretUrls = setting((), "URL", "An Apprise address. Put a secret one in your settings.", repeatable=True)

    quota: Count = setting(100, "N", "Sessions in a rolling day.")
    quota_period: Duration = 24 * 3600
    max_sessions: Count | None = setting(None, "N", "Stop after this many sessions.")
    agent_timeout: Minutes = setting(60, "MINUTES", "The time for a session, in minutes or such as 90s or 2h.")
    poll: Duration = setting(10, "SECONDS", "The time between checks of a session.")
    grace: Duration = setting(120, "SECONDS", "How long a session or a pull request may take to appear.")
    max_replies: RetryCount = 3

    merge: bool = setting(True, None, "Merge a pull request that passes, or leave it open.")
    merge_method: Annotated[MergeMethod, CaseInsensitive] | None = setting(
        None, "METHOD", "squash, merge or rebase. Default: the first allowed."
    )
    merge_wait: Duration | None = setting(None, "TIME", "How long to wait for GitHub's own checks and reviews.")
    other_checks: Annotated[Literal["wait", "ignore"], CaseInsensitive] = "wait"
    protected: Globs = setting((), "GLOBS", "More paths whose changes a person must merge.")
    allow_untested: bool = setting(False, None, "Do not ask for tests, on a base that has none or for new code.")
    allow_test_changes: bool = setting(False, None, "Let pull requests drop or rewrite tests.")
    max_revisions: RetryCount = setting(2, "N", "How often an agent may fix its change if that fails.")
    repair: bool | None = setting(
        None, None, "Repair a change that its agent could not, as `fix` would. Default: when you name a model."
    )
    on_reject: Annotated[Literal["close", "leave"], CaseInsensitive] = setting(
        "close", "close|leave", "What to do with a pull request that still fails."
    )

    max_rejections: Count = setting(5, "N", "Pause after this many rejections in a row.")
    max_failures: Count = 10
    wait: bool = setting(False, None, "Stay through a pause until `iterate resume`, and do not exit 4.")
    retries: RetryCount = setting(3, "N", "Retries for each request that fails.")
    backoff: Duration = setting(2, "SECONDS", "The wait before the first retry. It doubles each time.")
    cooldown: Duration = setting(300, "SECONDS", "The wait for a new session after a 5xx, and after the last retry.")


class AgentSettings(StrictModel):
    """Settings of the coding CLI that the operator or the outer loop drives."""

    agent: str | None = setting(
        None,
        "NAME",
        "claude, codex, opencode, antigravity, aider, mini-swe-agent, codebuff, selfcorrect, or a profile of yours.",
        suggest=("claude", "codex", "opencode", "antigravity", "aider", "mini-swe-agent", "codebuff", "selfcorrect"),
    )
    agent_command: str | None = setting(
        None, "COMMAND", "Any other CLI. {prompt} stands for the prompt, as one argument."
    )
    agent_on_host: bool = setting(False, None, "Run the agent on this machine, where it can do whatever you can.")
    agent_image: str | None = setting(None, "IMAGE", "Run the agent in a container of this image.")
    agent_network: str = setting("none", "NAME", "The container's Docker network, such as bridge or host.")
    agent_env: VariableNames = setting((), "NAMES", "Variables of yours that the container gets.")
    agent_memory: Size = setting(2 * 2**30, "SIZE", "The container's memory.")
    agent_timeout: Duration = setting(1800, "TIME", "The agent's time for one attempt.")
    agent_interval: Annotated[float, Field(ge=0, le=1e6)] = setting(2, "SECONDS", "The least time between two prompts.")
    agent_deny: Annotated[tuple[RegexPattern, ...], OneOrMore] = setting(
        (), "REGEX", "Stop the agent if it reports such a command.", repeatable=True
    )
    agent_log: str | None = setting(None, "FILE", "Append the agent's input and output to this file.")


class Settings(AgentSettings):
    """All the settings of a run."""

    model: str | None = setting(
        None, "NAME", "A litellm name, a .gguf file or hf:ORG/NAME. Default: a local server's, else built in."
    )
    analyzer_model: str | None = setting(None, "NAME", "Another model for analysing failures.")
    escalate_model: str | None = setting(None, "NAME", "A stronger model that takes over when the first is stuck.")
    api_base: str | None = setting(None, "URL", "The address of the model's server.")
    api_key: SecretStr | None = None
    """It has no flag, because a flag would show in the process list."""
    context_window: Annotated[int, Field(ge=1024)] | None = setting(None, "TOKENS", "The size of the model's window.")
    reply_tokens: Annotated[int, Field(ge=16)] | None = setting(None, "TOKENS", "The longest reply.")
    model_timeout: Duration = setting(600, "TIME", "How long the model may stay silent.")
    seed: Annotated[int, Field(ge=0, lt=2**30)] | None = setting(None, "N", "Makes sampling repeatable.")
    thinking: Annotated[Literal["auto", "off", "low", "medium", "high"], CaseInsensitive] = setting(
        "auto", "auto|off|low|medium|high", "How much the model reasons before it answers."
    )
    offline: bool = setting(False, None, "Download nothing, and use no model off this machine.")

    author: Annotated[Literal["auto", "stepwise", "tools"], CaseInsensitive] = setting(
        "auto",
        "auto|stepwise|tools",
        "stepwise: fixed steps, for small models. tools: the model reads and runs things.",
    )
    file: Annotated[tuple[str, ...], OneOrMore] = setting(
        (), "PATH", "A file that the model must see.", repeatable=True
    )
    refactor: bool = setting(False, None, "Change the code as the goal says, and keep every test's outcome.")
    allow_behavior_changes: bool = setting(
        False, None, "Let a change update what a test expects, if the test is no weaker for it."
    )
    analyze: Annotated[Literal["auto", "always", "never"], CaseInsensitive] = setting(
        "auto",
        "auto|always|never",
        "When the model explains a failure. auto: on each new one, except syntax and import errors.",
    )
    search: bool | None = setting(
        None, None, "Try small edits before asking the model. Default: when the checks are your own."
    )
    search_time: Duration = setting(20, "TIME", "The time for each search of small edits.")
    max_attempts: Count = setting(
        5, "N", "Drafts and repairs, the first included. If unset, up to 2 more confirm a pass."
    )
    max_steps: Count = setting(100, "N", "Replies of a model that works with tools, in the whole run.")
    keep_best: bool = setting(False, None, "Write the best attempt over existing files even if it does not pass.")
    autonomy: Annotated[Literal["auto", "confirm", "report"], CaseInsensitive] = setting(
        "auto", "LEVEL", "auto; confirm: ask before each change runs; report: change nothing, suggest a patch."
    )
    branch: str | None = setting(
        None, "NAME", "Deliver the result as commits on a new git branch, not in the working tree."
    )
    max_time: Duration | None = setting(None, "TIME", "The time for the whole run, such as 90 (seconds), 10m or 1h.")
    token_budget: Count | None = setting(None, "N", "Tokens of all prompts and replies together.")
    max_cost: Dollars | None = setting(None, "DOLLARS", "The cost of the run, for a model whose price litellm knows.")
    templates: str | None = None
    """A folder of prompt templates that replace the built-in ones of the same name."""

    require_evidence: Annotated[Evidence, CaseInsensitive] = setting(
        "ran-only", "LEVEL", "The least that counts: user-tests, prompt-examples, model-tests or ran-only."
    )
    prompt: str | None = setting(None, "FILE", "A prompt in the project whose examples are checked too.")
    stdin: str = setting("", "TEXT", "What a script reads in a clean run.")
    test_command: ShellCommand | None = setting(
        None, "COMMAND", "How to run the tests. {junit} stands for the path of their report."
    )
    junit_path: ProjectGlob | None = setting(None, "GLOB", "Where the test command leaves its JUnit report.")
    lint: ShellCommand | None = setting(None, "COMMAND", "A linter that must pass.")
    typecheck: ShellCommand | None = setting(None, "COMMAND", "A type checker that must pass.")
    checks: tuple[CommandSettings, ...] = ()
    server: ServerSettings | None = None
    frozen: Globs = ()
    """Globs of further files that no author may change."""
    holdout: Globs = setting((), "GLOBS", "Tests that the model never sees, and that run at the end.")
    exclude: Globs = setting((), "GLOBS", "Parts of the project whose tests need not run.")
    include: IncludeGlobs = setting(
        (), "GLOBS", "Ignored or private files that the checks need. Only the sandbox gets them.", repeatable=True
    )
    env: Annotated[EnvEntries, Field(repr=False)] = setting(
        (), "NAME[=VALUE]", "A variable for the checks. With no value, yours is passed on.", repeatable=True
    )

    components: tuple[ComponentSettings, ...] = ()
    """The parts of the project. If there are none, they are detected."""
    image: str | None = setting(None, "NAME", "A Docker image with what the project needs.")
    extras: CommaList | None = None
    groups: CommaList | None = None
    packages: CommaList = setting((), "NAMES", "More packages to install, such as a linter.")
    system_packages: DebianPackages = setting((), "NAMES", "Debian packages to install, such as libpq-dev.")
    services: Services | None = None
    """None takes them from the project's workflows and compose file."""
    setup: ShellCommands | None = setting(
        None, "COMMAND", "A command to run before each check, such as a migration.", repeatable=True
    )
    new_packages: Annotated[
        Annotated[Literal["known", "allow", "deny"], CaseInsensitive] | CommaList, Field(union_mode="left_to_right")
    ] = setting(
        "known",
        "known|allow|deny|NAMES",
        "Packages that a model or a branch may add. known: well known, or named in the request.",
    )

    sandbox: Annotated[Literal["auto", "docker", "local", "unconfined"], CaseInsensitive] = setting(
        "auto", "KIND", "auto, docker, local or unconfined. auto: Docker if it answers, else local."
    )
    timeout: Duration = setting(60, "TIME", "The time for each check.")
    memory: Size = setting(512 * 2**20, "SIZE", "The sandbox's memory.")
    disk: Size = setting(512 * 2**20, "SIZE", "The sandbox's disk space.")
    cpus: Positive = setting(2, "N", "The sandbox's CPUs.")
    processes: Annotated[int, Field(ge=8)] = setting(256, "N", "The most processes and threads in the sandbox.")
    network: bool = setting(False, None, "Let the code under test reach the network.")
    build_network: str | None = None

    ceiling: Ceiling = Ceiling()
    iterate: IterateSettings = IterateSettings()
    jules: IterateSettings = IterateSettings()
    """Another name for `iterate`. `load_user_settings` merges the two."""


# The settings that a project's file may give. That file is untrusted: it says how the project is checked, never where
# code or prompts go. It may also give `env`, but only literal values.
PROJECT_KEYS = frozenset({
    "require_evidence", "prompt", "stdin", "test_command", "junit_path", "lint", "typecheck", "checks", "server",
    "frozen", "holdout", "exclude", "image", "extras", "groups", "packages", "components", "system_packages",
    "services", "setup", *Ceiling.model_fields,
})  # fmt: skip

# For each flag, the settings that it switches off.
_EXCLUSIVE_AGENT_FLAGS: dict[str, dict[str, object]] = {
    "agent": {"agent_command": ""},
    "agent_command": {"agent": ""},
    "agent_image": {"agent_on_host": False},
    "agent_on_host": {"agent_image": "", "agent_network": "none"},
}


def normalize_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flags that were given, and switch off the agent settings that they exclude.

    For example, `--agent` overrides an `agent_command` in the user's file.
    """
    given = {key: value for key, value in flags.items() if value is not None}
    switched_off: dict[str, object] = {}
    for flag, excluded in _EXCLUSIVE_AGENT_FLAGS.items():
        if given.get(flag):
            switched_off |= excluded
    return switched_off | given
