"""Copies the project to a temporary place for an agent to work in, and reads the agent's changes back."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from selfcorrect.authors.external.environment import AgentEnvironment, ContainerAgentEnvironment, HostAgentEnvironment
from selfcorrect.config.schema import Settings
from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.events import Emit, Notice
from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.project.git.repository import GitFailed, UserRepository, isolated_git_env
from selfcorrect.project.limits import IGNORED_NAMES, MAX_BYTES, MAX_FILES
from selfcorrect.project.reader import read_file, read_project
from selfcorrect_sandboxes import File, Limits, SandboxError
from selfcorrect_sandboxes.runner.deletion import remove_tree

_GENERATED_FILES = ("*.pyc", "*.egg-info/", ".coverage", "*.orig", "*.rej")
_MAX_PROCESSES = 1024


class UnreadableAgentFiles(Exception):
    """The files that the agent left cannot be read back. The message is written for the agent."""


@contextmanager
def temporary_copy(
    tree: Tree, settings: Settings, litter: tuple[str, ...], emit: Emit
) -> Iterator[tuple[AgentEnvironment, Callable[[], Tree]]]:
    """Copy `tree` to the host or to a container, and yield the environment and a function that reads the files back.

    Args:
        litter: Globs for new files that the agent keeps for itself, which are not read back.
    """
    with ExitStack() as stack:
        host = stack.enter_context(closing(HostAgentEnvironment(None)))
        folder = Path(host.work_dir)
        try:
            _write_files(tree, folder)
            _init_repository(folder)
            if not settings.agent_image:
                yield host, lambda: _read_back(folder, tree, litter)
                return
            environment, copy_out = _copy_into_container(folder, settings, emit, stack)
            yield environment, lambda: _read_back(copy_out(), tree, litter)
        except SandboxError as error:
            raise EnvironmentFailure(str(error)) from error
        except OSError as error:
            raise EnvironmentFailure(
                f"Cannot copy the project to {folder}: {error.strerror}. Check that disk."
            ) from None


def _copy_into_container(
    folder: Path, settings: Settings, emit: Emit, stack: ExitStack
) -> tuple[AgentEnvironment, Callable[[], Path]]:
    """Start a container with a copy of `folder`. Return it, and a function that copies its files back to `folder`."""
    # The docker library is slow to import.
    from selfcorrect_sandboxes.docker.interactive import ArchiveTooLarge, InteractiveContainer

    limits = Limits(memory=settings.agent_memory, cpus=settings.cpus, processes=_MAX_PROCESSES)
    image, network = settings.agent_image or "", settings.agent_network
    container = InteractiveContainer(image, network, limits, settings.offline, lambda line: emit(Notice(line)))
    stack.callback(container.close)
    environment = ContainerAgentEnvironment(container, {name: os.environ[name] for name in settings.agent_env})
    paths = (Path(top, name) for top, folders, names in os.walk(folder) for name in (*folders, *names))
    files = (path for path in paths if path.is_symlink() or path.is_file())
    container.copy_in(
        {f"{environment.work_dir}/{path.relative_to(folder).as_posix()}": read_file(path) for path in files}
    )

    def copy_out() -> Path:
        try:
            container_files = container.copy_out(environment.work_dir, 4 * MAX_BYTES)
        except ArchiveTooLarge:
            raise UnreadableAgentFiles("The folder grew too large.") from None
        remove_tree(str(folder))
        _write_files(
            {path: file for path, file in container_files.items() if IGNORED_NAMES.isdisjoint(path.split("/"))}, folder
        )
        return folder

    return environment, copy_out


def _write_files(files: Mapping[str, File], folder: Path) -> None:
    """Write the files into `folder`. Links are created last, so that nothing is written through a link."""
    for name in {"", *(parent for path in files for parent in parent_folders(path))}:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for path, file in sorted(files.items(), key=lambda item: item[1].link):
        if file.link:
            (folder / path).symlink_to(os.fsdecode(file.data))
        else:
            (folder / path).write_bytes(file.data)
            (folder / path).chmod(0o755 if file.executable else 0o644)


def _init_repository(folder: Path) -> None:
    """Make the folder a git repository with one commit and no remote. Agents use git to list files and see diffs."""
    variables = isolated_git_env(folder / ".git", folder)
    steps = (
        ("init", "--quiet", "--template="),
        ("config", "user.name", "agent"),
        ("config", "user.email", "agent@invalid"),
        ("add", "--all", "--force"),
        ("commit", "--quiet", "--allow-empty", "--message", "The project"),
    )
    with suppress(GitFailed):  # only the agent uses this repository, so a failure is harmless
        for step in steps:
            UserRepository(folder).git(*step, stdin=b"", **variables)


def _read_back(folder: Path, before: Tree, litter: tuple[str, ...]) -> Tree:
    if folder.is_symlink() or not folder.is_dir():
        raise UnreadableAgentFiles("The project's folder is gone.")
    try:
        # Remove every repository first: the agent could have configured one to run commands when git reads it.
        for git_path in [Path(top, ".git") for top, folders, names in os.walk(folder) if ".git" in (*folders, *names)]:
            remove_tree(str(git_path))
            git_path.unlink(missing_ok=True)
        after = read_project(folder).tree
        # A file of the original tree is read back even if it is ignored or looks private.
        skipped = {path: read_file(folder / path) for path in before if path not in after and _is_file(folder, path)}
    except (UsageError, OSError):
        limits = f"{MAX_FILES:,} files or {MAX_BYTES // 2**20} MiB"
        raise UnreadableAgentFiles(f"The folder holds a file that cannot be read, or more than {limits}.") from None
    generated = (path for path in after.matching((*_GENERATED_FILES, *litter)) if path not in before)
    return after.without(generated).with_files(skipped)


def _is_file(folder: Path, path: str) -> bool:
    """Return whether `path` is a link or a file within the size limit, with no link among its parent folders."""
    if any((folder / parent).is_symlink() for parent in parent_folders(path)):
        return False
    return (folder / path).is_symlink() or ((folder / path).is_file() and (folder / path).stat().st_size <= MAX_BYTES)
