"""A caching proxy on loopback, in front of an OpenAI-compatible server."""

import json
import secrets
import select
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx

from benchmarks.humaneval.replies import Account, Cache, Cost, Line, Reply, chunk_of, digest, text_of
from selfcorrect.core.urls import is_loopback
from selfcorrect.llm.endpoint import server_root
from selfcorrect.llm.local_servers import probe_server

PACE = 0.02
"""Seconds for the client to hang up after each line of a cached reply, so that it is not charged for the rest."""
PATIENCE = 10.0
"""Seconds for the client to hang up at the end of an incomplete cached reply."""


class Proxy(ThreadingHTTPServer):
    """A server that answers repeated requests from a cache, and charges each reply to the current account."""

    def __init__(self, base: str, key: str | None, model: str, cache: Cache) -> None:
        if (server := probe_server(base, key)) is None:
            raise SystemExit(f"No server answers at {base}. Start it, or correct --api-base.")
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.key = f"http://127.0.0.1:{self.server_port}/v1", secrets.token_hex(16)
        self.model, self.cache = model, cache
        self.base = f"{server.base_url}/v1" if server.kind == "Ollama" else server.base_url
        self.server_options = {"timings_per_token": True} if server.kind == "llama.cpp" else {}
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.upstream = httpx.Client(headers=headers, timeout=900, trust_env=not is_loopback(base))
        self.account: Account | None = None
        self.answered = self.paid = 0
        """Requests that got a reply, and those of them that reached the model."""
        self.turn = threading.Lock()
        """Serialises requests, so that the time of one does not include waiting for others."""

    @contextmanager
    def serving(self) -> Iterator["Proxy"]:
        """Serve requests in a background thread until the block ends."""
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield self
        finally:
            self.shutdown()
            self.server_close()

    def spent(self) -> Cost:
        """Return the current account's total, after waiting for any request in progress."""
        with self.turn:
            return self.account.total if self.account else Cost()


class _Handler(BaseHTTPRequestHandler):
    server: Proxy

    def log_message(self, *_: Any) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError, httpx.TransportError):  # the client sees a broken reply, and says so
            super().handle()

    def do_GET(self) -> None:
        pages = {"/v1/models": f"{self.server.base}/models", "/props": f"{server_root(self.server.base)}/props"}
        if self._admits(self.path in pages):
            self._pass_on(self.server.upstream.get(pages[self.path]))

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self._admits(self.path == "/v1/chat/completions"):
            return
        request, proxy = json.loads(body), self.server
        key = digest([proxy.model, request])
        with proxy.turn:
            kept = proxy.cache.get(key)
            read = self._replay(key, request, kept) if kept else self._relay(key, request)
            if read and proxy.account:
                proxy.account.charge(key, request, Cost.of(request, read))

    def _admits(self, is_known: bool) -> bool:
        has_key = self.headers.get("Authorization") == f"Bearer {self.server.key}"
        if not (is_known and has_key):
            self.send_error(404 if has_key else 401)
        return is_known and has_key

    def _relay(self, key: str, request: dict[str, Any]) -> list[Line]:
        proxy, lines, started = self.server, list[Line](), time.monotonic()
        counting = {"stream_options": {"include_usage": True}, **proxy.server_options} if request.get("stream") else {}
        with proxy.upstream.stream("POST", f"{proxy.base}/chat/completions", json=counting | request) as response:
            if not response.is_success:
                self._pass_on(response)
                return []
            proxy.paid += 1
            self._begin(request)
            is_whole = True
            for text in filter(None, response.iter_lines()):
                if not self._send(text):
                    is_whole = False
                    break
                lines.append((round(time.monotonic() - started, 3), text))
        chunks = [chunk_of(text) for _, text in lines]
        has_ended = any(choice.get("finish_reason") for each in chunks for choice in each.get("choices") or ())
        if lines and (has_ended or not is_whole or not request.get("stream")):  # else the server broke off
            proxy.cache.put(key, request, Reply(lines, is_whole))
        return lines

    def _replay(self, key: str, request: dict[str, Any], reply: Reply) -> list[Line]:
        self._begin(request)
        for count, (_, text) in enumerate(reply.lines):
            if not self._send(text):
                return reply.lines[:count]
            if any(mark in text_of(chunk_of(text)) for mark in "\n`"):
                self._has_hung_up(PACE)
        if reply.is_whole or self._has_hung_up(PATIENCE):
            return reply.lines
        # This client wants more than was cached. It will see a broken stream and retry, which reaches the model.
        self.server.cache.forget(key)
        return []

    def _begin(self, request: dict[str, Any]) -> None:
        self.server.answered += 1
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()

    def _send(self, line: str) -> bool:
        with suppress(ConnectionError):
            if not self._has_hung_up(0):
                self.wfile.write(f"{line}\n\n".encode())
                return True
        return False

    def _has_hung_up(self, within: float) -> bool:
        """Return whether the client disconnects within the time. The request is read, so only EOF can follow."""
        return bool(select.select([self.connection], [], [], within)[0])

    def _pass_on(self, response: httpx.Response) -> None:
        self.send_response(response.status_code)
        self.send_header("Content-Type", response.headers.get("Content-Type", "application/json"))
        self.end_headers()
        self.wfile.write(response.read())
