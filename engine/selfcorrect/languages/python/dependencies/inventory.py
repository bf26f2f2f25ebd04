"""The packages that Python manifests and lock files list.

The installer's readers select what the tests need and stop at the first error. These list everything.
"""

import ast
import configparser
import json
import re
import tomllib
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from selfcorrect.dependencies.entries import (
    PYTHON_ECOSYSTEM,
    DependencyEntry,
    address_entry,
    host_entries,
    location_entries,
    resolve_project_path,
)
from selfcorrect.languages.python.dependencies import pyproject as poetry
from selfcorrect.languages.python.dependencies.requirements import logical_lines

_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_HARMLESS_OPTIONS = frozenset({
    "--require-hashes", "--pre", "--prefer-binary", "--only-binary", "--no-binary", "--no-index", "--use-feature",
    "--no-deps", "--upgrade", "-U",
})  # fmt: skip
_INSTALLING_TOOLS = ("flit", "hatch", "pdm", "pixi", "poetry", "rye", "setuptools", "tox", "uv")
_DEPENDENCY_KEY = re.compile(r"(?:.+[-_])?dependencies|(?:dev-)?requires(?:-extra|-plugins)?|deps")
_INDEX_KEY = re.compile(r"(?:extra-)?index(?:-urls?)?|find-links|sources?")
_SETUP_KEYS = ("install_requires", "extras_require", "tests_require", "setup_requires", "dependency_links")
_SCRIPT_BLOCK = re.compile(r"^# /// script\r?$((?:\n#(?: .*|\r)?$)+?)\n# ///\r?$", re.M)


def list_requirements_file(data: bytes, file: str) -> list[DependencyEntry]:
    lines = logical_lines(data)
    entries = [_requirement(line, file) for line in lines]
    is_prose = sum(found is None for found in entries) > max(2, len(lines) / 2)  # such as a product's requirements
    return [] if is_prose else [entry for found in entries for entry in found or ()]


def list_requirements(lines: Iterable[str], file: str) -> list[DependencyEntry]:
    return [entry for line in lines for entry in _requirement(line.strip(), file) or ()]


def _requirement(line: str, file: str) -> list[DependencyEntry] | None:
    """None if pip would not understand the line."""
    if option := _OPTION.fullmatch(line):
        name, value = option[1], option[2].strip("\"'")
        if name in ("-r", "--requirement", "-c", "--constraint"):
            return [include_entry(value, file)]
        if name in ("-e", "--editable"):
            return location_entries(PYTHON_ECOSYSTEM, value, file)
        # pip accepts abbreviations, so any other option may name an index.
        is_harmless = name in _HARMLESS_OPTIONS and not re.search(r"(?:^|\s)-", value)
        return (
            []
            if is_harmless or not re.match(r"--?[a-z]", name)
            else [address_entry(PYTHON_ECOSYSTEM, f"{name} {value}", file)]
        )
    text = re.split(r"\s+--?[a-zA-Z]", line)[0]
    if re.match(r"[\w+]+://|file:|git@|[./~$]|[\w.-]+/\S*$|\S+\.(?:whl|zip|tar\.gz)$", text):
        return location_entries(PYTHON_ECOSYSTEM, text, file)
    try:
        parsed = Requirement(text)
    except InvalidRequirement:  # older versions of pip take `name>=1.0.*`, and a typo is soon corrected
        loose = re.match(r"([A-Za-z0-9][\w.-]*)\s*([\[(<>=!~^;@].*)", text)
        return [DependencyEntry(PYTHON_ECOSYSTEM, canonicalize_name(loose[1]), loose[2], file=file)] if loose else None
    name = canonicalize_name(parsed.name)
    if parsed.url:
        return location_entries(
            PYTHON_ECOSYSTEM, re.sub(r"^(?:file:/*)?(?:\{root:uri\}|\$\{PROJECT_ROOT\})", ".", parsed.url), file, name
        )
    return [DependencyEntry(PYTHON_ECOSYSTEM, name, str(parsed.specifier), file=file)]


def include_entry(target: str, file: str) -> DependencyEntry:
    path = resolve_project_path(target, file)
    return (
        DependencyEntry(PYTHON_ECOSYSTEM, path, kind="include", file=file)
        if path
        else address_entry(PYTHON_ECOSYSTEM, f"-r {target}", file)
    )


def list_pyproject(text: str, file: str) -> Iterator[DependencyEntry]:
    document = tomllib.loads(text)
    project, tool = document.get("project", {}), document.get("tool", {})
    entries = [
        *_tables({key: project[key] for key in ("dependencies", "optional-dependencies") if key in project}, file),
        *_tables(document.get("build-system", {}), file),
        *_listed(document.get("dependency-groups", {}), file),
        *(entry for name in _INSTALLING_TOOLS for entry in _tables(tool.get(name, {}), file)),
    ]
    own = canonicalize_name(project.get("name") or tool.get("poetry", {}).get("name", ""))
    elsewhere = {own}  # a project's extras may refer to each other by its name
    for name, given in tool.get("uv", {}).get("sources", {}).items():
        for source in given if isinstance(given, list) else [given]:
            if target := poetry.source_url(source):
                elsewhere.add(canonicalize_name(name))
                yield from location_entries(PYTHON_ECOSYSTEM, target, file, canonicalize_name(name))
    yield from (entry for entry in entries if entry.name not in elsewhere)


def list_tool_settings(text: str, file: str) -> Iterator[DependencyEntry]:
    """Read `uv.toml`, `hatch.toml` and the like, which hold one tool's table of `pyproject.toml`."""
    return _tables(tomllib.loads(text), file)


def list_inline_script(text: str, file: str) -> Iterator[DependencyEntry]:
    """Read a script's inline metadata (PEP 723), which `uv run` and `pipx run` install from."""
    if block := _SCRIPT_BLOCK.search(text):
        yield from _tables(tomllib.loads("\n".join(line[2:] for line in block[1].splitlines())), file)


def _tables(table: dict[str, Any], file: str) -> Iterator[DependencyEntry]:
    for key, value in table.items():
        if _DEPENDENCY_KEY.fullmatch(key):
            yield from _listed(value, file)
        elif _INDEX_KEY.fullmatch(key):
            given = (each.get("url") if isinstance(each, dict) else each for each in _as_list(value))
            yield from (
                address_entry(PYTHON_ECOSYSTEM, url, file) for url in given if isinstance(url, str) and "://" in url
            )
        elif key == "requirements_txt":  # hatch-requirements-txt
            yield from (
                include_entry(path, file) for path in value.get("files", [value.get("filename", "requirements.txt")])
            )
        elif key == "legacy_tox_ini":
            yield from list_tox_ini(value, file)
        elif isinstance(value, dict):
            yield from _tables(value, file)


def _listed(value: Any, file: str) -> Iterator[DependencyEntry]:
    """Read a list of requirements, a table of such lists, or a table from names to versions."""
    if not isinstance(value, dict):
        yield from list_requirements((each for each in _as_list(value) if isinstance(each, str)), file)
        return
    for name, rule in value.items():
        rules = _as_list(rule)
        if name == "file":  # setuptools' dynamic metadata
            yield from (include_entry(path, file) for path in rules)
        elif _is_group(rule):
            yield from _listed(rule, file)
        elif name != "python":
            yield from (entry for each in rules for entry in _named(name, each, file))


def _is_group(rule: Any) -> bool:
    """Whether a table's value holds requirements, rather than the versions of the package that its key names."""
    if isinstance(rule, dict):
        return "file" in rule and "://" not in str(rule["file"])
    return isinstance(rule, list) and all(isinstance(each, str) or "include-group" in each for each in rule)


def _named(name: str, rule: Any, file: str) -> list[DependencyEntry]:
    name = canonicalize_name(name)
    if not isinstance(rule, dict):
        return [DependencyEntry(PYTHON_ECOSYSTEM, name, str(rule), file=file)]
    if target := poetry.source_url(rule) or rule.get("file"):
        return location_entries(PYTHON_ECOSYSTEM, target, file, name)
    return [DependencyEntry(PYTHON_ECOSYSTEM, name, str(rule.get("version", "")), file=file)]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def list_pipfile(text: str, file: str) -> Iterator[DependencyEntry]:
    document = tomllib.loads(text)
    # Every Pipfile names its index, so one is no sign of trouble by itself.
    yield from host_entries(PYTHON_ECOSYSTEM, [source.get("url", "") for source in document.get("source", ())], file)
    for section, packages in document.items():
        if section not in ("source", "requires", "scripts", "pipenv"):
            yield from (entry for name, rule in packages.items() for entry in _named(name, rule, file))


def list_pipfile_lock(text: str, file: str) -> Iterator[DependencyEntry]:
    document = json.loads(text)
    yield from host_entries(
        PYTHON_ECOSYSTEM, [source.get("url", "") for source in document.pop("_meta", {}).get("sources", ())], file
    )
    for packages in document.values():
        for name, rule in packages.items():
            yield from (replace(entry, locked=True) for entry in _named(name, rule, file))


def list_toml_lock(text: str, file: str) -> Iterator[DependencyEntry]:
    """Read `uv.lock`, `poetry.lock`, `pdm.lock` or `pylock.toml`."""
    document = tomllib.loads(text)
    yield from host_entries(PYTHON_ECOSYSTEM, re.findall(r'\b(?:url|registry|index) = "([^"]+)"', text), file)
    for package in document.get("package", document.get("packages", ())):
        name, source = canonicalize_name(package["name"]), package.get("source", {})
        folder = next((source[key] for key in ("editable", "virtual", "directory", "path") if key in source), None)
        direct = None if source.get("type") == "legacy" else source.get("url")
        other = package.get("vcs", {}).get("url") or package.get("git") or package.get("directory", {}).get("path")
        if target := folder or source.get("git") or direct or other or package.get("path"):
            found = location_entries(PYTHON_ECOSYSTEM, re.split(r"[?#]", target)[0], file, name)
            yield from (replace(entry, locked=True) for entry in found)
            continue
        extras = (need for needs in package.get("optional-dependencies", {}).values() for need in needs)
        needs = (
            need["name"] if isinstance(need, dict) else need for need in (*package.get("dependencies", ()), *extras)
        )
        names = frozenset(canonicalize_name(re.split(r"[^\w.-]", need)[0]) for need in needs)
        yield DependencyEntry(
            PYTHON_ECOSYSTEM, name, package.get("version", ""), file=file, locked=True, requires=names
        )


def list_setup_cfg(text: str, file: str) -> Iterator[DependencyEntry]:
    parser = _ini(text)
    own = canonicalize_name(parser.get("metadata", "name", fallback=""))
    for section in parser.sections():
        for key, value in parser.items(section):
            key = key.replace("-", "_")
            if section == "easy_install" and key in ("index_url", "find_links"):
                yield address_entry(PYTHON_ECOSYSTEM, value, file)
            elif section == "options.extras_require" or (section == "options" and key in _SETUP_KEYS):
                if value.startswith("file:"):
                    yield from (include_entry(path, file) for path in value[5:].replace(",", " ").split())
                    continue
                lines = logical_lines((value if "\n" in value else re.sub(r";(?![^;]*['\"])", "\n", value)).encode())
                yield from (entry for entry in list_requirements(lines, file) if entry.name != own)


def list_tox_ini(text: str, file: str) -> Iterator[DependencyEntry]:
    parser = _ini(text)
    for section in parser.sections():
        for key in ("deps", "requires"):
            for line in logical_lines(parser.get(section, key, fallback="").encode()):
                without_factors = re.sub(r"^[\w{},!. -]+:\s+", "", line)
                yield from list_requirements([re.sub(r"\{tox_?(?:inidir|root)\}", ".", without_factors)], file)


def _ini(text: str) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(text)
    return parser


def list_setup_py(text: str, file: str) -> Iterator[DependencyEntry]:
    """Read every string that may end up in a requirement argument of `setup`, under whatever condition."""
    with warnings.catch_warnings(action="ignore"):  # about the project's escape sequences
        nodes = list(ast.walk(ast.parse(text)))
    values: dict[str, list[ast.AST]] = {}
    for name, value in (binding for node in nodes for binding in _bindings(node)):
        values.setdefault(name, []).append(value)
    calls = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"))
    given = (keyword.value for call in calls for keyword in call.keywords if keyword.arg == "name")
    own = {canonicalize_name(str(each.value)) for each in given if isinstance(each, ast.Constant)}
    names = list(_SETUP_KEYS)
    for name in names:  # it grows as values refer to other variables
        for value in values.get(name, ()):
            for node in ast.walk(value):
                if isinstance(node, ast.Name) and node.id not in names:
                    names.append(node.id)
                elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w./-]+\.(?:txt|in|pip)", str(node.value)):
                    yield include_entry(str(node.value), file)
            lines = (line for string in _strings(value) for line in logical_lines(string.encode(errors="replace")))
            found = list_requirements((line for line in lines if not line.endswith((".txt", ".in", ".pip"))), file)
            yield from (entry for entry in found if entry.name not in own)


def _bindings(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """The values that a node gives to a variable, a keyword argument or a dictionary key."""
    match node:
        case ast.keyword(str(name), value):
            yield name, value
        case ast.Dict(keys, values):
            pairs = zip(keys, values, strict=True)
            yield from ((str(key.value), value) for key, value in pairs if isinstance(key, ast.Constant))
        case ast.Assign(targets, value):
            yield from ((name, value) for target in targets for name in _names(target))
        case ast.AugAssign(target, _, value) | ast.AnnAssign(target, _, ast.expr() as value):
            yield from ((name, value) for name in _names(target))
        case ast.withitem(value, ast.expr() as target):
            yield from ((name, value) for name in _names(target))
        case ast.Call(ast.Attribute(target, "append" | "extend" | "insert" | "add" | "update"), arguments):
            yield from ((name, value) for name in _names(target) for value in arguments)
        case ast.FunctionDef(name):
            yield from ((name, each.value) for each in ast.walk(node) if isinstance(each, ast.Return) and each.value)


def _names(target: ast.AST) -> Iterator[str]:
    for node in ast.walk(target):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Constant) and node.value in _SETUP_KEYS:
            yield str(node.value)


def _strings(node: ast.AST) -> Iterator[str]:
    """The strings that make up a value, without those in conditions, keys and most arguments."""
    parts: list[Any] = []
    match node:
        case ast.Constant(str(text)):
            yield text
        case ast.List(elements) | ast.Tuple(elements) | ast.Set(elements) | ast.Dict(_, elements):
            parts = elements
        case ast.BinOp(left, ast.Add(), right) | ast.IfExp(_, left, right):
            parts = [left, right]
        case ast.JoinedStr([first, *_]) | ast.BinOp(first, ast.Mod()) | ast.Starred(first):
            parts = [first]
        case ast.Call(ast.Attribute(first, "split" | "splitlines" | "strip" | "format")):
            parts = [first]
        case ast.Call(ast.Name("dict" | "list" | "tuple" | "set" | "sorted"), arguments, keywords):
            parts = [*arguments, *(keyword.value for keyword in keywords)]
        case ast.ListComp(_, [ast.comprehension(_, first), *_]):
            parts = [first]
    for part in parts:
        yield from _strings(part)


def list_pip_conf(text: str, file: str) -> Iterator[DependencyEntry]:
    return (address_entry(PYTHON_ECOSYSTEM, url, file) for url in re.findall(r"^[^#;\n]*?(\w+://\S+)", text, re.M))
