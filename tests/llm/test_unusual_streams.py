"""Streams that litellm, left to itself, would misread."""

import json

import pytest

from selfcorrect import EnvironmentFailure
from tests.support import model_server
from tests.support.model_server import ModelServer


@pytest.mark.parametrize("kind", ["vllm", "ollama"])
def test_a_reply_may_repeat_itself_and_hold_the_word_that_ends_a_stream(user, kind):
    text = "ZEROS = [\n" + "    0,\n" * 120 + "]\n[DONE]\nprint(ZEROS)\n"
    with ModelServer([text], kind=kind) as server:
        assert user.ask(api_base=server.root).text == text


def test_a_crash_of_ollama_in_mid_reply_is_retried_and_not_blamed_on_the_user(user, monkeypatch):
    monkeypatch.setattr(model_server, "_ollama_stream", lambda *_: [json.dumps({"error": "the runner died"}) + "\n"])
    with ModelServer(lambda _: "", kind="ollama") as server, pytest.raises(EnvironmentFailure, match="runner died"):
        user.ask(api_base=server.root)
    assert len(server.requests) > 1
