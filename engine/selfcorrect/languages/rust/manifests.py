"""Reads the layout of a Cargo project from its manifests: workspaces, packages and targets.

Cargo resolves and builds. This module answers only what must be known without it, such as which files are tests.
"""

import posixpath
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from selfcorrect.core.tree import Tree, cache_per_tree, is_inside, parent_folders

MANIFEST = "Cargo.toml"
LOCK = "Cargo.lock"
CONFIG_FILES = (".cargo/config", ".cargo/config.toml")
TOOLCHAIN_FILES = ("rust-toolchain", "rust-toolchain.toml")
TARGET_FOLDERS = {"bin": "src/bin", "test": "tests", "example": "examples", "bench": "benches"}

Table = Mapping[str, Any]

_DEPENDENCY_TABLE = re.compile(r"(?:(?:dev|build)[-_])?dependencies")


@dataclass(frozen=True)
class Target:
    """One crate that a package builds."""

    kind: str
    """One of lib, bin, test, example and bench."""
    name: str
    path: str
    """Its root source file."""
    package: str
    """The folder of its manifest."""
    is_tested: bool
    """Whether `cargo test` always runs it."""
    has_harness: bool
    has_doctests: bool
    required_features: tuple[str, ...]

    @property
    def selector(self) -> tuple[str, ...]:
        """The options that make cargo choose this target."""
        return ("--lib",) if self.kind == "lib" else (f"--{self.kind}", self.name)


def join(folder: str, path: str) -> str:
    """Return a normalised path, where "" is the top."""
    joined = posixpath.normpath(posixpath.join(folder, path))
    return "" if joined == "." else joined


@cache_per_tree
def read_toml(tree: Tree, path: str) -> Table:
    """Return a TOML file's content. It is empty if the file is missing or malformed: cargo reports the error."""
    try:
        return tomllib.loads(tree.text(path))
    except (ValueError, RecursionError):
        return {}


def read_manifest(tree: Tree, folder: str) -> Table:
    """Return the content of the manifest in a folder."""
    return read_toml(tree, join(folder, MANIFEST))


def table(parent: object, *keys: str) -> Table:
    """Return the nested table at `keys`, or an empty one."""
    for key in keys:
        parent = parent.get(key) if isinstance(parent, Mapping) else None
    return parent if isinstance(parent, Mapping) else {}


def tables(value: object) -> list[Table]:
    """Return the tables in an array."""
    return [item for item in value if isinstance(item, Mapping)] if isinstance(value, list) else []


def strings(value: object) -> list[str]:
    """Return the strings in an array."""
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


@cache_per_tree
def manifest_folders(tree: Tree) -> tuple[str, ...]:
    """Return every folder that has a manifest."""
    return tuple(sorted(folder for folder, _, name in (path.rpartition("/") for path in tree) if name == MANIFEST))


def package_of(tree: Tree, path: str) -> str | None:
    """Return the nearest folder above a file that has a manifest."""
    return next((folder for folder in reversed(["", *parent_folders(path)]) if join(folder, MANIFEST) in tree), None)


def dependencies(manifest: Table) -> Iterator[object]:
    """Yield the declaration of each dependency and patch in a manifest."""
    for scope in (manifest, table(manifest, "workspace"), *table(manifest, "target").values()):
        for key in filter(_DEPENDENCY_TABLE.fullmatch, table(scope)):
            yield from table(scope, key).values()
    for patches in (*table(manifest, "patch").values(), table(manifest, "replace")):
        yield from table(patches).values()


def path_dependencies(tree: Tree, folder: str) -> list[str]:
    """Return the folders of the project's own packages that a manifest depends on."""
    paths = (table(declaration).get("path") for declaration in dependencies(read_manifest(tree, folder)))
    folders = (join(folder, path) for path in paths if isinstance(path, str))
    return [other for other in folders if join(other, MANIFEST) in tree]


@cache_per_tree
def workspace_members(tree: Tree, root: str = "") -> tuple[str, ...]:
    """Return the folders of the packages that `cargo test --workspace` tests in `root`, starting with `root`."""
    manifest = read_manifest(tree, root)
    if not manifest:  # cargo accepts newer TOML than tomllib does
        return tuple(folder for folder in manifest_folders(tree) if is_inside(f"{folder}/", root))
    if "workspace" not in manifest:
        return (root,)
    listed, excluded = (
        [join(root, entry) for entry in strings(table(manifest, "workspace").get(key))]
        for key in ("members", "exclude")
    )

    def is_excluded(folder: str) -> bool:
        return folder not in listed and any(is_inside(f"{folder}/", each) for each in excluded)

    matching = (folder for folder in manifest_folders(tree) if any(_matches(folder, glob) for glob in listed))
    members = list(dict.fromkeys([root, *(folder for folder in matching if not is_excluded(folder))]))
    for member in members:  # the list grows: a path dependency inside the workspace is a member
        for folder in path_dependencies(tree, member):
            if folder not in members and is_inside(folder, root) and not is_excluded(folder):
                members.append(folder)
    return tuple(members)


def workspace_root(tree: Tree, folder: str) -> str:
    """Return the root of the workspace that a package belongs to, or else the package's own folder."""
    if "workspace" in read_manifest(tree, folder):
        return folder
    roots = (root for root in reversed(manifest_folders(tree)) if root != folder)
    return next((root for root in roots if folder in workspace_members(tree, root)), folder)


def component_roots(project: Tree) -> list[str]:
    """Return the root of each workspace, and the folder of each package that is in none."""
    return [folder for folder in manifest_folders(project) if workspace_root(project, folder) == folder]


def workspace_targets(tree: Tree) -> list[Target]:
    """Return the targets of the workspace at the top of the tree."""
    return [target for member in workspace_members(tree) for target in package_targets(tree, member)]


@cache_per_tree
def package_targets(tree: Tree, folder: str) -> tuple[Target, ...]:
    """Return a package's targets whose root file exists, the library first."""
    manifest = read_manifest(tree, folder)
    if manifest and "package" not in manifest:
        return ()
    package = table(manifest, "package")
    own_name = package_name(tree, folder)
    entries = [("lib", {"name": own_name, "path": "src/lib.rs", **table(manifest, "lib")})]
    for kind in TARGET_FOLDERS:
        found = _discover_targets(tree, folder, kind, own_name)
        declared = [{"path": found.get(str(entry.get("name")), ""), **entry} for entry in tables(manifest.get(kind))]
        entries += ((kind, entry) for entry in declared)
        if package.get("autobenches" if kind == "bench" else f"auto{kind}s", True):
            taken = {posixpath.normpath(str(entry.get(key))) for entry in declared for key in ("name", "path")}
            entries += (
                (kind, {"name": name, "path": path}) for name, path in found.items() if not {name, path} & taken
            )
    targets = (_target(kind, entry, folder) for kind, entry in entries)
    return tuple(target for target in targets if target.path in tree)


def package_name(tree: Tree, folder: str) -> str:
    """Return the name of the package in a folder."""
    return str(table(read_manifest(tree, folder), "package").get("name", ""))


def build_script(tree: Tree, folder: str) -> str | None:
    """Return the path of a package's build script, if it has one."""
    build = table(read_manifest(tree, folder), "package").get("build")
    path = join(folder, build if isinstance(build, str) else "build.rs")
    return path if path in tree else None


def library_name(tree: Tree, folder: str) -> str:
    """Return the name by which other crates refer to a package's library, which need not exist yet."""
    manifest = read_manifest(tree, folder)
    return str(table(manifest, "lib").get("name") or table(manifest, "package").get("name", "")).replace("-", "_")


def _discover_targets(tree: Tree, folder: str, kind: str, package_name: str) -> dict[str, str]:
    """Map the names of the targets that cargo finds by their place to their paths in the package."""
    found = {package_name: "src/main.rs"} if kind == "bin" else {}
    for path in tree.subtree(join(folder, TARGET_FOLDERS[kind])):
        if match := re.fullmatch(r"([^/.][^/]*)(?:/main)?\.rs", path):
            found[match[1]] = f"{TARGET_FOLDERS[kind]}/{path}"
    return found


def _target(kind: str, entry: Table, folder: str) -> Target:
    crate_types = strings(entry.get("crate-type")) or ["lib"]
    is_linkable = not {"lib", "rlib", "proc-macro"}.isdisjoint(crate_types)
    return Target(
        kind=kind,
        name=str(entry.get("name", "")),
        path=join(folder, str(entry["path"])),
        package=folder,
        is_tested=bool(entry.get("test", kind in ("lib", "bin", "test"))) and not entry.get("required-features"),
        has_harness=bool(entry.get("harness", True)),
        has_doctests=kind == "lib" and is_linkable and bool(entry.get("doctest", True)),
        required_features=tuple(strings(entry.get("required-features"))),
    )


def _matches(folder: str, glob: str) -> bool:
    return ("**" in glob or folder.count("/") == glob.count("/")) and fnmatchcase(folder, glob)
