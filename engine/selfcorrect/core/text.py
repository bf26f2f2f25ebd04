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
    return decode_document(data, f"{what} {path}")


def decode_document(data: bytes, what: str) -> str:
    """Any form of Unicode. A code page is refused, since nothing in the bytes says which one it is."""
    if len(data) > MAX_DOCUMENT_BYTES:
        raise UsageError(f"The {what} is larger than 1 MiB. Shorten it, or check the path.")
    if data.startswith((b"{\\rtf", b"PK\3\4", b"%PDF-")):
        raise UsageError(f"The {what} is an RTF, Word or PDF document. Save it as plain UTF-8 text.")
    mark, encoding = split_mark(data)
    data, encoding = data[len(mark) :], encoding or _unmarked_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = unix_newlines(data[: error.start].decode(encoding)).count("\n") + 1
        cause = "binary" if b"\0" in data else "in a code page such as Windows-1252, not in Unicode"
        raise UsageError(f"The {what} is {'damaged' if mark else cause} (line {line}). Save it as UTF-8.") from None
    if "\0" in text:  # `>>` in Windows PowerShell appends UTF-16 to any file
        raise UsageError(f"The {what} is binary, or mixes UTF-16 with another encoding. Save it as UTF-8 text.")
    return unix_newlines(text.lstrip("\ufeff"))


def _unmarked_encoding(data: bytes) -> str:
    """In UTF-16, text that is largely ASCII has a zero in every other byte."""
    even, odd = data[::2].count(0), data[1::2].count(0)
    is_wide = len(data) % 2 == 0 and max(even, odd) > len(data) / 8 and min(even, odd) <= len(data) / 16
    if not is_wide or re.match(rb"[^\0]*[ -~]{4}\r?\n", data):  # it may only go on in UTF-16
        return "utf-8"
    return "utf-16-le" if odd > even else "utf-16-be"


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
