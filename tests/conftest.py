import fcntl
import os
import signal
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

from selfcorrect_sandboxes import Limits, SandboxError, choose
from tests.support.docker import require_docker, require_namespaces
from tests.support.project import Project

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.register_profile("fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=10_000)
settings.load_profile("seeded")
# A shell starts background jobs with SIGINT ignored, and the programs that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@cache
def _quickest_sandbox():
    """Tests of the engine take any sandbox. They run only programs that are written out in the tests."""
    try:
        choose("local", notify=lambda _: None).start(Limits()).close()
    except SandboxError:
        return "unconfined"
    return "local"


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path_factory):
    for name in os.environ:
        if name.startswith("SELFCORRECT_") and name != "SELFCORRECT_BUILD_NETWORK":
            monkeypatch.delenv(name)
    monkeypatch.setenv("SELFCORRECT_SEARCH", "false")  # it would mend the small bugs that are meant for a model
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
def project(tmp_path):
    return Project(tmp_path / "project", _quickest_sandbox())


@pytest.fixture(params=["local", pytest.param("docker", marks=pytest.mark.docker)])
def confined(request):
    """The name of each sandbox that enforces limits."""
    return (require_docker() if request.param == "docker" else require_namespaces()).kind
