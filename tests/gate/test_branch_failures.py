import pytest

from selfcorrect import UsageError
from selfcorrect.core.events import Step

TEST = "tests/test_calc.py"
HARMLESS = {"calc.py": ("sum(numbers)", "sum(numbers, 0)")}
BUG = {"calc.py": ("sum(numbers)", "sum(numbers) + 1")}
RED = {"tests/test_old.py": "def test_old():\n    assert 1 == 2\n"}


def runs(repo):
    return [event.text for event in repo.project.events if isinstance(event, Step) and "checks" in event.text]


def test_a_change_to_code_alone_needs_no_run_of_the_merges_own_tests(repo):
    result = repo.branch(HARMLESS).validate()
    assert (result.status, result.evidence, result.tests.passed, len(runs(repo))) == ("passed", "user-tests", 2, 2)


def test_a_merge_that_changes_nothing_runs_once_and_says_so(repo):
    result = repo.branch({}).validate()
    assert (result.passed, len(runs(repo))) == (True, 1)
    assert "changes no file" in result.notes[0]


def test_a_new_failure_is_told_from_an_old_one(repo):
    result = repo.commit(RED).branch(BUG).validate()
    assert (result.status, result.failure, result.violations) == ("failed", "assertion", ())
    assert [found.test for found in result.findings] == [f"{TEST}::test_total"]
    assert result.preexisting_failures == ("tests/test_old.py::test_old",)


def test_old_failures_do_not_count_even_when_their_test_moves(repo):
    moved = {"tests/test_old.py": None, "tests/test_older.py": RED["tests/test_old.py"]}
    repo.commit({**RED, "tests/test_unloadable.py": "import gone\ndef test_it(): pass\n"})
    result = repo.branch({**HARMLESS, **moved}).validate()
    assert (result.status, result.findings) == ("passed", ())
    assert set(result.preexisting_failures) == {"tests/test_older.py::test_old", "tests/test_unloadable.py"}


def test_an_old_failure_in_a_large_suite_does_not_hide_a_new_one(repo):
    many = "import pytest\n@pytest.mark.parametrize('n', range(60))\ndef test_many(n): assert n < 60\n"
    result = repo.commit({**RED, "tests/test_many.py": many}).branch(BUG).validate()
    assert [found.test for found in result.findings] == [f"{TEST}::test_total"]


def test_an_old_crash_that_keeps_tests_from_running_is_no_pass(repo):
    repo.commit({"tests/test_a.py": "import os\ndef test_fine(): pass\ndef test_crash(): os._exit(3)\n"})
    result = repo.branch(BUG).validate()
    assert result.status == "failed"
    assert "keeps 2 tests from running" in result.findings[0].hint


def test_some_check_must_pass(repo):
    result = repo.commit({**RED, TEST: None}).branch(HARMLESS).validate()
    assert (result.status, result.failure) == ("failed", "no-tests")


def test_code_that_no_test_imports_must_still_load(repo):
    result = repo.branch({"extra.py": "def broken(:\n", TEST: ("== 5", "== 5  # five")}).validate(
        allow_test_changes=True
    )
    assert (result.status, result.failure, result.findings[0].file) == ("failed", "syntax", "extra.py")


def test_a_branch_may_bring_the_first_tests(repo):
    tests = repo.project.read(TEST)
    result = repo.commit({TEST: None, "main.py": "print(1)\n"}).branch({TEST: tests}).validate()
    assert (result.status, result.evidence) == ("passed", "user-tests")


def test_a_first_test_does_not_excuse_a_broken_script(repo):
    tests = repo.project.read(TEST)
    result = (
        repo.commit({TEST: None, "main.py": "print(1)\n"}).branch({TEST: tests, "main.py": "print(1 / 0)"}).validate()
    )
    assert (result.status, result.findings[0].file) == ("failed", "main.py")


def test_the_bases_settings_hold_and_a_change_to_them_is_refused(repo):
    repo.commit({TEST: None, "main.py": "print(1)\n", "selfcorrect.toml": 'require_evidence = "user-tests"\n'})
    result = repo.branch({"selfcorrect.toml": ("user-tests", "ran-only")}).validate()
    assert (result.status, result.failure) == ("failed", "no-tests")
    assert [violation.kind for violation in result.violations] == ["changed-settings"]


def test_settings_may_move_between_files(repo):
    repo.commit({"selfcorrect.toml": "timeout = 50\n"})
    assert (
        repo.branch({"selfcorrect.toml": None, "pyproject.toml": "[tool.selfcorrect]\ntimeout = 50\n"})
        .validate()
        .passed
    )


def test_no_flag_lets_forbidden_settings_in(repo):
    result = repo.branch({"selfcorrect.toml": "network = true\n"}).validate(allow_test_changes=True)
    assert [violation.kind for violation in result.violations] == ["broken-settings"]


def test_bad_settings_on_the_base_are_named_as_the_bases(repo):
    with pytest.raises(UsageError, match=r"`timeot` in selfcorrect\.toml of the base main\. Did you mean `timeout`"):
        repo.commit({"selfcorrect.toml": "timeot = 5\n"}).branch({"selfcorrect.toml": None}).validate()
