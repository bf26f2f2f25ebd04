"""Which of all that is declared gets installed, and which of that is new."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from selfcorrect.core.tree import Tree
from selfcorrect.dependencies.environment import DependencyError, EnvironmentRequest, NewPackage
from selfcorrect.dependencies.indexes import strip_url_credentials
from selfcorrect.languages.python.dependencies import pyproject, requirements, setup_files
from selfcorrect.languages.python.dependencies.requirements import (
    PROJECT_ITSELF,
    PythonManifest,
    PythonRequirement,
    parse_requirement,
)

PACKAGES_SETTING = "the setting packages"
_FOR_TESTS = ("test", "tests", "testing")


@dataclass(frozen=True)
class RequirementSelection:
    manifest: PythonManifest
    trusted: PythonManifest
    requirements: frozenset[PythonRequirement]
    new: frozenset[PythonRequirement]
    """Among the needs, the constraints and the lock."""

    @classmethod
    def from_tree(cls, tree: Tree, request: EnvironmentRequest) -> "RequirementSelection":
        declared = _read_manifests(tree)
        try:
            trusted = _read_manifests(request.trusted)
        except DependencyError:  # the candidate may be the one that mends it
            trusted = PythonManifest()
        own = {parse_requirement(text, PACKAGES_SETTING) for text in request.packages}
        needs = _select_requirements(declared, request)
        known = {_unconditional(need) for need in trusted.all_requirements() | own}
        known.add(PythonRequirement("pytest"))  # it is installed in any case
        locked = {pin.name for pin in trusted.locked} & {pin.name for pin in declared.locked}

        def is_new(need: PythonRequirement) -> bool:
            # The lock decides the version, so a package that it already had may be named in any way.
            settled = need in needs and need.name in locked and not (need.url or need.extras or need.hashes)
            return not settled and _unconditional(need) not in known

        pins = {*declared.constraints, *declared.locked}
        new = {*filter(is_new, needs), *(pin for pin in pins if _unconditional(pin) not in known)}
        return cls(declared, trusted, frozenset(needs | own), frozenset(new))

    def new_packages(self) -> list[NewPackage]:
        found = {NewPackage(need.name, str(need), need.file, from_index=not need.url) for need in self.new}
        known = {(option, value) for option, value, _ in self.trusted.indexes}
        for option, value, file in self.manifest.indexes:
            if (option, value) not in known:
                found.add(NewPackage("", f"--{option} {strip_url_credentials(value)}", file, from_index=False))
        return sorted(found)


def _read_manifests(tree: Tree) -> PythonManifest:
    declared = PythonManifest()
    for read in (
        requirements.read_requirements_files,
        setup_files.read_setup_files,
        pyproject.read_pyproject,
        setup_files.read_tox_ini,
    ):
        read(tree, declared)
    return declared


def _unconditional(need: PythonRequirement) -> PythonRequirement:
    return replace(need, marker="")


def _select_requirements(declared: PythonManifest, request: EnvironmentRequest) -> set[PythonRequirement]:
    has_tests = any(name in _FOR_TESTS for name in (*declared.extras, *declared.groups))
    # A `dev` extra beside a `test` one tends to hold all else that a maintainer uses. uv installs a `dev` group.
    extras = _pick("extra", declared.extras, request.extras, _FOR_TESTS if has_tests else ("dev", "develop"))
    groups = _pick("group", declared.groups, request.groups, (*_FOR_TESTS, "dev"))
    pending = [
        *declared.requirements,
        PythonRequirement(PROJECT_ITSELF, extras),
        *(need for name in groups for need in declared.groups[name]),
    ]
    itself = (PROJECT_ITSELF, canonicalize_name(declared.name) or PROJECT_ITSELF)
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


def _only_if(marker: str, need: PythonRequirement) -> PythonRequirement:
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
