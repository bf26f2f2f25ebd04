"""Reading and validating the goals file, GOALS.toml."""

import re
import unicodedata
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, TypeAdapter

from selfcorrect.config.documents import read_document
from selfcorrect.config.field_types import Count, Globs, StrictModel, normalize_key
from selfcorrect.config.load import parse_model, parse_toml
from selfcorrect.config.schema import OneOrMore, ShellCommand
from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import strip_control_codes

GoalType = Literal["bugfix", "feature", "refactor"]

_COMMAND = re.compile(r"\$(?:\s+|$)(.*)", re.S)
_NEARLY_COMMAND = re.compile(r"\$[A-Za-z./]\S*\s+-|\$(?:python|pytest|np[mx]|make|sh|\./)|`+\$ |.*\n\s*\$ ", re.S)
_INVISIBLE = "\u200b\u2060\ufeff"


def _validate_text(text: str) -> str:
    text = strip_control_codes(text).strip().strip(_INVISIBLE).strip()
    if not text:
        raise ValueError("it is empty")
    return text


def _validate_criterion(text: str) -> str:
    """Normalize an acceptance line. Reject a mistyped command, which would be taken for prose and never run."""
    text = _validate_text(text)
    if command := _COMMAND.fullmatch(text):
        if re.search(r"\n\s*\$ ", command[1]):
            raise ValueError("give each command as an item of its own")
        TypeAdapter(ShellCommand).validator.validate_python(command[1])
        return f"$ {command[1]}"
    if _NEARLY_COMMAND.match(text):
        raise ValueError("to have it run, give it as an item of its own that starts with `$` and a space")
    return text


def _validate_allow_globs(globs: tuple[str, ...]) -> tuple[str, ...]:
    if not globs:
        raise ValueError("name some files, or leave it out to allow all")
    if any(re.search(r"\w\\[\w*]|^\.\./", glob) for glob in globs):
        raise ValueError("give globs within the project, with forward slashes")
    return globs


class Goal(StrictModel):
    """One `[[goal]]` table of the goals file."""

    type: Annotated[GoalType, BeforeValidator(lambda value: normalize_key(value) if isinstance(value, str) else value)]
    description: Annotated[str, AfterValidator(_validate_text)]
    acceptance: Annotated[tuple[Annotated[str, AfterValidator(_validate_criterion)], ...], OneOrMore] = ()
    max_attempts: Count | None = None
    allow: Annotated[Globs, AfterValidator(_validate_allow_globs)] | None = None

    @property
    def commands(self) -> tuple[str, ...]:
        """The shell commands among the acceptance lines, without their `$`."""
        return tuple(dict.fromkeys(line[2:] for line in self.acceptance if line.startswith("$ ")))

    @property
    def unverified_criteria(self) -> tuple[str, ...]:
        """The acceptance lines in prose. The agent sees them, but only the files and names in them are verified."""
        return tuple(line for line in self.acceptance if not line.startswith("$ "))

    @property
    def title(self) -> str:
        """The first line of the description."""
        return self.description.partition("\n")[0].strip()

    @property
    def slug(self) -> str:
        """The start of the title in a form that suits a branch name."""
        letters = unicodedata.normalize("NFKD", self.title).encode("ascii", "ignore").decode().lower()
        return "-".join(re.findall(r"[a-z0-9]+", letters)[:6])[:40].strip("-") or self.type


def read_goals(path: Path) -> tuple[Goal, ...]:
    """Return the goals in the file `path`, in order, or raise `UsageError` if the file is invalid."""
    document = parse_toml(read_document(path, "goals file"), str(path))
    version = document.pop("format", 1)
    if version != 1:
        raise UsageError(f"{path} has the format {version!r}, and this selfcorrect reads 1. Upgrade, or correct it.")
    headings = [key for key in document if normalize_key(key) in ("goal", "goals")]
    if stray := [key for key in document if key not in headings]:
        raise UsageError(f"`{stray[0][:24]}` in {path} belongs to no goal. Head each goal with [[goal]].")
    if len(headings) > 1:
        raise UsageError(f"{path} has [[{']] and [['.join(headings)}]], which loses their order. Use [[goal]] for all.")
    tables = document[headings[0]] if headings else []
    if isinstance(tables, dict):
        tables = [tables]
    if not tables or not isinstance(tables, list):
        raise UsageError(f"{path} has no goal. Write [[goal]], and under it a `type` and a `description`.")
    return tuple(parse_model(Goal, table, f"goal {number} of {path}") for number, table in enumerate(tables, 1))
