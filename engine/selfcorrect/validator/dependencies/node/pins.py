"""The versions that pnpm's and Yarn's locks give a project's direct dependencies. npm reads neither."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from selfcorrect.core.tree import Tree, per_tree

LOCKS = ("pnpm-lock.yaml", "yarn.lock")

_SECTIONS = ("dependencies", "devDependencies", "optionalDependencies")
# A plain version only, so that a lock cannot send the install anywhere but to the registry.
_VERSION = r"(\d+\.\d+\.\d+(?:-[\w.-]+)?)"
_PNPM = re.compile(rf"^ +'?([^\s']+)'?:\n +specifier: '?(.+?)'?\n +version: {_VERSION}(?:\(|$)", re.M)
_YARN = re.compile(rf'^(\S.*):\n +version:? "?{_VERSION}"?$', re.M)


def pinned(package: Mapping[str, Any], tree: Tree) -> dict[str, Any]:
    """A range that the lock was not made for stays as it is. So does one that an override must repeat."""
    versions, overridden = _versions(tree), package.get("overrides", {})

    def pin(name: str, spec: str) -> str:
        return spec if name in overridden or ":" in spec or "/" in spec else versions.get((name, spec), spec)

    sections = (key for key in _SECTIONS if key in package)
    return {**package, **{key: {name: pin(name, spec) for name, spec in package[key].items()} for key in sections}}


@per_tree
def _versions(tree: Tree) -> dict[tuple[str, str], str]:
    pnpm, yarn = map(tree.text, LOCKS)
    return dict(_yarn(yarn)) | {(name, spec): version for name, spec, version in _PNPM.findall(pnpm)}


def _yarn(text: str) -> Iterator[tuple[tuple[str, str], str]]:
    for heading, version in _YARN.findall(text):
        for wanted in heading.replace('"', "").split(", "):
            name, _, spec = wanted[1:].partition("@")
            yield (wanted[:1] + name, spec.removeprefix("npm:")), version
