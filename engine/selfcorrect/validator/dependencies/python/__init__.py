"""A venv for a Python project."""

from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from selfcorrect.core.tree import Tree
from selfcorrect_sandboxes import Environment

from ..request import NewPackage, Request, admit
from ..sources import is_remote
from . import django, interpreter, pip, stub
from .declared import Need
from .selection import Selection

_STOCK_PYTEST = ("8.4", "9.99")  # the oldest and the newest that a sandbox may have of its own


def python_environment(tree: Tree, request: Request) -> Environment:
    """Raises `DependencyError`. It installs what manifests name, and never looks at imports."""
    selection = Selection.of(tree, request)
    admit(selection.new_packages(), request, canonicalize_name)
    declared, trusted = selection.declared, selection.trusted
    base, python = interpreter.choose(declared.python, request)
    environment = replace(base, site=stub.files(tree, declared, trusted))
    needs = {need for need in selection.needs if not need.is_path}
    pinned = [pin for pin in (*declared.locked, *declared.constraints) if pin.name == "pytest"]
    if base == Environment() and all(map(_is_stock, (*needs, *pinned))) and not stub.plugins(declared, trusted):
        return environment
    if not any(need.name == "pytest" and not need.marker for need in needs):
        needs.add(Need("pytest"))
    names = {need.name for need in needs}
    if "django" in names and django.PLUGIN not in names and django.settings_module(tree):
        needs.add(Need(django.PLUGIN))
    return replace(environment, install=pip.install(selection, needs, python, request))


def new_packages(tree: Tree, request: Request) -> list[NewPackage]:
    return Selection.of(tree, request).new_packages()


def caveats(tree: Tree, request: Request) -> list[str]:
    selection = Selection.of(tree, request)
    paths = sorted(need for need in selection.needs if need.is_path)
    lines = [f"{need} ({need.file}) is left out: only packages from an index or a URL are installed." for need in paths]
    if selection.needs and not is_remote(dict(request.sources.pip).get("index-url", "https:")):
        lines.append("pip's index-url is a folder, which the sandbox cannot see: the default index is used instead.")
    return [*dict.fromkeys(selection.declared.caveats + lines)]


def _is_stock(need: Need) -> bool:
    is_plain = need.name == "pytest" and not (need.url or need.extras or need.hashes)
    return is_plain and all(map(SpecifierSet(need.versions).contains, _STOCK_PYTEST))
