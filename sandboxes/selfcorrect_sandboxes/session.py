"""The host's end of the conversation with a runner, the same for every kind of sandbox."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import Protocol, TypeVar, get_args

from . import launch
from .files import File
from .manifest import Manifest, is_inside
from .protocol import MIB, Execution, Job, JobRefused, Kind, Limit, SandboxDied
from .runner.wire import Outcome, Request, Settings, Wire

GRACE = 30.0
"""Seconds of silence, beyond a job's own time, after which a sandbox counts as dead."""

T = TypeVar("T")


class Transport(Protocol):
    """A byte stream to a runner's stdin and from its stdout."""

    def send(self, data: bytes) -> None: ...

    def receive(self, size: int) -> bytes:
        """Up to `size` bytes; none at the end."""

    def close(self) -> None:
        """End the runner and all that it started, and wake a thread that is blocked on the stream."""

    @property
    def last_words(self) -> str:
        """The end of the runner's own stderr, once closed."""


class Session:
    """A `Sandbox`. It owns the transport, even if starting fails."""

    def __init__(
        self,
        kind: Kind,
        transport: Transport,
        settings: Settings,
        unenforced: tuple[str, ...],
        site: Iterable[tuple[str, File]] = (),
    ) -> None:
        self.kind: Kind = kind
        self.unenforced = unenforced
        self._transport = transport
        self._settings = settings
        self._site = dict(site)
        self._wire = Wire(self._receive, self._send)
        self._manifest: Manifest | None = None
        self._deadline = 0.0
        self._running = threading.Lock()
        self._closing = threading.Lock()
        self._closed = False
        self._workdir = self._watched(self._greet)

    def run(self, job: Job) -> Execution:
        if not job.command:
            raise ValueError("A job needs a command.")
        with self._running:
            if self._closed:
                raise SandboxDied(f"The {self.kind} sandbox is closed: start a new one.")
            manifest = self._manifest = Manifest(job, self._site, self._settings["disk"], self._manifest)
            return self._watched(lambda: self._exchange(job, manifest))

    def close(self) -> None:
        with self._closing:
            if not self._closed:
                self._transport.close()
                self._closed = True

    def _watched(self, conversation: Callable[[], T]) -> T:
        """Talk on another thread: not every transport has timeouts, and this one must stay open to Ctrl-C."""
        result: Future[T] = Future()

        def talk() -> None:
            try:
                result.set_result(conversation())
            except Exception as error:
                result.set_exception(error)

        self._allow(GRACE)
        try:
            threading.Thread(target=talk, name="sandbox", daemon=True).start()
            while not wait([result], timeout=0.2).done:
                if time.monotonic() > self._deadline:
                    raise TimeoutError("it did not answer in time")
            return result.result()
        except JobRefused:
            raise
        except Exception as error:  # each transport has its own errors, and a broken runner can say anything
            self.close()
            lines = self._transport.last_words.strip().splitlines()
            reason = lines[-1] if lines else str(error) or type(error).__name__
            raise SandboxDied(f"The {self.kind} sandbox stopped: {reason}") from error
        except BaseException:
            self.close()  # half a conversation cannot be taken up again
            raise

    def _greet(self) -> str:
        self._wire.write(launch.program(self._settings))
        return str(self._wire.read_message(MIB)["workdir"])

    def _exchange(self, job: Job, manifest: Manifest) -> Execution:
        self._wire.write_message(
            Request(
                entries=manifest.entries,
                command=list(job.command),
                env=dict(job.env),
                timeout=job.timeout,
                warm=job.warm,
                stdin=len(job.stdin),
            )
        )
        for digest in self._wire.read_message(MIB + 80 * len(manifest.contents))["missing"]:
            self._wire.write(manifest.contents[digest])
        self._wire.write(job.stdin)

        self._allow(job.timeout + GRACE)
        # JSON spends at most six bytes on one byte of either stream.
        reply = self._wire.read_message(8 * MIB + 12 * self._settings["output"])
        if "refused" in reply:
            raise JobRefused(f"The files do not go into the sandbox ({reply['refused']}): rename or ignore them.")
        return self._execution(reply)

    def _execution(self, outcome: Outcome) -> Execution:
        sizes = outcome["artifacts"]
        if sum(sizes.values()) > self._settings["artifacts"] or any(size < 0 for size in sizes.values()):
            raise ValueError("it sent more artifacts than allowed")
        if not all(map(is_inside, sizes)) or outcome["exceeded"] not in (None, *get_args(Limit)):
            raise ValueError("it sent a malformed result")
        return Execution(
            exit_code=int(outcome["exit_code"]),
            stdout=str(outcome["stdout"]),
            stderr=str(outcome["stderr"]),
            seconds=float(outcome["seconds"]),
            workdir=self._workdir,
            exceeded=outcome["exceeded"],
            artifacts={name: self._wire.read(size) for name, size in sizes.items()},
        )

    # Progress renews the grace, so that a large project can cross a slow link.

    def _send(self, data: bytes) -> None:
        self._transport.send(data)
        self._allow(GRACE)

    def _receive(self, size: int) -> bytes:
        data = self._transport.receive(size)
        self._allow(GRACE)
        return data

    def _allow(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
