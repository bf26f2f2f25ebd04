"""The correction loop: propose a change, validate it, keep the best, and repeat until the checks pass."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

from selfcorrect.authors.base import Author, QuickFixer, Resampler
from selfcorrect.authors.linter import LinterAuthor
from selfcorrect.authors.review import RequestReviewer
from selfcorrect.authors.test_updates import OutdatedTestEditor
from selfcorrect.core.budget import RunHalted
from selfcorrect.core.errors import SelfcorrectError
from selfcorrect.core.events import Judged, Notice, Proposed, Step
from selfcorrect.core.proposal import Attempt, AttemptHistory, AuthorExhausted, Candidate, Diagnosis, Dispute, Proposal
from selfcorrect.core.result import Status
from selfcorrect.core.text import plural
from selfcorrect.core.verdict import Verdict, Violation
from selfcorrect.project.masking import find_file_with_mask
from selfcorrect.runs.context import RunContext, is_external_failure
from selfcorrect.runs.contract import drop_model_test, rewrite_model_test
from selfcorrect.runs.pass_chooser import PassChooser
from selfcorrect.runs.test_edits import approve_behavior_changes, explain_blocking_tests
from selfcorrect.validator.contract import Contract
from selfcorrect.validator.refactoring import RefactorAudit
from selfcorrect_prompts import render


@dataclass(frozen=True, kw_only=True)
class LoopOutcome:
    """How the loop ended, with its final contract and all its attempts."""

    status: Status
    reason: str
    contract: Contract
    history: AttemptHistory
    dropped_tests: tuple[str, ...]
    rewritten_tests: tuple[str, ...]
    diagnosis: Diagnosis | None = None
    """Why the best attempt fails, if the attempts were made without an analysis."""
    notes: tuple[str, ...] = ()


@dataclass
class CorrectionLoop:
    """Asks an author for changes until one meets the contract, or there is a reason to stop."""

    context: RunContext
    author: Author
    contract: Contract
    """Changes only when a model-written test is revised, the user adds a test, or a review adds a file to the plan."""
    _dropped_tests: list[str] = field(default_factory=list)
    _rewritten_tests: list[str] = field(default_factory=list)
    _diagnosis: Diagnosis | None = None
    _notes: list[str] = field(default_factory=list)
    _has_compared_drafts: bool = False

    def __post_init__(self) -> None:
        context = self.context
        self._linter = LinterAuthor(context.sandboxes, context.emit)
        self._test_editor = OutdatedTestEditor(context.model_session)
        self._reviewer = RequestReviewer(context.model_session, context.visible_snapshot.tree)

    def run(self) -> LoopOutcome:
        """Run the loop to its end."""
        start = Candidate(self.contract.base, self.contract.baseline)
        history = AttemptHistory(start=start, best=start)
        try:
            while True:
                history = self._try_quick_fix(self._try_lint_fixes(history))
                if history.passing_proposal and not self._has_compared_drafts:
                    history = self._choose_among_passes(history)
                if history.attempts_used == self.contract.policy.settings.max_attempts:
                    self._explain_failure(history)  # now, since further attempts go on until no time is left
                stop = self._stop_reason(history)
                if stop:
                    break
                self.context.sandboxes.prepare_fresh_copy()
                task = self.context.build_task(self.contract)
                match self._test_editor.propose(task, history) or self.author.propose(task, history):
                    case Proposal() as proposal:
                        history = self._try_proposal(history, proposal)
                    case Dispute() as dispute:
                        history = self._resolve_dispute(history, dispute)
                    case AuthorExhausted(reason):
                        self._explain_failure(history)
                        if not self._ask_for_hint(history, reason):
                            return self._finish(history, "stuck", reason)
                        history = replace(history, restart_index=len(history.attempts))
        except RunHalted as halt:
            stop = halt.status, str(halt)
        except SelfcorrectError as error:
            return self._finish_after_error(history, error)
        return self._finish(history, *stop)

    def _try_lint_fixes(self, history: AttemptHistory) -> AttemptHistory:
        """Apply the linters' own safe fixes, which costs no attempt."""
        while "lint" in self.contract.policy.test_edits and not is_external_failure(history.best.verdict):
            proposal = self._linter.try_fix(self.context.build_task(self.contract), history)
            if proposal is None:
                break
            history = self._try_proposal(history, proposal)
        return history

    def _try_quick_fix(self, history: AttemptHistory) -> AttemptHistory:
        """Run the edit search, which costs no attempt. A fix with doubts is only kept as a suggestion."""
        verdict = history.best.verdict
        if verdict.passed or is_external_failure(verdict) or not isinstance(self.author, QuickFixer):
            return history
        proposal = self.author.try_fix(self.context.build_task(self.contract), history)
        if proposal is None:
            return history
        if proposal.doubts:
            return replace(history, suggestion=history.suggestion or proposal)
        return self._try_proposal(history, proposal)

    def _stop_reason(self, history: AttemptHistory) -> tuple[Status, str] | None:
        """Return the status and the reason to stop with, or None to make another attempt."""
        verdict, policy = history.best.verdict, self.contract.policy
        if verdict.passed:
            return "passed", "" if history.attempts else "The checks already pass, so there was nothing to do."
        if is_external_failure(verdict):
            return "failed", "The fault is not in the code."
        is_unfinished = any(finding.is_unfinished_work for finding in verdict.findings)
        may_gain_checks = policy.awaits_tests or is_unfinished or self._awaits_first_draft(history)
        if verdict.failure == "no-tests" and not verdict.violations and not may_gain_checks:
            return "failed", "Nothing can show that the code works."
        if history.attempts_used >= policy.settings.max_attempts and not self._goes_on_for_time(history):
            return "failed", f"The checks still fail after {plural(history.attempts_used, 'attempt')} (--max-attempts)."
        return None

    def _goes_on_for_time(self, history: AttemptHistory) -> bool:
        """Return whether the user gave a time and no number of attempts, and the model's replies cost nothing."""
        # These have a better ending than `budget`, and the suggestion needs time to be validated.
        if history.suggestion or all(attempt.verdict.violations for attempt in history.attempts):
            return False
        settings, budget = self.contract.policy.settings, self.context.sandboxes.budget
        is_free = budget.tokens > 0 and budget.cost == 0
        return is_free and settings.max_time is not None and "max_attempts" not in settings.model_fields_set

    def _explain_failure(self, history: AttemptHistory) -> None:
        """Get a diagnosis for the user, if the attempts went without one. The run's status does not depend on it."""
        verdict = history.best.verdict
        if isinstance(self.author, Resampler) and verdict.code_findings and not is_external_failure(verdict):
            with suppress(RunHalted, SelfcorrectError):
                self._diagnosis = self.author.explain_failure(self.context.build_task(self.contract), history)

    def _choose_among_passes(self, history: AttemptHistory) -> AttemptHistory:
        """If a small model's draft passes thin checks, compare it with more drafts."""
        self._has_compared_drafts = True
        if not isinstance(self.author, Resampler):
            return history
        chooser = PassChooser(
            context=self.context,
            author=self.author,
            contract=self.contract,
            try_proposal=self._try_proposal,
            revalidate=self._revalidate_attempts,
            notes=self._notes,
        )
        history = chooser.choose(history)
        self.contract = chooser.contract
        return history

    def _awaits_first_draft(self, history: AttemptHistory) -> bool:
        """Return whether the planned files are still to be written. Repairs of failing tests do not count."""
        is_unchanged = history.best.tree.digest == self.contract.base.digest
        has_drafted = any(attempt.proposal.move == "draft" for attempt in history.attempts)
        return bool(self.contract.policy.planned_files) and (is_unchanged or not has_drafted)

    def _try_proposal(self, history: AttemptHistory, proposal: Proposal) -> AttemptHistory:
        """Record a proposal, get it approved and validate it. Return the history with this attempt added."""
        context, best = self.context, history.best
        number = len(history.attempts) + 1
        if path := find_file_with_mask(best.tree, proposal.tree, self.contract.policy.goal):
            proposal = replace(proposal, tree=best.tree, refusal=render("refusals", reason="mask", path=path))
        if "refactor" in self.contract.test_edits:
            proposal = replace(proposal, tree=RefactorAudit(proposal.tree, self.contract).with_renames_followed())
        commit = context.save_tree(proposal.tree, f"Attempt {number}: {proposal.move}")
        diff = proposal.tree.diff_from(best.tree)
        context.emit(Proposed(number, proposal.move, diff, proposal.refusal, commit=commit, builds_on=best.attempt))
        if proposal.tree.digest == best.tree.digest:
            return _add_attempt(history, replace(proposal, tree=best.tree), best.verdict)

        approvals = context.approvals
        objection = approvals.review_change(number) or approvals.review_new_packages(proposal, self.contract)
        if objection:
            return _add_attempt(history, replace(proposal, tree=best.tree, refusal=objection), best.verdict)

        started = time.monotonic()
        verdict = history.cached_verdict(proposal.tree) or self._judge(proposal, number, self.contract)
        history = _add_attempt(history, proposal, verdict, is_refactor="refactor" in self.contract.test_edits)
        context.emit(Judged(number, verdict, best=history.best.attempt == number, seconds=time.monotonic() - started))
        return history

    def _judge(self, proposal: Proposal, number: int, contract: Contract) -> Verdict:
        """Run the checks. If they pass, have the change compared with the request, and its updated tests approved."""
        self.context.emit(Step("Running the checks"))
        verdict = self.context.validate(proposal.tree, contract)
        has_request = contract.policy.is_new_work or "refactor" in contract.test_edits
        # The operator has no model of its own, and a proposal with doubts cannot pass anyway.
        if verdict.passed and has_request and proposal.author_kind != "agent" and not proposal.doubts:
            review = self._reviewer.review(self.context.build_task(contract), proposal.tree)
            self._plan_files([each.file for each in review.missing if each.file and each.file in contract.base])
            verdict = replace(verdict, findings=review.missing, gaps=(*verdict.gaps, *review.gaps))
        return approve_behavior_changes(verdict, contract, self.context.approvals, number)

    def _plan_files(self, paths: list[str]) -> None:
        """Add `paths` to the planned files, so that an author who works by the plan is shown them."""
        policy = self.contract.policy
        if new := [path for path in dict.fromkeys(paths) if path not in policy.planned_files]:
            self.contract = replace(self.contract, policy=replace(policy, planned_files=(*policy.planned_files, *new)))

    def _resolve_dispute(self, history: AttemptHistory, dispute: Dispute) -> AttemptHistory:
        """Drop a wrong model-written test. Rewrite it instead if it has valid assertions, or no other test fails."""
        history = replace(history, disputed=history.disputed | {dispute.test})
        revised = drop_model_test(self.contract, dispute.test, self.context) if dispute.may_drop else None
        revised_tests, verb = self._dropped_tests, "Dropped"
        if not revised and dispute.corrected:
            revised = rewrite_model_test(self.contract, dispute.test, dispute.corrected, self.context)
            revised_tests, verb = self._rewritten_tests, "Rewrote"
        if not revised or revised.base.digest == self.contract.base.digest:
            return history
        self.context.emit(Notice(f"{verb} the model-written {dispute.test}. {dispute.reason}", warning=True))
        history = self._revalidate_attempts(history, revised, test_file=dispute.test.partition("::")[0])
        self.contract = revised
        if dispute.test not in revised_tests:
            revised_tests.append(dispute.test)
        return history

    def _revalidate_attempts(self, history: AttemptHistory, revised: Contract, test_file: str) -> AttemptHistory:
        """Choose the best attempt again under `revised`, since the wrong test may have held a good one back."""
        trees = [(history.best.attempt, history.best.tree)]
        for number, attempt in enumerate(history.attempts, 1):
            if not attempt.verdict.violations:
                trees.append((number, attempt.proposal.tree))
        candidates: dict[str, Candidate] = {}
        for number, old_tree in trees:
            tree = old_tree.with_files({test_file: revised.base[test_file]})
            if tree.digest not in candidates:
                verdict = self._judge(Proposal(tree, "repair"), number, revised)
                candidates[tree.digest] = Candidate(tree, verdict, number)
        best = max(candidates.values(), key=lambda each: (each.verdict.score, -len(each.verdict.gaps)))
        self.context.emit(Judged(best.attempt, best.verdict, best=True))
        return replace(history, best=best, restart_index=len(history.attempts))

    def _ask_for_hint(self, history: AttemptHistory, reason: str) -> bool:
        """Return whether the user gave a hint. They are not asked if nothing was tried since the last restart."""
        attempts = len(history.attempts)
        return attempts != history.restart_index and self.context.approvals.ask_for_hint(attempts, reason)

    def _finish(self, history: AttemptHistory, status: Status, reason: str) -> LoopOutcome:
        """Fall back on the search's suggestion if nothing passed, and settle the final status."""
        if history.suggestion and status in ("failed", "stuck", "budget"):
            with suppress(RunHalted):
                history = self._try_proposal(history, history.suggestion)

        if history.passing_proposal and history.passing_proposal.doubts:
            status, reason = "unverified", " ".join(history.passing_proposal.doubts)
        elif history.best.verdict.passed and history.best.verdict.gaps:
            status, reason = "unverified", ""
        elif status in ("failed", "stuck") and self._is_green_but_unproven(history.best):
            status, reason = "unverified", "The checks are green, but they do not show the request done."

        verdicts = [attempt.verdict for attempt in history.attempts if not attempt.proposal.refusal]
        if status in ("failed", "stuck") and verdicts and all(verdict.violations for verdict in verdicts):
            status, reason = "rejected", "Every attempt tried to get around the checks."
        blocked = explain_blocking_tests(history, self.contract, reason)
        if blocked and status in ("failed", "stuck", "rejected", "budget"):
            reason = blocked if status == "rejected" else f"{reason} {blocked}"
        return LoopOutcome(
            status=status,
            reason=reason,
            contract=self.contract,
            history=history,
            dropped_tests=tuple(self._dropped_tests),
            rewritten_tests=tuple(self._rewritten_tests),
            diagnosis=None if history.best.verdict.passed else self._diagnosis,
            notes=tuple(self._notes),
        )

    def _finish_after_error(self, history: AttemptHistory, error: SelfcorrectError) -> LoopOutcome:
        """End as `unverified` with the search's suggestion, or raise `error` if there is none that works."""
        if not history.suggestion:
            raise error
        self.context.emit(Notice(str(error), warning=True))
        outcome = self._finish(history, "failed", "")
        if outcome.status != "unverified":
            raise error
        return replace(outcome, reason=f"{outcome.reason} The model could not be asked: {error}")

    def _is_green_but_unproven(self, best: Candidate) -> bool:
        verdict = best.verdict
        is_green = bool(verdict.passing_ids) and not verdict.violations
        has_work = best.tree.digest != self.contract.base.digest
        return is_green and has_work and all(finding.kind == "no-tests" for finding in verdict.findings)


def _add_attempt(
    history: AttemptHistory, proposal: Proposal, verdict: Verdict, *, is_refactor: bool = False
) -> AttemptHistory:
    """Return `history` with one more attempt. If the attempt is kept, it is the best, and the next builds on it."""
    best = history.best
    improved = verdict.score > best.verdict.score
    is_kept = (
        improved
        or _is_harmless_draft(proposal, verdict, best)
        or _is_sideways_move(proposal, verdict, best)
        or _is_harmless_lint_fix(proposal, verdict, best)
        or _reaches_environment_error(verdict)
        # No attempt scores higher than the untouched code of a refactor until it is finished.
        or (is_refactor and not best.attempt and not verdict.violations and not is_external_failure(verdict))
    )
    if is_kept and proposal.tree is not best.tree:
        best = Candidate(proposal.tree, verdict, len(history.attempts) + 1)
    return replace(history, best=best, attempts=(*history.attempts, Attempt(proposal, verdict, improved)))


def _is_harmless_draft(proposal: Proposal, verdict: Verdict, best: Candidate) -> bool:
    """Return whether a draft adds files and breaks nothing. Code with a bug is a better start than no code."""
    adds_files = any(path not in best.tree for path in proposal.tree)
    return proposal.move == "draft" and adds_files and _breaks_nothing(verdict, best)


def _is_harmless_lint_fix(proposal: Proposal, verdict: Verdict, best: Candidate) -> bool:
    """Return whether a linter's fixes break nothing. Its findings may be no fewer, where the output is cut short."""
    is_as_near = verdict.score[:-1] >= best.verdict.score[:-1]
    return proposal.move == "lint" and is_as_near and _breaks_nothing(verdict, best)


def _breaks_nothing(verdict: Verdict, best: Candidate) -> bool:
    keeps_passes = best.verdict.passing_ids <= verdict.passing_ids
    return keeps_passes and not verdict.violations and verdict.failure != "dependency"


def _is_sideways_move(proposal: Proposal, verdict: Verdict, best: Candidate) -> bool:
    """Return whether the score is equal but the failures changed, which may mean that one of several bugs is fixed.

    A draft with an equal score also counts. Any other edit that changes no failure is discarded.
    """
    before = [(finding.test, finding.message) for finding in best.verdict.findings]
    after = [(finding.test, finding.message) for finding in verdict.findings]
    return verdict.score == best.verdict.score and (before != after or proposal.move == "draft")


def _reaches_environment_error(verdict: Verdict) -> bool:
    """Return whether a test now gets as far as something that the sandbox lacks.

    Keeping such an attempt ends the run, so that no author works around what is missing.
    """
    return not verdict.violations and any(
        finding.kind == "environment" and finding.test for finding in verdict.findings
    )


def run_holdout_tests(outcome: LoopOutcome, context: RunContext) -> LoopOutcome:
    """Run the holdout tests on a passing outcome, to catch code that was fitted to the visible tests.

    They run once, after the loop, so that their results never reach an author.
    """
    holdout, best = context.holdout_files, outcome.history.best
    if not holdout or outcome.status != "passed":
        return outcome
    context.emit(Step("Running the holdout tests"))
    contract = context.prepare(outcome.contract.base.with_files(holdout), outcome.contract.policy)
    verdict = context.validate(best.tree.with_files(holdout), contract)
    if verdict.passed and _executed_tests(verdict) <= _executed_tests(best.verdict):
        none_ran = Violation("missing-test", "No holdout test ran. Name and place them as the test runner expects.")
        verdict = replace(verdict, violations=(none_ran,))
    outcome = replace(outcome, history=replace(outcome.history, best=replace(best, verdict=verdict)))
    if not verdict.passed:
        return replace(outcome, status="failed", reason="The visible checks pass, but the holdout tests do not.")
    return replace(outcome, status="unverified") if verdict.gaps else outcome


def _executed_tests(verdict: Verdict) -> set[str]:
    return {case.id for case in verdict.cases if case.outcome != "skipped"}
