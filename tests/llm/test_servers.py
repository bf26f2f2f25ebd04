"""Finding servers, correcting names and addresses, and choosing a window."""

import os
import subprocess
import sys

import pytest

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.llm import ModelRequest
from selfcorrect.llm.local_servers import default_addresses, find_running_servers
from selfcorrect.llm.tokens import estimate_tokens
from tests.support.model_server import ModelServer, Scripted

KINDS = ["ollama", "llama.cpp", "lm-studio", "vllm"]


@pytest.mark.parametrize("kind", KINDS[:3])
def test_a_running_server_is_found_and_gets_no_key(user, kind, dead_url, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    with ModelServer(["ok"], kind=kind) as server:
        assert user.ask(addresses=[dead_url, server.root], api_key="for-another").text == "ok"
    [notice] = user.notices
    assert "scripted" in notice
    assert server.root in notice
    assert server.keys <= {"", "none"}


@pytest.mark.parametrize("is_named", [True, False])
def test_a_server_that_is_loading_is_waited_for(user, is_named):
    with ModelServer(kind="llama.cpp", window=6000) as server:
        server.loading = 3
        with user.open([server.root], **({"api_base": server.url} if is_named else {})) as found:
            assert (found.author.name, found.author.window) == ("scripted", 6000)


def test_the_wait_for_a_loading_server_ends_at_the_timeout(user):
    with ModelServer(kind="llama.cpp") as server:
        server.loading = 1000
        with pytest.raises(EnvironmentFailure, match="still loading"):
            user.ask(api_base=server.url, model_timeout=0.3)


def test_discovery_prefers_a_local_coder_that_chats_and_fits(user):
    models = {
        "llama3:8b": {"size": 2000},
        "qwen2.5-coder:0.5b": {"size": 500},
        "qwen2.5-coder:1.5b": {"size": 1000},
        "qwen2.5-coder:3b-base": {"size": 3000},
        "qwen3-coder:480b": {"size": 10**15},
        "qwen3-coder:480b-cloud": {"size": 3000},
        "renamed-coder": {"size": 3000, "remote_host": "https://cloud.example"},
        "code-vectors": {"size": 3000, "capabilities": ["embedding"]},
    }
    with ModelServer(kind="ollama", models=models) as server, user.open([server.root]) as found:
        assert found.author.name == "qwen2.5-coder:1.5b"
        assert found.analyzer is found.author


def test_discovery_leaves_gateways_and_other_machines_alone():
    with ModelServer(kind="vllm") as gateway, ModelServer(kind="llama.cpp", key="k") as locked:
        assert find_running_servers([gateway.root, locked.root, "http://models.example"]) == []


def test_discovery_looks_where_ollama_host_says(monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", "0.0.0.0:4321")
    assert default_addresses()[0] == "http://127.0.0.1:4321"


@pytest.mark.parametrize("kind", KINDS)
def test_a_base_alone_says_what_it_serves_and_how_much_fits(user, kind):
    models = {"nomic-embed": {"type": "embeddings", "capabilities": ["embedding"]}, "chat": {}}
    with ModelServer(kind=kind, models=models, window=6000) as server, user.open(api_base=server.url) as found:
        assert (found.author.name, found.author.window, found.author.reply_tokens) == ("chat", 6000, 1500)


def test_a_base_alone_with_nothing_to_offer(user):
    with ModelServer(models=()) as server, pytest.raises(UsageError, match="--model"):
        user.ask(api_base=server.url)
    with ModelServer(key="k") as server, pytest.raises(EnvironmentFailure, match="SELFCORRECT_API_KEY"):
        user.ask(api_base=server.url)


@pytest.mark.parametrize(
    ("offered", "settings", "sizes"),
    [
        (131072, {}, (16384, 4096)),
        (131072, {"context_window": 65536}, (65536, 16384)),
        (2048, {"context_window": 65536}, (2048, 1024)),
        (8192, {"reply_tokens": 100_000}, (8192, 4096)),
        (None, {}, (4096, 1024)),
    ],
)
def test_window_and_reply_length(user, offered, settings, sizes):
    with ModelServer(kind="ollama", window=offered) as server, user.open(api_base=server.url, **settings) as found:
        assert (found.author.window, found.author.reply_tokens) == sizes


def test_a_hosted_models_window_comes_from_litellms_table(user):
    with user.open(model="gpt-4o") as found:
        assert found.author.window == 128_000


def test_an_analyzer_on_another_server_gets_neither_base_nor_key(user, monkeypatch):
    with ModelServer(["code"], key="key") as first, ModelServer(["cause"], kind="ollama") as second:
        monkeypatch.setenv("OLLAMA_HOST", second.root)
        with user.open(model="openai/scripted", api_base=first.url, api_key="key", analyzer_model="ollama/x") as found:
            replies = [model.complete(ModelRequest("s", "u", 9)).text for model in (found.author, found.analyzer)]
    assert replies == ["code", "cause"]
    assert second.keys == {""}


def test_offline_refuses_hosted_models(user):
    for model in ("anthropic/claude-x", "gpt-4o"):
        with pytest.raises(UsageError, match="--offline"):
            user.ask(model=model, offline=True)
    relayed = {"big": {"remote_host": "https://cloud.example"}}
    with ModelServer(kind="ollama", models=relayed) as server, pytest.raises(UsageError, match="--offline"):
        user.ask(model="ollama/big", api_base=server.url, offline=True)


@pytest.mark.parametrize(("read", "warned"), [(2048, True), (9000, False), (300, False)])
def test_silent_truncation_is_reported(user, read, warned):
    with ModelServer([Scripted("ok", prompt_tokens=read)], kind="ollama", window=32768) as server:
        user.ask(ModelRequest("s", "word " * 9000, 64), model="ollama/scripted", api_base=server.root)
    assert ["context_window" in notice for notice in user.notices] == [True] * warned


def test_every_request_carries_the_same_window(user):
    with ModelServer(lambda _: "ok", kind="ollama") as server, user.open(api_base=server.root) as found:
        for words in (1, 3000, 20):
            found.analyzer.complete(ModelRequest("s", "word " * words, words))
    assert [body["options"]["num_ctx"] for body in server.requests] == [8192] * 3


@pytest.mark.slow
def test_a_run_contacts_only_the_models_server(dead_url, tmp_path):
    """In a fresh process, since litellm's import is what fetches things. The watcher is in its child too."""
    watcher = f"""
import os, sys

def watch(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        host, port = (args[1] if event == "socket.connect" else args)[:2]
        with open({str(tmp_path / "contacts")!r}, "a") as log:
            print(host, port, os.environ.get("LEAKED"), "litellm" in sys.modules, file=log)
        if host != "127.0.0.1" or str(port) not in os.environ["PORTS"].split():
            raise OSError("refused by the test")
sys.addaudithook(watch)
"""
    code = """
import os
from selfcorrect.config.schema import Settings
from selfcorrect.llm import ModelRequest, litellm_scope, open_models

with litellm_scope():
    for model in ("ollama/llama-3", "ollama/scripted", "openai/scripted", "hosted_vllm/scripted"):
        port = os.environ["PORTS"].split()[not model.startswith("ollama/")]
        with open_models(Settings(model=model, api_base=f"http://127.0.0.1:{port}"), lambda event: None) as models:
            print(models.author.complete(ModelRequest("s", "u", 9)).text)
"""
    (tmp_path / "sitecustomize.py").write_text(watcher)
    (tmp_path / ".env").write_text("LEAKED=yes\n")
    env = os.environ | {"HTTP_PROXY": dead_url, "ALL_PROXY": dead_url, "LITELLM_MODE": "DEV", "LITELLM_LOG": "DEBUG"}
    with ModelServer(["one", "two"], kind="ollama") as ollama, ModelServer(["three", "four"]) as vllm:
        env |= {"PORTS": f"{ollama.port} {vllm.port}", "PYTHONPATH": str(tmp_path)}
        run = subprocess.run([sys.executable, "-c", code], env=env, cwd=tmp_path, capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("one\ntwo\nthree\nfour\n", "")
    contacts = [(ollama.port, False), (vllm.port, False), (vllm.port, True)]
    expected = {f"127.0.0.1 {port} None {from_litellm}" for port, from_litellm in contacts}
    assert set((tmp_path / "contacts").read_text().splitlines()) == expected


def test_ollama_needs_no_litellm():
    code = """
import psutil, sys
from selfcorrect.config.schema import Settings
from selfcorrect.llm import ModelRequest, open_models

with open_models(Settings(model="ollama/scripted", api_base=sys.argv[1]), lambda event: None) as models:
    print(models.author.complete(ModelRequest("s", "u", 9)).text, psutil.Process().children())
"""
    with ModelServer(["ok"], kind="ollama") as server:
        assert subprocess.check_output([sys.executable, "-c", code, server.root], text=True) == "ok []\n"


@pytest.mark.parametrize(
    ("kind", "model", "path", "asked_for"),
    [
        ("ollama", "ollama/scripted", "/v1", "scripted"),
        ("ollama", "ollama_chat/scripted", "/api/", "scripted"),
        ("ollama", "openai/scripted", "/v1", "scripted"),
        ("ollama", "scripted", "", "scripted"),
        ("vllm", "openai/scripted", "", "scripted"),
        ("vllm", "openai/scripted", "/v1/chat/completions", "scripted"),
        ("vllm", "Qwen/Coder", "/v1", "Qwen/Coder"),
        ("lm-studio", "openai/gpt-oss", "/v1", "openai/gpt-oss"),
        ("lm-studio", "lm_studio/scripted", "", "scripted"),
        ("llama.cpp", "openai/model.gguf", "/v1/", "model.gguf"),
    ],
)
def test_set_up_mistakes_are_corrected(user, kind, model, path, asked_for):
    with ModelServer(["ok"], kind=kind, models=["scripted", "Qwen/Coder", "openai/gpt-oss"]) as server:
        assert user.ask(model=model, api_base=server.root + path).text == "ok"
    [body] = server.requests
    assert (body["model"], "options" in body) == (asked_for, kind == "ollama")


def test_a_name_without_provider_is_looked_for_or_explained(user):
    with ModelServer(["ok"], kind="ollama", models=["mine:latest"]) as server:
        assert user.ask(model="mine", addresses=[server.root]).text == "ok"
        with pytest.raises(UsageError, match="ollama_chat/yours"):
            user.ask(model="yours", addresses=[server.root])


@pytest.mark.parametrize(("text", "tokens"), [("", 0), ("1234567890" * 10, 100), ("语" * 50, 150), ("the " * 100, 100)])
def test_counting_errs_high_but_not_wildly(text, tokens):
    assert tokens <= estimate_tokens(text) <= 1.2 * tokens
