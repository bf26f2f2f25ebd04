"""`doctor`: takes each step that a run would take, short of downloading and building, unless it is to fetch."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from selfcorrect.core.config import NO_PROJECT, Committed, load_settings
from selfcorrect.core.errors import SelfcorrectError, UsageError
from selfcorrect.core.events import Emit, Notice, Step
from selfcorrect.core.setting_types import format_size
from selfcorrect.core.settings import Settings
from selfcorrect.core.settings_files import project_source, user_source
from selfcorrect.core.templates import check_templates
from selfcorrect.core.text import plural
from selfcorrect.core.tree import Tree
from selfcorrect.housekeeping.diagnosis import Diagnosis
from selfcorrect.housekeeping.limits import try_limits
from selfcorrect.housekeeping.machine import examine_git, mend_for
from selfcorrect.llm.readiness import Lacking, locate_models
from selfcorrect.project.locate import project_folder
from selfcorrect.project.reader import read_project
from selfcorrect.validator import Bench, Policy
from selfcorrect.workspace import Workspace
from selfcorrect_sandboxes import Backend, NotPrepared, SandboxError, choose

_ORDER = ("settings", "project", "engine", "image", "limits", "dependencies", "model", "git")
_BEAR_ON_FETCHING = ("sandbox", "image", "packages", "model", "analyzer_model")
_ENGINES = {"docker": "Docker.", "local": "Linux namespaces.", "unconfined": "None: code runs unconfined."}


def examine(folder: Path, flags: Mapping[str, object], emit: Emit, *, fetch: bool) -> list[Diagnosis]:
    if fetch and flags.get("offline"):
        raise UsageError("--fetch downloads, which --offline forbids. Fetch first, then check with --offline.")
    root = folder.expanduser().resolve()
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder. Name the project's folder.")
    found = {each.name: each for each in (*_with_settings(root, flags, emit, fetch), examine_git(root))}
    return [found.get(name) or Diagnosis(name, "skipped", "It depends on a step above.") for name in _ORDER]


def _with_settings(root: Path, flags: Mapping[str, object], emit: Emit, fetch: bool) -> Iterator[Diagnosis]:
    project: Path | Committed
    try:
        project = project_folder(root)
    except UsageError as error:  # the machine can be checked from anywhere
        project = NO_PROJECT
        yield Diagnosis("project", "warning", str(error))
    try:
        settings = load_settings(project, flags)
        templates = check_templates(settings)
    except UsageError as error:
        yield _problem("settings", error)
        return
    read = [source.origin for source in (project_source(project), user_source()) if source]
    own = f" Your own templates: {', '.join(templates)}." if templates else ""
    yield Diagnosis("settings", "ok", (f"Read from {' and '.join(read)}." if read else "No file sets any.") + own)
    options = [f"--{key.replace('_', '-')}={flags[key]}" for key in _BEAR_ON_FETCHING if flags.get(key)]
    command = ["selfcorrect", "doctor", "--fetch", *([] if root == Path.cwd() else [f"--dir={root}"]), *options]
    visit = _Visit(settings, emit, fetch, shlex.join(command))
    yield from visit.everything(project if isinstance(project, Path) else None)


@dataclass(frozen=True)
class _Visit:
    settings: Settings
    emit: Emit
    fetch: bool
    fetch_command: str

    def everything(self, root: Path | None) -> Iterator[Diagnosis]:
        read = None
        if root:
            diagnosis, read = self._project(root)
            yield diagnosis
        diagnoses, backend = self._engine()
        yield from diagnoses
        if backend:
            yield self._limits(backend)
        if backend and read:
            yield self._dependencies(backend, *read)
        yield self._model()

    def _project(self, root: Path) -> tuple[Diagnosis, tuple[Tree, Policy] | None]:
        try:
            snapshot = read_project(root)
            policy = Workspace(snapshot, self.settings, self.emit).own_policy()
        except SelfcorrectError as error:
            return _problem("project", error), None
        tree, chain = snapshot.tree, policy.toolchain
        text = f"{chain.name}: {plural(len(tree), 'file')}, {plural(len(chain.test_files(tree)), 'test file')}."
        if not os.access(root, os.W_OK):
            text += " The folder is read-only, so only `validate` can work."
            return Diagnosis("project", "warning", text, f"chmod u+w {shlex.quote(str(root))}"), (tree, policy)
        return Diagnosis("project", "ok", text), (tree, policy)

    def _engine(self) -> tuple[list[Diagnosis], Backend | None]:
        self.emit(Step("Looking for the sandbox"))
        settings, said = self.settings, list[str]()

        def notify(line: str) -> None:
            said.append(line)
            if self.fetch:
                self.emit(Notice(line))

        try:
            backend = choose(
                settings.sandbox,
                build_network=settings.build_network,
                offline=settings.offline and not self.fetch,
                look_only=not self.fetch,
                notify=notify,
            )
        except NotPrepared as absent:
            return [Diagnosis("engine", "ok", _ENGINES["docker"]), self._absent("image", absent)], None
        except SandboxError as error:
            return [_problem("engine", error, self._mend(str(error)))], None
        kind = backend.kind
        image = Diagnosis(
            "image", "ok", "The runner image is built." if kind == "docker" else "This sandbox needs none."
        )
        if kind != "docker" and said:
            return [Diagnosis("engine", "warning", said[-1], self._mend(said[-1])), image], backend
        return [Diagnosis("engine", "ok", _ENGINES[kind]), image], backend

    def _limits(self, backend: Backend) -> Diagnosis:
        self.emit(Step("Trying to break the limits"))
        try:
            held, gaps = try_limits(backend)
        except SandboxError as error:
            return _problem("limits", error)
        text = f"Seen to hold: {', '.join(name for name in held if held[name]) or 'none'}."
        if broken := [name for name in held if not held[name]]:
            text += f" Not enforced: {', '.join(broken)}."
        if not broken and not gaps:
            return Diagnosis("limits", "ok", text)
        text += f" This sandbox does not give: {'; '.join(gaps)}." if gaps else ""
        return Diagnosis(
            "limits",
            "warning",
            text,
            "docker info" if backend.kind == "docker" else "export SELFCORRECT_SANDBOX=docker",
        )

    def _dependencies(self, backend: Backend, tree: Tree, policy: Policy) -> Diagnosis:
        self.emit(Step("Starting the project's sandbox"))
        try:
            with closing(Bench(backend, self.settings, tree, lambda _: None)) as bench:
                lacking = bench.equip(tree, policy.toolchain.provide)
        except NotPrepared as absent:
            return self._absent("dependencies", absent)
        except SelfcorrectError as error:
            return _problem("dependencies", error, self._mend(str(error)))
        if lacking:
            return Diagnosis("dependencies", "problem", lacking.message, self._mend(lacking.message))
        image, install = bench.environment.image, bench.environment.install
        text = f"The {install.name} are installed" if install else "There is nothing to install"
        text += f", on the image {image}" if image and backend.kind == "docker" else ""
        return Diagnosis("dependencies", "ok", f"{text}. A sandbox with {format_size(self.settings.memory)} starts.")

    def _model(self) -> Diagnosis:
        self.emit(Step("Looking for the model"))
        try:
            places = list(locate_models(self.settings, self.emit, fetch=self.fetch))
        except NotPrepared as absent:
            return self._absent("model", absent)
        except SelfcorrectError as error:
            return _problem("model", error, error.command if isinstance(error, Lacking) else self._mend(str(error)))
        text = " For analysis: ".join(place.text for place in places)
        if self.fetch and not all(place.is_local for place in places):
            return Diagnosis(
                "model", "warning", f"{text} --offline refuses a model off this machine: name a local one."
            )
        return Diagnosis("model", "ok", text)

    def _absent(self, name: str, absent: NotPrepared) -> Diagnosis:
        if self.settings.offline and absent.needs_network:
            return Diagnosis(name, "problem", f"{absent}, and --offline forbids getting it.", self.fetch_command)
        return Diagnosis(name, "warning", f"{absent} yet. The first run sees to that.", self.fetch_command)

    def _mend(self, problem: str) -> str | None:
        is_absent = any(words in problem for words in ("without --offline", "is not built yet", "is not here"))
        return self.fetch_command if is_absent else mend_for(problem)


def _problem(name: str, error: Exception, mend: str | None = None) -> Diagnosis:
    return Diagnosis(name, "problem", str(error), mend or mend_for(str(error)))
