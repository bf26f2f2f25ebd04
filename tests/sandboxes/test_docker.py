"""What only the docker sandbox has to get right."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import closing, suppress
from dataclasses import replace

import psutil
import pytest

from selfcorrect_sandboxes import MIB, OUT, File, Job, Limits, SandboxUnavailable, choose_backend
from selfcorrect_sandboxes.docker import labels
from tests.support.docker import require_docker

pytestmark = pytest.mark.docker


@pytest.fixture
def backend():
    return require_docker()


@pytest.fixture
def tcp_daemon(backend):
    """The real daemon behind a loopback port, for as long as one test."""
    if not backend.daemon.endpoint.startswith("unix://"):
        pytest.skip("the daemon is remote already")

    def copy(source, sink):
        with source, suppress(OSError):
            while data := source.recv(1400):  # small, so that frames arrive in pieces
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
        sink.close()

    def serve():
        with suppress(OSError):
            while True:
                near, far = server.accept()[0], socket.socket(socket.AF_UNIX)
                far.connect(backend.daemon.endpoint.removeprefix("unix://"))
                for ends in ((near.dup(), far.dup()), (far, near)):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}"
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)


def test_files_reach_a_daemon_over_tcp_and_the_report_comes_back(tcp_daemon, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", tcp_daemon)
    remote = choose_backend("auto", notify=pytest.fail)
    data = os.urandom(2 * MIB)
    with closing(remote.start(Limits())) as sandbox:
        result = sandbox.run(Job({"data": File(data)}, ("cp", "data", OUT)))
    assert remote.daemon.endpoint == tcp_daemon
    assert result.artifacts == {"data": data}


def test_nothing_is_mounted_and_close_removes_the_container(backend, start):
    sandbox = start(memory=128 * MIB, cpus=0.5)
    container = backend.daemon.api.inspect_container(sandbox._transport._container)
    config = container["HostConfig"]
    assert [mount for mount in container["Mounts"] if mount["Type"] != "tmpfs"] == []
    assert (config["Memory"], config["NanoCpus"], config["NetworkMode"]) == (128 * MIB, 500_000_000, "none")
    sandbox.close()
    assert backend.daemon.api.containers(all=True, filters={"id": container["Id"]}) == []


def test_a_closed_sandbox_leaves_no_socket_open(start):
    start().close()
    before = set(psutil.Process().net_connections("unix"))
    start().close()
    assert set(psutil.Process().net_connections("unix")) <= before


def test_the_sweep_takes_only_what_is_abandoned(backend, start, monkeypatch):
    api = backend.daemon.api
    dead = subprocess.check_output([sys.executable, "-c", "import os; print(os.getpid())"], text=True).strip()
    owners = {
        "orphan": {labels.PID_LABEL: dead},
        "starting": {},
        "other host": {labels.HOST_LABEL: "elsewhere", labels.PID_LABEL: dead},
    }
    made = {
        name: api.create_container(backend.image, labels=labels.owner_labels() | own)["Id"]
        for name, own in owners.items()
    }
    live = start()
    ours = {*made.values(), live._transport._container}
    listing = api.containers  # a real run on this daemon must not meet this test's clock
    monkeypatch.setattr(api, "containers", lambda **query: [c for c in listing(**query) if c["Id"] in ours])

    def left_after_sweep():
        labels.remove_orphans(backend.daemon)
        return {name for name, container in made.items() if listing(all=True, filters={"id": container})}

    try:
        assert left_after_sweep() == {"starting", "other host"}
        monkeypatch.setattr(labels, "ORPHAN_AGE", -3600)
        assert left_after_sweep() == set()
        assert live.run(Job({}, ("true",))).exit_code == 0
    finally:
        for container in made.values():
            with suppress(OSError):
                api.remove_container(container)


def test_limits_that_the_daemon_drops_are_reported(backend, monkeypatch):
    create = backend.daemon.api.create_container
    warnings = ["Your kernel does not support swap limit capabilities.", "IPv4 forwarding is disabled."]
    monkeypatch.setattr(
        backend.daemon.api, "create_container", lambda *a, **k: create(*a, **k) | {"Warnings": warnings}
    )
    rootless = replace(backend, daemon=replace(backend.daemon, info=backend.daemon.info | {"CpuCfsQuota": False}))
    with closing(rootless.start(Limits())) as sandbox:
        assert {"the CPU limit", warnings[0]} <= set(sandbox.unenforced)
        assert warnings[1] not in sandbox.unenforced


def test_a_limit_that_the_daemon_rejects_is_one_line(backend):
    with pytest.raises(SandboxUnavailable, match=r"^[^\n]*memory[^\n]*$"):
        backend.start(Limits(memory=MIB))
