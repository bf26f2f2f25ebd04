"""Helpers for text: line ends, control and invisible characters, truncation and plurals."""

import codecs
import re
import unicodedata

from selfcorrect.core.secrets import find_private_keys, find_secrets, known_secrets

# UTF-32 first: its little-endian byte order mark begins with UTF-16's.
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_ESCAPE_SEQUENCES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_COLOURS = re.compile(r"\x1b\[[0-9;:?]*[A-Za-z]")  # and cursor movements
# Control characters but tab and line ends, line and paragraph separators, and Unicode's default-ignorable code points.
_INVISIBLE = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f"
    r"\u2028-\u202e\u2060-\u206f\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\ufffe\uffff"
    r"\U00013430-\U0001343f\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]|\r(?!\n)"
)
# The flags of England, Scotland and Wales are the only emoji that are spelled with tag characters.
_FLAGS = ("".join(chr(0xE0000 + ord(letter)) for letter in f"{code}\x7f") for code in ("gbeng", "gbsct", "gbwls"))
_FLAG_OR_INVISIBLE = re.compile(f"(\U0001f3f4(?:{'|'.join(_FLAGS)}))|{_INVISIBLE.pattern}")
_JOINING_SCRIPT = re.compile(r"[\u0620-\u06ff\u0700-\u08ff\u0900-\u0dff\u1000-\u109f\u1780-\u17b3\u1820-\u18aa]")
_LONGEST_SECRET = 8000
_LONGEST_LABEL = 40


def detect_bom(data: bytes) -> tuple[bytes, str | None]:
    """Return the byte order mark that `data` starts with and its encoding, or `(b"", None)`."""
    for bom, encoding in _BOMS:
        if data.startswith(bom):
            return bom, encoding
    return b"", None


def unix_newlines(text: str) -> str:
    """Replace CRLF and CR line ends with LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def split_lines_keepends(text: str) -> list[str]:
    """Split text into lines with their ends, as a compiler does. `str.splitlines` also breaks at form feeds."""
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)


def strip_control_codes(text: str) -> str:
    """Remove terminal escape sequences, and control characters other than tab and newline."""
    return _CONTROLS.sub("", _ESCAPE_SEQUENCES.sub("", text))


def strip_colours(text: str) -> str:
    """Remove terminal codes for colours and cursor movements."""
    return _COLOURS.sub("", text)


def make_printable(text: str) -> str:
    """Return text that is safe to show: without colour codes, and with other invisible characters escaped."""
    return escape_invisible(strip_colours(text))


def escape_invisible(text: str) -> str:
    r"""Write control, bidirectional and zero-width characters as escapes such as `\u202e`, so that none hides code.

    Joiners and variation selectors stay where they are part of an emoji, or of a word in a script that needs them.
    """

    def escaped(match: re.Match[str]) -> str:
        start, end = match.span()
        before, after = text[max(0, start - 1) : start], text[end : end + 1]
        is_flag = match[1] is not None
        if is_flag or _is_part_of_emoji_or_word(before, match[0], after):
            return match[0]
        return match[0].encode("unicode_escape").decode()

    return _FLAG_OR_INVISIBLE.sub(escaped, text).replace("\r\n", "\n")


def _is_part_of_emoji_or_word(before: str, character: str, after: str) -> bool:
    if character in "\ufe0e\ufe0f":
        return _is_pictograph(before) or after == "\N{COMBINING ENCLOSING KEYCAP}"
    if character == "\N{ZERO WIDTH JOINER}" and (_is_pictograph(before) or before == "\ufe0f"):
        return _is_pictograph(after)
    return character in "\u200c\u200d" and bool(_JOINING_SCRIPT.match(before))


def _is_pictograph(character: str) -> bool:
    if not character or character.isascii():
        return False
    is_symbol = unicodedata.category(character) in ("So", "Sm") or character in "\u203c\u2049\u2139\u3030\u303d"
    return is_symbol or "\U0001f000" <= character <= "\U0001faff"  # newer emoji than this Python knows


def truncate(text: str, limit: int) -> str:
    """Cut the middle out of text longer than `limit`. More of the end is kept, where a traceback gives its cause.

    A secret that a cut would split is left out whole, since half of one could not be found and masked later.
    """
    if len(text) <= limit:
        return text
    head = _secret_bounds(text, limit // 3)[0]
    tail = _secret_bounds(text, len(text) - limit + limit // 3)[1]
    return f"{text[:head]} [... {tail - head:,} characters cut ...] {text[tail:]}"


def _secret_bounds(text: str, position: int) -> tuple[int, int]:
    """Return the start and end of the secret at `position`, or that position twice if there is none."""
    offset = max(0, position - _LONGEST_SECRET)
    window = text[offset : position + _LONGEST_SECRET]
    keys = [(start, end) for start, end, is_closed in find_private_keys(window) if is_closed]
    for start, end in (*keys, *find_secrets(window, known_secrets())):
        # Some secrets are recognised by the name or the URL around them, which a cut must not take away either.
        if start - _LONGEST_LABEL < position - offset <= end:
            return min(position, offset + start), offset + end
    return position, position


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, such as `1 file` or `2 files`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
