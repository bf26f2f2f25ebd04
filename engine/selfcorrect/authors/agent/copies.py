"""The throwaway copy that an agent works in, and reading from it what the agent did."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from selfcorrect.authors.agent.sites import Contained, Host, Site
from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.events import Emit, Notice
from selfcorrect.core.settings import Settings
from selfcorrect.core.tree import Tree, parents
from selfcorrect.project.branches import GitFailed, Repository
from selfcorrect.project.reader import MAX_BYTES, MAX_FILES, NEVER_READ, read_file, read_project
from selfcorrect.project.repository import pinned_to
from selfcorrect_sandboxes import File, Limits, SandboxError
from selfcorrect_sandboxes.runner.wipe import remove

_LITTER = ("*.pyc", "*.egg-info/", ".coverage", "*.orig", "*.rej")
_MOST_PROCESSES = 1024


class Unreadable(Exception):
    """What the agent left cannot be taken for a change. The message is for the agent."""


@contextmanager
def throwaway(
    tree: Tree, settings: Settings, litter: tuple[str, ...], emit: Emit
) -> Iterator[tuple[Site, Callable[[], Tree]]]:
    """A site that holds `tree`, and the way to read it back."""
    with ExitStack() as stack:
        host = stack.enter_context(closing(Host(None)))
        folder = Path(host.work)
        try:
            _lay_out(tree, folder)
            _begin_history(folder)
            if not settings.agent_image:
                yield host, lambda: _read(folder, tree, litter)
                return
            site, fetch = _enclose(folder, settings, emit, stack)
            yield site, lambda: _read(fetch(), tree, litter)
        except SandboxError as error:
            raise EnvironmentFailure(str(error)) from error
        except OSError as error:
            raise EnvironmentFailure(
                f"Cannot copy the project to {folder}: {error.strerror}. Check that disk."
            ) from None


def _enclose(folder: Path, settings: Settings, emit: Emit, stack: ExitStack) -> tuple[Site, Callable[[], Path]]:
    from selfcorrect_sandboxes.docker.enclosure import Enclosure, TooLarge  # the docker library is slow to import

    limits = Limits(settings.agent_memory, settings.cpus, _MOST_PROCESSES)
    image, network = settings.agent_image or "", settings.agent_network
    enclosure = Enclosure(image, network, limits, settings.offline, lambda line: emit(Notice(line)))
    stack.callback(enclosure.close)
    site = Contained(enclosure, {name: os.environ[name] for name in settings.agent_env})
    paths = (Path(top, name) for top, folders, names in os.walk(folder) for name in (*folders, *names))
    files = (path for path in paths if path.is_symlink() or path.is_file())
    enclosure.put({f"{site.work}/{path.relative_to(folder).as_posix()}": read_file(path) for path in files})

    def fetch() -> Path:
        try:
            taken = enclosure.take(site.work, 4 * MAX_BYTES)
        except TooLarge:
            raise Unreadable("The folder grew too large.") from None
        remove(str(folder))
        _lay_out({path: file for path, file in taken.items() if NEVER_READ.isdisjoint(path.split("/"))}, folder)
        return folder

    return site, fetch


def _lay_out(files: Mapping[str, File], folder: Path) -> None:
    """Folders first and links last, so that nothing is written through a link."""
    for name in {"", *(parent for path in files for parent in parents(path))}:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for path, file in sorted(files.items(), key=lambda item: item[1].link):
        if file.link:
            (folder / path).symlink_to(os.fsdecode(file.data))
        else:
            (folder / path).write_bytes(file.data)
            (folder / path).chmod(0o755 if file.executable else 0o644)


def _begin_history(folder: Path) -> None:
    """Agents look to git for the list of files and for their own diff. This one has a single commit, and no remote."""
    variables = pinned_to(folder / ".git", folder)
    steps = (
        ("init", "--quiet", "--template="),
        ("config", "user.name", "agent"),
        ("config", "user.email", "agent@invalid"),
        ("add", "--all", "--force"),
        ("commit", "--quiet", "--allow-empty", "--message", "The project"),
    )
    with suppress(GitFailed):  # it is a courtesy: nothing is ever read from it
        for step in steps:
            Repository(folder).git(*step, stdin=b"", **variables)


def _read(folder: Path, before: Tree, litter: tuple[str, ...]) -> Tree:
    if folder.is_symlink() or not folder.is_dir():
        raise Unreadable("The project's folder is gone.")
    try:
        # Git is not run on a repository that the agent could configure.
        for git in [Path(top, ".git") for top, folders, names in os.walk(folder) if ".git" in (*folders, *names)]:
            remove(str(git))
            git.unlink(missing_ok=True)
        found = read_project(folder).tree
        # A file that was there counts even if it is ignored, or looks private.
        hidden = {path: read_file(folder / path) for path in before if path not in found and _is_file(folder, path)}
    except (UsageError, OSError):
        limits = f"{MAX_FILES:,} files or {MAX_BYTES // 2**20} MiB"
        raise Unreadable(f"The folder holds a file that cannot be read, or more than {limits}.") from None
    own = (path for path in found.matching((*_LITTER, *litter)) if path not in before)
    return found.without(own).with_files(hidden)


def _is_file(folder: Path, path: str) -> bool:
    if any((folder / parent).is_symlink() for parent in parents(path)):
        return False
    return (folder / path).is_symlink() or ((folder / path).is_file() and (folder / path).stat().st_size <= MAX_BYTES)
