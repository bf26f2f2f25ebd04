"""Compiles some files and imports some modules, and says so only if it gets to the end."""

import importlib
import sys
from typing import Any

from .witness import Journal, enter_project


def main(orders: dict[str, Any]) -> int:
    journal = Journal()
    journal.note("start", "loading")
    enter_project(orders["roots"])
    sys.argv = ["module"]
    for path in orders["compile"]:
        with open(path, "rb") as stream:
            compile(stream.read(), path, "exec", dont_inherit=True)
    for module in orders["import"]:
        importlib.import_module(module)
    journal.note("next")
    return 0
