import pytest

from selfcorrect.core.events import Diagnosed, Judged, Proposed
from selfcorrect.llm.tokens import estimate_tokens
from tests.support.model_server import Scripted
from tests.support.project import Script, block
from tests.support.samples import BROKEN, RIGHT, TESTS, WORKING, WRONG, returning


def test_a_failure_is_analysed_and_repaired(project):
    result = project.write(BROKEN).fix(Script(returning("a + b"), analyze="It subtracts."))
    assert (result.status, result.evidence, result.attempts, result.changed) == (
        "passed",
        "user-tests",
        1,
        ("calc.py",),
    )
    assert (project.read("calc.py"), project.purposes) == (RIGHT, ["analyze", "repair"])
    analysis, repair = project.prompts()
    assert WRONG in analysis
    assert "`add(2, 3)` must give `5`, but gave `-1`" in analysis
    assert "It subtracts." in repair
    assert Diagnosed("It subtracts.", ("calc.py::add",)) in project.events


def test_green_checks_need_no_model(project):
    result = project.write(WORKING).fix(Script())
    assert (result.status, result.attempts, project.requests) == ("passed", 0, [])


def test_with_nothing_to_run_there_is_nothing_to_fix(project):
    result = project.write({"calc.py": WRONG}).fix(Script())
    assert (result.status, result.failure, project.requests) == ("failed", "no-tests", [])


@pytest.mark.no_search
def test_a_repair_that_copies_is_followed_by_a_redraft_without_the_wrong_body(project):
    result = project.write(BROKEN).fix(Script([block(WRONG), returning("a + b")], analyze="Use a sum."))
    assert (result.status, project.purposes) == ("passed", ["analyze", "repair", "redraft"])
    [redraft] = project.prompts("redraft")
    assert "a - b" not in redraft
    assert all(part in redraft for part in ("def add(a, b):", "Use a sum.", "`add(2, 3)` must give `5`"))
    assert project.requests[-1]["temperature"] > 0


@pytest.mark.no_search
def test_a_model_that_repeats_itself_is_stuck(project):
    result = project.write(BROKEN).fix(Script(block(WRONG)), max_attempts=20)
    assert (result.status, result.attempts, result.changed) == ("stuck", 3, ())


@pytest.mark.no_search
def test_failures_that_differ_only_in_noise_are_the_same(project):
    noisy = "int(f'{{object()}} in {{__import__(\"tempfile\").mkdtemp()}} after {n}.5 s') if b else a"
    result = project.write(BROKEN).fix(Script([returning(noisy.format(n=n)) for n in range(20)]), max_attempts=20)
    assert (result.status, result.attempts) == ("stuck", 3)


@pytest.mark.no_search
def test_an_edit_that_changed_no_failure_does_not_reach_the_result(project):
    clutter = block(f"{WRONG}\n\ndef unused():\n    return 1\n")
    assert project.write(BROKEN).fix(Script([clutter, block(RIGHT)])).passed
    assert project.read("calc.py") == RIGHT


@pytest.mark.no_search
def test_a_small_model_sees_a_test_only_where_its_failure_does_not_say_it_all(project):
    project.write(BROKEN).fix(Script(block(RIGHT)), model="openai/scripted-1b")
    assert not any("def test_add" in prompt for prompt in project.prompts())
    project.write({**BROKEN, "test_calc.py": TESTS.replace("add(2, 3) == 5", "add(2, 3) > 4")}).fix(
        Script(block(RIGHT)), model="openai/scripted-1b"
    )
    assert all("def test_add" in prompt for prompt in project.prompts())


@pytest.mark.no_search
def test_attempts_are_bounded(project):
    result = project.write(BROKEN).fix(Script([returning(f"a + b * {n}") for n in range(2, 20)]), max_attempts=4)
    assert (result.status, result.attempts, result.failure) == ("failed", 4, "assertion")


FIVE = """
    import pytest
    from calc import add
    @pytest.mark.parametrize("a", range(5))
    def test_add(a):
        assert add(a, 1) == a + 1
"""
THREE_FOUR_NONE = [returning("min(a + b, 3)"), returning("min(a + b, 4)"), returning("None")]


@pytest.mark.no_search
def test_the_best_attempt_is_offered_and_nothing_is_overwritten(project):
    before = project.write({"calc.py": WRONG, "test_calc.py": FIVE}).files()
    result = project.fix(Script(THREE_FOUR_NONE), max_attempts=3)
    assert (result.status, result.tests.passed, result.changed, project.files()) == ("failed", 4, (), before)
    assert [event.verdict.counts.passed for event in project.events if isinstance(event, Judged)] == [0, 3, 4, 0]
    project.git("apply", result.patch)
    assert "min(a + b, 4)" in project.read("calc.py")


@pytest.mark.no_search
def test_keep_best_writes_the_best_and_still_fails(project):
    project.write({"calc.py": WRONG, "test_calc.py": FIVE})
    result = project.fix(Script(THREE_FOUR_NONE), max_attempts=4, keep_best=True)
    assert (result.status, result.changed) == ("failed", ("calc.py",))
    assert "min(a + b, 4)" in project.read("calc.py")
    assert "return None" not in project.prompts()[-1]


@pytest.mark.no_search
def test_the_analyser_sees_earlier_attempts(project):
    project.write({"calc.py": WRONG, "test_calc.py": FIVE}).fix(
        Script(THREE_FOUR_NONE, analyze=["First idea.", "Second."]), max_attempts=2
    )
    assert 'A repair, on the theory "First idea.", passed 3 checks.' in project.prompts("analyze")[1]


@pytest.mark.no_search
@pytest.mark.parametrize(
    ("analyze", "code", "analyses"),
    [("auto", "def add(a, b)\n", 0), ("always", "def add(a, b)\n", 1), ("never", WRONG, 0)],
)
def test_when_to_analyse(project, analyze, code, analyses):
    assert project.write({**BROKEN, "calc.py": code}).fix(Script(block(RIGHT)), analyze=analyze).passed
    assert project.purposes.count("analyze") == analyses


@pytest.mark.no_search
def test_the_analyser_may_be_another_model(project):
    project.write(BROKEN).fix(Script(block(RIGHT)), analyzer_model="openai/wiser")
    assert [request["model"] for request in project.requests] == ["wiser", "scripted"]


@pytest.mark.no_search
@pytest.mark.parametrize("analysis", ["", "{]", "Target: ../../etc/passwd", "Target: test_calc.py::test_add"])
def test_a_bad_analysis_does_not_end_the_run(project, analysis):
    result = project.write(BROKEN).fix(Script(block(RIGHT), analyze=analysis))
    assert (result.status, result.dropped_tests) == ("passed", ())
    assert not any("response_format" in request for request in project.requests)


@pytest.mark.no_search
@pytest.mark.parametrize(
    ("reply", "told"),
    [
        ("I would rather not.", "no code"),
        (block("def add(a, b):\n    return a + b\n# ... the rest stays"), "stood in for code"),
        (Scripted("```python\ndef add(a, b):\n    return sum(", finish_reason="length"), "output limit"),
    ],
)
def test_the_model_is_told_why_its_reply_was_refused(project, reply, told):
    result = project.write(BROKEN).fix(Script([reply, block(RIGHT)]))
    assert (result.status, result.attempts) == ("passed", 2)
    assert told in project.prompts("repair")[1]


@pytest.mark.no_search
def test_the_diff_of_a_crlf_file_is_one_line(project):
    project.write({**BROKEN, "calc.py": WRONG.replace("\n", "\r\n").encode()}).fix(Script(block(RIGHT)))
    [diff] = [event.diff for event in project.events if isinstance(event, Proposed)]
    assert [line for line in diff.splitlines()[2:] if line[0] in "+-"] == ["-    return a - b", "+    return a + b"]
    assert project.read("calc.py") == RIGHT.replace("\n", "\r\n")


def test_the_fix_may_not_delete_the_question(project):
    project.write({"main.py": "city = input('City? ')\nprint(city)\n"})
    kept = "try:\n    city = input('City? ')\nexcept EOFError:\n    city = 'Oslo'\nprint(city)\n"
    result = project.fix(Script([block("city = 'Oslo'\nprint(city)"), block(kept)]))
    assert "waits for input" in project.prompts("analyze")[0]
    assert (result.status, result.evidence, result.attempts, project.read("main.py")) == ("passed", "ran-only", 2, kept)


def test_a_flood_keeps_the_prompt_small_and_the_traceback_in_it(project):
    flood = "import sys\nfor _ in range(200):\n    print('x' * 2**20, file=sys.stderr)\nraise ValueError('the end')\n"
    result = project.write({"main.py": flood}).fix(Script(block("print('done')")))
    assert result.passed
    assert "ValueError: the end" in project.prompts()[0]
    assert max(map(len, project.prompts())) < 4000


@pytest.mark.no_search
def test_the_guilty_function_of_a_large_project_is_found_and_fits_the_window(project):
    filler = "".join(f"def helper_{n}(x):\n    return x + {n}\n\n\n" for n in range(2500))
    core = f"{filler}def scale(x):\n    return x * 3\n\n\ndef same(x):\n    return x\n"
    files = {f"pkg/part{n}.py": filler for n in range(4)} | {
        "pkg/core.py": core,
        "pkg/front.py": "from pkg.core import same, scale\ndef run(x, big):\n    return scale(x) if big else same(x)\n",
        "test_front.py": """
            from pkg.front import run
            def test_big():
                assert run(2, True) == 4
            def test_small():
                assert run(2, False) == 2
        """,
    }
    result = project.write(files).fix(Script(block("def scale(x):\n    return x * 2")), context_window=2048)
    assert (result.status, project.read("pkg/core.py")) == ("passed", core.replace("x * 3", "x * 2"))
    assert "Correct `scale` in `pkg/core.py`" in project.prompts("repair")[0]
    assert max(map(estimate_tokens, project.prompts())) <= 1024, "half of the window is for the reply"


@pytest.mark.no_search
def test_in_a_large_suite_the_failing_tests_run_first(project):
    many = "import pytest\n@pytest.mark.parametrize('n', range(60))\ndef test_other(n):\n    assert n < 60\n"
    project.write({**BROKEN, "test_many.py": many}).fix(Script([returning("-b + a"), returning("a + b")]))
    assert [len(event.verdict.cases) for event in project.events if isinstance(event, Judged)] == [62, 1, 62]


def test_a_goal_needs_a_check_that_fails_first(project):
    tests = block("from calc import add\ndef test_text():\n    assert add('1', '2') == 3")
    result = project.write(WORKING).fix(
        Script(returning("int(a) + int(b)"), tests=tests), goal="add() takes digits as text"
    )
    assert (result.status, result.evidence, result.changed) == ("passed", "model-tests", ("calc.py", "test_calc_2.py"))


def test_a_goal_that_no_check_can_show_is_not_a_pass(project):
    before = project.write(WORKING).files()
    result = project.fix(Script(returning("b + a")), goal="Make add() faster")
    assert (result.status, result.failure, project.files()) == ("unverified", "no-tests", before)
    assert result.patch


@pytest.mark.no_search
def test_ids_that_show_a_memory_address_are_the_same_in_every_run(project):
    tests = """
        import pytest
        from calc import add

        @pytest.mark.parametrize("name", [object(), object()], ids=repr)
        def test_add(name):
            assert add(2, 3) == 5
    """
    project.write({"calc.py": "def add(a, b):\n    return a - b\n", "test_calc.py": tests})
    result = project.fix(Script(block("def add(a, b):\n    return a + b")), max_attempts=1)
    assert (result.status, result.evidence) == ("passed", "user-tests")
    assert result.verdict.passing_ids == {f"test_calc.py::test_add[<object object at 0x#{n}>]" for n in (1, 2)}


def test_ids_that_hold_a_time_or_a_random_value_are_recognised_but_a_lost_case_is_not(project):
    tests = """
        import datetime, random, uuid, pytest
        from calc import KINDS, add

        @pytest.mark.parametrize("kind", KINDS)
        @pytest.mark.parametrize("value", [datetime.datetime.now(), uuid.uuid4(), random.random()], ids=str)
        def test_add(kind, value):
            assert add(2, 3) == 5
    """
    code = "KINDS = {}\n\n\ndef add(a, b):\n    return {}\n"
    project.write({"calc.py": code.format(["old", "new"], "0"), "test_calc.py": tests})
    attempts = [block(code.format(kinds, "a + b"), "calc.py") for kinds in (["old", "other"], ["old", "new"])]
    result = project.fix(Script(attempts), max_attempts=2)
    assert (result.status, result.evidence, result.attempts, result.tests.passed) == ("passed", "user-tests", 2, 6)
    lost = [event.verdict.violations for event in project.events if isinstance(event, Judged)][1]
    assert [(each.kind, "-new]" in each.reason) for each in lost] == [("missing-test", True)] * 3


@pytest.mark.no_search
def test_an_attempt_that_breaks_the_affected_tests_is_set_aside_without_running_the_others(project):
    tests = """
        import pytest
        from calc import add, half

        @pytest.mark.parametrize("n", range(60))
        def test_other(n):
            assert half(2 * n) == n

        @pytest.mark.parametrize("n", range(1, 4))
        def test_zero(n):
            assert add(n, 0) == n

        def test_add():
            assert add(2, 3) == 5
    """
    project.write({"calc.py": f"{WRONG}\n\ndef half(n):\n    return n / 2\n", "test_calc.py": tests})
    assert project.fix(Script([block("def add(a, b):\n    return a * b - 1"), block(RIGHT)])).passed
    worse, right = (event.verdict for event in project.events if isinstance(event, Judged) and event.attempt)
    assert worse.summary == "1 passed, 3 failed (assertion). The other tests were not run."
    assert (len(right.cases), right.is_partial) == (64, False)


@pytest.mark.no_search
def test_affected_tests_that_need_an_earlier_one_do_not_hold_back_a_fix(project):
    tests = """
        import pytest
        from calc import add, half

        seen = []

        @pytest.mark.parametrize("n", range(60))
        def test_other(n):
            seen.append(half(n))

        @pytest.mark.parametrize("n", range(3))
        def test_later(n):
            assert add(len(seen), 0) == 60

        def test_add():
            assert add(2, 3) == 5
    """
    project.write({"calc.py": f"{WRONG}\n\ndef half(n):\n    return n / 2\n", "test_calc.py": tests})
    assert project.fix(Script(block(RIGHT)), max_attempts=1).passed
