"""The commands that write code, as functions. The operator is imported only by those who use it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from selfcorrect.config.documents import read_document
from selfcorrect.config.schema import normalize_flags
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Notice, ignore_event
from selfcorrect.core.interaction import Decider
from selfcorrect.core.result import Result
from selfcorrect.project.reader import StrPath, resolve_project_root
from selfcorrect.runs.project import LoadedProject, relative_to_root
from selfcorrect.runs.run import Run, Solver
from selfcorrect.store.records import read_deliveries
from selfcorrect.store.request import RunRequest
from selfcorrect.store.runs import RunStore, StoredRun, open_store
from selfcorrect.validator.contract import ValidationPolicy
from selfcorrect.workflows.operator.result import OperatorResult


def develop(
    prompt: StrPath,
    dir: StrPath | None = None,
    *,
    on_event: Emit = ignore_event,
    decider: Decider | None = None,
    **settings: Any,
) -> Result:
    """Build what the file `prompt` asks for, in `dir` or else in the prompt's folder."""
    return RunLauncher(settings, on_event, decider).develop(prompt, dir)


def fix(
    dir: StrPath = ".",
    goal: str | None = None,
    *,
    on_event: Emit = ignore_event,
    decider: Decider | None = None,
    **settings: Any,
) -> Result:
    """Make the checks in `dir` pass, and reach `goal` if there is one."""
    return RunLauncher(settings, on_event, decider).fix(dir, goal)


def operate(
    goals: StrPath,
    dir: StrPath | None = None,
    *,
    on_event: Emit = ignore_event,
    decider: Decider | None = None,
    **settings: Any,
) -> OperatorResult:
    """Have an agent reach each goal of the file `goals`, in `dir` or else in that file's folder."""
    from selfcorrect.workflows.operator import runner

    return runner.start_operator(goals, dir, _with_absolute_paths(settings), on_event, decider)


def resume(
    run: str | None = None,
    dir: StrPath = ".",
    *,
    on_event: Emit = ignore_event,
    decider: Decider | None = None,
    **settings: Any,
) -> Result:
    """Go on with a run, by default the latest. Settings that are given replace those that it was started with."""
    return RunLauncher(settings, on_event, decider).resume(run, dir)


@dataclass(frozen=True)
class RunLauncher:
    """Whoever starts a run: a function above, or a batch."""

    flags: Mapping[str, Any]
    emit: Emit
    decider: Decider | None = None
    solver: Solver | None = None

    def develop(self, prompt: StrPath, dir: StrPath | None) -> Result:
        path = Path(prompt).expanduser()
        goal = read_document(path, "prompt")
        if not goal.strip():
            raise UsageError(f"The prompt {path} is empty. Describe in it what the code should do.")
        root = resolve_project_root(path.absolute().parent if dir is None else Path(dir), may_create=True)
        workspace = LoadedProject.load(root, self.flags, self.emit)
        return self._start(
            "develop", workspace, workspace.build_policy(goal, relative_to_root(root, path), new_work=True)
        )

    def fix(self, dir: StrPath, goal: str | None = None) -> Result:
        if goal is not None and not goal.strip():
            raise UsageError("The goal is empty. Say what should change, or leave --goal out.")
        workspace = LoadedProject.load(resolve_project_root(Path(dir)), self.flags, self.emit)
        policy = workspace.build_policy(goal, new_work=True) if goal else workspace.build_default_policy()
        return self._start("fix", workspace, policy)

    def resume(self, run: str | None, dir: StrPath) -> Result:
        root = resolve_project_root(Path(dir))
        with open_store(root, create=False) as store:
            stored = store.list_series(store.find(run))[-1]
            if stored.undone:
                raise UsageError(
                    f"Run {stored.id} was undone, so it cannot go on. Start anew with `{stored.request.command}`."
                )
            if not stored.request.is_own:
                self.emit(
                    Notice("This run was not started by you here, so its model and sandbox options are not used.", True)
                )
            orders = replace(
                stored.request, flags={**stored.request.flags, **_with_absolute_paths(self.flags)}, is_own=True
            )
            if orders.series:
                from selfcorrect.workflows.operator import runner

                return runner.resume_operator(store, stored, orders, self.emit, self.decider)
            return self._resume_run(store, stored, orders, LoadedProject.load(root, orders.flags, self.emit))

    def _resume_run(self, store: RunStore, stored: StoredRun, orders: RunRequest, current: LoadedProject) -> Result:
        """Go on with a `develop` or `fix`, on the folder as it is now."""
        base, read = store.snapshots.read(stored.base), store.snapshots.read
        deliveries = [each for each in read_deliveries(store.database, stored.id) if not each.branch]
        written = [each.apply_to(base, read(each.tree)) for each in deliveries]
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
            policy = _build_policy(orders, current)
            orders = replace(orders, goal=policy.goal)
            run = Run(orders, current, policy, self.decider)
            run.preflight()
            return run.execute(store, store.start_run(orders, now), self.solver)
        # A branch starts from the commit that the run began on, whatever is checked out now.
        changed = () if current.settings.branch else now.changes_from(base)
        edited = frozenset(path for path in changed if all(now.get(path) != tree.get(path) for tree in written))
        start = base.without(edited).with_files({path: now[path] for path in edited if path in now})
        snapshot = replace(
            current.snapshot, tree=start, own_writes=tuple(each.apply_to(start, read(each.tree)) for each in deliveries)
        )
        workspace = replace(current, snapshot=snapshot)
        run = Run(orders, workspace, _build_policy(orders, workspace), self.decider, edited=edited)
        run.preflight(stored.branch_tips)
        return run.execute(store, store.resume_run(stored, orders), self.solver)

    def _start(self, command: str, workspace: LoadedProject, policy: ValidationPolicy) -> Result:
        orders = RunRequest(
            command, policy.goal, policy.prompt_file, policy.is_new_work, _with_absolute_paths(self.flags)
        )
        run = Run(orders, workspace, policy, self.decider)
        run.preflight()
        with open_store(workspace.snapshot.root) as store:
            return run.execute(store, store.start_run(orders, workspace.snapshot.tree), self.solver)


def _build_policy(orders: RunRequest, workspace: LoadedProject) -> ValidationPolicy:
    if orders.new_work:
        return workspace.build_policy(orders.goal, orders.prompt_file, new_work=True)
    return workspace.build_default_policy()


def _with_absolute_paths(given: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given, with whole paths: the run may be resumed from another folder."""
    flags = normalize_flags(given)
    for key, ending in (("model", ".gguf"), ("agent", ".toml"), ("agent_log", "")):
        if flags.get(key) and str(flags[key]).endswith(ending):
            flags[key] = str(Path(flags[key]).expanduser().resolve())
    return flags
