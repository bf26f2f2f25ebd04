"""Text as people save it, and as programs print it."""

import codecs
import re
from pathlib import Path

from selfcorrect.core.errors import UsageError

MAX_DOCUMENT_BYTES = 1024 * 1024

# UTF-32 first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def split_mark(data: bytes) -> tuple[bytes, str | None]:
    """The byte order mark that `data` starts with, and the encoding that it stands for."""
    return next(((mark, name) for mark, name in _MARKS if data.startswith(mark)), (b"", None))


def unix_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def lines_of(text: str) -> list[str]:
    """Lines with their ends, as a compiler counts them: `str.splitlines` also breaks at form feeds and more."""
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)


def read_document(path: Path, what: str) -> str:
    """Read a file that a person wrote, such as a prompt or settings."""
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_DOCUMENT_BYTES + 1)
    except FileNotFoundError:
        raise UsageError(f"The {what} {path} does not exist. Check the path, or create the file.") from None
    except OSError as error:
        raise UsageError(f"Cannot read the {what} {path}: {error.strerror}. Name a readable text file.") from None
    if len(data) > MAX_DOCUMENT_BYTES:
        raise UsageError(f"The {what} {path} is larger than 1 MiB. Shorten it, or check the path.")
    mark, encoding = split_mark(data)
    if encoding is None and b"\0" in data:
        raise UsageError(f"The {what} {path} is binary, or UTF-16 without a byte order mark. Save it as UTF-8 text.")
    try:
        return unix_newlines(data[len(mark) :].decode(encoding or "utf-8"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"The {what} {path} is not valid Unicode text (line {line}). Save it as UTF-8.") from None


def plain(text: str) -> str:
    """Drop what a terminal would obey rather than show."""
    return _CONTROLS.sub("", _ESCAPES.sub("", text))


def clip(text: str, limit: int) -> str:
    """Keep the start and, with more room, the end, where a traceback says what happened."""
    if len(text) <= limit:
        return text
    head = limit // 3
    return f"{text[:head]} [... {len(text) - limit:,} characters cut ...] {text[len(text) - limit + head :]}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
