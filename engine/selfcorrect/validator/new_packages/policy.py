"""The policy behind the setting `new_packages`: which of the packages that a change adds are allowed."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib import resources
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from selfcorrect.config.schema import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.dependencies.entries import NPM_ECOSYSTEM, PYTHON_ECOSYSTEM, DependencyEntry
from selfcorrect.dependencies.environment import not_allowed_message, not_from_index_message
from selfcorrect.languages.package_inventory import list_dependencies
from selfcorrect.validator.new_packages.requested import find_requested_packages

_MAX_FINDINGS = 10


def find_added_packages(base: Tree, tree: Tree) -> tuple[str, ...]:
    """Return the packages that `tree` lists and `base` does not, leaving out indirect dependencies in lock files."""
    changed, existing = _changed_entries(base, tree), {entry.identity for entry in list_dependencies(base)}
    indirect = _locked_dependencies(
        [entry for entry in changed if not entry.locked or entry.identity in existing], changed
    )
    new = (entry for entry in changed if entry.identity not in existing and entry not in indirect)
    return tuple(sorted({entry.label for entry in new if entry.kind == "package"}))


@dataclass(frozen=True)
class NewPackagePolicy:
    """Decides whether the dependencies that a tree adds to `base` are allowed."""

    base: Tree
    settings: Settings
    request: str
    """The user's prompt. It must not contain text that an author wrote."""
    trusts_locks: bool
    """Whether the author can run a package manager. If it cannot, its changes to lock files are invented."""

    def find_rejections(self, tree: Tree, ask: Callable[[DependencyEntry], bool] = lambda _: False) -> list[Finding]:
        """Return a finding for each dependency that forbids installing or writing `tree`.

        Args:
            ask: Asks the user whether to allow a package that is not well known.
        """
        changed = _changed_entries(self.base, tree)
        if addresses := [entry for entry in changed if _is_never_allowed(entry)]:
            return self._findings(addresses)
        if self.settings.new_packages == "allow":
            return []
        allowed = self._allowed_entries(changed, tree)
        # Direct dependencies come first, since allowing one settles the lock entries that it needs.
        pending = sorted(changed, key=lambda entry: entry.locked)
        while True:
            allowed = self._with_dependencies(allowed, changed)
            pending = [entry for entry in pending if entry not in allowed]
            if not (pending and self._allows_known and ask(pending[0])):
                return self._findings(pending)
            allowed |= {entry for entry in pending if entry.identity == pending[0].identity}

    @property
    def _patterns(self) -> tuple[str, ...]:
        setting = self.settings.new_packages
        return () if isinstance(setting, str) else setting

    @property
    def _allows_known(self) -> bool:
        return self.settings.new_packages == "known" or "known" in self._patterns

    def _allowed_entries(self, changed: list[DependencyEntry], tree: Tree) -> set[DependencyEntry]:
        before = list_dependencies(self.base)
        existing = {entry.identity for entry in before}
        locked = {entry.identity for entry in before if entry.locked}
        with_hosts = {entry.ecosystem for entry in before if entry.kind == "host"}
        configured = {
            "pytest",
            *(canonicalize_name(re.split(r"(?<=.)[@\[<>=!~ ]", text)[0]) for text in self.settings.packages),
        }
        requested = find_requested_packages(self.request) - _module_names(self.base) if changed else set()

        def is_allowed(entry: DependencyEntry) -> bool:
            name = canonicalize_name(entry.name)
            if any(fnmatchcase(entry.setting_name, _normalized(pattern, entry)) for pattern in self._patterns):
                return True
            if entry.kind == "host":  # if the base names no host, a new one is assumed to be the default index
                return self.trusts_locks and entry.ecosystem not in with_hosts
            if entry.kind == "unreadable":  # a file without new words cannot name a new package
                return _words(tree, entry.file) <= _words(self.base, entry.file) and tree.is_text(entry.file)
            if name in configured and (entry.ecosystem == PYTHON_ECOSYSTEM or name != "pytest"):
                return True
            if not self._allows_known:
                return entry.identity in locked and not entry.locked  # the lock still decides the version
            was_unreadable = ("", "unreadable", entry.file) in existing and name in _words(self.base, entry.file)
            return (
                entry.identity in existing
                or was_unreadable
                or name in requested
                or entry.name in well_known_packages(entry.ecosystem)
            )

        return set(filter(is_allowed, changed))

    def _with_dependencies(self, allowed: set[DependencyEntry], changed: list[DependencyEntry]) -> set[DependencyEntry]:
        return allowed | _locked_dependencies(allowed, changed) if self.trusts_locks and self._allows_known else allowed

    def _findings(self, entries: Iterable[DependencyEntry]) -> list[Finding]:
        distinct: dict[object, DependencyEntry] = {}
        for entry in entries:
            distinct.setdefault(entry.identity, entry)
        first = list(distinct.values())[:_MAX_FINDINGS]
        return [Finding("dependency", self._rejection_reason(entry), file=entry.file) for entry in first]

    def _rejection_reason(self, entry: DependencyEntry) -> str:
        subject, name = f"{entry.label} ({entry.file})", entry.setting_name
        if _is_never_allowed(entry):
            return not_from_index_message(subject)
        if entry.kind == "unreadable":
            return f"{entry.file} cannot be read, so its packages cannot be checked: correct it."
        if not self._allows_known:
            return not_allowed_message(subject, name)
        if entry.kind == "package":
            problem = "is neither a well-known package nor one that the request names"
        else:
            problem = "is a new place to download packages from"
        return f"{subject} {problem}: do without it. The user can allow it with --new-packages 'known,{name}'."


@cache
def well_known_packages(ecosystem: str) -> frozenset[str]:
    """Return the bundled list of well-known packages for an ecosystem. Only Python and npm have one."""
    if ecosystem not in (PYTHON_ECOSYSTEM, NPM_ECOSYSTEM):
        return frozenset()
    text = resources.files(__package__).joinpath(f"well_known_{ecosystem}.txt").read_text(encoding="utf-8")
    return frozenset(line for line in text.splitlines() if line and not line.startswith("#"))


def _changed_entries(base: Tree, tree: Tree) -> list[DependencyEntry]:
    before = set(list_dependencies(base))
    return [entry for entry in list_dependencies(tree) if entry not in before]


def _locked_dependencies(roots: Iterable[DependencyEntry], changed: list[DependencyEntry]) -> set[DependencyEntry]:
    """Return the lock entries that `roots` need, directly or not.

    Only changed entries are followed: a release that was already locked cannot have gained a dependency.
    """
    by_name: dict[tuple[str, str], list[DependencyEntry]] = {}
    for entry in changed:
        by_name.setdefault((entry.ecosystem, entry.name), []).append(entry)
    pending = [(root.ecosystem, root.name) for root in roots]
    visited, needed = set(pending), set()
    for key in pending:  # the list grows during the loop
        for dependency in {(key[0], name) for entry in by_name.get(key, ()) for name in entry.requires}:
            needed.add(dependency)
            # A package that a manifest lists must be allowed by itself, even if another package needs it.
            if dependency not in visited and all(entry.locked for entry in by_name.get(dependency, ())):
                visited.add(dependency)
                pending.append(dependency)
    groups = (by_name.get(key, []) for key in needed)
    return {entry for group in groups if all(entry.locked for entry in group) for entry in group}


def _is_never_allowed(entry: DependencyEntry) -> bool:
    """Return whether an entry is a URL or path that the installers always refuse.

    The user may still allow one that is in a lock file or a script.
    """
    return entry.kind == "address" and entry.ecosystem in (PYTHON_ECOSYSTEM, NPM_ECOSYSTEM) and not entry.locked


def _normalized(pattern: str, entry: DependencyEntry) -> str:
    return canonicalize_name(pattern) if (entry.ecosystem, entry.kind) == (PYTHON_ECOSYSTEM, "package") else pattern


def _module_names(tree: Tree) -> set[str]:
    """Return the project's top-level modules. A request that mentions one does not mean the package of that name."""
    names: set[str] = set()
    for path in map(PurePosixPath, tree):
        if path.suffix not in (".py", ".js", ".ts", ".mjs", ".cjs"):
            continue
        parts = path.with_suffix("").parts
        if path.parts[0] in ("src", "lib", "packages"):
            parts = parts[1:]
        if parts:
            names.add(canonicalize_name(parts[0]))
    return names


def _words(tree: Tree, path: str) -> set[str]:
    return {canonicalize_name(word) for word in re.findall(r"[@\w][\w./-]*", tree.text(path))}
