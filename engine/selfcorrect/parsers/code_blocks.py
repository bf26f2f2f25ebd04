"""The scanner for Markdown fences and other code blocks in a prompt.

A Markdown parser would miss many blocks: people indent by two spaces, or leave no blank line above an indented example.
"""

import re
from dataclasses import dataclass

_FENCE = re.compile(r"(?P<margin>[ \t>]*)(?P<mark>`{3,}|~{3,})(?P<info>.*)")
_MARGIN = re.compile(r"[ \t]*(?:> )*")


@dataclass(frozen=True)
class PromptBlock:
    """A code block of a prompt, without its fences and its margin."""

    line: int
    """The number of its first line in the prompt."""
    lines: tuple[str, ...]


def parse_code_blocks(prompt: str, opening: re.Pattern[str]) -> list[PromptBlock]:
    """Return every fenced block, and every unfenced run of lines whose first line matches `opening`."""
    lines = prompt.split("\n")
    blocks = []
    index = 0
    while index < len(lines):
        margin = _margin(lines[index])
        if fence := _opening_fence(lines[index]):
            start, margin = index + 1, fence["margin"]
            end = _find_closing_fence(lines, start, fence["mark"], allow_text=False)
            index = end + 1
        elif opening.match(lines[index], len(margin)):
            start = index
            index = end = _find_unfenced_end(lines, start, margin)
        else:
            index += 1
            continue
        body = ("" if line.strip() == margin.strip() else line.removeprefix(margin) for line in lines[start:end])
        blocks.append(PromptBlock(start + 1, tuple(body)))
    return blocks


def split_fenced_blocks(prompt: str) -> tuple[str, list[str]]:
    """Return the text outside the fenced blocks, and the text of each block. Prose may follow a closing fence."""
    lines = prompt.split("\n")
    prose, blocks = [], []
    index = 0
    while index < len(lines):
        fence = _opening_fence(lines[index])
        if fence and index + 1 < len(lines):
            end = _find_closing_fence(lines, index + 1, fence["mark"], allow_text=True)
            blocks.append("".join(f"{line}\n" for line in lines[index + 1 : end]))
            closing_line = lines[end] if end < len(lines) else ""
            prose += ["", closing_line.partition(fence["mark"])[2]]
            index = end
        else:
            prose.append(lines[index])
        index += 1
    return "\n".join(prose), blocks


def starts_with_fence(line: str) -> bool:
    """Return whether a line starts with a code fence, after any indentation."""
    fence = _FENCE.match(line)
    return fence is not None and ">" not in fence["margin"]


def _opening_fence(line: str) -> re.Match[str] | None:
    fence = _FENCE.fullmatch(line[:200])
    if fence and fence["mark"].startswith("`") and "`" in fence["info"]:
        return None  # inline code
    return fence


def _find_closing_fence(lines: list[str], start: int, mark: str, *, allow_text: bool) -> int:
    """Return the index of the line that closes the fence `mark`, or the number of lines if none does."""
    for index in range(start, len(lines)):
        text = lines[index].strip(" \t>")
        if text.startswith(mark) and (allow_text or not text.strip(mark[0])):
            return index
    return len(lines)


def _find_unfenced_end(lines: list[str], start: int, margin: str) -> int:
    """Return the index after an unfenced block. A blank line ends the block unless it is indented by four or more."""
    is_indented = len(margin.expandtabs(4)) >= 4
    for index in range(start + 1, len(lines)):
        line = lines[index]
        if not line.strip():
            if not is_indented:
                return index
        elif not line.startswith(margin) or _opening_fence(line):
            return index
    return len(lines)


def _margin(line: str) -> str:
    match = _MARGIN.match(line)
    return match[0] if match else ""
