"""Where checks run."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from selfcorrect.config.schema import Settings
from selfcorrect.core.budget import Budget
from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.events import Emit, Notice, Step
from selfcorrect.core.host_inputs import HostInputs
from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.core.verdict import FailureKind, Finding
from selfcorrect.dependencies.environment import DependencyError, EnvironmentRequest, EnvironmentSpec
from selfcorrect.execution.access_log import AccessLog, with_access_hooks
from selfcorrect_sandboxes import (
    Environment,
    Execution,
    InstallFailed,
    Job,
    Limits,
    Sandbox,
    SandboxBackend,
    SandboxDied,
    SandboxError,
    choose_backend,
)

EnvironmentResolver = Callable[[Tree, EnvironmentRequest], EnvironmentSpec]


class SandboxManager:
    """One sandbox at a time: started when needed, and replaced if it dies or the dependencies change."""

    def __init__(
        self, backend: SandboxBackend, settings: Settings, trusted: Tree, emit: Emit, host: HostInputs | None = None
    ) -> None:
        self.backend = backend
        self.trusted = trusted
        self.host = host or HostInputs()
        self.timeout = settings.timeout
        self.limits = Limits(
            settings.memory, settings.cpus, settings.processes, settings.disk, network=settings.network
        )
        self.budget = Budget(settings.max_time, settings.token_budget, settings.max_cost)
        self.environment = Environment()
        self._request = EnvironmentRequest(
            trusted,
            backend.kind,
            settings.image,
            settings.extras,
            settings.groups,
            settings.packages,
            settings.new_packages,
        )
        self._settings = settings
        self._emit = emit
        self._notified: set[str] = set()
        self._uninstallable: dict[Environment, Finding] = {}
        self._warm_allowed = False
        self._access_log: AccessLog | None = None
        self._sandbox: Sandbox | None = None

    def ensure_environment(self, tree: Tree, provision: EnvironmentResolver) -> Finding | None:
        """Get a sandbox with the tree's dependencies, or say why there can be none."""
        try:
            provisions = provision(tree, self._request)
        except DependencyError as error:
            return Finding("dependency", str(error), file=error.file)
        for line in provisions.notices:
            self._notify_once(line)
        if provisions.environment != self.environment:
            self.close()
            self.environment = provisions.environment
        if self.environment not in self._uninstallable:
            try:
                self.sandbox()
            except InstallFailed as error:
                kind: FailureKind = "environment" if error.unreachable else "dependency"
                self._uninstallable[self.environment] = Finding(kind, str(error), detail=error.output)
        return self._uninstallable.get(self.environment)

    def run(self, job: Job) -> Execution:
        self.budget.check_time()
        job = replace(job, timeout=min(self.timeout, self.budget.seconds_left), warm=job.warm and self._warm_allowed)
        given = self._with_host_inputs(job)
        job = with_access_hooks(given) if self._access_log else given
        with _as_environment_failure():
            try:
                execution = self.sandbox().run(job)
            except SandboxDied:
                self._emit(Notice("The sandbox stopped answering. Starting a new one.", warning=True))
                self.close()
                execution = self.sandbox().run(job)
        if execution.exceeded == "time":
            self.budget.check_time()  # then it is the run's time that is up, and the code is not to blame
        if self._access_log:
            self._access_log.record(given, execution)
        return execution

    def _with_host_inputs(self, job: Job) -> Job:
        """Add what `include` and `env` name. The job's own files and variables win."""
        env = {**self.host.variables, **job.env}
        if "PYTHONPATH" in job.env and (more := self.host.variables.get("PYTHONPATH")):
            env["PYTHONPATH"] += f":{more}"
        if not self.host.files:
            return replace(job, env=env)
        folders = {folder for path in job.files for folder in parent_folders(path)}
        fitting = {
            path: file
            for path, file in self.host.files.items()
            if path not in folders and job.files.keys().isdisjoint(parent_folders(path))
        }
        return replace(job, env=env, files={**fitting, **job.files})

    def sandbox(self) -> Sandbox:
        if self._sandbox is None:
            with _as_environment_failure(but=InstallFailed):
                self._sandbox = self.backend.start(self.limits, self.environment)
            if missing := "; ".join(self._sandbox.unenforced):
                self._notify_once(
                    f"The {self.backend.kind} sandbox does not give: {missing}.", self.backend.kind != "local"
                )
        return self._sandbox

    @contextmanager
    def warm_mode(self) -> Iterator[None]:
        """The fast path. It is never the only witness of a pass."""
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

    def fresh_copy(self) -> "closing[SandboxManager]":
        """Return a manager for the confirming run: the same environment and budget, in a new sandbox, never warm."""
        fresh = SandboxManager(self.backend, self._settings, self.trusted, self._emit, self.host)
        fresh.environment = self.environment
        fresh.budget = self.budget
        fresh.timeout = self.timeout
        # Shared, so that neither a notice nor a failed install is repeated.
        fresh._notified = self._notified
        fresh._uninstallable = self._uninstallable
        return closing(fresh)

    def close(self) -> None:
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            sandbox.close()

    def _notify_once(self, line: str, warning: bool = False) -> None:
        if line not in self._notified:
            self._notified.add(line)
            self._emit(Notice(line, warning))


def open_sandbox_manager(
    settings: Settings, trusted: Tree, emit: Emit, host: HostInputs | None = None
) -> "closing[SandboxManager]":
    """Packages that `trusted` does not ask for count as new."""
    emit(Step("Starting the sandbox"))
    with _as_environment_failure():
        backend = choose_backend(
            settings.sandbox,
            build_network=settings.build_network,
            offline=settings.offline,
            notify=lambda text: emit(Notice(text)),
        )
    if settings.network:
        emit(Notice("The code under test can reach the network (--network).", warning=True))
    return closing(SandboxManager(backend, settings, trusted, emit, host))


@contextmanager
def _as_environment_failure(but: type[SandboxError] | tuple[()] = ()) -> Iterator[None]:
    try:
        yield
    except SandboxError as error:
        if isinstance(error, but):
            raise
        raise EnvironmentFailure(str(error)) from error
