"""Tests that a model wrote. They may be wrong, so the loop, and nobody else, may revise them."""

from dataclasses import replace

from selfcorrect.core.events import Notice, Proposed
from selfcorrect.core.verdict import MODEL_TESTS_MARK, definition_of
from selfcorrect.loop.workshop import Workshop
from selfcorrect.project.masking import writes_mask
from selfcorrect.validator import Contract, prepare
from selfcorrect_prompts import render


def with_model_tests(
    contract: Contract, workshop: Workshop, path: str | None = None, objection: str | None = None
) -> Contract | None:
    """A contract with a new test file that fails without the work, or None if two tries bring none."""
    toolchain = contract.policy.toolchain
    path = path or toolchain.new_test_file(contract.base, contract.policy.planned)
    if path is None:
        return None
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
    if not found or not contract.is_revisable(test):
        return None
    base = contract.base.with_text(path, outline.without(found))
    revised = prepare(base, contract.policy, workshop.bench)
    return revised if _witnesses_in(revised, path) else None


def _witnesses_in(contract: Contract, path: str) -> bool:
    return any(test.startswith(f"{path}::") for test in contract.witnesses)
