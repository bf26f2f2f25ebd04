"""Shares built-in servers among the runs of one process, since each takes gigabytes of memory and all the cores."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeVar

from selfcorrect.llm.litellm_process import litellm_scope

T = TypeVar("T")

_lock = threading.Lock()
_open_scopes: set[object] = set()
_servers: dict[Hashable, Any] = {}
_server_stack = ExitStack()


@contextmanager
def shared_server_scope() -> Iterator[None]:
    """Keep shared servers and litellm running until the last open scope ends. Entering a scope starts nothing."""
    scope = object()
    with _lock:
        _open_scopes.add(scope)
    try:
        with litellm_scope():
            yield
    finally:
        with _lock:
            _open_scopes.remove(scope)
            if not _open_scopes:
                _servers.clear()
                _server_stack.close()


def get_or_start_server(key: Hashable, start: Callable[[], AbstractContextManager[T]]) -> T:
    """Return the shared server for `key`, starting it with `start` on first use. Call inside `shared_server_scope`."""
    with _lock:
        if key not in _servers:
            _servers[key] = _server_stack.enter_context(start())
        server: T = _servers[key]
        return server
