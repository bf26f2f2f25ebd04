"""Telling a pytest plugin, or a version of pytest, that is not installed from a bug."""

import re
from dataclasses import replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import MODEL_TESTS_MARK, Finding
from selfcorrect.validator.toolchains.python import modules

_LISTS = "requirements.txt, pyproject.toml or the setting packages"
_REFUSAL = re.compile(
    r"(?:unrecognized arguments|Missing required plugins|Unknown config option): .*"
    r'|Error importing plugin "([\w.]+)": No module named \'\1\''
)
_TOO_OLD = re.compile(r"'minversion' requires pytest-([\w.]+)")
_BY_OPTION = {
    "--cov": "pytest-cov",
    "-n": "pytest-xdist",
    "--numprocesses": "pytest-xdist",
    "--timeout": "pytest-timeout",
    "--asyncio-mode": "pytest-asyncio",
    "asyncio_mode": "pytest-asyncio",
}
# A fixture that is not well known may be the project's own.
_BY_COMPLAINT = {
    "async def functions are not natively supported": "pytest-asyncio or the like",
    "fixture 'benchmark' not found": "pytest-benchmark",
    "fixture 'httpx_mock' not found": "pytest-httpx",
    "fixture 'mocker' not found": "pytest-mock",
    "fixture 'requests_mock' not found": "requests-mock",
}


def blame_plugin(finding: Finding, base: Tree, candidate: Tree) -> Finding | None:
    complaint = finding.detail if finding.message.startswith("it exited with code 4") else ""
    if wanted := _TOO_OLD.search(complaint):
        message = f"The project's settings need a newer pytest: {wanted[0]}"
        return replace(finding, kind="dependency", message=message, hint=f"List pytest>={wanted[1]} in {_LISTS}.")
    if refusal := _REFUSAL.search(complaint):
        if refusal[1] and modules.is_local(base, refusal[1]):
            return None
        known = (_BY_OPTION[word] for word in re.split(r"[\s=]+", refusal[0]) if word in _BY_OPTION)
        message = f"pytest cannot start with the project's settings: {refusal[0]}"
        return replace(finding, kind="dependency", message=message, hint=_advice(next(known, "it")))
    plugin = next((plugin for words, plugin in _BY_COMPLAINT.items() if words in finding.message), None)
    path = (finding.test or "").partition("::")[0]
    is_users = path in base and base[path] == candidate.get(path) and MODEL_TESTS_MARK not in base.text(path)
    return replace(finding, kind="dependency", hint=_advice(plugin)) if plugin and is_users else None


def _advice(plugin: str) -> str:
    return f"A pytest plugin is missing. List {plugin} in {_LISTS}."
