"""Third-party packages: telling one that is missing from a mistake, or from a module that is yet to be written.

Telling a pytest plugin, or a version of pytest, that is not installed from a bug.
"""

import re
from dataclasses import replace

from selfcorrect.core.tree import Tree, cache_per_tree
from selfcorrect.core.verdict import MODEL_TESTS_HEADER, Finding
from selfcorrect.languages.python import modules

_WHERE_TO_DECLARE = "requirements.txt, pyproject.toml or the setting packages"
_STARTUP_ERROR = re.compile(
    r"(?:unrecognized arguments|Missing required plugins|Unknown config option): .*"
    r'|Error importing plugin "([\w.]+)": No module named \'\1\''
)
_TOO_OLD = re.compile(r"'minversion' requires pytest-([\w.]+)")
_PLUGIN_BY_OPTION = {
    "--cov": "pytest-cov",
    "-n": "pytest-xdist",
    "--numprocesses": "pytest-xdist",
    "--timeout": "pytest-timeout",
    "--asyncio-mode": "pytest-asyncio",
    "asyncio_mode": "pytest-asyncio",
}
# A fixture that is not well known may be the project's own.
_PLUGIN_BY_ERROR = {
    "async def functions are not natively supported": "pytest-asyncio or the like",
    "fixture 'benchmark' not found": "pytest-benchmark",
    "fixture 'httpx_mock' not found": "pytest-httpx",
    "fixture 'mocker' not found": "pytest-mock",
    "fixture 'requests_mock' not found": "requests-mock",
}


def diagnose_missing_plugin(finding: Finding, base: Tree, candidate: Tree) -> Finding | None:
    complaint = finding.detail if finding.message.startswith("it exited with code 4") else ""
    if wanted := _TOO_OLD.search(complaint):
        message = f"The project's settings need a newer pytest: {wanted[0]}"
        return replace(
            finding, kind="dependency", message=message, hint=f"List pytest>={wanted[1]} in {_WHERE_TO_DECLARE}."
        )
    if refusal := _STARTUP_ERROR.search(complaint):
        if refusal[1] and modules.is_local(base, refusal[1]):
            return None
        known = (_PLUGIN_BY_OPTION[word] for word in re.split(r"[\s=]+", refusal[0]) if word in _PLUGIN_BY_OPTION)
        message = f"pytest cannot start with the project's settings: {refusal[0]}"
        return replace(finding, kind="dependency", message=message, hint=_missing_plugin_hint(next(known, "it")))
    plugin = next((plugin for words, plugin in _PLUGIN_BY_ERROR.items() if words in finding.message), None)
    path = (finding.test or "").partition("::")[0]
    is_users = path in base and base[path] == candidate.get(path) and MODEL_TESTS_HEADER not in base.text(path)
    return replace(finding, kind="dependency", hint=_missing_plugin_hint(plugin)) if plugin and is_users else None


def _missing_plugin_hint(plugin: str) -> str:
    return f"A pytest plugin is missing. List {plugin} in {_WHERE_TO_DECLARE}."


# Import names, and the distribution where that is called something else.
_RENAMED = {
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "Crypto": "pycryptodome",
    "cv2": "opencv-python",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "jwt": "PyJWT",
    "PIL": "Pillow",
    "serial": "pyserial",
    "sklearn": "scikit-learn",
    "yaml": "PyYAML",
}
_WELL_KNOWN = frozenset({
    *_RENAMED, "aiohttp", "boto3", "click", "django", "fastapi", "flask", "freezegun", "httpx", "hypothesis", "jinja2",
    "lxml", "matplotlib", "mock", "numpy", "pandas", "psycopg2", "pydantic", "pygame", "pytz", "redis", "requests",
    "rich", "scipy", "six", "sqlalchemy", "sympy", "torch", "tqdm", "typer", "typing_extensions",
})  # fmt: skip
_MANIFEST = re.compile(r"requirements[^/]*\.txt|requirements/[^/]*\.txt|pyproject\.toml|setup\.cfg")
_MISSING = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")


@cache_per_tree
def is_third_party(tree: Tree, module: str) -> bool:
    top = module.partition(".")[0]
    if modules.is_local(tree, top):
        return False
    listed = re.compile(rf"""(?:^\s*|[\[,]\s*)["']?{top.replace("_", "[-_.]")}(?![\w.-]| = ")""", re.M | re.I)
    declared = any(listed.search(tree.text(path)) for path in tree if _MANIFEST.fullmatch(path))
    return declared or top in _WELL_KNOWN or top.startswith("pytest_")


def refine_finding(finding: Finding, base: Tree, candidate: Tree) -> Finding:
    if for_plugin := diagnose_missing_plugin(finding, base, candidate):
        return for_plugin
    if not (missing := _MISSING.match(finding.message)) or modules.is_local(candidate, missing[1]):
        return finding
    top, importer = missing[1].partition(".")[0], finding.file or ""
    if not is_third_party(base, top):
        return finding
    package = _RENAMED.get(top, top)
    if any(module.partition(".")[0] == top for module, _ in modules.iter_imports(base.text(importer), importer)):
        return replace(
            finding,
            kind="dependency",
            hint=f"The package {package} is not installed. List it in requirements.txt or pyproject.toml.",
        )
    return replace(
        finding,
        hint=f"The package {package} is not installed. Use the standard library, or list it in requirements.txt.",
    )
