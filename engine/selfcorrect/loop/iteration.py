"""The loop itself."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from selfcorrect.core.events import Judged, Notice, Proposed, Step
from selfcorrect.core.proposal import Candidate, Dispute, Exhausted, History, Proposal
from selfcorrect.core.result import Status
from selfcorrect.core.text import plural
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Verdict
from selfcorrect.loop.model_tests import with_model_tests, without_test
from selfcorrect.loop.workshop import Workshop, is_beyond_authors
from selfcorrect.validator import Contract, validate


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str
    contract: Contract
    history: History
    dropped_tests: tuple[str, ...]
    rewritten_tests: tuple[str, ...]


@dataclass
class Loop:
    contract: Contract
    workshop: Workshop
    remember: Callable[[Tree, str], object]
    _dropped: list[str] = field(default_factory=list)
    _rewritten: list[str] = field(default_factory=list)

    def run(self) -> Outcome:
        start = Candidate(self.contract.base, self.contract.baseline)
        history = History(start, start)
        while not (end := self._end(history)):
            match self.workshop.author.propose(self.workshop.task(self.contract), history):
                case Exhausted(reason):
                    return self._outcome(history, "stuck", reason)
                case Dispute() as dispute:
                    history = self._revise(history, dispute)
                case Proposal() as proposal:
                    history = self._try(history, proposal)
        return self._outcome(history, *end)

    def _outcome(self, history: History, status: Status, reason: str) -> Outcome:
        judged = [attempt.verdict for attempt in history.attempts if not attempt.proposal.refusal]
        if status != "passed" and judged and all(verdict.violations for verdict in judged):
            status, reason = "rejected", "Every attempt tried to get around the checks."
        return Outcome(status, reason, self.contract, history, tuple(self._dropped), tuple(self._rewritten))

    def _end(self, history: History) -> tuple[Status, str] | None:
        verdict, policy = history.best.verdict, self.contract.policy
        if verdict.passed:
            return "passed", "" if history.attempts else "The checks already pass, so there was nothing to do."
        if is_beyond_authors(verdict):
            return "failed", "The fault is not in the code."
        if verdict.failure == "no-tests" and not verdict.violations and not self._awaits_first_draft(history):
            return "failed", "Nothing can show that the code works."
        if len(history.attempts) >= policy.settings.max_attempts:
            return "failed", f"The checks still fail after {plural(len(history.attempts), 'attempt')} (--max-attempts)."
        return None

    def _awaits_first_draft(self, history: History) -> bool:
        return bool(self.contract.policy.planned) and history.best.tree.digest == self.contract.base.digest

    def _try(self, history: History, proposal: Proposal) -> History:
        emit, number = self.workshop.emit, len(history.attempts) + 1
        emit(Proposed(number, proposal.move, proposal.tree.diff_from(history.best.tree), proposal.refusal))
        self.remember(proposal.tree, f"Attempt {number}: {proposal.move}")
        is_same = proposal.tree.digest == history.best.tree.digest
        verdict = history.best.verdict if is_same else self._judge(proposal.tree)
        history = history.after(proposal, verdict)
        emit(Judged(number, verdict, best=history.best.tree is proposal.tree))
        return history

    def _judge(self, tree: Tree) -> Verdict:
        self.workshop.emit(Step("Running the checks"))
        return validate(tree, self.contract, self.workshop.bench)

    def _revise(self, history: History, dispute: Dispute) -> History:
        """Drop the test; the last one can only be replaced."""
        history = replace(history, disputed=history.disputed | {dispute.test})
        path = dispute.test.partition("::")[0]
        if revised := without_test(self.contract, dispute.test, self.workshop):
            self._dropped.append(dispute.test)
            self.workshop.emit(Notice(f"Dropped the model-written {dispute.test}. {dispute.reason}", warning=True))
        elif self.contract.is_revisable(dispute.test) and not self._rewritten:
            revised = with_model_tests(self.contract, self.workshop, path, dispute.reason)
        if not revised or revised.base.digest == self.contract.base.digest:
            return history
        if dispute.test not in self._dropped:
            self._rewritten.append(dispute.test)
            self.workshop.emit(Notice(f"Rewrote the model-written {dispute.test}. {dispute.reason}", warning=True))
        self.contract = revised
        return self._rejudged(history, path)

    def _rejudged(self, history: History, path: str) -> History:
        """An attempt that only the wrong test held back may now be the best."""
        tests = {path: self.contract.base[path]}
        earlier = [attempt.proposal.tree for attempt in history.attempts if not attempt.verdict.violations]
        trees = {tree.digest: tree for tree in (each.with_files(tests) for each in (history.best.tree, *earlier))}
        best = max((Candidate(tree, self._judge(tree)) for tree in trees.values()), key=lambda each: each.verdict.merit)
        self.workshop.emit(Judged(len(history.attempts), best.verdict, best=True))
        return replace(history, best=best, revised_after=len(history.attempts))
