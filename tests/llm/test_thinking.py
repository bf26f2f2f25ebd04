"""Thinking on each kind of server, and the limits and counts of hosted models."""

import json
from types import SimpleNamespace

import pytest

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.llm import Message, ModelRequest, ToolSpec, retry
from selfcorrect.llm.reasoning import is_looping
from tests.support.model_server import LoopbackServer, ModelServer, QuietHandler, Scripted

REQUEST = ModelRequest("s", "u", 8000, no_docstrings=True)
THINKER = {"capabilities": ["completion", "thinking"], "props": {"chat_template": "{% if enable_thinking %}"}}
OFF, ON = ({"chat_template_kwargs": {"enable_thinking": enabled}} for enabled in (False, True))
LOOP = "Wait, is the sum right? Let me check the first case again.\nIt gives 5, as before.\n"


def options_of(body):
    names = ("think", "reasoning_effort", "chat_template_kwargs", "thinking_budget_tokens", "temperature", "grammar")
    sent = body | body.get("options", {})
    return {name: name == "grammar" or sent[name] for name in names if name in sent}


@pytest.mark.parametrize(
    ("kind", "name", "level", "sent"),
    [
        ("ollama", "m:30b", "auto", {}),
        ("ollama", "m:3b", "auto", {"think": False, "temperature": 0}),
        ("ollama", "m:3b", "high", {"think": "high"}),
        ("ollama", "gpt-oss:20b", "off", {"think": "low"}),
        ("llama.cpp", "m", "auto", {"thinking_budget_tokens": 4000}),
        ("llama.cpp", "m", "low", ON | {"thinking_budget_tokens": 1000}),
        ("llama.cpp", "m", "off", OFF | {"temperature": 0, "grammar": True}),
        ("lm-studio", "qwen3-8b", "auto", {}),
        ("lm-studio", "qwen3-8b", "off", {"reasoning_effort": "none", "temperature": 0}),
        ("lm-studio", "m", "medium", {"reasoning_effort": "medium"}),
        ("vllm", "m", "auto", {"temperature": 0}),
        ("vllm", "m", "high", ON | {"reasoning_effort": "high"}),
    ],
)
def test_each_server_is_asked_in_its_own_terms(user, kind, name, level, sent):
    with ModelServer(["ok", "ok"], kind=kind, models={name: THINKER}, window=32768) as server:
        for model in (name, f"openai/{name}"):
            user.ask(REQUEST, model=model, api_base=server.url, thinking=level)
    assert [options_of(body) for body in server.requests] == [sent, sent]


@pytest.mark.parametrize(("level", "sizes"), [("auto", (24576, 12288)), ("off", (16384, 4096))])
def test_thinking_gets_room_of_its_own(user, level, sizes):
    with (
        ModelServer(kind="ollama", models={"m": THINKER}, window=131072) as server,
        user.open(api_base=server.url, thinking=level) as models,
    ):
        assert (models.author.window, models.author.reply_tokens) == sizes


def test_smollm3_gets_no_system_prompt_while_it_thinks(user):
    with ModelServer(["ok", "ok"], kind="ollama", models={"smollm3:3b": THINKER}) as server:
        for level in ("auto", "low"):
            user.ask(api_base=server.url, thinking=level)
    plain, thinking = ([(each["role"], each["content"]) for each in body["messages"]] for body in server.requests)
    assert (plain, thinking) == ([("system", "system"), ("user", "user")], [("user", "system\n\nuser")])


def test_the_user_hears_if_a_level_has_no_effect(user):
    with ModelServer(["ok"], kind="ollama") as server:
        user.ask(model="scripted", api_base=server.url, thinking="high")
    assert "think" not in server.requests[0]
    refusal = Scripted("Unsupported value: 'reasoning_effort'", status=400)
    with ModelServer([refusal, refusal, "ok"], kind="lm-studio") as server:
        assert user.ask(model="scripted", api_base=server.url, thinking="off").text == "ok"
    assert [body.get("reasoning_effort") for body in server.requests] == ["none", "low", None]
    cannot_think, refused = user.notices
    assert "cannot think" in cannot_think
    assert "refuses --thinking off" in refused


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (Scripted(reasoning="Hm.", finish_reason="length"), "spent all 8,000 tokens of its reply on thinking"),
        (Scripted("<think>x = 1", finish_reason="length"), "spent all 8,000 tokens of its reply on thinking"),
        (Scripted(reasoning=LOOP * 40, hold=True), "repeated itself while thinking"),
        (Scripted(f"<think>\n{LOOP * 40}", hold=True), "repeated itself while thinking"),
        (Scripted(LOOP * 40, hold=True), "repeated itself while thinking"),  # the opening marker was in the template
    ],
)
@pytest.mark.parametrize(("level", "afterwards"), [("auto", False), ("high", "high")])
def test_a_reply_that_thinking_used_up_says_so(user, script, words, level, afterwards):
    with (
        ModelServer([script, "ok"], kind="ollama", models={"m": THINKER}, window=32768) as server,
        user.open(model="m", api_base=server.url, thinking=level, model_timeout=30) as models,
    ):
        lost, answered = (models.author.complete(REQUEST) for _ in range(2))
    [notice] = user.notices
    assert (lost.text, answered.text, words in notice) == ("", "ok", True)
    assert server.requests[1]["think"] == afterwards


def test_a_loop_is_not_blamed_on_thinking_that_is_off(user):
    with (
        ModelServer([Scripted(LOOP * 40, hold=True)], kind="ollama", models={"m": THINKER}) as server,
        user.open(api_base=server.url, thinking="off", model_timeout=30) as models,
    ):
        assert models.author.complete(REQUEST).text == ""
    assert user.notices[-1].endswith("repeated itself, and was stopped.")


def test_a_model_that_thinks_although_asked_not_to_is_asked_to_think_little(user):
    script = ["<think>\n\n</think>\nok", Scripted("ok", reasoning=LOOP), "ok"]
    with (
        ModelServer(script, kind="ollama", models={"m": THINKER}) as server,
        user.open(api_base=server.url, thinking="off") as models,
    ):
        assert [models.author.complete(REQUEST).text for _ in script] == ["ok"] * 3
    off = {"think": False, "temperature": 0}
    assert [options_of(body) for body in server.requests] == [off, off, {"think": "low"}]


def test_only_a_true_loop_counts():
    steps = "".join(f"Case {number}: the sum is right, as before, so on to the next one.\n" for number in range(200))
    assert is_looping(steps + steps[:2000] * 5 + steps[:77])
    assert not any(map(is_looping, ["", steps, steps + LOOP * 4, "    [0, 0, 0],\n" * 300]))


@pytest.mark.parametrize("kind", ["vllm", "ollama"])
def test_keep_alives_do_not_hold_off_the_timeout(user, kind):
    with (
        ModelServer([Scripted(keep_alive=True)], kind=kind) as server,
        pytest.raises(EnvironmentFailure, match=r"wrote nothing for 0\.5 s.*model_timeout"),
    ):
        user.ask(api_base=server.url, model_timeout=0.5)


@pytest.mark.parametrize(
    ("script", "tokens"),
    [
        ([Scripted("code\nchatter\n", hidden_tokens=500)], 502),
        ([Scripted("code\n" + "chatter " * 2000 + "\n", hold=True)], 8000),
        ([Scripted(reasoning="a b c d e f g h i", finish_reason=None), Scripted("code\n", hidden_tokens=500)], 511),
    ],
)
def test_hidden_and_lost_tokens_are_counted_though_the_caller_stops_early(user, script, tokens):
    request = ModelRequest("s", "u", 8000, should_stop=lambda text: "code" in text)
    with ModelServer(script, models=["gpt-5"], window=None) as server:
        reply = user.ask(request, model="openai/gpt-5", api_base=server.url)
    assert (reply.text, reply.reply_tokens) == ("code\n", tokens)


def test_a_reply_limit_that_the_model_refuses_is_lowered(user):
    def answer(body):
        return "ok" if body["max_tokens"] <= 2048 else Scripted("max_tokens is too large: at most 2048", status=400)

    with ModelServer(answer) as server:
        assert user.ask(REQUEST, api_base=server.url).text == "ok"
    assert [body["max_tokens"] for body in server.requests] == [8000, 4000, 2000]


class Provider(LoopbackServer):
    """Answers each request with the next status and body. A list is sent as a stream of events."""

    def __init__(self, *script):
        super().__init__(_ProviderHandler)
        self.script, self.requests = list(script), []


class _ProviderHandler(QuietHandler):
    def do_GET(self):
        provider = self.server.owner
        provider.requests.append(json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}"))
        status, body = provider.script.pop(0)
        if isinstance(body, dict):
            self.send_json(body, status)
            return
        self.start(status, {"Content-Type": "text/event-stream"})
        self.wfile.write("".join(f"data: {json.dumps(event)}\n\n" for event in body).encode())

    do_POST = do_GET


def call_and_answer(model):
    tools = [ToolSpec("read", "Reads.", {"type": "object", "properties": {"path": {"type": "string"}}})]
    [call] = model.complete(ModelRequest("s", "u", 8000, tools=tools)).tool_calls
    assert (call.name, call.arguments) == ("read", {"path": "a"})
    history = [Message("assistant", "", [call]), Message("tool", "text", tool_call_id=call.id)]
    model.complete(ModelRequest("s", "u", 8000, tools=tools, history=history))


@pytest.mark.parametrize("name", ["claude-sonnet-4-5", "claude-not-yet-listed"])
def test_anthropic_gets_its_signed_thinking_back(user, name):
    def block(index, start, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}

    thoughts = [{"type": "thinking_delta", "thinking": text} for text in ("Look ", "first.")]
    arguments = {"type": "input_json_delta", "partial_json": '{"path": "a"}'}
    events = [
        {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 9, "output_tokens": 1}}},
        *block(0, {"type": "thinking", "thinking": ""}, *thoughts, {"type": "signature_delta", "signature": "signed"}),
        *block(1, {"type": "tool_use", "id": "toolu_1", "name": "read", "input": {}}, arguments),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 70}},
        {"type": "message_stop"},
    ]
    with (
        Provider((200, events), (200, events)) as provider,
        user.open(model=f"anthropic/{name}", api_base=provider.root, api_key="key", thinking="low") as models,
    ):
        call_and_answer(models.author)
    body = provider.requests[1]
    assert "reasoning_effort" not in body
    assert (models.author.window >= 128_000, "thinking" in body, "temperature" in body) == (True, True, False)
    thinking, use = body["messages"][1]["content"]
    assert (thinking, use["id"]) == ({"type": "thinking", "thinking": "Look first.", "signature": "signed"}, "toolu_1")


def test_openrouter_lists_its_limits_and_gets_its_reasoning_back(user):
    def chunk(finish_reason=None, **delta):
        return {"id": "c", "created": 1, "model": "m", "choices": [{"delta": delta, "finish_reason": finish_reason}]}

    listed = {
        "id": "org/new",
        "context_length": 100_000,
        "top_provider": {"max_completion_tokens": 20_000},
        "pricing": {"prompt": "0.000001", "completion": "0.000002"},
        "supported_parameters": ["tools", "reasoning"],
    }
    parts = ({"text": "Look "}, {"text": "first."}, {"signature": "signed"})
    call = {"index": 0, "id": "c1", "type": "function", "function": {"name": "read", "arguments": '{"path": "a"}'}}
    events = [
        *(chunk(reasoning=part.get("text"), reasoning_details=[{"type": "reasoning.text", **part}]) for part in parts),
        chunk(tool_calls=[call]),
        chunk("tool_calls"),
    ]
    with (
        Provider((200, {"data": [listed]}), (200, events), (200, events)) as provider,
        user.open(model="openrouter/org/new:nitro", api_base=provider.root, api_key="key", thinking="low") as models,
    ):
        call_and_answer(models.author)
    assert (models.author.window, models.author.reply_tokens, models.author.price.reply) == (100_000, 20_000, 2e-6)
    body = provider.requests[2]
    assert body["reasoning_effort"] == "low"
    assert body["messages"][2]["reasoning_details"] == [
        {"type": "reasoning.text", "text": "Look first.", "signature": "signed"}
    ]


def gemini_limit(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"@type": "google.rpc.RetryInfo", "retryDelay": "26s"}]
    message = "You exceeded your current quota, please check your plan and billing details."
    return 429, {"error": {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": details}}


def test_geminis_limit_is_waited_out_unless_it_is_daily(user, monkeypatch):
    pauses = []
    monkeypatch.setattr(retry, "cancellation", SimpleNamespace(sleep=pauses.append))
    answer = {"candidates": [{"content": {"role": "model", "parts": [{"text": "ok"}]}, "finishReason": "STOP"}]}
    with Provider(
        *[gemini_limit("RequestsPerMinute")] * 4, (200, [answer]), gemini_limit("RequestsPerDay")
    ) as provider:
        settings = {"model": "gemini/gemini-3.5-flash", "api_base": provider.root, "api_key": "key"}
        assert user.ask(**settings).text == "ok"
        with pytest.raises(EnvironmentFailure, match="no quota left"):
            user.ask(**settings)
    assert pauses == [26] * 4
    assert provider.requests[0]["generationConfig"].get("temperature", 1) == 1
