"""The child process in which litellm runs. Runs that overlap share it, since importing litellm takes seconds."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from selfcorrect.llm.child_process import ChildEnded, ChildProcess
from selfcorrect.llm.litellm_calls import load_litellm

_VARIABLES = {
    "LITELLM_MODE": "PRODUCTION",  # in any other mode, litellm loads the nearest .env file
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "LITELLM_OFFLINE_MODE": "true",  # no catalogues and no tokenizers; requests to models are not affected
}

_lock = threading.Lock()
_open_scopes: set[object] = set()
_process: ChildProcess | None = None


@contextmanager
def litellm_scope() -> Iterator[None]:
    """Keep litellm's process running until the last open scope ends. Entering a scope does not start it."""
    global _process
    scope = object()
    with _lock:
        _open_scopes.add(scope)
    try:
        yield
    finally:
        with _lock:
            _open_scopes.remove(scope)
            if _process and not _open_scopes:
                process, _process = _process, None
                process.close()


def litellm_process() -> ChildProcess:
    """Return the process for the functions of `litellm_calls`, starting it if necessary. This does not wait for it.

    Raises:
        ChildEnded: No `litellm_scope` is open, as when a request's thread outlives its cancelled run.
    """
    global _process
    with _lock:
        if not _open_scopes:
            raise ChildEnded("The run that opened this model has ended.")
        if _process and _process.has_ended:
            _process.close()
            _process = None
        _process = _process or ChildProcess("litellm", _VARIABLES, load_litellm)
        return _process
