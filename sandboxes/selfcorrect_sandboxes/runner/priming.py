"""Does once, in the runner, the part of a pytest session that no project has a say in. Forks inherit it."""

import faulthandler
import gc
import importlib
import os
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any


@cache
def prime(root: str) -> None:
    environment, path = dict(os.environ), list(sys.path)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # which plugins load is each job's choice
    # The pytest may be a project's, of any age. If it is broken or absent, the job that needs it will show how.
    with suppress(Exception):
        _rehearse(root)
        # These two lean on pytest's insides, so only on the versions whose insides are known.
        if importlib.import_module("pytest").version_tuple[0] in (8, 9):
            _hide_helpers(_configure_ahead().pluginmanager.get_plugins())
    faulthandler.disable()
    sys.modules.pop("test_sandbox_warm_up", None)
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)
    sys.path[:] = path
    os.environ.clear()
    os.environ.update(environment)
    gc.collect()
    gc.freeze()  # so that a fork's collections do not touch, and copy, all these pages


def _rehearse(root: str) -> None:
    """One whole session, since pytest imports and compiles much on first use."""
    pytest = importlib.import_module("pytest")
    with tempfile.TemporaryDirectory(dir=root) as folder:
        with open(f"{folder}/test_sandbox_warm_up.py", "w") as file:
            file.write("def test_passes(): assert [1] == [1]\ndef test_fails(): assert [1] == [2]\n")
        options = ["-s", "-p", "no:cacheprovider", "-c", os.devnull, "--rootdir", folder, "--noconftest"]
        pytest.main([*options, f"--junitxml={folder}/junit.xml", file.name])


def _configure_ahead() -> Any:
    """A session begins by registering the built-in plugins. A fork's first one finds that done."""
    module: Any = importlib.import_module("_pytest.config")
    usual = module.get_config
    ready = usual()

    def get_config(args: Iterable[str] | None = None, plugins: object = None, **more: object) -> Any:
        module.get_config = usual
        if any(argument.startswith("-p") for argument in args or ()):  # it may keep one of them from loading
            return usual(args, plugins, **more)
        here = type(ready.invocation_params.dir).cwd()
        ready.invocation_params = ready.InvocationParams(args=args or (), plugins=plugins, dir=here)
        return ready

    module.get_config = get_config
    return ready


def _hide_helpers(plugins: Iterable[object]) -> None:
    """A session inspects every name that `dir` gives for a plugin, in search of hooks and fixtures."""
    for plugin in plugins:
        if isinstance(plugin, ModuleType):
            names = [name for name, value in vars(plugin).items() if name.startswith("pytest_") or _is_fixture(value)]
            vars(plugin)["__dir__"] = names.copy


def _is_fixture(value: object) -> bool:
    return hasattr(value, "_fixture_function_marker") or hasattr(value, "_pytestfixturefunction")  # 8.4; before it
