"""After a pass on thin checks: draws more drafts, keeps the one that most agree with, and asks where they differ."""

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
        first, disagreement = history.best, None
        if not (passes := PassingDrafts.if_checks_are_thin(first, self.contract, self.context.sandboxes)):
            return history
        with _keeping_the_pass():
            while not passes.has_majority and (proposal := self._draw(history)):
                history = replace(self.try_proposal(history, proposal), best=first)
                attempt = history.attempts[-1]
                if attempt.verdict.passed and not attempt.proposal.refusal:
                    passes.drafts.append(Candidate(attempt.proposal.tree, attempt.verdict, len(history.attempts)))
            history, disagreement = replace(history, best=passes.choose()), passes.find_disagreement()
        if history.best is not first:
            text = f"Attempt {history.best.attempt} is kept: it agrees best with the other drafts that pass."
            self.context.emit(Notice(text))
            self.context.emit(Judged(history.best.attempt, history.best.verdict, best=True))
        return self._settle(history, passes, disagreement) if disagreement else history

    def _draw(self, history: AttemptHistory) -> Proposal | None:
        """Return another draft, unless the attempts are used up, or half of the time: the pass must be delivered."""
        if history.attempts_used >= self.contract.policy.settings.max_attempts:
            return None
        budget, journal, question = self.context.sandboxes.budget, self.context.journal, "another draft"
        if not (answer := journal.lookup(question)):  # a resumed run has a new clock
            journal.record(question, answer := {"has_time": budget.seconds_left > budget.seconds})
        return self.author.resample(self.context.build_task(self.contract), history) if answer["has_time"] else None

    def _settle(self, history: AttemptHistory, passes: PassingDrafts, disagreement: Disagreement) -> AttemptHistory:
        """Ask what the call should do, and add the answer as a test. Without an answer, tell the user of the call."""
        call = disagreement.call
        as_test = partial(write_test, history.best.tree, passes.path, call)
        options = list(filter(as_test, disagreement.behaviours))
        with self.context.sandboxes.budget.paused():
            answer = self.context.approvals.ask_for_behavior(call, options) if options else None
        if not answer:
            self.notes.append(str(disagreement))
            return history

        picked, text = passes.find_draft_that(call, answer), as_test(answer)
        with _keeping_the_pass():
            if text and (added := add_users_test(self.contract, text, self.context)):
                tested = self.revalidate(history, *added)
                # A behaviour is only described, so its test can be too strict, as for a generator's items.
                if tested.best.verdict.passed or not picked:
                    self.contract, path = added
                    self.context.emit(Notice(f"Your answer is now a test, in {path}."))
                    return tested

        if picked:
            self.notes.append(f"As you said, {call} {answer}. That could not be added as a test.")
        else:
            gap = f"You said that {call} {answer}, which no draft does. Add that as an example, and run again."
            verdict = history.best.verdict
            picked = replace(history.best, verdict=replace(verdict, gaps=(*verdict.gaps, gap)))
        self.context.emit(Judged(picked.attempt, picked.verdict, best=True))
        return replace(history, best=picked)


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
