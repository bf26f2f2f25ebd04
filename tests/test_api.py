"""What a program that embeds selfcorrect relies on: cancellation, and a process that is left as it was."""

import json
import logging
import os
import subprocess
import sys
import threading

import psutil
import pytest

import selfcorrect
from selfcorrect.core.diagnostics import log, log_error, log_event, log_options
from selfcorrect.core.events import Step
from selfcorrect.runs.history import list_runs
from tests.llm import tiny_llama
from tests.llm.stand_in_hub import StandInHub
from tests.support.coding_agents import Operator
from tests.support.made_up import made_up
from tests.support.model_server import ModelServer, Scripted
from tests.support.project import Script, block
from tests.support.samples import BROKEN, RIGHT, WORKING, WRONG


@pytest.mark.no_search
def test_a_fix_that_waits_for_a_silent_model_is_cancelled_and_resumed(project):
    cancel = threading.Event()

    def silent(request):
        cancel.set()
        return Scripted("late", delay=3600)

    result = project.write(BROKEN).fix(silent, cancel=cancel, model_timeout="2h")
    [stored] = list_runs(project.root)
    assert (result.status, result.run, stored.outcome) == ("interrupted", stored.run, "interrupted")
    assert project.read("calc.py") == WRONG
    resumed = project.resume(Script(block(RIGHT)), cancel=threading.Event())
    assert (resumed.status, resumed.run) == ("passed", result.run)


def test_an_agent_that_is_at_work_is_cancelled(project, tmp_path):
    operator, cancel = Operator(project, tmp_path / "agent").set_up(BROKEN), threading.Event()
    pid_file = tmp_path / "pid"

    def cancel_once_it_runs():
        while not cancel.wait(0.02):
            if pid_file.exists() and pid_file.read_text():
                cancel.set()

    threading.Thread(target=cancel_once_it_runs, daemon=True).start()
    step = f"import os, pathlib; pathlib.Path({str(pid_file)!r}).write_text(str(os.getpid())); time.sleep(3600)"
    try:
        result = operator.run(step, cancel=cancel, agent_timeout="2h")
    finally:
        cancel.set()
    assert (result.status, list_runs(project.root)[0].outcome) == ("interrupted", "interrupted")
    assert not psutil.pid_exists(int(pid_file.read_text()))


def test_a_call_that_is_cancelled_beforehand_does_nothing(workdir):
    (cancel := threading.Event()).set()
    for function in (selfcorrect.develop, selfcorrect.fix, selfcorrect.validate, selfcorrect.resume):
        assert function(str(workdir.root), cancel=cancel).status == "interrupted"
    assert selfcorrect.operate(workdir.root / "goals.toml", cancel=cancel).goals == ()
    assert os.listdir(workdir.root) == []
    with pytest.raises(selfcorrect.UsageError, match=r"threading\.Event"):
        selfcorrect.validate(workdir.root, cancel=True)


HOST = """
import gc, json, logging, os, signal, sys, warnings
import psutil

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    imports = [list(each) for each in (sys.path, sys.meta_path, sys.path_hooks)]
    collector = gc.isenabled(), gc.get_threshold()
    logs = logging.root.handlers[:], logging.root.manager.disable
    libraries = {"litellm", "tiktoken", "huggingface_hub", "numpy", "mcp"} & sys.modules.keys()
    return imports, handlers, os.getcwd(), collector, logs, warnings.filters[:], libraries, psutil.Process().children()

before, changes = state(), []
sys.addaudithook(lambda event, args: event in ("os.putenv", "os.unsetenv") and changes.append((event, args)))
import selfcorrect
try:
    print(selfcorrect.fix(".", **json.loads(sys.argv[1])).status)
except selfcorrect.SelfcorrectError as error:
    print(error)
print(changes + [(old, new) for old, new in zip(before, state()) if old != new])
"""


def fix_in_a_new_host(project, variables, **settings):
    """Return how a fix ended, after checking that it changed nothing in its process and printed nothing."""
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    command = [sys.executable, "-c", HOST, json.dumps({"sandbox": project.sandbox, **settings})]
    done = subprocess.run(command, cwd=project.root, env=env | variables, capture_output=True, text=True)
    assert (done.stdout.splitlines()[1:], done.stderr) == (["[]"], "")
    return done.stdout.splitlines()[0]


@pytest.mark.no_search
def test_a_fix_through_litellm_leaves_the_hosts_process_as_it_was(project):
    project.write(BROKEN).git("init", "-q")
    with ModelServer(Script(block(RIGHT))) as model, ModelServer() as proxy:
        status = fix_in_a_new_host(project, {"HTTP_PROXY": proxy.root}, model="openai/scripted", api_base=model.url)
    assert status == "passed"


@pytest.mark.no_search
def test_a_download_and_its_conversion_leave_the_hosts_process_as_it_was(project, tmp_path):
    pytest.importorskip("xllamacpp")
    with StandInHub() as hub:
        hub.repos["org/name"] = tiny_llama.repository(model_type="bert")
        variables = {"HF_ENDPOINT": hub.root, "HF_HOME": str(tmp_path / "hub"), "XDG_CACHE_HOME": str(tmp_path / "own")}
        error = fix_in_a_new_host(project.write(BROKEN), variables | {"HF_HUB_OFFLINE": "0"}, model="hf:org/name")
    assert "Cannot convert org/name" in error


def test_a_fix_without_git_leaves_the_hosts_process_as_it_was(project):
    project.write(WORKING).git("init", "-q")
    no_git = {"GIT_PYTHON_GIT_EXECUTABLE": "no-such-git"}
    assert fix_in_a_new_host(project, no_git, model="ollama/unused") == "passed"


def test_the_diagnostic_log_masks_what_is_private(caplog, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    secret = made_up("ghp_")
    with caplog.at_level(logging.DEBUG, "selfcorrect"):
        log(f"{secret} in /home/ada/x at https://ada:pw@corp.example/v1?k=1, or\nhttp://127.0.0.1:80/key.")
        log_options("options", {"goal": "Plans", "env": ["A=b"], "model": "ollama/x", "seed": 0, "lint": None})
        log_event(Step("Running cat plans.txt"))
        try:
            try:
                json.loads("Plans")
            except ValueError as error:
                raise KeyError(secret) from error
        except KeyError as error:
            log_error(error)
    assert caplog.messages[:4] == [
        "[redacted] in ~/x at https://[address], or http://127.0.0.1:80.",
        "options: env=... goal=... model=ollama/x seed=0",
        "step: Running a command of the model",
        "KeyError: '[redacted]'",
    ]
    assert "in test_the_diagnostic_log_masks_what_is_private" in caplog.messages[4]
    assert caplog.messages[5] == "caused by JSONDecodeError"
