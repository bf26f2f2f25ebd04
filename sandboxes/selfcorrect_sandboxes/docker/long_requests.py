"""Requests to the daemon that may take minutes, made so that cancelling the run or Ctrl-C stops them."""

import copy
import math
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from docker import APIClient

from .. import cancellation

T = TypeVar("T")


def run_long_request(
    api: APIClient, request: Callable[[APIClient], T], discard: Callable[[T], object] | None = None
) -> T:
    """Return `request(client)`, for a copy of `api`. If the wait is interrupted, hang up on the streamed reply.

    The daemon then stops a build or a pull, and tags no image. docker-py has no call for that, and blocks in its
    reads, so the request runs on another thread.

    Args:
        discard: Receives the result of a request that succeeds after the wait was interrupted.
    """
    client: Any = copy.copy(api)
    vars(client).update(vars(api))  # its own way of copying drops the proxy settings
    result, abandoned = Future[T](), Future[None]()

    def watch(response: object, *, stream: bool = False, **_: object) -> None:
        if stream:
            abandoned.add_done_callback(lambda _: _hang_up(client, response))  # at once, if that has happened

    def run() -> None:
        try:
            result.set_result(request(client))
        except Exception as error:
            result.set_exception(error)

    def discard_result(_: object) -> None:
        with suppress(Exception):  # nobody is left to report it to
            if discard:
                discard(result.result())

    # With `Connection: close`, the daemon leaves a build's padding unread, and then does not notice a hang-up.
    client.headers = {**client.headers, "Connection": "keep-alive"}
    client.hooks = {"response": [watch]}
    try:
        threading.Thread(target=run, name="docker-request", daemon=True).start()
        cancellation.wait_for(result, math.inf)
    except BaseException:
        abandoned.set_result(None)
        result.add_done_callback(discard_result)
        raise
    return result.result()


def _hang_up(client: Any, response: object) -> None:
    with suppress(Exception):  # each kind of socket has its own way of being closed already
        stream = client._get_raw_response_socket(response)
        connection = getattr(stream, "_sock", stream)
        try:
            connection.shutdown(socket.SHUT_RDWR)  # unlike `close`, this wakes the thread that reads
        except Exception:
            connection.close()
