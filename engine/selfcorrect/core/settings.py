"""Every setting, with its default and its meaning."""

from typing import Annotated, Literal

from pydantic import Field, SecretStr

from selfcorrect.core.agent_settings import AgentSettings
from selfcorrect.core.check_settings import Command, CommandSettings, ProjectGlob, ServerSettings
from selfcorrect.core.jules_settings import JulesSettings
from selfcorrect.core.setting_types import (
    AnyCase,
    Count,
    Dollars,
    Duration,
    Globs,
    Includes,
    Positive,
    Size,
    Strict,
    Variables,
    Words,
)
from selfcorrect.core.verdict import Evidence


class Ceiling(Strict):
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

    analyze: Annotated[Literal["auto", "always", "never"], AnyCase] = "auto"
    search: bool | None = None
    """Whether to try small edits before asking the model. None: only against checks that the user wrote."""
    search_time: Duration = 20
    max_attempts: Count = 5
    keep_best: bool = False
    autonomy: Annotated[Literal["auto", "confirm", "report"], AnyCase] = "auto"
    branch: str | None = None
    """Deliver the result as commits on this new branch, and leave the working tree alone."""
    max_time: Duration | None = None
    token_budget: Count | None = None
    max_cost: Dollars | None = None
    templates: str | None = None
    """A folder of prompt templates that replace the built-in ones of the same name."""

    require_evidence: Annotated[Evidence, AnyCase] = "ran-only"
    prompt: str | None = None
    """A prompt in the project whose examples `validate` and `fix` check."""
    stdin: str = ""
    """What a script reads in a clean run."""
    test_command: Command | None = None
    junit_path: ProjectGlob | None = None
    """Where `test_command` leaves its report: a path or a glob."""
    lint: Command | None = None
    typecheck: Command | None = None
    checks: tuple[CommandSettings, ...] = ()
    server: ServerSettings | None = None
    frozen: Globs = ()
    """Globs of further files that no author may change."""
    holdout: Globs = ()
    """Globs of tests that no author sees."""
    exclude: Globs = ()
    """Globs of parts of the project whose tests need not run."""
    include: Includes = ()
    """Globs of ignored or private files that the checks need. They go into the sandbox only."""
    env: Annotated[Variables, Field(repr=False)] = ()
    """Variables for the checks: `NAME=value`, or `NAME` for the value that it has on this machine."""

    image: str | None = None
    extras: Words | None = None
    groups: Words | None = None
    packages: Words = ()
    new_packages: Annotated[
        Annotated[Literal["known", "allow", "deny"], AnyCase] | Words, Field(union_mode="left_to_right")
    ] = "known"

    sandbox: Annotated[Literal["auto", "docker", "local", "unconfined"], AnyCase] = "auto"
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
