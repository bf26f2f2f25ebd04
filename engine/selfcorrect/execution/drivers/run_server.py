"""Starts a server, waits until it answers, sends it requests, and stops it. Judging the replies is for the host."""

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
_LONGEST_BODY = 1_000_000
_LONGEST_LOG = 16_000
_SECONDS_TO_STOP = 2
_MOST_REDIRECTS = 5


class _Server:
    def __init__(self, script: str, port: int) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this process)
        self._read = 0
        self.process = subprocess.Popen(
            ["sh", os.path.expandvars(script)],
            env={**os.environ, "PORT": str(port)},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )

    def news(self) -> str:
        """The end of what it has printed since the last call."""
        size = os.fstat(self._log.fileno()).st_size
        start, self._read = max(self._read, size - _LONGEST_LOG), size
        return os.pread(self._log.fileno(), max(0, size - start), start).decode(errors="replace")

    def ports(self) -> list[int]:
        """Where its processes listen. Empty on systems without /proc."""
        held = set()
        for pid in self._pids():
            for link in glob.glob(f"/proc/{pid}/fd/*"):
                with suppress(OSError):
                    held.add(os.readlink(link))
        rows = []
        for table in glob.glob("/proc/net/tcp*"):
            with open(table, encoding="ascii") as stream:
                rows += [line.split() for line in stream]
        return sorted({int(row[1][-4:], 16) for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held})

    def stop(self, first: signal.Signals) -> None:
        deadline = time.monotonic() + _SECONDS_TO_STOP
        with suppress(OSError):
            os.killpg(self.process.pid, first)
            # The shell goes at once; the server under it may take a moment.
            while (self.process.poll() is None or self._pids()) and time.monotonic() < deadline:
                time.sleep(0.01)
            os.killpg(self.process.pid, signal.SIGKILL)

    def _pids(self) -> list[int]:
        pids = []
        for folder in glob.glob("/proc/[0-9]*"):
            with suppress(OSError):
                if os.getsid(pid := int(folder[6:])) == self.process.pid:
                    pids.append(pid)
        return pids


def main(args: dict[str, Any]) -> int:
    port = args["port"] or _free_port()
    if _listening(port):  # possible where the network is shared; it is not ours to talk to
        _note(problem="taken", port=port)
        return 0
    server = _Server(args["script"], port)
    try:
        if address := _await(server, port, args):
            for request in args["requests"]:
                if not _play(server, address, request, args["patience"]):
                    break
    finally:
        server.stop(signal.SIGTERM)
    return 0


def _await(server: _Server, port: int, args: dict[str, Any]) -> tuple[str, int] | None:
    deadline, state = time.monotonic() + args["patience"], dict[str, Any]()
    while server.process.poll() is None and time.monotonic() < deadline:
        ports = server.ports()
        address = next(filter(None, map(_listening, [port] if args["port"] else [port, *ports])), None)
        state = {"ports": ports}
        if address:
            state = _send(address, args["health"], args["patience"]) if args["health"] else {"status": 200}
            if state.get("status", 500) < args["unhealthy"]:
                _note(log=server.news())
                return address
        if address or ports:  # it is up, so more waiting is unlikely to help
            deadline = min(deadline, time.monotonic() + args["patience"] / 10)
        time.sleep(0.02)
    code = server.process.poll()
    if code is None and state.get("ports") == []:
        server.stop(signal.SIGABRT)  # Python answers with the stack that it hangs in
    _note(**{**state, "problem": "unready"}, exit_code=code, log=server.news())
    return None


def _play(server: _Server, address: tuple[str, int], request: dict[str, Any], patience: float) -> bool:
    """Whether the server can take another."""
    reply = _send(address, request, patience)
    for _ in range(_MOST_REDIRECTS if request["follow"] else 0):
        target = urlsplit(urljoin(request["path"], reply.get("headers", {}).get("location", "")))
        if reply.get("status", 0) // 100 != 3 or target.hostname not in (None, "localhost", *_LOOPBACK):
            break
        request = {**request, "path": target._replace(scheme="", netloc="").geturl()}
        request |= {} if reply["status"] in (307, 308) else {"method": "GET", "body": ""}
        reply = _send(address, request, patience)
    if reply.get("problem") == "silent":
        server.stop(signal.SIGABRT)
    elif "problem" in reply:
        with suppress(subprocess.TimeoutExpired):
            server.process.wait(0.3)  # for its last words
    _note(**reply, exit_code=server.process.poll(), log=server.news())
    return server.process.poll() is None


def _send(address: tuple[str, int], request: dict[str, Any], patience: float) -> dict[str, Any]:
    path = quote(request["path"], safe="%/:=&?~+!$,;'@()*[]")
    headers = {name: value.encode() for name, value in request["headers"].items()}
    try:
        with closing(http.client.HTTPConnection(*address, timeout=patience)) as connection:
            connection.request(request["method"], path, request["body"].encode() or None, headers)
            reply = connection.getresponse()
            body = reply.read(_LONGEST_BODY).decode(errors="replace")
    except TimeoutError:
        return {"problem": "silent"}
    except (OSError, ValueError, http.client.HTTPException) as error:
        return {"problem": "broken", "body": f"{type(error).__name__}: {error}"}
    return {
        "status": reply.status,
        "headers": {name.lower(): reply.getheader(name) for name in reply.headers},
        "body": body,
    }


def _listening(port: int) -> tuple[str, int] | None:
    for host in _LOOPBACK:
        with suppress(OSError), socket.create_connection((host, port), timeout=1) as probe:
            if probe.getsockname() != probe.getpeername():  # with no listener, TCP can connect a socket to itself
                return host, port
    return None


def _free_port() -> int:
    with socket.create_server((_LOOPBACK[0], 0)) as probe:
        return int(probe.getsockname()[1])


def _note(**entry: object) -> None:
    with open(artifact_path("server.jsonl"), "a", encoding="utf-8") as stream:
        stream.write(json.dumps(entry) + "\n")
