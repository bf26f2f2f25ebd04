"""One run of the loop on a project, from the first check to the last file written."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache

from selfcorrect.authors.model import Session
from selfcorrect.authors.team import assemble
from selfcorrect.branching import checked_on_branch
from selfcorrect.core.budget import Halt
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Event, Notice, Started, Step
from selfcorrect.core.result import Result
from selfcorrect.core.steering import Decider, Journal
from selfcorrect.core.templates import check_templates, own_templates
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Verdict
from selfcorrect.core.welcome import welcome
from selfcorrect.delivery import check_delivery, deliver
from selfcorrect.llm import check_models, keeping_servers, open_models
from selfcorrect.loop import Briefing, Loop, Outcome, Person, Workshop, held_to
from selfcorrect.project.masking import Masks
from selfcorrect.project.reader import Snapshot, read_project
from selfcorrect.store.orders import Orders
from selfcorrect.store.run import Run
from selfcorrect.store.runs import EarlierRun, Store
from selfcorrect.validator import Bench, Policy, prepare
from selfcorrect.workspace import Workspace


@dataclass(frozen=True)
class Recording:
    """All that the loop needs of the store."""

    emit: Emit
    journal: Journal
    remember: Callable[[Tree, str], str]
    earlier: EarlierRun | None


@dataclass(frozen=True)
class Solution:
    end: Outcome | Result
    """A result if the run was halted outside the loop."""
    sandbox: str
    model: str | None
    seconds: float
    tokens: int
    cost: float | None


Solver = Callable[["Correction", Recording], Solution]
"""Takes the place of `Correction.solve`: a batch may hand that part to a cluster."""


@dataclass(frozen=True)
class Correction:
    orders: Orders
    workspace: Workspace
    policy: Policy
    decider: Decider | None
    edited: frozenset[str] = field(default=frozenset(), kw_only=True)
    """For a resumed run, the files that the user has changed since it began."""

    def check(self, own_tips: Collection[str] = ()) -> None:
        """What can be refused before anything is started or stored. A resumed run may have made its branch."""
        self._check_loop()
        check_models(self.workspace.settings)
        check_delivery(self.workspace.snapshot, self.workspace.settings, own_tips)

    def _check_loop(self) -> None:
        settings, snapshot = self.workspace.settings, self.workspace.snapshot
        if settings.autonomy == "confirm" and self.decider is None:
            raise UsageError("--autonomy confirm needs a terminal to ask at. Run it in one, or use --autonomy report.")
        if settings.holdout and not snapshot.tree.matching(settings.holdout):
            raise UsageError(
                f"`holdout` matches no file: {', '.join(settings.holdout)}. Correct the glob, or remove it."
            )
        check_templates(settings)

    def carry_out(self, store: Store, run: Run, solver: Solver | None = None) -> Result:
        settings = self.workspace.settings

        def emit(event: Event) -> None:
            run.record(event)
            self.workspace.emit(event)

        with run.underway():
            emit(
                Started(
                    run.id,
                    settings.autonomy,
                    settings.max_attempts,
                    settings.max_time,
                    settings.token_budget,
                    settings.max_cost,
                )
            )
            recording = Recording(emit, run.journal, run.commit, store.earlier_run(run, self.orders))
            found = solver(self, recording) if solver else self.solve(recording)
            if isinstance(result := found.end, Outcome):
                result = self._deliver(result, run, emit)
            result = replace(result, sandbox=found.sandbox, model=found.model, run=run.id)
            return run.finish(replace(result, seconds=round(found.seconds, 1), tokens=found.tokens, cost=found.cost))

    def solve(self, recording: Recording) -> Solution:
        """The part of a run that writes nothing to the user's folder, and so can be done on another machine."""
        settings, emit = self.workspace.settings, recording.emit
        with ExitStack() as stack:
            if names := stack.enter_context(own_templates(settings)):
                emit(Notice(f"Using your own templates: {', '.join(names)}"))
            bench = stack.enter_context(replace(self.workspace, emit=emit).bench())
            for line in welcome(bench.backend.kind, settings):
                self.workspace.emit(Notice(line))
            stack.enter_context(keeping_servers())
            masks = Masks(self._visible().tree, self.policy.goal)
            models = cache(lambda: stack.enter_context(open_models(settings, emit, masks)))
            session = Session(models, emit, recording.journal, bench.budget, settings.seed)
            end: Outcome | Result
            try:
                end = self._work(session, bench, recording)
            except Halt as halt:
                end = Result(status=halt.status, message=str(halt))
            spent = bench.budget
            return Solution(end, bench.backend.kind, session.model, spent.seconds, spent.tokens, spent.cost)

    def _work(self, session: Session, bench: Bench, recording: Recording) -> Outcome:
        settings, snapshot, emit, earlier = self.workspace.settings, self._visible(), session.emit, recording.earlier
        from_scratch = self.orders.command == "develop" and not (earlier and earlier.goal == self.orders.goal)
        person = Person(self.decider, settings.autonomy == "confirm", recording.journal, emit)
        author = assemble(session, bench)
        workshop = Workshop(author, bench, person, emit, recording.remember, snapshot.reserves, from_scratch)
        contract = Briefing(workshop, earlier).settle(snapshot.tree, self.policy)
        return held_to(self._holdout(), Loop(contract, workshop).run(), workshop)

    def _deliver(self, outcome: Outcome, run: Run, emit: Emit) -> Result:
        outcome = self._checked_on_branch(self._checked_against_edits(outcome, emit), run, emit)
        is_develop = self.orders.command == "develop"
        result = deliver(outcome, self._visible(), run, keeps_new_files=is_develop, edited=self.edited)
        if self.edited and result.passed:
            run.replace_base(self.workspace.snapshot.tree)
        return result

    def _checked_against_edits(self, outcome: Outcome, emit: Emit) -> Outcome:
        """Run the checks once more if the user changed other files during the run, since a pass is about the folder."""
        settings, snapshot = self.workspace.settings, self.workspace.snapshot
        if outcome.status != "passed" or settings.branch or settings.autonomy == "report":
            return outcome
        best, now = outcome.history.best.tree.with_files(self._holdout()), read_project(snapshot.root).tree
        own = {path for tree in (best, *snapshot.written) for path in tree.changes_from(snapshot.tree)}
        if not (edited := [path for path in now.changes_from(snapshot.tree) if path not in own]):
            return outcome
        emit(Notice(f"{edited[0]} changed on disk during the run, so the checks run again."))
        merged = best.without(edited).with_files({path: now[path] for path in edited if path in now})
        verdict = self._run_checks(merged, outcome.contract.policy, emit)
        if verdict.passed and not verdict.gaps:
            return outcome
        reason = (
            f"{edited[0]} changed on disk during the run, and with it the result does not pass: {verdict.summary} "
            "Nothing was written. Use `resume`, or run again. Before that change:"
        )
        return replace(outcome, status="conflict", reason=reason)

    def _checked_on_branch(self, outcome: Outcome, run: Run, emit: Emit) -> Outcome:
        def run_checks(tree: Tree) -> Verdict:
            emit(Step("Running the checks without your uncommitted changes"))
            return self._run_checks(tree, outcome.contract.policy, emit)

        best = outcome.history.best.tree.with_files(self._holdout())
        return checked_on_branch(outcome, best, self.workspace.snapshot, run, run_checks)

    def _run_checks(self, tree: Tree, policy: Policy, emit: Emit) -> Verdict:
        with replace(self.workspace, snapshot=replace(self.workspace.snapshot, tree=tree), emit=emit).bench() as bench:
            return prepare(tree, replace(policy, new_work=False), bench).baseline

    def _holdout(self) -> Tree:
        return self.workspace.snapshot.tree.matching(self.workspace.settings.holdout)

    def _visible(self) -> Snapshot:
        found, holdout = self.workspace.snapshot, self._holdout()
        written = tuple(tree.without(holdout) for tree in found.written)
        return replace(found, tree=found.tree.without(holdout), written=written)
