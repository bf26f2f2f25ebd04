import fcntl
import os
import signal
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

from selfcorrect.llm import litellm_scope
from selfcorrect_sandboxes import Limits, SandboxError, choose_backend
from tests.support.docker import require_docker, require_namespaces
from tests.support.project import Project

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.register_profile("fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=10_000)
settings.load_profile("seeded")
# A shell starts background jobs with SIGINT ignored, and the programs that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

SLOW_FIXTURES = frozenset({"project", "backend", "confined"})  # each provides a sandbox
SLOW_MARKERS = frozenset({"docker", "real_agent", "real_model"})


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """Mark as slow each test that uses a sandbox, a real agent or a real model."""
    for item in items:
        markers = {marker.name for marker in item.iter_markers()}
        if SLOW_FIXTURES.intersection(item.fixturenames) or SLOW_MARKERS & markers:
            item.add_marker(pytest.mark.slow)


@cache
def _quickest_sandbox():
    """Tests of the engine take any sandbox. They run only programs that are written out in the tests."""
    try:
        choose_backend("local", notify=lambda _: None).start(Limits()).close()
    except SandboxError:
        return "unconfined"
    return "local"


@pytest.fixture(autouse=True, scope="session")
def _one_litellm():
    """Share litellm's process among the tests. Each run would otherwise start its own, which takes seconds."""
    with litellm_scope():
        yield


@pytest.fixture(autouse=True)
def _own_settings(request, monkeypatch, tmp_path_factory):
    """Give each test the default settings, whatever the developer's own are."""
    for name in os.environ:
        if name.startswith("SELFCORRECT_") and name != "SELFCORRECT_BUILD_NETWORK":
            monkeypatch.delenv(name)
    if request.node.get_closest_marker("no_search"):
        monkeypatch.setenv("SELFCORRECT_SEARCH", "false")
    monkeypatch.setattr("selfcorrect.core.secrets._registered", frozenset())  # a process remembers every run's
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))


@pytest.fixture(autouse=True)
def _cores(request, tmp_path_factory):
    """llama.cpp crawls on cores that it must share, so the other workers wait for it."""
    with open(tmp_path_factory.getbasetemp().parent / "cores.lock", "w") as lock:
        if hasattr(request.config, "workerinput"):
            fcntl.flock(lock, fcntl.LOCK_EX if request.node.get_closest_marker("real_model") else fcntl.LOCK_SH)
        yield


@pytest.fixture
def workdir(tmp_path):
    """A project folder for tests that only read and write files."""
    return Project(tmp_path / "project", sandbox=None)


@pytest.fixture
def project(workdir):
    """A project folder with a sandbox to run the product in."""
    workdir.sandbox = _quickest_sandbox()
    return workdir


@pytest.fixture(params=["local", pytest.param("docker", marks=pytest.mark.docker)])
def confined(request):
    """The name of each sandbox that enforces limits."""
    return (require_docker() if request.param == "docker" else require_namespaces()).kind
