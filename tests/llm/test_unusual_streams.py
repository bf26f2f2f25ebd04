"""Streams that are easy to misread."""

import json
from types import SimpleNamespace

import pytest

from selfcorrect import EnvironmentFailure
from selfcorrect.llm.litellm_calls import has_finish_reason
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


@pytest.mark.parametrize("text", ['TAGS = "<think>", "</think>"\n', 'BREAKS = "\x85\u2028"\n'])
def test_no_text_is_lost_from_ollama(user, text):
    with ModelServer([text], kind="ollama") as server:
        assert user.ask(api_base=server.root).text == text


def test_a_stream_from_ollama_that_ends_inside_a_line_broke_off(user, monkeypatch):
    monkeypatch.setattr(model_server, "_ollama_stream", lambda *_: ['{"message": {"content": "ha'])
    with ModelServer(lambda _: "", kind="ollama") as server, pytest.raises(EnvironmentFailure, match="broke off"):
        user.ask(api_base=server.root)


@pytest.mark.parametrize(
    ("attributes", "is_complete"),
    [
        ({"received_finish_reason": "stop", "intermittent_finish_reason": None}, True),
        ({"received_finish_reason": None, "intermittent_finish_reason": "stop"}, True),
        ({"received_finish_reason": None, "intermittent_finish_reason": None}, False),
        ({"received_finish_reason": None}, False),
        ({}, True),  # a version of litellm without these attributes
    ],
)
def test_the_finish_reason_is_read_from_whichever_attributes_litellm_has(attributes, is_complete):
    assert has_finish_reason(SimpleNamespace(**attributes)) == is_complete
