"""Where checks run."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.events import Emit, Notice
from selfcorrect_sandboxes import Backend, Execution, Job, Limits, Sandbox, SandboxDied, SandboxError


class Bench:
    """One sandbox, started when it is first needed and replaced if it dies."""

    def __init__(self, backend: Backend, limits: Limits, timeout: float, emit: Emit) -> None:
        self.backend = backend
        self.limits = limits
        self.timeout = timeout
        self.may_fork = False
        self._emit = emit
        self._sandbox: Sandbox | None = None

    def run(self, job: Job) -> Execution:
        job = replace(job, timeout=self.timeout, warm=job.warm and self.may_fork)
        try:
            try:
                return self.sandbox().run(job)
            except SandboxDied:
                self._emit(Notice("The sandbox stopped answering. Starting a new one.", warning=True))
                self.close()
                return self.sandbox().run(job)
        except SandboxError as error:
            raise EnvironmentFailure(str(error)) from error

    def sandbox(self) -> Sandbox:
        if self._sandbox is None:
            try:
                self._sandbox = self.backend.start(self.limits)
            except SandboxError as error:
                raise EnvironmentFailure(str(error)) from error
        return self._sandbox

    @contextmanager
    def forking(self) -> Iterator["Bench"]:
        """The fast path. It is never the only witness of a pass."""
        self.may_fork = True
        try:
            yield self
        finally:
            self.may_fork = False

    def fresh(self) -> "closing[Bench]":
        return closing(Bench(self.backend, self.limits, self.timeout, self._emit))

    def close(self) -> None:
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            sandbox.close()
