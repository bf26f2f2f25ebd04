"""What word processors, chats and web pages do to code that passes through them.

Inside straight quotes, any such character may be data. Outside them, it gives the editor away.
"""

import re
from collections.abc import Iterator

from selfcorrect.core.errors import UsageError

_SPACE = re.compile("[\u00a0\u2007\u2009\u202f]")
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
_QUOTE = re.compile(r"[“”„]|(?<!\w)[‘’]|[‘’](?!\w)")  # not the apostrophe in a word
_DASH = re.compile(r"(?<=\s)[–—](?=\w)")
_NAMES = {
    _QUOTE: "a curly quote",
    _SPACE: "a no-break space",
    _INVISIBLE: "an invisible character",
    _DASH: "a long dash",
}
_STRING = r"""(?<!\w)\w{0,2}(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
_NOT_CODE = re.compile(rf"{_STRING}|(?:^| )#.*")
_EXAMPLE = re.compile(r"[\s>]*?(>>>|\$ )")
_CONTINUATION = re.compile(r"^([ \t>]*)…(?= |$)")


def find_typographic_character(code: str) -> str | None:
    """The name of a character that stands where a plain one was typed."""
    bare = _NOT_CODE.sub("", code)
    return next((name for pattern, name in _NAMES.items() if pattern.search(bare)), None)


def normalize_typography(prompt: str) -> tuple[str, list[str]]:
    """The prompt with its examples as they were typed, and a line for each kind of change or doubt."""
    notes = []
    plain = _SPACE.sub(" ", _INVISIBLE.sub("", prompt))
    lines, examples = prompt.split("\n"), dict(_example_lines(plain))
    if odd := [index for index in examples if _has_odd_space(lines[index])]:
        if any(_has_odd_space(re.sub(_STRING, "", lines[index])) for index in odd):
            lines = plain.split("\n")
            notes.append(f"No-break and invisible spaces in the prompt are read as plain ones (line {odd[0] + 1}).")
        else:
            notes.append(f"A string on line {odd[0] + 1} of the prompt has a no-break or invisible space. It is kept.")
    code = {index: _NOT_CODE.sub("", lines[index]) for index, is_code in examples.items() if is_code}
    if dashed := [index for index, line in code.items() if _DASH.search(line)]:
        raise UsageError(f"The example on line {dashed[0] + 1} of the prompt has a long dash. Type - or -- there.")
    if curled := [index for index, line in code.items() if _QUOTE.search(line)]:
        lines = [_straight(line) if index in examples else line for index, line in enumerate(lines)]
        notes.append(f"Curly quotes in the prompt's examples are read as straight ones (line {curled[0] + 1}).")
    return "\n".join(_CONTINUATION.sub(r"\1...", line) if i in code else line for i, line in enumerate(lines)), notes


def _example_lines(prompt: str) -> Iterator[tuple[int, bool]]:
    """The index of each, and whether it is code. What Python echoes is; what a program prints may be anything."""
    inside = echoed = fenced = False
    for index, line in enumerate(prompt.split("\n")):
        is_fence = line.lstrip(" \t>").startswith(("```", "~~~"))
        fenced ^= is_fence
        if start := _EXAMPLE.match(line):
            inside, echoed = True, start[1] == ">>>" and "print" not in line
        elif is_fence or not line.strip(" \t>"):
            inside = echoed = False
        if inside or fenced or is_fence:
            yield index, bool(start) or echoed


def _has_odd_space(text: str) -> bool:
    return bool(_SPACE.search(text) or _INVISIBLE.search(text))


def _straight(line: str) -> str:
    def replace(found: re.Match[str]) -> str:
        return found[0] if len(found[0]) > 1 else "'" if found[0] in "‘’" else '"'

    return re.sub(f"{_STRING}|{_QUOTE.pattern}", replace, line)
