import pytest

from selfcorrect import UsageError
from selfcorrect.authors.stepwise.session import count_request_tokens
from selfcorrect.authors.tools.commands import CommandResult, CommandSession
from selfcorrect.core.budget import RunHalted
from selfcorrect.core.events import Notice
from selfcorrect.core.proposal import AuthorExhausted
from selfcorrect_sandboxes import File
from tests.support.project import block
from tests.support.samples import BROKEN, RIGHT, WRONG, returning

FINISH = ("finish", {"summary": "It subtracted."})
FIX = ("edit_file", {"path": "calc.py", "old_text": "a - b", "new_text": "a + b"})
LIST = ("list_files", {})
GOAL = "Make add() add."


def write(path, content="x = 1\n"):
    return "write_file", {"path": path, "content": content}


@pytest.mark.parametrize("reply", [FIX, [FIX, FINISH], returning("a + b"), block(RIGHT, "calc.py")])
def test_an_easy_bug_takes_one_call(harness, reply):
    run = harness(BROKEN, reply)
    assert run.changes() == {"calc.py": RIGHT}
    assert all(part in run.model.sent() for part in (WRONG, "-1 is not 5", "def test_add", "calc.py::add"))


def test_a_closing_summary_submits_and_its_quotations_are_not_applied(harness):
    run = harness(BROKEN, FIX, f"It was:\n{block(WRONG)}\nNow:\n{block('    return a + b', 'calc.py')}", goal=GOAL)
    assert run.changes() == {"calc.py": RIGHT}


def test_a_file_in_a_closing_reply_is_applied(harness):
    run = harness(BROKEN, FIX, block("# Calc\n\nIt adds.", "README.md", "markdown"), goal=GOAL)
    assert run.changes() == {"calc.py": RIGHT, "README.md": "# Calc\n\nIt adds.\n"}


def test_the_work_goes_on_from_a_tree_that_was_set_aside(harness):
    run = harness(BROKEN, [write("helper.py"), FINISH], [FIX, FINISH])
    assert run.propose().diagnosis.cause == "It subtracted."
    assert run.changes() == {"calc.py": RIGHT, "helper.py": "x = 1\n"}
    assert "-1 is not 5" in run.model.requests[-1].history[-1].content


def test_a_plain_reply_that_did_not_help_is_taken_back(harness):
    run = harness(BROKEN, block(f"{WRONG}\n\ndef unused():\n    return 1\n"), returning("a + b"))
    run.propose()
    assert run.changes() == {"calc.py": RIGHT}
    assert "taken back" in run.model.requests[-1].history[-1].content


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        ("It subtracts.", "submitted no change"),
        (FINISH, "submitted no change"),
        (block(BROKEN["calc.py"], "calc.py"), "what the project already has"),
        (block("New.", "notes.md", "markdown"), "had not been shown"),
    ],
)
def test_one_unusable_reply_costs_no_attempt(harness, reply, told):
    run = harness({**BROKEN, "notes.md": "Mine."}, reply, [FIX, FINISH])
    assert run.changes() == {"calc.py": RIGHT}
    assert told in run.model.requests[-1].history[-1].content


def test_a_model_that_only_talks_is_stuck(harness):
    run = harness(BROKEN, *["Hm."] * 4)
    assert [bool(run.propose().refusal) for _ in range(2)] == [True, True]
    assert run.propose() == AuthorExhausted("The model keeps submitting nothing new.")


def test_a_model_that_repeats_its_calls_is_warned_and_then_stuck(harness):
    run = harness(BROKEN, *[LIST] * 5)
    assert run.propose() == AuthorExhausted("The model keeps repeating the same tool calls.")
    assert "made these calls before" in run.model.sent()


def test_at_the_step_limit_the_work_is_submitted_with_a_doubt(harness):
    run = harness(BROKEN, LIST, FIX, max_steps=2, goal=GOAL)
    proposal = run.propose()
    assert (proposal.tree.text("calc.py"), "--max-steps" in proposal.doubts[0]) == (RIGHT, True)
    with pytest.raises(RunHalted, match="has used its 2 steps"):
        run.propose()


@pytest.mark.parametrize("first", [[("give_up", {"reason": "Too hard."})], [LIST] * 5, [LIST, write("a.py"), LIST]])
def test_a_stronger_model_takes_over_in_a_new_conversation(harness, first):
    run = harness(
        BROKEN,
        *first,
        stronger=[[FIX, FINISH]],
        escalate_model="openai/strong",
        max_steps=2 * len(first) + (len(first) != 3),
    )
    while not run.stronger.requests:
        changes = run.changes()
    assert (changes, run.stronger.requests[0].history) == ({"calc.py": RIGHT}, [])
    assert Notice("Handing over to openai/strong (--escalate-model).") in run.events


@pytest.mark.parametrize("settings", [{"analyze": "always"}, {"analyzer_model": "openai/wiser"}])
def test_an_analysis_that_the_settings_ask_for_comes_first(harness, settings):
    run = harness(BROKEN, "The sign is wrong.", FIX, **settings)
    assert run.changes() == {"calc.py": RIGHT}
    assert "The sign is wrong." in run.model.sent()


@pytest.mark.slow
def test_long_work_fits_the_window_and_is_replayed_without_a_model(harness):
    files = {f"part{n}.txt": "".join(f"line {line} of part {n}\n" for line in range(100)) for n in range(40)}
    reads = [("read_file", {"path": path}) for path in files]
    replies = [*reads, [write("part0.txt"), write("part39.txt")], [FIX, FINISH]]
    run = harness({**BROKEN, **files}, *replies, goal=GOAL, window=8192)
    changes = run.changes()
    assert changes == {"calc.py": RIGHT, "part39.txt": "x = 1\n"}  # part0.txt was no longer in view
    assert max(count_request_tokens(run.model, request) for request in run.model.requests) <= 8192 - 2048
    for index, request in enumerate(run.model.requests):
        assert all(part in request.user for part in (GOAL, "-1 is not 5", "call finish"))
        assert not 0 < index <= 40 or f"line 99 of part {index - 1}\n" in f"{run.model.sent(index)}\n"
        asked = [call.id for message in request.history for call in message.tool_calls]
        assert asked == [message.tool_call_id for message in request.history if message.role == "tool"]
    assert "steps were [removed to save room]" in run.model.sent()

    replayed = harness({}, goal=GOAL, recorded=run.journal.entries)
    assert (replayed.changes(), replayed.results, replayed.model.requests) == (changes, run.results, [])


def test_a_model_written_test_is_reviewed_before_the_model_may_give_up_on_it(harness):
    give_up = ("give_up", {"reason": "The test is wrong.", "test": "test_add"})
    upheld = harness(BROKEN, give_up, "Answer: 5", give_up, goal=GOAL, model_tests=["test_calc.py"])
    assert upheld.propose() == AuthorExhausted("The model gave up on the test test_add: The test is wrong.")
    assert "test_calc.py::test_add was reviewed against the request, and it stands" in upheld.model.sent()
    disputed = harness(BROKEN, give_up, "Answer: -1", goal="Make add() subtract.", model_tests=["test_calc.py"])
    assert "add(2, 3) == -1" in disputed.propose().corrected


def test_a_stored_command_changes_only_what_a_live_one_may(harness, monkeypatch):
    file = File(RIGHT.encode())
    changes = {"calc.py": file, "../outside.py": file, "test_calc.py": None, "link.py": File(b"calc.py", link=True)}
    monkeypatch.setattr(CommandSession, "run", lambda *_: CommandResult("Exit code 0.", changes=changes))
    first = harness(BROKEN, [("run_command", {"command": "true"}), FINISH])
    first.propose()
    monkeypatch.delattr(CommandSession, "run")
    assert harness({}, recorded=first.journal.entries).changes() == {"calc.py": RIGHT}


def test_a_window_too_small_for_the_tools_says_what_to_do(harness):
    with pytest.raises(UsageError, match="--author stepwise"):
        harness(BROKEN, window=3000).propose()


@pytest.mark.parametrize("is_small", [True, False])
def test_only_a_small_model_is_told_to_call_a_tool_in_every_message(harness, is_small):
    run = harness(BROKEN, [write("notes.md"), FINISH], "It works now.", [FIX, FINISH])
    run.model.is_small = is_small
    run.propose()
    assert run.changes()["calc.py"] == RIGHT
    first, *later = run.model.requests
    messages = [first.user, *(request.history[-1].content for request in later)]
    assert [message.endswith("not with a code block.") for message in messages] == [is_small] * 3
    assert [request.temperature > 0 for request in run.model.requests] == [False, is_small, True]


@pytest.mark.parametrize("is_small", [True, False])
def test_a_small_model_must_try_a_change_before_it_gives_up(harness, is_small):
    run = harness(BROKEN, [("give_up", {"reason": "The test is frozen."})], [FIX, FINISH])
    run.model.is_small = is_small
    assert isinstance(run.propose(), AuthorExhausted) != is_small
    assert ("call edit_file on calc.py" in run.model.requests[0].user) == is_small


def test_a_suspect_may_be_given_as_the_path_of_an_edit(harness):
    run = harness(BROKEN, [("edit_file", FIX[1] | {"path": "calc.py::add"}), FINISH])
    assert run.changes() == {"calc.py": RIGHT}
