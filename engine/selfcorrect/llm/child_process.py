"""Calls functions in a child process, for libraries that change the process that imports them.

litellm, huggingface_hub and numpy set environment variables, import hooks or warning filters, and some of their options
exist only as variables. In a child, none of that reaches a program that uses the Python API.

Functions, arguments and results are pickled, so a function must be defined at the top of a module that the parent can
import, and must import such a library inside its body. The parent sends `(call id, kind, payload)` on the child's
stdin, and the child answers in the same form on its stdout.
"""

import gc
import itertools
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import IO, Any, Literal, TypeVar

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.text import strip_control_codes
from selfcorrect_sandboxes.cancellation import raise_if_cancelled

T = TypeVar("T")
_Kind = Literal["call", "stream", "next", "stop", "item", "result", "error"]

_POLL_SECONDS = 0.1
_READY = b"selfcorrect: ready"
# The parent's import path comes last, so that none of its files can replace a module of the standard library.
_START = f"import sys; sys.path += sys.argv[1:]; from {__name__} import serve; serve()"


class ChildEnded(EnvironmentFailure):
    """The child process could not start, crashed or was stopped."""


class ChildProcess:
    """A Python process that runs calls, each on its own thread. It ends with `close`, or when its parent dies."""

    def __init__(self, name: str, variables: Mapping[str, str], setup: Callable[[], object]) -> None:
        """Start the child, without waiting for it.

        Args:
            name: What the child is for, to complete "The process for" in an error.
            variables: Added to the parent's environment, as that is at the time of each call.
            setup: Runs in the child before any call.
        """
        self._name, self._variables = name, variables
        self._ids = itertools.count()
        self._replies: dict[int, SimpleQueue[tuple[_Kind, bytes]]] = {}
        self._write_lock = threading.Lock()
        self._last_words: str | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - the reader closes it
        # The working directory may be the project, whose code must not be imported.
        folders = [each for each in sys.path if os.path.isabs(each) and not _is_working_directory(each)]
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *folders],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=self._environment(),
                start_new_session=True,  # away from the terminal's Ctrl-C
            )
        except OSError as error:
            self._log.close()
            raise ChildEnded(f"The process for {name} cannot start: {error}. Fix that, and try again.") from None
        self._reader = threading.Thread(target=self._read_replies, name="child", daemon=True)
        self._reader.start()
        self._send(-1, "call", setup)

    @property
    def has_ended(self) -> bool:
        return self._last_words is not None

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Return `function(*arguments)`, or raise its error. The wait can be cancelled."""
        [result] = self._exchange("call", function, arguments)
        return result  # type: ignore[no-any-return]

    def stream(self, function: Callable[..., None], *arguments: object) -> Generator[Any, None, None]:
        """Call `function(send, *arguments)`, and yield each item that it passes to `send`.

        `send` returns when the next item is wanted. If the generator is closed instead, it raises `GeneratorExit`.
        """
        return self._exchange("stream", function, arguments)

    def close(self) -> None:
        """Kill the child, and wait until it is gone. Calls that are under way raise `ChildEnded`."""
        self._process.kill()
        assert self._process.stdin
        with self._write_lock, suppress(OSError):
            self._process.stdin.close()  # on Windows, only the virtual environment's launcher was killed
        self._process.wait()
        self._reader.join()

    def _exchange(self, kind: _Kind, function: object, arguments: object) -> Generator[Any, None, None]:
        call_id = next(self._ids)
        replies = self._replies[call_id] = SimpleQueue()
        try:
            self._send(call_id, kind, (self._environment(), function, arguments))
            while (reply := self._receive(replies))[0] == "item":
                yield reply[1]
                self._send(call_id, "next")
        finally:
            del self._replies[call_id]
            self._send(call_id, "stop")
        if reply[0] == "error":
            raise reply[1]
        if kind == "call":
            yield reply[1]

    def _receive(self, replies: SimpleQueue[tuple[_Kind, bytes]]) -> tuple[_Kind, Any]:
        while not (self.has_ended and replies.empty()):
            raise_if_cancelled()
            with suppress(Empty):
                kind, payload = replies.get(timeout=_POLL_SECONDS)
                return kind, pickle.loads(payload)
        raise ChildEnded(f"The process for {self._name} ended: {self._last_words}. Try again.")

    def _send(self, call_id: int, kind: _Kind, value: object = None) -> None:
        assert self._process.stdin
        payload = pickle.dumps(value)
        with self._write_lock, suppress(OSError, ValueError):  # `_receive` reports that the child has ended
            _write(self._process.stdin, call_id, kind, payload)

    def _read_replies(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
            for line in pipe:  # a `sitecustomize` may print something first
                if line.strip() == _READY:
                    break
            while True:
                call_id, kind, payload = pickle.load(pipe)
                if replies := self._replies.get(call_id):
                    replies.put((kind, payload))
        code = self._process.wait()
        with self._log as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
            last_line = strip_control_codes(log.read().decode(errors="replace")).strip().rpartition("\n")[2]
        reason = last_line[:200].rstrip(".") or f"its exit code was {code}"
        self._last_words = f"it was stopped by signal {-code}" if code < 0 else reason

    def _environment(self) -> dict[str, str]:
        return {**os.environ, **self._variables}


def serve() -> None:
    """Run the parent's calls until stdin closes, which happens however the parent ends. This is the child's `main`."""
    gc.set_threshold(50_000)  # imports create many lasting objects and little garbage, so collect less often
    _CallServer().run()


class _CallServer:
    """The child's end of the pipes."""

    def __init__(self) -> None:
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        # Neither a library nor a program that it starts may use the pipes.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._output.write(b"\n" + _READY + b"\n")
        self._write_lock = threading.Lock()
        self._requests: SimpleQueue[tuple[int, _Kind, bytes]] = SimpleQueue()
        self._orders: dict[int, SimpleQueue[_Kind]] = {}
        self._variables = dict(os.environ)

    def run(self) -> None:
        threading.Thread(target=self._read_requests, daemon=True).start()
        try:
            pickle.loads(self._requests.get()[2])()
            self._dispatch()
        except BaseException:
            traceback.print_exc()
            os._exit(1)  # a normal exit would wait for a library's threads

    def _dispatch(self) -> None:
        while True:
            call_id, kind, payload = self._requests.get()
            if kind in ("call", "stream"):
                variables, function, arguments = pickle.loads(payload)
                self._update_environment(variables)
                orders = self._orders[call_id] = SimpleQueue()
                if kind == "stream":
                    arguments = (partial(self._send_item, call_id, orders), *arguments)
                threading.Thread(target=self._run_call, args=(call_id, function, arguments), daemon=True).start()
            elif call_id in self._orders:
                self._orders[call_id].put(kind)
                if kind == "stop":
                    del self._orders[call_id]

    def _read_requests(self) -> None:
        try:
            while True:
                self._requests.put(pickle.load(self._input))
        finally:
            os._exit(0)

    def _update_environment(self, variables: dict[str, str]) -> None:
        """Repeat the parent's changes since its last call. What a library has set here stays."""
        for name in self._variables.keys() - variables.keys():
            os.environ.pop(name, None)
        os.environ.update(variables.items() - self._variables.items())
        self._variables = variables

    def _run_call(self, call_id: int, function: Callable[..., object], arguments: tuple[object, ...]) -> None:
        try:
            self._send(call_id, "result", function(*arguments))
        except BaseException as error:
            # To unpickle a library's own error, the parent would import that library.
            is_known = type(error).__module__.partition(".")[0] in ("builtins", "selfcorrect")
            is_sendable = is_known and isinstance(error, Exception)
            self._send(call_id, "error", error if is_sendable else RuntimeError(f"{type(error).__name__}: {error}"))

    def _send_item(self, call_id: int, orders: SimpleQueue[_Kind], item: object) -> None:
        self._send(call_id, "item", item)
        if orders.get() == "stop":
            raise GeneratorExit

    def _send(self, call_id: int, kind: _Kind, value: object) -> None:
        payload = pickle.dumps(value)
        with self._write_lock:
            _write(self._output, call_id, kind, payload)


def _write(pipe: IO[bytes], call_id: int, kind: _Kind, payload: bytes) -> None:
    """Send a message. Its payload is pickled apart, so that the thread that reads the pipe imports nothing."""
    pipe.write(pickle.dumps((call_id, kind, payload)))
    pipe.flush()


def _is_working_directory(folder: str) -> bool:
    try:
        return os.path.samefile(folder, os.curdir)
    except OSError:
        return False
