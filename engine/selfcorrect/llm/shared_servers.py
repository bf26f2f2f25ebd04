"""Runs in one process share a built-in server: each copy of a model would take gigabytes, and all the cores."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_lock = threading.Lock()
_keepers: set[object] = set()
_servers: dict[Hashable, Any] = {}
_running = ExitStack()


@contextmanager
def shared_server_scope() -> Iterator[None]:
    """Shared servers stop when the last of these ends. It starts none."""
    with _lock:
        _keepers.add(keeper := object())
    try:
        yield
    finally:
        with _lock:
            _keepers.remove(keeper)
            if not _keepers:
                _servers.clear()
                _running.close()


def get_or_start_server(key: Hashable, start: Callable[[], AbstractContextManager[T]]) -> T:
    """For use inside `keeping_servers`. Whoever comes first starts the server."""
    with _lock:
        if key not in _servers:
            _servers[key] = _running.enter_context(start())
        server: T = _servers[key]
        return server
