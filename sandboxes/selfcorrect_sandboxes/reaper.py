"""The parent of an interactive program, which ends the program and every process that it started.

The arguments are `CONTROL_PIPE CLEANUP_FOLDER COMMAND...`. CONTROL_PIPE is the descriptor of a pipe from the host.
A byte on it ends the program. If it closes without one, the host has died, and CLEANUP_FOLDER is removed as well.
"""

import fcntl
import os
import select
import signal
import subprocess
import sys
import termios
import time

from .runner.deletion import remove_tree
from .runner.processes import ProcessTree

_SECONDS_TO_TERMINATE = 1
_CANNOT_START = 127


def main() -> None:
    """Run the command until it ends or the control pipe is written to or closed, and exit with the command's code."""
    control_pipe, cleanup_folder, command = int(sys.argv[1]), sys.argv[2], sys.argv[3:]
    processes = ProcessTree(confined=False)
    try:
        child = subprocess.Popen(command, start_new_session=True, preexec_fn=_take_terminal)
    except OSError as error:
        sys.stderr.write(f"{command[0]}: {error.strerror}\n")
        sys.exit(_CANNOT_START)
    processes.track(child.pid)
    host_died = False
    while processes.reap() and processes.exit_code is None:
        if select.select([control_pipe], [], [], 0.02)[0]:
            host_died = not os.read(control_pipe, 1)
            break
    processes.signal_all(signal.SIGTERM)
    deadline = time.monotonic() + _SECONDS_TO_TERMINATE
    while processes.reap() and time.monotonic() < deadline:
        time.sleep(0.01)
    processes.kill_all()
    if host_died and cleanup_folder:
        remove_tree(cleanup_folder)
    code = processes.exit_code or 0
    os._exit(code if code >= 0 else 128 - code)


def _take_terminal() -> None:
    if os.isatty(1):
        fcntl.ioctl(1, termios.TIOCSCTTY, 0)
