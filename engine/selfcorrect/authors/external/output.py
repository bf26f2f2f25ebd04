"""From the bytes that a CLI writes to typed output."""

import codecs
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from selfcorrect.authors.external.profile import OutputRule, OutputType, Profile
from selfcorrect.core.text import strip_control_codes

_LONGEST = 2**20
_LOOKED_AT = 4096
"""Of each line, by a profile's patterns, which may be slow."""
_WIPE = re.compile(r"\x1b\[2K|(?<=\r)\x1b\[0?K")
_TO_MARGIN = re.compile(r"\x1b\[[01]?G")
_SHORT_ESCAPES = re.compile(r"\x1b(?:[()][0-9A-Z]|[=>78DEM])")
_PROGRESS = re.compile(
    r"\s*+(?:[\u2800-\u28ff].*|(?:[\w .]{1,40}: +)?\d{1,3}(?:\.\d+)?% ?(?:[|\[].*)?|[\u2500-\u259f ]+)"
)


@dataclass(frozen=True)
class Output:
    type: OutputType
    content: str
    raw: str
    """As it was written, with its escape codes."""
    metadata: Mapping[str, Any] = field(default_factory=dict)


class LineBuffer:
    """One stream. A character or an escape code may be split across its pieces."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.partial_line = ""

    def feed(self, data: bytes) -> list[str]:
        *lines, self.partial_line = (self.partial_line + self._decoder.decode(data)).split("\n")
        return [*lines, self.flush()] if len(self.partial_line) > _LONGEST else lines

    def flush(self) -> str:
        line, self.partial_line = self.partial_line, ""
        return line


def render_terminal_line(raw: str) -> str:
    """What is left of a line once a terminal has obeyed it."""
    raw = _WIPE.sub("\r \r", _TO_MARGIN.sub("\r", _SHORT_ESCAPES.sub("", raw)))
    last = next((part for part in reversed(raw.split("\r")) if strip_control_codes(part)), "")
    kept: list[str] = []
    for part in last.split("\b"):
        del kept[-1:]
        kept += strip_control_codes(part)
    return "".join(kept)


class OutputParser:
    """Takes whole lines. What it finds is the agent's word, and no fact about the files."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._section: str | None = None
        self._block: OutputRule | None = None
        self._held: list[str] = []
        self._size = 0

    def parse(self, raw: str, *, is_stderr: bool = False) -> Iterator[Output]:
        line = render_terminal_line(raw).rstrip()
        if self._block and not is_stderr:
            if re.search(self._block.until or "", line[:_LOOKED_AT]):
                yield from self.finish()
            else:
                self._held.append(raw)
                self._size += len(raw) + 1
                yield from self._release() if self._size > _LONGEST else ()
        elif event := self._event(line, raw):
            yield event
        elif line and not _PROGRESS.fullmatch(line[:_LOOKED_AT]):
            yield from self._by_rule(line, raw, "status" if is_stderr else "ai-response")

    def finish(self) -> Iterator[Output]:
        yield from self._release()
        self._block = None

    def _release(self) -> Iterator[Output]:
        held, self._held, self._size = self._held, [], 0
        if held and self._block and self._block.type != "noise":
            yield Output(self._block.type, "\n".join(map(render_terminal_line, held)), "\n".join(held))

    def _by_rule(self, line: str, raw: str, otherwise: OutputType) -> Iterator[Output]:
        for rule in self._profile.rules:
            if rule.within in (None, self._section) and (found := re.search(rule.match, line[:_LOOKED_AT])):
                self._section = rule.enter or self._section
                if rule.until is not None:
                    self._block = rule
                elif rule.type != "noise":
                    groups = found.groupdict()
                    yield Output(rule.type, groups.pop("content", None) or line, raw, groups)
                return
        yield Output(otherwise, line, raw)

    def _event(self, line: str, raw: str) -> Output | None:
        event, layout = None, self._profile.json_lines
        with suppress(ValueError, RecursionError):
            event = json.loads(line) if line.startswith("{") else None
        if not isinstance(kind := _at(event, layout.key), str) or not isinstance(event, dict):
            return None
        content = next((value for place in layout.content if (value := _at(event, place))), line)
        if isinstance(content, list) and all(isinstance(word, str) for word in content):
            content = " ".join(content)
        text = strip_control_codes(content if isinstance(content, str) else json.dumps(content))
        return Output(layout.types.get(kind, "status"), text, raw, event)


def _at(value: object, place: str) -> object:
    for key in place.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value
