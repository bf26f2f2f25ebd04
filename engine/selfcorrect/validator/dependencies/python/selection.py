"""Which of all that is declared gets installed, and which of that is new."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from selfcorrect.core.tree import Tree

from ..request import DependencyError, NewPackage, Request
from ..sources import without_login
from . import pyproject, requirements, setuptools, tox
from .declared import SELF, Declared, Need, parse_need

SETTING = "the setting packages"
_FOR_TESTS = ("test", "tests", "testing")


@dataclass(frozen=True)
class Selection:
    declared: Declared
    trusted: Declared
    needs: frozenset[Need]
    new: frozenset[Need]
    """Among the needs, the constraints and the lock."""

    @classmethod
    def of(cls, tree: Tree, request: Request) -> "Selection":
        declared = _declared(tree)
        try:
            trusted = _declared(request.trusted)
        except DependencyError:  # the candidate may be the one that mends it
            trusted = Declared()
        own = {parse_need(text, SETTING) for text in request.packages}
        needs = _chosen(declared, request)
        known = {_unconditional(need) for need in trusted.everything() | own}
        known.add(Need("pytest"))  # it is installed in any case
        locked = {pin.name for pin in trusted.locked} & {pin.name for pin in declared.locked}

        def is_new(need: Need) -> bool:
            # The lock decides the version, so a package that it already had may be named in any way.
            settled = need in needs and need.name in locked and not (need.url or need.extras or need.hashes)
            return not settled and _unconditional(need) not in known

        pins = {*declared.constraints, *declared.locked}
        new = {*filter(is_new, needs), *(pin for pin in pins if _unconditional(pin) not in known)}
        return cls(declared, trusted, frozenset(needs | own), frozenset(new))

    def new_packages(self) -> list[NewPackage]:
        found = {NewPackage(need.name, str(need), need.file, from_index=not need.url) for need in self.new}
        known = {(option, value) for option, value, _ in self.trusted.indexes}
        for option, value, file in self.declared.indexes:
            if (option, value) not in known:
                found.add(NewPackage("", f"--{option} {without_login(value)}", file, from_index=False))
        return sorted(found)


def _declared(tree: Tree) -> Declared:
    declared = Declared()
    for manifest in (requirements, setuptools, pyproject, tox):  # a later one has the last word on name and version
        manifest.read(tree, declared)
    return declared


def _unconditional(need: Need) -> Need:
    return replace(need, marker="")


def _chosen(declared: Declared, request: Request) -> set[Need]:
    has_tests = any(name in _FOR_TESTS for name in (*declared.extras, *declared.groups))
    # A `dev` extra beside a `test` one tends to hold all else that a maintainer uses. uv installs a `dev` group.
    extras = _pick("extra", declared.extras, request.extras, _FOR_TESTS if has_tests else ("dev", "develop"))
    groups = _pick("group", declared.groups, request.groups, (*_FOR_TESTS, "dev"))
    pending = [*declared.needs, Need(SELF, extras), *(need for name in groups for need in declared.groups[name])]
    itself = (SELF, canonicalize_name(declared.name) or SELF)
    chosen, opened = set(), set()
    for need in pending:  # it grows as extras refer to others
        if need.name not in itself:
            chosen.add(need)
            continue
        for extra in need.extras:
            if (extra, need.marker) not in opened and len(need.marker) < 500:  # a cycle would lengthen it for ever
                opened.add((extra, need.marker))
                pending += [_only_if(need.marker, inner) for inner in declared.extras.get(extra, ())]
    return chosen


def _only_if(marker: str, need: Need) -> Need:
    both = f"({marker}) and ({need.marker})" if marker and need.marker not in marker else marker or need.marker
    return replace(need, marker=both)


def _pick(what: str, offered: Iterable[str], asked: tuple[str, ...] | None, usual: tuple[str, ...]) -> tuple[str, ...]:
    if asked is None:
        return tuple(name for name in offered if name in usual)
    names = tuple(map(canonicalize_name, asked))
    if absent := [name for name in names if name not in offered]:
        choices = ", ".join(sorted(offered)) or "none"
        raise DependencyError(
            f"The project has no {what} {absent[0]!r} (it has {choices}): correct the setting {what}s."
        )
    return names
