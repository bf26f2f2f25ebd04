"""One run of the loop on a project, from the first check to the last file written."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache

from selfcorrect.authors.model import Session
from selfcorrect.authors.team import assemble
from selfcorrect.core.budget import Halt
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Event, Notice, Started
from selfcorrect.core.result import Result
from selfcorrect.core.steering import Decider
from selfcorrect.core.templates import check_templates, own_templates
from selfcorrect.core.welcome import welcome
from selfcorrect.delivery import check_delivery, deliver
from selfcorrect.llm import check_models, open_models
from selfcorrect.loop import Briefing, Loop, Person, Workshop, held_to
from selfcorrect.store.orders import Orders
from selfcorrect.store.run import Run
from selfcorrect.store.runs import EarlierRun, Store
from selfcorrect.validator import Bench, Policy
from selfcorrect.workspace import Workspace


@dataclass(frozen=True)
class Correction:
    orders: Orders
    workspace: Workspace
    policy: Policy
    decider: Decider | None

    def check(self, own_tips: Collection[str] = ()) -> None:
        """What can be refused before anything is started or stored. A resumed run may have made its branch."""
        settings, snapshot = self.workspace.settings, self.workspace.snapshot
        if settings.autonomy == "confirm" and self.decider is None:
            raise UsageError("--autonomy confirm needs a terminal to ask at. Run it in one, or use --autonomy report.")
        if settings.holdout and not snapshot.tree.matching(settings.holdout):
            raise UsageError(
                f"`holdout` matches no file: {', '.join(settings.holdout)}. Correct the glob, or remove it."
            )
        check_models(settings)
        check_templates(settings)
        check_delivery(snapshot, settings, own_tips)

    def carry_out(self, store: Store, run: Run) -> Result:
        settings = self.workspace.settings

        def emit(event: Event) -> None:
            run.record(event)
            self.workspace.emit(event)

        with run.underway(), ExitStack() as stack:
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
            if names := stack.enter_context(own_templates(settings)):
                emit(Notice(f"Using your own templates: {', '.join(names)}"))
            bench = stack.enter_context(replace(self.workspace, emit=emit).bench())
            for line in welcome(bench.backend.kind, settings):
                self.workspace.emit(Notice(line))
            models = cache(lambda: stack.enter_context(open_models(settings, emit)))
            session = Session(models, emit, run.journal, bench.budget, settings.seed)
            try:
                result = self._work(session, bench, run, store.earlier_run(run, self.orders))
            except Halt as halt:
                result = Result(status=halt.status, message=str(halt))
            spent = bench.budget
            result = replace(result, sandbox=bench.backend.kind, model=session.model, run=run.id)
            return run.finish(replace(result, seconds=round(spent.seconds, 1), tokens=spent.tokens, cost=spent.cost))

    def _work(self, session: Session, bench: Bench, run: Run, earlier: EarlierRun | None) -> Result:
        settings, found, emit = self.workspace.settings, self.workspace.snapshot, session.emit
        holdout = found.tree.matching(settings.holdout)
        snapshot = replace(
            found, tree=found.tree.without(holdout), written=tuple(tree.without(holdout) for tree in found.written)
        )
        develops = self.orders.command == "develop"
        from_scratch = develops and not (earlier and earlier.goal == self.orders.goal)
        person = Person(self.decider, settings.autonomy == "confirm", run.journal, emit)
        workshop = Workshop(assemble(session, bench), bench, person, emit, run.commit, snapshot.reserves, from_scratch)
        contract = Briefing(workshop, earlier).settle(snapshot.tree, self.policy)
        outcome = held_to(holdout, Loop(contract, workshop).run(), workshop)
        return deliver(outcome, snapshot, run, emit, keeps_new_files=develops)
