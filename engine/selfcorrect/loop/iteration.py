"""The loop itself."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

from selfcorrect.authors.base import Mender
from selfcorrect.core.budget import Halt
from selfcorrect.core.errors import SelfcorrectError
from selfcorrect.core.events import Judged, Notice, Proposed, Step
from selfcorrect.core.proposal import Candidate, Dispute, Exhausted, History, Proposal
from selfcorrect.core.result import Status
from selfcorrect.core.text import plural
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Verdict
from selfcorrect.loop.model_tests import with_revised_file, without_test
from selfcorrect.loop.workshop import Workshop, is_beyond_authors
from selfcorrect.project.masking import masked_file
from selfcorrect.validator import Contract
from selfcorrect_prompts import render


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
    _dropped: list[str] = field(default_factory=list)
    _rewritten: list[str] = field(default_factory=list)

    def run(self) -> Outcome:
        start = Candidate(self.contract.base, self.contract.baseline)
        history = History(start, start)
        try:
            while not (end := self._end(history := self._mended(history))):
                match self.workshop.author.propose(self.workshop.task(self.contract), history):
                    case Proposal() as proposal:
                        history = self._try(history, proposal)
                    case Dispute() as dispute:
                        history = self._revise(history, dispute)
                    case Exhausted(reason):
                        attempts = len(history.attempts)
                        if attempts == history.fresh_start or not self.workshop.person.gives_hint(attempts, reason):
                            return self._outcome(history, "stuck", reason)
                        history = replace(history, fresh_start=attempts)
        except Halt as halt:
            end = halt.status, str(halt)
        except SelfcorrectError as error:
            if not history.suggestion:
                raise
            self.workshop.emit(Notice(str(error), warning=True))
            if (outcome := self._outcome(history, "failed", "")).status != "unverified":
                raise
            return replace(outcome, reason=f"{outcome.reason} The model could not be asked: {error}")
        return self._outcome(history, *end)

    def _mended(self, history: History) -> History:
        author, verdict = self.workshop.author, history.best.verdict
        if verdict.passed or is_beyond_authors(verdict) or not isinstance(author, Mender):
            return history
        proposal = author.mend(self.workshop.task(self.contract), history)
        if proposal and proposal.doubts:
            return replace(history, suggestion=history.suggestion or proposal)
        return self._try(history, proposal) if proposal else history

    def _outcome(self, history: History, status: Status, reason: str) -> Outcome:
        if history.suggestion and status in ("failed", "stuck", "budget"):
            with suppress(Halt):
                history = self._try(history, history.suggestion)
        if history.fix and history.fix.doubts:
            status, reason = "unverified", " ".join(history.fix.doubts)
        elif history.best.verdict.passed and history.best.verdict.gaps:
            status, reason = "unverified", ""
        elif status in ("failed", "stuck") and self._is_green_but_unproven(history.best):
            status, reason = "unverified", "The checks are green, but they do not show the request done."
        judged = [attempt.verdict for attempt in history.attempts if not attempt.proposal.refusal]
        if status in ("failed", "stuck") and judged and all(verdict.violations for verdict in judged):
            status, reason = "rejected", "Every attempt tried to get around the checks."
        return Outcome(status, reason, self.contract, history, tuple(self._dropped), tuple(self._rewritten))

    def _is_green_but_unproven(self, best: Candidate) -> bool:
        verdict = best.verdict
        is_green = bool(verdict.green) and not verdict.violations
        has_work = best.tree.digest != self.contract.base.digest
        return is_green and has_work and all(found.kind == "no-tests" for found in verdict.findings)

    def _end(self, history: History) -> tuple[Status, str] | None:
        verdict, policy = history.best.verdict, self.contract.policy
        if verdict.passed:
            return "passed", "" if history.attempts else "The checks already pass, so there was nothing to do."
        if is_beyond_authors(verdict):
            return "failed", "The fault is not in the code."
        is_unfinished = any(found.is_unfinished_work for found in verdict.findings)
        may_come = policy.awaits_tests or is_unfinished or self._awaits_first_draft(history)
        if verdict.failure == "no-tests" and not verdict.violations and not may_come:
            return "failed", "Nothing can show that the code works."
        if history.spent >= policy.settings.max_attempts:
            return "failed", f"The checks still fail after {plural(history.spent, 'attempt')} (--max-attempts)."
        return None

    def _awaits_first_draft(self, history: History) -> bool:
        """A repair of tests that were failing anyway is no attempt at the goal."""
        is_unchanged = history.best.tree.digest == self.contract.base.digest
        has_drafted = any(attempt.proposal.move == "draft" for attempt in history.attempts)
        return bool(self.contract.policy.planned) and (is_unchanged or not has_drafted)

    def _try(self, history: History, proposal: Proposal) -> History:
        workshop, best, number = self.workshop, history.best, len(history.attempts) + 1
        if path := masked_file(best.tree, proposal.tree, self.contract.policy.goal):
            proposal = replace(proposal, tree=best.tree, refusal=render("refusals", reason="mask", path=path))
        commit = workshop.remember(proposal.tree, f"Attempt {number}: {proposal.move}")
        diff = proposal.tree.diff_from(best.tree)
        workshop.emit(Proposed(number, proposal.move, diff, proposal.refusal, commit, best.attempt))
        if proposal.tree.digest == best.tree.digest:
            return history.after(replace(proposal, tree=best.tree), best.verdict)
        if objection := workshop.person.objection(number) or workshop.person.package_objection(proposal, self.contract):
            return history.after(replace(proposal, tree=best.tree, refusal=objection), best.verdict)
        started = time.monotonic()
        verdict = history.verdict_on(proposal.tree) or self._judge(proposal.tree, self.contract)
        history = history.after(proposal, verdict)
        workshop.emit(Judged(number, verdict, history.best.attempt == number, time.monotonic() - started))
        return history

    def _judge(self, tree: Tree, contract: Contract) -> Verdict:
        self.workshop.emit(Step("Running the checks"))
        return self.workshop.judge(tree, contract)

    def _revise(self, history: History, dispute: Dispute) -> History:
        """Drop the test, or correct it if it checks more than the mistake or is the last to show the work done."""
        history = replace(history, disputed=history.disputed | {dispute.test})
        path = dispute.test.partition("::")[0]
        revised = without_test(self.contract, dispute.test, self.workshop) if dispute.may_drop else None
        done, verb = self._dropped, "Dropped"
        if not revised and dispute.corrected:
            revised = with_revised_file(self.contract, dispute.test, dispute.corrected, self.workshop)
            done, verb = self._rewritten, "Rewrote"
        if not revised or revised.base.digest == self.contract.base.digest:
            return history
        self.workshop.emit(Notice(f"{verb} the model-written {dispute.test}. {dispute.reason}", warning=True))
        history = self._rejudged(history, revised, path)
        self.contract = revised
        if dispute.test not in done:
            done.append(dispute.test)
        return history

    def _rejudged(self, history: History, revised: Contract, path: str) -> History:
        """An attempt that only the wrong test held back may now be the best."""
        tests = {path: revised.base[path]}
        numbered = (
            (number, each.proposal.tree)
            for number, each in enumerate(history.attempts, 1)
            if not each.verdict.violations
        )
        candidates: dict[str, Candidate] = {}
        for number, earlier in ((history.best.attempt, history.best.tree), *numbered):
            if (tree := earlier.with_files(tests)).digest not in candidates:
                candidates[tree.digest] = Candidate(tree, self._judge(tree, revised), number)
        best = max(candidates.values(), key=lambda each: each.verdict.merit)
        self.workshop.emit(Judged(best.attempt, best.verdict, best=True))
        return replace(history, best=best, fresh_start=len(history.attempts))
