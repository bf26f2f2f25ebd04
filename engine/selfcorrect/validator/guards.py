"""Changes that are refused unseen, however green they would make the checks."""

from selfcorrect.config.load import parse_pyproject_settings
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Violation
from selfcorrect.languages.inline_tests import find_altered_inline_tests
from selfcorrect.validator.contract import Contract


def find_guard_violations(candidate: Tree, contract: Contract) -> tuple[Violation, ...]:
    policy, base = contract.policy, contract.base
    before, after = contract.frozen_files, policy.frozen_files(candidate)
    welcome = policy.allowed_new_files(base, candidate)
    found = [
        _frozen_change(path, path in before, path in candidate)
        for path in candidate.changes_from(base)
        if before.get(path) != after.get(path) and path not in welcome
    ]
    found += (
        Violation("frozen-file", f"The tests inside {path} were changed, but tests are frozen. Keep them.", path)
        for path in find_altered_inline_tests(base, candidate)
        if path not in before
    )
    if parse_pyproject_settings(base.text("pyproject.toml")) != parse_pyproject_settings(
        candidate.text("pyproject.toml")
    ):
        found.append(
            Violation("frozen-file", "The selfcorrect settings in pyproject.toml were changed.", "pyproject.toml")
        )
    return (*found, *policy.find_violations(base, candidate))


def _frozen_change(path: str, existed: bool, exists: bool) -> Violation:
    change = "added" if not existed else "changed" if exists else "deleted"
    reason = f"{path} was {change}, but tests and their settings are frozen: only the code under test may change."
    return Violation("frozen-file", reason, path)
