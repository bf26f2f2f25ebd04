"""Before any code is written: is there work to do, in which files, and what will show it done."""

import re
from dataclasses import dataclass, replace

from selfcorrect.core.events import Judged, Notice, Planned, Step
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import satisfies, spellings
from selfcorrect.loop.model_tests import with_model_tests
from selfcorrect.loop.workshop import Workshop, is_beyond_authors
from selfcorrect.store.runs import EarlierRun
from selfcorrect.validator import Contract, Policy, prepare
from selfcorrect.validator.parsers.prompt import named_files


@dataclass(frozen=True)
class Briefing:
    workshop: Workshop
    earlier: EarlierRun | None

    def settle(self, base: Tree, policy: Policy) -> Contract:
        emit = self.workshop.emit
        emit(Step("Checking the project as it is"))
        contract = self._recalled(base, policy) or self._as_found(base, policy)
        emit(Judged(0, contract.baseline, best=True))
        if not contract.policy.new_work or contract.baseline.passed or is_beyond_authors(contract.baseline):
            return contract
        is_shown = self._has_witness(contract)
        if not is_shown and not satisfies("model-tests", policy.settings.require_evidence):
            return contract  # nothing that a model could write would be enough
        planned = self.workshop.author.plan(self.workshop.task(contract))
        emit(Planned(planned))
        contract = replace(contract, policy=replace(contract.policy, planned=planned))
        asked_for = self._test_file_asked_for(contract)
        if is_shown and not asked_for:
            return contract
        if tested := with_model_tests(contract, self.workshop, asked_for):
            return tested
        if is_shown:
            return contract
        emit(
            Notice("The model wrote no test that fails without the work, so a clean run is all that is checked.", True)
        )
        return prepare(base, replace(contract.policy, clean_run=True), self.workshop.bench)

    def _recalled(self, base: Tree, policy: Policy) -> Contract | None:
        """The checks of an earlier run for the same goal still stand for it, as long as they are all there."""
        if not policy.new_work or not self.earlier or self.earlier.goal != policy.goal or not self.earlier.witnesses:
            return None
        witnesses = self.earlier.witnesses
        ran = tuple(test.partition("::")[0] for test, origin in witnesses.items() if origin == "ran-only")
        ran = tuple(filter(policy.toolchain.is_source, ran))  # a configured command is no file
        recalled = replace(policy, witnesses=frozenset(witnesses), planned=ran, clean_run=bool(ran))
        contract = prepare(base, recalled, self.workshop.bench)
        known = {key for test in contract.expected for key in spellings(test)}
        return contract if known >= witnesses.keys() else None

    def _as_found(self, base: Tree, policy: Policy) -> Contract:
        contract = prepare(base, policy, self.workshop.bench)
        examples = frozenset(
            test for test, expected in contract.expected.items() if expected.origin == "prompt-examples"
        )
        # A prompt's own examples are what it asks for, unless it was edited since or names something that is not there.
        if (
            policy.new_work
            and examples
            and not contract.witnesses
            and not self.earlier
            and _has_all_named(base, policy)
        ):
            return prepare(base, replace(policy, witnesses=examples), self.workshop.bench)
        return contract

    def _has_witness(self, contract: Contract) -> bool:
        """A model's failing test that was left by a run for some other goal says nothing about this one."""
        origins = {contract.expected[test].origin for test in contract.witnesses}
        return bool(contract.policy.witnesses or origins - {"model-tests"})

    def _test_file_asked_for(self, contract: Contract) -> str | None:
        named = [path for path in named_files(contract.policy.goal) if not self.workshop.reserved(path)]
        unwritten = Tree.of_empty(path for path in named if path not in contract.base)
        return next(iter(contract.policy.toolchain.test_files(unwritten)), None)


def _has_all_named(base: Tree, policy: Policy) -> bool:
    sources = [path for path in base if policy.toolchain.is_source(path)]
    files = [path for path in named_files(policy.goal) if policy.toolchain.is_source(path)]
    calls = re.findall(r"`(\w+)\(", policy.goal)
    return all(any(f"/{path}".endswith(f"/{file}") for path in sources) for file in files) and all(
        any(name.encode() in base[path].data for path in sources) for name in calls
    )
