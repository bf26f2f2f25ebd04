"""Finds a workspace's patches, and checks those that a candidate gives to the package manager."""

import posixpath
import re

from selfcorrect.core.tree import Tree, is_inside
from selfcorrect.dependencies.environment import DependencyError
from selfcorrect.languages.javascript.dependencies.manifests import NpmManifests

# Each tool has a lenient parser of its own, so every line that one of them could take for a header is searched.
_HEADER = re.compile(r"^(?:diff|---|\+\+\+|rename|copy|(?:new|old)(?: file)? mode) .*", re.M)
_LEAVES_PACKAGE = re.compile(
    r"""(?<!\.)\.\.(?:["\s]|$) | \.\.[/\\] | node_modules  # a folder above, or a link to another package
    | \\[0-7]  # an escape, which could spell those
    | ^(?:---|\+\+\+)\ (?!\w/[^\s/]|/dev/null\s*$).{0,2}\s*/  # an absolute path, after a prefix such as a/ or without
    | ^(?:diff|rename|copy)\ (?:.*\s)?(?:\w/\s*)?/ | "(?:\w/\s*)?/
    | mode\s+0*12\d{4}  # a symbolic link""",
    re.X,
)


def is_patch(path: str) -> bool:
    """Return whether a file's name is that of a patch."""
    return path.endswith((".patch", ".diff"))


def find_named_patches(manifests: NpmManifests, mentions: str) -> dict[str, str]:
    """Return the patch files whose names occur in `mentions`. The package manager applies these itself."""
    if ".patch" not in mentions and ".diff" not in mentions:
        return {}
    tree = manifests.tree
    paths = (path for path in tree if is_patch(path) and is_inside(path, manifests.root))
    return {path: tree[path].data.decode(errors="replace") for path in paths if posixpath.basename(path) in mentions}


def find_patch_package_files(manifests: NpmManifests) -> dict[str, str]:
    """Return the files that patch-package applies."""
    folder, tree = manifests.path("patches"), manifests.tree
    return {path: tree.text(path) for path in tree if is_inside(path, folder) and path.endswith(".patch")}


def check_changed_patches(patches: dict[str, str], tree: Tree, trusted: Tree) -> None:
    """Refuse a candidate's patch that writes outside its package, where it could alter the running package manager.

    Raises:
        DependencyError: A patch that differs from the trusted one names such a file.
    """
    for path, text in patches.items():
        if tree[path] == trusted.get(path):
            continue
        text = text.replace("\ufeff", " ")  # JavaScript trims it like a space
        headers = (*_HEADER.findall(text), *_HEADER.findall(text.replace("\r", "\n")))
        if header := next(filter(_LEAVES_PACKAGE.search, headers), None):
            reason = f"{path} names a file outside its package, or a link ({header[:100]})"
            raise DependencyError(f"{reason}: patch only the package's own files.", path)
