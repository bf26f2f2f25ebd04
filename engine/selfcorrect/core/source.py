"""Source files as text with `\\n` line ends, and back in the form that they came in."""

import codecs
import re
from collections import Counter
from difflib import SequenceMatcher

from selfcorrect.core.text import detect_bom, split_lines_keepends, unix_newlines

_DECLARED = re.compile(rb"\A(?:[^\n]*\n)?[ \t]*#[^\n]*?coding[:=][ \t]*([-\w.]+)")


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:8192] and detect_bom(data)[1] is None


def decode(data: bytes) -> str:
    return unix_newlines(_read(data)[2])


def encode_like(original: bytes, text: str) -> bytes:
    """`text` with the byte order mark, encoding and line ends of `original`. May raise `UnicodeEncodeError`."""
    mark, encoding, before = _read(original)
    old, new = split_lines_keepends(before), split_lines_keepends(text)
    ends = Counter(line[len(line.rstrip("\r\n")) :] for line in old if line.endswith(("\r", "\n")))
    usual = max(ends, key=ends.__getitem__, default="\n")
    result = [line.replace("\n", usual) for line in new]
    if len(ends) > 1:
        for was, now, size in SequenceMatcher(
            None, split_lines_keepends(unix_newlines(before)), new
        ).get_matching_blocks():
            result[now : now + size] = old[was : was + size]
    return mark + "".join(result).encode(encoding)


def _read(data: bytes) -> tuple[bytes, str, str]:
    mark, encoding = detect_bom(data)
    declared = _DECLARED.match(data)
    try:
        encoding = encoding or codecs.lookup(declared[1].decode() if declared else "utf-8").name
        return mark, encoding, data[len(mark) :].decode(encoding)
    except (LookupError, UnicodeError):
        # Latin-1 gives every byte back as it was, whatever the real encoding is.
        return b"", "latin-1", data.decode("latin-1")
