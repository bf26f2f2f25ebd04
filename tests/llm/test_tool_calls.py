"""Tool calls: natively, as text in a reply, and on servers that have none."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from selfcorrect.config.schema import Settings
from selfcorrect.core.events import ignore_event
from selfcorrect.llm import Message, ModelRequest, ToolCall, ToolSpec, open_models
from selfcorrect.llm.tool_parser import split_tool_calls
from tests.support.made_up import made_up
from tests.support.model_server import ModelServer, Scripted, call


def tool(name, required, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    return ToolSpec(name, f"Does {name}.", {"type": "object", "properties": properties, "required": required})


TOOLS = (
    tool("read", ["path"], path="string", line="integer"),
    tool("write_file", ["path", "content"], path="string", content="string"),
    tool("check", []),
)
REQUEST = ModelRequest("rules", "task", 64, tools=TOOLS)
READ = ("read", {"path": "a.py", "line": 3})
ARGUMENTS = json.dumps(READ[1])
CALL = f'{{"name": "read", "arguments": {ARGUMENTS}}}'
TAGGED = f"<tool_call>\n{CALL}\n</tool_call>"


def parse(text):
    answer, calls = split_tool_calls(text, TOOLS, finished=True)
    return answer, [(each.name, each.error or each.arguments) for each in calls]


def converse(model):
    """Answer the first reply's calls, and return both replies."""
    first = model.complete(REQUEST)
    results = [Message("tool", f"result {n}", tool_call_id=each.id) for n, each in enumerate(first.tool_calls)]
    history = [Message("assistant", first.text, first.tool_calls), *results]
    return first, model.complete(ModelRequest("rules", "task", 64, tools=TOOLS, history=history))


@pytest.mark.parametrize(
    "text",
    [
        TAGGED,
        f"<tool_call>{CALL}",
        f"<tool_call>\n```json\n{CALL}\n```\n</tool_call>",
        f"<tool_call>{json.dumps({'name': 'read', 'arguments': ARGUMENTS})}</tool_call>",
        "<tool_call>{'name': 'read', 'arguments': {'path': 'a.py', 'line': 3}}</tool_call>",
        "<tool_call>\n<function=read>\n<parameter=path>\na.py\n</parameter>\n<parameter=line>\n3\n</parameter>\n"
        "</function>\n</tool_call>",
        f"<function=read>{ARGUMENTS}</function>",
        '<function name="read"><param name="path"><![CDATA[a.py]]></param><param name="line">3</param></function>',
        '<function_calls>\n<invoke name="read">\n<parameter name="path">a.py</parameter>\n'
        '<parameter name="line">3</parameter>\n</invoke>\n</function_calls>',
        "<tool_call>read\n<arg_key>path</arg_key>\n<arg_value>a.py</arg_value>\n<arg_key>line</arg_key>"
        "<arg_value>3</arg_value>\n</tool_call>",
        f"[TOOL_CALLS][{CALL}]",
        f"[TOOL_CALLS]read[ARGS]{ARGUMENTS}",
        "<read>\n<path>a.py</path>\n<line>3</line>\n</read>",
        '<read path="a.py" line="3"/>',
        '```xml\n<read line="3">a.py</read>\n```',
        f"<read>{ARGUMENTS}</read>",
        CALL,
        f"```json\n{CALL}\n```",
        f"{TAGGED}\n<tool_response>made up</tool_response>\n<check/>",
    ],
)
def test_each_text_format_gives_the_same_call(text):
    assert parse(f"I will look.\n{text}") == ("I will look.", [READ])
    assert parse(f"<think>Perhaps:\n<check/>\nNo.</think>\n{text}") == ("", [READ])
    assert parse(f"Perhaps:\n{text}\nNo.</think>\nDone.") == ("Done.", [])


@pytest.mark.parametrize(
    "header",
    [
        "<|channel|>analysis<|message|>Look.<|end|><|start|>assistant<|channel|>commentary to=functions.read "
        "<|constrain|>json<|message|>",
        "<|start|>assistant to=functions.read<|channel|>commentary json<|message|>",
        "analysisLook.assistantcommentary to=functions.read json",
    ],
)
def test_gpt_oss_calls_on_a_channel(header):
    assert parse(f"{header}{ARGUMENTS}<|call|>") == ("", [READ])


@pytest.mark.parametrize(
    "content",
    ['x = "</tool_call>"\n', "<think>\na\n</think>\n", '{"path": "b"}\n', "<p>\n```python\n<check/>\n", "  a\n\n  b\n"],
)
def test_arguments_are_data_whatever_they_hold(content):
    arguments = {"path": "a", "content": content}
    for text in (
        f"<tool_call>{json.dumps({'name': 'write_file', 'arguments': arguments})}</tool_call>",
        f"<function=write_file><parameter=path>a</parameter><parameter=content>\n{content}\n</parameter></function>",
        f"<write_file>\n<path>a</path>\n<content>\n{content}</content>\n</write_file>",
        f'<write_file path="a">\n{content}</write_file>',
    ):
        assert parse(f"{text}\n{TAGGED}") == ("", [("write_file", arguments), READ])


@pytest.mark.parametrize(
    "text",
    [
        "I could use `<check/>` or the <read> tool, in <tool_call> tags.",
        f"```python\nEXAMPLE = '''\n{TAGGED}\n'''\n```",
        '{"name": "my-package", "arguments": []}',
        '{"name": "read", "description": "Does read.", "parameters": {}}',
    ],
)
def test_a_mention_is_no_call(text):
    assert parse(text) == (text, [])


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "write_file", "arguments": {"content": "say "hi""}}</tool_call>',
        '<tool_call>{"name": "write_file", "arguments": ["a"]}</tool_call>',
        "<function=write_file><parameter=path>a</parameter><parameter=content>half",
        "<function=write_file><parameter=path>a</parameter><parameter=content>half</function>",
    ],
)
def test_a_broken_call_has_an_error_and_no_arguments(text):
    answer, [broken] = split_tool_calls(text, TOOLS, finished=True)
    assert (answer, broken.name, broken.arguments, bool(broken.error)) == (text, "write_file", {}, True)


def test_half_a_surrogate_pair_is_replaced():
    assert parse(r'<read>{"path": "a\ud83d"}</read>') == ("", [("read", {"path": "a?"})])


PIECES = (
    "<tool_call> </tool_call> <function=read> </function> <parameter=path> </parameter> <read> </read> <path> </path> "
    '{ } [ ] "name": "read" "arguments": , ``` \n <think> </think> \0 0 [TOOL_CALLS] read [ARGS] <check/> <arg_key>'
)


@given(st.lists(st.sampled_from(PIECES.split(" ")), max_size=20).map("".join))
def test_any_text_can_be_parsed(text):
    answer, calls = split_tool_calls(text, TOOLS, finished=True)
    assert "\0" not in answer
    assert all(isinstance(each.arguments, dict) for each in calls)


@pytest.mark.parametrize("kind", ["vllm", "ollama"])
def test_native_calls_go_back_with_their_results_and_reasoning(user, kind):
    script = [Scripted("Two.", reasoning="Why.", tool_calls=(READ, ("check", {}))), "Done."]
    with ModelServer(script, kind=kind) as server, user.open(api_base=server.url) as models:
        first, second = converse(models.author)
    assert [(each.name, each.arguments) for each in first.tool_calls] == [READ, ("check", {})]
    assert (first.text, second.text, second.tool_calls) == ("Two.", "Done.", ())
    assert [each["function"]["name"] for each in server.requests[1]["tools"]] == ["read", "write_file", "check"]
    system, _, turn, *results = server.requests[1]["messages"]
    assert system["content"] == "rules"
    assert turn["thinking" if kind == "ollama" else "reasoning_content"] == "Why."
    assert turn["tool_calls"][0]["function"]["arguments"] == (READ[1] if kind == "ollama" else ARGUMENTS)
    assert [each["tool_call_id"] for each in results] == [each["id"] for each in turn["tool_calls"]]
    assert len({each["tool_call_id"] for each in results}) == 2


SMOLLM3 = {"props": {"chat_template_caps": {"supports_tools": True, "supports_tool_calls": False}}}


@pytest.mark.parametrize(
    ("kind", "name", "listing", "is_forced"),
    [
        ("ollama", "tiny:3b", {"capabilities": ["completion"]}, True),
        ("llama.cpp", "tiny-3b", SMOLLM3, True),
        ("llama.cpp", "huge-70b", SMOLLM3, False),
    ],
)
def test_a_small_model_is_held_to_a_call(user, kind, name, listing, is_forced):
    reply = f'{{"name": "read", "why": "To see it.", "arguments": {ARGUMENTS}}}'
    with (
        ModelServer([reply], kind=kind, models={name: listing}) as server,
        user.open(api_base=server.url) as models,
    ):
        [made] = models.author.complete(replace(REQUEST, requires_call=True)).tool_calls
    [sent] = server.requests
    schema = sent.get("format") or sent.get("response_format", {}).get("json_schema", {}).get("schema", {})
    allowed = [each["properties"]["name"]["const"] for each in schema.get("anyOf", ())]
    assert ((made.name, made.arguments), allowed) == (READ, ["read", "write_file", "check"] * is_forced)


@pytest.mark.parametrize(
    ("kind", "listing", "refusal"),
    [
        ("ollama", {"capabilities": ["completion"]}, None),
        ("llama.cpp", SMOLLM3, None),
        ("llama.cpp", {"props": {"chat_template": "{{ tools }} {{ message.content }}"}}, None),
        ("vllm", {}, None),
        ("vllm", {}, Scripted('"auto" tool choice requires --enable-auto-tool-choice', status=400)),
        ("llama.cpp", {}, Scripted("tools param requires --jinja flag", status=500)),
        ("ollama", {}, Scripted("registry.ollama.ai/library/scripted does not support tools", status=400)),
    ],
)
def test_without_native_tools_the_conversation_is_text(user, kind, listing, refusal):
    script = [*filter(None, [refusal]), f"Two.\n{TAGGED}\n<check/>", "Done."]
    with (
        ModelServer(script, kind=kind, models={"scripted": listing}) as server,
        user.open(api_base=server.url) as models,
    ):
        first, _ = converse(models.author)
    assert [each.name for each in first.tool_calls] == ["read", "check"]
    assert "tools" not in server.requests[-1]
    system, _, turn, results = server.requests[-1]["messages"]
    assert "Does write_file." in system["content"]
    assert (turn.keys(), results["role"]) == ({"role", "content"}, "user")
    assert parse(turn["content"]) == ("Two.", [READ, ("check", {})])
    assert results["content"].count("<tool_response>\nresult") == 2
    assert "Trying again" not in str(user.notices)


@pytest.mark.parametrize(
    ("kind", "script", "words"),
    [
        ("vllm", Scripted(tool_calls=(("read", '{"path": a}'),)), "not valid JSON"),
        ("vllm", Scripted(tool_calls=(READ,), finish_reason="length"), "cut off"),
        ("ollama", Scripted("error parsing tool call: raw='{'", status=500), "could not read"),
    ],
)
def test_a_broken_native_call_can_be_answered(user, kind, script, words):
    with ModelServer([script, "Sorry."], kind=kind) as server, user.open(api_base=server.url) as models:
        first, second = converse(models.author)
    [broken] = first.tool_calls
    assert (words in broken.error, broken.arguments, second.text) == (True, {}, "Sorry.")


def test_a_call_is_plain_text_if_no_tools_were_offered(user):
    with ModelServer([TAGGED]) as server:
        reply = user.ask(api_base=server.url)
    assert (reply.text, reply.tool_calls) == (TAGGED, ())


def test_reasoning_is_left_out_where_it_is_refused_or_does_not_fit(user):
    def fussy(body):
        if "reasoning_content" in str(body):
            return Scripted("property 'reasoning_content' is unsupported", status=400)
        return Scripted(reasoning=thought, tool_calls=(READ,))

    for thought, requests in (("Why.", 3), (" ".join(map(str, range(3000))), 2)):
        with ModelServer(fussy) as server, user.open(api_base=server.url) as models:
            assert converse(models.author)[1].tool_calls
        assert (len(server.requests), thought in str(server.requests[-1])) == (requests, False)


def test_secrets_are_masked_in_the_history_and_restored_in_calls():
    token = made_up("ghp_")
    earlier = ToolCall("1", "write_file", {"content": [f"t = '{token}'"]})
    history = [Message("assistant", token, [earlier]), Message("tool", token, tool_call_id="1")]
    with (
        ModelServer([call("write_file", content="[redacted-1]")]) as server,
        open_models(Settings(api_base=server.url), ignore_event) as models,
    ):
        reply = models.author.complete(ModelRequest("s", "u", 64, tools=TOOLS, history=history))
    assert token not in str(server.requests)
    assert reply.tool_calls[0].arguments == {"content": token}


@pytest.mark.parametrize(
    ("name", "capabilities", "window", "expected"),
    [("m:30b", ["tools"], 32768, True), ("m:3b", ["tools"], 32768, False), ("m:30b", [], 32768, False),
     ("m:30b", ["tools"], 8192, False)],
)  # fmt: skip
def test_tools_suit_a_large_model_that_was_trained_for_them_and_has_room(user, name, capabilities, window, expected):
    listing = {name: {"capabilities": ["completion", *capabilities]}}
    with ModelServer(kind="ollama", models=listing, window=window) as server, user.open(api_base=server.url) as models:
        assert models.author.can_use_tools == expected
