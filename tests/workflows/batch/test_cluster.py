"""A real scheduler and real workers, each a process on loopback."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack
from importlib.util import find_spec

import pytest

from tests.support.needs import missing
from tests.support.project import Script, prompt_of
from tests.support.samples import BROKEN, PROMPT, RIGHT, TESTS, WRONG, returning

KEY = "the-workers-own-key"


class Cluster:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        while not (file := folder / "scheduler.json").exists() or not file.read_text().endswith("}"):
            assert self.scheduler.poll() is None
            time.sleep(0.1)
        self.address = json.loads(file.read_text())["address"]

    def add_worker(self):
        return self._start("worker", self.address, "--no-nanny", "--nthreads", "1", "--local-directory", ".")

    def _start(self, role, *arguments):
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *arguments, *loopback]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("SELFCORRECT_")}
        environment |= {"SELFCORRECT_API_KEY": KEY, "XDG_STATE_HOME": str(self._folder), "TMPDIR": str(self._folder)}
        environment["XDG_CONFIG_HOME"] = str(self._folder)
        with (self._folder / "log").open("a") as log:
            process = subprocess.Popen(command, cwd=self._folder, env=environment, stdout=log, stderr=log)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process


@pytest.fixture(autouse=True)
def _dask():
    if not find_spec("distributed"):
        missing("the extra `cluster` is not installed")


@pytest.fixture
def cluster(tmp_path):
    (folder := tmp_path / "cluster").mkdir()
    with ExitStack() as stack:
        yield Cluster(folder, stack)


@pytest.mark.no_search
def test_a_lost_worker_loses_no_job_and_no_reply(desk, cluster):
    workers = cluster.add_worker(), cluster.add_worker()
    projects = [desk.project(name, {"calc.py": f"{WRONG[:-1]}  # {name}\n", "test_calc.py": TESTS}) for name in "xyz"]
    first_asked, held = [], threading.Semaphore(2)
    both_are_busy = threading.Barrier(2, action=workers[0].kill, timeout=120)

    def answer(request):
        if not request["temperature"] and "a - b" in prompt_of(request) and "a * b" not in prompt_of(request):
            first_asked.append(prompt_of(request))
            return returning("a * b")
        if held.acquire(blocking=False):
            both_are_busy.wait()
        return returning("a + b")

    done = desk.batch(answer, "x", "y", "z", "--cluster", cluster.address, "--json", key=KEY)
    assert done.code == 0, done.stderr
    assert "worker was lost" in done.stderr
    assert [job["attempts"] for job in done.json["jobs"]] == [2, 2, 2]
    assert list(Counter(first_asked).values()) == [1, 1, 1]
    for project in projects:
        assert "a + b" in project.read("calc.py")
        [run] = desk.cli("runs", "--dir", project.root, "--json").json["runs"]
        assert run["outcome"] == "passed"


@pytest.mark.no_search
def test_a_job_takes_all_along_and_its_result_is_written_with_the_usual_care(desk, cluster, monkeypatch):
    cluster.add_worker()
    monkeypatch.setenv("SELFCORRECT_API_KEY", "the-hosts-key")  # the server would refuse it
    monkeypatch.setenv("SELFCORRECT_TEMPLATES", str(desk.project("own", {"system.j2": "Be brief."}).root))
    new, edited = desk.project("new", {"prompt.md": PROMPT}), desk.project("edited", {**BROKEN, ".env": "A=b"})

    def answer(request):
        if "a - b" in prompt_of(request):
            edited.write({"calc.py": "# mine\n"})
        return returning("a + b")

    jobs = desk.jobs(answer, "new/prompt.md", "edited", "--cluster", cluster.address, key=KEY)
    assert [job["status"] for job in jobs.values()] == ["passed", "conflict"]
    assert (new.read("calc.py"), edited.read("calc.py")) == (RIGHT, "# mine\n")
    assert {request["messages"][0]["content"].strip() for request in desk.requests} == {"Be brief."}
    assert "return a + b" in desk.cli("show", "--dir", "new").stdout
    assert desk.cli("undo", "--dir", "new").code == 0
    assert list(new.files()) == ["prompt.md"]

    desk.project("refused")
    done = desk.batch([], "refused", "--cluster", cluster.address, "--json", key="another")
    assert (done.code, done.json["jobs"][0]["status"]) == (3, "error")

    def lose_the_scheduler(request):
        cluster.scheduler.kill()
        return returning("a + b")

    done = desk.batch(lose_the_scheduler, "refused", "--cluster", cluster.address, key=KEY)
    assert done.code == 3
    assert "is gone" in done.stdout + done.stderr
    assert desk.batch(Script(returning("a + b")), "refused").code == 0


def test_an_address_with_no_scheduler_is_explained(desk, monkeypatch):
    monkeypatch.setattr("selfcorrect.workflows.batch.cluster.CONNECT_SECONDS", 0.2)
    desk.project("one")
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        dead, odd = (desk.batch([], "one", "--cluster", f"{scheme}://{address}") for scheme in ("tcp", "pigeon"))
    assert (dead.code, odd.code) == (3, 2)
    assert "No Dask scheduler answers" in dead.stderr
    assert "tcp://HOST:8786" in odd.stderr


def test_a_worker_knows_what_was_withheld_and_gets_what_is_named(desk, cluster, monkeypatch):
    cluster.add_worker()
    monkeypatch.setenv("SHOP_RATE", "7")
    code = "import os\ndef rate():\n    return os.path.exists('local.cfg') * int(os.getenv('SHOP_RATE', 0))\n"
    tests = "from shop import rate\ndef test_rate():\n    assert rate() == 7\n"
    desk.project("shop", {".gitignore": "*.cfg\n", "local.cfg": "", "shop.py": code, "test_shop.py": tests})
    done = desk.batch([], "shop", "--cluster", cluster.address, "--json", key=KEY)
    assert (done.code, desk.requests) == (1, [])
    assert "--include local.cfg" in done.stdout
    assert "--env SHOP_RATE" in done.stdout
    supplies = ["--include", "local.cfg", "--env", "SHOP_RATE"]
    assert desk.batch([], "shop", "--cluster", cluster.address, *supplies, key=KEY).code == 0
