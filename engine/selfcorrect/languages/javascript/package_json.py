"""package.json, however it is malformed."""

import json
from typing import Any

from selfcorrect.core.tree import Tree

PACKAGE_JSON = "package.json"


def read_package_json(tree: Tree, path: str = PACKAGE_JSON) -> dict[str, Any]:
    try:
        content = json.loads(tree.text(path))
    except (ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def read_section(tree: Tree, key: str) -> dict[str, str]:
    found = read_package_json(tree).get(key)
    return {name: value for name, value in found.items() if isinstance(value, str)} if isinstance(found, dict) else {}


def declared_packages(tree: Tree) -> set[str]:
    return {name for kind in ("d", "devD", "peerD", "optionalD") for name in read_section(tree, f"{kind}ependencies")}
