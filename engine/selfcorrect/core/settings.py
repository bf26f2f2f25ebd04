"""Every setting, with its default and its meaning."""

import re
from typing import Annotated, Literal

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr

from selfcorrect.core.check_settings import Command, CommandSettings, ProjectGlob, ServerSettings
from selfcorrect.core.verdict import Evidence

_UNITS = {"k": 2**10, "m": 2**20, "g": 2**30}


def _size(value: object) -> object:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmg])(?:i?b)?", str(value).strip().lower())
    size = int(float(match[1]) * _UNITS[match[2]]) if match else value
    if not isinstance(size, int) or size < 64 * _UNITS["m"]:
        raise ValueError("give a size of at least 64m, such as 512m or 2g")
    return size


def _duration(value: object) -> object:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h)", str(value).strip().lower())
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600}[match[2][0]] if match else value


def _dollars(value: object) -> object:
    return value.strip().removeprefix("$") if isinstance(value, str) else value


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _words(value: object) -> object:
    """A flag or a variable gives a list as one string."""
    return [word.strip() for word in value.split(",") if word.strip()] if isinstance(value, str) else value


def _globs(globs: tuple[str, ...]) -> tuple[str, ...]:
    GitIgnoreSpec.from_lines(globs)  # raises ValueError
    return tuple(glob.removeprefix("./") for glob in globs)


def format_size(size: int) -> str:
    return f"{size // _UNITS['g']}g" if size % _UNITS["g"] == 0 else f"{size // _UNITS['m']}m"


Size = Annotated[int, BeforeValidator(_size)]
Positive = Annotated[float, Field(gt=0, le=1e6)]
Count = Annotated[int, Field(ge=1)]
Words = Annotated[tuple[str, ...], BeforeValidator(_words)]
Globs = Annotated[Words, AfterValidator(_globs)]
AnyCase = BeforeValidator(_word)


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Ceiling(_Strict):
    """The most that a project's own settings file may ask for."""

    max_attempts: Count = 20
    timeout: Positive = 1800
    memory: Size = 4 * _UNITS["g"]
    disk: Size = 4 * _UNITS["g"]
    cpus: Positive = 8
    processes: Count = 2048


class Settings(_Strict):
    model: str | None = None
    """A litellm name, a `.gguf` file or `hf:ORG/NAME`."""
    analyzer_model: str | None = None
    api_base: str | None = None
    api_key: SecretStr | None = None
    context_window: Annotated[int, Field(ge=1024)] | None = None
    reply_tokens: Annotated[int, Field(ge=16)] | None = None
    model_timeout: Positive = 600
    """Seconds that a model may stay silent."""
    seed: Annotated[int, Field(ge=0, lt=2**30)] | None = None
    offline: bool = False

    analyze: Annotated[Literal["auto", "always", "never"], AnyCase] = "auto"
    max_attempts: Count = 5
    keep_best: bool = False
    autonomy: Annotated[Literal["auto", "confirm", "report"], AnyCase] = "auto"
    branch: str | None = None
    """Deliver the result as commits on this new branch, and leave the working tree alone."""
    max_time: Annotated[Positive, BeforeValidator(_duration)] | None = None
    token_budget: Count | None = None
    max_cost: Annotated[Positive, BeforeValidator(_dollars)] | None = None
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

    image: str | None = None
    extras: Words | None = None
    groups: Words | None = None
    packages: Words = ()
    new_packages: Annotated[Annotated[Literal["allow", "deny"], AnyCase] | Words, Field(union_mode="left_to_right")] = (
        "allow"
    )

    sandbox: Annotated[Literal["auto", "docker", "local", "unconfined"], AnyCase] = "auto"
    timeout: Positive = 60
    memory: Size = 512 * _UNITS["m"]
    disk: Size = 512 * _UNITS["m"]
    cpus: Positive = 2
    processes: Annotated[int, Field(ge=8)] = 256
    network: bool = False
    build_network: str | None = None

    ceiling: Ceiling = Ceiling()


# A project's file is untrusted: it says how the project is checked, never where code or prompts go.
PROJECT_KEYS = frozenset({
    "require_evidence", "prompt", "stdin", "test_command", "junit_path", "lint", "typecheck", "checks", "server",
    "frozen", "holdout", "image", "extras", "groups", "packages", *Ceiling.model_fields,
})  # fmt: skip
