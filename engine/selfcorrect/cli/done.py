"""The end of a command that judges nothing."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import RenderableType


def done(data: Mapping[str, Any], lines: Iterable["RenderableType"], *, as_json: bool) -> int:
    """Print `data` as the command's JSON object, or else `lines`. A `status` in `data` replaces `done`."""
    if as_json:
        sys.stdout.write(json.dumps({"schema": 1, "status": "done", **data}) + "\n")
        return 0
    from rich.console import Console
    from rich.text import Text

    console = Console(markup=False, emoji=False, highlight=False)
    for line in lines:
        # A line stays whole, so that it can be copied; a table must fit the screen.
        console.print(line, soft_wrap=isinstance(line, str | Text))
    return 0
