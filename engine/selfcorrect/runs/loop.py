"""Tests that no author sees. They run once, at the end, to catch code that was fitted to the visible ones.

The loop itself.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

from selfcorrect.authors.base import QuickFixer
from selfcorrect.core.budget import RunHalted
from selfcorrect.core.errors import SelfcorrectError
from selfcorrect.core.events import Judged, Notice, Proposed, Step
from selfcorrect.core.proposal import AttemptHistory, AuthorExhausted, Candidate, Dispute, Proposal
from selfcorrect.core.result import Status
from selfcorrect.core.text import plural
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Verdict, Violation
from selfcorrect.project.masking import find_file_with_mask
from selfcorrect.runs.context import LoopContext, is_external_failure
from selfcorrect.runs.contract import drop_model_test, rewrite_model_test
from selfcorrect.validator.contract import Contract
from selfcorrect_prompts import render


@dataclass(frozen=True)
class LoopOutcome:
    status: Status
    reason: str
    contract: Contract
    history: AttemptHistory
    dropped_tests: tuple[str, ...]
    rewritten_tests: tuple[str, ...]


@dataclass
class CorrectionLoop:
    contract: Contract
    context: LoopContext
    _dropped: list[str] = field(default_factory=list)
    _rewritten: list[str] = field(default_factory=list)

    def run(self) -> LoopOutcome:
        start = Candidate(self.contract.base, self.contract.baseline)
        history = AttemptHistory(start, start)
        try:
            while not (end := self._stop_reason(history := self._try_quick_fix(history))):
                match self.context.author.propose(self.context.build_task(self.contract), history):
                    case Proposal() as proposal:
                        history = self._evaluate_proposal(history, proposal)
                    case Dispute() as dispute:
                        history = self._resolve_dispute(history, dispute)
                    case AuthorExhausted(reason):
                        attempts = len(history.attempts)
                        if attempts == history.restart_index or not self.context.approvals.ask_for_hint(
                            attempts, reason
                        ):
                            return self._finish(history, "stuck", reason)
                        history = replace(history, restart_index=attempts)
        except RunHalted as halt:
            end = halt.status, str(halt)
        except SelfcorrectError as error:
            if not history.suggestion:
                raise
            self.context.emit(Notice(str(error), warning=True))
            if (outcome := self._finish(history, "failed", "")).status != "unverified":
                raise
            return replace(outcome, reason=f"{outcome.reason} The model could not be asked: {error}")
        return self._finish(history, *end)

    def _try_quick_fix(self, history: AttemptHistory) -> AttemptHistory:
        author, verdict = self.context.author, history.best.verdict
        if verdict.passed or is_external_failure(verdict) or not isinstance(author, QuickFixer):
            return history
        proposal = author.try_fix(self.context.build_task(self.contract), history)
        if proposal and proposal.doubts:
            return replace(history, suggestion=history.suggestion or proposal)
        return self._evaluate_proposal(history, proposal) if proposal else history

    def _finish(self, history: AttemptHistory, status: Status, reason: str) -> LoopOutcome:
        if history.suggestion and status in ("failed", "stuck", "budget"):
            with suppress(RunHalted):
                history = self._evaluate_proposal(history, history.suggestion)
        if history.passing_proposal and history.passing_proposal.doubts:
            status, reason = "unverified", " ".join(history.passing_proposal.doubts)
        elif history.best.verdict.passed and history.best.verdict.gaps:
            status, reason = "unverified", ""
        elif status in ("failed", "stuck") and self._is_green_but_unproven(history.best):
            status, reason = "unverified", "The checks are green, but they do not show the request done."
        judged = [attempt.verdict for attempt in history.attempts if not attempt.proposal.refusal]
        if status in ("failed", "stuck") and judged and all(verdict.violations for verdict in judged):
            status, reason = "rejected", "Every attempt tried to get around the checks."
        return LoopOutcome(status, reason, self.contract, history, tuple(self._dropped), tuple(self._rewritten))

    def _is_green_but_unproven(self, best: Candidate) -> bool:
        verdict = best.verdict
        is_green = bool(verdict.passing_ids) and not verdict.violations
        has_work = best.tree.digest != self.contract.base.digest
        return is_green and has_work and all(found.kind == "no-tests" for found in verdict.findings)

    def _stop_reason(self, history: AttemptHistory) -> tuple[Status, str] | None:
        verdict, policy = history.best.verdict, self.contract.policy
        if verdict.passed:
            return "passed", "" if history.attempts else "The checks already pass, so there was nothing to do."
        if is_external_failure(verdict):
            return "failed", "The fault is not in the code."
        is_unfinished = any(found.is_unfinished_work for found in verdict.findings)
        may_come = policy.awaits_tests or is_unfinished or self._awaits_first_draft(history)
        if verdict.failure == "no-tests" and not verdict.violations and not may_come:
            return "failed", "Nothing can show that the code works."
        if history.attempts_used >= policy.settings.max_attempts:
            return "failed", f"The checks still fail after {plural(history.attempts_used, 'attempt')} (--max-attempts)."
        return None

    def _awaits_first_draft(self, history: AttemptHistory) -> bool:
        """A repair of tests that were failing anyway is no attempt at the goal."""
        is_unchanged = history.best.tree.digest == self.contract.base.digest
        has_drafted = any(attempt.proposal.move == "draft" for attempt in history.attempts)
        return bool(self.contract.policy.planned_files) and (is_unchanged or not has_drafted)

    def _evaluate_proposal(self, history: AttemptHistory, proposal: Proposal) -> AttemptHistory:
        context, best, number = self.context, history.best, len(history.attempts) + 1
        if path := find_file_with_mask(best.tree, proposal.tree, self.contract.policy.goal):
            proposal = replace(proposal, tree=best.tree, refusal=render("refusals", reason="mask", path=path))
        commit = context.save_tree(proposal.tree, f"Attempt {number}: {proposal.move}")
        diff = proposal.tree.diff_from(best.tree)
        context.emit(Proposed(number, proposal.move, diff, proposal.refusal, commit, best.attempt))
        if proposal.tree.digest == best.tree.digest:
            return history.with_attempt(replace(proposal, tree=best.tree), best.verdict)
        if objection := context.approvals.review_change(number) or context.approvals.review_new_packages(
            proposal, self.contract
        ):
            return history.with_attempt(replace(proposal, tree=best.tree, refusal=objection), best.verdict)
        started = time.monotonic()
        verdict = history.cached_verdict(proposal.tree) or self._validate(proposal.tree, self.contract)
        history = history.with_attempt(proposal, verdict)
        context.emit(Judged(number, verdict, history.best.attempt == number, time.monotonic() - started))
        return history

    def _validate(self, tree: Tree, contract: Contract) -> Verdict:
        self.context.emit(Step("Running the checks"))
        return self.context.validate(tree, contract)

    def _resolve_dispute(self, history: AttemptHistory, dispute: Dispute) -> AttemptHistory:
        """Drop the test, or correct it if it checks more than the mistake or is the last to show the work done."""
        history = replace(history, disputed=history.disputed | {dispute.test})
        path = dispute.test.partition("::")[0]
        revised = drop_model_test(self.contract, dispute.test, self.context) if dispute.may_drop else None
        done, verb = self._dropped, "Dropped"
        if not revised and dispute.corrected:
            revised = rewrite_model_test(self.contract, dispute.test, dispute.corrected, self.context)
            done, verb = self._rewritten, "Rewrote"
        if not revised or revised.base.digest == self.contract.base.digest:
            return history
        self.context.emit(Notice(f"{verb} the model-written {dispute.test}. {dispute.reason}", warning=True))
        history = self._revalidate_attempts(history, revised, path)
        self.contract = revised
        if dispute.test not in done:
            done.append(dispute.test)
        return history

    def _revalidate_attempts(self, history: AttemptHistory, revised: Contract, path: str) -> AttemptHistory:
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
                candidates[tree.digest] = Candidate(tree, self._validate(tree, revised), number)
        best = max(candidates.values(), key=lambda each: each.verdict.score)
        self.context.emit(Judged(best.attempt, best.verdict, best=True))
        return replace(history, best=best, restart_index=len(history.attempts))


def run_holdout_tests(holdout: Tree, outcome: LoopOutcome, context: LoopContext) -> LoopOutcome:
    """The loop is over by now, so nothing that is learnt here can reach an author."""
    if not holdout or outcome.status != "passed":
        return outcome
    context.emit(Step("Running the holdout tests"))
    best = outcome.history.best.tree
    contract = context.prepare_contract(
        outcome.contract.base.with_files(holdout), outcome.contract.policy, context.sandboxes
    )
    verdict = context.validate(best.with_files(holdout), contract)
    if verdict.passed and _executed_tests(verdict) <= _executed_tests(outcome.history.best.verdict):
        idle = Violation("missing-test", "No holdout test ran. Name and place them as the test runner expects.")
        verdict = replace(verdict, violations=(idle,))
    outcome = replace(outcome, history=replace(outcome.history, best=replace(outcome.history.best, verdict=verdict)))
    if not verdict.passed:
        return replace(outcome, status="failed", reason="The visible checks pass, but the holdout tests do not.")
    return replace(outcome, status="unverified") if verdict.gaps else outcome


def _executed_tests(verdict: Verdict) -> set[str]:
    return {case.id for case in verdict.cases if case.outcome != "skipped"}
