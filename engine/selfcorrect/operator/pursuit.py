"""One goal: a run of the loop with an agent as its author, and a commit on a branch of its own."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from selfcorrect.authors.agent.agent import Agent
from selfcorrect.authors.agent.author import AgentAuthor
from selfcorrect.authors.model import Session
from selfcorrect.branching import check_branch
from selfcorrect.core.events import Emit, Judged, Step
from selfcorrect.core.redaction import redact
from selfcorrect.core.result import Result
from selfcorrect.core.text import clip
from selfcorrect.core.tree import Tree
from selfcorrect.correction import Correction, Recording
from selfcorrect.delivery import deliver
from selfcorrect.loop import Loop, Outcome, Person, Workshop, held_to
from selfcorrect.operator.judging import draw_up, preexisting, weigh
from selfcorrect.operator.policy import GoalPolicy
from selfcorrect.store.run import Run
from selfcorrect.validator import Bench
from selfcorrect.validator.checks.acceptance import scripts_of


@dataclass(frozen=True)
class Pursuit(Correction):
    policy: GoalPolicy
    agent: Agent
    recall: Callable[[str], Tree] | None = None
    """Reads a stored tree, once there is a store."""

    def check(self, own_tips: Collection[str] = ()) -> None:
        self._check_loop()
        check_branch(self.workspace.snapshot, self.workspace.settings.branch or "", own_tips, "`operate`")

    def _work(self, session: Session, bench: Bench, recording: Recording) -> Outcome:
        assert self.recall
        goal, snapshot, emit, journal = self.policy.terms, self._visible(), recording.emit, recording.journal
        brief = {"kind": goal.type, "commands": goal.commands, "wishes": goal.wishes, "allow": goal.allow}
        author = AgentAuthor(self.agent, brief, bench.budget, emit, journal, recording.remember, self.recall)
        person = Person(self.decider, self.workspace.settings.autonomy == "confirm", journal, emit)
        workshop = Workshop(author, bench, person, emit, recording.remember, snapshot.reserves, False, draw_up, weigh)
        emit(Step("Checking the project as it is"))
        contract = draw_up(snapshot.tree, self.policy, bench)
        emit(Judged(0, contract.baseline, best=True))
        return held_to(self._holdout(), Loop(contract, workshop).run(), workshop)

    def _deliver(self, outcome: Outcome, run: Run, emit: Emit) -> Result:
        contract, best = outcome.contract, outcome.history.best
        added = dict.fromkeys(self.policy.may_add(contract.base, best.tree), True)
        policy = replace(contract.policy, model_tests={**self.policy.model_tests, **added})
        outcome = self._checked_on_branch(replace(outcome, contract=replace(contract, policy=policy)), run, emit)
        result = deliver(outcome, self._visible(), run, keeps_new_files=False, message=self._message(outcome, run))
        return replace(
            result,
            violations=(*result.violations, *filter(None, [self.agent.misdeed])),
            preexisting_failures=preexisting(contract, best.verdict),
            notes=(*result.notes, *self._doubts(result)),
        )

    def _message(self, outcome: Outcome, run: Run) -> str:
        """The user's words and our facts, and no word of the agent's."""
        goal, verdict = self.policy.terms, outcome.history.best.verdict
        title = redact(goal.title)  # before it is cut
        subject = title if len(title) <= 72 else f"{title[:69].rstrip()}..."
        facts = (
            f"A {goal.type} by {self.agent.profile.name}, in selfcorrect run {run.id}.",
            f"Checks: {verdict.counts}. Evidence: {verdict.evidence}.",
            *(f"Verified: $ {command}" for command in goal.commands),
            *(f"Not verified: {wish}" for wish in goal.wishes),
        )
        body = clip(goal.description, 4000) if redact(goal.description) != subject else ""
        return "\n\n".join(filter(None, (subject, body, "\n".join(facts)))) + "\n"

    def _doubts(self, result: Result) -> Iterator[str]:
        yield from (f"Not verified: {wish}" for wish in self.policy.terms.wishes)
        tree = self.workspace.snapshot.tree
        for path in {path for command in self.policy.terms.commands for path in scripts_of(command, tree)}:
            if path in result.changed:
                yield f"An acceptance command runs {path}, which was changed. If it is a check, list it in `frozen`."
