"""The parts of a prompt that hold examples.

A Markdown parser would miss many: people indent by two spaces, or leave no blank line above an indented example.
"""

import re
from dataclasses import dataclass

_FENCE = re.compile(r"(?P<margin>[ \t>]*)(?P<fence>`{3,}(?!.*`)|~{3,}).*")
_MARGIN = re.compile(r"[ \t]*(?:> )*")


@dataclass(frozen=True)
class PromptBlock:
    line: int
    """The number of its first line in the prompt."""
    lines: tuple[str, ...]


def parse_code_blocks(prompt: str, opening: re.Pattern[str]) -> list[PromptBlock]:
    """Every fenced block, and outside them each run of lines that starts with `opening`."""
    lines, blocks, index = prompt.split("\n"), [], 0
    while index < len(lines):
        if fence := _FENCE.fullmatch(lines[index][:200]):
            start, margin = index + 1, fence["margin"]
            end = _closing(lines, start, fence["fence"])
            index = end + 1
        elif opening.match(lines[index], len(margin := _margin(lines[index]))):
            start = index
            index = end = _dedent(lines, start, margin)
        else:
            index += 1
            continue
        body = ("" if line.strip() == margin.strip() else line.removeprefix(margin) for line in lines[start:end])
        blocks.append(PromptBlock(start + 1, tuple(body)))
    return blocks


def _margin(line: str) -> str:
    match = _MARGIN.match(line)
    return match[0] if match else ""


def _closing(lines: list[str], start: int, fence: str) -> int:
    for index in range(start, len(lines)):
        mark = lines[index].strip(" \t>")
        if mark.startswith(fence) and not mark.strip(fence[0]):
            return index
    return len(lines)


def _dedent(lines: list[str], start: int, margin: str) -> int:
    """Only a deep margin tells an example's blank line from its end."""
    is_deep = len(margin.expandtabs(4)) >= 4
    for index in range(start + 1, len(lines)):
        line = lines[index]
        if (not line.startswith(margin) or _FENCE.fullmatch(line[:200])) if line.strip() else not is_deep:
            return index
    return len(lines)
