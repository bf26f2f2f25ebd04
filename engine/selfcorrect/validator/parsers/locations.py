"""Messages that start with a place, as compilers, linters and type checkers print them."""

import re
from collections.abc import Container

from selfcorrect.core.text import clip, plain
from selfcorrect.core.verdict import Finding, Frame

_LOCATED = re.compile(r"\s*(?:\./)?(?P<file>[^\s:()]+):(?P<line>\d{1,9})(?::\d+)?:? +(?P<message>\S.*)")


def parse_located(text: str, files: Container[str]) -> list[Finding]:
    matches = (_LOCATED.match(line[:2000]) for line in plain(text).splitlines())
    places = ((match["file"], int(match["line"]), match["message"]) for match in matches if match)
    return [
        Finding("assertion", clip(message, 500), None, file, line, frames=(Frame(file, line),))
        for file, line, message in places
        if file in files
    ]
