"""What the stand-ins for Jules and GitHub share: routes, a record of requests, and faults to order."""

import json
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.model_server import LoopbackServer, QuietHandler

HTML = b"<html><body><h1>502 Bad Gateway</h1></body></html>"


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: object
    data: bytes
    time: float

    @property
    def body(self):
        return json.loads(self.data)

    def __str__(self):
        return f"{self.method} {self.path}"


@dataclass
class Fault:
    """In place of the real answer. With no status, the connection is dropped."""

    status: int | None = None
    body: object = HTML
    headers: dict = field(default_factory=dict)
    carried_out: bool = False
    """The request has its effect all the same."""


def route(pattern):
    def mark(method):
        method.pattern = re.compile(pattern)
        return method

    return mark


class StandIn(LoopbackServer):
    """A route gives a body, or a tuple of status, body and headers. `world` has the clock, a lock and `tick`."""

    def __init__(self, world):
        super().__init__(_Handler)
        self.world, self.requests, self._orders = world, [], []
        self.chaos = lambda request: None
        self._routes = [getattr(self, name) for name, each in vars(type(self)).items() if hasattr(each, "pattern")]

    def on(self, pattern, what, times=1, skip=0):
        """`what` is a fault, or a function that is called before the request is served and may give one."""
        self._orders.append([re.compile(pattern), [None] * skip + [what] * times])

    def seen(self, pattern):
        return [request for request in self.requests if re.search(pattern, str(request))]

    def serve(self, request):
        with self.world.lock:
            self.world.tick()
            self.requests.append(request)
            queue = next((rest for pattern, rest in self._orders if rest and pattern.search(str(request))), None)
            fault = queue.pop(0) if queue else self.chaos(request)
            if callable(fault):
                fault = fault()
            if not isinstance(fault, Fault):
                return self._answer(request)
            if fault.carried_out:
                self._answer(request)
            return fault.status, fault.body, fault.headers

    def _answer(self, request):
        answer = self.refusal(request)
        for method in () if answer else self._routes:
            if match := method.pattern.fullmatch(str(request)):
                answer = method(request, *match.groups())
                break
        answer = self.not_found() if answer is None else answer
        return (*answer, {})[:3] if isinstance(answer, tuple) else (200, answer, {})


class _Handler(QuietHandler):
    def do_GET(self):
        owner, url = self.server.owner, urlsplit(self.path)
        length = int(self.headers.get("Content-Length", 0))
        if len(data := self.rfile.read(length)) < length:
            return  # its sender was killed
        query, now = dict(parse_qsl(url.query)), owner.world.clock.now()
        status, body, headers = owner.serve(Request(self.command, unquote(url.path), query, self.headers, data, now))
        if status:
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.start(status, {"Content-Length": len(data), **owner.headers(), **headers})
            self.wfile.write(data)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET
