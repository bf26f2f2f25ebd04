"""Where an agent runs: on this machine, or in a container."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect_sandboxes import File
from selfcorrect_sandboxes.attended import Child, HostChild, Launch
from selfcorrect_sandboxes.runner.wipe import remove

if TYPE_CHECKING:
    from selfcorrect_sandboxes.docker.enclosure import Enclosure

# In a git hook these name the user's repository, and would lead the agent's git straight to it.
_ELSEWHERE = frozenset({
    "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_PREFIX", "GIT_NAMESPACE", "OLDPWD",
})  # fmt: skip


class Site(Protocol):
    work: str
    scratch: str
    """A folder outside the project, for the agent's own files."""
    python: str

    def put(self, name: str, text: str) -> None:
        """Into `scratch`."""

    def start(self, launch: Launch) -> Child: ...

    def close(self) -> None: ...


class Host:
    """The agent has the user's variables, and can do whatever they can."""

    python = sys.executable

    def __init__(self, folder: Path | None) -> None:
        """Without a folder it has an empty one, which goes when it is closed."""
        if os.name != "posix":
            raise UsageError("An agent cannot run on a Windows host. Use --agent-image, or WSL.")
        self._root = os.path.realpath(tempfile.mkdtemp(prefix="selfcorrect-agent-"))
        self.work, self.scratch = str(folder or f"{self._root}/work"), f"{self._root}/scratch"
        os.mkdir(self.scratch)

    def put(self, name: str, text: str) -> None:
        Path(self.scratch, name).write_bytes(text.encode(errors="replace"))

    def start(self, launch: Launch) -> Child:
        inherited = {name: value for name, value in os.environ.items() if name not in _ELSEWHERE}
        variables = {**inherited, "PWD": self.work, **launch.variables}
        command = [program_path(launch.command[0], variables.get("PATH")), *launch.command[1:]]
        try:
            return HostChild(replace(launch, command=command, variables=variables), self._root)
        except OSError as error:
            raise EnvironmentFailure(
                f"Cannot start {command[0]}: {error.strerror}. For a very long prompt, use {{prompt_file}}."
            ) from None

    def close(self) -> None:
        remove(self._root)


class Contained:
    """The agent has only the variables that it is given."""

    work, scratch, python = "/agent/work", "/agent/scratch", "python3"
    _HOME = "/agent/home"

    def __init__(self, enclosure: "Enclosure", variables: Mapping[str, str]) -> None:
        self._enclosure, self._variables = enclosure, variables
        enclosure.put({f"{folder}/.keep": File(b"") for folder in (self.scratch, self._HOME)})

    def put(self, name: str, text: str) -> None:
        self._enclosure.put({f"{self.scratch}/{name}": File(text.encode(errors="replace"))})

    def start(self, launch: Launch) -> Child:
        if not self._enclosure.has(launch.command[0]):
            raise UsageError(f"The agent's image has no `{launch.command[0]}` that any user may run. Install it there.")
        variables = {"HOME": self._HOME, **self._variables, **launch.variables}
        return self._enclosure.start(replace(launch, variables=variables))

    def close(self) -> None:
        self._enclosure.close()


def program_path(program: str, search_path: str | None = None) -> str:
    """As the user's shell would find it, and not in the folder that the agent works in."""
    if not (found := shutil.which(os.path.expanduser(program), path=search_path)):
        raise UsageError(
            f"The agent's program `{program}` is not found, or may not be run. Install it, or give its path."
        )
    return os.path.abspath(found)
