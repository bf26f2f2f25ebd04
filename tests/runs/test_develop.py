import shutil

import pytest

from selfcorrect.core.events import Planned
from tests.support.project import Script, block, prompt_of, purpose_of
from tests.support.samples import PROMPT, RIGHT, TESTS, WORKING, WRONG, returning

IN_WORDS = "Write calc.py with add(a, b), which gives their sum.\n"


def claims(*sums):
    tests = (f"def test_{n}():\n    assert add({a}, {b}) == {total}\n" for n, (a, b, total) in enumerate(sums))
    return block("from calc import add\n" + "\n".join(tests))


@pytest.mark.no_search
def test_examples_in_the_prompt_are_the_checks(project):
    result = project.develop(PROMPT, Script([block(WRONG), block(RIGHT)]))
    assert (result.status, result.evidence, result.attempts, result.changed) == (
        "passed",
        "prompt-examples",
        2,
        ("calc.py",),
    )
    assert project.purposes == ["draft", "analyze", "repair"]
    assert PROMPT.strip() in project.prompts("analyze")[0]


def test_the_users_tests_say_which_file_to_write(project):
    result = project.write({"test_calc.py": TESTS}).develop("Make the tests pass.", Script(block(RIGHT)))
    assert (result.status, result.evidence, project.purposes) == ("passed", "user-tests", ["draft"])
    assert TESTS in project.prompts()[0]


def test_a_project_is_planned_and_then_written_file_by_file(project):
    files = {
        "shop/prices.py": "def net(x):\n    return x * 2\n",
        "shop/cart.py": "from shop.prices import net\n\n\ndef total(xs):\n    return net(sum(xs))\n",
    }

    def model(request):
        if purpose_of(request) == "plan":
            return (
                "shop/__init__.py\n2. `shop/prices.py`: prices\n- shop/cart.py, with prices.py\ntest_cart.py\n../x.py"
            )
        return next(block(code) for path, code in files.items() if f"complete file `{path}`" in prompt_of(request))

    result = project.develop("A shop with prices and a cart.\n\n>>> total([1, 2])\n6\n", model)
    assert (result.status, result.attempts) == ("passed", 1)
    assert result.changed == ("shop/__init__.py", "shop/cart.py", "shop/prices.py")
    assert "def net(x):" in project.prompts()[-1]


@pytest.mark.no_search
def test_only_the_file_at_fault_is_regenerated(project):
    front = "from back import double\n\n\ndef quad(x):\n    return double(double(x))\n"
    script = Script(
        [block("def double(x):\n    return x + y"), block(front), block("def double(x):\n    return x + x")]
    )
    result = project.develop("Write back.py and front.py.\n\n>>> quad(1)\n4\n", script)
    assert (result.status, project.read("front.py")) == ("passed", front)
    assert "Correct `double` in `back.py`" in project.prompts("repair")[0]


def test_a_file_that_was_asked_for_must_be_there(project):
    result = project.develop(
        "Write calc.py and cli.py.\n\n>>> add(2, 3)\n5\n", Script([block(RIGHT), "No."]), max_attempts=2
    )
    assert (result.status, result.findings[0].file) == ("failed", "cli.py")


def test_without_examples_the_model_writes_tests_first(project):
    result = project.develop(IN_WORDS, Script(block(RIGHT), tests=claims((2, 3, 5))))
    assert (result.evidence, result.changed, project.purposes) == (
        "model-tests",
        ("calc.py", "test_calc.py"),
        ["tests", "draft"],
    )


@pytest.mark.parametrize("forget", ["nothing", "the store", "the mark"])
def test_a_models_test_never_turns_into_the_users(project, forget):
    project.develop(IN_WORDS, Script(block(RIGHT), tests=claims((2, 3, 5))))
    if forget == "the store":
        shutil.rmtree(project.root / ".selfcorrect")
    if forget == "the mark":
        project.write({"test_calc.py": project.read("test_calc.py").partition("\n")[2]})
    assert (project.validate().status, project.validate().evidence) == ("passed", "model-tests")


def test_a_models_docstring_never_turns_into_the_users_doctest(project):
    project.develop(
        PROMPT, Script(block('def add(a, b):\n    """\n    >>> add(1, 1)\n    9\n    """\n    return a + b'))
    )
    assert (project.validate().status, project.validate().evidence) == ("passed", "prompt-examples")


@pytest.mark.no_search
def test_a_solution_inside_the_models_tests_does_not_count(project):
    sloppy = block(
        f"from your_module import add\n{RIGHT}\nassert add(2, 3) == 5\ndef test_nothing():\n    assert True\n"
    )
    result = project.develop(IN_WORDS, Script(block(WRONG), tests=sloppy), max_attempts=1)
    assert (result.status, result.tests.passed, result.tests.failed) == ("failed", 0, 1)


@pytest.mark.parametrize(
    "judgement",
    [{"analyze": "The test is wrong.\nTarget: test_calc.py::test_1"}, {}],
    ids=["by the analyser", "by two drafts that agree"],
)
def test_a_wrong_model_test_is_dropped_visibly(project, judgement):
    drafts = [returning("a + b + 1"), block(RIGHT)]
    result = project.develop(
        IN_WORDS, Script(drafts, tests=claims((2, 3, 5), (2, 2, 7)), referee="Answer: 4", **judgement)
    )
    assert (result.status, result.dropped_tests, result.tests.passed) == ("passed", ("test_calc.py::test_1",), 1)
    assert "test_1" not in project.read("test_calc.py")


@pytest.mark.no_search
def test_a_model_test_that_is_upheld_stays(project):
    result = project.develop(IN_WORDS, Script(block(WRONG), tests=claims((1, 0, 1), (2, 3, 5)), referee="Answer: 5"))
    assert (result.status, result.dropped_tests) == ("stuck", ())


def test_the_last_model_test_is_never_dropped(project):
    result = project.develop(IN_WORDS, Script(block(RIGHT), tests=claims((2, 2, 5)), referee="Answer: 4"))
    assert (result.status, result.dropped_tests, result.rewritten_tests) == ("passed", (), ("test_calc.py::test_0",))
    assert "add(2, 2) == 4" in project.read("test_calc.py")


@pytest.mark.no_search
def test_a_model_test_that_the_user_edited_is_not_dropped(project):
    project.develop(IN_WORDS, Script(block(RIGHT), tests=claims((2, 3, 5))))
    edited = project.read("test_calc.py") + "\n\ndef test_mine():\n    assert add(2, 2) == 5\n"
    result = project.write({"test_calc.py": edited}).fix(
        Script(block(RIGHT), referee="Answer: 4", analyze="Target: test_mine")
    )
    assert (result.passed, project.read("test_calc.py")) == (False, edited)


def test_with_no_usable_test_a_clean_run_is_the_evidence(project):
    result = project.develop("Write hello.py, which greets.", Script([block("print(hello)"), block("print('hello')")]))
    assert (result.status, result.evidence, project.read("hello.py")) == ("passed", "ran-only", "print('hello')\n")


def test_an_empty_file_is_no_clean_run(project):
    assert not project.develop("Write hello.py, which greets.", Script(block("import os"))).passed


def test_evidence_that_no_model_can_give_is_refused_before_any_call(project):
    result = project.develop(IN_WORDS, Script(), require_evidence="prompt-examples")
    assert (result.status, result.failure, project.requests) == ("failed", "no-tests", [])


def test_green_tests_do_not_stop_new_work(project):
    tests = [claims((1, 1, 2)), block("from calc import mul\ndef test_mul():\n    assert mul(2, 3) == 6")]
    mul = "def mul(a, b):\n    return a * b\n"
    result = project.write(WORKING).develop("Add mul(a, b) to calc.py.", Script(block(mul), tests=tests))
    assert (result.status, result.evidence, result.tests.passed) == ("passed", "model-tests", 3)
    assert project.read("calc.py") == f"{RIGHT}\n\n{mul}"


@pytest.mark.no_search
def test_green_tests_guard_against_regressions(project):
    reply = block(f"{WRONG}\n\ndef mul(a, b):\n    return a * b\n")
    result = project.write(WORKING).develop("Add mul to calc.py.\n\n>>> mul(2, 3)\n6\n", Script(reply), max_attempts=1)
    assert (result.status, project.read("calc.py")) == ("failed", RIGHT)


@pytest.mark.parametrize(
    ("prompt", "script", "evidence"),
    [
        (PROMPT, {}, "prompt-examples"),
        (IN_WORDS, {"tests": claims((2, 3, 5))}, "model-tests"),
        (
            "Write calc.py, which prints add(2, 3).",
            {"code": block(f"{RIGHT}\n\nprint(add(2, 3))")},
            "ran-only",
        ),
    ],
)
def test_the_same_prompt_again_is_already_done(project, prompt, script, evidence):
    project.develop(prompt, Script(**{"code": block(RIGHT), **script}))
    result = project.develop(prompt, Script())
    assert (result.status, result.evidence, result.attempts, project.requests) == ("passed", evidence, 0, [])


def test_work_that_was_deleted_is_done_again(project):
    project.write({"test_other.py": "def test_other():\n    assert len('a') == 1\n"})
    script = Script(block(RIGHT), tests=claims((2, 3, 5)))
    for name in project.develop(IN_WORDS, script).changed:
        (project.root / name).unlink()
    assert project.develop(IN_WORDS, script).changed == ("calc.py", "test_calc.py")


def test_an_edited_prompt_is_new_work_though_its_examples_pass(project):
    project.develop(PROMPT, Script(block(RIGHT)))
    tests = block("from calc import add\ndef test_text():\n    assert add('1', 2) == 3")
    result = project.develop(
        f"{PROMPT}\nIt also takes digits as text.", Script(returning("int(a) + int(b)"), tests=tests)
    )
    assert (result.status, result.evidence, result.attempts) == ("passed", "model-tests", 1)


@pytest.mark.no_search
def test_a_failed_run_writes_its_best_new_files_and_can_be_taken_up(project):
    prompt = f"{PROMPT}>>> add(1, 0)\n1\n"
    result = project.develop(prompt, Script([block(WRONG), returning("None")]), max_attempts=2)
    assert (result.status, result.changed, project.read("calc.py")) == ("failed", ("calc.py",), WRONG)
    assert project.develop(prompt, Script(block(RIGHT))).passed
    assert project.purposes == ["analyze", "repair"]


def test_tests_that_the_prompt_asks_for_are_written(project):
    result = project.develop(
        f"{PROMPT}\nPut tests in tests/test_sums.py.", Script(block(RIGHT), tests=claims((1, 1, 2)))
    )
    assert (result.evidence, result.changed) == ("prompt-examples", ("calc.py", "tests/test_sums.py"))


def test_a_package_that_passing_tests_import_is_not_planned_as_a_file(project):
    project.write({"test_other.py": "import pluggy\n\n\ndef test_other():\n    assert pluggy.HookspecMarker\n"})
    assert project.develop(PROMPT, Script(block(RIGHT))).changed == ("calc.py",)


def test_the_imports_of_a_test_that_the_command_never_loads_are_not_planned(project):
    project.write(
        {"test_other.py": "import unlisted\n", "test_calc.py": "from calc import add\nassert add(2, 3) == 5\n"}
    )
    result = project.develop("Write what the test needs.", Script(block(RIGHT)), test_command="python test_calc.py")
    assert [event.files for event in project.events if isinstance(event, Planned)] == [("calc.py",)]
    assert result.passed
