import os
import re
import socket

import platformdirs
import psutil
import pytest
from huggingface_hub import constants

from selfcorrect.config.schema import Settings
from selfcorrect.core.events import Notice
from selfcorrect.llm import ModelRequest, open_models, retry
from selfcorrect.llm.embedded import cache
from tests.llm.stand_in_hub import StandInHub


def ports_of_children():
    return {
        connection.laddr.port for child in psutil.Process().children() for connection in child.net_connections("tcp")
    }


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
        if host not in ("127.0.0.1", "localhost") or (port and port not in ports and port not in ports_of_children()):
            strays.append((host, port))
            raise socket.gaierror("not one of the test's servers")
        return resolve(host, port, *args, **kwargs)

    monkeypatch.setattr(socket.socket, "bind", binding)
    monkeypatch.setattr(socket, "getaddrinfo", resolving)
    yield
    assert not strays


@pytest.fixture
def dead_url():
    """The URL of a port that the test has bound, and on which nothing listens."""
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
            return models.author.complete(request or ModelRequest("system", "user", 64))

    @property
    def notices(self):
        return [event.text for event in self.events if isinstance(event, Notice)]


@pytest.fixture
def user(monkeypatch):
    monkeypatch.setattr(retry, "BACKOFF", (0, 0, 0))
    monkeypatch.setattr(retry, "RATE_LIMIT_BACKOFF", (0,) * len(retry.RATE_LIMIT_BACKOFF))
    return User()


@pytest.fixture
def store(tmp_path, monkeypatch):
    """An empty cache folder for downloaded models."""
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    return tmp_path / "cache" / "models"


@pytest.fixture
def hub_for_child(store, tmp_path, monkeypatch):
    """A stand-in for Hugging Face, which the download's child process finds through its variables."""
    with StandInHub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.root)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub-home"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "users-cache"))
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        yield hub


class InProcess:
    """Does the work of a `ChildProcess` in this one."""

    def call(self, function, *arguments):
        return function(*arguments)

    def stream(self, function, *arguments):
        items = []
        function(items.append, *arguments)
        return items

    def close(self):
        pass


@pytest.fixture
def hub(hub_for_child, tmp_path, monkeypatch):
    """The same stand-in, with downloads in this process, where they are quicker and can be patched."""
    monkeypatch.setattr(cache, "_start_hub_process", InProcess)
    for name, value in {
        "ENDPOINT": hub_for_child.root,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub_for_child.root + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "users-cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    return hub_for_child
