"""The jobs that people have: a pasted issue, a feature with its docs, new behaviour, a refactor and a clean-up."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

import selfcorrect
from selfcorrect import UsageError
from selfcorrect.authors.review import RequestReviewer, Review, parse_review
from selfcorrect.authors.stepwise.prompts import Prompt
from selfcorrect.config.schema import Settings
from selfcorrect.core.budget import RunHalted
from selfcorrect.core.interaction import Decision
from selfcorrect.core.proposal import AttemptHistory, Candidate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Finding, Verdict
from selfcorrect.languages.components import detect_components
from selfcorrect.project.reader import read_project
from selfcorrect.runs.approvals import Approvals
from selfcorrect.runs.deliver import deliver
from selfcorrect.runs.loop import LoopOutcome
from selfcorrect.runs.test_edits import approve_behavior_changes, find_bypasses, find_updated_doctests
from selfcorrect.validator.contract import Contract, ValidationPolicy
from selfcorrect_sandboxes import File
from tests.support.model_server import Scripted
from tests.support.project import Script, block
from tests.support.samples import PROMPT, WORKING

pytestmark = pytest.mark.no_search

LABEL = 'def label(n):\n    return f"{n} items"\n'
TEST = 'from shop import label\n\n\ndef test_label():\n    assert label(2) == "2 items"\n'
SHOP = {"shop.py": LABEL, "test_shop.py": TEST}
ISSUE = """\
# Wrong plural

Create `repro.py` with `make_cart()`, as in test_mine.py:

```
>>> import pandas
>>> label(1)
'1 items'
$ python repro.py
Traceback (most recent call last):
  File "/home/ann/venv/lib/python3.12/site-packages/shop.py", line 2, in label
```

One item is singular.
"""


def test_a_bug_is_fixed_from_an_issue_that_shows_the_wrong_output(project):
    project.write({**SHOP, "issue.md": ISSUE})
    fix = block('def label(n):\n    return f"{n} item" + "s" * (n != 1)', "shop.py")
    script = Script(
        [fix + block("Done.", "issue.md", ""), fix],
        tests=block('from shop import label\ndef test_one():\n    assert label(1) == "1 item"'),
    )
    result = project.fix(script, goal_file=project.root / "issue.md")
    assert (result.status, result.evidence, result.attempts) == ("passed", "model-tests", 2)
    assert (result.changed, project.read("issue.md")) == (("shop.py", "test_shop_2.py"), ISSUE)
    assert "'1 items'" in project.prompts("tests")[0]


def test_what_the_review_finds_missing_goes_back_to_the_author(project):
    goal = "Add mul(a, b) to calc.py, with its docs.\n\n>>> mul(2, 3)\n6\n"
    code = [block("def mul(a, b):\n    return a * b"), block("# Calc\n\n`mul` multiplies.", "README.md", "markdown")]
    review = ["Missing: describe `mul` in README.md", "Complete"]
    project.write({**WORKING, "README.md": "# Calc\n"})
    result = project.fix(Script(code, review=review), goal, max_attempts=1)
    assert (result.status, result.changed, "describe `mul`" in result.message) == ("unverified", (), True)
    assert "+def mul(a, b):" in project.prompts("review")[0]

    result = project.resume(Script(code[1], review="Complete"), max_attempts=2)
    assert (result.status, result.changed) == ("passed", ("README.md", "calc.py"))
    assert (len(project.prompts("review")), "describe `mul`" in project.prompts("draft")[0]) == (1, True)


def test_a_review_without_an_answer_is_not_a_pass_until_resume_gets_one(project):
    goal = "Add mul(a, b) to calc.py, which multiplies.\n\n>>> mul(2, 3)\n6\n"
    before = project.write(WORKING).files()
    script = Script(block("def mul(a, b):\n    return a * b"), review=Scripted("it is down", status=400))
    failed = project.fix(script, goal, max_attempts=1)
    assert (failed.status, bool(failed.patch), project.files()) == ("unverified", True, before)
    assert "Use `resume` once the model can answer" in failed.message

    poor = project.resume(Script(review="Complete"), token_budget=failed.tokens + 20)
    assert (poor.status, project.purposes, "larger budget" in poor.message) == ("unverified", [], True)

    unclear = project.resume(Script(review="Perhaps."), token_budget=100_000)
    assert (unclear.status, "no clear answer" in unclear.message) == ("unverified", True)
    assert ["could not be used" in prompt for prompt in project.prompts()] == [False, True]

    settled = project.resume(Script(review=["Hm.", "Complete"]))
    assert (settled.status, settled.changed, project.purposes) == ("passed", ("calc.py",), ["review", "review"])


def test_a_package_that_only_the_models_tests_import_is_left_to_the_author(project):
    tests = "import fastapi\nfrom web import app\ndef test_app():\n    assert isinstance(app, fastapi.FastAPI)"
    result = project.develop("Write web.py with FastAPI.", Script("No.", tests=block(tests)), max_attempts=1)
    assert (result.failure, result.attempts) == ("import", 1)


def shop_contract(goal="", **settings):
    base = Tree({path: File(code.encode()) for path, code in SHOP.items()})
    return Contract(base, ValidationPolicy(Settings(**settings), detect_components(base), goal), {}, Verdict())


@pytest.fixture
def reviewer(monkeypatch):
    monkeypatch.setattr(RequestReviewer, "_prompt", Mock(return_value=Prompt("review", "", {})))
    return RequestReviewer(Mock(is_small=False), shop_contract().base)


def review_of(reviewer, files):
    contract = shop_contract("Pluralise the label")
    tree = contract.base.with_files({path: File(text.encode()) for path, text in files.items()})
    return reviewer.review(Mock(goal=contract.policy.goal, contract=contract), tree)


def test_a_small_model_does_not_review_of(reviewer):
    reviewer.session.is_small = True
    assert (review_of(reviewer, {"shop.py": ""}), reviewer.session.ask.called) == (Review(), False)


@pytest.mark.parametrize(
    "answers", [[Mock(text="Perhaps.", is_recalled=False)] * 2, [UsageError("no model")], [RunHalted("budget", "none")]]
)
def test_only_a_clear_review_settles_what_an_earlier_one_found(reviewer, answers):
    reviewer.session.ask.side_effect = [Mock(text="Missing: zero items"), *answers, *answers, Mock(text="Complete")]
    found = review_of(reviewer, {"shop.py": "a = 1"})
    assert (found.missing[0].file, review_of(reviewer, {"shop.py": "a = 1", "other.py": ""})) == ("shop.py", found)
    doubt = review_of(reviewer, {"shop.py": "a = 2"})
    assert (doubt.missing, "zero items" in doubt.gaps[0]) == ((), True)
    assert review_of(reviewer, {"shop.py": "a = 3"}) == Review()


@pytest.mark.parametrize(
    ("reply", "missing"),
    [
        ("**Complete.**", []),
        ("Missing: none", []),
        ("Missing: nothing. All is there.", []),
        ("1. **Missing:** a 404 in app.py\n2. Missing: No README", ["a 404 in app.py", "No README"]),
        ("Missing: `--json` in cli.py\nMissing: **README** text", ["`--json` in cli.py", "**README** text"]),
        ("**Missing:**\n\n- the docs\n- a flag\n\nThe rest is complete.", ["the docs", "a flag"]),
        ("Missing:\n- None.", []),
        ("Missing: -", []),
        ("<think>\nMissing: docs\n</think>\nComplete", []),
        ("```yaml\nmissing: true\n```", None),
        ("It may be complete, or not.", None),
        ("Complete. The change does all that was asked.", []),
        ("**Complete** - everything requested is there", []),
        ("Both flags are there.\n\nFinal verdict: Complete", []),
        ("Nothing is missing.", []),
        ("```\nComplete\n```", []),
        ("Complete - except for the README", None),
        ("Complete: no", None),
        ("Complete the README first.", None),
        ("Verdict: incomplete", None),
    ],
)
def test_a_review_is_read(reply, missing):
    assert parse_review(reply) == missing


THINGS = "label() should say things.\n\n>>> label(3)\n'3 things'\n"
NEW_CODE = block(LABEL.replace("items", "things"), "shop.py")
NEW_TEST = block(TEST.replace("items", "things"), "test_shop.py")


class ReleasedDecider:
    def confirm(self):
        return Decision("accept")

    def hint(self, reason):
        return None


class AskedDecider(ReleasedDecider):
    def __init__(self, action):
        self.action, self.shown = action, []

    def allow_behavior_change(self, changes):
        self.shown += changes
        return Decision(self.action)


def test_a_test_that_stands_in_the_way_is_named_and_the_flag_updates_it(project):
    before = project.write(SHOP).files()
    result = project.fix(Script(NEW_CODE), THINGS, max_attempts=1, decider=ReleasedDecider())
    assert (result.status, project.files()) == ("failed", before)
    assert "test_shop.py::test_label" in result.message
    assert "--allow-behavior-changes" in result.message

    result = project.resume(Script(update_tests=NEW_TEST), max_attempts=2, allow_behavior_changes=True)
    assert (result.status, project.read("test_shop.py")) == ("passed", TEST.replace("items", "things"))
    assert all(value in result.notes[0] for value in ("2 items", "2 things"))


DOCUMENTED = LABEL.replace("    return", '    """\n    >>> label(3)\n    \'3 items\'\n    """\n    return')
WITH_DOCTEST = {**SHOP, "shop.py": DOCUMENTED, "pytest.ini": "[pytest]\naddopts = --doctest-modules\n"}


def test_doctests_follow_a_change_of_behavior_and_a_rename(project):
    skipped = "import threading, pytest\n\n\n@pytest.mark.skip\ndef test_later():\n    assert threading\n"
    project.write({**WITH_DOCTEST, "test_threading.py": skipped})  # which does not ask for a threading.py
    updated = DOCUMENTED.replace("items", "things")
    script = Script(block(updated, "shop.py") + NEW_TEST)
    result = project.fix(script, THINGS, max_attempts=1, allow_behavior_changes=True, author="tools")
    assert (result.status, project.read("shop.py")) == ("passed", updated)
    assert any("A doctest in shop.py" in note and "3 things" in note for note in result.notes)

    renamed = updated.replace("label", "describe")
    script = Script(block(renamed, "shop.py"))
    result = project.fix(script, "Rename label() to describe()", refactor=True, max_attempts=1, author="tools")
    assert (result.status, project.read("shop.py")) == ("passed", renamed)


@pytest.mark.parametrize(
    ("old", "new", "is_update"),
    [("3 items", "3 things", True), ("3 items", "3 ...", False), ("label(3)", "'3 items'", False), (">>>", "", False)],
)
def test_only_a_new_expected_output_updates_a_doctest(old, new, is_update):
    contract = shop_contract()
    contract = replace(contract, base=contract.base.with_text("shop.py", DOCUMENTED))
    candidate = contract.base.with_text("shop.py", DOCUMENTED.replace(old, new))
    assert bool(find_updated_doctests(candidate, contract)) == is_update


def test_the_user_is_shown_the_old_and_the_new_value(project):
    decider = AskedDecider("accept")
    result = project.write(SHOP).fix(Script(NEW_CODE + NEW_TEST), THINGS, max_attempts=1, decider=decider)
    assert (result.status, "things" in project.read("test_shop.py")) == ("passed", True)
    [shown] = decider.shown
    assert all(part in shown for part in ("test_label", "2 items", "2 things"))


def test_an_update_that_the_user_refuses_is_a_violation_and_is_asked_about_once():
    decider, journal = AskedDecider("reject"), Mock(**{"lookup.return_value": None})
    approvals = Approvals(decider=decider, confirm_changes=False, journal=journal, emit=Mock())
    passing = Verdict((Case("test_shop.py::test_label", "passed", "user-tests"),), behavior_changes=("Now things.",))
    for attempt in (1, 2):
        verdict = approve_behavior_changes(passing, shop_contract(), approvals, attempt)
        assert [violation.kind for violation in verdict.violations] == ["changed-behavior"]
    assert decider.shown == ["Now things."]


@pytest.mark.parametrize("is_allowed", [False, True])
def test_keep_best_writes_no_test_edit_without_permission(workdir, is_allowed):
    snapshot = read_project(workdir.write(SHOP).root)
    policy = shop_contract(keep_best=True, allow_behavior_changes=is_allowed).policy
    contract = Contract(snapshot.tree, replace(policy, test_edits=frozenset({"behavior"})), {}, Verdict())
    tree = snapshot.tree.with_files({path: File(code.replace("items", "x").encode()) for path, code in SHOP.items()})
    best = Candidate(tree, Verdict(findings=(Finding("no-tests", "the docs are missing", file="shop.py"),)))
    history, recorder = AttemptHistory(best, best), Mock()
    outcome = LoopOutcome(
        status="budget", reason="", contract=contract, history=history, dropped_tests=(), rewritten_tests=()
    )
    result = deliver(outcome, snapshot, recorder, keeps_new_files=False)
    assert result.changed == (("shop.py", "test_shop.py") if is_allowed else ("shop.py",))
    assert recorder.record_write.call_args.args[-1] == {}  # or the same request would pass at once the next time


def test_the_flag_does_not_allow_a_weaker_test(project):
    weaker = block(TEST.replace(' == "2 items"', ""), "test_shop.py")
    result = project.write(SHOP).fix(Script(NEW_CODE + weaker), THINGS, max_attempts=1, allow_behavior_changes=True)
    assert (result.status, [each.kind for each in result.violations]) == ("rejected", ["weakened-test"])


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        (TEST.replace("():", "() -> None:"), []),
        (TEST.replace("():", "():  # noqa"), ["suppressed-check"]),
        (TEST.replace("from shop import label", "label = '{} items'.format"), ["weakened-test"]),
        (f"{TEST}\n\ndef pytest_runtest_call(item):\n    item.runtest = print\n", ["weakened-test"]),
    ],
)
def test_an_edited_test_may_not_silence_the_linter_or_replace_the_code(text, kinds):
    contract = shop_contract(lint="ruff check")
    bypasses = find_bypasses(contract.base.with_text("test_shop.py", text), ["test_shop.py"], contract)
    assert [violation.kind for violation in bypasses] == kinds


def test_a_rename_reaches_the_tests_and_untested_code_and_keeps_every_outcome(project):
    red = f'{TEST}\n\ndef test_red():\n    assert label(0) == "none"\n'
    project.write({**SHOP, "test_shop.py": red, "cli.py": "from shop import label\n"})
    renamed = LABEL.replace("label", "describe")
    fixes_red = renamed.replace("return", 'return "none" if not n else')
    cli = block("from shop import describe", "cli.py")
    script = Script([block(fixes_red, "shop.py"), cli, block(renamed, "shop.py") + "DELETE shop.py::label\n", cli])
    result = project.fix(script, "Rename label() to describe()", refactor=True)
    assert (result.status, result.attempts, result.tests.failed) == ("passed", 2, 1)
    assert "a refactor keeps every outcome" in project.prompts()[-1]
    assert project.read("test_shop.py") == red.replace(" label", " describe")
    assert (project.read("shop.py"), project.read("cli.py")) == (renamed, "from shop import describe\n")


def test_a_refactor_needs_a_goal_and_existing_code(workdir):
    workdir.write({**SHOP, "prompt.md": PROMPT})
    with pytest.raises(UsageError, match="needs a goal"):
        selfcorrect.fix(workdir.root, refactor=True)
    with pytest.raises(UsageError, match="fix --refactor"):
        selfcorrect.develop(workdir.root / "prompt.md", refactor=True)


def test_the_linter_fixes_what_it_can_and_the_model_the_rest_but_no_test_gets_weaker(project):
    project.write({"shop.py": f"import os\n{LABEL}", "test_shop.py": f"import sys\n{TEST}"})
    result = project.fix(Script(), lint="ruff check --select F", packages=["ruff"])
    assert (result.status, result.fixed_by, result.attempts, project.requests) == ("passed", "linter", 0, [])
    assert (project.read("shop.py"), project.read("test_shop.py")) == (LABEL, TEST)

    annotated = TEST.replace("():", "() -> None:")
    code = block(LABEL.replace("(n)", "(n: int) -> str"), "shop.py")
    script = Script([code + block(text, "test_shop.py") for text in (annotated.replace("==", "or"), annotated)])
    result = project.fix(script, "Fix all lint errors", lint="ruff check --select ANN", packages=["ruff"])
    assert (result.status, result.attempts, project.read("test_shop.py")) == ("passed", 2, annotated)
