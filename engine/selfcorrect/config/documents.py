"""Reading the text files that users write: prompts, goals, settings and templates."""

from pathlib import Path

from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import unix_newlines

MAX_DOCUMENT_BYTES = 1024 * 1024
_UNICODE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


def read_document(path: Path, what: str) -> str:
    """Return the text of a file that the user wrote. `what` names its kind in errors, such as `prompt`."""
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_DOCUMENT_BYTES + 1)
    except FileNotFoundError:
        raise UsageError(f"The {what} {path} does not exist. Check the path, or create the file.") from None
    except OSError as error:
        raise UsageError(f"Cannot read the {what} {path}: {error.strerror}. Name a readable text file.") from None
    return decode_document(data, f"{what} {path}")


def decode_document(data: bytes, what: str) -> str:
    """Decode UTF-8, UTF-16 or UTF-32 to text with `\\n` line ends.

    Raises:
        UsageError: The data is too large or is not Unicode text. A code page is refused, because nothing in the bytes
            says which one it is.
    """
    if len(data) > MAX_DOCUMENT_BYTES:
        raise UsageError(f"The {what} is larger than 1 MiB. Shorten it, or check the path.")
    if data.startswith((b"{\\rtf", b"PK\3\4", b"%PDF-")):
        raise UsageError(f"The {what} is an RTF, Word or PDF document. Save it as plain UTF-8 text.")
    import chardet  # slow to import, and most commands read no document

    encoding = (
        chardet.detect(data, include_encodings=_UNICODE_ENCODINGS, no_match_encoding="utf-8")["encoding"] or "utf-8"
    )
    try:
        text = data.decode(encoding)
        if "\0" not in text:  # `>>` in Windows PowerShell appends UTF-16 to any file
            return unix_newlines(text.lstrip("\ufeff"))
        readable = text.partition("\0")[0]
    except UnicodeDecodeError as error:
        readable = data[: error.start].decode(encoding, "replace")
    line = unix_newlines(readable).count("\n") + 1
    raise UsageError(
        f"The {what} is binary, mixes UTF-16 with another encoding, or is in a code page such as Windows-1252, "
        f"not in Unicode (line {line}). Save it as UTF-8."
    )
