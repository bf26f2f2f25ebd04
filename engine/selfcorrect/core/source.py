"""Decoding source files to text with `\\n` line ends, and encoding edited text back in the file's own form."""

import io
import tokenize
from collections import Counter
from difflib import SequenceMatcher

from selfcorrect.core.text import detect_bom, split_lines_keepends, unix_newlines


def is_binary(data: bytes) -> bool:
    """Return whether a file is binary: it has a zero byte near its start, and no byte order mark."""
    return b"\0" in data[:8192] and detect_bom(data)[1] is None


def decode(data: bytes) -> str:
    """Return the text of a source file, with `\\n` line ends. Any bytes can be decoded."""
    _, _, text = _decode_exactly(data)
    return unix_newlines(text)


def encode_like(original: bytes, text: str) -> bytes:
    """Encode `text` with the byte order mark, encoding and line ends of `original`.

    Raises:
        UnicodeEncodeError: The original's encoding lacks a character of `text`.
    """
    bom, encoding, old_text = _decode_exactly(original)
    old_lines, new_lines = split_lines_keepends(old_text), split_lines_keepends(text)
    line_ends = Counter(line[len(line.rstrip("\r\n")) :] for line in old_lines if line.endswith(("\r", "\n")))
    usual_end = line_ends.most_common(1)[0][0] if line_ends else "\n"
    lines = [line.replace("\n", usual_end) for line in new_lines]
    if len(line_ends) > 1:  # with mixed line ends, each unchanged line keeps its own
        matcher = SequenceMatcher(None, split_lines_keepends(unix_newlines(old_text)), new_lines)
        for old_start, new_start, size in matcher.get_matching_blocks():
            lines[new_start : new_start + size] = old_lines[old_start : old_start + size]
    return bom + "".join(lines).encode(encoding)


def _decode_exactly(data: bytes) -> tuple[bytes, str, str]:
    """Return a file's byte order mark, its encoding, and its text with the line ends that it has."""
    bom, encoding = detect_bom(data)
    try:
        # tokenize refuses a declaration that follows non-ASCII text, although Python accepts it.
        header = data[:4096].decode("ascii", "ignore").encode()
        encoding = encoding or tokenize.detect_encoding(io.BytesIO(header).readline)[0]
        return bom, encoding, data[len(bom) :].decode(encoding)
    except (SyntaxError, LookupError, UnicodeError):
        # Latin-1 keeps every byte, as surrogateescape would, but its text can also be parsed and sent to a model.
        return b"", "latin-1", data.decode("latin-1")
