"""A runner that is a child process, on the host's own Python."""

import os
import signal
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress

from . import launch
from .runner.wipe import remove


def user_site() -> str | None:
    """The folder of `pip install --user`, if this Python uses it."""
    return site.USER_SITE if site.USER_SITE in sys.path else None


class ProcessTransport:
    """The runner ends when its socket closes. A parent-death signal would fire when the starting *thread* ends."""

    def __init__(self, command: Sequence[str], folder: str | None = None) -> None:
        self.last_words = ""
        self._folder = folder
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives until close()
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        environment = {**launch.ENVIRONMENT, "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"}
        if user_site():
            environment["PYTHONUSERBASE"] = site.getuserbase()
        with theirs:
            self._process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._log,
                cwd="/",
                env=environment,
                start_new_session=True,  # away from the user's terminal and its Ctrl-C
            )

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive(self, size: int) -> bytes:
        return self._socket.recv(size)

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        try:
            self._process.wait(timeout=1)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        if not self._log.closed:
            with self._log as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
                self.last_words = log.read().decode(errors="replace")
        if self._folder:
            remove(self._folder)  # a runner that was killed could not
