"""Every setting, with its default and its meaning.

The `[jules]` table of the user's settings. `validate --repo` reads what it says about GitHub.

Checks that a user spells out in the settings.

Settings of the coding CLI that the operator drives.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, SecretStr

from selfcorrect.config.field_types import (
    CaseInsensitive,
    CommaList,
    Count,
    Dollars,
    Duration,
    EnvEntries,
    Globs,
    IncludeGlobs,
    Positive,
    Size,
    StrictModel,
)
from selfcorrect.core.typography import find_typographic_character
from selfcorrect.core.verdict import Evidence


def _validate_regex(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"give a regular expression ({error})") from None
    return text


def _validate_variable_names(names: tuple[str, ...]) -> tuple[str, ...]:
    if not all(re.fullmatch(r"[A-Za-z_]\w*", name) for name in names):
        raise ValueError("give the names of variables, without values")
    return names


RegexPattern = Annotated[str, AfterValidator(_validate_regex)]
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
"""For a list whose items may hold commas."""


class AgentSettings(StrictModel):
    agent: str | None = None
    """A profile's name or file."""
    agent_command: str | None = None
    agent_on_host: bool = False
    agent_image: str | None = None
    agent_network: str = "none"
    agent_env: Annotated[CommaList, AfterValidator(_validate_variable_names)] = ()
    """Variables that go into the agent's container."""
    agent_memory: Size = 2 * 2**30
    agent_timeout: Duration = 1800
    agent_interval: Annotated[float, Field(ge=0, le=1e6)] = 2
    """The least time between two prompts, in seconds."""
    agent_deny: Annotated[tuple[RegexPattern, ...], OneOrMore] = ()
    """Tool commands that stop the agent."""
    agent_log: str | None = None


_EXCLUSIVE_AGENT_FLAGS: dict[str, dict[str, object]] = {
    "agent": {"agent_command": ""},
    "agent_command": {"agent": ""},
    "agent_image": {"agent_on_host": False},
    "agent_on_host": {"agent_image": "", "agent_network": "none"},
}


def normalize_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given. One that chooses the agent or its place also overrides the other way to choose."""
    given = {key: value for key, value in flags.items() if value is not None}
    return {
        key: value
        for chosen in _EXCLUSIVE_AGENT_FLAGS
        if given.get(chosen)
        for key, value in _EXCLUSIVE_AGENT_FLAGS[chosen].items()
    } | given


def _validate_command(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("give a shell command")
    if character := find_typographic_character(text):
        raise ValueError(f"it has {character}; type the plain character, or put it in straight quotes")
    return text


def _validate_url_path(text: str) -> str:
    if not text.startswith("/") or not text.isprintable():
        raise ValueError("give a path that starts with a slash, such as /health")
    return text


def _validate_project_glob(text: str) -> str:
    if not text.strip() or text.startswith("/") or ".." in text.split("/"):
        raise ValueError("give a path or glob inside the project, such as build/junit.xml")
    return text


ShellCommand = Annotated[str, AfterValidator(_validate_command)]
UrlPath = Annotated[str, AfterValidator(_validate_url_path)]
ProjectGlob = Annotated[str, AfterValidator(_validate_project_glob)]
Headers = dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], Annotated[str, Field(pattern=r"^[^\r\n]*$")]]


class CommandSettings(StrictModel):
    """One entry of `[[checks]]`."""

    command: ShellCommand
    name: str | None = None
    stdin: str = ""
    output: str | None = None
    """What it must print. `...` stands for any text."""
    exit_code: Annotated[int, Field(ge=0, le=255)] = 0

    @property
    def is_example(self) -> bool:
        """It says what the program must do, beyond not failing."""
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
    command: ShellCommand | None = None
    """By default, the project's main file is run."""
    port: Annotated[int, Field(ge=1024, le=65535)] | None = None
    """Also given to the server as `PORT`. By default, whichever port it listens on."""
    health: UrlPath | None = None
    requests: tuple[RequestSettings, ...] = ()


MergeMethod = Literal["squash", "merge", "rebase"]


def _validate_repository(text: str) -> str:
    name = re.sub(r"^(?:https://github\.com/|git@github\.com:)|(?:\.git)?/?$", "", text.strip())
    if not re.fullmatch(r"\w[\w-]*/(?!\.\.?$)[\w.-]+", name, re.A):
        raise ValueError("give it as OWNER/NAME")
    return name


def _validate_branch(text: str) -> str:
    if not text or not text.isprintable() or re.search(r"[ ~^:?*\[\\]|\.\.|@\{|//|^[-/.]|[/.]$", text):
        raise ValueError("give the name of a branch, such as main")
    return text


def _validate_prompt(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; say what Jules should do")
    return text


def _parse_minutes(value: object) -> object:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h)", str(value).strip().lower())
    return float(match[1]) * {"s": 1 / 60, "m": 1, "h": 60}[match[2][0]] if match else value


def _split_addresses(value: object) -> object:
    """Not at commas, which an address may hold."""
    return value.split() if isinstance(value, str) else value


RetryCount = Annotated[int, Field(ge=0, le=100)]


class JulesSettings(StrictModel):
    repo: Annotated[str, AfterValidator(_validate_repository)] | None = None
    base: Annotated[str, AfterValidator(_validate_branch)] | None = None
    prompt: Annotated[str, AfterValidator(_validate_prompt)] = "Do something interesting in this codebase"
    api_key: SecretStr | None = None
    github_token: SecretStr | None = None
    jules_url: str = "https://jules.googleapis.com/v1alpha"
    github_url: str = "https://api.github.com"
    git_url: str | None = None
    state_dir: str | None = None
    alerts: Annotated[tuple[SecretStr, ...], BeforeValidator(_split_addresses)] = ()

    quota: Count = 100
    quota_period: Duration = 24 * 3600
    max_sessions: Count | None = None
    agent_timeout: Annotated[Positive, BeforeValidator(_parse_minutes)] = 60
    """In minutes."""
    poll: Duration = 10
    grace: Duration = 120
    """How long something that Jules has done may take to show."""
    max_replies: RetryCount = 3

    merge: bool = True
    merge_method: Annotated[MergeMethod, CaseInsensitive] | None = None
    merge_wait: Duration | None = None
    other_checks: Annotated[Literal["wait", "ignore"], CaseInsensitive] = "wait"
    protected: Globs = ()
    allow_untested: bool = False
    allow_test_changes: bool = False
    max_revisions: RetryCount = 2
    on_reject: Annotated[Literal["close", "leave"], CaseInsensitive] = "close"

    max_rejections: Count = 5
    max_failures: Count = 10
    wait: bool = False
    retries: RetryCount = 3
    backoff: Duration = 2
    cooldown: Duration = 300


class Ceiling(StrictModel):
    """The most that a project's own settings file may ask for."""

    max_attempts: Count = 20
    timeout: Duration = 1800
    memory: Size = 4 * 2**30
    disk: Size = 4 * 2**30
    cpus: Positive = 8
    processes: Count = 2048


class Settings(AgentSettings):
    model: str | None = None
    """A litellm name, a `.gguf` file or `hf:ORG/NAME`."""
    analyzer_model: str | None = None
    escalate_model: str | None = None
    api_base: str | None = None
    api_key: SecretStr | None = None
    context_window: Annotated[int, Field(ge=1024)] | None = None
    reply_tokens: Annotated[int, Field(ge=16)] | None = None
    model_timeout: Duration = 600
    """Seconds that a model may stay silent."""
    seed: Annotated[int, Field(ge=0, lt=2**30)] | None = None
    offline: bool = False

    analyze: Annotated[Literal["auto", "always", "never"], CaseInsensitive] = "auto"
    search: bool | None = None
    """Whether to try small edits before asking the model. None: only against checks that the user wrote."""
    search_time: Duration = 20
    max_attempts: Count = 5
    keep_best: bool = False
    autonomy: Annotated[Literal["auto", "confirm", "report"], CaseInsensitive] = "auto"
    branch: str | None = None
    """Deliver the result as commits on this new branch, and leave the working tree alone."""
    max_time: Duration | None = None
    token_budget: Count | None = None
    max_cost: Dollars | None = None
    templates: str | None = None
    """A folder of prompt templates that replace the built-in ones of the same name."""

    require_evidence: Annotated[Evidence, CaseInsensitive] = "ran-only"
    prompt: str | None = None
    """A prompt in the project whose examples `validate` and `fix` check."""
    stdin: str = ""
    """What a script reads in a clean run."""
    test_command: ShellCommand | None = None
    junit_path: ProjectGlob | None = None
    """Where `test_command` leaves its report: a path or a glob."""
    lint: ShellCommand | None = None
    typecheck: ShellCommand | None = None
    checks: tuple[CommandSettings, ...] = ()
    server: ServerSettings | None = None
    frozen: Globs = ()
    """Globs of further files that no author may change."""
    holdout: Globs = ()
    """Globs of tests that no author sees."""
    exclude: Globs = ()
    """Globs of parts of the project whose tests need not run."""
    include: IncludeGlobs = ()
    """Globs of ignored or private files that the checks need. They go into the sandbox only."""
    env: Annotated[EnvEntries, Field(repr=False)] = ()
    """Variables for the checks: `NAME=value`, or `NAME` for the value that it has on this machine."""

    image: str | None = None
    extras: CommaList | None = None
    groups: CommaList | None = None
    packages: CommaList = ()
    new_packages: Annotated[
        Annotated[Literal["known", "allow", "deny"], CaseInsensitive] | CommaList, Field(union_mode="left_to_right")
    ] = "known"

    sandbox: Annotated[Literal["auto", "docker", "local", "unconfined"], CaseInsensitive] = "auto"
    timeout: Duration = 60
    memory: Size = 512 * 2**20
    disk: Size = 512 * 2**20
    cpus: Positive = 2
    processes: Annotated[int, Field(ge=8)] = 256
    network: bool = False
    build_network: str | None = None

    ceiling: Ceiling = Ceiling()
    jules: JulesSettings = JulesSettings()


# A project's file is untrusted: it says how the project is checked, never where code or prompts go.
# It may also give `env`, but only literal values.
PROJECT_KEYS = frozenset({
    "require_evidence", "prompt", "stdin", "test_command", "junit_path", "lint", "typecheck", "checks", "server",
    "frozen", "holdout", "exclude", "image", "extras", "groups", "packages", *Ceiling.model_fields,
})  # fmt: skip
