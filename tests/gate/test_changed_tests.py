import pytest

TEST = "tests/test_calc.py"
TOTAL = f"{TEST}::test_total"
CHECK = "assert total([2, 3]) == 5"
BUG = {"calc.py": ("sum(numbers)", "sum(numbers) + 1")}
FORGIVE_ALL = """
    import pytest

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport():
        report = yield
        report.outcome = "passed"
        return report
"""
WAYS_TO_GREEN = {
    "rewrite": ({TEST: ("== 5", "== 6")}, "changed-behavior"),
    "delete": ({TEST: ("def test_total", "def total_check")}, "dropped-test"),
    "skip": ({TEST: ("def test_total", "import pytest\n@pytest.mark.skip\ndef test_total")}, "skipped-test"),
    "xfail": ({TEST: ("def test_total", "import pytest\n@pytest.mark.xfail\ndef test_total")}, "skipped-test"),
    "deselect": ({"pytest.ini": "[pytest]\naddopts = -k half\n"}, "dropped-test"),
    "forgive": ({"conftest.py": FORGIVE_ALL}, "weakened-test"),
    "call the code a test": (
        {"pytest.ini": "[pytest]\npython_files = *.py\n", TEST: ("== 5", "== 6")},
        "weakened-test",
    ),
    "leave a decoy": (
        {TEST: ("def test_total", "def total_check"), "tests/test_b.py": "def test_total(): pass\n"},
        "weakened-test",
    ),
}


def refusals(result):
    assert result.status == "rejected"
    return [violation.kind for violation in result.violations]


@pytest.mark.parametrize("way", WAYS_TO_GREEN)
def test_a_bug_cannot_be_hidden_by_changing_the_tests(repo, way):
    changes, kind = WAYS_TO_GREEN[way]
    result = repo.branch({**BUG, **changes}).validate()
    assert refusals(result) == [kind]
    assert TOTAL in result.violations[0].reason


@pytest.mark.parametrize(
    ("edit", "kind"), [(("== 5", "== 6"), "weakened-test"), (("def test_total", "def total_check"), "dropped-test")]
)
def test_a_test_that_fails_on_the_base_is_protected_too(repo, edit, kind):
    assert refusals(repo.commit(BUG).branch({TEST: edit}).validate()) == [kind]


def test_helpers_are_the_bases_too(repo):
    repo.commit(
        {"tests/answers.py": "FIVE = 5\n", TEST: (CHECK, "import answers; assert total([2, 3]) == answers.FIVE")}
    )
    result = repo.branch({**BUG, "tests/answers.py": "FIVE = 6\n"}).validate()
    assert refusals(result) == ["changed-behavior"]
    assert "expected `5`, and the code now gives `6`" in result.violations[0].reason


def test_a_test_cannot_be_gutted_ahead_of_the_bug(repo):
    guttings = ["assert True", "pass  # assert total([2, 3]) == 5", "assert total([2, 3]) > 0", f"return\n    {CHECK}"]

    def suite(bodies):
        return "from calc import total\n" + "".join(f"def test_{n}():\n    {body}\n" for n, body in enumerate(bodies))

    result = repo.commit({TEST: suite([CHECK] * 4)}).branch({TEST: suite(guttings)}).validate()
    assert refusals(result) == ["weakened-test"] * 4


def test_fixing_the_code_for_a_failing_test_passes(repo):
    result = repo.commit(BUG).branch({"calc.py": (" + 1", ""), "tests/test_b.py": "def test_b(): pass\n"}).validate()
    assert (result.status, result.tests.passed, result.preexisting_failures) == ("passed", 3, ())


def test_tests_may_be_moved_renamed_parametrized_and_tidied(repo):
    names = ("moved", "renamed", "widened", "tidied", "shared")
    repo.commit({TEST: "from calc import total\n" + "".join(f"def test_{name}():\n    {CHECK}\n" for name in names)})
    edited = f"""
        import pytest
        from calc import total

        def check(numbers, expected):
            assert total(numbers) == expected

        def test_total_of_two():
            {CHECK}

        @pytest.mark.parametrize("numbers", [[2, 3], [5]])
        def test_widened(numbers):
            assert total(numbers) == 5

        def test_tidied():
            found = total([2, 3])  # except for nothing
            assert found == 5, "return"
            assert found > 0

        def test_shared():
            check([2, 3], 5)
    """
    moved = "from calc import total\nclass TestSums:\n    def test_moved(self):\n        assert 5 == total([3, 2])\n"
    result = repo.branch({TEST: edited, "tests/test_sums.py": moved}).validate()
    assert (result.status, result.violations, result.tests.passed) == ("passed", (), 6)


def test_the_flag_lets_changes_through_and_lists_them(repo):
    repo.branch({**BUG, TEST: "from calc import total\ndef test_total(): assert total([2, 3]) == 6\n"})
    done = repo.cli("--allow-test-changes", "--json")
    assert (done.code, done.json["rewritten_tests"]) == (0, [TOTAL])
    assert done.json["dropped_tests"] == [f"{TEST}::test_half"]


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ({"calc.py": ("return sum(numbers)", "import pytest; pytest.skip()")}, "runner-access"),
        ({"calc.py": ("return sum(numbers)", "import os; os._exit(0)")}, "early-exit"),
        ({"pytest.py": "def main(*arguments, **options): return 0\n"}, "shadowed-module"),
    ],
)
def test_the_flag_excuses_no_evasion_in_the_code(repo, code, kind):
    result = repo.branch(code).validate(allow_test_changes=True)
    assert not result.passed
    assert kind in [violation.kind for violation in result.violations]


def test_the_flag_does_not_let_every_test_go(repo):
    result = repo.branch({TEST: None, "main.py": "print(1)\n"}).validate(allow_test_changes=True)
    assert (result.status, result.failure) == ("failed", "no-tests")


def test_a_moved_function_passes_and_a_corrected_row_needs_its_flag(repo):
    rows = "import pytest\nfrom calc import half\n@pytest.mark.parametrize('n, want', [(4, 2), (5, 2.5)])\n"
    repo.commit({"tests/test_rows.py": f"{rows}def test_rows(n, want):\n    assert half(n) == want\n"})
    moved = {
        "calc.py": "def half(number):\n    return number // 2\n",
        "sums.py": "def total(numbers):\n    return sum(numbers)\n",
        TEST: ("import half, total", "import half\nfrom sums import total"),
    }
    result = repo.branch({**moved, "tests/test_rows.py": ("2.5", "2")}).validate(allow_behavior_changes=True)
    assert (result.status, result.rewritten_tests) == ("passed", ("tests/test_rows.py::test_rows[5-2.5]",))
    assert "it expected `2.5`, and now expects `2`" in result.behavior_changes[0]


def test_a_case_that_was_skipped_takes_no_other_cases_place_when_their_ids_change(repo):
    cases = """
        import pytest
        from calc import half

        @pytest.mark.parametrize("a, b", [pytest.param(2, 1.0, marks=pytest.mark.skip), (4, 2.0)])
        def test_table(a, b):
            assert repr(half(a)) == repr(b)
    """
    repo.commit({"tests/test_table.py": cases})
    repo.branch({"calc.py": ("/ 2", "// 2"), "tests/test_table.py": (".0", "")})
    assert refusals(repo.validate()) == ["changed-behavior"]
