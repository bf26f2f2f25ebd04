"""The byte stream to a container's attached stdin and stdout."""

import socket
import threading
from contextlib import suppress
from typing import Any

from docker import APIClient
from docker.errors import APIError

from ..runner.wire import MessageChannel
from .daemon import DAEMON_ERRORS

STDOUT = 1
REMOVAL_TIMEOUT = 10  # seconds


class ContainerTransport:
    """A `RunnerTransport` that owns a created container.

    The container ends, and removes itself, when its stdin closes.
    """

    def __init__(self, api: APIClient, container: str) -> None:
        self._api = api
        self._container = container
        self._socket: Any = None  # a Unix, TCP or TLS socket, a named pipe or an ssh process
        self._frame_bytes_left = 0  # Docker's frames do not line up with our messages
        self._stderr = b""

    def start(self) -> None:
        """Attach to the container and start it."""
        # Attach first, or a host that died in between would leave it running. Podman looks for detach keys in data.
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1, "detachKeys": ""}
        self._attached: Any = self._api.attach_socket(self._container, params=streams)  # keeps the response alive
        self._socket = getattr(self._attached, "_sock", self._attached)  # a read-only file, where it wraps a socket
        self._socket.settimeout(None)
        self._frames = MessageChannel(self._socket.recv, self.send)
        self._api.start(self._container)

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive(self, size: int) -> bytes:
        while not self._frame_bytes_left:
            header = self._frames.read(8)
            length = int.from_bytes(header[4:])
            if header[0] == STDOUT:
                self._frame_bytes_left = length
            else:
                for chunk in self._frames.chunks(length):
                    self._stderr = (self._stderr + chunk)[-2000:]
        data: bytes = self._socket.recv(min(size, self._frame_bytes_left))
        self._frame_bytes_left -= len(data)
        return data

    @property
    def stderr_tail(self) -> str:
        return self._stderr.decode(errors="replace")

    def close(self) -> None:
        # On a thread, because a frozen daemon must not hold the host.
        removal = threading.Thread(target=self._remove, name="sandbox-removal", daemon=True)
        removal.start()
        removal.join(REMOVAL_TIMEOUT)

    def _remove(self) -> None:
        if self._socket is not None:
            with suppress(Exception):  # each kind of socket has its own way of being closed already
                self._socket.shutdown(socket.SHUT_RDWR)
        with suppress(*DAEMON_ERRORS):
            try:
                self._api.remove_container(self._container, force=True, v=True)
            except APIError:  # it is removing itself
                self._api.wait(self._container, timeout=REMOVAL_TIMEOUT, condition="removed")
        if self._socket is not None:
            with suppress(Exception):
                self._socket.close()
                self._attached._response.close()
