"""Before any code is written: is there work to do, in which files, and what will show it done."""

from dataclasses import dataclass, replace

from selfcorrect.core.events import Judged, Notice, Planned, Step
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import satisfies, spellings
from selfcorrect.loop.model_tests import with_model_tests
from selfcorrect.loop.workshop import Workshop, is_beyond_authors
from selfcorrect.store.runs import EarlierRun
from selfcorrect.validator import Contract, Policy, prepare
from selfcorrect.validator.completion import files_called
from selfcorrect.validator.parsers.prompt import named_files
from selfcorrect.validator.parsers.request import parse_request
from selfcorrect.validator.relevance import defined_names, unrelated_failures


@dataclass(frozen=True)
class Briefing:
    workshop: Workshop
    earlier: EarlierRun | None

    def settle(self, base: Tree, policy: Policy) -> Contract:
        emit = self.workshop.emit
        emit(Step("Checking the project as it is"))
        policy = replace(policy, earlier_goal=self.earlier.goal if self.earlier else "")
        contract = self._recalled(base, policy) or self._as_found(base, policy)
        emit(Judged(0, contract.baseline, best=True))
        if not contract.policy.new_work or contract.baseline.passed or is_beyond_authors(contract.baseline):
            return contract
        unrelated = unrelated_failures(contract, self.workshop.task(contract).coverage)
        contract = replace(contract, policy=replace(contract.policy, unrelated=unrelated))
        contract = replace(contract, baseline=replace(contract.baseline, evidence=contract.evidence()))
        is_shown = bool(contract.witnesses)
        if unrelated and not is_shown:
            emit(Notice("The failing checks are not about the goal, so it needs a check of its own."))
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
        # Code that was built from this prompt elsewhere, as in a fresh clone, has met the checks that new code would.
        if (
            policy.new_work
            and examples
            and not contract.witnesses
            and not self.earlier
            and _describes_what_is_there(base, policy)
        ):
            return prepare(base, replace(policy, witnesses=examples), self.workshop.bench)
        return contract

    def _test_file_asked_for(self, contract: Contract) -> str | None:
        named = [path for path in named_files(contract.policy.goal) if not self.workshop.reserved(path)]
        unwritten = Tree.of_empty(path for path in named if path not in contract.base)
        return next(iter(contract.policy.toolchain.test_files(unwritten)), None)


def _describes_what_is_there(base: Tree, policy: Policy) -> bool:
    """Whether a prompt only asks to write files and functions, and the project has them all."""
    request = parse_request(policy.goal)
    asks_for_change = request.is_correction or request.is_extension or request.edited_files
    return (
        bool(policy.prompt_file and request.is_new_work and (request.files or request.names))
        and not asks_for_change
        and all(files_called(name, base) for name in request.files)
        and len(defined_names(base, policy.toolchain, request.names)) == len(request.names)
    )
