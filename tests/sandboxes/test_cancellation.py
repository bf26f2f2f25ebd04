"""Cancelling stops a build, a pull or an install, and leaves nothing that a later run could take for finished."""

import secrets
import threading
from queue import SimpleQueue

import pytest
from docker import APIClient

from selfcorrect_sandboxes import PYTHON, Environment, Install, InstallStep, Limits, cache_lock
from selfcorrect_sandboxes.cancellation import Cancelled
from selfcorrect_sandboxes.docker import image
from selfcorrect_sandboxes.docker.custom_image import resolve_image_id
from selfcorrect_sandboxes.docker.long_requests import run_long_request
from selfcorrect_sandboxes.installation import InstallManager
from tests.support.cancelling import cancelled_when
from tests.support.docker import require_docker
from tests.support.environments import DOCKER, installing_backend, shell
from tests.support.model_server import LoopbackServer, QuietHandler

# It waits for ever, unless the test's server says go.
INSTALL = """
import sys, time, urllib.request as r
open("out", "w").write("half")
if r.urlopen(sys.argv[1]).read() != b"go":
    time.sleep(3600)
open("out", "w").write("whole")
"""


@pytest.fixture(params=[DOCKER, "local", "unconfined"])
def backend(request, tmp_path):
    with installing_backend(request.param, tmp_path) as backend:
        yield backend


def test_a_cancelled_install_is_started_afresh(backend, tmp_path):
    answers, asked = [b"wait", b"go"], threading.Event()

    class Handler(QuietHandler):
        def do_GET(self):
            self.start(200, {})
            self.wfile.write(answers.pop(0))
            asked.set()

    with LoopbackServer(Handler) as server:
        step = InstallStep((PYTHON, "-c", INSTALL, server.root))
        environment = Environment(install=Install("things", (step,), overlays=("out",)))
        with cancelled_when(asked.is_set), pytest.raises(Cancelled):
            backend.start(Limits(), environment)
        assert [path.name for path in tmp_path.iterdir()] == [".locks"]
        assert shell(backend, environment, "cat out") == "whole"


def test_the_wait_for_another_runs_install_is_cancelled(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    installs = InstallManager(False, pytest.fail)
    with cache_lock("key"), cancelled_when(lambda: True), pytest.raises(Cancelled):
        installs.ensure_installed(Install("things", ()), "key", lambda: False, pytest.fail)


@pytest.mark.docker
def test_a_cancelled_build_ends_its_container_and_tags_nothing():
    backend, mark = require_docker(), secrets.token_hex(6)
    api, tag = backend.daemon.api, f"selfcorrect-test:{mark}"

    def builders():
        return [each["Id"] for each in api.containers() if mark in each["Command"]]

    with cancelled_when(builders), pytest.raises(Cancelled):
        image.build_image(api, f"FROM {backend.image}\nRUN sleep 3600; : {mark}".encode(), tag, "test", "none")
    assert any(not builders() or threading.Event().wait(0.1) for _ in range(600))
    assert not image.image_exists(api, tag)


@pytest.mark.parametrize("answers_first", [True, False])
def test_a_cancelled_pull_hangs_up(monkeypatch, tmp_path, answers_first):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    asked, may_answer, hung_up = threading.Event(), threading.Event(), threading.Event()

    class Daemon(QuietHandler):
        def do_GET(self):
            self.send_json({"message": "No such image"}, 404)

        def do_POST(self):
            if not answers_first:
                asked.set()
                may_answer.wait()
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n")
            asked.set()
            try:
                self.rfile.read(1)
            finally:
                hung_up.set()

    with LoopbackServer(Daemon) as daemon, APIClient(f"tcp://127.0.0.1:{daemon.port}", version="1.41") as api:
        with cancelled_when(asked.is_set), pytest.raises(Cancelled):
            resolve_image_id(api, "redis:7", InstallManager(False, lambda line: None))
        may_answer.set()
        assert hung_up.wait(60)


def test_an_image_that_is_saved_after_the_run_was_cancelled_is_discarded():
    may_end, discarded = threading.Event(), SimpleQueue()
    with APIClient("tcp://127.0.0.1:1", version="1.41") as api, cancelled_when(lambda: True), pytest.raises(Cancelled):
        run_long_request(api, lambda client: may_end.wait() and "image", discarded.put)  # it sends nothing
    may_end.set()
    assert discarded.get(timeout=60) == "image"
