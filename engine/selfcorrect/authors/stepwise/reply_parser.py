"""What a path from a model means in the project, if it means anything.

Replies that cannot be used.

The code blocks in a model's reply, and the file names that come with them.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from selfcorrect.authors.base import Task
from selfcorrect.core.text import unix_newlines
from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.llm.reasoning import extract_answer
from selfcorrect_prompts import render

_FENCE = re.compile(r"(?P<margin>[ \t]*)(?P<fence>`{3,}|~{3,})(?P<info>[^`]*)")
_PATH = (
    r"(?:[\w./\\@+~\[\]()-]|:(?!:))*[\w\])]\.[A-Za-z]\w*|"
    r"(?:[\w./-]*/)?(?:\.[\w.-]+|Makefile|Dockerfile|LICENSE|(?-i:README|CHANGELOG))"
)
_LABEL = re.compile(
    rf"(?:#+ *|[-*] +|\d+\. +)?[*`]*(?:(?:file ?name|file|path)[*`]*:[*`]* *)?[*`'\"]*"
    rf"(?P<path>{_PATH})(?:::(?P<name>[\w.]+))?[*`'\":]*(?: +\([\w ]+\))?[*:]*",
    re.I,
)
_COMMENT = re.compile(rf"(?:#|//|<!--|/\*) *(?:(?:file ?name|file|path): *)?(?P<path>{_PATH}) *(?:-->|\*/)?", re.I)
_IN_INFO = re.compile(r"""(?:^|[ :=]["']?)(?P<path>[\w./\[\]-]+\.[A-Za-z]\w*)["']?$""")
_DELETE = re.compile(rf"DELETE:? +`?(?P<path>{_PATH})(?:::(?P<name>[\w.]+))?`?")
_PROSE_LANGUAGES = frozenset({"markdown", "md", "mdx", "rst"})
_DOCUMENT = re.compile(
    r"\.(?:md|mdx|markdown|rst|adoc)$|(?:^|/)(?:readme|changelog|changes|notes|license|contributing)(?:\.txt)?$", re.I
)
_LONGEST_LABEL = 300


@dataclass(frozen=True)
class ReplyBlock:
    code: str
    language: str = ""
    path: str | None = None
    name: str | None = None
    """The definition that the label names, as in `calc.py::add`."""
    preceding_line: str = ""
    """The line above it."""
    closed: bool = True


def strip_reasoning(reply: str) -> str:
    """The client has removed it from a new reply, but a stored run's reply may still hold some."""
    return extract_answer(unix_newlines(reply)).text


def extract_prose(reply: str) -> str:
    return "\n".join(part for part in _parts(strip_reasoning(reply).split("\n")) if isinstance(part, str))


def parse_blocks(reply: str, default_path: str = "") -> list[ReplyBlock]:
    """`default_path` is the file that a block with no name is meant for."""
    return [part for part in _parts(strip_reasoning(reply).split("\n"), default_path) if isinstance(part, ReplyBlock)]


def is_document(path: str) -> bool:
    """Whether a file holds prose, which may have code blocks of its own."""
    return bool(_DOCUMENT.search(path))


def parse_deletions(reply: str) -> list[tuple[str, str | None]]:
    matches = (_DELETE.fullmatch(line.strip()[:_LONGEST_LABEL]) for line in extract_prose(reply).split("\n"))
    return [(match["path"], match["name"]) for match in matches if match]


def starts_with_code(reply: str) -> bool:
    """Whether the reply opens with a code block, or with a file name and a block. Reasoning opens with prose."""
    before, fence, _ = reply.partition("```")
    return bool(fence) and (not before.strip() or bool(_label(before.strip())))


def parse_path_comment(line: str) -> str | None:
    match = _COMMENT.fullmatch(line.strip()[:_LONGEST_LABEL])
    return match["path"] if match else None


def _parts(lines: list[str], default_path: str = "") -> Iterator[str | ReplyBlock]:
    index, lead = 0, ""
    while index < len(lines):
        if not (opening := _FENCE.fullmatch(lines[index])):
            lead = lines[index].strip() or lead
            yield lines[index]
            index += 1
            continue
        first = "".join(lines[index + 1 : index + 2])
        if opening["info"].strip() in ("diff", "patch") or first.startswith(("--- ", "@@", "*** Begin", "diff --git")):
            end = _end_of_diff(lines, index, opening)
        else:
            unnamed = parse_path_comment(first) or ("" if opening["info"].strip() else default_path)
            end = _closing_line(lines, index, opening, is_prose=_is_prose(opening["info"], lead, unnamed))
        body = [line.removeprefix(opening["margin"]) for line in lines[index + 1 : end]]
        yield _block(body, opening["info"].strip(), lead, closed=end is not None)
        index, lead = len(lines) if end is None else end + 1, ""


def _block(body: list[str], info: str, lead: str, *, closed: bool) -> ReplyBlock:
    language = re.split(r"[ :]", info.lower())[0]
    label = _label(lead)
    in_info = _IN_INFO.search(info[:_LONGEST_LABEL])
    path = in_info["path"] if in_info else label["path"] if label else None
    # In prose, `# notes.md` is a heading.
    first = parse_path_comment(body[0]) if body and not _is_prose(info, lead) else None
    if first and path in (None, first):
        path, body = first, body[1:]
    code = "\n".join(body).strip("\n")
    return ReplyBlock(
        f"{code}\n" if code else "", "" if "." in language else language, path, label and label["name"], lead, closed
    )


def _end_of_diff(lines: list[str], start: int, opening: re.Match[str]) -> int | None:
    """A fence of the patched file has a sign or a space before it, so it is not at the opening fence's margin."""
    closing = opening["margin"] + opening["fence"]
    return next((index for index in range(start + 1, len(lines)) if lines[index].rstrip() == closing), None)


def _closing_line(lines: list[str], start: int, opening: re.Match[str], *, is_prose: bool) -> int | None:
    """A file may hold fences of its own: a README does, and so may a string in a program."""
    depth, quotes = 0, 0
    first_in_string = last_in_prose = None
    may_be_closed = False
    indented_until = _end_of_indented_pairs(lines, start, opening)
    for index in range(start + 1, len(lines)):
        fence = _FENCE.fullmatch(lines[index])
        quotes += lines[index].count('"""') + lines[index].count("'''")
        if (
            not fence
            or not fence["fence"].startswith(opening["fence"])
            or len(fence["margin"]) > len(opening["margin"]) + 3
        ):
            continue
        if len(fence["margin"]) > len(opening["margin"]) and index < indented_until:
            continue
        if quotes % 2 and not is_prose:
            first_in_string = first_in_string or (None if fence["info"].strip() else index)
        elif may_be_closed and (fence["info"].strip() or _label(lines[index - 1].strip() or lines[index - 2].strip())):
            break  # the next block of the reply starts here
        elif fence["info"].strip():
            depth += 1
        elif depth:
            depth -= 1
        elif is_prose and len(opening["fence"]) == 3:
            # A bare fence may open an inner block as well as close the file. Inner ones come in pairs.
            last_in_prose, may_be_closed = index, not may_be_closed
        else:
            return index
    return last_in_prose if may_be_closed else first_in_string


def _end_of_indented_pairs(lines: list[str], start: int, opening: re.Match[str]) -> int:
    """The next bare fence at the opening margin, if the indented ones before it pair up, as in YAML text. Else 0."""
    indented = 0
    for index in range(start + 1, len(lines)):
        if fence := _FENCE.fullmatch(lines[index]):
            if len(fence["margin"]) <= len(opening["margin"]):
                return 0 if indented % 2 or fence["info"].strip() else index
            indented += 1
    return 0


def _label(line: str) -> re.Match[str] | None:
    return _LABEL.fullmatch(line[:_LONGEST_LABEL])


def _is_prose(info: str, lead: str, default_path: str = "") -> bool:
    named = _IN_INFO.search(info.strip()[:_LONGEST_LABEL]) or _label(lead)
    return info.strip().lower() in _PROSE_LANGUAGES or is_document(named["path"] if named else default_path)


class InvalidReply(Exception):
    """Its text goes both to the user and to the model, for the next try."""

    def __init__(self, reason: str, **facts: object) -> None:
        super().__init__(render("refusals", reason=reason, **facts))
        self.reason = reason


_PLACEHOLDER_PATH = re.compile(r"(?:^|/)(?:path/to|your[_-]?(?:project|package|module)\w*)/")
_SEGMENT = re.compile(r"[\w@+.\[\]()][\w@+.\[\]()-]{0,99}(?<!\.)")
_DEVICE = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?", re.I)


def resolve_path(written: str, task: Task, tree: Tree, planned: Collection[str] = ()) -> str:
    path = re.sub(r"^(?:\./)+", "", written.replace("\\", "/"))
    known = [*planned, *(name for name in tree if name not in planned)]
    if path not in known:
        is_placeholder = _PLACEHOLDER_PATH.search(path)
        if not is_placeholder and not all(
            _SEGMENT.fullmatch(part) and not _DEVICE.fullmatch(part) for part in path.split("/")
        ):
            raise InvalidReply("outside", path=written)
        if (match := _match_known_path(path, known, tree)) is None and is_placeholder:
            raise InvalidReply("placeholder", path=written)
        path = match or path
    blocked = path in tree.folders or any(folder in tree for folder in parent_folders(path))
    if blocked or task.is_reserved(path) or (path in tree and not tree.is_text(path)):
        raise InvalidReply("reserved", path=path)
    return path


def _match_known_path(path: str, known: list[str], tree: Tree) -> str | None:
    """The one known file that is meant when the folders are left out or made up, or the letter case is off."""
    if same := [name for name in known if name.lower() == path.lower()]:
        return same[0]
    folder, _, name = path.rpartition("/")
    if folder in tree.folders or name.startswith(("__", "index.")):
        return None
    namesakes = [other for other in known if other.rpartition("/")[2] == name]
    return namesakes[0] if len(namesakes) == 1 else None
