"""Changes that are refused unseen, however green they would make the checks."""

from selfcorrect.core.config import project_table
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Violation
from selfcorrect.validator.contract import Contract
from selfcorrect.validator.inline_tests import altered_inline_tests


def violations(candidate: Tree, contract: Contract) -> tuple[Violation, ...]:
    policy, base = contract.policy, contract.base
    before, after = contract.frozen, policy.frozen(candidate)
    welcome = policy.may_add(base, candidate)
    found = [
        _frozen_change(path, path in before, path in candidate)
        for path in candidate.changes_from(base)
        if before.get(path) != after.get(path) and path not in welcome
    ]
    found += (
        Violation("frozen-file", f"The tests inside {path} were changed, but tests are frozen. Keep them.", path)
        for path in altered_inline_tests(base, candidate)
        if path not in before
    )
    if project_table(base.text("pyproject.toml")) != project_table(candidate.text("pyproject.toml")):
        found.append(
            Violation("frozen-file", "The selfcorrect settings in pyproject.toml were changed.", "pyproject.toml")
        )
    return (*found, *policy.objections(base, candidate))


def _frozen_change(path: str, existed: bool, exists: bool) -> Violation:
    change = "added" if not existed else "changed" if exists else "deleted"
    reason = f"{path} was {change}, but tests and their settings are frozen: only the code under test may change."
    return Violation("frozen-file", reason, path)
