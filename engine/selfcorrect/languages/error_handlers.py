"""Types and patterns that the Python and JavaScript searches for swallowed errors and stubs share."""

import re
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
    """True if it catches every error."""
    code: str
    """The handler's code, in a form that does not depend on its layout."""
    guarded_code: str
    """The code whose errors it catches."""
