"""Runs the jobs of a run's checks, each in the sandbox and the folder of its component."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field, replace

from selfcorrect.config.schema import Settings
from selfcorrect.core.budget import Budget
from selfcorrect.core.diagnostics import log, log_options
from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.events import Emit, Notice, Step
from selfcorrect.core.host_inputs import HostInputs
from selfcorrect.core.tree import Tree, is_inside, parent_folders
from selfcorrect.core.verdict import Finding
from selfcorrect.dependencies.environment import Build, DependencyError, EnvironmentRequest, EnvironmentSpec
from selfcorrect.dependencies.indexes import IndexConfig
from selfcorrect.execution.access_log import AccessLog, with_access_hooks
from selfcorrect.execution.build import BuildCache, BuildResult
from selfcorrect.execution.sandbox_pool import SandboxKey, SandboxPool
from selfcorrect.execution.services import ServiceUsage
from selfcorrect.execution.statement_recorder import StatementRecorder
from selfcorrect.execution.system_programs import SystemPrograms
from selfcorrect.execution.warm_sandboxes import open_backend
from selfcorrect_sandboxes import (
    Environment,
    Execution,
    File,
    InstallFailed,
    Job,
    Limits,
    Sandbox,
    SandboxBackend,
    SandboxDied,
    SandboxError,
    ServiceFailed,
    cache_key,
    choose_backend,
)

EnvironmentResolver = Callable[[Tree, EnvironmentRequest], EnvironmentSpec]

_LONGEST_SUITE = 1800.0  # seconds for the first run of a suite, while it makes progress
_BUILD_TIMEOUT = 600.0
_TIME_MARGIN = 3  # a later run of a suite may take this many times as long as the first


@dataclass
class _ComponentState:
    """What the jobs of one component run with."""

    spec: EnvironmentSpec = field(default_factory=lambda: EnvironmentSpec(Environment()))
    built: BuildResult = field(default_factory=BuildResult)
    suite_seconds: float = 0
    """The time that the first run of its suite took."""
    service_usage: ServiceUsage = field(default_factory=ServiceUsage)


@dataclass(frozen=True)
class _Scope:
    """Where jobs run now."""

    component: str = ""
    folder: str = ""
    """The working directory. A job's files are placed in it."""
    outside: Tree = field(default_factory=Tree)
    """The project's files that are not below `folder`."""
    is_first_suite_run: bool = False
    timeout: float | None = None
    """A limit that overrides all others."""


class SandboxManager:
    """Runs jobs in sandboxes, which it starts when needed and replaces if they die or the dependencies change.

    Each component has a name and its own environment. A job runs at the top of the project, in the environment of the
    component named "", unless it is started within `in_component`.

    Args:
        trusted: The user's own tree. Packages that it does not ask for count as new.
        host: The files and variables from the host that every job gets.
    """

    def __init__(
        self, backend: SandboxBackend, settings: Settings, trusted: Tree, emit: Emit, host: HostInputs | None = None
    ) -> None:
        self.backend = backend
        self.trusted = trusted
        self.host = host or HostInputs()
        self.budget = Budget(settings.max_time, settings.token_budget, settings.max_cost)
        self._request = EnvironmentRequest(
            trusted,
            backend.kind,
            settings.image,
            settings.extras,
            settings.groups,
            settings.packages,
            settings.new_packages,
            indexes=replace(IndexConfig.from_user_config(), project_files=self.host.registry_files),
            test_command=settings.test_command,
            has_other_commands=bool(settings.lint or settings.typecheck or settings.checks or settings.server),
            describe_commit=self.host.describe_commit,
            system_packages=settings.system_packages,
            services=settings.services,
            setup=settings.setup,
        )
        has_own_image = settings.image or any(component.image for component in settings.components)
        self.programs = SystemPrograms(backend.kind == "docker" and not has_own_image, self._request.indexes)
        self._settings = settings
        self._emit = emit
        self._notified: set[str] = set()
        self._pool = SandboxPool(backend, self._report_missing_protections)
        self._builds = BuildCache()
        self._components: dict[str, _ComponentState] = {}
        self._scope = _Scope()
        self._warm_allowed = False
        self._access_log: AccessLog | None = None
        self._for_commands: SandboxManager | None = None
        self._recorder: StatementRecorder | None = None

    @property
    def environment(self) -> Environment:
        """The environment in which jobs run now."""
        return self._state.spec.environment

    @property
    def limits(self) -> Limits:
        """The limits under which jobs run now."""
        return self._key_for(self._state.spec).limits

    @property
    def timeout(self) -> float:
        """The seconds that a job may take now. Unless the user has set it, it grows to fit a slow suite."""
        if self._scope.timeout is not None:
            return self._scope.timeout
        if "timeout" in self._settings.model_fields_set:
            return self._settings.timeout
        default = self._state.spec.limits.timeout or self._settings.timeout
        if self._scope.is_first_suite_run:
            return _TIME_MARGIN * default
        return max(default, round(_TIME_MARGIN * self._state.suite_seconds))

    def ensure_environment(self, tree: Tree, resolve: EnvironmentResolver, component: str = "") -> Finding | None:
        """Start a sandbox with a component's dependencies. Return a finding if they cannot be resolved or installed.

        `resolve` comes from the component. It is passed in because this package may not import `languages`.
        """
        state = self._components.setdefault(component, _ComponentState())
        try:
            spec = self.programs.extend(resolve(tree, self._request))
            self._notify_all(spec)
            with _as_environment_failure(passthrough=InstallFailed):
                state.spec = self._pool.start_first_working(spec, self._key_for)
        except DependencyError as error:
            return Finding("dependency", str(error), file=error.file)
        except InstallFailed as error:
            return Finding("environment" if error.unreachable else "dependency", str(error), detail=error.output)
        self.programs.remember(state.spec.environment)
        self._notify_all(state.spec)
        self._pool.close_all_but({self._key_for(other.spec) for other in self._components.values()})
        return None

    def has_failed_migration(self) -> bool:
        """Return whether the checks run without a migration that was detected, because it failed."""
        return any(state.service_usage.migrations_work is False for state in self._components.values())

    def ensure_built(self, tree: Tree, component: str = "") -> tuple[Finding, ...]:
        """Build a component after `ensure_environment`, so that its jobs get the outputs. Return the build's errors."""
        state = self._components.setdefault(component, _ComponentState())
        state.built = BuildResult()
        if not state.spec.build:
            return ()
        with self._scoped(_Scope(component)):
            state.built = self._build(state.spec.build, is_trusted=tree == self.trusted)
        return state.built.errors

    def run(self, job: Job) -> Execution:
        """Run a job with the host inputs, its services and the setup commands, within the timeout and the time budget.

        Raises:
            EnvironmentFailure: No sandbox can run the job.
            PreparationFailed: A service or a setup command failed.
            RunHalted: The run's time budget is used up.
        """
        self.budget.check_time()
        is_patient = self._scope.is_first_suite_run and "timeout" not in self._settings.model_fields_set
        job = replace(
            job,
            timeout=min(self.timeout, self.budget.seconds_left),
            max_time=min(_LONGEST_SUITE, self.budget.seconds_left) if is_patient else None,
            warm=job.warm and self._warm_allowed,
            runs_code=job.runs_code and bool(job.files),
        )
        without_hooks = self._with_project_inputs(job)
        job = with_access_hooks(without_hooks) if self._access_log else without_hooks
        if self._recorder and not self._access_log:
            job = self._recorder.with_probes(job)
        state, kind = self._state, self.backend.kind
        can_watch = kind == "docker" or (kind == "local" and not self._settings.network)
        execution = state.service_usage.run(job, state.spec.services, self._execute, self._emit, can_watch=can_watch)
        log(f"job: exit code {execution.exit_code}, {execution.seconds:.2f} s, exceeded={execution.exceeded}")
        if execution.exceeded == "time":
            self.budget.check_time()  # if the run's time is up, the code is not to blame
        elif is_patient:
            self._state.suite_seconds = max(self._state.suite_seconds, execution.seconds)
        if self._access_log:
            self._access_log.record(without_hooks, execution)
        elif self._recorder:
            self._recorder.record(execution)
        return execution

    def sandbox(self) -> Sandbox:
        """Return the sandbox in which jobs run now, starting it if needed."""
        with _as_environment_failure(passthrough=InstallFailed):
            return self._pool.get(self._key_for(self._state.spec))

    def in_component(self, component: str, folder: str, tree: Tree) -> AbstractContextManager[None]:
        """Run jobs in a component's environment, with their files placed in `folder` and the rest of `tree` around."""
        outside = Tree({path: file for path, file in tree.items() if not is_inside(path, folder)})
        return self._scoped(replace(self._scope, component=component, folder=folder, outside=outside))

    def first_suite_run(self) -> AbstractContextManager[None]:
        """Let jobs go on for as long as they make progress, and fit the later timeouts to the time that they take."""
        return self._scoped(replace(self._scope, is_first_suite_run=True))

    def with_timeout(self, seconds: float) -> AbstractContextManager[None]:
        """Give jobs this time limit, whatever the settings say."""
        return self._scoped(replace(self._scope, timeout=seconds))

    @contextmanager
    def warm_mode(self) -> Iterator[None]:
        """Let jobs run in a fork of the preloaded runner, which is faster. Confirm any pass in `fresh_copy`."""
        before, self._warm_allowed = self._warm_allowed, True
        try:
            yield
        finally:
            self._warm_allowed = before

    @contextmanager
    def log_accesses(self) -> Iterator[AccessLog]:
        """Log what the jobs look for and do not find. The hooks slow code down, so such a run gives no verdict."""
        self._access_log = AccessLog()
        try:
            yield self._access_log
        finally:
            self._access_log = None

    @contextmanager
    def record_statements(self, recorder: StatementRecorder) -> Iterator[None]:
        """Have `recorder` watch the jobs. It is cheap enough for a run that gives a verdict."""
        self._recorder = recorder
        try:
            yield
        finally:
            self._recorder = None

    def prepare_fresh_copy(self) -> None:
        """Start the sandboxes of the next `fresh_copy` in the background, so that it need not wait for them."""
        self._pool.start_spares()

    @contextmanager
    def fresh_copy(self) -> Iterator["SandboxManager"]:
        """Yield a manager for the confirming run: the same environments and budget, in new sandboxes, never warm."""
        fresh = self._sibling(self._settings, self.host)
        fresh._components = {name: replace(state) for name, state in self._components.items()}
        fresh._scope = _Scope(timeout=self._scope.timeout)
        fresh._builds = self._builds
        self._pool.give_spares_to(fresh._pool)
        try:
            yield fresh
        finally:
            self._pool.close_in_background(fresh.close)

    def for_commands(self) -> "SandboxManager":
        """Return the manager for a model's own commands, which is closed with this one.

        It has the same limits, services and budget. It has no network, no included file and no secret variable, since
        a command could print those in a form that no mask recognises. It has sandboxes and builds of its own, so that
        no command can leave anything in a cache that the checks use.
        """
        if not self._for_commands:
            secrets = self.host.secrets
            variables = {
                name: value
                for name, value in self.host.variables.items()
                if not any(each in value for each in secrets if each)
            }
            host = replace(self.host, files=Tree(), variables=variables)
            self._for_commands = self._sibling(self._settings.model_copy(update={"network": False}), host)
            self._for_commands._components = {
                name: replace(state, built=BuildResult()) for name, state in self._components.items()
            }
        return self._for_commands

    def close(self) -> None:
        """Stop all sandboxes. The next job starts a new one."""
        with ExitStack() as stack:
            stack.callback(self._pool.wait_until_closed)
            if self._for_commands:
                stack.callback(self._for_commands.close)
            self._pool.close_all_but(set())

    def _sibling(self, settings: Settings, host: HostInputs) -> "SandboxManager":
        """Return a manager with no sandbox yet. It shares the budget, and repeats no notice or failed install."""
        sibling = SandboxManager(self.backend, settings, self.trusted, self._emit, host)
        sibling.budget, sibling.programs, sibling._notified = self.budget, self.programs, self._notified
        sibling._pool.failed_installs = self._pool.failed_installs
        return sibling

    @property
    def _state(self) -> _ComponentState:
        return self._components.setdefault(self._scope.component, _ComponentState())

    @contextmanager
    def _scoped(self, scope: _Scope) -> Iterator[None]:
        before, self._scope = self._scope, scope
        try:
            yield
        finally:
            self._scope = before

    def _execute(self, job: Job) -> Execution:
        """Run a job as it is. If the sandbox dies, the job is tried once more in a new one."""
        with _as_environment_failure(passthrough=ServiceFailed):
            try:
                return self.sandbox().run(job)
            except SandboxDied:
                self._emit(Notice("The sandbox stopped answering. Starting a new one.", warning=True))
                self._pool.close(self._key_for(self._state.spec))
                return self.sandbox().run(job)

    def _key_for(self, spec: EnvironmentSpec) -> SandboxKey:
        """Return the environment with its limits: the user's where they are set, and else those of `spec`."""
        settings = self._settings
        defaults = {name: value for name, value in asdict(spec.limits).items() if name not in settings.model_fields_set}
        limits = Limits(
            memory=defaults.get("memory") or settings.memory,
            cpus=settings.cpus,
            processes=defaults.get("processes") or settings.processes,
            disk=defaults.get("disk") or settings.disk,
            network=settings.network,
        )
        return SandboxKey(spec.environment, limits)

    def _build(self, build: Build, *, is_trusted: bool) -> BuildResult:
        spec, host = self._state.spec, self.host
        environment = spec.environment
        install_key = environment.install and cache_key(environment.install)
        programs = environment.programs + (environment.system_packages.names if environment.system_packages else ())
        context = (self.backend.kind, environment.image, programs, install_key, spec.variables)
        host_digest = hashlib.sha256(ascii((host.files.digest, sorted(host.variables.items()))).encode()).hexdigest()

        def run(job: Job) -> Execution:
            self._emit(Step("Building the project"))
            with self.with_timeout(max(self.timeout, _BUILD_TIMEOUT)):
                return self.run(replace(job, runs_code=False))

        # Outputs may hold the host's secrets, or depend on the network or on the path of an unconfined sandbox.
        is_repeatable = not (host.files or host.secrets or self._settings.network or self.backend.kind == "unconfined")
        return self._builds.result(build, ascii((context, host_digest)), run, save=is_trusted and is_repeatable)

    def _with_project_inputs(self, job: Job) -> Job:
        """Place the job in its component, add what `include` and `env` name, and apply the build's changes."""
        scope, state = self._scope, self._state
        service_variables = state.spec.services.variables if job.runs_code else {}
        env = {**service_variables, **state.spec.variables, **self.host.variables, **job.env}
        if "PYTHONPATH" in job.env and (host_path := self.host.variables.get("PYTHONPATH")):
            env["PYTHONPATH"] += f":{host_path}"
        files = job.files
        if scope.folder:
            files = {**scope.outside, **Tree(files).moved_into(scope.folder)}
        files = {**_without_clashes(self.host.files, files), **files}
        files = {path: file for path, file in files.items() if path not in state.built.deleted}
        files |= _without_clashes(state.built.outputs, files)
        return replace(job, env=env, files=files, folder="/".join(filter(None, (scope.folder, job.folder))))

    def _report_missing_protections(self, sandbox: Sandbox) -> None:
        if missing := "; ".join(sandbox.unenforced):
            kind = self.backend.kind
            self.notify_once(f"The {kind} sandbox lacks these protections: {missing}.", warning=kind != "local")

    def _notify_all(self, spec: EnvironmentSpec) -> None:
        for line in spec.notices:
            self.notify_once(line)

    def notify_once(self, line: str, warning: bool = False) -> None:
        """Tell the user something, unless this run has said it already."""
        if line not in self._notified:
            self._notified.add(line)
            self._emit(Notice(line, warning))


def _without_clashes(added: Mapping[str, File], files: Mapping[str, File]) -> dict[str, File]:
    """Return the added files, except those where `files` have a folder, or have a file in place of their folder."""
    if not added:
        return {}
    folders = {folder for path in files for folder in parent_folders(path)}
    return {
        path: file
        for path, file in added.items()
        if path not in folders and files.keys().isdisjoint(parent_folders(path))
    }


def open_sandbox_manager(
    settings: Settings, trusted: Tree, emit: Emit, host: HostInputs | None = None
) -> "closing[SandboxManager]":
    """Choose the backend that the settings ask for, and return a manager to use in a `with` statement.

    Packages that `trusted` does not ask for count as new.
    """
    emit(Step("Starting the sandbox"))
    with _as_environment_failure():
        kind, network, offline = settings.sandbox, settings.build_network, settings.offline
        backend = open_backend(
            (kind, network, offline),
            lambda notify: choose_backend(kind, build_network=network, offline=offline, notify=notify),
            lambda text: emit(Notice(text)),
        )
    log_options(f"{backend.kind} sandbox, settings", {key: getattr(settings, key) for key in settings.model_fields_set})
    if settings.network:
        emit(Notice("The code under test can reach the network (--network).", warning=True))
    return closing(SandboxManager(backend, settings, trusted, emit, host))


@contextmanager
def _as_environment_failure(passthrough: type[SandboxError] | tuple[()] = ()) -> Iterator[None]:
    """Turn each `SandboxError` into an `EnvironmentFailure`, except those of the type `passthrough`."""
    try:
        yield
    except SandboxError as error:
        if isinstance(error, passthrough):
            raise
        raise EnvironmentFailure(str(error)) from error
