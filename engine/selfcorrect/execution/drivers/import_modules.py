"""Compiles some files and imports some modules, and says so only if it gets to the end."""

import importlib
import sys
from typing import Any

from .progress_log import ProgressLog, put_project_on_path


def main(args: dict[str, Any]) -> int:
    journal = ProgressLog()
    journal.write("start", "loading")
    put_project_on_path(args["roots"])
    sys.argv = ["module"]
    for path in args["compile"]:
        with open(path, "rb") as stream:
            compile(stream.read(), path, "exec", dont_inherit=True)
    for module in args["import"]:
        importlib.import_module(module)
    journal.write("next")
    return 0
