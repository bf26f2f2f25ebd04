"""A small model's short drafts: drawn again from one prompt, for as long as allowed, and compared if they pass."""

import threading
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pytest

from selfcorrect.authors.stepwise.batching import BatchSizer
from selfcorrect.core.interaction import Decision
from selfcorrect.llm import ModelReply
from tests.runs.test_small_models import LARGE, PROMPT, SMALL
from tests.support.model_server import Scripted
from tests.support.project import Script, block, purpose_of
from tests.support.samples import RIGHT, WRONG, returning

pytestmark = pytest.mark.no_search

STUB = 'import math\n\n\ndef add(a, b):\n    """Return the sum."""'
WITH_STUB = f"Write `calc.py`:\n\n```python\n{STUB}\n```\n\n>>> add(2, 3)\n5\n"
LUCKY = returning("a * b - 1")
ALSO_RIGHT = returning("b + a")


def long(reply):
    """Return the reply as one that uses up the tokens of an attempt."""
    return Scripted(reply, hidden_tokens=100)


def wrong_drafts(number):
    return [long(returning(f"a + b + {each}")) for each in range(1, number + 1)]


def test_a_wrong_draft_is_drawn_again_from_the_same_prompt_and_analysed_only_at_the_end(project):
    result = project.develop(PROMPT, Script(wrong_drafts(5)), **SMALL)
    assert (result.status, result.attempts, result.diagnosis) == ("failed", 5, "The code is wrong.")
    assert project.purposes == ["draft", "draft", "draft", "redraft", "redraft", "analyze"]
    assert len(set(project.prompts())) == 3, "the server has a prompt that is repeated in its cache"
    assert "`add(2, 3)` must give `5`" in project.prompts("redraft")[0]
    assert [request["temperature"] for request in project.requests[:5]] == [0, 0.8, 1.1, 0.8, 1.1]


def test_short_drafts_share_an_attempt_and_a_repeat_is_not_run(project):
    drafts = [block(WRONG), returning("(a - b)"), returning("a"), returning("b"), block(RIGHT)]
    result = project.develop(PROMPT, Script(drafts), max_attempts=2, **SMALL)
    assert (result.status, result.attempts) == ("passed", 2)
    assert [request["temperature"] for request in project.requests] == [0, 0.8, 1.1, 1.1, 1.1]


def test_with_confirm_each_draft_is_an_attempt_to_approve(project):
    drafts, person = [block(WRONG), returning("a"), block(RIGHT)], Person(None)
    result = project.develop(PROMPT, Script(drafts), max_attempts=3, autonomy="confirm", decider=person, **SMALL)
    assert (result.status, result.attempts, person.asked) == ("passed", 3, ["confirm"] * 3)


def test_a_draft_that_runs_on_is_cut_off_and_later_ones_get_more_room(project):
    endless = Scripted("```python\ndef add(a, b):\n    if a == 1:\n", finish_reason="length", hidden_tokens=200)
    assert project.develop(PROMPT, Script([block(WRONG), endless, block(RIGHT)]), max_attempts=3, **SMALL).passed
    assert [request["max_tokens"] for request in project.requests[1:]] == [200, 400]


def test_tests_after_the_function_are_not_waited_for(project):
    endless = Scripted("\n    return a + b\n\n\nprint(add(", hold=True)
    assert project.develop(WITH_STUB, Script(endless), max_attempts=1, model_timeout=30, **SMALL).passed
    assert "print" not in project.read("calc.py")


@pytest.mark.parametrize(("analyze", "analyses"), [("never", 0), ("always", 1)])
def test_the_setting_analyze_is_followed(project, analyze, analyses):
    project.develop(PROMPT, Script(wrong_drafts(2)), max_attempts=2, analyze=analyze, **SMALL)
    assert project.purposes.count("analyze") == analyses
    assert project.purposes[-1] != "analyze"


def test_a_failure_of_the_last_analysis_does_not_change_the_result(project):
    result = project.develop(PROMPT, wrong_drafts(2), max_attempts=2, **SMALL)
    assert (result.status, result.diagnosis) == ("failed", None)


@pytest.mark.parametrize(
    "reply",
    [
        "\n    return a + b\n```\n",
        "\n    return a + b",
        f"```python\n{STUB}\n    return a + b\n```\n",
        "<think>\n\n</think>\n \n    return a + b\n```",
        f"<think>\n\n</think>\n```python\n{STUB}\n    return a + b\n```\n",
    ],
    ids=["goes on", "leaves it open", "starts anew", "goes on after empty reasoning", "starts anew after it"],
)
def test_the_reply_starts_with_the_code_that_the_prompt_gives(project, reply):
    assert project.develop(WITH_STUB, Script(reply), max_attempts=1, **SMALL).passed
    assert project.requests[0]["messages"][-1] == {"role": "assistant", "content": f"```python\n{STUB}"}
    assert project.read("calc.py").endswith('"""Return the sum."""\n    return a + b\n')


@pytest.mark.parametrize(
    ("prompt", "model"),
    [
        (WITH_STUB, LARGE),
        (WITH_STUB.replace('sum."""', 'sum."""\n    return 0'), SMALL),
        (PROMPT, SMALL),
        (WITH_STUB, {"model": "ollama_chat/tiny:1b", "serving": {"kind": "ollama", "models": ["tiny:1b"]}}),
    ],
    ids=["large model", "finished code", "no code", "ollama"],
)
def test_other_replies_start_freely(project, prompt, model):
    assert project.develop(prompt, Script(block(RIGHT)), max_attempts=1, **model).passed
    assert project.requests[0]["messages"][-1]["role"] == "user"


def test_a_server_that_ignores_the_start_is_not_sent_it_again(project):
    assert project.develop(WITH_STUB, ["\n" + block(WRONG), "\n" + block(RIGHT)], max_attempts=2, **SMALL).passed
    assert [request["messages"][-1]["role"] for request in project.requests] == ["assistant", "user"]


def test_a_server_that_refuses_the_start_is_asked_without_it(project):
    refusal = Scripted("Assistant response prefill is incompatible with enable_thinking.", status=400)
    assert project.develop(WITH_STUB, [refusal, block(RIGHT)], max_attempts=1, **SMALL).passed
    assert [request["messages"][-1]["role"] for request in project.requests] == ["assistant", "user"]


def test_a_function_with_another_name_is_renamed_without_the_model(project):
    reply = block("def total(a, b):\n    return total(b, a) if a > b else a + b\n")
    assert project.develop(PROMPT, Script(reply), max_attempts=1, **SMALL).passed
    assert project.read("calc.py") == "def add(a, b):\n    return add(b, a) if a > b else a + b\n"


@pytest.mark.parametrize(
    ("prompt", "code"),
    [
        (PROMPT, "def one(a, b):\n    return a + b\n\n\ndef two(a, b):\n    return a + b\n"),
        (PROMPT, "def main(a, b):\n    return a + b\n"),
        (PROMPT.replace("`.\n", "` and `sub(a, b)`.\n"), "def total(a, b):\n    return a + b\n"),
        (PROMPT, "def total(a, b):\n    return a + b if a else sum(map(total, [1], [b]))\n"),
    ],
    ids=["two functions", "main", "two names", "a use that is no call"],
)
def test_but_not_if_it_is_unclear_what_was_meant(project, prompt, code):
    result = project.develop(prompt, Script(block(code)), max_attempts=1, **SMALL)
    assert (result.status, project.read("calc.py")) == ("failed", code)


def test_with_a_time_limit_a_local_model_goes_on(project):
    result = project.develop(PROMPT, Script([*wrong_drafts(8), block(RIGHT)]), max_time="10m", **SMALL)
    assert result.passed
    assert result.attempts > 5


@pytest.mark.parametrize("given", [{"max_attempts": 5, **SMALL}, {"model": "openai/scripted-1b"}])
def test_but_not_past_a_given_count_or_at_an_unknown_price(project, given):
    result = project.develop(PROMPT, Script([*wrong_drafts(8), block(RIGHT)]), max_time="10m", **given)
    assert (result.status, result.attempts) == ("failed", 5)


def test_further_drafts_are_requested_together_and_resumed_one_by_one(project, monkeypatch):
    monkeypatch.setattr(BatchSizer, "size", 3)
    together, numbers = threading.Barrier(3, timeout=30), count(1)

    def answer(request):
        if purpose_of(request) == "analyze":
            return "Wrong."
        if 5 < (number := next(numbers)) < 9:
            together.wait()
        return block(RIGHT) if number > 9 else long(returning(f"a + b + {number}"))

    first = project.develop(PROMPT, answer, max_time="10m", autonomy="report", seed=1, **SMALL)
    assert len({request["seed"] for request in project.requests[6:9]}) == 3
    again = project.resume([], **SMALL)
    assert (again.attempts, again.patch, project.requests) == (first.attempts, first.patch, [])


@pytest.mark.parametrize(("single", "together", "sizes"), [(10, 40, "1111"), (50, 150, "1444"), (50, 50, "1441")])
def test_batches_go_on_only_where_the_server_gains(single, together, sizes):
    sizer, chosen = BatchSizer(), ""
    for _ in sizes:
        size = sizer.size
        chosen += str(size)
        sizer.record([ModelReply("", False, 0, 100, 100 * size / (together if size > 1 else single))] * size)
    assert chosen == sizes


def test_one_fast_batch_does_not_keep_slow_ones_going():
    sizer = BatchSizer()
    for size, speed in [(1, 50), (4, 40), (4, 70), (4, 40)]:
        assert sizer.size == size
        sizer.record([ModelReply("", False, 0, 100, 100 * size / speed)] * size)
    assert sizer.size == 1


def test_of_passing_drafts_the_one_that_most_agree_with_is_kept(project):
    result = project.develop(PROMPT, Script([LUCKY, long(block(WRONG)), block(RIGHT), ALSO_RIGHT]), **SMALL)
    assert (result.status, result.attempts, project.read("calc.py")) == ("passed", 4, RIGHT)
    assert result.notes == (
        "The checks leave add(1, 1) open: this code returns 2, and another draft that passes returns 0. "
        "Add an example to settle it.",
    )


def test_two_drafts_that_agree_end_the_run(project):
    result = project.develop(PROMPT, Script([block(RIGHT), ALSO_RIGHT, LUCKY]), **SMALL)
    assert (result.attempts, result.notes, project.read("calc.py")) == (2, (), RIGHT)


@pytest.mark.parametrize(
    ("prompt", "given"),
    [
        (PROMPT + "".join(f">>> add({n}, 1)\n{n + 1}\n" for n in range(4)), SMALL),
        (PROMPT, LARGE),
        (PROMPT, {"max_attempts": 1, **SMALL}),
    ],
    ids=["five examples", "large model", "no attempt left"],
)
def test_otherwise_the_first_pass_ends_it(project, prompt, given):
    assert project.develop(prompt, Script(block(RIGHT)), **given).attempts == 1


def test_a_first_pass_is_kept_if_too_few_drafts_can_be_drawn(project):
    result = project.develop(PROMPT, [block(RIGHT), long("No code."), long(returning("0"))], **SMALL)
    assert (result.status, result.attempts, result.violations, project.read("calc.py")) == ("passed", 3, (), RIGHT)


def test_a_draft_that_hangs_on_other_inputs_loses_and_confirms_nothing(project):
    hangs = block("def add(a, b):\n    while a != 2:\n        pass\n    return a + b\n")
    result = project.develop(PROMPT, Script([hangs, block(RIGHT)]), **SMALL)
    assert (result.status, result.attempts, project.read("calc.py")) == ("passed", 3, RIGHT)


def test_a_draft_that_only_refuses_a_few_inputs_confirms_the_other(project):
    strict = block("def add(a, b):\n    if a == 1:\n        raise ValueError\n    return a + b\n")
    result = project.develop(PROMPT, Script([strict, block(RIGHT), LUCKY]), **SMALL)
    assert (result.status, result.attempts, project.read("calc.py")) == ("passed", 2, RIGHT)


@pytest.mark.parametrize(
    ("drafts", "given", "reason"),
    [
        ([LUCKY, block(RIGHT)], {"max_attempts": 2}, "The checks leave add(1, 1) open"),
        ([LUCKY, *wrong_drafts(4)], {}, "Only 1 of 5 attempts passes"),
        ([*wrong_drafts(4), LUCKY], {"max_attempts": 5}, "Only 1 of 5 attempts passes"),
    ],
    ids=["a tie", "no later draft passes", "a pass at the last attempt"],
)
def test_a_pass_that_no_majority_confirms_is_unverified(project, drafts, given, reason):
    result = project.develop(PROMPT, Script(drafts), **given, **SMALL)
    assert (result.status, result.changed) == ("unverified", ())
    assert reason in result.message
    assert "+    return a * b - 1" in Path(result.patch).read_text()
    assert project.resume([], **SMALL).status == "unverified"


def test_a_tie_is_unverified_also_if_the_model_then_fails(project):
    result = project.develop(PROMPT, [LUCKY, block(RIGHT)], **SMALL)
    assert (result.status, "add(1, 1)" in result.message) == ("unverified", True)


def test_an_unverified_draft_that_was_written_does_not_pass_on_the_next_run(project):
    for _ in range(2):
        result = project.develop(PROMPT, Script([LUCKY, *wrong_drafts(4)]), keep_best=True, **SMALL)
        assert (result.passed, "a * b - 1" in project.read("calc.py")) == (False, True)


def test_the_message_is_not_about_the_drafts_that_were_discarded(project):
    result = project.develop(PROMPT, Script([LUCKY, long("No code.")]), **SMALL)
    assert (result.status, result.message.endswith("or read the patch.")) == ("unverified", True)


def test_drafts_are_also_compared_after_a_failed_run_has_written_one(project):
    assert project.develop(PROMPT, Script(block(WRONG)), max_attempts=1, **SMALL).changed == ("calc.py",)
    assert project.develop(PROMPT, Script([LUCKY, block(RIGHT), ALSO_RIGHT]), **SMALL).passed
    assert project.read("calc.py") == RIGHT


def test_drafts_that_cost_money_are_not_requested_together(project, monkeypatch):
    monkeypatch.setattr(BatchSizer, "size", 3)
    drafts = [*wrong_drafts(4), block(RIGHT), ALSO_RIGHT]
    result = project.develop(PROMPT, Script(drafts), model="openai/scripted-1b")
    assert (result.status, len(project.requests)) == ("passed", 6)


def test_a_late_pass_gets_further_attempts_to_confirm_it(project):
    result = project.develop(PROMPT, Script([*wrong_drafts(4), LUCKY, block(RIGHT), ALSO_RIGHT]), **SMALL)
    assert (result.status, result.attempts, project.read("calc.py")) == ("passed", 7, RIGHT)


@dataclass
class Person:
    answer: str | None
    asked: list = field(default_factory=list)

    def confirm(self):
        self.asked.append("confirm")
        return Decision("accept")

    def allow_package(self, name, file):
        return Decision("reject")

    def hint(self, reason):
        return None

    def choose_behavior(self, call, options):
        self.asked.append((call, list(options)))
        return self.answer


def test_the_users_answer_becomes_a_test_and_decides(project):
    person = Person("returns 2")
    result = project.develop(PROMPT, Script([LUCKY, block(RIGHT)]), max_attempts=2, decider=person, **SMALL)
    assert person.asked == [("add(1, 1)", ["returns 0", "returns 2"])]
    assert (result.status, result.notes, project.read("calc.py")) == ("passed", (), RIGHT)
    assert project.read("test_calc.py") == "from calc import add\n\n\ndef test_add():\n    assert add(1, 1) == 2\n"


def test_an_answer_does_not_settle_other_calls(project):
    drafts = [LUCKY, block(RIGHT), returning("a + b if a < 3 else 0")]
    result = project.develop(PROMPT, Script(drafts), max_attempts=3, decider=Person("returns 2"), **SMALL)
    assert (result.status, "The checks leave add(3, " in result.message) == ("unverified", True)


def test_an_answer_that_no_draft_gives_is_no_pass(project):
    result = project.develop(
        PROMPT, Script([LUCKY, block(RIGHT)]), max_attempts=2, decider=Person("returns 9"), **SMALL
    )
    assert result.status == "failed"


def test_examples_may_differ_in_their_arguments(project):
    prompt = f"{PROMPT}>>> add(1, 2, c=3)\n6\n"
    result = project.develop(prompt, Script(block("def add(a, b, c=0):\n    return a + b + c")), **SMALL)
    assert (result.status, result.attempts) == ("passed", 2)


def test_an_attempt_that_only_repeats_failures_is_no_vote(project):
    drafts = [block(WRONG), LUCKY, *[block(WRONG)] * 4, block(RIGHT), ALSO_RIGHT]
    assert project.develop(PROMPT, Script(drafts), **SMALL).passed
    assert project.read("calc.py") == RIGHT


@pytest.mark.parametrize(("answer", "status"), [("returns [0, 1]", "passed"), ("returns ...", "unverified")])
def test_an_answer_that_cannot_be_a_test_still_decides(project, answer, status):
    prompt = "Write `calc.py` with `count(n)`.\n\n>>> list(count(1))\n[0]\n"
    drafts = [block("def count(n):\n    yield n - 1"), block("def count(n):\n    yield from range(n)")]
    project.develop(prompt, Script(drafts), max_attempts=2, autonomy="report", decider=(first := Person(None)), **SMALL)
    assert first.asked == [("count(2)", ["returns [1]", "returns [0, 1]"])]
    result = project.develop(prompt, Script(drafts), max_attempts=2, decider=Person(answer), **SMALL)
    assert (result.status, result.changed) == (status, ("calc.py",) if status == "passed" else ())
    assert not result.passed or "range" in project.read("calc.py")
