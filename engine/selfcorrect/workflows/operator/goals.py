"""GOALS.toml."""

import re
import unicodedata
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, TypeAdapter

from selfcorrect.config.documents import read_document
from selfcorrect.config.field_types import Count, Globs, StrictModel
from selfcorrect.config.load import normalize_key, parse_model, parse_toml
from selfcorrect.config.schema import OneOrMore, ShellCommand
from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import strip_control_codes

GoalType = Literal["bugfix", "feature", "refactor"]

_COMMAND = re.compile(r"\$(?:\s+|$)(.*)", re.S)
_NEARLY_COMMAND = re.compile(r"\$[A-Za-z./]\S*\s+-|\$(?:python|pytest|np[mx]|make|sh|\./)|`+\$ |.*\n\s*\$ ", re.S)
_INVISIBLE = "\u200b\u2060\ufeff"


def _validate_text(text: str) -> str:
    if not (text := strip_control_codes(text).strip().strip(_INVISIBLE).strip()):
        raise ValueError("it is empty")
    return text


def _validate_criterion(text: str) -> str:
    """A command that was taken for words would never be run."""
    if command := _COMMAND.fullmatch(text := _validate_text(text)):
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
    type: Annotated[GoalType, BeforeValidator(lambda value: normalize_key(value) if isinstance(value, str) else value)]
    description: Annotated[str, AfterValidator(_validate_text)]
    acceptance: Annotated[tuple[Annotated[str, AfterValidator(_validate_criterion)], ...], OneOrMore] = ()
    max_attempts: Count | None = None
    allow: Annotated[Globs, AfterValidator(_validate_allow_globs)] | None = None

    @property
    def commands(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(line[2:] for line in self.acceptance if line.startswith("$ ")))

    @property
    def unverified_criteria(self) -> tuple[str, ...]:
        """The agent is told them. Only the files and names that they ask for are verified."""
        return tuple(line for line in self.acceptance if not line.startswith("$ "))

    @property
    def title(self) -> str:
        return self.description.partition("\n")[0].strip()

    @property
    def slug(self) -> str:
        letters = unicodedata.normalize("NFKD", self.title).encode("ascii", "ignore").decode().lower()
        return "-".join(re.findall(r"[a-z0-9]+", letters)[:6])[:40].strip("-") or self.type


def read_goals(path: Path) -> tuple[Goal, ...]:
    document = parse_toml(read_document(path, "goals file"), str(path))
    if (version := document.pop("format", 1)) != 1:
        raise UsageError(f"{path} has the format {version!r}, and this selfcorrect reads 1. Upgrade, or correct it.")
    headings = [key for key in document if normalize_key(key) in ("goal", "goals")]
    if stray := [key for key in document if key not in headings]:
        raise UsageError(f"`{stray[0][:24]}` in {path} belongs to no goal. Head each goal with [[goal]].")
    if len(headings) > 1:
        raise UsageError(f"{path} has [[{']] and [['.join(headings)}]], which loses their order. Use [[goal]] for all.")
    tables = document[headings[0]] if headings else []
    if not (tables := [tables] if isinstance(tables, dict) else tables) or not isinstance(tables, list):
        raise UsageError(f"{path} has no goal. Write [[goal]], and under it a `type` and a `description`.")
    return tuple(parse_model(Goal, table, f"goal {number} of {path}") for number, table in enumerate(tables, 1))
