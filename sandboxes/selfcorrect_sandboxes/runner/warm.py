"""Warm jobs: running a Python script in a fork of the runner, which has pytest loaded, instead of a new process.

The fork is made to look as much like a new interpreter as possible.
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

# An interpreter has imported these before it looks at a script's folder.
STARTUP_MODULES = frozenset({"encodings", "os", "site", *sys.builtin_module_names})


@cache
def preload_pytest(root: str) -> None:
    """Load pytest into the runner, once, so that forks inherit it, and undo the side effects of doing so."""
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
    """Run one whole session, because pytest imports and compiles much on first use."""
    pytest = importlib.import_module("pytest")
    with tempfile.TemporaryDirectory(dir=root) as folder:
        with open(f"{folder}/test_sandbox_warm_up.py", "w") as file:
            file.write("def test_passes(): assert [1] == [1]\ndef test_fails(): assert [1] == [2]\n")
        options = ["-s", "-p", "no:cacheprovider", "-c", os.devnull, "--rootdir", folder, "--noconftest"]
        pytest.main([*options, f"--junitxml={folder}/junit.xml", file.name])


def can_run_warm(command: list[str], env: dict[str, str]) -> bool:
    """Return whether the command is `python SCRIPT ARG...` and changes no variable that Python reads as it starts."""
    changed = {name for name, value in env.items() if os.environ.get(name) != value} - {"PYTHONPATH"}
    if any(name.startswith(("PYTHON", "LD_", "LC_", "LANG")) for name in changed):
        return False
    return len(command) > 1 and command[0] == sys.executable and command[1][:1] != "-" and os.path.isfile(command[1])


class WarmScript(NamedTuple):
    """A script to run in a fork of the runner, with its arguments and environment."""

    argv: list[str]
    env: dict[str, str]

    def run(self) -> NoReturn:
        """Run the script as `__main__`, and exit with the code that `python SCRIPT` would give."""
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
        _exit_like_interpreter(main, code)

    def _reset_process(self, path: str) -> None:
        extra = self.env.get("PYTHONPATH", "")
        folders = [os.path.dirname(os.path.realpath(path)), *map(os.path.abspath, extra.split(":") if extra else ())]
        os.environ.clear()
        os.environ.update(self.env)
        sys.argv, sys.orig_argv = self.argv, [sys.executable, *self.argv]
        sys.path[:0] = folders
        sys.path_importer_cache.clear()
        _unload_shadowed_modules(folders)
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
    """Raised in a fork to unwind the runner's stack before the script runs."""

    def __init__(self, script: WarmScript) -> None:
        self.script = script


def _exit_like_interpreter(main: ModuleType, code: object) -> NoReturn:
    """Exit as the interpreter does, but without finalising modules, which copies more pages than most jobs do."""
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


def _unload_shadowed_modules(folders: list[str]) -> None:
    """Unload the modules that `folders` shadow, such as `calendar` if the project has a `calendar.py`."""
    names = set()
    for folder in filter(os.path.isdir, folders):
        for name in os.listdir(folder):
            if name.endswith(".py") or os.path.isfile(f"{folder}/{name}/__init__.py"):
                names.add(name.removesuffix(".py"))
    names -= STARTUP_MODULES
    for name in [name for name in sys.modules if name.partition(".")[0] in names]:
        if getattr(getattr(sys.modules[name], "__spec__", None), "origin", None) != "frozen":
            del sys.modules[name]
