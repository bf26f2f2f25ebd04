"""Goals in order. Each is a run of its own, which starts from the commit of the one before."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from selfcorrect.authors.agent.agent import Agent
from selfcorrect.core.config import load_settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Notice, ignore
from selfcorrect.core.settings import Settings
from selfcorrect.core.spelling import read_as
from selfcorrect.core.steering import Decider
from selfcorrect.core.tree import Tree
from selfcorrect.operator.goals import Goal, read_goals
from selfcorrect.operator.policy import GoalPolicy
from selfcorrect.operator.pursuit import Pursuit
from selfcorrect.operator.result import OperatorResult, summed_up
from selfcorrect.project.locate import Location, project_folder
from selfcorrect.project.reader import Snapshot, read_project
from selfcorrect.store.orders import Orders, Series
from selfcorrect.store.records import deliveries_of
from selfcorrect.store.runs import Store, StoredRun, open_store
from selfcorrect.workspace import Workspace, path_within

_ON_HOST = "runs on this machine, in a copy of the project. Nothing confines it: it can do whatever you can."


def operate(
    goals: Location, dir: Location | None, flags: Mapping[str, Any], emit: Emit, decider: Decider | None
) -> OperatorResult:
    path = Path(goals).expanduser()
    listed, root = read_goals(path), project_folder(path.absolute().parent if dir is None else Path(dir))
    series = Series(secrets.token_hex(3), 0, tuple(goal.model_dump(exclude_none=True) for goal in listed))
    orders = Orders("operate", "", path_within(root, path), True, flags, series=series)
    operation = Operation(root, orders, series, emit, decider)
    found = Workspace.read(root, flags, emit).snapshot.tree
    for number in range(len(listed)):  # a mistake in the last goal shows before the first is begun
        operation.pursuit(number, found, ignore).check()
    with open_store(root) as store:
        return operation.go_on(store, 0, found)


def resume(store: Store, last: StoredRun, orders: Orders, emit: Emit, decider: Decider | None) -> OperatorResult:
    assert orders.series
    operation, number = Operation(store.folder.parent, orders, orders.series, emit, decider), orders.series.number
    if is_lost := last.has_passed and store.has_lost_branch(last):
        emit(Notice(f"The result of run {last.id} is no longer on its branch."))
    if is_lost or not last.has_passed:
        return operation.go_on(store, number, store.snapshots.read(last.base), last)
    if number + 1 == len(operation.goals):
        emit(Notice("Every goal is reached already. This is how it ended."))
        return summed_up(operation.goals, store.series_of(last))
    return operation.go_on(store, number + 1, _result_of(store, last), previous=last)


@dataclass
class Operation:
    root: Path
    orders: Orders
    series: Series
    emit: Emit
    decider: Decider | None
    _started: float = field(default_factory=time.monotonic)

    @cached_property
    def goals(self) -> tuple[Goal, ...]:
        return tuple(read_as(Goal, values, "a stored goal") for values in self.series.goals)

    @cached_property
    def settings(self) -> Settings:
        """Read once, and from the user's folder. No agent can have changed them."""
        return load_settings(self.root, self.orders.flags)

    @cached_property
    def private_files(self) -> tuple[str, ...]:
        """The files that are withheld from every goal's tree."""
        return read_project(self.root).secrets

    @cached_property
    def agent(self) -> Agent:
        return Agent.chosen(self.settings)

    def go_on(
        self, store: Store, first: int, tree: Tree, begun: StoredRun | None = None, previous: StoredRun | None = None
    ) -> OperatorResult:
        self._warn()
        for number in range(first, len(self.goals)):
            pursuit = self.pursuit(number, tree, self.emit)
            pursuit.check(begun.tips if begun else ())
            self.emit(Notice(f"Goal {number + 1} of {len(self.goals)}: {self.goals[number].title}"))
            head = previous.tips[-1] if previous else None
            run = store.reopen(begun, pursuit.orders) if begun else store.begin(pursuit.orders, tree, head)
            result = replace(pursuit, recall=store.snapshots.read).carry_out(store, run)
            begun, previous = None, store.find(run.id)
            if not result.passed:
                break
            tree = _result_of(store, previous)
        assert previous
        return replace(summed_up(self.goals, store.series_of(previous)), verdict=result.verdict)

    def pursuit(self, number: int, tree: Tree, emit: Emit) -> Pursuit:
        goal, orders = self.goals[number], replace(self.orders, series=replace(self.series, number=number))
        workspace = Workspace(Snapshot(self.root, tree, self.private_files), self._settings_for(number), emit)
        usual = workspace.policy(goal.description, orders.prompt_file, new_work=goal.type != "refactor")
        shared = {part.name: getattr(usual, part.name) for part in fields(usual)}
        policy = GoalPolicy(**shared, terms=goal, earlier=self.goals[:number], is_last=number + 1 == len(self.goals))
        orders = replace(orders, goal=usual.goal, new_work=usual.new_work)
        return Pursuit(orders, workspace, policy, self.decider, self.agent)

    def _settings_for(self, number: int) -> Settings:
        goal, settings = self.goals[number], self.settings
        asked = None if "max_attempts" in self.orders.flags else goal.max_attempts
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
            self.emit(Notice(f"{name} {_ON_HOST}", warning=True))
        if settings.token_budget or settings.max_cost:
            self.emit(Notice(f"`token_budget` and `max_cost` do not hold for {name}, which calls its own model.", True))
        if settings.offline and (settings.agent_on_host or settings.agent_network != "none"):
            self.emit(Notice(f"--offline does not keep {name} off the network.", warning=True))


def _result_of(store: Store, run: StoredRun) -> Tree:
    delivery = deliveries_of(store.database, run.id)[-1]
    return delivery.over(store.snapshots.read(run.base), store.snapshots.read(delivery.tree))
