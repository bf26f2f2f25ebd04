"""Cancelling work at a chosen point."""

import threading
from contextlib import contextmanager

from selfcorrect_sandboxes.cancellation import cancel_scope


@contextmanager
def cancelled_when(condition):
    """Run the block in a cancel scope whose event is set once `condition()` is true."""
    cancel = threading.Event()

    def watch():
        while not cancel.wait(0.02):
            if condition():
                cancel.set()

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        with cancel_scope(cancel):
            yield cancel
    finally:
        cancel.set()
        watcher.join()
