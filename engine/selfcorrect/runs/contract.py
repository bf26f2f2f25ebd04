"""Before any code is written: is there work to do, in which files, and what will show it done.

Tests that a model wrote. They may be wrong, so the loop, and nobody else, may revise them.
"""

from dataclasses import dataclass, replace

from selfcorrect.core.events import Judged, Notice, Planned, Proposed, Step
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import MODEL_TESTS_HEADER, id_aliases, meets_evidence, split_test_id
from selfcorrect.parsers.prompt import find_file_names
from selfcorrect.parsers.request import parse_request
from selfcorrect.project.masking import writes_mask
from selfcorrect.runs.context import LoopContext, is_external_failure
from selfcorrect.store.runs import EarlierRun
from selfcorrect.validator.completion import find_files_named
from selfcorrect.validator.contract import Contract, ValidationPolicy
from selfcorrect.validator.relevance import find_defining_files, find_unrelated_failures
from selfcorrect.validator.validate import prepare
from selfcorrect_prompts import render

_MAX_FILE_NAME_TRIES = 20


def add_model_tests(contract: Contract, context: LoopContext, path: str | None = None) -> Contract | None:
    """A contract with a new test file that fails without the work, or None if two tries bring none."""
    language = contract.policy.language
    path = path or _unused_test_file(contract, context)
    if path is None:
        return None
    objection = None
    for _ in range(2):
        code = context.author.write_tests(context.build_task(contract), path, objection)
        if code is None:
            objection = render("refusals", reason="no-tests")
            continue
        if writes_mask(contract.base.text(path), code, contract.policy.goal):
            objection = render("refusals", reason="mask", path=path)
            continue
        base = contract.base.with_text(path, f"{language.comment_prefix} {MODEL_TESTS_HEADER}\n{code}")
        context.emit(
            Proposed(0, "tests", base.diff_from(contract.base), None, context.save_tree(base, "The model's tests"))
        )
        if objection := context.approvals.review_change(0):
            continue
        policy = replace(contract.policy, model_tests={**contract.policy.model_tests, path: True})
        tested = prepare(base, policy, context.sandboxes)
        if _has_fail_to_pass_test(tested, path):
            return tested
        context.emit(Notice("These tests do not fail without the work, so they are not used."))
        objection = render("refusals", reason="already-green")
    return None


def drop_model_test(contract: Contract, test: str, context: LoopContext) -> Contract | None:
    """None if it is the last of its file to show the work done."""
    path, name = split_test_id(test)
    outline = contract.policy.language.outline(contract.base.text(path))
    found = outline.definitions().get(name)
    return rewrite_model_test(contract, test, outline.text_without(found), context) if found else None


def rewrite_model_test(contract: Contract, test: str, text: str, context: LoopContext) -> Contract | None:
    """A contract in which the test's file reads `text`, or None if no test of that file would show the work done."""
    if not contract.is_revisable(test):
        return None
    path = split_test_id(test)[0]
    revised = prepare(contract.base.with_text(path, text), contract.policy, context.sandboxes)
    return revised if _has_fail_to_pass_test(revised, path) else None


def _unused_test_file(contract: Contract, context: LoopContext) -> str | None:
    """Also passes over the names of files that the run may not read, such as ignored, private and holdout files."""
    taken = contract.base
    for _ in range(_MAX_FILE_NAME_TRIES):
        path = contract.policy.language.new_test_path(taken, contract.policy.planned_files)
        if path is None or not context.is_reserved(path):
            return path
        taken = taken.with_text(path, "")
    return None


def _has_fail_to_pass_test(contract: Contract, path: str) -> bool:
    return any(test.startswith(f"{path}::") for test in contract.fail_to_pass)


@dataclass(frozen=True)
class ContractBuilder:
    context: LoopContext
    earlier_run: EarlierRun | None

    def build(self, base: Tree, policy: ValidationPolicy) -> Contract:
        emit = self.context.emit
        emit(Step("Checking the project as it is"))
        policy = replace(policy, earlier_goal=self.earlier_run.goal if self.earlier_run else "")
        contract = self._from_earlier_run(base, policy) or self._from_baseline(base, policy)
        emit(Judged(0, contract.baseline, best=True))
        if not contract.policy.is_new_work or contract.baseline.passed or is_external_failure(contract.baseline):
            return contract
        unrelated = find_unrelated_failures(contract, self.context.build_task(contract).coverage)
        contract = replace(contract, policy=replace(contract.policy, unrelated_failures=unrelated))
        contract = replace(contract, baseline=replace(contract.baseline, evidence=contract.evidence()))
        is_shown = bool(contract.fail_to_pass)
        if unrelated and not is_shown:
            emit(Notice("The failing checks are not about the goal, so it needs a check of its own."))
        if not is_shown and not meets_evidence("model-tests", policy.settings.require_evidence):
            return contract  # nothing that a model could write would be enough
        planned = self.context.author.plan(self.context.build_task(contract))
        emit(Planned(planned))
        contract = replace(contract, policy=replace(contract.policy, planned_files=planned))
        asked_for = self._requested_test_file(contract)
        if is_shown and not asked_for:
            return contract
        if tested := add_model_tests(contract, self.context, asked_for):
            return tested
        if is_shown:
            return contract
        emit(
            Notice("The model wrote no test that fails without the work, so a clean run is all that is checked.", True)
        )
        return prepare(base, replace(contract.policy, clean_run=True), self.context.sandboxes)

    def _from_earlier_run(self, base: Tree, policy: ValidationPolicy) -> Contract | None:
        """The checks of an earlier run for the same goal still stand for it, as long as they are all there."""
        if (
            not policy.is_new_work
            or not self.earlier_run
            or self.earlier_run.goal != policy.goal
            or not self.earlier_run.fail_to_pass
        ):
            return None
        witnesses = self.earlier_run.fail_to_pass
        ran = tuple(test.partition("::")[0] for test, origin in witnesses.items() if origin == "ran-only")
        ran = tuple(filter(policy.language.is_source, ran))  # a configured command is no file
        recalled = replace(policy, earlier_fail_to_pass=frozenset(witnesses), planned_files=ran, clean_run=bool(ran))
        contract = prepare(base, recalled, self.context.sandboxes)
        known = {key for test in contract.expected for key in id_aliases(test)}
        return contract if known >= witnesses.keys() else None

    def _from_baseline(self, base: Tree, policy: ValidationPolicy) -> Contract:
        contract = prepare(base, policy, self.context.sandboxes)
        examples = frozenset(
            test for test, expected in contract.expected.items() if expected.origin == "prompt-examples"
        )
        # Code that was built from this prompt elsewhere, as in a fresh clone, has met the checks that new code would.
        if (
            policy.is_new_work
            and examples
            and not contract.fail_to_pass
            and not self.earlier_run
            and _prompt_describes_existing_code(base, policy)
        ):
            return prepare(base, replace(policy, earlier_fail_to_pass=examples), self.context.sandboxes)
        return contract

    def _requested_test_file(self, contract: Contract) -> str | None:
        named = [path for path in find_file_names(contract.policy.goal) if not self.context.is_reserved(path)]
        unwritten = Tree.from_paths(path for path in named if path not in contract.base)
        return next(iter(contract.policy.language.find_test_files(unwritten)), None)


def _prompt_describes_existing_code(base: Tree, policy: ValidationPolicy) -> bool:
    """Whether a prompt only asks to write files and functions, and the project has them all."""
    request = parse_request(policy.goal)
    asks_for_change = request.is_bug_fix or request.is_extension or request.edited_files
    return (
        bool(policy.prompt_file and request.is_new_work and (request.required_files or request.required_names))
        and not asks_for_change
        and all(find_files_named(name, base) for name in request.required_files)
        and len(find_defining_files(base, policy.language, request.required_names)) == len(request.required_names)
    )
