"""Poetry's own tables, in the standard notation."""

import re
from dataclasses import replace
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from .declared import Declared, Need, parse_need

FILE = "pyproject.toml"


def read(table: dict[str, Any], declared: Declared) -> None:
    main = dict(table.get("dependencies", {}))
    declared.name = str(table.get("name", declared.name))
    declared.version = str(table.get("version", declared.version))
    declared.python = _versions(main.pop("python", "*")) or declared.python
    optional = {name: rule for name, rule in main.items() if isinstance(rule, dict) and rule.get("optional")}
    declared.needs += _needs({name: rule for name, rule in main.items() if name not in optional})
    for extra, names in table.get("extras", {}).items():
        wanted = {*map(canonicalize_name, names)}
        declared.extras[canonicalize_name(extra)] = [need for need in _needs(main) if need.name in wanted]
    groups = [(name, group.get("dependencies", {})) for name, group in table.get("group", {}).items()]
    for name, rules in [*groups, ("dev", table.get("dev-dependencies"))]:
        if rules is not None:
            declared.groups.setdefault(canonicalize_name(name), []).extend(_needs(rules))
    for group, entries in {"console_scripts": table.get("scripts", {}), **table.get("plugins", {})}.items():
        plain = {name: value for name, value in entries.items() if isinstance(value, str)}
        declared.entry_points.setdefault(group, {}).update(plain)
    declared.indexes += [("extra-index-url", str(it["url"]), FILE) for it in table.get("source", ()) if "url" in it]


def address(source: dict[str, Any]) -> str:
    """Where a package comes from, if not from an index. uv writes it the same way."""
    if "git" in source:
        revision = next((f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source), "")
        folder = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        return f"git+{source['git'].removeprefix('git+')}{revision}{folder}"
    return str(source.get("url") or source.get("path") or ("a workspace member" if source.get("workspace") else ""))


def _needs(rules: dict[str, Any]) -> list[Need]:
    needs = []
    for name, given in rules.items():
        for rule in given if isinstance(given, list) else [{"version": given} if isinstance(given, str) else given]:
            pythons = sorted(SpecifierSet(_versions(rule.get("python", "*"))), key=str)
            markers = [f"python_full_version {python.operator} '{python.version}'" for python in pythons]
            markers += [f"sys_platform == '{rule['platform']}'"] if "platform" in rule else []
            markers += [f"({rule['markers']})"] if "markers" in rule else []
            text = f"{name}[{','.join(rule.get('extras', ()))}]{_versions(rule.get('version', '*'))}"
            need = parse_need(f"{text} ; {' and '.join(markers)}" if markers else text, FILE)
            needs.append(replace(need, url=address(rule)))
    return needs


def _versions(rule: str) -> str:
    if "|" in rule:  # the standard has no "or", so take the last, which is the newest
        return _versions(rule.rpartition("|")[2])
    clauses = re.findall(r"([\^~<>=!]*)\s*(\d[^\s,]*)", rule)
    return ",".join(_clause(operator, version) for operator, version in clauses)


def _clause(operator: str, version: str) -> str:
    if operator not in ("^", "~"):
        return f"{'==' if operator in ('', '=') else operator}{version}"
    numbers = [int(number) for number in re.findall(r"(?:^|\.)(\d+)", version)]
    first_nonzero = next((place for place, number in enumerate(numbers) if number), len(numbers) - 1)
    place = first_nonzero if operator == "^" else min(1, len(numbers) - 1)
    return f">={version},<{'.'.join(map(str, [*numbers[:place], numbers[place] + 1]))}"
