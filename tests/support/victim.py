"""A run that is killed at a chosen moment. It is forked from a process that has imported everything already."""

import os
import signal
import sys
import threading
import time

import selfcorrect.api
import selfcorrect.llm.routing
import selfcorrect.runs.launcher
from selfcorrect.core.events import Replied

_FILE_OPERATIONS = frozenset({"open", "os.rename", "os.link", "os.mkdir", "os.remove", "os.chmod", "sqlite3.connect"})


def develop(root, settings, environment, report, *, seconds=None, operations=None):
    """Dies after so many seconds, or at the file operation of that number in the project."""
    os.environ.update(environment)
    done = 0

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def audit(event, arguments):
        nonlocal done
        if event in _FILE_OPERATIONS and str(arguments[0]).startswith(str(root)):
            done += 1
            if done == operations:
                die()

    def note(event):
        if isinstance(event, Replied):
            report.send(event.prompt)

    sys.addaudithook(audit)
    if seconds is not None:
        timer = threading.Timer(seconds, die)
        timer.daemon = True
        timer.start()
    started = time.monotonic()
    selfcorrect.api.develop(root / "prompt.md", on_event=note, **settings)
    report.send((time.monotonic() - started, done))
