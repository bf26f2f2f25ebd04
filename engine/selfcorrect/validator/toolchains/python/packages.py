"""Third-party packages: telling one that is missing from a mistake, or from a module that is yet to be written."""

import re
from dataclasses import replace

from selfcorrect.core.tree import Tree, per_tree
from selfcorrect.core.verdict import Finding
from selfcorrect.validator.toolchains.python import modules
from selfcorrect.validator.toolchains.python.plugins import blame_plugin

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


@per_tree
def is_third_party(tree: Tree, module: str) -> bool:
    top = module.partition(".")[0]
    if modules.is_local(tree, top):
        return False
    listed = re.compile(rf"""(?:^\s*|[\[,]\s*)["']?{top.replace("_", "[-_.]")}(?![\w.-]| = ")""", re.M | re.I)
    declared = any(listed.search(tree.text(path)) for path in tree if _MANIFEST.fullmatch(path))
    return declared or top in _WELL_KNOWN or top.startswith("pytest_")


def refine(finding: Finding, base: Tree, candidate: Tree) -> Finding:
    if for_plugin := blame_plugin(finding, base, candidate):
        return for_plugin
    if not (missing := _MISSING.match(finding.message)) or modules.is_local(candidate, missing[1]):
        return finding
    top, importer = missing[1].partition(".")[0], finding.file or ""
    if not is_third_party(base, top):
        return finding
    package = _RENAMED.get(top, top)
    if any(module.partition(".")[0] == top for module, _ in modules.imported(base.text(importer), importer)):
        return replace(
            finding,
            kind="dependency",
            hint=f"The package {package} is not installed. List it in requirements.txt or pyproject.toml.",
        )
    return replace(
        finding,
        hint=f"The package {package} is not installed. Use the standard library, or list it in requirements.txt.",
    )
