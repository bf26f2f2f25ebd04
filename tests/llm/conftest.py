import os
import re
import socket

import pytest

from selfcorrect.core.events import Notice
from selfcorrect.core.settings import Settings
from selfcorrect.llm import Request, client, open_models


@pytest.fixture(autouse=True)
def own_servers_only(monkeypatch):
    """A connection to a port that the test did not open is refused, and fails the test."""
    for name in list(os.environ):
        if re.search(r"_API_(KEY|BASE)$|_BASE_URL$|^OLLAMA_|_PROXY$", name.upper()):
            monkeypatch.delenv(name)
    ports, strays = set(), []
    bind, resolve = socket.socket.bind, socket.getaddrinfo

    def binding(self, address):
        bind(self, address)
        ports.add(self.getsockname()[1])

    def resolving(host, port, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost") or (port and port not in ports):
            strays.append((host, port))
            raise socket.gaierror("not one of the test's servers")
        return resolve(host, port, *args, **kwargs)

    monkeypatch.setattr(socket.socket, "bind", binding)
    monkeypatch.setattr(socket, "getaddrinfo", resolving)
    yield ports
    assert not strays


@pytest.fixture
def dead_url():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/v1"


class User:
    """Opens models, and keeps their events."""

    def __init__(self):
        self.events = []

    def open(self, addresses=(), **settings):
        return open_models(Settings(**settings), self.events.append, addresses=addresses)

    def ask(self, request=None, **settings):
        with self.open(**settings) as models:
            return models.author.complete(request or Request("system", "user", 64))

    @property
    def notices(self):
        return [event.text for event in self.events if isinstance(event, Notice)]


@pytest.fixture
def user(monkeypatch):
    monkeypatch.setattr(client, "BACKOFF", (0, 0, 0))
    return User()
