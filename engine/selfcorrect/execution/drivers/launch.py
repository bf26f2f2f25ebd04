"""The entry point of every driver: `python launch.py DRIVER` calls its `main` with the contents of `args.json`."""

import importlib
import json
import os
import sys

if __name__ == "__main__":
    if sys.version_info < (3, 9):  # noqa: UP036 (a user's image may have any)
        raise RuntimeError("this Python is too old for the checks")
    tools = sys.path[0]
    with open(os.path.join(tools, "args.json"), encoding="utf-8") as stream:
        args = json.load(stream)
    driver = importlib.import_module(f"selfcorrect_drivers.{sys.argv[1]}")
    sys.path.remove(tools)
    sys.exit(driver.main(args))
