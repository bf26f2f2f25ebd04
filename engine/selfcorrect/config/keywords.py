"""The settings as keyword arguments, for type checkers and editors.

Generated from `schema.py`, so do not edit it. Run `RECORD_KEYWORDS=1 pytest tests/config/test_keywords.py`.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict


class DevelopSettingsDict(TypedDict, total=False):
    """Each setting but `prompt`, which `develop` has as an argument."""

    agent: str | None
    """claude, codex, opencode, antigravity, aider, mini-swe-agent, codebuff, selfcorrect, or a profile of yours."""
    agent_command: str | None
    """Any other CLI. {prompt} stands for the prompt, as one argument."""
    agent_on_host: bool | None
    """Run the agent on this machine, where it can do whatever you can."""
    agent_image: str | None
    """Run the agent in a container of this image."""
    agent_network: str | None
    """The container's Docker network, such as bridge or host."""
    agent_env: Sequence[str] | str | None
    """Variables of yours that the container gets."""
    agent_memory: int | str | None
    """The container's memory."""
    agent_timeout: float | str | None
    """The agent's time for one attempt."""
    agent_interval: float | None
    """The least time between two prompts."""
    agent_deny: Sequence[str] | str | None
    """Stop the agent if it reports such a command."""
    agent_log: str | None
    """Append the agent's input and output to this file."""
    model: str | None
    """A litellm name, a .gguf file or hf:ORG/NAME. Default: a local server's, else built in."""
    analyzer_model: str | None
    """Another model for analysing failures."""
    escalate_model: str | None
    """A stronger model that takes over when the first is stuck."""
    api_base: str | None
    """The address of the model's server."""
    api_key: str | None
    context_window: int | None
    """The size of the model's window."""
    reply_tokens: int | None
    """The longest reply."""
    model_timeout: float | str | None
    """How long the model may stay silent."""
    seed: int | None
    """Makes sampling repeatable."""
    thinking: Literal["auto", "off", "low", "medium", "high"] | None
    """How much the model reasons before it answers."""
    offline: bool | None
    """Download nothing, and use no model off this machine."""
    author: Literal["auto", "stepwise", "tools"] | None
    """stepwise: fixed steps, for small models. tools: the model reads and runs things."""
    file: Sequence[str] | str | None
    """A file that the model must see."""
    refactor: bool | None
    """Change the code as the goal says, and keep every test's outcome."""
    allow_behavior_changes: bool | None
    """Let a change update what a test expects, if the test is no weaker for it."""
    analyze: Literal["auto", "always", "never"] | None
    """When the model explains a failure. auto: on each new one, except syntax and import errors."""
    search: bool | None
    """Try small edits before asking the model. Default: when the checks are your own."""
    search_time: float | str | None
    """The time for each search of small edits."""
    max_attempts: int | None
    """Drafts and repairs, the first included. If unset, up to 2 more confirm a pass."""
    max_steps: int | None
    """Replies of a model that works with tools, in the whole run."""
    keep_best: bool | None
    """Write the best attempt over existing files even if it does not pass."""
    autonomy: Literal["auto", "confirm", "report"] | None
    """auto; confirm: ask before each change runs; report: change nothing, suggest a patch."""
    branch: str | None
    """Deliver the result as commits on a new git branch, not in the working tree."""
    max_time: float | str | None
    """The time for the whole run, such as 90 (seconds), 10m or 1h."""
    token_budget: int | None
    """Tokens of all prompts and replies together."""
    max_cost: float | str | None
    """The cost of the run, for a model whose price litellm knows."""
    templates: str | None
    require_evidence: Literal["user-tests", "prompt-examples", "model-tests", "ran-only"] | None
    """The least that counts: user-tests, prompt-examples, model-tests or ran-only."""
    stdin: str | None
    """What a script reads in a clean run."""
    test_command: str | None
    """How to run the tests. {junit} stands for the path of their report."""
    junit_path: str | None
    """Where the test command leaves its JUnit report."""
    lint: str | None
    """A linter that must pass."""
    typecheck: str | None
    """A type checker that must pass."""
    checks: Sequence[Mapping[str, Any]] | None
    server: Mapping[str, Any] | None
    frozen: Sequence[str] | str | None
    holdout: Sequence[str] | str | None
    """Tests that the model never sees, and that run at the end."""
    exclude: Sequence[str] | str | None
    """Parts of the project whose tests need not run."""
    include: Sequence[str] | str | Sequence[str | PathLike[str]] | None
    """Ignored or private files that the checks need. Only the sandbox gets them."""
    env: Sequence[str] | str | Mapping[str, str | float | None] | None
    """A variable for the checks. With no value, yours is passed on."""
    components: Sequence[Mapping[str, Any]] | None
    image: str | None
    """A Docker image with what the project needs."""
    extras: Sequence[str] | str | None
    groups: Sequence[str] | str | None
    packages: Sequence[str] | str | None
    """More packages to install, such as a linter."""
    system_packages: Sequence[str] | str | None
    """Debian packages to install, such as libpq-dev."""
    services: Sequence[Mapping[str, Any]] | str | None
    setup: Sequence[str] | str | None
    """A command to run before each check, such as a migration."""
    new_packages: Literal["known", "allow", "deny"] | Sequence[str] | str | None
    """Packages that a model or a branch may add. known: well known, or named in the request."""
    sandbox: Literal["auto", "docker", "local", "unconfined"] | None
    """auto, docker, local or unconfined. auto: Docker if it answers, else local."""
    timeout: float | str | None
    """The time for each check."""
    memory: int | str | None
    """The sandbox's memory."""
    disk: int | str | None
    """The sandbox's disk space."""
    cpus: float | None
    """The sandbox's CPUs."""
    processes: int | None
    """The most processes and threads in the sandbox."""
    network: bool | None
    """Let the code under test reach the network."""
    build_network: str | None
    ceiling: Mapping[str, Any] | None
    iterate: Mapping[str, Any] | None
    jules: Mapping[str, Any] | None


class SettingsDict(DevelopSettingsDict, total=False):
    """Each setting, with the types that a caller may give. None counts as not given."""

    prompt: str | None
    """A prompt in the project whose examples are checked too."""
