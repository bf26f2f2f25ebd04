"""The throwaway copy that an agent works in, and reading from it what the agent did.

Where an agent runs: on this machine, or in a container.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from selfcorrect.config.schema import Settings
from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.events import Emit, Notice
from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.project.git.repository import GitFailed, UserRepository, isolated_git_env
from selfcorrect.project.reader import IGNORED_NAMES, MAX_BYTES, MAX_FILES, read_file, read_project
from selfcorrect_sandboxes import File, Limits, SandboxError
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
    work_dir: str
    scratch_dir: str
    """A folder outside the project, for the agent's own files."""
    python: str

    def write_scratch_file(self, name: str, text: str) -> None:
        """Into `scratch`."""

    def start(self, launch: ProcessSpec) -> InteractiveProcess: ...

    def close(self) -> None: ...


class HostAgentEnvironment:
    """The agent has the user's variables, and can do whatever they can."""

    python = sys.executable

    def __init__(self, folder: Path | None) -> None:
        """Without a folder it has an empty one, which goes when it is closed."""
        if os.name != "posix":
            raise UsageError("An agent cannot run on a Windows host. Use --agent-image, or WSL.")
        self._root = os.path.realpath(tempfile.mkdtemp(prefix="selfcorrect-agent-"))
        self.work_dir, self.scratch_dir = str(folder or f"{self._root}/work"), f"{self._root}/scratch"
        os.mkdir(self.scratch_dir)

    def write_scratch_file(self, name: str, text: str) -> None:
        Path(self.scratch_dir, name).write_bytes(text.encode(errors="replace"))

    def start(self, launch: ProcessSpec) -> InteractiveProcess:
        inherited = {name: value for name, value in os.environ.items() if name not in _UNINHERITED_VARIABLES}
        variables = {**inherited, "PWD": self.work_dir, **launch.variables}
        command = [find_program(launch.command[0], variables.get("PATH")), *launch.command[1:]]
        try:
            return HostProcess(replace(launch, command=command, variables=variables), self._root)
        except OSError as error:
            raise EnvironmentFailure(
                f"Cannot start {command[0]}: {error.strerror}. For a very long prompt, use {{prompt_file}}."
            ) from None

    def close(self) -> None:
        remove_tree(self._root)


class ContainerAgentEnvironment:
    """The agent has only the variables that it is given."""

    work_dir, scratch_dir, python = "/agent/work", "/agent/scratch", "python3"
    _HOME = "/agent/home"

    def __init__(self, enclosure: "InteractiveContainer", variables: Mapping[str, str]) -> None:
        self._enclosure, self._variables = enclosure, variables
        enclosure.copy_in({f"{folder}/.keep": File(b"") for folder in (self.scratch_dir, self._HOME)})

    def write_scratch_file(self, name: str, text: str) -> None:
        self._enclosure.copy_in({f"{self.scratch_dir}/{name}": File(text.encode(errors="replace"))})

    def start(self, launch: ProcessSpec) -> InteractiveProcess:
        if not self._enclosure.has_program(launch.command[0]):
            raise UsageError(f"The agent's image has no `{launch.command[0]}` that any user may run. Install it there.")
        variables = {"HOME": self._HOME, **self._variables, **launch.variables}
        return self._enclosure.start(replace(launch, variables=variables))

    def close(self) -> None:
        self._enclosure.close()


def find_program(program: str, search_path: str | None = None) -> str:
    """As the user's shell would find it, and not in the folder that the agent works in."""
    if not (found := shutil.which(os.path.expanduser(program), path=search_path)):
        raise UsageError(
            f"The agent's program `{program}` is not found, or may not be run. Install it, or give its path."
        )
    return os.path.abspath(found)


_GENERATED_FILES = ("*.pyc", "*.egg-info/", ".coverage", "*.orig", "*.rej")
_MOST_PROCESSES = 1024


class UnreadableAgentFiles(Exception):
    """What the agent left cannot be taken for a change. The message is for the agent."""


@contextmanager
def temporary_copy(
    tree: Tree, settings: Settings, litter: tuple[str, ...], emit: Emit
) -> Iterator[tuple[AgentEnvironment, Callable[[], Tree]]]:
    """A site that holds `tree`, and the way to read it back."""
    with ExitStack() as stack:
        host = stack.enter_context(closing(HostAgentEnvironment(None)))
        folder = Path(host.work_dir)
        try:
            _write_files(tree, folder)
            _init_repository(folder)
            if not settings.agent_image:
                yield host, lambda: _read_back(folder, tree, litter)
                return
            site, fetch = _copy_into_container(folder, settings, emit, stack)
            yield site, lambda: _read_back(fetch(), tree, litter)
        except SandboxError as error:
            raise EnvironmentFailure(str(error)) from error
        except OSError as error:
            raise EnvironmentFailure(
                f"Cannot copy the project to {folder}: {error.strerror}. Check that disk."
            ) from None


def _copy_into_container(
    folder: Path, settings: Settings, emit: Emit, stack: ExitStack
) -> tuple[AgentEnvironment, Callable[[], Path]]:
    from selfcorrect_sandboxes.docker.interactive import (
        ArchiveTooLarge,  # the docker library is slow to import
        InteractiveContainer,
    )

    limits = Limits(settings.agent_memory, settings.cpus, _MOST_PROCESSES)
    image, network = settings.agent_image or "", settings.agent_network
    enclosure = InteractiveContainer(image, network, limits, settings.offline, lambda line: emit(Notice(line)))
    stack.callback(enclosure.close)
    site = ContainerAgentEnvironment(enclosure, {name: os.environ[name] for name in settings.agent_env})
    paths = (Path(top, name) for top, folders, names in os.walk(folder) for name in (*folders, *names))
    files = (path for path in paths if path.is_symlink() or path.is_file())
    enclosure.copy_in({f"{site.work_dir}/{path.relative_to(folder).as_posix()}": read_file(path) for path in files})

    def fetch() -> Path:
        try:
            taken = enclosure.copy_out(site.work_dir, 4 * MAX_BYTES)
        except ArchiveTooLarge:
            raise UnreadableAgentFiles("The folder grew too large.") from None
        remove_tree(str(folder))
        _write_files({path: file for path, file in taken.items() if IGNORED_NAMES.isdisjoint(path.split("/"))}, folder)
        return folder

    return site, fetch


def _write_files(files: Mapping[str, File], folder: Path) -> None:
    """Folders first and links last, so that nothing is written through a link."""
    for name in {"", *(parent for path in files for parent in parent_folders(path))}:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for path, file in sorted(files.items(), key=lambda item: item[1].link):
        if file.link:
            (folder / path).symlink_to(os.fsdecode(file.data))
        else:
            (folder / path).write_bytes(file.data)
            (folder / path).chmod(0o755 if file.executable else 0o644)


def _init_repository(folder: Path) -> None:
    """Agents look to git for the list of files and for their own diff. This one has a single commit, and no remote."""
    variables = isolated_git_env(folder / ".git", folder)
    steps = (
        ("init", "--quiet", "--template="),
        ("config", "user.name", "agent"),
        ("config", "user.email", "agent@invalid"),
        ("add", "--all", "--force"),
        ("commit", "--quiet", "--allow-empty", "--message", "The project"),
    )
    with suppress(GitFailed):  # it is a courtesy: nothing is ever read from it
        for step in steps:
            UserRepository(folder).git(*step, stdin=b"", **variables)


def _read_back(folder: Path, before: Tree, litter: tuple[str, ...]) -> Tree:
    if folder.is_symlink() or not folder.is_dir():
        raise UnreadableAgentFiles("The project's folder is gone.")
    try:
        # Git is not run on a repository that the agent could configure.
        for git in [Path(top, ".git") for top, folders, names in os.walk(folder) if ".git" in (*folders, *names)]:
            remove_tree(str(git))
            git.unlink(missing_ok=True)
        found = read_project(folder).tree
        # A file that was there counts even if it is ignored, or looks private.
        hidden = {path: read_file(folder / path) for path in before if path not in found and _is_file(folder, path)}
    except (UsageError, OSError):
        limits = f"{MAX_FILES:,} files or {MAX_BYTES // 2**20} MiB"
        raise UnreadableAgentFiles(f"The folder holds a file that cannot be read, or more than {limits}.") from None
    own = (path for path in found.matching((*_GENERATED_FILES, *litter)) if path not in before)
    return found.without(own).with_files(hidden)


def _is_file(folder: Path, path: str) -> bool:
    if any((folder / parent).is_symlink() for parent in parent_folders(path)):
        return False
    return (folder / path).is_symlink() or ((folder / path).is_file() and (folder / path).stat().st_size <= MAX_BYTES)
