"""Reads requirements from `setup.cfg`, `tox.ini` and, without running it, `setup.py`."""

import ast
import configparser
import re
import warnings
from contextlib import suppress
from functools import lru_cache
from typing import Any

from packaging.utils import canonicalize_name

from selfcorrect.core.tree import Tree
from selfcorrect.dependencies.environment import DependencyError, manifest_errors
from selfcorrect.languages.python.dependencies import requirements
from selfcorrect.languages.python.dependencies.requirements import PythonManifest, PythonRequirement, parse_requirement

_COMPUTED = object()  # stands for a value that only running `setup.py` could give

TOX_FILE = "tox.ini"


def read_setup_files(tree: Tree, declared: PythonManifest) -> None:
    """Add what `setup.cfg` and the literal arguments in `setup.py` declare to `declared`."""
    for file, parse in (("setup.cfg", _parse_setup_cfg), ("setup.py", _parse_setup_py)):
        if file in tree:
            with manifest_errors(file):
                try:
                    _apply_setup_arguments(tree, parse(tree.text(file)), file, declared)
                except SyntaxError:  # it may be for a newer Python than this one
                    declared.notices.append(f"{file} cannot be parsed, so its requirements are left out.")


def read_tox_ini(tree: Tree, declared: PythonManifest) -> None:
    """Add the test dependencies in `tox.ini` to `declared`, unless another manifest already lists pytest.

    Only plain requirements count. Lines with a factor, a substitution or an address are skipped.
    """
    if any(requirement.name == "pytest" for requirement in declared.all_requirements()):
        return
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):
        parser.read_string(tree.text(TOX_FILE))
    for line in parser.get("testenv", "deps", fallback="").splitlines():
        with suppress(DependencyError):
            requirement = parse_requirement(re.sub(r"\s#.*", "", line), TOX_FILE)
            if not requirement.url:
                declared.requirements.append(requirement)


def parse_ini(text: str) -> configparser.RawConfigParser:
    """Parse an INI file, without interpolation and allowing repeated keys."""
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(text)
    return parser


def parse_setup_script(text: str) -> ast.Module:
    """Parse a `setup.py`, without warnings about its escape sequences."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def _apply_setup_arguments(tree: Tree, arguments: dict[str, Any], file: str, declared: PythonManifest) -> None:
    def parse_list(value: str | list[str], marker: str = "") -> list[PythonRequirement]:
        if isinstance(value, str) and value.startswith("file:"):
            paths = value.removeprefix("file:").replace(",", " ").split()
            return [
                requirement
                for path in paths
                for requirement in requirements.parse_requirements_file(tree, path, declared)
            ]
        return [parse_requirement(f"{line} ; {marker}" if marker else line, file) for line in _lines(value)]

    for name in ("install_requires", "extras_require", "tests_require"):
        if arguments.get(name) is _COMPUTED:
            declared.notices.append(f"{file} computes {name}, and is never run: list those in a requirements file.")
    known = {name: value for name, value in arguments.items() if value and value is not _COMPUTED}
    declared.name = str(known.get("name", declared.name))
    declared.version = str(known.get("version", declared.version))
    declared.requires_python = str(known.get("python_requires", declared.requires_python))
    declared.requirements += parse_list(known.get("install_requires", [])) + parse_list(known.get("tests_require", []))
    for key, value in known.get("extras_require", {}).items():
        extra, _, marker = key.partition(":")
        target = declared.extras.setdefault(canonicalize_name(extra), []) if extra else declared.requirements
        target += parse_list(value, marker)
    entry_points = known.get("entry_points", {})
    for group, lines in entry_points.items() if isinstance(entry_points, dict) else ():
        entries = (line.partition("=") for line in _lines(lines))
        declared.entry_points[group] = {name.strip(): value.strip() for name, _, value in entries}


def _lines(value: str | list[str]) -> list[str]:
    lines = value.splitlines() if isinstance(value, str) else value
    uncommented = (f" {line}".partition(" #")[0].strip() for line in lines)
    return [line for line in uncommented if line]


@lru_cache(maxsize=8)
def _parse_setup_cfg(text: str) -> dict[str, Any]:
    parser = parse_ini(text)
    sections = {name: dict(parser[name]) for name in parser.sections()}
    plain = sections.get("metadata", {}) | sections.get("options", {})
    tables = {name: sections.get(f"options.{name}") for name in ("extras_require", "entry_points")}
    return {name.replace("-", "_"): value for name, value in plain.items()} | tables


@lru_cache(maxsize=8)
def _parse_setup_py(text: str) -> dict[str, Any]:
    module = parse_setup_script(text)
    constants: dict[str, Any] = {}
    for statement in module.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                constants[name] = _evaluate(value, constants)
    for node in ast.walk(module):
        match node:
            case ast.Call(ast.Name("setup") | ast.Attribute(_, "setup"), _, keywords):
                return {keyword.arg: _evaluate(keyword.value, constants) for keyword in keywords if keyword.arg}
    return {}


def _evaluate(node: ast.expr, constants: dict[str, Any]) -> Any:
    match node:
        case ast.Name(name):
            return constants.get(name, _COMPUTED)
        case ast.BinOp(left, ast.Add(), right):
            parts = _evaluate(left, constants), _evaluate(right, constants)
            if all(isinstance(part, list) and len(part) < 1000 for part in parts):  # doubling would fill the memory
                return parts[0] + parts[1]
        case ast.Dict(keys, values):
            pairs = zip(keys, (_evaluate(value, constants) for value in values), strict=True)
            return {
                key.value: value for key, value in pairs if isinstance(key, ast.Constant) and value is not _COMPUTED
            }
    with suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    return _COMPUTED
