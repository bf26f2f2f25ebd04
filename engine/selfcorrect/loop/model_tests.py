"""Tests that a model wrote. They may be wrong, so the loop, and nobody else, may revise them."""

from dataclasses import replace

from selfcorrect.core.events import Notice, Proposed
from selfcorrect.core.verdict import MODEL_TESTS_MARK, definition_of
from selfcorrect.loop.workshop import Workshop
from selfcorrect.project.masking import writes_mask
from selfcorrect.validator import Contract, prepare
from selfcorrect_prompts import render

_MOST_NAMES = 20


def with_model_tests(contract: Contract, workshop: Workshop, path: str | None = None) -> Contract | None:
    """A contract with a new test file that fails without the work, or None if two tries bring none."""
    toolchain = contract.policy.toolchain
    path = path or _unused_test_file(contract, workshop)
    if path is None:
        return None
    objection = None
    for _ in range(2):
        code = workshop.author.write_tests(workshop.task(contract), path, objection)
        if code is None:
            objection = render("refusals", reason="no-tests")
            continue
        if writes_mask(contract.base.text(path), code, contract.policy.goal):
            objection = render("refusals", reason="mask", path=path)
            continue
        base = contract.base.with_text(path, f"{toolchain.comment} {MODEL_TESTS_MARK}\n{code}")
        workshop.emit(
            Proposed(0, "tests", base.diff_from(contract.base), None, workshop.remember(base, "The model's tests"))
        )
        if objection := workshop.person.objection(0):
            continue
        policy = replace(contract.policy, model_tests={**contract.policy.model_tests, path: True})
        tested = prepare(base, policy, workshop.bench)
        if _witnesses_in(tested, path):
            return tested
        workshop.emit(Notice("These tests do not fail without the work, so they are not used."))
        objection = render("refusals", reason="already-green")
    return None


def without_test(contract: Contract, test: str, workshop: Workshop) -> Contract | None:
    """None if it is the last of its file to show the work done."""
    path, name = definition_of(test)
    outline = contract.policy.toolchain.outline(contract.base.text(path))
    found = outline.definitions().get(name)
    return with_revised_file(contract, test, outline.without(found), workshop) if found else None


def with_revised_file(contract: Contract, test: str, text: str, workshop: Workshop) -> Contract | None:
    """A contract in which the test's file reads `text`, or None if no test of that file would show the work done."""
    if not contract.is_revisable(test):
        return None
    path = definition_of(test)[0]
    revised = prepare(contract.base.with_text(path, text), contract.policy, workshop.bench)
    return revised if _witnesses_in(revised, path) else None


def _unused_test_file(contract: Contract, workshop: Workshop) -> str | None:
    """Also passes over the names of files that the run may not read, such as ignored, private and holdout files."""
    taken = contract.base
    for _ in range(_MOST_NAMES):
        path = contract.policy.toolchain.new_test_file(taken, contract.policy.planned)
        if path is None or not workshop.reserved(path):
            return path
        taken = taken.with_text(path, "")
    return None


def _witnesses_in(contract: Contract, path: str) -> bool:
    return any(test.startswith(f"{path}::") for test in contract.witnesses)
