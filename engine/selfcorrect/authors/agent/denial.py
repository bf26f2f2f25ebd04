"""Commands that stop an agent. This detects what it reports, and prevents nothing."""

import re
from collections.abc import Iterable

_COMMAND = r"(?:^|[;&|(`])[ \t]*+"
_ALWAYS = (
    rf"{_COMMAND}git\s+(?:-\S+\s+(?:[^-\s]\S*\s+)?){{0,20}}push\b",
    rf"{_COMMAND}sudo\s",
    rf"""{_COMMAND}rm\s+(?:-\S+\s+){{0,20}}["']?(?:/|~|\$HOME)/?\*?["']?(?:[\s;&|]|$)""",
    rf"{_COMMAND}(?:curl|wget)\s[^\n;]{{0,2000}}\|\s*(?:ba|z)?sh\b",
)


class Denied(Exception):
    """The agent reported a command that a rule forbids."""


def denied_lines(command: str, rules: Iterable[str]) -> str | None:
    """Whole lines, since a secret that was cut in two could not be redacted."""
    for rule in (*rules, *_ALWAYS):
        if found := re.search(rule, command, re.M):
            before, after = command[: found.start()], command[found.end() :]
            return before.rpartition("\n")[2] + found[0] + after.partition("\n")[0]
    return None
