"""Finding the host's programs, behind the shims of version managers too."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

# A shim is of no use in a sandbox, but the program behind it knows where it is.
_ASK_PYTHON = (
    "-I",
    "-c",
    "import sys; print(getattr(sys, '_base_executable', sys.executable)); print(*sys.version_info[:3], sep='.')",
)
_ASK_NODE = ("-p", "process.execPath + '\\n' + process.versions.node")


class HostProgram(NamedTuple):
    path: str
    version: str
    """Known only for Python and Node."""


def find_program(name: str) -> HostProgram | None:
    return _find(name, os.environ.get("PATH", os.defpath), Path.home())


def find_bundled_commands(program: HostProgram) -> dict[str, str]:
    """The commands that come with it."""
    folder, name = os.path.split(program.path)
    found = {tool: shutil.which(tool, path=folder) or shutil.which(tool) for tool in ("npm", "npx") if name == "node"}
    return {tool: os.path.realpath(path) for tool, path in found.items() if path}


@cache
def _find(name: str, search_path: str, home: Path) -> HostProgram | None:
    question = _ASK_NODE if name == "node" else _ASK_PYTHON if re.fullmatch(r"python[\d.]*", name) else None
    for candidate in _candidates(name, search_path, home):
        if question is None:
            return HostProgram(os.path.realpath(candidate), "")
        try:
            # Not in the project, whose files could choose what a shim runs.
            answer = subprocess.run([candidate, *question], cwd="/", capture_output=True, check=True, timeout=30)
            path, version = os.fsdecode(answer.stdout).splitlines()
        except (OSError, subprocess.SubprocessError, ValueError):
            continue
        return HostProgram(os.path.realpath(path), version)
    return None


def _candidates(name: str, search_path: str, home: Path) -> Iterator[str]:
    for folder in filter(os.path.isabs, search_path.split(os.pathsep)):
        if found := shutil.which(name, path=folder):
            yield found
    managers = {
        "PYENV_ROOT": (".pyenv", "versions"),
        "NVM_DIR": (".nvm", "versions/node"),
        "UV_PYTHON_INSTALL_DIR": (".local/share/uv/python", ""),
    }
    for variable, (default, versions) in managers.items():
        installed = map(str, Path(os.environ.get(variable) or home / default, versions).glob(f"*/bin/{name}"))
        yield from sorted(installed, key=lambda path: [*map(int, re.findall(r"\d+", path))], reverse=True)
