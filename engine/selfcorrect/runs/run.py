"""One run of the loop on a project, from the first check to the last file written."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache

from selfcorrect.authors.stepwise import ModelSession
from selfcorrect.authors.team import create_author
from selfcorrect.config.first_run import first_run_notice
from selfcorrect.config.templates import check_templates, use_custom_templates
from selfcorrect.core.budget import RunHalted
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Event, Notice, Started, Step
from selfcorrect.core.interaction import Decider, Journal
from selfcorrect.core.result import Result
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Verdict
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.llm import open_models, shared_server_scope, validate_model_settings
from selfcorrect.project.masking import SecretMasks
from selfcorrect.project.reader import ProjectSnapshot, read_project
from selfcorrect.runs.approvals import Approvals
from selfcorrect.runs.context import LoopContext
from selfcorrect.runs.contract import ContractBuilder
from selfcorrect.runs.deliver import check_delivery, checked_on_branch, deliver
from selfcorrect.runs.loop import CorrectionLoop, LoopOutcome, run_holdout_tests
from selfcorrect.runs.project import LoadedProject
from selfcorrect.store.recorder import RunRecorder
from selfcorrect.store.request import RunRequest
from selfcorrect.store.runs import EarlierRun, RunStore
from selfcorrect.validator.contract import ValidationPolicy
from selfcorrect.validator.validate import prepare


@dataclass(frozen=True)
class StoreAccess:
    """All that the loop needs of the store."""

    emit: Emit
    journal: Journal
    save_tree: Callable[[Tree, str], str]
    earlier_run: EarlierRun | None


@dataclass(frozen=True)
class SolveResult:
    outcome: LoopOutcome | Result
    """A result if the run was halted outside the loop."""
    sandbox: str
    model: str | None
    seconds: float
    tokens: int
    cost: float | None


Solver = Callable[["Run", StoreAccess], SolveResult]
"""Takes the place of `Correction.solve`: a batch may hand that part to a cluster."""


@dataclass(frozen=True)
class Run:
    request: RunRequest
    project: LoadedProject
    policy: ValidationPolicy
    decider: Decider | None
    edited: frozenset[str] = field(default=frozenset(), kw_only=True)
    """For a resumed run, the files that the user has changed since it began."""

    def preflight(self, own_tips: Collection[str] = ()) -> None:
        """What can be refused before anything is started or stored. A resumed run may have made its branch."""
        self._check_loop_settings()
        validate_model_settings(self.project.settings)
        check_delivery(self.project.snapshot, self.project.settings, own_tips)

    def _check_loop_settings(self) -> None:
        settings, snapshot = self.project.settings, self.project.snapshot
        if settings.autonomy == "confirm" and self.decider is None:
            raise UsageError("--autonomy confirm needs a terminal to ask at. Run it in one, or use --autonomy report.")
        if settings.holdout and not snapshot.tree.matching(settings.holdout):
            raise UsageError(
                f"`holdout` matches no file: {', '.join(settings.holdout)}. Correct the glob, or remove it."
            )
        check_templates(settings)

    def execute(self, store: RunStore, run: RunRecorder, solver: Solver | None = None) -> Result:
        settings = self.project.settings

        def emit(event: Event) -> None:
            run.record_event(event)
            self.project.emit(event)

        with run.recording_errors():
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
            store_access = StoreAccess(emit, run.journal, run.save_tree, store.find_earlier_run(run, self.request))
            found = solver(self, store_access) if solver else self.solve(store_access)
            if isinstance(result := found.outcome, LoopOutcome):
                result = self._deliver(result, run, emit)
            result = replace(result, sandbox=found.sandbox, model=found.model, run=run.id)
            return run.finish(replace(result, seconds=round(found.seconds, 1), tokens=found.tokens, cost=found.cost))

    def solve(self, store_access: StoreAccess) -> SolveResult:
        """The part of a run that writes nothing to the user's folder, and so can be done on another machine."""
        settings, emit = self.project.settings, store_access.emit
        with ExitStack() as stack:
            if names := stack.enter_context(use_custom_templates(settings)):
                emit(Notice(f"Using your own templates: {', '.join(names)}"))
            sandboxes = stack.enter_context(replace(self.project, emit=emit).open_sandboxes())
            for line in first_run_notice(sandboxes.backend.kind, settings):
                self.project.emit(Notice(line))
            stack.enter_context(shared_server_scope())
            masks = SecretMasks(self._snapshot_without_holdout().tree, self.policy.goal)
            models = cache(lambda: stack.enter_context(open_models(settings, emit, masks)))
            session = ModelSession(models, emit, store_access.journal, sandboxes.budget, settings.seed)
            end: LoopOutcome | Result
            try:
                end = self._run_loop(session, sandboxes, store_access)
            except RunHalted as halt:
                end = Result(status=halt.status, message=str(halt))
            spent = sandboxes.budget
            return SolveResult(end, sandboxes.backend.kind, session.model_name, spent.seconds, spent.tokens, spent.cost)

    def _run_loop(self, session: ModelSession, sandboxes: SandboxManager, store_access: StoreAccess) -> LoopOutcome:
        settings, snapshot, emit, earlier = (
            self.project.settings,
            self._snapshot_without_holdout(),
            session.emit,
            store_access.earlier_run,
        )
        from_scratch = self.request.command == "develop" and not (earlier and earlier.goal == self.request.goal)
        person = Approvals(self.decider, settings.autonomy == "confirm", store_access.journal, emit)
        author = create_author(session, sandboxes, settings)
        context = LoopContext(
            author, sandboxes, person, emit, store_access.save_tree, snapshot.is_reserved, from_scratch
        )
        contract = ContractBuilder(context, earlier).build(snapshot.tree, self.policy)
        return run_holdout_tests(self._holdout_files(), CorrectionLoop(contract, context).run(), context)

    def _deliver(self, outcome: LoopOutcome, run: RunRecorder, emit: Emit) -> Result:
        outcome = self._checked_on_branch(self._revalidate_after_user_edits(outcome, emit), run, emit)
        is_develop = self.request.command == "develop"
        result = deliver(outcome, self._snapshot_without_holdout(), run, keeps_new_files=is_develop, edited=self.edited)
        if self.edited and result.passed:
            run.replace_base(self.project.snapshot.tree)
        return result

    def _revalidate_after_user_edits(self, outcome: LoopOutcome, emit: Emit) -> LoopOutcome:
        """Run the checks once more if the user changed other files during the run, since a pass is about the folder."""
        settings, snapshot = self.project.settings, self.project.snapshot
        if outcome.status != "passed" or settings.branch or settings.autonomy == "report":
            return outcome
        best, now = outcome.history.best.tree.with_files(self._holdout_files()), read_project(snapshot.root).tree
        own = {path for tree in (best, *snapshot.own_writes) for path in tree.changes_from(snapshot.tree)}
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

    def _checked_on_branch(self, outcome: LoopOutcome, run: RunRecorder, emit: Emit) -> LoopOutcome:
        def run_checks(tree: Tree) -> Verdict:
            emit(Step("Running the checks without your uncommitted changes"))
            return self._run_checks(tree, outcome.contract.policy, emit)

        best = outcome.history.best.tree.with_files(self._holdout_files())
        return checked_on_branch(outcome, best, self.project.snapshot, run, run_checks)

    def _run_checks(self, tree: Tree, policy: ValidationPolicy, emit: Emit) -> Verdict:
        with replace(
            self.project, snapshot=replace(self.project.snapshot, tree=tree), emit=emit
        ).open_sandboxes() as sandboxes:
            return prepare(tree, replace(policy, is_new_work=False), sandboxes).baseline

    def _holdout_files(self) -> Tree:
        return self.project.snapshot.tree.matching(self.project.settings.holdout)

    def _snapshot_without_holdout(self) -> ProjectSnapshot:
        found, holdout = self.project.snapshot, self._holdout_files()
        written = tuple(tree.without(holdout) for tree in found.own_writes)
        return replace(found, tree=found.tree.without(holdout), own_writes=written)
