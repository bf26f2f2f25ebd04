"""A venv for a Python project.

A Python that the project's `requires-python` admits.
"""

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
SUPPORTED_MINOR_VERSIONS = (
    RUNNER_MINOR_VERSION,
    12,
    11,
    14,
    10,
    9,
)  # the runner itself needs 3.11, so older ones have no warm jobs
LATEST_PATCH = 99


def choose_interpreter(wanted: str, request: EnvironmentRequest) -> tuple[Environment, str]:
    """The base, and the command that starts the Python in it."""
    if request.image:
        return Environment(request.image), "python3"
    with manifest_errors("requires-python"):
        admitted = SpecifierSet(wanted, prereleases=True)
    if request.sandbox == "docker":
        return _choose_image(admitted)
    if admitted.contains(platform.python_version().rstrip("+")):
        return Environment(), PYTHON
    for name in (f"python3.{minor}" for minor in SUPPORTED_MINOR_VERSIONS):
        if (program := find_program(name)) and admitted.contains(program.version):
            return Environment(programs=(name,)), name
    raise DependencyError(
        f"The project needs Python {admitted}, and this machine has none: install one, or use Docker."
    )


def _choose_image(admitted: SpecifierSet) -> tuple[Environment, str]:
    if admitted.contains(f"3.{RUNNER_MINOR_VERSION}.{LATEST_PATCH}"):
        return Environment(), PYTHON
    series = [f"3.{minor}" for minor in SUPPORTED_MINOR_VERSIONS if admitted.contains(f"3.{minor}.{LATEST_PATCH}")]
    patches = (f"3.{minor}.{patch}" for minor in SUPPORTED_MINOR_VERSIONS for patch in reversed(range(LATEST_PATCH)))
    if version := series[0] if series else next(filter(admitted.contains, patches), None):
        return Environment(f"python:{version}-slim"), "python3"
    raise DependencyError(
        f"The project needs Python {admitted}, and 3.{min(SUPPORTED_MINOR_VERSIONS)} to 3.{max(SUPPORTED_MINOR_VERSIONS)} are known: name one with --image."
    )


_PREINSTALLED_PYTEST_RANGE = ("8.4", "9.99")  # the oldest and the newest that a sandbox may have of its own


def build_python_environment(tree: Tree, request: EnvironmentRequest) -> Environment:
    """Raises `DependencyError`. It installs what manifests name, and never looks at imports."""
    selection = RequirementSelection.from_tree(tree, request)
    enforce_package_policy(selection.new_packages(), request, canonicalize_name)
    declared, trusted = selection.manifest, selection.trusted
    base, python = choose_interpreter(declared.requires_python, request)
    environment = replace(base, site=editable_install.editable_install_files(tree, declared, trusted))
    needs = {need for need in selection.requirements if not need.is_path}
    pinned = [pin for pin in (*declared.locked, *declared.constraints) if pin.name == "pytest"]
    if (
        base == Environment()
        and all(map(_is_preinstalled_pytest, (*needs, *pinned)))
        and not editable_install.trusted_pytest_plugins(declared, trusted)
    ):
        return environment
    if not any(need.name == "pytest" and not need.marker for need in needs):
        needs.add(PythonRequirement("pytest"))
    names = {need.name for need in needs}
    if "django" in names and django.DJANGO_PYTEST_PLUGIN not in names and django.find_django_settings(tree):
        needs.add(PythonRequirement(django.DJANGO_PYTEST_PLUGIN))
    return replace(environment, install=pip.plan_pip_install(selection, needs, python, request))


def find_new_python_packages(tree: Tree, request: EnvironmentRequest) -> list[NewPackage]:
    return RequirementSelection.from_tree(tree, request).new_packages()


def python_install_notices(tree: Tree, request: EnvironmentRequest) -> list[str]:
    selection = RequirementSelection.from_tree(tree, request)
    paths = sorted(need for need in selection.requirements if need.is_path)
    lines = [f"{need} ({need.file}) is left out: only packages from an index or a URL are installed." for need in paths]
    if selection.requirements and not is_http_url(dict(request.indexes.pip).get("index-url", "https:")):
        lines.append("pip's index-url is a folder, which the sandbox cannot see: the default index is used instead.")
    return [*dict.fromkeys(selection.manifest.notices + lines)]


def _is_preinstalled_pytest(need: PythonRequirement) -> bool:
    is_plain = need.name == "pytest" and not (need.url or need.extras or need.hashes)
    return is_plain and all(map(SpecifierSet(need.specifier).contains, _PREINSTALLED_PYTEST_RANGE))
