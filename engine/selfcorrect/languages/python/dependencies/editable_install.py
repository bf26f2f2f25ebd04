"""Imitates an editable install of the project, without building it: metadata, entry points and commands."""

import re
from contextlib import suppress
from itertools import chain

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from selfcorrect.core.tree import Tree
from selfcorrect.languages.python.dependencies.requirements import PythonManifest
from selfcorrect_sandboxes import File

_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_TARGET = re.compile(r"([\w.]+)\s*(?::\s*([\w.]+))?\s*(?:\[.*\])?")
_VERSION = re.compile(r"""^(?:__version__|VERSION|version)\b[^=\n]*=\s*(?:\w+\s*=\s*)?["']([^"']+)["']""", re.M)
_VERSION_FILES = ("__about__.py", "_version.py", "__version__.py", "version.py", "__init__.py")

# The project goes last on the path and `usercustomize` is off, so that no project file replaces or precedes pytest.
_SITECUSTOMIZE = b"""\
import os, site, sys

site.ENABLE_USER_SITE = False
_work = os.environ.get("SANDBOX_WORK")
sys.path += filter(os.path.isdir, [os.path.join(_work, "src"), _work] if _work else [])
"""
_SCRIPT = """\
#!/usr/bin/env python
import importlib, operator, sys

if __name__ == "__main__":
    sys.exit(operator.attrgetter({function!r})(importlib.import_module({module!r}))())
"""


def editable_install_files(
    tree: Tree, declared: PythonManifest, trusted: PythonManifest
) -> tuple[tuple[str, File], ...]:
    """Return the files that an editable install would add to site-packages, each with its path.

    `declared` is the manifest of `tree`, and `trusted` that of the user's own version of the project.
    """
    if not _NAME.fullmatch(declared.name):
        return ()
    module = canonicalize_name(declared.name).replace("-", "_")
    version = _find_version(tree, module, declared.version)
    entry_points = {
        group: {name: target for name, target in entries.items() if name.isprintable() and _TARGET.fullmatch(target)}
        for group, entries in (declared.entry_points | {"pytest11": trusted_pytest_plugins(declared, trusted)}).items()
        if _NAME.fullmatch(group)
    }
    listing = "".join(
        f"[{group}]\n" + "".join(f"{name} = {' '.join(target.split())}\n" for name, target in sorted(entries.items()))
        for group, entries in sorted(entry_points.items())
        if entries
    )
    folder = f"{module}-{version}.dist-info"
    files = {
        "sitecustomize.py": File(_SITECUSTOMIZE),
        f"{folder}/METADATA": File(f"Metadata-Version: 2.1\nName: {declared.name}\nVersion: {version}\n".encode()),
        f"{folder}/entry_points.txt": File(listing.encode()),
        f"{folder}/RECORD": File(b""),
    }
    for name, target in (entry_points.get("gui_scripts", {}) | entry_points.get("console_scripts", {})).items():
        if _NAME.fullmatch(name) and (call := _TARGET.fullmatch(target)) and call[2]:
            files[f"bin/{name}"] = File(_SCRIPT.format(module=call[1], function=call[2]).encode(), executable=True)
    return tuple(sorted(files.items()))


def trusted_pytest_plugins(declared: PythonManifest, trusted: PythonManifest) -> dict[str, str]:
    """Return the project's pytest plugins that the trusted manifest has too. A new one could make any test pass."""
    plugins = declared.entry_points.get("pytest11", {})
    return dict(plugins.items() & trusted.entry_points.get("pytest11", {}).items())


def _find_version(tree: Tree, module: str, declared: str) -> str:
    """Return the declared version. If it is dynamic, look for the constant that nearly always holds it."""
    inside = (f"/{name}" for name in _VERSION_FILES)
    paths = [f"{root}{module}{ending}" for ending in (*inside, ".py") for root in ("src/", "")]
    constants = (match[1] for path in paths if (match := _VERSION.search(tree.text(path))))
    for text in chain([declared], constants):
        with suppress(InvalidVersion):
            return str(Version(text))
    return "0.0.0"
