"""Filling in a profile. A value is put in once and never read again, so a prompt may hold any text.

An agent as data: how it is started, and what its output means.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from selfcorrect.config.documents import read_document
from selfcorrect.config.field_types import CaseInsensitive, Globs, Positive, StrictModel
from selfcorrect.config.load import closest_match, parse_model, parse_toml, user_config_file
from selfcorrect.config.schema import OneOrMore, RegexPattern
from selfcorrect.core.errors import UsageError
from selfcorrect.core.typography import find_typographic_character

OutputType = Literal["ai-response", "tool-call", "status", "error"]

_SHELL = re.compile(r"(?:^|/)(?:(?:ba|da|z|k|c|tc|fi)?sh|python[\d.]*|node|perl|ruby)$")
_USUAL_TYPES: dict[str, OutputType] = {
    "text": "ai-response", "assistant": "ai-response", "message": "ai-response", "ai-response": "ai-response",
    "tool_call": "tool-call", "tool_use": "tool-call", "tool-call": "tool-call", "error": "error",
}  # fmt: skip
_NAME = re.compile(r"[\w.-]+")


def _split(command: object) -> object:
    if isinstance(command, str) and (character := find_typographic_character(command)):
        raise ValueError(f"it has {character}; type the plain character")
    return shlex.split(command) if isinstance(command, str) else command


def _validate_command(command: tuple[str | tuple[str, ...], ...]) -> tuple[str | tuple[str, ...], ...]:
    words = [word for part in command for word in ((part,) if isinstance(part, str) else part)]
    if not command or not isinstance(command[0], str) or not command[0] or "{prompt" in command[0]:
        raise ValueError("begin with the program")
    if any("\0" in word or "{api_key}" in word for word in words):
        raise ValueError("arguments show in the process list, so give {api_key} under [env], and only text here")
    for index, word in enumerate(words[2:], 2):
        is_script = re.fullmatch(r"-\w*[ce]", words[index - 1]) and any(map(_SHELL.search, words[:index]))
        if is_script and ("{prompt}" in word or "{prompt_line}" in word):
            raise ValueError("""the prompt would be run as code; pass it on, as in sh -c 'agent "$1"' sh {prompt}""")
    return command


def _validate_file_names(files: dict[str, str]) -> dict[str, str]:
    if not all(_NAME.fullmatch(name) and name.strip(".") for name in files):
        raise ValueError("give plain file names, without folders")
    return files


class OutputRule(StrictModel):
    """One entry of `[[rules]]`. The first that matches a line says what it is."""

    match: RegexPattern = ""
    """A group named `content` is the output's content. Other named groups become its metadata."""
    type: Annotated[OutputType | Literal["noise"], CaseInsensitive] = "status"
    until: RegexPattern | None = None
    """The lines that follow, up to one that matches this, are one output."""
    enter: str | None = None
    within: str | None = None
    """It holds only while the last rule with an `enter` gave this name."""


class AutoAnswer(StrictModel):
    question: RegexPattern
    subject: RegexPattern = ""
    """For the line before the question."""
    reply: str


class JsonLinesFormat(StrictModel):
    key: str = "type"
    types: dict[str, OutputType] = Field(default_factory=_USUAL_TYPES.copy)
    """By the value of `key`. Any other is a status."""
    content: tuple[str, ...] = ("input.command", "command", "text", "message", "content", "toolName", "name")
    """Where the content may be. The first that is there counts."""


class Profile(StrictModel):
    format: Literal[1] = 1
    name: str = ""
    command: Annotated[tuple[str | tuple[str, ...], ...], BeforeValidator(_split), AfterValidator(_validate_command)]
    """A list within it is left out unless each of its placeholders has a value."""
    env: dict[str, str] = Field(default_factory=dict)
    files: Annotated[dict[str, str], AfterValidator(_validate_file_names)] = Field(default_factory=dict)
    """Written to `{scratch}` before it starts."""
    pty: bool = False
    idle: RegexPattern | None = None
    """The whole of its prompt for input. With one, it is interactive; without, it is started for each prompt."""
    send: str = "{prompt_line}\n"
    settle: Positive = 0.3
    """Seconds of silence before a line counts as a prompt or a question."""
    question: RegexPattern = r"(?i)[\[(]y(?:es)?/no?[\])]\s*[:?]?"
    answers: tuple[AutoAnswer, ...] = ()
    rules: tuple[OutputRule, ...] = (
        OutputRule(match=r"^(?:\$|Running:?|Executing:?) (?P<content>.+)", type="tool-call"),
        OutputRule(match=r"(?i)^(?:error|fatal)\b|^Traceback \(|^\w*Error: ", type="error"),
    )
    json_lines: JsonLinesFormat = JsonLinesFormat()
    deny: Annotated[tuple[RegexPattern, ...], OneOrMore] = ()
    litter: Globs = ()
    """New files of its own, which are no part of a change."""

    @classmethod
    def from_command(cls, command: str) -> "Profile":
        """Split as a shell would, and never given to one."""
        profile = parse_model(cls, {"command": command}, "--agent-command")
        return profile.model_copy(update={"name": Path(profile.program).name})

    @classmethod
    def load(cls, name: str) -> "Profile":
        """A file, or a name: the user's own profile, or else the built-in one. A project's files are not searched."""
        known = _find_profiles()
        if name.lower().endswith(".toml") or not _NAME.fullmatch(name):
            path = Path(name).expanduser()
        elif not (path := known.get(name.lower(), Path())).name:
            advice = (
                f"Did you mean {near}?" if (near := closest_match(name, known)) else f"There are {', '.join(known)}."
            )
            raise UsageError(f"No agent is called {name}. {advice} Your own go in {_user_profiles_folder()}.")
        origin = f"the agent profile {path}"
        values = parse_toml(read_document(path, "agent profile"), origin)
        if isinstance(version := values.get("format"), int) and version > 1:
            raise UsageError(f"The agent profile {path} is for a newer selfcorrect. Upgrade to use it.")
        profile = parse_model(cls, values, origin)
        if profile.idle is not None and profile.uses_placeholder("prompt"):
            raise UsageError(f"With `idle`, prompts are typed in. Remove {{prompt}} from `command` in {origin}.")
        return profile.model_copy(update={"name": profile.name or path.stem})

    @property
    def program(self) -> str:
        return str(self.command[0])

    def uses_placeholder(self, *placeholders: str) -> bool:
        return any(f"{{{name}}}" in str(self.command) for name in placeholders)


def _user_profiles_folder() -> Path:
    return user_config_file().with_name("agents")


def _find_profiles() -> dict[str, Path]:
    folders = Path(str(files(__package__))) / "profiles", _user_profiles_folder()
    paths = (path for folder in folders for path in sorted(folder.glob("*")) if path.suffix.lower() == ".toml")
    return {path.stem.lower(): path for path in paths}


PlaceholderValues = Mapping[str, str | None]

PLACEHOLDER_NAMES = (
    "prompt", "prompt_line", "prompt_file", "scratch", "python", "model", "api_base", "api_key", "sandbox",
    "acceptance", "context_window",
)  # fmt: skip
_PLACEHOLDER = re.compile(rf"\{{({'|'.join(PLACEHOLDER_NAMES)})\}}")


def fill_placeholders(text: str, values: PlaceholderValues) -> str | None:
    """None if a placeholder in it has no value. Other braces are text."""
    if any(values.get(name) is None for name in _PLACEHOLDER.findall(text)):
        return None
    return _PLACEHOLDER.sub(lambda found: values[found[1]] or "", text)


def fill_table(table: Mapping[str, str], values: PlaceholderValues) -> dict[str, str]:
    return {key: value for key, text in table.items() if (value := fill_placeholders(text, values)) is not None}


def build_command(profile: Profile, values: PlaceholderValues, files: Sequence[str]) -> Iterator[str]:
    for part in profile.command:
        if part == "{files}":
            yield from (f"./{path}" if path.startswith(("-", "@")) else path for path in files)
        elif isinstance(part, str):
            yield fill_required(part, values, profile)
        elif None not in (words := [fill_placeholders(word, values) for word in part]):
            yield from map(str, words)


def fill_required(text: str, values: PlaceholderValues, profile: Profile) -> str:
    if (result := fill_placeholders(text, values)) is None:
        name = next(name for name in _PLACEHOLDER.findall(text) if values.get(name) is None)
        source = "the goal a `$ command`" if name == "acceptance" else f"--{name.replace('_', '-')}"
        raise UsageError(f"The agent {profile.name} needs a value for {{{name}}}. Give {source}.")
    return result
