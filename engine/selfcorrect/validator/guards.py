"""Guards that reject a candidate before any check runs, such as one that edits the tests."""

from selfcorrect.config.load import parse_pyproject_settings
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Violation
from selfcorrect.languages.inline_tests import find_altered_inline_tests
from selfcorrect.validator.contract import Contract


def find_guard_violations(candidate: Tree, contract: Contract) -> tuple[Violation, ...]:
    """Return the violations in a candidate's changes: edits to frozen files, and whatever the policy forbids."""
    policy, base = contract.policy, contract.base
    before, after = contract.frozen_files, policy.frozen_files(candidate)
    allowed_new = policy.allowed_new_files(base, candidate)
    violations = [
        _frozen_file_violation(path, existed=path in before, exists=path in candidate)
        for path in candidate.changes_from(base)
        if before.get(path) != after.get(path) and path not in allowed_new
    ]
    violations += (
        Violation("frozen-file", f"The tests inside {path} were changed, but tests are frozen. Keep them.", path)
        for path in find_altered_inline_tests(base, candidate)
        if path not in before
    )
    old_settings = parse_pyproject_settings(base.text("pyproject.toml"))
    new_settings = parse_pyproject_settings(candidate.text("pyproject.toml"))
    if old_settings != new_settings:
        reason = "The selfcorrect settings in pyproject.toml were changed."
        violations.append(Violation("frozen-file", reason, "pyproject.toml"))
    return (*violations, *policy.find_violations(base, candidate))


def _frozen_file_violation(path: str, *, existed: bool, exists: bool) -> Violation:
    if not existed:
        change = "added"
    elif exists:
        change = "changed"
    else:
        change = "deleted"
    reason = f"{path} was {change}, but tests and their settings are frozen: only the code under test may change."
    return Violation("frozen-file", reason, path)
