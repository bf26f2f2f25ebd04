"""Decides the interpreter, the install and the build that a Python component's checks need."""

import re
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from selfcorrect.core.secrets import register_index_urls
from selfcorrect.core.tree import Tree
from selfcorrect.dependencies.environment import (
    DefaultLimits,
    EnvironmentRequest,
    EnvironmentSpec,
    build_environment_spec,
    enforce_package_policy,
    manifest_errors,
)
from selfcorrect.dependencies.indexes import is_http_url
from selfcorrect.languages.python import test_discovery
from selfcorrect.languages.python.dependencies import build
from selfcorrect.languages.python.dependencies.changes import ManifestChanges
from selfcorrect.languages.python.dependencies.install_plan import NEEDS_BUILD_TOOLS, InstallPlanner
from selfcorrect.languages.python.dependencies.interpreter import Interpreter, choose_interpreter
from selfcorrect.languages.python.dependencies.requirements import PythonRequirement
from selfcorrect.languages.python.dependencies.selection import Selection, select_requirements, select_trusted
from selfcorrect_sandboxes import Environment
from selfcorrect_sandboxes.protocol import GIB

_LIMITS = DefaultLimits(timeout=120, memory=2 * GIB, disk=2 * GIB, processes=1024)
_PREINSTALLED_PYTEST_RANGE = ("8.4", "9.99")  # the oldest and the newest that a sandbox may have of its own
_RUNS_GIT = re.compile(rb"""[\[(]\s*f?["']git(?:["']\s*[,)]| (?:init|clone|add|commit|config|rev-parse))""")


def resolve_python_environment(project: Tree, request: EnvironmentRequest) -> EnvironmentSpec:
    """Return the environment of the component at `request.root`, with the packages that its manifests name.

    Raises:
        DependencyError: A manifest is invalid, a new package is not allowed, or no suitable Python exists.
    """
    selection = select_requirements(project, request)
    changes = ManifestChanges.between(selection, selection if project is request.trusted else select_trusted(request))
    register_index_urls(option.value for option in changes.trusted.options)
    built = build.projects_to_build(selection)
    new = changes.new_packages(request, [each for package in built for each in package.build_requirements])
    enforce_package_policy(new, request, canonicalize_name)
    requires_python = selection.main.requires_python or selection.workspace.requires_python
    interpreter = choose_interpreter(project, requires_python, request)
    site = build.site_files(selection, is_built=bool(built))
    notices = [*dict.fromkeys((*selection.notices, *interpreter.notices))]
    if interpreter.environment == Environment() and not built and _needs_only_pytest(selection):
        return build_environment_spec(Environment(site=site), new, notices)
    if not is_http_url(dict(request.indexes.pip).get("index-url", "https:")):
        notices.append("pip's index-url is a folder, which the sandbox cannot see: the default index is used instead.")
    project_build = build.plan_build(project, built, request) if built else None

    def spec_on(python: Interpreter) -> EnvironmentSpec:
        def fallback(output: str) -> EnvironmentSpec | None:
            is_worth_trying = python.full_image and re.search(NEEDS_BUILD_TOOLS, output)
            return spec_on(python.with_build_tools()) if is_worth_trying else None

        with manifest_errors(selection.main.path("pyproject.toml")):
            install = InstallPlanner(changes, built, request).plan(python)
        spec = build_environment_spec(replace(python.environment, install=install, site=site), new, notices)
        return replace(spec, build=project_build, limits=_LIMITS, fallback=fallback)

    needs_tools = interpreter.full_image and (build.needs_build_tools(project, built) or _needs_git(selection, request))
    return spec_on(interpreter.with_build_tools() if needs_tools else interpreter)


def _needs_only_pytest(selection: Selection) -> bool:
    pins = (*(selection.lock.pins() if selection.lock else ()), *selection.constraints, *selection.overrides)
    requirements = (*selection.requirements, *(pin for pin in pins if pin.name == "pytest"))
    is_dynamic = any(chosen.project.is_dynamic for chosen in selection.projects.values())
    return not is_dynamic and all(map(_is_preinstalled_pytest, requirements))


def _is_preinstalled_pytest(requirement: PythonRequirement) -> bool:
    is_plain = requirement.name == "pytest" and not (requirement.url or requirement.extras or requirement.hashes)
    return is_plain and all(map(SpecifierSet(requirement.specifier).contains, _PREINSTALLED_PYTEST_RANGE))


def _needs_git(selection: Selection, request: EnvironmentRequest) -> bool:
    """Return whether a package comes from git or drives it, or the user's tests run it."""
    if any(each.url.startswith("git+") or each.name == "gitpython" for each in selection.requirements):
        return True
    own = request.trusted.subtree(request.root)
    return any(path.endswith(".py") and _RUNS_GIT.search(own[path].data) for path in test_discovery.frozen_files(own))
