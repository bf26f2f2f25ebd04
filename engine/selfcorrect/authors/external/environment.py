"""The environments in which an agent can run: the host, or a container."""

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
from selfcorrect_sandboxes.interactive import HostProcess, InteractiveProcess, ProcessSpec
from selfcorrect_sandboxes.runner.deletion import remove_tree

if TYPE_CHECKING:
    from selfcorrect_sandboxes.docker.interactive import InteractiveContainer

# In a git hook these name the user's repository, and would lead the agent's git straight to it.
_UNINHERITED_VARIABLES = frozenset({
    "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_PREFIX", "GIT_NAMESPACE", "OLDPWD",
})  # fmt: skip


class AgentEnvironment(Protocol):
    """A place where an agent's process can be started."""

    work_dir: str
    scratch_dir: str
    """A folder outside the project, for the agent's own files."""
    python: str

    def write_scratch_file(self, name: str, text: str) -> None:
        """Write a file into `scratch_dir`."""

    def start(self, spec: ProcessSpec) -> InteractiveProcess:
        """Start a process in this environment."""

    def close(self) -> None:
        """Remove the environment's temporary files or its container."""


class HostAgentEnvironment:
    """Runs an agent on the host, with the user's environment variables and permissions."""

    python = sys.executable

    def __init__(self, folder: Path | None) -> None:
        """Use `folder` as the working folder, or if it is None a temporary path that `close` removes."""
        if os.name != "posix":
            raise UsageError("An agent cannot run on a Windows host. Use --agent-image, or WSL.")
        self._root = os.path.realpath(tempfile.mkdtemp(prefix="selfcorrect-agent-"))
        self.work_dir = str(folder or f"{self._root}/work")
        self.scratch_dir = f"{self._root}/scratch"
        os.mkdir(self.scratch_dir)

    def write_scratch_file(self, name: str, text: str) -> None:
        Path(self.scratch_dir, name).write_bytes(text.encode(errors="replace"))

    def start(self, spec: ProcessSpec) -> InteractiveProcess:
        inherited = {name: value for name, value in os.environ.items() if name not in _UNINHERITED_VARIABLES}
        variables = {**inherited, "PWD": self.work_dir, **spec.variables}
        command = [find_program(spec.command[0], variables.get("PATH")), *spec.command[1:]]
        try:
            return HostProcess(replace(spec, command=command, variables=variables), self._root)
        except OSError as error:
            raise EnvironmentFailure(
                f"Cannot start {command[0]}: {error.strerror}. For a very long prompt, use {{prompt_file}}."
            ) from None

    def close(self) -> None:
        remove_tree(self._root)


class ContainerAgentEnvironment:
    """Runs an agent in a container, with only the environment variables that it is given."""

    work_dir = "/agent/work"
    scratch_dir = "/agent/scratch"
    python = "python3"
    _HOME = "/agent/home"

    def __init__(self, container: "InteractiveContainer", variables: Mapping[str, str]) -> None:
        self._container = container
        self._variables = variables
        container.copy_in({f"{folder}/.keep": File(b"") for folder in (self.scratch_dir, self._HOME)})

    def write_scratch_file(self, name: str, text: str) -> None:
        self._container.copy_in({f"{self.scratch_dir}/{name}": File(text.encode(errors="replace"))})

    def start(self, spec: ProcessSpec) -> InteractiveProcess:
        if not self._container.has_program(spec.command[0]):
            raise UsageError(f"The agent's image has no `{spec.command[0]}` that any user may run. Install it there.")
        variables = {"HOME": self._HOME, **self._variables, **spec.variables}
        return self._container.start(replace(spec, variables=variables))

    def close(self) -> None:
        self._container.close()


def find_program(program: str, search_path: str | None = None) -> str:
    """Return the program's absolute path as the user's shell would find it, not relative to the agent's folder."""
    path = shutil.which(os.path.expanduser(program), path=search_path)
    if not path:
        raise UsageError(
            f"The agent's program `{program}` is not found, or may not be run. Install it, or give its path."
        )
    return os.path.abspath(path)
