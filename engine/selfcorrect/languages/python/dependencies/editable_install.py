"""What an editable install would give the project, without building it: metadata, entry points and commands."""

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

# Last on the path, and no `usercustomize`, so that no file of the project runs in the place of pytest, or before it.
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


def trusted_pytest_plugins(declared: PythonManifest, trusted: PythonManifest) -> dict[str, str]:
    """A plugin can turn any test green, so a candidate cannot add one."""
    own = declared.entry_points.get("pytest11", {})
    return dict(own.items() & trusted.entry_points.get("pytest11", {}).items())


def editable_install_files(
    tree: Tree, declared: PythonManifest, trusted: PythonManifest
) -> tuple[tuple[str, File], ...]:
    if not _NAME.fullmatch(declared.name):
        return ()
    module = canonicalize_name(declared.name).replace("-", "_")
    version = _version(tree, module, declared.version)
    points = {
        group: {name: target for name, target in entries.items() if name.isprintable() and _TARGET.fullmatch(target)}
        for group, entries in (declared.entry_points | {"pytest11": trusted_pytest_plugins(declared, trusted)}).items()
        if _NAME.fullmatch(group)
    }
    listing = "".join(
        f"[{group}]\n" + "".join(f"{name} = {' '.join(target.split())}\n" for name, target in sorted(entries.items()))
        for group, entries in sorted(points.items())
        if entries
    )
    folder = f"{module}-{version}.dist-info"
    found = {
        "sitecustomize.py": File(_SITECUSTOMIZE),
        f"{folder}/METADATA": File(f"Metadata-Version: 2.1\nName: {declared.name}\nVersion: {version}\n".encode()),
        f"{folder}/entry_points.txt": File(listing.encode()),
        f"{folder}/RECORD": File(b""),
    }
    for name, target in (points.get("gui_scripts", {}) | points.get("console_scripts", {})).items():
        if _NAME.fullmatch(name) and (call := _TARGET.fullmatch(target)) and call[2]:
            found[f"bin/{name}"] = File(_SCRIPT.format(module=call[1], function=call[2]).encode(), executable=True)
    return tuple(sorted(found.items()))


def _version(tree: Tree, module: str, declared: str) -> str:
    """A dynamic version is nearly always a constant in one of a few files."""
    inside = (f"/{name}" for name in _VERSION_FILES)
    paths = [f"{root}{module}{ending}" for ending in (*inside, ".py") for root in ("src/", "")]
    constants = (match[1] for path in paths if (match := _VERSION.search(tree.text(path))))
    for text in chain([declared], constants):
        with suppress(InvalidVersion):
            return str(Version(text))
    return "0.0.0"
