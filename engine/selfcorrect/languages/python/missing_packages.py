"""Recognises failures that come from a missing package, pytest plugin or pytest version rather than from a bug."""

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
_PYTEST_TOO_OLD = re.compile(r"'minversion' requires pytest-([\w.]+)")
_PLUGIN_BY_OPTION = {
    "--cov": "pytest-cov",
    "-n": "pytest-xdist",
    "--numprocesses": "pytest-xdist",
    "--timeout": "pytest-timeout",
    "--asyncio-mode": "pytest-asyncio",
    "asyncio_mode": "pytest-asyncio",
}
# Only well-known fixtures are listed, since any other may be the project's own.
_PLUGIN_BY_ERROR = {
    "async def functions are not natively supported": "pytest-asyncio or the like",
    "fixture 'benchmark' not found": "pytest-benchmark",
    "fixture 'httpx_mock' not found": "pytest-httpx",
    "fixture 'mocker' not found": "pytest-mock",
    "fixture 'requests_mock' not found": "requests-mock",
}

# Import names whose package has a different name on the index.
_PACKAGE_BY_IMPORT = {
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
    *_PACKAGE_BY_IMPORT,
    "aiohttp", "boto3", "click", "django", "fastapi", "flask", "freezegun", "httpx", "hypothesis", "jinja2",
    "lxml", "matplotlib", "mock", "numpy", "pandas", "psycopg2", "pydantic", "pygame", "pytz", "redis", "requests",
    "rich", "scipy", "six", "sqlalchemy", "sympy", "torch", "tqdm", "typer", "typing_extensions",
})  # fmt: skip
_MANIFEST = re.compile(r"requirements[^/]*\.txt|requirements/[^/]*\.txt|pyproject\.toml|setup\.cfg")
_MODULE_NOT_FOUND = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")


def refine_finding(finding: Finding, base: Tree, candidate: Tree) -> Finding:
    """Return the finding, with a hint if a package is missing.

    Its kind becomes "dependency" only if the base already imported the package. An import that the candidate added is
    the author's to fix.
    """
    if plugin_finding := diagnose_missing_plugin(finding, base, candidate):
        return plugin_finding
    missing = _MODULE_NOT_FOUND.match(finding.message)
    if not missing or modules.is_local(candidate, missing[1]):
        return finding
    import_name, importer = missing[1].partition(".")[0], finding.file or ""
    if not is_third_party(base, import_name):
        return finding
    package = _PACKAGE_BY_IMPORT.get(import_name, import_name)
    if any(
        module.partition(".")[0] == import_name for module, _ in modules.iter_imports(base.text(importer), importer)
    ):
        return replace(
            finding,
            kind="dependency",
            hint=f"The package {package} is not installed. List it in requirements.txt or pyproject.toml.",
        )
    return replace(
        finding,
        hint=f"The package {package} is not installed. Use the standard library, or list it in requirements.txt.",
    )


@cache_per_tree
def is_third_party(tree: Tree, module: str) -> bool:
    """Return whether a module comes from a package that the project declares, or from a well-known one."""
    import_name = module.partition(".")[0]
    if modules.is_local(tree, import_name):
        return False
    listed = re.compile(rf"""(?:^\s*|[\[,]\s*)["']?{import_name.replace("_", "[-_.]")}(?![\w.-]| = ")""", re.M | re.I)
    declared = any(listed.search(tree.text(path)) for path in tree if _MANIFEST.fullmatch(path))
    return declared or import_name in _WELL_KNOWN or import_name.startswith("pytest_")


def diagnose_missing_plugin(finding: Finding, base: Tree, candidate: Tree) -> Finding | None:
    """Return the finding as a dependency problem if pytest lacks a plugin or is too old, and otherwise None."""
    usage_error = finding.detail if finding.message.startswith("it exited with code 4") else ""
    if too_old := _PYTEST_TOO_OLD.search(usage_error):
        message = f"The project's settings need a newer pytest: {too_old[0]}"
        return replace(
            finding, kind="dependency", message=message, hint=f"List pytest>={too_old[1]} in {_WHERE_TO_DECLARE}."
        )
    if startup_error := _STARTUP_ERROR.search(usage_error):
        if startup_error[1] and modules.is_local(base, startup_error[1]):
            return None
        plugins = (
            _PLUGIN_BY_OPTION[word] for word in re.split(r"[\s=]+", startup_error[0]) if word in _PLUGIN_BY_OPTION
        )
        message = f"pytest cannot start with the project's settings: {startup_error[0]}"
        return replace(finding, kind="dependency", message=message, hint=_missing_plugin_hint(next(plugins, "it")))
    plugin = next((plugin for words, plugin in _PLUGIN_BY_ERROR.items() if words in finding.message), None)
    path = (finding.test or "").partition("::")[0]
    is_user_test = path in base and base[path] == candidate.get(path) and MODEL_TESTS_HEADER not in base.text(path)
    if plugin and is_user_test:
        return replace(finding, kind="dependency", hint=_missing_plugin_hint(plugin))
    return None


def _missing_plugin_hint(plugin: str) -> str:
    return f"A pytest plugin is missing. List {plugin} in {_WHERE_TO_DECLARE}."
