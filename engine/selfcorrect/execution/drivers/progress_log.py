"""Helpers for every driver: a progress log that survives a hang or a crash, and putting the project on `sys.path`."""

import json
import os
import sys
from types import ModuleType

_PROTECTED_MODULES = frozenset(
    {"pytest", "_pytest", "pluggy", "py", "selfcorrect_drivers", "__main__", "sys", "builtins", "os"}
)


def artifact_path(name: str) -> str:
    """Return the path at which a file must be written to be sent to the host."""
    return os.path.join(os.environ["SANDBOX_OUT"], name)


class ProgressLog:
    """An unbuffered log of JSON lines, which the host reads with `read_driver_progress`."""

    def __init__(self) -> None:
        self._descriptor = os.open(artifact_path("journal.jsonl"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._write = os.write  # tests may patch `os`
        self._root = os.getcwd() + os.sep
        self._modules = set(sys.modules)

    def write(self, event: str, subject: str = "", detail: object = None) -> None:
        """Append one event. `subject` is usually a test's id."""
        self._write(self._descriptor, json.dumps([event, subject, detail]).encode() + b"\n")

    def write_imported_files(self) -> None:
        """Log the project's files that have been imported since the log was opened."""
        for name in set(sys.modules) - self._modules:
            path = module_file(sys.modules.get(name))
            if path.startswith(self._root):
                self.write("loaded", path.removeprefix(self._root))


def module_file(module: object) -> str:
    """Return a module's `__file__` as text, without triggering the import of a lazy module."""
    return str(vars(module).get("__file__")) if type(module) is ModuleType else ""


def put_project_on_path(roots: list[str]) -> None:
    """Put the folders `roots` first on `sys.path` and PYTHONPATH, and unload the modules that they shadow.

    A project's `calendar.py` must win over the one that pytest has already loaded.
    """
    folders = [os.path.abspath(root) for root in roots if os.path.isdir(root)]
    names = {
        name.removesuffix(".py")
        for folder in folders
        for name in os.listdir(folder)
        if name.endswith(".py") or os.path.exists(os.path.join(folder, name, "__init__.py"))
    }
    names -= _PROTECTED_MODULES
    for module in [module for module in sys.modules if module.partition(".")[0] in names]:
        del sys.modules[module]
    sys.path[:0] = folders
    os.environ["PYTHONPATH"] = os.pathsep.join([*folders, *filter(None, [os.environ.get("PYTHONPATH")])])


def clip(text: str, limit: int = 16_000) -> str:
    """Return `text`, with its middle cut out if it is longer than `limit`."""
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[... cut ...]\n{text[-limit // 2 :]}"
