"""Runs a component's build in the sandbox, and keeps its outputs for as long as its inputs stay the same."""

import hashlib
import io
import tarfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import resources

from selfcorrect.core.text import strip_control_codes, truncate
from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.core.verdict import FailureKind, Finding
from selfcorrect.dependencies.environment import Build
from selfcorrect_sandboxes import PYTHON, TOOLS, Execution, File, Job, cache_lock, environments_folder
from selfcorrect_sandboxes.connection import is_safe_relative_path

_ARCHIVE = "build.tar"
_NOT_FOUND = 127
_KINDS: dict[str | None, FailureKind] = {None: "syntax", "time": "timeout", "memory": "memory"}


@dataclass(frozen=True)
class BuildResult:
    """The files that a build wrote and deleted, with paths from the top of the project, or why it failed."""

    outputs: Tree = field(default_factory=Tree)
    errors: tuple[Finding, ...] = ()
    deleted: frozenset[str] = frozenset()


class BuildCache:
    """The latest result of each component's build, and on disk, the outputs of builds of the user's own tree."""

    def __init__(self) -> None:
        self._latest: dict[tuple[object, ...], tuple[str, BuildResult]] = {}

    def result(self, build: Build, context: str, run: Callable[[Job], Execution], *, save: bool) -> BuildResult:
        """Return the result of `build`, or of its fallback if it fails. It runs only if it is not cached.

        Args:
            context: Identifies all else that the result depends on: the environment and the host's inputs.
            run: Runs a job in that environment.
            save: Whether to keep the outputs on disk, for later runs.
        """
        # The driver is among the tools, so an archive that another version of it packed is never read.
        parts = (context, build.command, build.folder, sorted(build.env.items()), _tools(build).digest)
        key = hashlib.sha256(ascii((*parts, build.inputs.digest)).encode()).hexdigest()[:24]
        slot = (build.folder, build.command, build.fallback is None)
        known_key, result = self._latest.get(slot, (None, None))
        if result is None or known_key != key:
            result = _load_or_run(build, key, run, save=save)
            self._latest[slot] = key, result
        if result.errors and build.fallback:
            return self.result(build.fallback, context, run, save=save)
        return replace(
            result, outputs=result.outputs.without(build.protected), deleted=result.deleted - build.protected
        )


def _tools(build: Build) -> Tree:
    return Tree({**build.tools, "run_build.py": _driver()})


@cache
def _driver() -> File:
    return File(resources.files("selfcorrect.execution.drivers").joinpath("run_build.py").read_bytes())


def _load_or_run(build: Build, key: str, run: Callable[[Job], Execution], *, save: bool) -> BuildResult:
    folder = environments_folder() / key
    if (folder / "ready").exists():
        with suppress(OSError, tarfile.TarError):
            return _read_result((folder / _ARCHIVE).read_bytes())
    command = (PYTHON, "-I", f"{TOOLS}/run_build.py", *build.command)
    execution = run(Job(build.inputs, command, env=build.env, tools=_tools(build), folder=build.folder))
    archive = execution.artifacts.get(_ARCHIVE)
    if execution.exit_code or execution.exceeded or archive is None:
        return BuildResult(Tree(), _explain_failure(build, execution))
    try:
        result = _read_result(archive)
    except tarfile.TarError as error:
        return BuildResult(Tree(), (Finding("runtime", f"the build's outputs cannot be read: {error}"),))
    if save:
        with suppress(OSError), cache_lock(key):  # without the copy, the next run only takes longer
            folder.mkdir(parents=True, exist_ok=True)
            # Another run may be reading it, and a tar file that is cut short can look complete.
            (folder / "partial").write_bytes(archive)
            (folder / "partial").replace(folder / _ARCHIVE)
            (folder / "ready").touch()
    return result


def _read_result(archive: bytes) -> BuildResult:
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
        deleted = frozenset(member.name for member in tar if member.ischr())
    return BuildResult(unpack_archive(archive), deleted=deleted)


def unpack_archive(archive: bytes) -> Tree:
    """Read the files and links in a tar archive into memory. The build is untrusted, so nothing is written to disk."""
    files = {}
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
        for member in tar:
            if member.issym():
                files[member.name] = File(member.linkname.encode(errors="surrogateescape"), link=True)
            elif member.isreg() and not member.issparse() and (stream := tar.extractfile(member)):
                files[member.name] = File(stream.read(), executable=bool(member.mode & 0o100))
    safe = (path for path in files if is_safe_relative_path(path) and files.keys().isdisjoint(parent_folders(path)))
    return Tree({path: files[path] for path in safe})


def _explain_failure(build: Build, execution: Execution) -> tuple[Finding, ...]:
    output = strip_control_codes(f"{execution.stdout}\n{execution.stderr}").replace(f"{execution.workdir}/", "").strip()
    if not execution.exceeded and (errors := tuple(build.parse_errors(output, build.inputs.subtree(build.folder)))):
        return tuple(error.moved_into(build.folder) for error in errors)
    if execution.exceeded:
        reason = f"it ran into its {execution.exceeded} limit"
    else:
        reason = truncate(output.rpartition("\n")[2].strip(), 300) or f"it exited with code {execution.exit_code}"
    kind = "environment" if execution.exit_code == _NOT_FOUND else _KINDS.get(execution.exceeded, "limit")
    return (Finding(kind, f"the build failed: {reason}", detail=output[-4000:]),)
