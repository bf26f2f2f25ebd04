"""Programs that are talked to while they run, such as a coding agent. On the host, nothing confines them."""

import os
import selectors
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Protocol

TERMINAL_COLUMNS, TERMINAL_LINES = 80, 24

# Without the package's own `__init__`, the keeper starts in a few milliseconds.
_BOOT = (
    "import sys, types; package = sys.modules['kept'] = types.ModuleType('kept'); "
    "package.__path__ = [sys.argv.pop(1)]; from kept.reaper import main; main()"
)
_SHUTDOWN_TIMEOUT = 10


@dataclass(frozen=True)
class ProcessSpec:
    command: Sequence[str]
    folder: str
    variables: Mapping[str, str]
    terminal: bool = False
    takes_input: bool = False
    """If not, its input is at an end from the start."""


class InteractiveProcess(Protocol):
    def output(self) -> Iterator[tuple[bytes, bool]]:
        """Pieces as they come, and whether each is from stderr. It ends when the program does."""

    def write(self, data: bytes) -> None:
        """Blocks until the program reads, and raises `OSError` if it has ended."""

    def end_input(self) -> None: ...

    def close(self) -> int:
        """End it and all that it started. Gives its exit code."""


class HostProcess:
    """A keeper stands between us and the program, and ends all that it started even if we are killed."""

    def __init__(self, launch: ProcessSpec, leftovers: str = "") -> None:
        """The folder `leftovers` is removed if we die before `close`."""
        with ExitStack() as theirs, ExitStack() as ours:
            self._is_terminal = launch.terminal
            if launch.terminal:
                master, slave = _terminal()
                ends = [(master, slave), (os.dup(master), os.dup(slave)), (os.dup(master), os.dup(slave))]
            else:
                ends = [os.pipe()[::-1], os.pipe(), os.pipe()]
            ends.append(os.pipe()[::-1])
            files = [ours.enter_context(open(near, "r+b", buffering=0)) for near, _ in ends]
            self._input, self._stdout, self._stderr, self._lifeline = files
            stdin, stdout, stderr, lifeline = far = [far for _, far in ends]
            for descriptor in far:
                theirs.callback(os.close, descriptor)
            keeper = [sys.executable, "-I", "-S", "-c", _BOOT, os.path.dirname(__file__), str(lifeline), leftovers]
            self._process = subprocess.Popen(
                [*keeper, *launch.command],
                stdin=stdin if launch.takes_input else subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[lifeline],
                cwd=launch.folder,
                env=launch.variables,
                start_new_session=True,  # away from the user's terminal and its Ctrl-C
            )
            ours.pop_all()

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
        with suppress(OSError, ValueError), self._lifeline:
            self._lifeline.write(b".")
        try:
            self._process.wait(_SHUTDOWN_TIMEOUT)
        except subprocess.TimeoutExpired:
            self._process.kill()
        self._input.close()
        return self._process.wait()


def _terminal() -> tuple[int, int]:
    """It echoes nothing, and takes lines of any length."""
    import termios

    master, slave = os.openpty()
    modes = termios.tcgetattr(slave)
    modes[3] &= ~(termios.ECHO | termios.ICANON)
    modes[6][termios.VMIN], modes[6][termios.VTIME] = 1, 0
    termios.tcsetattr(slave, termios.TCSANOW, modes)
    termios.tcsetwinsize(slave, (TERMINAL_LINES, TERMINAL_COLUMNS))
    return master, slave
