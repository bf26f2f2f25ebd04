"""Finding programs on the host, including those behind a version manager's shims."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

# A shim does not work in a sandbox, so these arguments make the real program print its path and version.
_PYTHON_QUERY = (
    "-I",
    "-c",
    "import sys; print(getattr(sys, '_base_executable', sys.executable)); print(*sys.version_info[:3], sep='.')",
)
_NODE_QUERY = ("-p", "process.execPath + '\\n' + process.versions.node")


class HostProgram(NamedTuple):
    """The real path and the version of a program on the host."""

    path: str
    version: str
    """Empty except for Python and Node.js."""


def find_program(name: str) -> HostProgram | None:
    """Return the program from PATH, or else the newest that pyenv, nvm or uv has installed, or None."""
    return _find(name, os.environ.get("PATH", os.defpath), Path.home())


def find_bundled_commands(program: HostProgram) -> dict[str, str]:
    """Return the paths of the commands that come with `program`, by name: npm and npx for Node.js."""
    folder, name = os.path.split(program.path)
    if name != "node":
        return {}
    paths = {tool: shutil.which(tool, path=folder) or shutil.which(tool) for tool in ("npm", "npx")}
    return {tool: os.path.realpath(path) for tool, path in paths.items() if path}


@cache
def _find(name: str, search_path: str, home: Path) -> HostProgram | None:
    query: tuple[str, ...] | None = None
    if name == "node":
        query = _NODE_QUERY
    elif re.fullmatch(r"python[\d.]*", name):
        query = _PYTHON_QUERY
    for candidate in _candidates(name, search_path, home):
        if query is None:
            return HostProgram(os.path.realpath(candidate), "")
        try:
            # Not in the project, whose files could choose what a shim runs.
            result = subprocess.run([candidate, *query], cwd="/", capture_output=True, check=True, timeout=30)
            path, version = os.fsdecode(result.stdout).splitlines()
        except (OSError, subprocess.SubprocessError, ValueError):
            continue
        return HostProgram(os.path.realpath(path), version)
    return None


def _candidates(name: str, search_path: str, home: Path) -> Iterator[str]:
    for folder in filter(os.path.isabs, search_path.split(os.pathsep)):
        if executable := shutil.which(name, path=folder):
            yield executable
    managers = {
        "PYENV_ROOT": (".pyenv", "versions"),
        "NVM_DIR": (".nvm", "versions/node"),
        "UV_PYTHON_INSTALL_DIR": (".local/share/uv/python", ""),
    }
    for variable, (default, versions) in managers.items():
        installed = map(str, Path(os.environ.get(variable) or home / default, versions).glob(f"*/bin/{name}"))
        yield from sorted(installed, key=lambda path: [*map(int, re.findall(r"\d+", path))], reverse=True)
