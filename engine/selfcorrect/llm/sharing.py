"""Runs in one process share a built-in server: each copy of a model would take gigabytes, and all the cores."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from selfcorrect.llm.endpoint import Endpoint

_counting, _starting = threading.Lock(), threading.Lock()
_keepers: set[object] = set()
_endpoints: dict[Hashable, Endpoint] = {}
_running = ExitStack()


@contextmanager
def keeping_servers() -> Iterator[None]:
    """Shared servers stop when the last of these ends. It starts none."""
    with _counting:
        _keepers.add(keeper := object())
    try:
        yield
    finally:
        with _counting:
            _keepers.remove(keeper)
            if not _keepers:
                _endpoints.clear()
                _running.close()


def shared(key: Hashable, start: Callable[[], AbstractContextManager[Endpoint]]) -> Endpoint:
    """For use inside `keeping_servers`. Whoever comes first starts the server, and the others wait for it."""
    with _starting:
        if key not in _endpoints:
            _endpoints[key] = _running.enter_context(start())
        return _endpoints[key]
