"""The driver that checks that files compile and modules import."""

import importlib
import sys
from typing import Any

from .progress_log import ProgressLog, put_project_on_path


def main(args: dict[str, Any]) -> int:
    """Compile `args["compile"]` and import `args["import"]`. The progress log shows whether this ran to its end."""
    progress = ProgressLog()
    progress.write("start", "loading")
    put_project_on_path(args["roots"])
    sys.argv = ["module"]
    for path in args["compile"]:
        with open(path, "rb") as stream:
            compile(stream.read(), path, "exec", dont_inherit=True)
    for module in args["import"]:
        importlib.import_module(module)
    progress.write("next")
    return 0
