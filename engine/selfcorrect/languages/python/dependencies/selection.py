"""Selects the declared requirements to install, and finds which of them are new."""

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
    """The requirements to install for one version of a project."""

    manifest: PythonManifest
    trusted: PythonManifest
    """The manifest of the user's own version of the project."""
    requirements: frozenset[PythonRequirement]
    new: frozenset[PythonRequirement]
    """The requirements, constraints and locked versions that `trusted` does not have."""

    @classmethod
    def from_tree(cls, tree: Tree, request: EnvironmentRequest) -> "RequirementSelection":
        """Read the manifests of `tree`, and compare them with those of the request's trusted tree."""
        declared = _read_manifests(tree)
        try:
            trusted = _read_manifests(request.trusted)
        except DependencyError:  # the candidate may be the one that fixes the manifest
            trusted = PythonManifest()
        from_settings = {parse_requirement(text, PACKAGES_SETTING) for text in request.packages}
        selected = _select_requirements(declared, request)
        known = {_without_marker(requirement) for requirement in trusted.all_requirements() | from_settings}
        known.add(PythonRequirement("pytest"))  # it is installed in any case
        locked = {pin.name for pin in trusted.locked} & {pin.name for pin in declared.locked}

        def is_new(requirement: PythonRequirement) -> bool:
            # The lock decides the version, so a package that it already had may be named in any way.
            settled = (
                requirement in selected
                and requirement.name in locked
                and not (requirement.url or requirement.extras or requirement.hashes)
            )
            return not settled and _without_marker(requirement) not in known

        pins = {*declared.constraints, *declared.locked}
        new = {*filter(is_new, selected), *(pin for pin in pins if _without_marker(pin) not in known)}
        return cls(declared, trusted, frozenset(selected | from_settings), frozenset(new))

    def new_packages(self) -> list[NewPackage]:
        """Return the packages and the index options that the trusted manifests do not have."""
        packages = {
            NewPackage(requirement.name, str(requirement), requirement.file, from_index=not requirement.url)
            for requirement in self.new
        }
        known = {(option, value) for option, value, _ in self.trusted.indexes}
        for option, value, file in self.manifest.indexes:
            if (option, value) not in known:
                packages.add(NewPackage("", f"--{option} {strip_url_credentials(value)}", file, from_index=False))
        return sorted(packages)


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


def _without_marker(requirement: PythonRequirement) -> PythonRequirement:
    return replace(requirement, marker="")


def _select_requirements(declared: PythonManifest, request: EnvironmentRequest) -> set[PythonRequirement]:
    """Return the main requirements and those of the chosen extras and groups."""
    has_tests = any(name in _FOR_TESTS for name in (*declared.extras, *declared.groups))
    # A `dev` extra beside a `test` one tends to hold all else that a maintainer uses. uv installs a `dev` group.
    extras = _choose_names("extra", declared.extras, request.extras, _FOR_TESTS if has_tests else ("dev", "develop"))
    groups = _choose_names("group", declared.groups, request.groups, (*_FOR_TESTS, "dev"))
    pending = [
        *declared.requirements,
        PythonRequirement(PROJECT_ITSELF, extras),
        *(requirement for name in groups for requirement in declared.groups[name]),
    ]
    project_names = (PROJECT_ITSELF, canonicalize_name(declared.name) or PROJECT_ITSELF)
    chosen, expanded = set(), set()
    for requirement in pending:  # the list grows as extras refer to others
        if requirement.name not in project_names:
            chosen.add(requirement)
            continue
        for extra in requirement.extras:
            if (extra, requirement.marker) not in expanded and len(
                requirement.marker
            ) < 500:  # a cycle would lengthen it for ever
                expanded.add((extra, requirement.marker))
                pending += [_only_if(requirement.marker, inner) for inner in declared.extras.get(extra, ())]
    return chosen


def _only_if(marker: str, requirement: PythonRequirement) -> PythonRequirement:
    """Return the requirement, limited to where the environment marker `marker` also holds."""
    if not marker:
        return requirement
    if requirement.marker in marker:
        return replace(requirement, marker=marker)
    return replace(requirement, marker=f"({marker}) and ({requirement.marker})")


def _choose_names(
    kind: str, available: Iterable[str], requested: tuple[str, ...] | None, defaults: tuple[str, ...]
) -> tuple[str, ...]:
    """Return the extras or groups to install: those that the user requested, or else the available defaults."""
    if requested is None:
        return tuple(name for name in available if name in defaults)
    names = tuple(map(canonicalize_name, requested))
    if missing := [name for name in names if name not in available]:
        choices = ", ".join(sorted(available)) or "none"
        raise DependencyError(
            f"The project has no {kind} {missing[0]!r} (it has {choices}): correct the setting {kind}s."
        )
    return names
