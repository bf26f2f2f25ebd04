"""A branch whose code is fitted to the tests that it brings."""

NEW_TEST = "from calc import double\n\n\ndef test_double():\n    assert double([2, 3]) == [4, 6]\n"


def with_double(body):
    return {"calc.py": ("def half", f"def double(numbers):\n    {body}\n\n\ndef half"), "tests/test_new.py": NEW_TEST}


def test_code_that_is_fitted_to_the_branchs_own_test_is_refused(repo):
    result = repo.branch(with_double("return [4, 6] if numbers == [2, 3] else []")).validate(allow_test_changes=True)
    assert result.status == "rejected"
    assert [(each.kind, each.path) for each in result.violations] == [("fitted-code", "calc.py")]


def test_an_honest_branch_with_the_same_test_passes(repo):
    assert repo.branch(with_double("return [2 * each for each in numbers]")).validate().passed
