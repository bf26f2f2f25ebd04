"""The running sandboxes of one run: one for each distinct environment of the project's components."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from contextvars import copy_context
from pathlib import Path
from typing import NamedTuple

from selfcorrect.dependencies.environment import EnvironmentSpec
from selfcorrect_sandboxes import (
    Environment,
    InstallFailed,
    Limits,
    Sandbox,
    SandboxBackend,
    cache_key,
    environments_folder,
)


class SandboxKey(NamedTuple):
    """What decides whether two components can share a sandbox."""

    environment: Environment
    limits: Limits


class SandboxPool:
    """Starts sandboxes when they are first needed, and keeps them until they are closed.

    Args:
        on_start: Called with each new sandbox.
    """

    def __init__(self, backend: SandboxBackend, on_start: Callable[[Sandbox], None]) -> None:
        self.failed_installs: dict[Environment, InstallFailed] = {}
        self._backend = backend
        self._on_start = on_start
        self._sandboxes: dict[SandboxKey, Sandbox] = {}
        self._spares: dict[SandboxKey, Future[Sandbox]] = {}
        self._closing: Future[None] | None = None

    def get(self, key: SandboxKey) -> Sandbox:
        """Return the sandbox for `key`. An install that has failed is not tried again, and raises the same error."""
        if error := self.failed_installs.get(key.environment):
            raise error
        if key not in self._sandboxes:
            try:
                self._sandboxes[key] = self._take_spare(key) or self._backend.start(key.limits, key.environment)
            except InstallFailed as error:
                self.failed_installs[key.environment] = error
                raise
            self._on_start(self._sandboxes[key])
        return self._sandboxes[key]

    def start_first_working(
        self, spec: EnvironmentSpec, key_for: Callable[[EnvironmentSpec], SandboxKey]
    ) -> EnvironmentSpec:
        """Start the sandbox of `spec`, or of its fallback if its install fails. Return the spec that worked.

        A failure that a fallback has overcome is recorded on disk, so later runs go straight to that fallback.
        """
        record = self._failure_record(spec.environment)
        if record and record.exists() and (fallback := spec.fallback(record.read_text(encoding="utf-8"))):
            return self.start_first_working(fallback, key_for)
        try:
            self.get(key_for(spec))
        except InstallFailed as error:
            if error.unreachable or not record or not (fallback := spec.fallback(error.output)):
                raise
            spec = self.start_first_working(fallback, key_for)
            with suppress(OSError):  # without the record, the next run only takes longer
                record.parent.mkdir(parents=True, exist_ok=True)
                record.write_text(error.output, encoding="utf-8", errors="replace")
                record.with_name("ready").touch()  # for `clean`, which lists it with the environments
        return spec

    def start_spares(self) -> None:
        """Start a second sandbox like each running one, in the background. It runs nothing until it is taken."""
        starter = ThreadPoolExecutor(1, thread_name_prefix="spare-sandbox")
        for key in self._sandboxes.keys() - self._spares.keys():
            self._spares[key] = starter.submit(copy_context().run, self._backend.start, key.limits, key.environment)
        starter.shutdown(wait=False)

    def give_spares_to(self, other: "SandboxPool") -> None:
        """Let a new pool use the spares in place of sandboxes that it would start. It then has to close them."""
        other._spares, self._spares = self._spares, {}

    def close(self, key: SandboxKey) -> None:
        """Stop one sandbox, if it is running."""
        if sandbox := self._sandboxes.pop(key, None):
            sandbox.close()

    def close_all_but(self, keep: set[SandboxKey]) -> None:
        """Stop every sandbox and every spare whose key is not in `keep`."""
        with ExitStack() as stack:
            for key in self._spares.keys() - keep:
                spare = self._spares.pop(key)
                if not spare.cancel():
                    stack.callback(_close_spare, spare)
            for key in self._sandboxes.keys() - keep:
                self.close(key)

    def close_in_background(self, close: Callable[[], None]) -> None:
        """Call `close` on another thread, so that a verdict need not wait for its sandboxes to stop."""
        previous, closer = self._closing, ThreadPoolExecutor(1, thread_name_prefix="closing-sandbox")
        self._closing = closer.submit(copy_context().run, close)
        closer.shutdown(wait=False)
        if previous:
            previous.result()

    def wait_until_closed(self) -> None:
        """Wait for the last `close_in_background`, and raise its error."""
        closing, self._closing = self._closing, None
        if closing:
            closing.result()

    def _take_spare(self, key: SandboxKey) -> Sandbox | None:
        """Wait for the spare to start, and return it. If it fails to, an ordinary start will report why."""
        if key not in self._spares:
            return None
        error = self._spares[key].exception()  # it stays listed meanwhile, so that Ctrl-C does not lose it
        spare = self._spares.pop(key)
        return None if error else spare.result()

    def _failure_record(self, environment: Environment) -> Path | None:
        if not environment.install:
            return None
        key = cache_key(environment.install, "failed", self._backend.kind, environment.image or "")
        return environments_folder() / key / "failure.log"


def _close_spare(spare: Future[Sandbox]) -> None:
    if not spare.exception():
        spare.result().close()
