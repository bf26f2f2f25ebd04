"""The `doctor` command: checking that a run could work here.

It takes each step that a run would take, but downloads and builds nothing unless it is asked to fetch.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from selfcorrect.config.field_types import format_size
from selfcorrect.config.load import (
    NO_PROJECT,
    CommittedProject,
    find_project_settings,
    find_user_settings,
    load_settings,
)
from selfcorrect.config.schema import Settings
from selfcorrect.config.templates import check_templates
from selfcorrect.core.errors import SelfcorrectError, UsageError
from selfcorrect.core.events import Emit, Notice, Step
from selfcorrect.core.text import plural
from selfcorrect.core.tree import Tree
from selfcorrect.dependencies.services.plan import list_services
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.languages.components import Component
from selfcorrect.llm.gpu import describe_unused_gpu
from selfcorrect.llm.readiness import ModelNotReady, locate_models
from selfcorrect.project.git.repository import open_git
from selfcorrect.project.reader import read_project, resolve_project_root
from selfcorrect.runs.project import LoadedProject
from selfcorrect.validator.components import sandbox_name
from selfcorrect.validator.contract import ValidationPolicy
from selfcorrect.validator.validate import install_components
from selfcorrect.workflows.maintenance.detected import describe_components
from selfcorrect.workflows.maintenance.fix_commands import install_command, suggest_fix_command
from selfcorrect.workflows.maintenance.limit_probes import probe_limits
from selfcorrect_sandboxes import NotPrepared, SandboxBackend, SandboxError, choose_backend

_CHECK_NAMES = ("settings", "project", "engine", "image", "limits", "dependencies", "model", "git")
_FETCH_FLAGS = ("sandbox", "image", "packages", "model", "analyzer_model")
_ENGINES = {"docker": "Docker.", "local": "Linux namespaces.", "unconfined": "None: code runs unconfined."}

DoctorState = Literal["ok", "warning", "problem", "skipped"]


@dataclass(frozen=True)
class DoctorCheck:
    """One line of the report. The field names are keys of `doctor --json`."""

    name: str
    state: DoctorState
    """Only a `problem` stops a run."""
    detail: str
    mend: str | None = None
    """The shell command that fixes the problem."""

    def __post_init__(self) -> None:
        # Users paste the report into bug reports, so remove any login from an address.
        object.__setattr__(self, "detail", re.sub(r"(?<=://)[^/\s]*@", "", " ".join(self.detail.split())))


def run_doctor(folder: Path, flags: Mapping[str, object], emit: Emit, *, fetch: bool) -> list[DoctorCheck]:
    """Run every check, and return them in the report's order. With `fetch`, download and build what is missing."""
    if fetch and flags.get("offline"):
        raise UsageError("--fetch downloads, which --offline forbids. Fetch first, then check with --offline.")
    root = folder.expanduser().resolve()
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder. Name the project's folder.")
    checks = {
        check.name: check for check in (*_check_settings_and_environment(root, flags, emit, fetch), _check_git(root))
    }
    return [checks.get(name) or DoctorCheck(name, "skipped", "It depends on a step above.") for name in _CHECK_NAMES]


def _check_settings_and_environment(
    root: Path, flags: Mapping[str, object], emit: Emit, fetch: bool
) -> Iterator[DoctorCheck]:
    project: Path | CommittedProject
    try:
        project = resolve_project_root(root)
    except UsageError as error:  # the machine can be checked from anywhere
        project = NO_PROJECT
        yield DoctorCheck("project", "warning", str(error))
    try:
        settings = load_settings(project, flags)
        templates = check_templates(settings)
    except UsageError as error:
        yield _problem("settings", error)
        return
    origins = [source.origin for source in (find_project_settings(project), find_user_settings()) if source]
    detail = f"Read from {' and '.join(origins)}." if origins else "No file sets any."
    if templates:
        detail += f" Your own templates: {', '.join(templates)}."
    yield DoctorCheck("settings", "ok", detail)
    doctor = _Doctor(settings=settings, emit=emit, fetch=fetch, fetch_command=_fetch_command(root, flags))
    yield from doctor.check_all(project if isinstance(project, Path) else None)


def _fetch_command(root: Path, flags: Mapping[str, object]) -> str:
    """Return the `doctor --fetch` command for the same project and flags."""
    command = ["selfcorrect", "doctor", "--fetch"]
    if root != Path.cwd():
        command.append(f"--dir={root}")
    command += [f"--{key.replace('_', '-')}={flags[key]}" for key in _FETCH_FLAGS if flags.get(key)]
    return shlex.join(command)


@dataclass(frozen=True)
class _Doctor:
    """The checks that need valid settings."""

    settings: Settings
    emit: Emit
    fetch: bool
    fetch_command: str

    def check_all(self, root: Path | None) -> Iterator[DoctorCheck]:
        loaded = None
        if root:
            check, loaded = self._check_project(root)
            yield check
        checks, backend = self._check_engine()
        yield from checks
        if backend:
            yield self._check_limits(backend)
        if backend and loaded:
            yield self._check_dependencies(backend, *loaded)
        yield self._check_model()

    def _check_project(self, root: Path) -> tuple[DoctorCheck, tuple[Tree, ValidationPolicy] | None]:
        try:
            snapshot = read_project(root)
            policy = LoadedProject(snapshot, self.settings, self.emit).build_default_policy()
            services = list_services(snapshot.tree, self.settings, (each.root for each in policy.components))
        except SelfcorrectError as error:
            return _problem("project", error), None
        tree = snapshot.tree
        text = f"{plural(len(tree), 'file')}. {' '.join(map(str, describe_components(tree, policy.components)))}"
        if len(policy.components) > 1 or policy.components[0].root:
            text += " `[[components]]` in the project's settings replaces this list."
        if services:
            text += f" Services: {'; '.join(map(str, services))}. `[[services]]` replaces this list."
        if not os.access(root, os.W_OK):
            text += " The folder is read-only, so only `validate` can work."
            return DoctorCheck("project", "warning", text, f"chmod u+w {shlex.quote(str(root))}"), (tree, policy)
        return DoctorCheck("project", "ok", text), (tree, policy)

    def _check_engine(self) -> tuple[list[DoctorCheck], SandboxBackend | None]:
        self.emit(Step("Looking for the sandbox"))
        settings = self.settings
        notices: list[str] = []

        def notify(line: str) -> None:
            notices.append(line)
            if self.fetch:
                self.emit(Notice(line))

        try:
            backend = choose_backend(
                settings.sandbox,
                build_network=settings.build_network,
                offline=settings.offline and not self.fetch,
                look_only=not self.fetch,
                notify=notify,
            )
        except NotPrepared as error:
            return [DoctorCheck("engine", "ok", _ENGINES["docker"]), self._not_prepared("image", error)], None
        except SandboxError as error:
            return [_problem("engine", error, self._suggest_fix(str(error)))], None
        kind = backend.kind
        image = DoctorCheck(
            "image", "ok", "The runner image is built." if kind == "docker" else "This sandbox needs none."
        )
        if kind != "docker" and notices:
            return [DoctorCheck("engine", "warning", notices[-1], self._suggest_fix(notices[-1])), image], backend
        return [DoctorCheck("engine", "ok", _ENGINES[kind]), image], backend

    def _check_limits(self, backend: SandboxBackend) -> DoctorCheck:
        self.emit(Step("Trying to break the limits"))
        try:
            held, unenforced = probe_limits(backend)
        except SandboxError as error:
            return _problem("limits", error)
        text = f"Seen to hold: {', '.join(name for name in held if held[name]) or 'none'}."
        if broken := [name for name in held if not held[name]]:
            text += f" Not enforced: {', '.join(broken)}."
        if not broken and not unenforced:
            return DoctorCheck("limits", "ok", text)
        if unenforced:
            text += f" This sandbox lacks these protections: {'; '.join(unenforced)}."
        command = "docker info" if backend.kind == "docker" else "export SELFCORRECT_SANDBOX=docker"
        return DoctorCheck("limits", "warning", text, command)

    def _check_dependencies(self, backend: SandboxBackend, tree: Tree, policy: ValidationPolicy) -> DoctorCheck:
        self.emit(Step("Starting the project's sandbox"))
        try:
            with closing(SandboxManager(backend, self.settings, tree, lambda _: None)) as sandboxes:
                if finding := install_components(tree, policy, sandboxes):
                    return DoctorCheck("dependencies", "problem", finding.message, self._suggest_fix(finding.message))
                lines = [_describe_sandbox(sandboxes, policy, component) for component in policy.components]
        except NotPrepared as error:
            return self._not_prepared("dependencies", error)
        except SelfcorrectError as error:
            return _problem("dependencies", error, self._suggest_fix(str(error)))
        return DoctorCheck("dependencies", "ok", " ".join(lines))

    def _check_model(self) -> DoctorCheck:
        self.emit(Step("Looking for the model"))
        try:
            locations = list(locate_models(self.settings, self.emit, fetch=self.fetch))
        except NotPrepared as error:
            return self._not_prepared("model", error)
        except ModelNotReady as error:
            return _problem("model", error, error.command)
        except SelfcorrectError as error:
            return _problem("model", error, self._suggest_fix(str(error)))
        text = " For analysis: ".join(location.description for location in locations)
        if self.fetch and not all(location.is_local for location in locations):
            return DoctorCheck(
                "model", "warning", f"{text} --offline refuses a model off this machine: name a local one."
            )
        if any(location.is_built_in for location in locations) and (warning := describe_unused_gpu()):
            return DoctorCheck("model", "warning", f"{text} {warning}")
        return DoctorCheck("model", "ok", text)

    def _not_prepared(self, name: str, error: NotPrepared) -> DoctorCheck:
        if self.settings.offline and error.needs_network:
            return DoctorCheck(name, "problem", f"{error}, and --offline forbids getting it.", self.fetch_command)
        return DoctorCheck(name, "warning", f"{error} yet. The first run does that.", self.fetch_command)

    def _suggest_fix(self, problem: str) -> str | None:
        is_absent = any(words in problem for words in ("without --offline", "is not built yet", "is not here"))
        return self.fetch_command if is_absent else suggest_fix_command(problem)


def _describe_sandbox(sandboxes: SandboxManager, policy: ValidationPolicy, component: Component) -> str:
    with sandboxes.in_component(sandbox_name(policy.components, component), "", Tree()):
        environment, memory = sandboxes.environment, sandboxes.limits.memory
    text = f"The {environment.install.name} are installed" if environment.install else "There is nothing to install"
    if environment.image and sandboxes.backend.kind == "docker":
        text += f", on the image {environment.image}"
    text += f". A sandbox with {format_size(memory)} starts."
    return f"{component.name}: {text}" if len(policy.components) > 1 else text


def _problem(name: str, error: Exception, command: str | None = None) -> DoctorCheck:
    return DoctorCheck(name, "problem", str(error), command or suggest_fix_command(str(error)))


def _check_git(root: Path) -> DoctorCheck:
    uses = "Only --branch, operate, iterate and validating a change need git."
    if not shutil.which("git"):
        return DoctorCheck("git", "warning", f"Not installed. {uses}", install_command("git"))
    git = open_git(root)
    from git.exc import CommandError

    try:
        version = git.version().removeprefix("git version ")
        code, top, stderr = git.rev_parse("--show-toplevel", with_extended_output=True, with_exceptions=False)
    except CommandError:
        return DoctorCheck("git", "warning", f"It does not run. {uses}", install_command("git"))
    if not code:
        return DoctorCheck("git", "ok", f"Version {version}, in the repository {top}.")
    if "safe.directory" in stderr:
        command = f"git config --global --add safe.directory {shlex.quote(str(root))}"
        return DoctorCheck("git", "warning", "It refuses this repository, which belongs to another user.", command)
    return DoctorCheck("git", "ok", f"Version {version}. There is no repository here. {uses}")
