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
"""The only pass of so many attempts is wrong about as often as it is right."""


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
        first, disagreement, is_confirmed = history.best, None, False
        if not self.author.can_resample(self.context.build_task(self.contract), history):
            return history
        if not (passes := PassingDrafts.if_checks_are_thin(first, self.contract, self.context.sandboxes)):
            return history
        last_attempt = self._find_last_attempt(history)
        with _keeping_the_pass():
            while not passes.has_majority and history.attempts_used < last_attempt and self._has_time(history):
                proposal = self.author.resample(self.context.build_task(self.contract), history)
                history = replace(self.try_proposal(history, proposal), best=first)
                attempt = history.attempts[-1]
                if attempt.verdict.passed and not attempt.proposal.refusal:
                    passes.drafts.append(Candidate(attempt.proposal.tree, attempt.verdict, len(history.attempts)))
        with _keeping_the_pass():
            history = replace(history, best=passes.choose())
            disagreement, is_confirmed = passes.find_disagreement(), passes.has_majority
        if history.best is not first:
            text = f"Attempt {history.best.attempt} is kept: it agrees best with the other drafts that pass."
            self.context.emit(Notice(text))
            self.context.emit(Judged(history.best.attempt, history.best.verdict, best=True))

        if disagreement and (answer := self._ask(history, passes, disagreement)):
            return self._follow_answer(history, passes, disagreement.call, answer)
        if not is_confirmed and (doubt := _describe_doubt(history, passes, disagreement)):
            return self._with_gap(history, doubt)
        if disagreement:
            self.notes.append(str(disagreement))
        return history

    def _find_last_attempt(self, history: AttemptHistory) -> int:
        """Return the number of attempts after which no more drafts are drawn."""
        settings = self.contract.policy.settings
        if "max_attempts" in settings.model_fields_set:
            return settings.max_attempts
        return max(settings.max_attempts, history.attempts_used + _ATTEMPTS_TO_CONFIRM)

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
        """Add the user's answer as a test. If that cannot be done, keep a draft that gives the answer."""
        picked, text = passes.find_draft_that(call, answer), write_test(history.best.tree, passes.path, call, answer)
        with _keeping_the_pass():
            if text and (added := add_users_test(self.contract, text, self.context)):
                tested = self.revalidate(history, *added)
                # A behaviour is only described, so its test can be too strict, as for a generator's items.
                if tested.best.verdict.passed or not picked:
                    self.contract, path = added
                    self.context.emit(Notice(f"Your answer is now a test, in {path}."))
                    return tested

        if not picked:
            gap = f"You said that {call} {answer}, which no draft does. Add that as an example, and run again."
            return self._with_gap(history, gap)
        self.notes.append(f"As you said, {call} {answer}. That could not be added as a test.")
        self.context.emit(Judged(picked.attempt, picked.verdict, best=True))
        return replace(history, best=picked)

    def _with_gap(self, history: AttemptHistory, gap: str) -> AttemptHistory:
        """Return `history` with a reason to report its pass as `unverified`."""
        verdict = replace(history.best.verdict, gaps=(*history.best.verdict.gaps, gap))
        self.context.emit(Judged(history.best.attempt, verdict, best=True))
        return replace(history, best=replace(history.best, verdict=verdict))


def _describe_doubt(history: AttemptHistory, passes: PassingDrafts, disagreement: Disagreement | None) -> str | None:
    """Return why a pass that no majority confirms is in doubt. None means that too few drafts were drawn to say."""
    if len(passes.drafts) > 1:
        return str(disagreement or "The drafts that pass could not be shown to agree. Add more examples.")
    if history.attempts_used < _MIN_ATTEMPTS_FOR_DOUBT:
        return None
    return (
        f"Only 1 of {history.attempts_used} attempts passes, and the checks are so few that wrong code could. "
        "Add more examples, or read the patch."
    )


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
