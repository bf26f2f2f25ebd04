"""The driver that runs a test command, and sends the host only the JUnit reports that this run wrote."""

from __future__ import annotations

import glob
import os
import shutil
import subprocess
from typing import Any

from .progress_log import artifact_path


def main(args: dict[str, Any]) -> int:
    """Run `args["script"]`, copy the new reports that match `args["reports"]`, and return the script's exit code."""
    other_files = {}
    for path in _matching_files(args["reports"]):
        data = _read(path)
        if b"<testsuite" in data:
            os.remove(path)
        else:  # `*.xml` also matches pom.xml
            other_files[path] = data
    code = subprocess.call(["sh", os.path.expandvars(args["script"])])
    for path in _matching_files(args["reports"]):
        if path not in other_files or other_files[path] != _read(path):
            copy = artifact_path(f"reports/{path}")
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            shutil.copyfile(path, copy)
    return code if code >= 0 else 128 - code


def _matching_files(pattern: str | None) -> list[str]:
    """Return the project's files that a path or glob names. A folder stands for the XML files in it."""
    if not pattern:
        return []
    paths = {pattern, *glob.glob(pattern, recursive=True), *glob.glob(f"{pattern}/*.xml")}
    root = os.getcwd() + os.sep
    return sorted(
        {os.path.relpath(path) for path in paths if os.path.isfile(path) and os.path.realpath(path).startswith(root)}
    )


def _read(path: str) -> bytes:
    with open(path, "rb") as stream:
        return stream.read()
