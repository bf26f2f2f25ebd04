"""The owner of the sandbox in which a run's checks execute."""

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
    """Runs jobs in one sandbox, which it starts when needed and replaces if it dies or the dependencies change.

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
        self.timeout = settings.timeout
        self.limits = Limits(
            memory=settings.memory,
            cpus=settings.cpus,
            processes=settings.processes,
            disk=settings.disk,
            network=settings.network,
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

    def ensure_environment(self, tree: Tree, resolve: EnvironmentResolver) -> Finding | None:
        """Start a sandbox with the tree's dependencies. Return a finding if they cannot be resolved or installed.

        `resolve` comes from the tree's language. It is passed in because this package may not import `languages`.
        """
        try:
            spec = resolve(tree, self._request)
        except DependencyError as error:
            return Finding("dependency", str(error), file=error.file)
        for line in spec.notices:
            self._notify_once(line)
        if spec.environment != self.environment:
            self.close()
            self.environment = spec.environment
        if self.environment not in self._uninstallable:
            try:
                self.sandbox()
            except InstallFailed as error:
                kind: FailureKind = "environment" if error.unreachable else "dependency"
                self._uninstallable[self.environment] = Finding(kind, str(error), detail=error.output)
        return self._uninstallable.get(self.environment)

    def run(self, job: Job) -> Execution:
        """Run a job with the host inputs added, within the timeout and the time budget. If the sandbox dies, the job is
        tried once more in a new one.

        Raises:
            EnvironmentFailure: No sandbox can run the job.
            RunHalted: The run's time budget is used up.
        """
        self.budget.check_time()
        job = replace(job, timeout=min(self.timeout, self.budget.seconds_left), warm=job.warm and self._warm_allowed)
        without_hooks = self._with_host_inputs(job)
        job = with_access_hooks(without_hooks) if self._access_log else without_hooks
        with _as_environment_failure():
            try:
                execution = self.sandbox().run(job)
            except SandboxDied:
                self._emit(Notice("The sandbox stopped answering. Starting a new one.", warning=True))
                self.close()
                execution = self.sandbox().run(job)
        if execution.exceeded == "time":
            self.budget.check_time()  # if the run's time is up, the code is not to blame
        if self._access_log:
            self._access_log.record(without_hooks, execution)
        return execution

    def _with_host_inputs(self, job: Job) -> Job:
        """Add the files and variables of the `include` and `env` settings. The job's own take precedence."""
        env = {**self.host.variables, **job.env}
        if "PYTHONPATH" in job.env and (host_path := self.host.variables.get("PYTHONPATH")):
            env["PYTHONPATH"] += f":{host_path}"
        if not self.host.files:
            return replace(job, env=env)
        folders = {folder for path in job.files for folder in parent_folders(path)}
        host_files = {
            path: file
            for path, file in self.host.files.items()
            if path not in folders and job.files.keys().isdisjoint(parent_folders(path))
        }
        return replace(job, env=env, files={**host_files, **job.files})

    def sandbox(self) -> Sandbox:
        """Return the current sandbox, starting it if needed."""
        if self._sandbox is None:
            with _as_environment_failure(passthrough=InstallFailed):
                self._sandbox = self.backend.start(self.limits, self.environment)
            if missing := "; ".join(self._sandbox.unenforced):
                kind = self.backend.kind
                self._notify_once(f"The {kind} sandbox lacks these protections: {missing}.", warning=kind != "local")
        return self._sandbox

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
        """Stop the current sandbox. The next job starts a new one."""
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
    """Choose the backend that the settings ask for, and return a manager to use in a `with` statement.

    Packages that `trusted` does not ask for count as new.
    """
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
def _as_environment_failure(passthrough: type[SandboxError] | tuple[()] = ()) -> Iterator[None]:
    """Turn each `SandboxError` into an `EnvironmentFailure`, except those of the type `passthrough`."""
    try:
        yield
    except SandboxError as error:
        if isinstance(error, passthrough):
            raise
        raise EnvironmentFailure(str(error)) from error
