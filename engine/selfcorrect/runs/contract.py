"""Building the contract of `develop` or `fix`: which files to write, and which checks will show the work done.

If no existing check would show it, the model writes tests first. Those may be wrong, so the loop can drop or rewrite
them through this module. Authors cannot.
"""

from collections.abc import Sequence
from dataclasses import replace

from selfcorrect.authors import Author
from selfcorrect.core.events import Judged, Notice, Planned, Proposed, Step
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import MODEL_TESTS_HEADER, id_aliases, meets_evidence, split_test_id
from selfcorrect.parsers.issue import is_issue, without_reporter_files
from selfcorrect.parsers.prompt import find_file_names
from selfcorrect.parsers.request import parse_request
from selfcorrect.project.masking import writes_mask
from selfcorrect.runs.context import RunContext, is_external_failure
from selfcorrect.validator.completion import find_files_named
from selfcorrect.validator.contract import Contract, ValidationPolicy
from selfcorrect.validator.refactoring import RefactorAudit
from selfcorrect.validator.relevance import (
    asks_only_for_clean_up,
    find_defining_files,
    find_unrelated_failures,
    mentions_word,
)
from selfcorrect_prompts import render

_MAX_FILE_NAME_TRIES = 20
_MAX_TEST_WRITING_TRIES = 2


def build_contract(context: RunContext, author: Author) -> Contract:
    """Run the baseline and return the contract. For new work, `author` plans the files and may write tests."""
    emit, base = context.emit, context.visible_snapshot.tree
    emit(Step("Checking the project as it is"))
    policy = replace(context.policy, earlier_goal=context.earlier_run.goal if context.earlier_run else "")
    contract = _contract_from_earlier_run(base, policy, context) or _contract_from_baseline(base, policy, context)
    emit(Judged(0, contract.baseline, best=True))
    if is_external_failure(contract.baseline):
        return contract
    if "refactor" in policy.test_edits:
        return _refactor_contract(contract, context, author)
    if not contract.policy.is_new_work or contract.baseline.passed:
        return contract
    if asks_only_for_clean_up(contract):  # the findings are the failing checks, and no test could show more
        return context.prepare(base, replace(policy, is_new_work=False))

    unrelated = find_unrelated_failures(contract, context.build_task(contract).coverage)
    contract = replace(contract, policy=replace(contract.policy, unrelated_failures=unrelated))
    contract = replace(contract, baseline=replace(contract.baseline, evidence=contract.evidence()))
    has_goal_check = bool(contract.fail_to_pass)
    if unrelated and not has_goal_check:
        emit(Notice("The failing checks are not about the goal, so it needs a check of its own."))
    if not has_goal_check and not meets_evidence("model-tests", policy.settings.require_evidence):
        return contract  # no test that a model could write would be enough

    contract = _with_planned_files(contract, context, author)
    requested_file = _requested_test_file(contract, context)
    if has_goal_check and not requested_file:
        return contract
    if with_tests := _add_model_tests(contract, context, author, requested_file):
        return with_tests
    if has_goal_check:
        return contract
    text = "The model wrote no test that fails without the work, so a clean run is all that is checked."
    emit(Notice(text, warning=True))
    return context.prepare(base, replace(contract.policy, clean_run=True))


def _refactor_contract(contract: Contract, context: RunContext, author: Author) -> Contract:
    """Return the contract of a refactor, whose baseline fails only because nothing has changed yet."""
    contract = _with_planned_files(
        contract, context, author, RefactorAudit(contract.base, contract).find_files_to_change()
    )
    if not contract.baseline.passed:
        return contract
    findings = RefactorAudit(contract.base, contract).find_unfinished_work()
    return replace(contract, baseline=replace(contract.baseline, findings=findings))


def _with_planned_files(contract: Contract, context: RunContext, author: Author, more: Sequence[str] = ()) -> Contract:
    """Have `author` plan the files. They must exist afterwards, so those of an issue's reporter are kept from it."""
    policy = contract.policy
    goal = without_reporter_files(policy.goal, contract.base) if is_issue(policy.goal) else policy.goal
    planned_files = author.plan(context.build_task(replace(contract, policy=replace(policy, goal=goal))))
    planned_files = tuple(dict.fromkeys((*planned_files, *more)))
    context.emit(Planned(planned_files))
    return replace(contract, policy=replace(policy, planned_files=planned_files))


def _contract_from_earlier_run(base: Tree, policy: ValidationPolicy, context: RunContext) -> Contract | None:
    """Reuse the fail-to-pass checks of an earlier run with the same goal, if all of them still exist."""
    earlier = context.earlier_run
    if not policy.is_new_work or not earlier or earlier.goal != policy.goal or not earlier.fail_to_pass:
        return None
    ran_only = (test.partition("::")[0] for test, origin in earlier.fail_to_pass.items() if origin == "ran-only")
    files = tuple(filter(policy.language.is_source, ran_only))  # leaves out configured commands
    policy = replace(
        policy, earlier_fail_to_pass=frozenset(earlier.fail_to_pass), planned_files=files, clean_run=bool(files)
    )
    contract = context.prepare(base, policy)
    existing_tests = {alias for test in contract.expected for alias in id_aliases(test)}
    return contract if existing_tests >= earlier.fail_to_pass.keys() else None


def _contract_from_baseline(base: Tree, policy: ValidationPolicy, context: RunContext) -> Contract:
    contract = context.prepare(base, policy)
    examples = frozenset(test for test, expected in contract.expected.items() if expected.origin == "prompt-examples")
    # Code that was built from this prompt elsewhere, as in a fresh clone, already passes the prompt's examples.
    # They count as showing the work done, as they would for new code.
    if (
        policy.is_new_work
        and examples
        and not contract.fail_to_pass
        and not context.earlier_run
        and _prompt_describes_existing_code(base, policy)
    ):
        return context.prepare(base, replace(policy, earlier_fail_to_pass=examples))
    return contract


def _prompt_describes_existing_code(base: Tree, policy: ValidationPolicy) -> bool:
    """Return whether the prompt only asks to write files and functions, and the project has them all."""
    request = parse_request(policy.goal)
    asks_for_change = request.is_bug_fix or request.is_extension or request.edited_files
    return (
        bool(policy.prompt_file and request.is_new_work and (request.required_files or request.required_names))
        and not asks_for_change
        and all(find_files_named(name, base) for name in request.required_files)
        and len(find_defining_files(base, policy.language, request.required_names)) == len(request.required_names)
    )


def _requested_test_file(contract: Contract, context: RunContext) -> str | None:
    """Return the first test file that the goal names and that does not exist yet."""
    if is_issue(contract.policy.goal):
        return None
    named = [path for path in find_file_names(contract.policy.goal) if not context.visible_snapshot.is_reserved(path)]
    missing = Tree.from_paths(path for path in named if path not in contract.base)
    return next(iter(contract.policy.language.find_test_files(missing)), None)


def _add_model_tests(contract: Contract, context: RunContext, author: Author, path: str | None) -> Contract | None:
    """Return a contract with a new test file that fails without the work, or None if `author` writes none."""
    path = path or _unused_test_path(contract, context)
    if path is None:
        return None
    header = f"{contract.policy.language.for_path(path).comment_prefix} {MODEL_TESTS_HEADER}"
    objection = None
    # A test may reach these without naming them.
    names = [name for name in parse_request(contract.policy.goal).required_names if name[:2] != "__" and name != "main"]
    for tries in range(1, _MAX_TEST_WRITING_TRIES + 1):
        code = author.write_tests(context.build_task(contract), path, objection)
        if code is None:
            objection = render("refusals", reason="no-tests")
            continue
        # Such tests could not show the work done, and a wrong one would have the author break other code.
        if names and tries < _MAX_TEST_WRITING_TRIES and not any(mentions_word(code, name) for name in names):
            objection = render("refusals", reason="off-topic", name=names[0])
            continue
        if writes_mask(contract.base.text(path), code, contract.policy.goal):
            objection = render("refusals", reason="mask", path=path)
            continue
        base = contract.base.with_text(path, f"{header}\n{code}")
        commit = context.save_tree(base, "The model's tests")
        context.emit(Proposed(0, "tests", base.diff_from(contract.base), refusal=None, commit=commit))
        objection = context.approvals.review_change(0)
        if objection:
            continue
        policy = replace(contract.policy, model_tests={**contract.policy.model_tests, path: True})
        with_tests = context.prepare(base, policy)
        if _has_fail_to_pass_test(with_tests, path):
            return with_tests
        context.emit(Notice("These tests do not fail without the work, so they are not used."))
        objection = render("refusals", reason="already-green")
    return None


def _unused_test_path(contract: Contract, context: RunContext) -> str | None:
    """Return a free path for a test file. The paths of ignored, private and holdout files are not free."""
    taken = contract.base
    for _ in range(_MAX_FILE_NAME_TRIES):
        path = contract.policy.language.new_test_path(taken, contract.policy.planned_files)
        if path is None or not context.visible_snapshot.is_reserved(path):
            return path
        taken = taken.with_text(path, "")
    return None


def add_users_test(contract: Contract, text: str, context: RunContext) -> tuple[Contract, str] | None:
    """Return a contract with a new test file that holds `text`, and its path, or None if it would not run."""
    if not (path := _unused_test_path(contract, context)):
        return None
    revised = context.prepare(contract.base.with_text(path, text), contract.policy)
    return (revised, path) if _has_fail_to_pass_test(revised, path) else None


def drop_model_test(contract: Contract, test: str, context: RunContext) -> Contract | None:
    """Return a contract without the model-written `test`, or None if its file would have no fail-to-pass test."""
    path, name = split_test_id(test)
    outline = contract.policy.language.outline_file(contract.base, path)
    definition = outline.definitions().get(name)
    if not definition:
        return None
    language = contract.policy.language.for_path(path)
    text = language.tidy_imports(outline.text_without(definition), contract.base.text(path))
    return rewrite_model_test(contract, test, text, context)


def rewrite_model_test(contract: Contract, test: str, text: str, context: RunContext) -> Contract | None:
    """Return a contract in which the file of the model-written `test` holds `text`.

    Returns None if the test may not be revised, or if the file would have no fail-to-pass test.
    """
    if not contract.is_revisable(test):
        return None
    path = split_test_id(test)[0]
    revised = context.prepare(contract.base.with_text(path, text), contract.policy)
    return revised if _has_fail_to_pass_test(revised, path) else None


def _has_fail_to_pass_test(contract: Contract, path: str) -> bool:
    return any(test.startswith(f"{path}::") for test in contract.fail_to_pass)
