"""Interactive programs, such as a coding agent, whose input and output are streamed while they run.

`HostProcess` runs one on the host, where nothing confines it. `docker.interactive` runs one in a container.
"""

import os
import selectors
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Protocol

TERMINAL_COLUMNS, TERMINAL_LINES = 80, 24

# This skips the package's own `__init__`, so that the reaper starts in a few milliseconds.
_START_REAPER = (
    "import sys, types; package = sys.modules['_reaper_package'] = types.ModuleType('_reaper_package'); "
    "package.__path__ = [sys.argv.pop(1)]; from _reaper_package.reaper import main; main()"
)
_SHUTDOWN_TIMEOUT = 10


@dataclass(frozen=True)
class ProcessSpec:
    """How to start an interactive program."""

    command: Sequence[str]
    folder: str
    variables: Mapping[str, str]
    terminal: bool = False
    takes_input: bool = False
    """If false, the program's stdin is empty."""


class InteractiveProcess(Protocol):
    """A running interactive program."""

    def output(self) -> Iterator[tuple[bytes, bool]]:
        """Yield each chunk of output with whether it is from stderr, until the program ends."""

    def write(self, data: bytes) -> None:
        """Send input, blocking until the program reads it. Raise `OSError` if the program has ended."""

    def end_input(self) -> None:
        """Close the program's stdin."""

    def close(self) -> int:
        """End the program and all that it started, and return its exit code."""


class HostProcess:
    """An `InteractiveProcess` on the host.

    Its parent is `reaper`, which ends the program and all that it started even if this process is killed.
    """

    def __init__(self, spec: ProcessSpec, cleanup_folder: str = "") -> None:
        """Start the program. The reaper removes `cleanup_folder` if this process dies before `close`."""
        with ExitStack() as child_ends, ExitStack() as parent_ends:
            self._is_terminal = spec.terminal
            # Pairs of our descriptor and the child's, for stdin, stdout, stderr and the reaper's control pipe.
            if spec.terminal:
                master, slave = _open_terminal()
                ends = [(master, slave), (os.dup(master), os.dup(slave)), (os.dup(master), os.dup(slave))]
            else:
                ends = [os.pipe()[::-1], os.pipe(), os.pipe()]
            ends.append(os.pipe()[::-1])
            files = [parent_ends.enter_context(open(ours, "r+b", buffering=0)) for ours, _ in ends]
            self._input, self._stdout, self._stderr, self._control_pipe = files
            stdin, stdout, stderr, control_pipe = (theirs for _, theirs in ends)
            for descriptor in (stdin, stdout, stderr, control_pipe):
                child_ends.callback(os.close, descriptor)
            reaper = [sys.executable, "-I", "-S", "-c", _START_REAPER, os.path.dirname(__file__)]
            self._process = subprocess.Popen(
                [*reaper, str(control_pipe), cleanup_folder, *spec.command],
                stdin=stdin if spec.takes_input else subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[control_pipe],
                cwd=spec.folder,
                env=spec.variables,
                start_new_session=True,  # away from the user's terminal and its Ctrl-C
            )
            parent_ends.pop_all()

    def output(self) -> Iterator[tuple[bytes, bool]]:
        with self._stdout, self._stderr, selectors.DefaultSelector() as selector:
            for stream in (self._stdout,) if self._is_terminal else (self._stdout, self._stderr):
                selector.register(stream, selectors.EVENT_READ)
            while selector.get_map():
                for key, _ in selector.select():
                    try:
                        data = os.read(key.fd, 65536)
                    except OSError:  # how a terminal ends on Linux
                        data = b""
                    if data:
                        yield data, key.fileobj is self._stderr
                    else:
                        selector.unregister(key.fileobj)

    def write(self, data: bytes) -> None:
        while data and not self._input.closed:
            data = data[self._input.write(data) :]

    def end_input(self) -> None:
        self._input.close()

    def close(self) -> int:
        with suppress(OSError, ValueError), self._control_pipe:
            self._control_pipe.write(b".")
        try:
            self._process.wait(_SHUTDOWN_TIMEOUT)
        except subprocess.TimeoutExpired:
            self._process.kill()
        self._input.close()
        return self._process.wait()


def _open_terminal() -> tuple[int, int]:
    """Return both ends of a pseudo-terminal that echoes nothing and accepts lines of any length."""
    import termios

    master, slave = os.openpty()
    modes = termios.tcgetattr(slave)
    modes[3] &= ~(termios.ECHO | termios.ICANON)
    modes[6][termios.VMIN], modes[6][termios.VTIME] = 1, 0
    termios.tcsetattr(slave, termios.TCSANOW, modes)
    termios.tcsetwinsize(slave, (TERMINAL_LINES, TERMINAL_COLUMNS))
    return master, slave
