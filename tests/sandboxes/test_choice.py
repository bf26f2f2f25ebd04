"""Which sandbox `choose_backend` returns, and what it tells the user."""

import hashlib
import json
import os
import subprocess
import sys

import pytest

from selfcorrect_sandboxes import SandboxUnavailable, choose_backend
from selfcorrect_sandboxes.docker import daemon, image
from tests.support.docker import require_docker, require_namespaces

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs Unix sockets")


@pytest.fixture
def engine():
    """Listed before `no_docker`, it finds the real daemon."""
    return require_docker().daemon


@pytest.fixture
def no_docker(tmp_path, monkeypatch):
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setattr(daemon, "default_endpoints", lambda: [f"unix://{tmp_path}/absent.sock"])


def use_context(folder, endpoint):
    meta = folder / "contexts" / "meta" / hashlib.sha256(b"mine").hexdigest()
    meta.mkdir(parents=True)
    endpoints = {"docker": {"Host": endpoint, "SkipTLSVerify": False}}
    (meta / "meta.json").write_text(json.dumps({"Name": "mine", "Metadata": {}, "Endpoints": endpoints}))
    (folder / "config.json").write_text('{"currentContext": "mine"}')


def refusal(wanted, **options):
    with pytest.raises(SandboxUnavailable) as caught:
        choose_backend(wanted, notify=lambda line: None, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_importing_is_light():
    source = "import sys, selfcorrect_sandboxes; print({'docker', 'resource', 'ctypes'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "set()\n"


@pytest.mark.docker
def test_auto_takes_docker_silently(engine):
    assert choose_backend("auto", offline=True, notify=pytest.fail).kind == "docker"


@pytest.mark.docker
def test_the_current_context_is_used(engine, no_docker, tmp_path):
    use_context(tmp_path, engine.endpoint)
    assert choose_backend("auto", notify=pytest.fail).kind == "docker"


def test_a_context_that_is_down_is_named(no_docker, tmp_path):
    use_context(tmp_path, f"unix://{tmp_path}/down.sock")
    assert "down.sock, set by the context 'mine'" in refusal("auto")


@pytest.mark.parametrize(
    ("variable", "value"),
    [("DOCKER_HOST", "unix://{}/down.sock"), ("DOCKER_HOST", "bad://"), ("DOCKER_CONTEXT", "typo")],
)
def test_a_configured_daemon_never_falls_back(no_docker, tmp_path, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value.format(tmp_path))
    assert value.format(tmp_path) in refusal("auto")


def test_without_docker_auto_is_local_and_says_why(no_docker):
    require_namespaces()
    lines = []
    assert choose_backend("auto", notify=lines.append).kind == "local"
    (line,) = lines
    assert "absent.sock" in line
    assert "absent.sock" in refusal("docker")


def test_with_neither_auto_refuses_and_names_the_ways_on(no_docker, tmp_path, monkeypatch):
    unshare = tmp_path / "unshare"
    unshare.write_text("#!/bin/sh\necho 'unshare: unshare failed: Operation not permitted' >&2; exit 1")
    unshare.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    message = refusal("auto")
    assert all(part in message for part in ("absent.sock", "Docker or Podman", "--sandbox unconfined"))
    assert "not permitted" in message or sys.platform != "linux"


def test_unconfined_warns():
    lines = []
    assert choose_backend("unconfined", notify=lines.append).kind == "unconfined"
    assert lines[0].startswith("Warning")


@pytest.mark.docker
def test_offline_never_builds(engine, monkeypatch):
    monkeypatch.setattr(image, "dockerfile", lambda: b"FROM scratch\n# never built")
    assert "--offline" in refusal("docker", offline=True)


@pytest.mark.docker
def test_a_failed_build_is_one_line_and_auto_goes_on(engine, monkeypatch):
    recipe = f"FROM {require_docker().image}\nRUN echo 'ERROR: no such' package; false".encode()
    monkeypatch.setattr(image, "dockerfile", lambda: recipe)
    assert "could not be built: no such package" in refusal("docker", build_network="none")
    require_namespaces()
    lines = []
    assert choose_backend("auto", build_network="none", notify=lines.append).kind == "local"
    assert all(part in lines[-1] for part in ("no such package", "SELFCORRECT_BUILD_NETWORK"))
