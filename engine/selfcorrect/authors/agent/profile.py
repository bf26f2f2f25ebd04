"""An agent as data: how it is started, and what its output means."""

import re
import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from selfcorrect.core.agent_settings import OneOrMore, Pattern
from selfcorrect.core.errors import UsageError
from selfcorrect.core.setting_types import AnyCase, Globs, Positive, Strict
from selfcorrect.core.settings_files import parse_toml, user_file
from selfcorrect.core.spelling import nearest, read_as
from selfcorrect.core.text import read_document
from selfcorrect.core.typography import culprit

Kind = Literal["ai-response", "tool-call", "status", "error"]

_SHELL = re.compile(r"(?:^|/)(?:(?:ba|da|z|k|c|tc|fi)?sh|python[\d.]*|node|perl|ruby)$")
_USUAL_TYPES: dict[str, Kind] = {
    "text": "ai-response", "assistant": "ai-response", "message": "ai-response", "ai-response": "ai-response",
    "tool_call": "tool-call", "tool_use": "tool-call", "tool-call": "tool-call", "error": "error",
}  # fmt: skip
_NAME = re.compile(r"[\w.-]+")


def _split(command: object) -> object:
    if isinstance(command, str) and (character := culprit(command)):
        raise ValueError(f"it has {character}; type the plain character")
    return shlex.split(command) if isinstance(command, str) else command


def _startable(command: tuple[str | tuple[str, ...], ...]) -> tuple[str | tuple[str, ...], ...]:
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


def _plain_names(files: dict[str, str]) -> dict[str, str]:
    if not all(_NAME.fullmatch(name) and name.strip(".") for name in files):
        raise ValueError("give plain file names, without folders")
    return files


class Rule(Strict):
    """One entry of `[[rules]]`. The first that matches a line says what it is."""

    match: Pattern = ""
    """A group named `content` is the output's content. Other named groups become its metadata."""
    type: Annotated[Kind | Literal["noise"], AnyCase] = "status"
    until: Pattern | None = None
    """The lines that follow, up to one that matches this, are one output."""
    enter: str | None = None
    within: str | None = None
    """It holds only while the last rule with an `enter` gave this name."""


class Answer(Strict):
    question: Pattern
    subject: Pattern = ""
    """For the line before the question."""
    reply: str


class JsonLines(Strict):
    key: str = "type"
    types: dict[str, Kind] = Field(default_factory=_USUAL_TYPES.copy)
    """By the value of `key`. Any other is a status."""
    content: tuple[str, ...] = ("input.command", "command", "text", "message", "content", "toolName", "name")
    """Where the content may be. The first that is there counts."""


class Profile(Strict):
    format: Literal[1] = 1
    name: str = ""
    command: Annotated[tuple[str | tuple[str, ...], ...], BeforeValidator(_split), AfterValidator(_startable)]
    """A list within it is left out unless each of its placeholders has a value."""
    env: dict[str, str] = Field(default_factory=dict)
    files: Annotated[dict[str, str], AfterValidator(_plain_names)] = Field(default_factory=dict)
    """Written to `{scratch}` before it starts."""
    pty: bool = False
    idle: Pattern | None = None
    """The whole of its prompt for input. With one, it is interactive; without, it is started for each prompt."""
    send: str = "{prompt_line}\n"
    settle: Positive = 0.3
    """Seconds of silence before a line counts as a prompt or a question."""
    question: Pattern = r"(?i)[\[(]y(?:es)?/no?[\])]\s*[:?]?"
    answers: tuple[Answer, ...] = ()
    rules: tuple[Rule, ...] = (
        Rule(match=r"^(?:\$|Running:?|Executing:?) (?P<content>.+)", type="tool-call"),
        Rule(match=r"(?i)^(?:error|fatal)\b|^Traceback \(|^\w*Error: ", type="error"),
    )
    json_lines: JsonLines = JsonLines()
    deny: Annotated[tuple[Pattern, ...], OneOrMore] = ()
    litter: Globs = ()
    """New files of its own, which are no part of a change."""

    @classmethod
    def of_command(cls, command: str) -> "Profile":
        """Split as a shell would, and never given to one."""
        profile = read_as(cls, {"command": command}, "--agent-command")
        return profile.model_copy(update={"name": Path(profile.program).name})

    @classmethod
    def load(cls, name: str) -> "Profile":
        """A file, or a name: the user's own profile, or else the built-in one. A project's files are not searched."""
        known = _known()
        if name.lower().endswith(".toml") or not _NAME.fullmatch(name):
            path = Path(name).expanduser()
        elif not (path := known.get(name.lower(), Path())).name:
            advice = f"Did you mean {near}?" if (near := nearest(name, known)) else f"There are {', '.join(known)}."
            raise UsageError(f"No agent is called {name}. {advice} Your own go in {_own_folder()}.")
        origin = f"the agent profile {path}"
        values = parse_toml(read_document(path, "agent profile"), origin)
        if isinstance(version := values.get("format"), int) and version > 1:
            raise UsageError(f"The agent profile {path} is for a newer selfcorrect. Upgrade to use it.")
        profile = read_as(cls, values, origin)
        if profile.idle is not None and profile.uses("prompt"):
            raise UsageError(f"With `idle`, prompts are typed in. Remove {{prompt}} from `command` in {origin}.")
        return profile.model_copy(update={"name": profile.name or path.stem})

    @property
    def program(self) -> str:
        return str(self.command[0])

    def uses(self, *placeholders: str) -> bool:
        return any(f"{{{name}}}" in str(self.command) for name in placeholders)


def _own_folder() -> Path:
    return user_file().with_name("agents")


def _known() -> dict[str, Path]:
    folders = Path(str(files(__package__))) / "profiles", _own_folder()
    paths = (path for folder in folders for path in sorted(folder.glob("*")) if path.suffix.lower() == ".toml")
    return {path.stem.lower(): path for path in paths}
