"""Reads and applies the patch formats that models use: unified diffs, `*** Begin Patch`, and search and replace.

Line counts in hunk headers are ignored, since models get them wrong. A hunk applies only where its text matches.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_QUOTED = re.compile(r"^(`{3,}|~{3,}).*?^\1|\"\"\".*?\"\"\"|'''.*?'''", re.S | re.M)
_DIFF = re.compile(
    r"^(?:@@ (?:-\d.* |\.\.\. )?@@|--- \S.*\n\+\+\+ \S|diff --git |\*\*\* (?:Begin Patch|(?:Update|Add|Delete) File:))",
    re.M,
)
_SEARCH_MARKER = re.compile(r"^(?:[<-]{3,} ?(?:SEARCH|ORIGINAL)|[>+]{3,} ?(?:REPLACE|UPDATED))>? *$", re.M)
_SEARCH = re.compile(
    r"^[<-]{3,} ?(?:SEARCH|ORIGINAL)>? *\n(.*?)^={5,} *\n(.*?)^[>+]{3,} ?(?:REPLACE|UPDATED) *$", re.S | re.M
)
_FILE_HEADER = re.compile(
    r"^(?:--- (?P<old>[^\t\n]+).*\n\+\+\+ (?P<new>[^\t\n]+).*|"
    r"\*\*\* (?P<action>Update|Add|Delete) File: (?P<path>.+))\n",
    re.M,
)
_METADATA = re.compile(r"diff --git |index \w+\.\.|(?:new|deleted) file mode |\*\*\* (?:Begin|End) |\\ No newline")
_DEV_NULL = "/dev/null"


@dataclass(frozen=True)
class FileDiff:
    """The part of a diff that changes or deletes one file."""

    path: str | None
    hunks: str
    deletes: bool = False


@dataclass(frozen=True)
class Hunk:
    """Consecutive lines of a file, before and after a change."""

    old: tuple[str, ...]
    new: tuple[str, ...]
    line: int | None
    """The first line according to the hunk's header, counted from 1."""


def is_diff(text: str, language: str = "") -> bool:
    """Return whether a block is a diff. A diff inside a nested fence or a string is the file's own content."""
    if language in ("diff", "patch", "udiff") or _DIFF.search(_QUOTED.sub("", text)):
        return True
    lines = [line for line in text.split("\n") if line]
    signs = {line[0] for line in lines}
    # A Markdown list also starts its lines with a sign, but a space follows it.
    is_list = len(signs - {" "}) == 1 and all(line[1:2] == " " for line in lines)
    return "+" in signs and signs <= set("+- @") and not is_list and not text.startswith("+++\n")


def is_marked_up_copy(text: str, before: str) -> bool:
    """Return whether a block is the file `before` with + or - on the changed lines: a diff with no header or margin."""
    old = set(before.split("\n"))
    new = [line for line in text.split("\n") if line.strip() and line not in old and line.removeprefix(" ") not in old]
    if not before.strip() or not all(line[0] in "+-@" for line in new):
        return False
    had_plus_lines = any(line.startswith("+") for line in old)
    return any(
        (line[0] == "-" and line[1:].strip() and line[1:] in old) or (line[0] == "+" and not had_plus_lines)
        for line in new
    )


def is_search_and_replace(text: str) -> bool:
    """Return whether a block holds SEARCH or REPLACE markers."""
    return bool(_SEARCH_MARKER.match(text) or _SEARCH_MARKER.search(_QUOTED.sub("", text)))


def parse_replacements(text: str) -> list[tuple[str, str]]:
    """Return each text to search for with its replacement, or nothing if a marker has no partner."""
    return [] if _SEARCH_MARKER.search(_SEARCH.sub("", text)) else _SEARCH.findall(text)


def split_diff(text: str) -> list[FileDiff]:
    """Split a diff by file. A diff with no file header gives one part without a path."""
    headers = list(_FILE_HEADER.finditer(text))
    if not headers:
        return [FileDiff(None, text)]
    diffs = []
    for header, following in zip(headers, [*headers[1:], None], strict=True):
        deletes = header["action"] == "Delete" or (header["new"] or "").strip() == _DEV_NULL
        path = header["path"] or re.sub("^[ab]/", "", header["old" if deletes else "new"])
        diffs.append(FileDiff(path.strip(), text[header.end() : following.start() if following else None], deletes))
    return diffs


def parse_hunks(text: str) -> list[Hunk]:
    """Return the hunks of one file's diff that change something."""
    return [hunk for hunk in _read_hunks(text) if hunk.old != hunk.new]


def apply_hunks(text: str, hunks: list[Hunk]) -> str | None:
    """Return the patched text, or None unless each hunk matches exactly one place in it."""
    lines = text.removesuffix("\n").split("\n") if text else []
    places = []
    for hunk in hunks:
        if (start := _locate_hunk(lines, hunk)) is None:
            return None
        places.append((start, hunk))
    result, position = list[str](), 0
    for start, hunk in sorted(places, key=lambda place: place[0]):
        if start < position:
            return None
        # Trailing spaces are ignored in matching, but they can mean something, so context lines keep theirs.
        originals = {line.rstrip(): line for line in lines[start : start + len(hunk.old)]}
        result += [
            *lines[position:start],
            *(originals.get(line, line) if line in hunk.old else line for line in hunk.new),
        ]
        position = start + len(hunk.old)
    return "".join(f"{line}\n" for line in (*result, *lines[position:])) if hunks else None


def _locate_hunk(lines: list[str], hunk: Hunk) -> int | None:
    """Return the index of the line where a hunk applies. Its header decides between several matches."""
    old, stripped = [line.rstrip() for line in hunk.old], [line.rstrip() for line in lines]
    if not any(old):
        return None if lines else 0
    starts = [start for start, line in enumerate(stripped) if line == old[0] and stripped[start:][: len(old)] == old]
    if len(starts) == 1:
        return starts[0]
    return hunk.line - 1 if hunk.line and hunk.line - 1 in starts else None


def _read_hunks(text: str) -> Iterator[Hunk]:
    header = ""
    for index, part in enumerate(re.split(r"^(@@.*)\n", text, flags=re.M)):
        if index % 2:
            header = part
            continue
        body = "\n".join(line for line in part.split("\n") if not _METADATA.match(line)).rstrip("\n")
        # Models often leave out the space before a context line.
        signed = [line if line[:1] in ("+", "-", " ") else f" {line}" for line in body.split("\n")] if body else []
        old = tuple(line[1:] for line in signed if line[0] != "+")
        new = tuple(line[1:] for line in signed if line[0] != "-")

        number = re.match(r"@@ -(\d{1,9})\b", header)
        yield Hunk(old, new, int(number[1]) if number else None)
