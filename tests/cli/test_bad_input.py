"""One clear line, the right exit code, and no change to the user's files."""

import json
import socket

import pytest

from selfcorrect.cli.app import execute
from tests.support.model_server import ModelServer
from tests.support.samples import BROKEN, PROMPT


@pytest.fixture
def refusal(project, monkeypatch, capfd):
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("SELFCORRECT_SANDBOX", project.sandbox)

    def run(code, *arguments, files=None):
        before = project.write(files or {}).files()
        assert execute([*arguments, "--json"]) == code
        stdout, stderr = capfd.readouterr()
        printed = json.loads(stdout)
        assert (printed["status"], project.files()) == ("error", before)
        assert stderr.splitlines()[-1] == f"selfcorrect: {printed['message']}"
        assert "Traceback" not in stderr
        return printed["message"]

    return run


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0", "is binary"),
        (b"one\ncaf\xe9", "(line 2). Save it as UTF-8"),
        (b"x" * 2**21, "larger than 1 MiB"),
        (b"Add.\n>>> add(1,\n2\n", "example on line 2"),
    ],
    ids=["empty", "blank", "binary", "undecodable", "huge", "bad example"],
)
def test_bad_prompts(refusal, content, advice):
    assert advice in refusal(2, "develop", "prompt.md", files={"prompt.md": content})


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["develop", "absent.md"], "does not exist"),
        (["develop", "."], "Name a readable text file"),
        (["develop", "prompt.md", "--dir", "~"], "is not a project"),
        (["develop", "prompt.md", "--dir", "prompt.md"], "is a file"),
        (["develop", "prompt.md", "--model", "absent.gguf"], "absent.gguf"),
        (["develop"], "Missing argument"),
        (["prompt.md"], "selfcorrect develop prompt.md"),
        (["valdate"], "validate"),
        (["validate", "absent"], "does not exist"),
        (["validate", "--memry", "1g"], "--memory"),
        (["validate", "--memory", "512"], "such as 512m"),
        (["validate", "--timeout", "0"], "greater than 0"),
        (["validate", "--sandbox", "vm"], "'docker'"),
        (["validate", "--prompt", "../outside.md"], "not a text file in the project"),
        (["fix", "--goal", " "], "goal is empty"),
        (["fix", "--max-attempts", "many"], "max_attempts"),
        (["fix", "--holdout", "nothing/*"], "matches no file"),
    ],
)
def test_bad_usage(refusal, arguments, advice):
    assert advice in refusal(2, *arguments, files={"prompt.md": PROMPT})


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ("timout = 3", "Did you mean `timeout`?"),
        ("timeout = ", "not valid TOML"),
        ("sandbox = 'unconfined'", "may not set `sandbox`"),
    ],
)
def test_bad_settings(refusal, settings, advice):
    assert advice in refusal(2, "validate", files={"selfcorrect.toml": settings})


@pytest.mark.no_search
def test_a_dead_server(refusal):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert address in refusal(3, "fix", "--model", "openai/x", "--api-base", f"http://{address}/v1", files=BROKEN)


@pytest.mark.no_search
def test_a_wrong_key_is_named_but_not_shown(refusal, monkeypatch):
    monkeypatch.setenv("SELFCORRECT_API_KEY", "sk-wrong-hunter2")
    with ModelServer(key="sk-right") as server:
        message = refusal(3, "fix", "--model", "openai/scripted", "--api-base", server.url, files=BROKEN)
    assert "SELFCORRECT_API_KEY" in message
    assert "hunter2" not in message


def test_a_prompt_beyond_the_window(refusal):
    with ModelServer(window=2048) as server:
        arguments = ["develop", "prompt.md", "--model", "openai/scripted", "--api-base", server.url]
        assert "--context-window" in refusal(2, *arguments, files={"prompt.md": PROMPT + "\nMore words. " * 2000})
    assert server.requests == []


def test_a_daemon_that_is_down_is_named(refusal, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/docker.sock")
    assert "docker.sock" in refusal(3, "validate", "--sandbox", "auto", files=BROKEN)


def test_a_crash_is_no_verdict(refusal, monkeypatch):
    monkeypatch.setattr("selfcorrect.runs.validation.resolve_project_root", lambda folder: 1 / 0)
    assert "Unexpected ZeroDivisionError" in refusal(3, "validate")
