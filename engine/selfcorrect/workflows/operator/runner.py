"""Goals in order. Each is a run of its own, which starts from the commit of the one before.

One goal: a run of the loop with an agent as its author, and a commit on a branch of its own.
"""

import secrets
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from selfcorrect.authors.external.agent import ExternalAgent
from selfcorrect.authors.external.author import AgentAuthor
from selfcorrect.authors.stepwise import ModelSession
from selfcorrect.config.load import load_settings, parse_model
from selfcorrect.config.schema import Settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Judged, Notice, Step, ignore_event
from selfcorrect.core.interaction import Decider
from selfcorrect.core.redaction import redact
from selfcorrect.core.result import Result
from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.project.reader import ProjectSnapshot, StrPath, read_project, resolve_project_root
from selfcorrect.runs.approvals import Approvals
from selfcorrect.runs.context import LoopContext
from selfcorrect.runs.deliver import check_branch, deliver
from selfcorrect.runs.loop import CorrectionLoop, LoopOutcome, run_holdout_tests
from selfcorrect.runs.project import LoadedProject, relative_to_root
from selfcorrect.runs.run import Run, StoreAccess
from selfcorrect.store.recorder import RunRecorder
from selfcorrect.store.records import read_deliveries
from selfcorrect.store.request import GoalSeries, RunRequest
from selfcorrect.store.runs import RunStore, StoredRun, open_store
from selfcorrect.validator.checks.commands import find_command_scripts
from selfcorrect.workflows.operator.goals import Goal, read_goals
from selfcorrect.workflows.operator.policy import GoalPolicy
from selfcorrect.workflows.operator.result import OperatorResult, summarize_goals
from selfcorrect.workflows.operator.validation import list_preexisting_failures, prepare_goal_contract, validate_goal


@dataclass(frozen=True)
class GoalRun(Run):
    policy: GoalPolicy
    agent: ExternalAgent
    read_tree: Callable[[str], Tree] | None = None
    """Reads a stored tree, once there is a store."""

    def preflight(self, own_tips: Collection[str] = ()) -> None:
        self._check_loop_settings()
        check_branch(self.project.snapshot, self.project.settings.branch or "", own_tips, "`operate`")

    def _run_loop(self, session: ModelSession, sandboxes: SandboxManager, store_access: StoreAccess) -> LoopOutcome:
        assert self.read_tree
        goal, snapshot, emit, journal = (
            self.policy.current_goal,
            self._snapshot_without_holdout(),
            store_access.emit,
            store_access.journal,
        )
        brief = {"kind": goal.type, "commands": goal.commands, "wishes": goal.unverified_criteria, "allow": goal.allow}
        author = AgentAuthor(self.agent, brief, sandboxes.budget, emit, journal, store_access.save_tree, self.read_tree)
        person = Approvals(self.decider, self.project.settings.autonomy == "confirm", journal, emit)
        context = LoopContext(
            author,
            sandboxes,
            person,
            emit,
            store_access.save_tree,
            snapshot.is_reserved,
            False,
            prepare_goal_contract,
            validate_goal,
        )
        emit(Step("Checking the project as it is"))
        contract = prepare_goal_contract(snapshot.tree, self.policy, sandboxes)
        emit(Judged(0, contract.baseline, best=True))
        return run_holdout_tests(self._holdout_files(), CorrectionLoop(contract, context).run(), context)

    def _deliver(self, outcome: LoopOutcome, run: RunRecorder, emit: Emit) -> Result:
        contract, best = outcome.contract, outcome.history.best
        added = dict.fromkeys(self.policy.allowed_new_tests(contract.base, best.tree), True)
        policy = replace(contract.policy, model_tests={**self.policy.model_tests, **added})
        outcome = self._checked_on_branch(replace(outcome, contract=replace(contract, policy=policy)), run, emit)
        result = deliver(
            outcome,
            self._snapshot_without_holdout(),
            run,
            keeps_new_files=False,
            message=self._commit_message(outcome, run),
        )
        return replace(
            result,
            violations=(*result.violations, *filter(None, [self.agent.violation])),
            preexisting_failures=list_preexisting_failures(contract, best.verdict),
            notes=(*result.notes, *self._unverified_notes(result)),
        )

    def _commit_message(self, outcome: LoopOutcome, run: RunRecorder) -> str:
        """The user's words and our facts, and no word of the agent's."""
        goal, verdict = self.policy.current_goal, outcome.history.best.verdict
        title = redact(goal.title)  # before it is cut
        subject = title if len(title) <= 72 else f"{title[:69].rstrip()}..."
        facts = (
            f"A {goal.type} by {self.agent.profile.name}, in selfcorrect run {run.id}.",
            f"Checks: {verdict.counts}. Evidence: {verdict.evidence}.",
            *(f"Verified: $ {command}" for command in goal.commands),
            *(f"Not verified: {wish}" for wish in goal.unverified_criteria),
        )
        body = truncate(goal.description, 4000) if redact(goal.description) != subject else ""
        return "\n\n".join(filter(None, (subject, body, "\n".join(facts)))) + "\n"

    def _unverified_notes(self, result: Result) -> Iterator[str]:
        yield from (f"Not verified: {wish}" for wish in self.policy.current_goal.unverified_criteria)
        tree = self.project.snapshot.tree
        for path in {
            path for command in self.policy.current_goal.commands for path in find_command_scripts(command, tree)
        }:
            if path in result.changed:
                yield f"An acceptance command runs {path}, which was changed. If it is a check, list it in `frozen`."


_ON_HOST_WARNING = "runs on this machine, in a copy of the project. Nothing confines it: it can do whatever you can."


def start_operator(
    goals: StrPath, dir: StrPath | None, flags: Mapping[str, Any], emit: Emit, decider: Decider | None
) -> OperatorResult:
    path = Path(goals).expanduser()
    listed, root = read_goals(path), resolve_project_root(path.absolute().parent if dir is None else Path(dir))
    series = GoalSeries(secrets.token_hex(3), 0, tuple(goal.model_dump(exclude_none=True) for goal in listed))
    orders = RunRequest("operate", "", relative_to_root(root, path), True, flags, series=series)
    operation = OperatorRunner(root, orders, series, emit, decider)
    found = LoadedProject.load(root, flags, emit).snapshot.tree
    for number in range(len(listed)):  # a mistake in the last goal shows before the first is begun
        operation.build_goal_run(number, found, ignore_event).preflight()
    with open_store(root) as store:
        return operation.run_goals(store, 0, found)


def resume_operator(
    store: RunStore, last: StoredRun, orders: RunRequest, emit: Emit, decider: Decider | None
) -> OperatorResult:
    assert orders.series
    operation, number = OperatorRunner(store.folder.parent, orders, orders.series, emit, decider), orders.series.number
    if is_lost := last.has_passed and store.has_lost_branch(last):
        emit(Notice(f"The result of run {last.id} is no longer on its branch."))
    if is_lost or not last.has_passed:
        return operation.run_goals(store, number, store.snapshots.read(last.base), last)
    if number + 1 == len(operation.goals):
        emit(Notice("Every goal is reached already. This is how it ended."))
        return summarize_goals(operation.goals, store.list_series(last))
    return operation.run_goals(store, number + 1, _delivered_tree(store, last), previous=last)


@dataclass
class OperatorRunner:
    root: Path
    request: RunRequest
    series: GoalSeries
    emit: Emit
    decider: Decider | None
    _started: float = field(default_factory=time.monotonic)

    @cached_property
    def goals(self) -> tuple[Goal, ...]:
        return tuple(parse_model(Goal, values, "a stored goal") for values in self.series.goals)

    @cached_property
    def settings(self) -> Settings:
        """Read once, and from the user's folder. No agent can have changed them."""
        return load_settings(self.root, self.request.flags)

    @cached_property
    def private_files(self) -> tuple[str, ...]:
        """The files that are withheld from every goal's tree."""
        return read_project(self.root).private_files

    @cached_property
    def agent(self) -> ExternalAgent:
        return ExternalAgent.from_settings(self.settings)

    def run_goals(
        self, store: RunStore, first: int, tree: Tree, begun: StoredRun | None = None, previous: StoredRun | None = None
    ) -> OperatorResult:
        self._warn()
        for number in range(first, len(self.goals)):
            goal_run = self.build_goal_run(number, tree, self.emit)
            goal_run.preflight(begun.branch_tips if begun else ())
            self.emit(Notice(f"Goal {number + 1} of {len(self.goals)}: {self.goals[number].title}"))
            head = previous.branch_tips[-1] if previous else None
            run = store.resume_run(begun, goal_run.request) if begun else store.start_run(goal_run.request, tree, head)
            result = replace(goal_run, read_tree=store.snapshots.read).execute(store, run)
            begun, previous = None, store.find(run.id)
            if not result.passed:
                break
            tree = _delivered_tree(store, previous)
        assert previous
        return replace(summarize_goals(self.goals, store.list_series(previous)), verdict=result.verdict)

    def build_goal_run(self, number: int, tree: Tree, emit: Emit) -> GoalRun:
        goal, orders = self.goals[number], replace(self.request, series=replace(self.series, number=number))
        workspace = LoadedProject(
            ProjectSnapshot(self.root, tree, self.private_files), self._settings_for(number), emit
        )
        usual = workspace.build_policy(goal.description, orders.prompt_file, new_work=goal.type != "refactor")
        shared = {part.name: getattr(usual, part.name) for part in fields(usual)}
        policy = GoalPolicy(
            **shared, current_goal=goal, earlier_goals=self.goals[:number], is_last=number + 1 == len(self.goals)
        )
        orders = replace(orders, goal=usual.goal, new_work=usual.is_new_work)
        return GoalRun(orders, workspace, policy, self.decider, self.agent)

    def _settings_for(self, number: int) -> Settings:
        goal, settings = self.goals[number], self.settings
        asked = None if "max_attempts" in self.request.flags else goal.max_attempts
        if asked and asked > (most := settings.ceiling.max_attempts):
            raise UsageError(
                f"`max_attempts` of goal {number + 1} is above your ceiling of {most}. "
                "Pass --max-attempts yourself, or raise `ceiling.max_attempts`."
            )
        spent = int(time.monotonic() - self._started) if number != self.series.number else 0
        own = {
            "max_attempts": asked or settings.max_attempts,
            "max_time": settings.max_time and max(settings.max_time - spent, 0.001),
            "branch": f"{(settings.branch or 'selfcorrect').rstrip('/')}/{self.series.id}-{number + 1}-{goal.slug}",
            "keep_best": False,
        }
        return settings.model_copy(update=own)

    def _warn(self) -> None:
        settings, name = self.settings, self.agent.profile.name
        if settings.agent_on_host:
            self.emit(Notice(f"{name} {_ON_HOST_WARNING}", warning=True))
        if settings.token_budget or settings.max_cost:
            self.emit(Notice(f"`token_budget` and `max_cost` do not hold for {name}, which calls its own model.", True))
        if settings.offline and (settings.agent_on_host or settings.agent_network != "none"):
            self.emit(Notice(f"--offline does not keep {name} off the network.", warning=True))


def _delivered_tree(store: RunStore, run: StoredRun) -> Tree:
    delivery = read_deliveries(store.database, run.id)[-1]
    return delivery.apply_to(store.snapshots.read(run.base), store.snapshots.read(delivery.tree))
