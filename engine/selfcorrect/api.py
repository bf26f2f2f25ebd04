"""The commands that write code, as functions. The operator is imported only by those who use it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from selfcorrect.core.agent_settings import decisive
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Notice, ignore
from selfcorrect.core.result import Result
from selfcorrect.core.steering import Decider
from selfcorrect.core.text import read_document
from selfcorrect.correction import Correction, Solver
from selfcorrect.operator.result import OperatorResult
from selfcorrect.project.locate import Location, project_folder
from selfcorrect.store.orders import Orders
from selfcorrect.store.records import deliveries_of
from selfcorrect.store.runs import Store, StoredRun, open_store
from selfcorrect.validator import Policy
from selfcorrect.workspace import Workspace, path_within


def develop(
    prompt: Location,
    dir: Location | None = None,
    *,
    on_event: Emit = ignore,
    decider: Decider | None = None,
    **settings: Any,
) -> Result:
    """Build what the file `prompt` asks for, in `dir` or else in the prompt's folder."""
    return Caller(settings, on_event, decider).develop(prompt, dir)


def fix(
    dir: Location = ".",
    goal: str | None = None,
    *,
    on_event: Emit = ignore,
    decider: Decider | None = None,
    **settings: Any,
) -> Result:
    """Make the checks in `dir` pass, and reach `goal` if there is one."""
    return Caller(settings, on_event, decider).fix(dir, goal)


def operate(
    goals: Location,
    dir: Location | None = None,
    *,
    on_event: Emit = ignore,
    decider: Decider | None = None,
    **settings: Any,
) -> OperatorResult:
    """Have an agent reach each goal of the file `goals`, in `dir` or else in that file's folder."""
    from selfcorrect.operator import operation

    return operation.operate(goals, dir, _anchored(settings), on_event, decider)


def resume(
    run: str | None = None,
    dir: Location = ".",
    *,
    on_event: Emit = ignore,
    decider: Decider | None = None,
    **settings: Any,
) -> Result:
    """Go on with a run, by default the latest. Settings that are given replace those that it was started with."""
    return Caller(settings, on_event, decider).resume(run, dir)


@dataclass(frozen=True)
class Caller:
    """Whoever starts a run: a function above, or a batch."""

    flags: Mapping[str, Any]
    emit: Emit
    decider: Decider | None = None
    solver: Solver | None = None

    def develop(self, prompt: Location, dir: Location | None) -> Result:
        path = Path(prompt).expanduser()
        goal = read_document(path, "prompt")
        if not goal.strip():
            raise UsageError(f"The prompt {path} is empty. Describe in it what the code should do.")
        root = project_folder(path.absolute().parent if dir is None else Path(dir), may_create=True)
        workspace = Workspace.read(root, self.flags, self.emit)
        return self._start("develop", workspace, workspace.policy(goal, path_within(root, path), new_work=True))

    def fix(self, dir: Location, goal: str | None = None) -> Result:
        if goal is not None and not goal.strip():
            raise UsageError("The goal is empty. Say what should change, or leave --goal out.")
        workspace = Workspace.read(project_folder(Path(dir)), self.flags, self.emit)
        policy = workspace.policy(goal, new_work=True) if goal else workspace.own_policy()
        return self._start("fix", workspace, policy)

    def resume(self, run: str | None, dir: Location) -> Result:
        root = project_folder(Path(dir))
        with open_store(root, create=False) as store:
            stored = store.series_of(store.find(run))[-1]
            if stored.undone:
                raise UsageError(
                    f"Run {stored.id} was undone, so it cannot go on. Start anew with `{stored.orders.command}`."
                )
            if not stored.orders.is_own:
                self.emit(
                    Notice("This run was not started by you here, so its model and sandbox options are not used.", True)
                )
            orders = replace(stored.orders, flags={**stored.orders.flags, **_anchored(self.flags)}, is_own=True)
            if orders.series:
                from selfcorrect.operator import operation

                return operation.resume(store, stored, orders, self.emit, self.decider)
            return self._continue(store, stored, orders, Workspace.read(root, orders.flags, self.emit))

    def _continue(self, store: Store, stored: StoredRun, orders: Orders, current: Workspace) -> Result:
        """Go on with a `develop` or `fix`, on the folder as it is now."""
        base, read = store.snapshots.read(stored.base), store.snapshots.read
        deliveries = [each for each in deliveries_of(store.database, stored.id) if not each.branch]
        written = [each.over(base, read(each.tree)) for each in deliveries]
        now = current.snapshot.tree
        is_unchanged, is_lost = now == (written or [base])[-1], stored.has_passed and store.has_lost_branch(stored)
        if is_lost:
            self.emit(Notice(f"The result of run {stored.id} is no longer on its branch."))
        elif stored.result and stored.has_passed and (stored.result["branch"] or is_unchanged):
            self.emit(Notice(f"Run {stored.id} has passed already. This is how it ended."))
            return Result.from_dict(stored.result)
        prompt = orders.prompt_file or ""
        if has_new_prompt := orders.new_work and prompt in now and now[prompt] != base.get(prompt):
            orders = replace(orders, goal=read_document(current.snapshot.root / prompt, "prompt"))
        if (stored.has_passed and not is_unchanged) or has_new_prompt:
            self.emit(Notice(f"The project has changed since run {stored.id}, so this is a new run."))
            policy = _policy_of(orders, current)
            orders = replace(orders, goal=policy.goal)
            correction = Correction(orders, current, policy, self.decider)
            correction.check()
            return correction.carry_out(store, store.begin(orders, now), self.solver)
        # A branch starts from the commit that the run began on, whatever is checked out now.
        changed = () if current.settings.branch else now.changes_from(base)
        edited = frozenset(path for path in changed if all(now.get(path) != tree.get(path) for tree in written))
        start = base.without(edited).with_files({path: now[path] for path in edited if path in now})
        snapshot = replace(
            current.snapshot, tree=start, written=tuple(each.over(start, read(each.tree)) for each in deliveries)
        )
        workspace = replace(current, snapshot=snapshot)
        correction = Correction(orders, workspace, _policy_of(orders, workspace), self.decider, edited=edited)
        correction.check(stored.tips)
        return correction.carry_out(store, store.reopen(stored, orders), self.solver)

    def _start(self, command: str, workspace: Workspace, policy: Policy) -> Result:
        orders = Orders(command, policy.goal, policy.prompt_file, policy.new_work, _anchored(self.flags))
        correction = Correction(orders, workspace, policy, self.decider)
        correction.check()
        with open_store(workspace.snapshot.root) as store:
            return correction.carry_out(store, store.begin(orders, workspace.snapshot.tree), self.solver)


def _policy_of(orders: Orders, workspace: Workspace) -> Policy:
    if orders.new_work:
        return workspace.policy(orders.goal, orders.prompt_file, new_work=True)
    return workspace.own_policy()


def _anchored(given: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given, with whole paths: the run may be resumed from another folder."""
    flags = decisive(given)
    for key, ending in (("model", ".gguf"), ("agent", ".toml"), ("agent_log", "")):
        if flags.get(key) and str(flags[key]).endswith(ending):
            flags[key] = str(Path(flags[key]).expanduser().resolve())
    return flags
