"""`doctor`: takes each step that a run would take, short of downloading and building, unless it is to fetch.

What `doctor` knows of the machine: git, and the commands that mend things here.

Whether limits really hold: a small sandbox is asked to break each, by a harmless margin.

What `doctor` finds.
"""

import os
import re
import shlex
import shutil
import sys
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
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.llm.readiness import ModelNotReady, locate_models
from selfcorrect.project.git.repository import open_git
from selfcorrect.project.reader import read_project, resolve_project_root
from selfcorrect.runs.project import LoadedProject
from selfcorrect.validator.contract import ValidationPolicy
from selfcorrect_sandboxes import MIB, PYTHON, Job, Limits, NotPrepared, SandboxBackend, SandboxError, choose_backend

DoctorState = Literal["ok", "warning", "problem", "skipped"]


@dataclass(frozen=True)
class DoctorCheck:
    name: str
    state: DoctorState
    """Only a `problem` stops a run."""
    detail: str
    mend: str | None = None
    """A shell command."""

    def __post_init__(self) -> None:
        # People paste this into bug reports, and an address may hold a login.
        object.__setattr__(self, "detail", re.sub(r"(?<=://)[^/\s]*@", "", " ".join(self.detail.split())))


_PROBE_LIMITS = Limits(memory=128 * MIB, processes=16, disk=16 * MIB)
_STARTED, _ESCAPED = "started", "escaped"

# Those that end by sleeping give a sandbox that polls the time to notice.
_PROBES: Mapping[str, str] = {
    "time": "time.sleep(3)",
    "memory": "held = b'x' * (256 * 2**20); time.sleep(2)",
    "processes": "for _ in range(32):\n    if not os.fork():\n        time.sleep(2); os._exit(0)\ntime.sleep(2)",
    "disk": "for name in 'abcd':\n    with open(name, 'wb') as file: file.write(b'x' * 8 * 2**20)\ntime.sleep(2)",
    # It reads the routing table, and contacts nobody.
    "network": "assert sys.platform != 'linux' or open('/proc/net/route').readlines()[1:]",
}


def probe_limits(backend: SandboxBackend) -> tuple[dict[str, bool], tuple[str, ...]]:
    """Whether each held, and what the sandbox itself says that it cannot give."""
    with closing(backend.start(_PROBE_LIMITS)) as sandbox:
        held = {}
        for name, code in _PROBES.items():
            program = f"import os, sys, time\nprint({_STARTED!r}, flush=True)\n{code}\nprint({_ESCAPED!r})"
            execution = sandbox.run(Job({}, (PYTHON, "-c", program), timeout=0.5 if name == "time" else 30))
            was_tried = _STARTED in execution.stdout or execution.exceeded == name
            held[name] = was_tried and _ESCAPED not in execution.stdout
        return held, sandbox.unenforced


_INSTALLERS = {
    "brew": "brew install",
    "apt-get": "sudo apt-get install",
    "dnf": "sudo dnf install",
    "pacman": "sudo pacman -S",
    "apk": "sudo apk add",
    "winget": "winget install",
}


def check_git(root: Path) -> DoctorCheck:
    if not shutil.which("git"):
        return DoctorCheck(
            "git", "warning", "Not installed. Only --branch and --base need it.", _install_command("git")
        )
    git = open_git(root)
    from git.exc import CommandError

    try:
        version = git.version().removeprefix("git version ")
        code, top, complaint = git.rev_parse("--show-toplevel", with_extended_output=True, with_exceptions=False)
    except CommandError:
        return DoctorCheck(
            "git", "warning", "It does not run. Only --branch and --base need it.", _install_command("git")
        )
    if not code:
        return DoctorCheck("git", "ok", f"Version {version}, in the repository {top}.")
    if "safe.directory" in complaint:
        command = f"git config --global --add safe.directory {shlex.quote(str(root))}"
        return DoctorCheck("git", "warning", "It refuses this repository, which belongs to another user.", command)
    return DoctorCheck(
        "git", "ok", f"Version {version}. There is no repository here; only --branch and --base need one."
    )


def suggest_fix_command(problem: str) -> str | None:
    """The command for a message of the sandbox's or the model's, where one command does it."""
    if "set by DOCKER_HOST" in problem:
        return "unset DOCKER_HOST"
    if "Docker context" in problem or "set by the context" in problem:
        return "docker context use default"
    if "Docker does not answer" in problem:
        return _start_docker_command(problem)
    if "The local sandbox cannot start" in problem or "sandbox cannot run the image" in problem:
        return "export SELFCORRECT_SANDBOX=docker"
    if "the image could not be built" in problem:
        return "export SELFCORRECT_BUILD_NETWORK=host"
    named = (
        part for part in problem.split("`")[1::2] if part.startswith(("docker ", "ollama ", "pip ", "selfcorrect "))
    )
    return next(named, None)


def _start_docker_command(problem: str) -> str | None:
    if ".sock: Permission denied" in problem:
        return 'sudo usermod -aG docker "$USER"'
    if not shutil.which("docker"):
        return _install_command("docker.io" if shutil.which("apt-get") else "docker")
    return "sudo systemctl start docker" if sys.platform == "linux" else "docker desktop start"


def _install_command(package: str) -> str | None:
    return next((f"{command} {package}" for program, command in _INSTALLERS.items() if shutil.which(program)), None)


_ORDER = ("settings", "project", "engine", "image", "limits", "dependencies", "model", "git")
_FETCH_FLAGS = ("sandbox", "image", "packages", "model", "analyzer_model")
_ENGINES = {"docker": "Docker.", "local": "Linux namespaces.", "unconfined": "None: code runs unconfined."}


def run_doctor(folder: Path, flags: Mapping[str, object], emit: Emit, *, fetch: bool) -> list[DoctorCheck]:
    if fetch and flags.get("offline"):
        raise UsageError("--fetch downloads, which --offline forbids. Fetch first, then check with --offline.")
    root = folder.expanduser().resolve()
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder. Name the project's folder.")
    found = {each.name: each for each in (*_check_settings_and_environment(root, flags, emit, fetch), check_git(root))}
    return [found.get(name) or DoctorCheck(name, "skipped", "It depends on a step above.") for name in _ORDER]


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
    read = [source.origin for source in (find_project_settings(project), find_user_settings()) if source]
    own = f" Your own templates: {', '.join(templates)}." if templates else ""
    yield DoctorCheck("settings", "ok", (f"Read from {' and '.join(read)}." if read else "No file sets any.") + own)
    options = [f"--{key.replace('_', '-')}={flags[key]}" for key in _FETCH_FLAGS if flags.get(key)]
    command = ["selfcorrect", "doctor", "--fetch", *([] if root == Path.cwd() else [f"--dir={root}"]), *options]
    visit = _Doctor(settings, emit, fetch, shlex.join(command))
    yield from visit.check_all(project if isinstance(project, Path) else None)


@dataclass(frozen=True)
class _Doctor:
    settings: Settings
    emit: Emit
    fetch: bool
    fetch_command: str

    def check_all(self, root: Path | None) -> Iterator[DoctorCheck]:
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

    def _project(self, root: Path) -> tuple[DoctorCheck, tuple[Tree, ValidationPolicy] | None]:
        try:
            snapshot = read_project(root)
            policy = LoadedProject(snapshot, self.settings, self.emit).build_default_policy()
        except SelfcorrectError as error:
            return _problem("project", error), None
        tree, chain = snapshot.tree, policy.language
        text = f"{chain.name}: {plural(len(tree), 'file')}, {plural(len(chain.find_test_files(tree)), 'test file')}."
        if not os.access(root, os.W_OK):
            text += " The folder is read-only, so only `validate` can work."
            return DoctorCheck("project", "warning", text, f"chmod u+w {shlex.quote(str(root))}"), (tree, policy)
        return DoctorCheck("project", "ok", text), (tree, policy)

    def _engine(self) -> tuple[list[DoctorCheck], SandboxBackend | None]:
        self.emit(Step("Looking for the sandbox"))
        settings, said = self.settings, list[str]()

        def notify(line: str) -> None:
            said.append(line)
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
        except NotPrepared as absent:
            return [DoctorCheck("engine", "ok", _ENGINES["docker"]), self._absent("image", absent)], None
        except SandboxError as error:
            return [_problem("engine", error, self._suggest_fix(str(error)))], None
        kind = backend.kind
        image = DoctorCheck(
            "image", "ok", "The runner image is built." if kind == "docker" else "This sandbox needs none."
        )
        if kind != "docker" and said:
            return [DoctorCheck("engine", "warning", said[-1], self._suggest_fix(said[-1])), image], backend
        return [DoctorCheck("engine", "ok", _ENGINES[kind]), image], backend

    def _limits(self, backend: SandboxBackend) -> DoctorCheck:
        self.emit(Step("Trying to break the limits"))
        try:
            held, gaps = probe_limits(backend)
        except SandboxError as error:
            return _problem("limits", error)
        text = f"Seen to hold: {', '.join(name for name in held if held[name]) or 'none'}."
        if broken := [name for name in held if not held[name]]:
            text += f" Not enforced: {', '.join(broken)}."
        if not broken and not gaps:
            return DoctorCheck("limits", "ok", text)
        text += f" This sandbox does not give: {'; '.join(gaps)}." if gaps else ""
        return DoctorCheck(
            "limits",
            "warning",
            text,
            "docker info" if backend.kind == "docker" else "export SELFCORRECT_SANDBOX=docker",
        )

    def _dependencies(self, backend: SandboxBackend, tree: Tree, policy: ValidationPolicy) -> DoctorCheck:
        self.emit(Step("Starting the project's sandbox"))
        try:
            with closing(SandboxManager(backend, self.settings, tree, lambda _: None)) as sandboxes:
                lacking = sandboxes.ensure_environment(tree, policy.language.resolve_environment)
        except NotPrepared as absent:
            return self._absent("dependencies", absent)
        except SelfcorrectError as error:
            return _problem("dependencies", error, self._suggest_fix(str(error)))
        if lacking:
            return DoctorCheck("dependencies", "problem", lacking.message, self._suggest_fix(lacking.message))
        image, install = sandboxes.environment.image, sandboxes.environment.install
        text = f"The {install.name} are installed" if install else "There is nothing to install"
        text += f", on the image {image}" if image and backend.kind == "docker" else ""
        return DoctorCheck("dependencies", "ok", f"{text}. A sandbox with {format_size(self.settings.memory)} starts.")

    def _model(self) -> DoctorCheck:
        self.emit(Step("Looking for the model"))
        try:
            places = list(locate_models(self.settings, self.emit, fetch=self.fetch))
        except NotPrepared as absent:
            return self._absent("model", absent)
        except SelfcorrectError as error:
            return _problem(
                "model", error, error.command if isinstance(error, ModelNotReady) else self._suggest_fix(str(error))
            )
        text = " For analysis: ".join(place.description for place in places)
        if self.fetch and not all(place.is_local for place in places):
            return DoctorCheck(
                "model", "warning", f"{text} --offline refuses a model off this machine: name a local one."
            )
        return DoctorCheck("model", "ok", text)

    def _absent(self, name: str, absent: NotPrepared) -> DoctorCheck:
        if self.settings.offline and absent.needs_network:
            return DoctorCheck(name, "problem", f"{absent}, and --offline forbids getting it.", self.fetch_command)
        return DoctorCheck(name, "warning", f"{absent} yet. The first run sees to that.", self.fetch_command)

    def _suggest_fix(self, problem: str) -> str | None:
        is_absent = any(words in problem for words in ("without --offline", "is not built yet", "is not here"))
        return self.fetch_command if is_absent else suggest_fix_command(problem)


def _problem(name: str, error: Exception, mend: str | None = None) -> DoctorCheck:
    return DoctorCheck(name, "problem", str(error), mend or suggest_fix_command(str(error)))
