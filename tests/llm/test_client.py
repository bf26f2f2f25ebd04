"""Requests and their failures, on each route to a self-hosted server: two providers of litellm, and Ollama's API."""

import uuid
from types import SimpleNamespace

import pytest

from selfcorrect.config.schema import Settings
from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.events import Streamed
from selfcorrect.llm import ModelRequest, open_models, retry
from selfcorrect.llm.chat import ChatRequest
from selfcorrect.llm.endpoint import ModelEndpoint, server_root
from selfcorrect.llm.streaming import stream_chat
from tests.support.model_server import ModelServer, Scripted


@pytest.fixture(params=["openai/scripted", "scripted", "ollama_chat/scripted"])
def model(request):
    return request.param


@pytest.fixture
def serve(model):
    return lambda *script, **options: ModelServer(script, kind="ollama" if "ollama" in model else "vllm", **options)


@pytest.fixture
def ask(user, model, capfd):
    yield lambda server, request=None, **settings: user.ask(request, model=model, api_base=server.url, **settings)
    assert capfd.readouterr() == ("", "")


def test_a_reply_is_streamed_and_counted(user, serve, ask):
    with serve(Scripted("naïve\n→ ✓\n", prompt_tokens=17)) as server:
        reply = ask(server, ModelRequest("rules", "task \udcff", 99, temperature=0.5, seed=7))
    assert (reply.text, reply.cut_off, reply.prompt_tokens, reply.reply_tokens) == ("naïve\n→ ✓\n", False, 17, 2)
    assert [event.text for event in user.events if isinstance(event, Streamed)] == ["naïve\n", "→ ✓\n"]
    [body] = server.requests
    options = body.get("options", body)
    assert [(message["role"], message["content"]) for message in body["messages"]] == [
        ("system", "rules"),
        ("user", "task ?"),
    ]
    assert (options["temperature"], options["seed"], options.get("max_tokens") or options["num_predict"]) == (
        0.5,
        7,
        99,
    )


def test_a_request_is_all_that_reaches_the_server(user, serve, model, monkeypatch):
    """The model's name is new to litellm, which remembers what it has looked up."""
    name, pages = f"scripted-{uuid.uuid4().hex}", []
    with (
        serve("ok", models=[name]) as server,
        user.open(model=model.replace("scripted", name), api_base=server.url) as models,
    ):
        monkeypatch.setattr(server, "page", lambda path, body: pages.append(path))
        assert models.author.complete(ModelRequest("s", "u", 64)).text == "ok"
    assert pages == []


def test_an_abandoned_request_is_not_retried(user, serve, ask):
    with serve(Scripted(status=503), "unreached") as server, pytest.raises(EnvironmentFailure):
        ask(server, ModelRequest("s", "u", 64, is_wanted=lambda: False))
    assert len(server.requests) == 1
    assert "Trying again" not in str(user.notices)


def test_a_request_that_is_abandoned_during_the_wait_is_not_retried(user, serve, ask, monkeypatch):
    pauses = []
    monkeypatch.setattr(retry, "cancellation", SimpleNamespace(sleep=pauses.append))
    with serve(Scripted("busy", status=503), "unreached") as server, pytest.raises(EnvironmentFailure, match="busy"):
        ask(server, ModelRequest("s", "u", 64, is_wanted=lambda: not pauses))
    assert (len(pauses), len(server.requests)) == (1, 1)


def test_the_output_limit_is_reported(serve, ask):
    with serve(Scripted("return sum(", finish_reason="length")) as server:
        assert ask(server).cut_off


def test_an_empty_reply_is_a_reply(serve, ask):
    with serve("") as server:
        assert ask(server).text == ""


def test_should_stop_closes_the_connection(serve, ask):
    with serve(Scripted("code\nEND\nchatter\n", hold=True)) as server:
        reply = ask(server, ModelRequest("s", "u", 64, should_stop=lambda text: "END" in text))
        assert server.hung_up.wait(30)
    assert (reply.text, reply.cut_off) == ("code\nEND\n", False)


@pytest.mark.parametrize("script", [Scripted("x = 2", reasoning="x = 1\n"), "<think>\nx = 1\n</think>\nx = 2"])
def test_reasoning_is_progress_and_no_part_of_the_reply(user, serve, ask, script):
    with serve(script) as server:
        assert ask(server, ModelRequest("s", "u", 64, should_stop=lambda text: "x =" in text)).text.strip() == "x = 2"
    assert Streamed("x = 1\n", is_reasoning=True) in user.events


def test_a_stream_that_breaks_off_is_never_a_reply(serve, ask):
    half = Scripted("half", finish_reason=None)
    with serve(half, "whole") as server:
        assert ask(server).text == "whole"
    with serve(*[half] * 9) as server, pytest.raises(EnvironmentFailure, match="broke off"):
        ask(server)
    assert len(server.requests) == 4


def test_transient_errors_are_retried_when_the_server_says(serve, ask, monkeypatch):
    pauses = []
    monkeypatch.setattr(retry, "cancellation", SimpleNamespace(sleep=pauses.append))
    with serve(Scripted("slow down", status=429, headers={"Retry-After": 7}), Scripted(status=503), "ok") as server:
        assert ask(server).text == "ok"
    assert pauses == [7, 0]


@pytest.mark.parametrize(
    ("script", "error", "words"),
    [
        (Scripted("model 'scripted' not found", status=404), UsageError, "not found.*--model"),
        (Scripted("request exceeds the available context size", status=400), UsageError, "context_window"),
        (Scripted("You exceeded your current quota", status=429), EnvironmentFailure, "credit"),
        (Scripted("tomorrow", status=429, headers={"Retry-After": 86400}), EnvironmentFailure, "rate limited"),
        (Scripted("what is\nhunter2-key?", status=400), UsageError, r"refused the request: what is.{1,3}\*\*\*\?"),
    ],
)
def test_a_lasting_failure_is_one_line_and_one_request(serve, ask, script, error, words):
    with serve(script, "unreached") as server, pytest.raises(error, match=words) as raised:
        ask(server, api_key="hunter2-key")
    assert "\n" not in str(raised.value)
    assert len(server.requests) == 1


@pytest.mark.parametrize("key", [None, "wrong-key"])
def test_a_wrong_key_is_not_retried_or_shown(user, serve, ask, key):
    with serve("ok", key="right-key") as server:
        with pytest.raises(EnvironmentFailure, match="SELFCORRECT_API_KEY") as raised:
            ask(server, api_key=key)
        assert ask(server, api_key="right-key").text == "ok"
    assert "wrong-key" not in str(raised.value)
    assert "Trying again" not in str(user.notices)


def test_a_token_in_a_servers_error_is_not_shown(serve, ask):
    with (
        serve(Scripted("cannot forward Bearer abc123def456ghi789", status=400)) as server,
        pytest.raises(UsageError) as raised,
    ):
        ask(server)
    assert "cannot forward" in str(raised.value)
    assert "abc123" not in str(raised.value)


@pytest.mark.parametrize("model", ["ollama_chat/scripted"])
def test_ollamas_key_may_come_from_a_file_with_windows_line_ends(monkeypatch, serve):
    monkeypatch.setenv("OLLAMA_API_KEY", "right-key\r")
    monkeypatch.setenv("SSL_CERT_FILE", "/no/such/file")  # litellm ignores a missing one too
    with serve("ok", key="right-key") as server:
        endpoint = ModelEndpoint(
            name="scripted", litellm_model="ollama_chat/scripted", base_url=server_root(server.url)
        )
        chunks = stream_chat(
            endpoint, ChatRequest(messages=[{"role": "user", "content": "u"}], parameters={}, timeout=30)
        )
        assert "".join(chunk.text for chunk in chunks) == "ok"


@pytest.mark.parametrize(("model", "variable"), [("openai/gpt-4o", "OPENAI"), ("anthropic/claude-x", "ANTHROPIC")])
def test_a_missing_key_names_its_variable(user, model, variable):
    with pytest.raises(EnvironmentFailure, match=f"{variable}_API_KEY"):
        user.ask(model=model)
    assert "Trying again" not in str(user.notices)


def test_a_dead_server_is_named_without_its_password(user, model, dead_url):
    with pytest.raises(EnvironmentFailure, match=f"No model server answers at {dead_url}"):
        user.ask(model=model, api_base=dead_url.replace("//", "//me:secret@"))


def test_a_server_that_dies_during_the_run(user, model, serve):
    with serve() as server, user.open(model=model, api_base=server.url) as models:
        author = models.author
    with pytest.raises(EnvironmentFailure, match="No model server answers"):
        author.complete(ModelRequest("s", "u", 64))


@pytest.mark.parametrize("script", [Scripted("late", delay=60), Scripted("then nothing", hold=True)])
def test_silence_ends_in_an_error_that_names_the_setting(serve, ask, script):
    with serve(script, "unreached") as server, pytest.raises(EnvironmentFailure, match="model_timeout"):
        ask(server, model_timeout=0.3)
    assert len(server.requests) <= 1


def test_no_structured_output_is_asked_for(serve, ask):
    with serve('Sure! {"cause": "x"}') as server:
        assert ask(server).text == 'Sure! {"cause": "x"}'
    assert not {"response_format", "format", "tools"} & {name for name, value in server.requests[0].items() if value}


def test_refused_parameters_are_dropped_for_the_rest_of_the_run(user):
    def fussy(body):
        refused = [name for name in ("temperature", "max_tokens") if name in body]
        return Scripted(f"Unsupported parameter: '{refused[0]}'", status=400) if refused else "ok"

    with ModelServer(fussy) as server, user.open(model="openai/scripted", api_base=server.url) as models:
        assert [models.author.complete(ModelRequest("s", "u", 64)).text for _ in range(2)] == ["ok", "ok"]
    assert len(server.requests) == 4
    assert server.requests[-1]["max_completion_tokens"] == 64


def test_a_listeners_error_is_not_blamed_on_the_model():
    def emit(event):
        if isinstance(event, Streamed):
            raise BrokenPipeError

    with (
        ModelServer(["ok"]) as server,
        open_models(Settings(api_base=server.url), emit) as models,
        pytest.raises(BrokenPipeError),
    ):
        models.author.complete(ModelRequest("s", "u", 64))
