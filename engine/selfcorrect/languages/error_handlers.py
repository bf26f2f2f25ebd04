"""What the Python and JavaScript searches for swallowed errors and stubs have in common."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

TODO_MARKER = re.compile(
    r"\b(?:TODO|FIXME|TBD)\b|(?i:\btodo:|not\W?(?:yet\W?)?implemented|\bunimplemented|to be implemented"
    r"|\bimplement (?:me|this|later)|(?:code|logic|implementation) (?:goes )?here|\bplaceholder\b)"
)
NO_OP_NAME = re.compile(r"(?i:no_?op|do_?nothing|ignore|^_$)")


@dataclass(frozen=True)
class SwallowingHandler:
    """An error handler that swallows what it catches."""

    line: int
    is_broad: bool
    code: str
    guarded_code: str
    """The code whose errors it catches."""


def find_added_handler_lines(
    before: Iterable[SwallowingHandler], after: Iterable[SwallowingHandler], broad_only: bool
) -> list[int]:
    """The lines of the handlers that `before` did not have. Editing the code under an old handler adds none."""
    old = list(before)
    untouched, spare = {(each.code, each.guarded_code) for each in old}, Counter(each.code for each in old)
    lines = set()
    for handler in sorted(after, key=lambda each: (each.code, each.guarded_code) not in untouched):
        spare[handler.code] -= 1
        if spare[handler.code] < 0 and (handler.is_broad or not broad_only):
            lines.add(handler.line)
    return sorted(lines)
