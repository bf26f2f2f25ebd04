"""Logs the files, variables and programs that a project looks for and does not find.

In a diagnostic run this file is `sitecustomize`, so every Python process of the job loads it.
`access_hooks.cjs` writes the same log for Node.js.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from types import FrameType
from typing import Any

_MAX_ENTRIES = 5000
_MAX_FRAMES = 30
# Files whose frames lie between the code that makes an access and the hook that sees it.
_INTERNAL_FILE = re.compile(r"<frozen |.*/(?:os|_collections_abc|genericpath|posixpath|importlib/\w+)\.py$")
_SNIPPETS = ("<example>", "<doctest ")
_MOCKS = ("/monkeypatch.py", "/mock.py")
_PROGRAM = re.compile(r"(?:^|[|;&(\n])\s*(?:\w+=\S*\s+)*([\w./+-]+)(?![^\s|;&)])")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|\d?>&\d""")
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
# For audit events that change a path or run a command: the index of that argument.
_PATH_ARGUMENT = {"os.remove": 0, "os.rmdir": 0, "os.mkdir": 0, "shutil.rmtree": 0, "os.rename": 1}
_COMMAND_ARGUMENT = {"subprocess.Popen": 1, "os.exec": 1, "os.posix_spawn": 1, "os.system": 0}

# The originals: the hooks replace some of them, and tests may patch any.
_stat, _which, _open, _append, _close = os.stat, shutil.which, os.open, os.write, os.close


class _Log:
    """Writes one line to the access log for each distinct access that the project's code makes."""

    def __init__(self) -> None:
        self._root = os.environ["SANDBOX_WORK"] + os.sep
        self._path = os.path.join(os.environ["SANDBOX_OUT"], "accesses.jsonl")
        self._environ = os.environ
        self._search_path = os.environ.get("PATH")
        self._test = os.environ.get("PYTEST_CURRENT_TEST", "")
        self._logged: set[str] = set()
        self._busy = threading.local()
        self._write(["start", "python", "", [], False])

    def guarded(self, handler: Callable[..., None], *arguments: object) -> None:
        """Call a handler, without logging the handler's own accesses or letting its errors reach the project's code."""
        if not getattr(self._busy, "on", False):
            self._busy.on = True
            try:
                with suppress(Exception):
                    handler(*arguments)
            finally:
                self._busy.on = False

    def on_event(self, event: str, arguments: Sequence[Any]) -> None:
        if event == "open":
            self.on_path("written" if arguments[2] & _WRITING else "file", arguments[0])
        elif event in ("os.listdir", "os.scandir"):
            if not any(_is_internal_listing(frame) for frame in _frames(3)):
                self.on_path("listing", arguments[0] or ".")
        elif event == "glob.glob/2":
            self.on_path("glob", os.path.join(arguments[2] or "", arguments[0]))
        elif event in ("pathlib.Path.glob", "pathlib.Path.rglob"):
            self.on_path("glob", os.path.join(arguments[0], "**" if event.endswith("rglob") else "", arguments[1]))
        elif event == "sqlite3.connect":
            self.on_path("database", arguments[0])
        elif event in _PATH_ARGUMENT:
            self.on_path("folder" if event == "os.mkdir" else "written", arguments[_PATH_ARGUMENT[event]])
        else:
            self._on_command(arguments[_COMMAND_ARGUMENT[event]], arguments[2] if event == "subprocess.Popen" else None)

    def on_path(self, kind: str, path: Any) -> None:
        if isinstance(path, int):
            return
        full = os.path.abspath(os.fsdecode(path))
        is_found = kind in ("file", "database") and _exists(full)
        if (full + os.sep).startswith(self._root) and not is_found:
            self._log_access(kind, full[len(self._root) :])

    def on_import(self, name: str, folders: Sequence[str] | None) -> None:
        for folder in sys.path if folders is None else folders:
            self.on_path("module", os.path.join(folder, name.rpartition(".")[2]))

    def on_unset(self, name: str) -> None:
        is_mocked = any(frame.f_code.co_filename.endswith(_MOCKS) for frame in _frames(1))
        is_emptied = "SANDBOX_OUT" not in self._environ
        if is_mocked or is_emptied or _caller() == "pop":
            self._log_access("changed", name)
        if not is_mocked and not is_emptied:
            self._log_access("variable", name)

    def on_change(self, name: str, value: str | None = None) -> None:
        if name != "PYTEST_CURRENT_TEST":
            self._log_access("changed", name)
        elif value:
            self._test = value

    def on_all_variables(self) -> None:
        if "SANDBOX_OUT" in self._environ and any("pydantic" in frame.f_code.co_filename for frame in _frames(2)):
            self._log_access("fields", "")

    def on_lookup(self, name: str) -> None:
        if self._has_original_path():
            self._log_access("lookup", os.fsdecode(name))

    def _on_command(self, command: Any, folder: Any) -> None:
        if not isinstance(command, (list, tuple)):
            command = ["sh", "-c", command]
        words = [os.fsdecode(word) for word in command]
        is_script = len(words) > 2 and words[0].endswith("sh") and words[1] == "-c"
        folder = os.path.abspath(folder or ".")
        programs = _PROGRAM.findall(_QUOTED.sub("x", words[2])) if is_script else words[:1]
        for program in programs:
            if os.sep in program:
                self.on_path("file", os.path.join(folder, program))
            elif not _which(program):
                if self._has_original_path():
                    self._log_access("program", program)
            elif program == "git" and self._lacks_repository(folder, " ".join(words)):
                self._log_access("repository", ".git")
            if not os.path.basename(program).startswith(("python", "node")):
                self._log_access("unwatched", program)

    def _lacks_repository(self, folder: str, command: str) -> bool:
        needs_one = (folder + os.sep).startswith(self._root) and not re.search(r"\b(?:init|clone|version)\b", command)
        return needs_one and not _exists(f"{self._root}.git")

    def _has_original_path(self) -> bool:
        """Return False if a test has taken folders off PATH, which it may do to hide a program on purpose."""
        return (self._search_path or "") in self._environ.get("PATH", "")

    def _log_access(self, kind: str, name: str) -> None:
        frames = list(_frames())
        own = [frame for frame in frames if self._is_own(frame)]
        # The variables that `load_dotenv` would have set are noticed when they are read.
        if not own or any(frame.f_code.co_name == "load_dotenv" for frame in frames):
            return
        stack = [
            [os.path.normpath(frame.f_code.co_filename[len(self._root) :]), frame.f_lineno, frame.f_code.co_name]
            for frame in own[:_MAX_FRAMES]
            if frame.f_code.co_filename.startswith(self._root)
        ]
        self._write([kind, name, self._test.rpartition(" (")[0], stack[::-1], own[0] is frames[0]])

    def _is_own(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        return file.startswith((self._root, *_SNIPPETS)) or (file == "<string>" and sys.argv[:1] == ["-c"])

    def _write(self, entry: list[object]) -> None:
        line = json.dumps(entry)
        if line not in self._logged and len(self._logged) < _MAX_ENTRIES:
            self._logged.add(line)
            descriptor = _open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            _append(descriptor, line.encode() + b"\n")
            _close(descriptor)


def _frames(limit: int = -1) -> Iterator[FrameType]:
    """Yield the callers of the hook, innermost first, up to `limit` of them."""
    frame: FrameType | None = sys._getframe()
    while frame and limit:
        file = frame.f_code.co_filename
        if file != __file__ and not _INTERNAL_FILE.match(file):
            limit -= 1
            yield frame
        frame = frame.f_back


def _is_internal_listing(frame: FrameType) -> bool:
    """Return whether a glob, an import or `rmtree` is listing the folder.

    A glob is logged by its pattern, and the other two say nothing about what the project needs.
    """
    code = frame.f_code
    is_glob = code.co_filename.endswith("/glob.py") or code.co_name in ("_select_from", "_iterate_directories")
    return is_glob or "rmtree" in code.co_name or "/importlib/" in code.co_filename or _caller() == "_fill_cache"


def _caller() -> str:
    """Return the name of the function that called the hook, even if `_frames` would skip it."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    return frame.f_code.co_name


def _exists(path: str) -> bool:
    try:
        _stat(path)
    except (OSError, ValueError):
        return False
    return True


class _Watched:
    """Wraps a function that has no audit event. It is an object, so that it is not bound if a class holds it."""

    def __init__(self, function: Callable[..., Any], log: _Log) -> None:
        self.__wrapped__, self._log = function, log
        self.__name__ = function.__name__

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if arguments and options.get("dir_fd") is None:
            self._log.guarded(self._log.on_path, "file", arguments[0])
        return self.__wrapped__(*arguments, **options)


class _LastFinder:
    """The last finder in `sys.meta_path`, which is therefore asked only for modules that do not exist."""

    def __init__(self, log: _Log) -> None:
        self._log = log

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        self._log.guarded(self._log.on_import, name, path)


def _watch_variables(log: _Log) -> None:
    environ: Any = type(os.environ)
    read, write, delete, iterate = environ.__getitem__, environ.__setitem__, environ.__delitem__, environ.__iter__

    def on_read(self: Any, name: Any) -> Any:
        try:
            return read(self, name)
        except KeyError:
            log.guarded(log.on_unset, name)
            raise

    def on_write(self: Any, name: Any, value: Any) -> None:
        write(self, name, value)
        log.guarded(log.on_change, name, value)

    def on_delete(self: Any, name: Any) -> None:
        log.guarded(log.on_change, name)
        delete(self, name)

    def on_iterate(self: Any) -> Any:
        log.guarded(log.on_all_variables)
        return iterate(self)

    environ.__getitem__, environ.__setitem__, environ.__delitem__ = on_read, on_write, on_delete
    environ.__iter__ = on_iterate


def _install() -> None:
    log = _Log()
    events = {"open", "os.listdir", "os.scandir", "glob.glob/2", "pathlib.Path.glob", "pathlib.Path.rglob"}
    events |= {"sqlite3.connect", *_PATH_ARGUMENT, *_COMMAND_ARGUMENT}
    sys.addaudithook(lambda event, arguments: log.guarded(log.on_event, event, arguments) if event in events else None)
    sys.meta_path.append(_LastFinder(log))
    _watch_variables(log)
    for name in ("stat", "lstat", "access"):
        original = getattr(os, name)
        watched = _Watched(original, log)
        setattr(os, name, watched)
        for features in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if original in features:
                features.add(watched)

    def which(cmd: Any, *arguments: Any, **options: Any) -> Any:
        path = _which(cmd, *arguments, **options)
        if path is None:
            log.guarded(log.on_lookup, cmd)
        return path

    shutil.which = which


def _run_shadowed() -> None:
    """Run the `sitecustomize` that this one hides, if there is one."""
    spec = PathFinder.find_spec("sitecustomize", [path for path in sys.path if path != os.path.dirname(__file__)])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    if "SANDBOX_OUT" in os.environ:
        _install()
    _run_shadowed()
