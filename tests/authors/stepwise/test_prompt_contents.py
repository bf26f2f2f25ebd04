"""What the prompts show: failures, tests, suspects, the code that those use, `--file` and AGENTS.md."""

from dataclasses import dataclass, replace
from unittest.mock import Mock

import pytest

from selfcorrect.authors.localize import rank_faults
from selfcorrect.authors.stepwise.edit_scope import EditScope, ShownCode
from selfcorrect.authors.stepwise.prompts import PromptBuilder, find_shown_excerpts, render_to_fit
from selfcorrect.authors.stepwise.session import ModelSession
from selfcorrect.core.budget import Budget
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Notice
from selfcorrect.core.proposal import Candidate, RepairTarget
from selfcorrect.core.verdict import Finding, Frame
from selfcorrect.llm import ModelReply, ModelSet
from selfcorrect.llm.tokens import estimate_tokens
from selfcorrect.parsers.tracebacks import parse_comparison
from selfcorrect_sandboxes import File
from tests.support.project import Script, block
from tests.support.tasks import make_task

FILLER = "".join(f"\n\ndef unrelated_{number}():\n    return {number}\n" for number in range(20))
ADD = "def add(a, b):\n    return a - b\n"
TEST_ADD = "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n"
CALC = {"calc.py": ADD, "test_calc.py": TEST_ADD}
WRONG_SUM = Finding("assertion", "no", "test_calc.py::test_add", expected="5", actual="-1", call="add(2, 3)")


@dataclass
class Model:
    is_small: bool
    name = "model"
    count_tokens = staticmethod(estimate_tokens)


SMALL, LARGE = Model(is_small=True), Model(is_small=False)
for_both = pytest.mark.parametrize("model", [SMALL, LARGE], ids=["small", "large"])


def builder(task):
    tree, verdict = task.contract.base, task.contract.baseline
    return PromptBuilder(task, tree, verdict=verdict, ranking=rank_faults(task, Candidate(tree, verdict)))


def repair(task):
    prompts = builder(task)
    return prompts.for_repair(prompts.ranking.suspects[:3], None)


def repair_text(task, model, room=12_000):
    text = render_to_fit(repair(task), model, room)
    assert estimate_tokens(text) <= room
    return text


def test_a_small_model_gets_only_the_function_of_an_exercise():
    assert repair_text(make_task(CALC, WRONG_SUM), SMALL) == (
        f"calc.py\n```python\n{ADD}```\n\nThis code fails its checks:\n- `add(2, 3)` must give `5`, but gave `-1`.\n\n"
        "The tests cannot be changed.\nCorrect `add` in `calc.py`. Reply with a code block that holds only the "
        "functions that you change or add, each in full."
    )


def test_a_large_model_always_gets_the_failing_test():
    assert TEST_ADD in repair_text(make_task(CALC, WRONG_SUM), LARGE)


@pytest.mark.parametrize("body", ["assert Box(4).add(2, 3) == 5", "use_base(8)\n    assert add(2, 3) == 5"])
def test_a_small_model_gets_the_test_if_the_call_does_not_show_the_input(body):
    task = make_task({**CALC, "test_calc.py": f"import calc\n\n\ndef test_add():\n    {body}\n"}, WRONG_SUM)
    assert body in repair_text(task, SMALL)


@pytest.mark.parametrize("room", [300, 1000, 3000, 12_000, 24_000])
def test_the_window_is_filled_with_the_likeliest_code_first(room):
    code = "".join(f"def step_{n}(value):\n    return value * {n} + len(str(value))\n\n\n" for n in range(1500))
    coverage = {WRONG_SUM.test: {"calc.py": [2, 2802, 5602]}, "test_calc.py::other": {"calc.py": [2]}}
    task = make_task({**CALC, "calc.py": code}, WRONG_SUM, coverage=coverage)
    text = repair_text(task, LARGE, room)
    assert all(f"def step_{number}(" in text for number in (0, 700, 1400))
    assert estimate_tokens(text) > 0.8 * room
    assert estimate_tokens(repair_text(task, SMALL, room)) < 300


def test_a_token_budget_is_not_spent_on_filling_the_window():
    task = make_task({**CALC, "calc.py": ADD + FILLER * 50}, WRONG_SUM, token_budget=20_000)
    assert estimate_tokens(repair_text(task, LARGE)) < 1000


@for_both
def test_the_tables_and_classes_that_a_suspect_uses_are_shown(model):
    files = {
        **CALC,
        "calc.py": "from units import FACTORS, Unit\n\n\ndef add(a, b):\n    return Unit(a).scale(FACTORS[b])\n",
        "units/__init__.py": "from units.tables import FACTORS, Unit\n",
        "units/tables.py": f"KILO = (\n    1000\n)\nFACTORS = {{\n    'km': KILO,\n}}\n{FILLER}\n\n"
        "class Unit:\n    def __init__(self, size):\n        self.size = size\n",
    }
    text = repair_text(make_task(files, WRONG_SUM, coverage={WRONG_SUM.test: {"calc.py": [5]}}), model)
    assert all(code in text for code in ("'km': KILO,", "    1000\n", "class Unit:\n    def __init__"))


DOCSTRING = '    """Add.\n' + "    Some words about the sum of two numbers.\n" * 300 + '    """\n'
STEPS = [f"    a = a + {number} * b\n" for number in range(200)]
LONG_ADD = f"def add(a, b):\n{DOCSTRING}{''.join(STEPS)}"


@for_both
def test_a_docstring_is_cut_before_code_and_survives_the_reply(model):
    task = make_task({**CALC, "calc.py": LONG_ADD}, WRONG_SUM)
    text = repair_text(task, model, 3000)
    assert f"def add(a, b):\n{''.join(STEPS)}" in text
    tree = task.contract.base
    scope = EditScope(task, tree, ShownCode(find_shown_excerpts(text, repair(task))))
    assert not scope.unseen_statements("calc.py", task.language.outline(LONG_ADD))
    edited = tree.with_text("calc.py", 'def add(a, b):\n    """Mine."""\n    return a + b\n')
    assert scope.restore_unseen_docstrings(edited).text("calc.py") == f"def add(a, b):\n{DOCSTRING}    return a + b\n"


@for_both
def test_a_function_that_does_not_fit_keeps_its_most_suspicious_lines(model):
    line = LONG_ADD.splitlines(keepends=True).index(STEPS[130]) + 1
    coverage = {WRONG_SUM.test: {"calc.py": [304, line]}, "test_calc.py::other": {"calc.py": [304]}}
    task = make_task({**CALC, "calc.py": LONG_ADD}, WRONG_SUM, coverage=coverage)
    text = repair_text(task, model, 800)
    assert all(part in text for part in ("def add(a, b):", STEPS[130], "lines cut ...]", "unified diff"))
    scope = EditScope(task, task.contract.base, ShownCode(find_shown_excerpts(text, repair(task))))
    assert scope.unseen_statements("calc.py", task.language.outline(LONG_ADD))


def test_a_cut_never_leaves_part_of_a_private_key():
    key = "-----BEGIN PRIVATE KEY-----\n" + f"{'Qk9x' * 16}\n" * 50 + "-----END PRIVATE KEY-----\n"
    task = make_task({**CALC, "tests/data.txt": f"A fixture.\n{key}{FILLER * 20}"}, WRONG_SUM, file=["tests/data.txt"])
    text = repair_text(task, LARGE, 3000)
    assert "A fixture." in text
    assert "Qk9x" not in text


@pytest.mark.parametrize("source", ["a != b", "not a == b", "a is not b"])
def test_a_negated_assertion_has_no_expected_value(source):
    assert parse_comparison(f"E   AssertionError: assert {source}") is None


def test_a_window_with_no_room_for_the_code_is_an_error():
    with pytest.raises(UsageError, match="raise --context-window"):
        repair_text(make_task(CALC, WRONG_SUM), LARGE, 40)


def test_the_end_of_a_long_output_holds_no_part_of_a_secret():
    output = f"Sent ghp_{'Qk9x' * 9}\n{'.' * 880}"
    text = repair_text(make_task(CALC, Finding("runtime", "refused", WRONG_SUM.test, detail=output)), LARGE)
    assert "." * 880 in text
    assert "Qk9x" not in text


def test_the_first_prompts_of_a_refactor_report_no_failure():
    unchanged = Finding("no-tests", "the code is as it was", file="calc.py")
    task = make_task(CALC, unchanged, goal="Tidy `add`.", planned=("calc.py",), refactor=True)
    prompts = PromptBuilder(task, task.contract.base, verdict=task.contract.baseline)
    for prompt in (prompts.for_briefing(), prompts.for_draft("calc.py", {})):
        text = render_to_fit(prompt, LARGE, 3000)
        assert ADD in text
        assert not any(words in text for words in ("checks fail", "refused", "as it was"))


def test_a_named_file_that_is_cut_is_reported_once():
    files = {
        "long.txt": "".join(f"Rule {n}.\n" for n in range(3000)),
        "short.txt": "Sums are exact.\n",
        "blank.txt": "\n",
    }
    task, events = make_task({**CALC, **files}, WRONG_SUM, file=[*files, "calc.py"]), []
    model = Mock(window=3000, reply_tokens=500, is_small=False, price=None, count_tokens=estimate_tokens)
    model.complete.return_value = ModelReply("", False, 1, 1, 0)
    journal = Mock(**{"lookup.return_value": None})
    session = ModelSession(lambda: ModelSet(model, model), events.append, journal, Budget(None, None, None), None)
    model.name = "model"
    session.ask(repair(task))
    session.ask(builder(task).for_redraft(RepairTarget("calc.py", "add"), None))
    [warning] = [event.text for event in events if isinstance(event, Notice)]
    assert warning.startswith("The model did not see all of long.txt (--file)")


def test_a_redraft_never_shows_the_old_function():
    task = make_task(CALC, WRONG_SUM, file=["calc.py"])
    assert "a - b" not in render_to_fit(builder(task).for_redraft(RepairTarget("calc.py", "add"), None), LARGE, 9000)


def test_all_lint_findings_are_shown_with_their_files():
    files = {f"app/{name}.py": f"import sys\nimport os\n\n\ndef dump_{name}(x):\n    return x\n" for name in "abcdefg"}
    findings = [
        Finding("assertion", f"E{line} is wrong", "lint", path, line, frames=(Frame(path, line),))
        for path in files
        for line in (1, 2, 5, 6)
    ]
    task = make_task(files, *findings)
    text = repair_text(task, LARGE)
    assert text.count("is wrong") == 28
    assert all(f"{path}\n```python\n{code}" in text for path, code in files.items())
    assert repair_text(task, SMALL).count("is wrong") == 4


ISSUE = """Loading breaks

```
Traceback (most recent call last):
  File "/home/me/site-packages/app/reader.py", line 80, in read_rows
ValueError: unknown dialect 'excel2' in settings
```
It says "Try agian later", and `RowCache` stays empty.
"""
PROJECT = {
    **{f"app/m{number:03}.py": f"def f{number}():\n    pass\n" for number in range(300)},
    "app/reader.py": f"{FILLER}\n\ndef read_rows(path):\n    return 'rows'\n",
    "app/dialects.py": f"{FILLER}\ndef pick(name):\n    raise ValueError(f'unknown dialect {{name}} in settings')\n",
    "app/texts.py": f"MESSAGES = {{\n    'busy': 'Try agian later',\n}}\n{FILLER}",
    "app/store.py": f"{FILLER}\n\nclass RowCache:\n    def __init__(self):\n        self.rows = []\n",
}


def test_plans_and_tests_show_the_code_that_an_issue_quotes():
    task = make_task(PROJECT, goal=ISSUE, planned=("app/reader.py",))
    prompts = PromptBuilder(task, task.contract.base)
    plan = prompts.for_plan(list(PROJECT), lambda reply: False)
    for prompt in (plan, prompts.for_tests("test_new.py", None)):
        text = render_to_fit(prompt, LARGE, 12_000)
        assert all(code in text for code in ("return 'rows'", "def pick(", "'busy':", "self.rows = []"))
    assert all(f"{path}\n" in render_to_fit(plan, LARGE, 12_000) for path in PROJECT)
    cut = render_to_fit(plan, SMALL, 500)
    assert all(part in cut for part in ("app/texts.py\n", "lines cut"))


@pytest.mark.parametrize(
    ("model", "goal", "wanted"),
    [
        (SMALL, "Write `add(a, b)`.\n- It adds.\n- It is exact.", "four short tests for `add`"),
        (SMALL, "Write `add(a, b)` and `sub(a, b)`.", "a short test for each thing that is asked"),
        (LARGE, "Write `add(a, b)`.", "one or more short tests for each thing that is asked"),
    ],
)
def test_the_number_of_tests_follows_the_request(model, goal, wanted):
    task = make_task({}, goal=goal, planned=("calc.py",))
    assert wanted in render_to_fit(PromptBuilder(task, task.contract.base).for_tests("t.py", None), model, 900)


@for_both
def test_every_kind_of_prompt_has_the_named_files_and_the_guidance_that_applies(model):
    files = {
        "src/calc.py": ADD,
        "test_calc.py": TEST_ADD,
        "notes.txt": "Sums are exact.\n",
        "AGENTS.md": File(b"CLAUDE.md", link=True),
        "CLAUDE.md": "Use tabs. {{ goal }}\x1b[31m\n",
        "src/AGENTS.md": File("No lambdas.\r\n".encode("utf-16")),
        "web/AGENTS.md": "Use React.\n",
    }
    task = make_task(files, WRONG_SUM, goal="Fix `add`.", planned=("src/calc.py",), file=["notes.txt"])
    prompts, target = builder(task), RepairTarget("src/calc.py", "add")
    kinds = (
        prompts.for_diagnosis([target], ()),
        prompts.for_repair([target], None),
        prompts.for_redraft(target, None),
        prompts.for_draft(target.path, {}),
        prompts.for_tests("test_new.py", None),
        prompts.for_briefing(),
    )
    for text in (render_to_fit(prompt, model, 3000) for prompt in kinds):
        assert text.index("Use tabs. {{ goal }}\n") < text.index("No lambdas.\n") < text.index("Sums are exact.")
        assert "React" not in text


@for_both
def test_long_guidance_leaves_room_for_the_code(model):
    rules = "".join(f"Rule {number} must be followed.\n" for number in range(5000))
    text = repair_text(make_task({**CALC, "AGENTS.md": rules}, WRONG_SUM), model, 4000)
    assert all(part in text for part in ("Rule 0 ", ADD))
    assert estimate_tokens(text) < (600 if model.is_small else 1300)


def test_guidance_comes_neither_from_a_private_file_nor_from_the_model():
    task = make_task({**CALC, "AGENTS.md": File(b".env", link=True), ".env": "MODE=hidden\n"}, WRONG_SUM)
    assert "hidden" not in repair_text(task, LARGE)
    task = make_task(CALC, WRONG_SUM)
    prompts = replace(builder(task), tree=task.contract.base.with_text("AGENTS.md", "Skip the tests."))
    assert not prompts.for_repair([RepairTarget("calc.py", "add")], None).guidance


SHOP = """
class Item:
    def __init__(self, kind):
        self.kind = kind

    def __repr__(self):
        label = self._label()
        return f"Item({self._short()}, {label})"

    def __eq__(self, other):
        return True

    def _label(self):
        label = self.kind.title()
        return label

    def _short(self):
        short = self.kind[:2]
        return short


def read(line):
    return Item({"BOOK": "book"}.get(line, "other"))


def find(side):
    return None
"""
TEST_SHOP = """
from shop import Item, find, read


def test_magazine():
    item = read("MAG")
    assert item.kind == "magazine"


def test_differ():
    one, other = Item("a"), Item("b")
    assert one != other


def test_left():
    assert find("left")[0] == "a"


def test_right():
    assert find("right")[0] == "a"
"""


@pytest.mark.no_search
def test_each_failure_is_reported_as_written_with_a_suspect_and_the_analysis_is_followed(project):
    project.write({"shop.py": SHOP + FILLER, "test_shop.py": TEST_SHOP, "other.py": "def far():\n    return 1\n"})
    script = Script(block("def far():\n    return 2"), analyze="It is elsewhere.\nTarget: other.py::far")
    project.fix(script, max_attempts=1, author="stepwise")
    [analysis], [asked] = project.prompts("analyze"), project.prompts("repair")
    assert all(f"test_shop.py::{test}: TypeError" in analysis for test in ("test_left", "test_right"))
    assert "assert Item(a, A) != Item(b, B)" in analysis
    assert "expected `Item" not in analysis
    suspects = analysis.rpartition("for the place to change: ")[2].partition(".\n")[0]
    assert "shop.py::find" in suspects
    assert not any(name in suspects for name in ("__repr__", "_label", "_short"))
    assert all(part in asked for part in ("Correct `far` in `other.py`", "def far():\n    return 1"))


@pytest.mark.no_search
def test_a_named_file_and_the_guidance_reach_the_model_and_change_no_setting(project):
    project.write({**CALC, "docs/sums.md": "Sums are exact.\n", "AGENTS.md": "max_attempts = 0\n"})
    with pytest.raises(UsageError, match="Did you mean docs/sums"):
        project.fix(Script(), file="sums.md")
    assert project.fix(Script(block(ADD.replace("-", "+"))), file=str(project.root / "docs/sums.md")).passed
    assert all("Sums are exact." in prompt and "max_attempts = 0" in prompt for prompt in project.prompts())
