"""Finding and undoing what word processors do to code: curly quotes, no-break spaces and long dashes.

Inside straight quotes such a character may be data, so only one outside them counts as a mistake.
"""

import re
from collections.abc import Iterator

from selfcorrect.core.errors import UsageError

_SPACE = re.compile("[\u00a0\u2007\u2009\u202f]")
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
_QUOTE = re.compile(r"[“”„]|(?<!\w)[‘’]|[‘’](?!\w)")  # not the apostrophe in a word
_DASH = re.compile(r"(?<=\s)[–—](?=\w)")
_CHARACTER_NAMES = {
    _QUOTE: "a curly quote",
    _SPACE: "a no-break space",
    _INVISIBLE: "an invisible character",
    _DASH: "a long dash",
}
_STRING = r"""(?<!\w)\w{0,2}(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|(?:^| )#.*")
_STRING_OR_QUOTE = re.compile(f"{_STRING}|{_QUOTE.pattern}")
_STRAIGHT_QUOTES = {"“": '"', "”": '"', "„": '"', "‘": "'", "’": "'"}
_EXAMPLE_START = re.compile(r"[\s>]*?(>>>|\$ )")
_CONTINUATION = re.compile(r"^([ \t>]*)…(?= |$)")


def find_typographic_character(code: str) -> str | None:
    """Name a typographic character in `code`, outside its strings and comments. Return None if there is none."""
    bare_code = _STRING_OR_COMMENT.sub("", code)
    return next((name for pattern, name in _CHARACTER_NAMES.items() if pattern.search(bare_code)), None)


def normalize_typography(prompt: str) -> tuple[str, list[str]]:
    """Replace typographic characters in a prompt's examples with plain ones.

    Returns:
        The repaired prompt, and warnings for the user.

    Raises:
        UsageError: An example has a long dash, which could stand for `-` or `--`.
    """
    warnings = []
    lines = prompt.split("\n")
    examples = dict(_example_lines(_plain_spaces(prompt)))

    if spaced := [index for index in examples if _has_odd_space(lines[index])]:
        number = spaced[0] + 1
        if any(_has_odd_space(re.sub(_STRING, "", lines[index])) for index in spaced):
            lines = _plain_spaces(prompt).split("\n")
            warnings.append(f"No-break and invisible spaces in the prompt are read as plain ones (line {number}).")
        else:
            warnings.append(f"A string on line {number} of the prompt has a no-break or invisible space. It is kept.")

    code = {index: _STRING_OR_COMMENT.sub("", lines[index]) for index, is_code in examples.items() if is_code}
    if dashed := [index for index, line in code.items() if _DASH.search(line)]:
        raise UsageError(f"The example on line {dashed[0] + 1} of the prompt has a long dash. Type - or -- there.")
    if curled := [index for index, line in code.items() if _QUOTE.search(line)]:
        for index in examples:  # a string in straight quotes matches whole, and is not in the table
            lines[index] = _STRING_OR_QUOTE.sub(lambda match: _STRAIGHT_QUOTES.get(match[0], match[0]), lines[index])
        warnings.append(f"Curly quotes in the prompt's examples are read as straight ones (line {curled[0] + 1}).")
    for index in code:
        lines[index] = _CONTINUATION.sub(r"\1...", lines[index])
    return "\n".join(lines), warnings


def _example_lines(prompt: str) -> Iterator[tuple[int, bool]]:
    """Yield the index of each line in an example or a fenced block, and whether the line is code.

    A value that Python echoes is code. What a program prints may be any text.
    """
    in_example = is_echoed = in_fence = False
    for index, line in enumerate(prompt.split("\n")):
        is_fence = line.lstrip(" \t>").startswith(("```", "~~~"))
        in_fence ^= is_fence
        if start := _EXAMPLE_START.match(line):
            in_example = True
            is_echoed = start[1] == ">>>" and "print" not in line
        elif is_fence or not line.strip(" \t>"):
            in_example = is_echoed = False
        if in_example or in_fence or is_fence:
            yield index, bool(start) or is_echoed


def _plain_spaces(text: str) -> str:
    return _SPACE.sub(" ", _INVISIBLE.sub("", text))


def _has_odd_space(text: str) -> bool:
    return _plain_spaces(text) != text
