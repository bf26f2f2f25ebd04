"""The driver that starts a server, waits until it answers, sends it requests, and stops it.

The host judges the replies, which are written to `server.jsonl`.
"""

from __future__ import annotations

import glob
import http.client
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from .progress_log import artifact_path

_LOOPBACK = ("127.0.0.1", "::1")
_MAX_BODY_BYTES = 1_000_000
_MAX_LOG_BYTES = 16_000
_SECONDS_TO_STOP = 2
_MAX_REDIRECTS = 5


def main(args: dict[str, Any]) -> int:
    """Start `args["script"]` and send it `args["requests"]`. Problems go into the log, so the exit code is always 0."""
    port = args["port"] or _free_port()
    if _listening_address(port):  # another program's, which is possible where the network is shared
        _write_entry(problem="taken", port=port)
        return 0
    server = _Server(args["script"], port)
    try:
        if address := _wait_until_ready(server, port, args):
            for request in args["requests"]:
                if not _run_request(server, address, request, args["timeout"]):
                    break
    finally:
        server.stop(signal.SIGTERM)
    return 0


class _Server:
    """The server's process, in its own session, with its output in a temporary file."""

    def __init__(self, script: str, port: int) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this process)
        self._log_offset = 0
        self.process = subprocess.Popen(
            ["sh", os.path.expandvars(script)],
            env={**os.environ, "PORT": str(port)},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )

    def new_output(self) -> str:
        """Return the end of what the server has printed since the last call."""
        size = os.fstat(self._log.fileno()).st_size
        start, self._log_offset = max(self._log_offset, size - _MAX_LOG_BYTES), size
        return os.pread(self._log.fileno(), max(0, size - start), start).decode(errors="replace")

    def ports(self) -> list[int]:
        """Return the TCP ports on which the server's processes listen. The list is empty without /proc."""
        open_files = set()
        for pid in self._pids():
            for link in glob.glob(f"/proc/{pid}/fd/*"):
                with suppress(OSError):
                    open_files.add(os.readlink(link))
        rows = []
        for table in glob.glob("/proc/net/tcp*"):
            with open(table, encoding="ascii") as stream:
                rows += [line.split() for line in stream]
        return sorted({int(row[1][-4:], 16) for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in open_files})

    def stop(self, first_signal: signal.Signals) -> None:
        """Send `first_signal` to the server's process group, wait briefly, and then kill it."""
        deadline = time.monotonic() + _SECONDS_TO_STOP
        with suppress(OSError):
            os.killpg(self.process.pid, first_signal)
            # The shell goes at once; the server under it may take a moment.
            while (self.process.poll() is None or self._pids()) and time.monotonic() < deadline:
                time.sleep(0.01)
            os.killpg(self.process.pid, signal.SIGKILL)

    def _pids(self) -> list[int]:
        pids = []
        for folder in glob.glob("/proc/[0-9]*"):
            with suppress(OSError):
                pid = int(os.path.basename(folder))
                if os.getsid(pid) == self.process.pid:
                    pids.append(pid)
        return pids


def _wait_until_ready(server: _Server, port: int, args: dict[str, Any]) -> tuple[str, int] | None:
    """Return the server's address once it passes the health check, or log why it did not and return None."""
    deadline, state = time.monotonic() + args["timeout"], dict[str, Any]()
    while server.process.poll() is None and time.monotonic() < deadline:
        ports = server.ports()
        candidates = [port] if args["port"] else [port, *ports]
        address = next(filter(None, map(_listening_address, candidates)), None)
        state = {"ports": ports}
        if address:
            state = _send(address, args["health"], args["timeout"]) if args["health"] else {"status": 200}
            if state.get("status", 500) < args["unhealthy"]:
                _write_entry(log=server.new_output())
                return address
        if address or ports:  # it is up, so more waiting is unlikely to help
            deadline = min(deadline, time.monotonic() + args["timeout"] / 10)
        time.sleep(0.02)
    code = server.process.poll()
    if code is None and state.get("ports") == []:
        server.stop(signal.SIGABRT)  # makes Python print its stack
    _write_entry(**{**state, "problem": "unready"}, exit_code=code, log=server.new_output())
    return None


def _run_request(server: _Server, address: tuple[str, int], request: dict[str, Any], timeout: float) -> bool:
    """Send one request, follow local redirects if it asks to, and log the reply.

    Return whether the server still runs.
    """
    reply = _send(address, request, timeout)
    for _ in range(_MAX_REDIRECTS if request["follow"] else 0):
        target = urlsplit(urljoin(request["path"], reply.get("headers", {}).get("location", "")))
        if reply.get("status", 0) // 100 != 3 or target.hostname not in (None, "localhost", *_LOOPBACK):
            break
        request = {**request, "path": target._replace(scheme="", netloc="").geturl()}
        if reply["status"] not in (307, 308):
            request |= {"method": "GET", "body": ""}
        reply = _send(address, request, timeout)
    if reply.get("problem") == "silent":
        server.stop(signal.SIGABRT)
    elif "problem" in reply:
        with suppress(subprocess.TimeoutExpired):
            server.process.wait(0.3)  # if it is crashing, let it print why
    _write_entry(**reply, exit_code=server.process.poll(), log=server.new_output())
    return server.process.poll() is None


def _send(address: tuple[str, int], request: dict[str, Any], timeout: float) -> dict[str, Any]:
    path = quote(request["path"], safe="%/:=&?~+!$,;'@()*[]")
    headers = {name: value.encode() for name, value in request["headers"].items()}
    try:
        with closing(http.client.HTTPConnection(*address, timeout=timeout)) as connection:
            connection.request(request["method"], path, request["body"].encode() or None, headers)
            reply = connection.getresponse()
            body = reply.read(_MAX_BODY_BYTES).decode(errors="replace")
    except TimeoutError:
        return {"problem": "silent"}
    except (OSError, ValueError, http.client.HTTPException) as error:
        return {"problem": "broken", "body": f"{type(error).__name__}: {error}"}
    return {
        "status": reply.status,
        "headers": {name.lower(): reply.getheader(name) for name in reply.headers},
        "body": body,
    }


def _listening_address(port: int) -> tuple[str, int] | None:
    for host in _LOOPBACK:
        with suppress(OSError), socket.create_connection((host, port), timeout=1) as probe:
            if probe.getsockname() != probe.getpeername():  # with no listener, TCP can connect a socket to itself
                return host, port
    return None


def _free_port() -> int:
    with socket.create_server((_LOOPBACK[0], 0)) as probe:
        return int(probe.getsockname()[1])


def _write_entry(**entry: object) -> None:
    with open(artifact_path("server.jsonl"), "a", encoding="utf-8") as stream:
        stream.write(json.dumps(entry) + "\n")
