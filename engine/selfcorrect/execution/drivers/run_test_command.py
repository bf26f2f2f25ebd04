"""Runs a test command, and hands over the JUnit reports that this very run wrote."""

from __future__ import annotations

import glob
import os
import shutil
import subprocess
from typing import Any

from .progress_log import artifact_path


def main(args: dict[str, Any]) -> int:
    bystanders = {}
    for path in _matches(args["reports"]):
        if b"<testsuite" in (data := _read(path)):
            os.remove(path)
        else:  # `*.xml` also matches pom.xml
            bystanders[path] = data
    code = subprocess.call(["sh", os.path.expandvars(args["script"])])
    for path in _matches(args["reports"]):
        if path not in bystanders or bystanders[path] != _read(path):
            os.makedirs(os.path.dirname(copy := artifact_path(f"reports/{path}")), exist_ok=True)
            shutil.copyfile(path, copy)
    return code if code >= 0 else 128 - code


def _matches(pattern: str | None) -> list[str]:
    """A folder stands for the XML files in it."""
    if not pattern:
        return []
    paths = {pattern, *glob.glob(pattern, recursive=True), *glob.glob(f"{pattern}/*.xml")}
    inside = os.getcwd() + os.sep
    return sorted(
        {os.path.relpath(path) for path in paths if os.path.isfile(path) and os.path.realpath(path).startswith(inside)}
    )


def _read(path: str) -> bytes:
    with open(path, "rb") as stream:
        return stream.read()
