"""The child process in which litellm and Hugging Face's library run."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from importlib import import_module

import psutil
import pytest

from selfcorrect.config.schema import Settings
from selfcorrect.llm import factory, hardware, litellm_calls
from selfcorrect.llm.child_process import ChildEnded, ChildProcess
from selfcorrect.llm.litellm_process import litellm_process
from selfcorrect_sandboxes.cancellation import Cancelled, cancel_scope
from tests.llm.test_embedded import has_ended

pytestmark = pytest.mark.slow


@pytest.fixture
def child():
    with closing(ChildProcess("tests", {"ADDED": "yes"}, os.getpid)) as process:
        yield process


def test_a_call_sees_the_parents_variables_as_they_are_now(child, monkeypatch):
    monkeypatch.setenv("LATER", "set")
    assert [child.call(os.getenv, name) for name in ("ADDED", "LATER")] == ["yes", "set"]
    monkeypatch.delenv("LATER")
    assert (child.call(os.getenv, "LATER"), os.getenv("ADDED")) == (None, None)


def test_errors_come_back_and_output_does_not(child, capfd):
    child.call(partial(print, "noise", flush=True))
    with pytest.raises(FileNotFoundError):
        child.call(os.stat, "/no/such/file")
    with pytest.raises(RuntimeError, match="JSONDecodeError: Expecting value"):
        child.call(json.loads, "?")
    assert capfd.readouterr() == ("", "")


def test_a_blocked_call_holds_up_no_other_and_ends_with_the_child(child):
    (cancel := threading.Event()).set()
    with cancel_scope(cancel), pytest.raises(Cancelled):
        child.call(time.sleep, 3600)
    with ThreadPoolExecutor() as pool:
        blocked = pool.submit(child.call, time.sleep, 3600)
        pid = child.call(os.getpid)
        child.close()
        assert isinstance(blocked.exception(), ChildEnded)
    assert not psutil.pid_exists(pid)


def test_the_project_is_not_importable_and_a_failed_start_is_explained(tmp_path, monkeypatch):
    (tmp_path / "from_the_project.py").write_text("")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with (
        closing(ChildProcess("tests", {}, partial(import_module, "from_the_project"))) as child,
        pytest.raises(ChildEnded, match="for tests ended: ModuleNotFoundError: No module named 'from_the_project'"),
    ):
        child.call(os.getpid)


def test_a_child_that_is_still_loading_ends_when_its_parent_is_killed():
    code = """
import functools, time
from selfcorrect.llm.child_process import ChildProcess
ChildProcess("tests", {}, functools.partial(time.sleep, 3600))
print("ready", flush=True)
input()
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        assert host.stdout.readline().strip() == b"ready"
        [child] = psutil.Process(host.pid).children()
        host.kill()
    assert any(has_ended(child) for _ in range(600))


@pytest.mark.parametrize(
    ("model", "is_idle", "starts"),
    [("openai/x", True, True), ("openai/x", False, False), ("ollama/x", True, False), (None, True, False)],
)
def test_litellm_starts_early_only_if_it_is_needed_and_costs_nothing(monkeypatch, model, is_idle, starts):
    started = []
    monkeypatch.setattr(hardware, "has_idle_core", lambda: is_idle)
    monkeypatch.setattr(factory, "litellm_process", lambda: started.append(True))
    factory.preload_litellm(Settings(model=model))
    assert bool(started) == starts


def test_a_litellm_process_that_has_died_is_replaced():
    with pytest.raises(ChildEnded):
        litellm_process().call(os._exit, 1)
    assert litellm_process().call(litellm_calls.is_provider, "openai")
