"""Reads the text files that people write: prompts, goals, settings and templates."""

import re
from pathlib import Path

from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import detect_bom, unix_newlines

MAX_DOCUMENT_BYTES = 1024 * 1024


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
    mark, encoding = detect_bom(data)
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
