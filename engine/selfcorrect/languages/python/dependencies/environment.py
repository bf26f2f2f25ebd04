"""Chooses the Python interpreter and the packages of the environment that a project's checks run in."""

import platform
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from selfcorrect.core.tree import Tree
from selfcorrect.dependencies.environment import (
    DependencyError,
    EnvironmentRequest,
    NewPackage,
    enforce_package_policy,
    manifest_errors,
)
from selfcorrect.dependencies.indexes import is_http_url
from selfcorrect.languages.python.dependencies import django, editable_install, pip
from selfcorrect.languages.python.dependencies.requirements import PythonRequirement
from selfcorrect.languages.python.dependencies.selection import RequirementSelection
from selfcorrect_sandboxes import PYTHON, Environment, find_program

RUNNER_MINOR_VERSION = 13  # the minor version in Dockerfile.runner
# In order of preference. The runner itself needs 3.11, so older versions have no warm jobs.
SUPPORTED_MINOR_VERSIONS = (RUNNER_MINOR_VERSION, 12, 11, 14, 10, 9)
LATEST_PATCH = 99  # stands for the newest patch release of any minor version

_PREINSTALLED_PYTEST_RANGE = ("8.4", "9.99")  # the oldest and the newest that a sandbox may have of its own


def build_python_environment(tree: Tree, request: EnvironmentRequest) -> Environment:
    """Return the environment for a project's checks, with the packages that its manifests name. Imports are not read.

    Raises:
        DependencyError: A manifest is invalid, a new package is not allowed, or no suitable Python exists.
    """
    selection = RequirementSelection.from_tree(tree, request)
    enforce_package_policy(selection.new_packages(), request, canonicalize_name)
    declared, trusted = selection.manifest, selection.trusted
    base, python = choose_interpreter(declared.requires_python, request)
    environment = replace(base, site=editable_install.editable_install_files(tree, declared, trusted))
    requirements = {requirement for requirement in selection.requirements if not requirement.is_path}
    pinned = [pin for pin in (*declared.locked, *declared.constraints) if pin.name == "pytest"]
    if (
        base == Environment()
        and all(map(_is_preinstalled_pytest, (*requirements, *pinned)))
        and not editable_install.trusted_pytest_plugins(declared, trusted)
    ):
        return environment
    if not any(requirement.name == "pytest" and not requirement.marker for requirement in requirements):
        requirements.add(PythonRequirement("pytest"))
    names = {requirement.name for requirement in requirements}
    if "django" in names and django.DJANGO_PYTEST_PLUGIN not in names and django.find_django_settings(tree):
        requirements.add(PythonRequirement(django.DJANGO_PYTEST_PLUGIN))
    return replace(environment, install=pip.plan_pip_install(selection, requirements, python, request))


def find_new_python_packages(tree: Tree, request: EnvironmentRequest) -> list[NewPackage]:
    """Return the packages and indexes that `tree` declares and the trusted version of the project does not."""
    return RequirementSelection.from_tree(tree, request).new_packages()


def python_install_notices(tree: Tree, request: EnvironmentRequest) -> list[str]:
    """Return messages for the user about the parts of the manifests and settings that the install ignores."""
    selection = RequirementSelection.from_tree(tree, request)
    paths = sorted(requirement for requirement in selection.requirements if requirement.is_path)
    lines = [
        f"{requirement} ({requirement.file}) is left out: only packages from an index or a URL are installed."
        for requirement in paths
    ]
    if selection.requirements and not is_http_url(dict(request.indexes.pip).get("index-url", "https:")):
        lines.append("pip's index-url is a folder, which the sandbox cannot see: the default index is used instead.")
    return [*dict.fromkeys(selection.manifest.notices + lines)]


def choose_interpreter(requires_python: str, request: EnvironmentRequest) -> tuple[Environment, str]:
    """Return a base environment whose Python satisfies `requires_python`, and the command that starts that Python."""
    if request.image:
        return Environment(request.image), "python3"
    with manifest_errors("requires-python"):
        allowed = SpecifierSet(requires_python, prereleases=True)
    if request.sandbox == "docker":
        return _choose_image(allowed)
    if allowed.contains(platform.python_version().rstrip("+")):
        return Environment(), PYTHON
    for name in (f"python3.{minor}" for minor in SUPPORTED_MINOR_VERSIONS):
        if (program := find_program(name)) and allowed.contains(program.version):
            return Environment(programs=(name,)), name
    raise DependencyError(f"The project needs Python {allowed}, and this machine has none: install one, or use Docker.")


def _choose_image(allowed: SpecifierSet) -> tuple[Environment, str]:
    if allowed.contains(f"3.{RUNNER_MINOR_VERSION}.{LATEST_PATCH}"):
        return Environment(), PYTHON
    series = [f"3.{minor}" for minor in SUPPORTED_MINOR_VERSIONS if allowed.contains(f"3.{minor}.{LATEST_PATCH}")]
    patches = (f"3.{minor}.{patch}" for minor in SUPPORTED_MINOR_VERSIONS for patch in reversed(range(LATEST_PATCH)))
    version = series[0] if series else next(filter(allowed.contains, patches), None)
    if version:
        return Environment(f"python:{version}-slim"), "python3"
    oldest, newest = min(SUPPORTED_MINOR_VERSIONS), max(SUPPORTED_MINOR_VERSIONS)
    raise DependencyError(
        f"The project needs Python {allowed}, and 3.{oldest} to 3.{newest} are known: name one with --image."
    )


def _is_preinstalled_pytest(requirement: PythonRequirement) -> bool:
    is_plain = requirement.name == "pytest" and not (requirement.url or requirement.extras or requirement.hashes)
    return is_plain and all(map(SpecifierSet(requirement.specifier).contains, _PREINSTALLED_PYTEST_RANGE))
