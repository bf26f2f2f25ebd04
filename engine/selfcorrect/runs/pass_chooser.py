"""After a pass on thin checks: draws more drafts, and accepts the one that a majority or the user confirms."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from selfcorrect.authors.base import Resampler
from selfcorrect.core.budget import RunHalted
from selfcorrect.core.errors import SelfcorrectError
from selfcorrect.core.events import Judged, Notice
from selfcorrect.core.proposal import AttemptHistory, Candidate, Proposal
from selfcorrect.languages.python.nearby_inputs import write_test
from selfcorrect.runs.agreement import Disagreement, PassingDrafts
from selfcorrect.runs.context import RunContext
from selfcorrect.runs.contract import add_users_test
from selfcorrect.validator.contract import Contract

_ATTEMPTS_TO_CONFIRM = 2
"""A late pass gets this many more attempts, unless the user has set their number."""
_RESERVED_ATTEMPTS = 3
"""Another draft is drawn only if there is time for this many attempts, or half of the time is left."""
_MIN_ATTEMPTS_FOR_DOUBT = 4
"""The only pass of so many attempts is wrong about twice as often as one that another draft confirms."""
_NOT_SHOWN_TO_AGREE = "The drafts that pass could not be shown to agree. Add more examples, or read the patch."


@dataclass(kw_only=True)
class PassChooser:
    """Chooses among passes, once. Afterwards `contract` may have a test from the user, and `notes` things to report."""

    context: RunContext
    author: Resampler
    contract: Contract
    try_proposal: Callable[[AttemptHistory, Proposal], AttemptHistory]
    revalidate: Callable[[AttemptHistory, Contract, str], AttemptHistory]
    """Chooses the best attempt again, under a contract with the given new test file."""
    notes: list[str] = field(default_factory=list)

    def choose(self, history: AttemptHistory) -> AttemptHistory:
        """Return `history` with the further attempts, and the chosen one as its best."""
        if not self.author.can_resample(self.context.build_task(self.contract), history):
            return history
        if not (passes := PassingDrafts.if_checks_are_thin(history.best, self.contract, self.context.sandboxes)):
            return history
        history = self._draw_until_majority(history, passes)
        with _keeping_the_pass():
            return self._decide(history, passes)
        return self._with_gap(history, _NOT_SHOWN_TO_AGREE) if len(passes.drafts) > 1 else history

    def _draw_until_majority(self, history: AttemptHistory, passes: PassingDrafts) -> AttemptHistory:
        """Make more attempts while the budgets allow, and add those that pass to `passes`. The best stays the same."""
        settings = self.contract.policy.settings
        limit = settings.max_attempts
        if "max_attempts" not in settings.model_fields_set:
            limit = max(limit, history.attempts_used + _ATTEMPTS_TO_CONFIRM)
        with _keeping_the_pass():
            while not passes.has_majority and history.attempts_used < limit and self._has_time(history):
                proposal = self.author.resample(self.context.build_task(self.contract), history)
                history = replace(self.try_proposal(history, proposal), best=history.best)
                attempt = history.attempts[-1]
                if attempt.verdict.passed and not attempt.proposal.refusal:
                    passes.drafts.append(Candidate(attempt.proposal.tree, attempt.verdict, len(history.attempts)))
        return history

    def _decide(self, history: AttemptHistory, passes: PassingDrafts) -> AttemptHistory:
        """Keep the draft that agrees best. It has a gap unless a majority or the user confirms it."""
        if len(passes.drafts) == 1:
            if history.attempts_used < _MIN_ATTEMPTS_FOR_DOUBT:
                return history
            problem = f"Only 1 of {history.attempts_used} attempts passes, and wrong code could pass so few checks."
            return self._with_gap(history, f"{problem} Add more examples, or read the patch.")
        history, disagreement = self._keep(history, passes.choose()), passes.find_disagreement()
        if disagreement and (answer := self._ask(history, passes, disagreement)):
            return self._follow_answer(history, passes, disagreement.call, answer)
        return self._report_differences(history, passes)

    def _keep(self, history: AttemptHistory, draft: Candidate) -> AttemptHistory:
        if draft is not history.best:
            self.context.emit(Notice(f"Of the drafts that pass, that of attempt {draft.attempt} is kept."))
            self.context.emit(Judged(draft.attempt, draft.verdict, best=True))
        return replace(history, best=draft)

    def _report_differences(self, history: AttemptHistory, passes: PassingDrafts) -> AttemptHistory:
        """Name a call on which several drafts differ: in a note if they have a majority, and otherwise as a gap."""
        disagreement = passes.find_disagreement()
        if not passes.has_majority:
            return self._with_gap(history, str(disagreement or _NOT_SHOWN_TO_AGREE))
        if disagreement:
            self.notes.append(str(disagreement))
        return history

    def _has_time(self, history: AttemptHistory) -> bool:
        """Return whether `--max-time` leaves room for another attempt, and then for delivering the pass."""
        budget, journal, question = self.context.sandboxes.budget, self.context.journal, "another draft"
        if not (answer := journal.lookup(question)):  # a resumed run has a new clock
            needed = budget.seconds * min(1, _RESERVED_ATTEMPTS / len(history.attempts))
            journal.record(question, answer := {"has_time": budget.seconds_left > needed})
        return bool(answer["has_time"])

    def _ask(self, history: AttemptHistory, passes: PassingDrafts, disagreement: Disagreement) -> str | None:
        """Return what the user says that the call should do, or None if they cannot be asked or do not answer."""
        as_test = partial(write_test, history.best.tree, passes.path, disagreement.call)
        options = list(filter(as_test, disagreement.behaviours))
        with self.context.sandboxes.budget.paused():
            return self.context.approvals.ask_for_behavior(disagreement.call, options) if options else None

    def _follow_answer(self, history: AttemptHistory, passes: PassingDrafts, call: str, answer: str) -> AttemptHistory:
        """Keep a draft that gives the user's answer, and add the answer as a test."""
        matching = passes.where(call, answer)
        if matching.drafts:
            history = self._keep(history, matching.choose())
        text = write_test(history.best.tree, passes.path, call, answer)
        if tested := text and self._add_test(history, text, must_pass=bool(matching.drafts)):
            history = tested
        elif matching.drafts:
            self.notes.append(f"As you said, {call} {answer}. That could not be added as a test.")
        else:
            gap = f"You said that {call} {answer}, which no draft does. Add that as an example, and run again."
            return self._with_gap(history, gap)
        return self._report_differences(history, matching) if len(matching.drafts) > 1 else history

    def _add_test(self, history: AttemptHistory, text: str, *, must_pass: bool) -> AttemptHistory | None:
        """Add a test file to the contract, and return the history under it. Return None if it cannot be added."""
        with _keeping_the_pass():
            if added := add_users_test(self.contract, text, self.context):
                tested = self.revalidate(history, *added)
                # A behaviour is only described, so its test can be too strict, as for a generator's items.
                if tested.best.verdict.passed or not must_pass:
                    self.contract, path = added
                    self.context.emit(Notice(f"Your answer is now a test, in {path}."))
                    return tested
                self.context.emit(Judged(history.best.attempt, history.best.verdict, best=True))
        return None

    def _with_gap(self, history: AttemptHistory, gap: str) -> AttemptHistory:
        """Return `history` with a reason to report its pass as `unverified`."""
        verdict = replace(history.best.verdict, gaps=(*history.best.verdict.gaps, gap))
        self.context.emit(Judged(history.best.attempt, verdict, best=True))
        return replace(history, best=replace(history.best, verdict=verdict))


@contextmanager
def _keeping_the_pass() -> Iterator[None]:
    """End the block, and not the run, if a budget is used up or the model fails."""
    try:
        yield
    except RunHalted as halt:
        if halt.status != "budget":
            raise
    except SelfcorrectError:
        pass
