"""Run as `LIFELINE LEFTOVERS COMMAND...`: the parent of an attended program, and of every orphan that it makes.

A byte on the lifeline asks for the end. If it closes without one, its other end has died.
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

_GRACE = 1
_CANNOT_START = 127


def main() -> None:
    lifeline, leftovers, command = int(sys.argv[1]), sys.argv[2], sys.argv[3:]
    processes = ProcessTree(confined=False)
    try:
        child = subprocess.Popen(command, start_new_session=True, preexec_fn=_take_terminal)
    except OSError as error:
        sys.stderr.write(f"{command[0]}: {error.strerror}\n")
        sys.exit(_CANNOT_START)
    processes.track(child.pid)
    is_orphaned = False
    while processes.reap() and processes.exit_code is None:
        if select.select([lifeline], [], [], 0.02)[0]:
            is_orphaned = not os.read(lifeline, 1)
            break
    processes.signal_all(signal.SIGTERM)
    deadline = time.monotonic() + _GRACE
    while processes.reap() and time.monotonic() < deadline:
        time.sleep(0.01)
    processes.kill_all()
    if is_orphaned and leftovers:
        remove_tree(leftovers)
    code = processes.exit_code or 0
    os._exit(code if code >= 0 else 128 - code)


def _take_terminal() -> None:
    if os.isatty(1):
        fcntl.ioctl(1, termios.TIOCSCTTY, 0)
