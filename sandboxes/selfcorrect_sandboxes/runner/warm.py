"""The fast path: run a script in a fork that has pytest loaded, as nearly like a new process as can be.

Does once, in the runner, the part of a pytest session that no project has a say in. Forks inherit it.
"""

import atexit
import builtins
import faulthandler
import gc
import importlib
import os
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from os import _exit  # tests may patch `os`
from types import ModuleType
from typing import NamedTuple, NoReturn


@cache
def preload_pytest(root: str) -> None:
    environment, path = dict(os.environ), list(sys.path)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # which plugins load is each job's choice
    # The pytest may be a project's, of any age. If it is broken or absent, the job that needs it will show how.
    with suppress(Exception):
        _run_warm_up_session(root)
    faulthandler.disable()
    sys.modules.pop("test_sandbox_warm_up", None)
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)
    sys.path[:] = path
    os.environ.clear()
    os.environ.update(environment)
    gc.collect()
    gc.freeze()  # so that a fork's collections do not touch, and copy, all these pages


def _run_warm_up_session(root: str) -> None:
    """One whole session, since pytest imports and compiles much on first use."""
    pytest = importlib.import_module("pytest")
    with tempfile.TemporaryDirectory(dir=root) as folder:
        with open(f"{folder}/test_sandbox_warm_up.py", "w") as file:
            file.write("def test_passes(): assert [1] == [1]\ndef test_fails(): assert [1] == [2]\n")
        options = ["-s", "-p", "no:cacheprovider", "-c", os.devnull, "--rootdir", folder, "--noconftest"]
        pytest.main([*options, f"--junitxml={folder}/junit.xml", file.name])


# An interpreter has imported these before it looks at a script's folder.
STARTUP_MODULES = frozenset({"encodings", "os", "site", *sys.builtin_module_names})


def can_run_warm(command: list[str], env: dict[str, str]) -> bool:
    """Anything else needs a new interpreter: options, or variables that Python reads as it starts."""
    changed = {name for name, value in env.items() if os.environ.get(name) != value} - {"PYTHONPATH"}
    if any(name.startswith(("PYTHON", "LD_", "LC_", "LANG")) for name in changed):
        return False
    return len(command) > 1 and command[0] == sys.executable and command[1][:1] != "-" and os.path.isfile(command[1])


class WarmScript(NamedTuple):
    argv: list[str]
    env: dict[str, str]

    def run(self) -> NoReturn:
        path = os.path.abspath(self.argv[0])
        self._reset_process(path)
        # Not runpy, which takes `__main__` away again before threads and atexit handlers are done with it.
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main).update(__file__=path, __builtins__=builtins, __loader__=SourceFileLoader("__main__", path))
        try:
            with open(path, "rb") as file:
                source = file.read()
            exec(compile(source, path, "exec", dont_inherit=True), vars(main))
        except SystemExit as error:
            code = error.code
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # without this frame
            sys.excepthook(type(error), error, error.__traceback__)
            code = 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
        else:
            code = None
        _end(main, code)

    def _reset_process(self, path: str) -> None:
        extra = self.env.get("PYTHONPATH", "")
        folders = [os.path.dirname(os.path.realpath(path)), *map(os.path.abspath, extra.split(":") if extra else ())]
        os.environ.clear()
        os.environ.update(self.env)
        sys.argv, sys.orig_argv = self.argv, [sys.executable, *self.argv]
        sys.path[:0] = folders
        sys.path_importer_cache.clear()
        _evict_shadowed(folders)
        if any(os.path.isfile(f"{folder}/sitecustomize.py") for folder in folders[1:]):
            del sys.path[0]  # a new process has not added the script's folder yet
            sys.modules.pop("sitecustomize", None)
            importlib.import_module("sitecustomize")
            sys.path.insert(0, folders[0])
        tempfile.tempdir = None
        time.tzset()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        faulthandler.enable()


class WarmFork(BaseException):
    """Carries a fork out of the runner's loop, to the bottom of the stack."""

    def __init__(self, script: WarmScript) -> None:
        self.script = script


def _end(main: ModuleType, code: object) -> NoReturn:
    """As the interpreter ends, short of taking every module apart: that copies more pages than most jobs do."""
    try:
        if not isinstance(code, int | None):
            sys.stderr.write(f"{code}\n")
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        vars(main).clear()  # which closes the files that it left open
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        _exit(code & 0xFF if isinstance(code, int) else int(code is not None))


def _evict_shadowed(folders: list[str]) -> None:
    """A new process would import a project's `calendar.py`, not the one that pytest happens to have loaded."""
    names = set()
    for folder in filter(os.path.isdir, folders):
        for name in os.listdir(folder):
            if name.endswith(".py") or os.path.isfile(f"{folder}/{name}/__init__.py"):
                names.add(name.removesuffix(".py"))
    names -= STARTUP_MODULES
    for name in [name for name in sys.modules if name.partition(".")[0] in names]:
        if getattr(getattr(sys.modules[name], "__spec__", None), "origin", None) != "frozen":
            del sys.modules[name]
