"""The Python surface. Each function is one command."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from selfcorrect.core.config import load_settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Notice, ignore
from selfcorrect.core.result import Result
from selfcorrect.core.steering import Decider
from selfcorrect.core.text import read_document
from selfcorrect.correction import Correction
from selfcorrect.project.locate import Location, project_folder
from selfcorrect.project.reader import Snapshot
from selfcorrect.store.orders import Orders
from selfcorrect.store.runs import open_store
from selfcorrect.validation import validate
from selfcorrect.validator import Policy
from selfcorrect.workspace import Workspace

__all__ = ["Result", "develop", "fix", "resume", "validate"]


def develop(
    prompt: Location,
    dir: Location | None = None,
    *,
    on_event: Emit = ignore,
    decider: Decider | None = None,
    **settings: Any,
) -> Result:
    """Build what the file `prompt` asks for, in `dir` or else in the prompt's folder."""
    path = Path(prompt).expanduser()
    goal = read_document(path, "prompt")
    if not goal.strip():
        raise UsageError(f"The prompt {path} is empty. Describe in it what the code should do.")
    root, real = project_folder(path.absolute().parent if dir is None else Path(dir), may_create=True), path.resolve()
    prompt_file = (real.relative_to(root) if real.is_relative_to(root) else real).as_posix()
    workspace = Workspace.read(root, settings, on_event)
    return _start("develop", workspace, workspace.policy(goal, prompt_file, new_work=True), settings, decider)


def fix(
    dir: Location = ".",
    goal: str | None = None,
    *,
    on_event: Emit = ignore,
    decider: Decider | None = None,
    **settings: Any,
) -> Result:
    """Make the checks in `dir` pass, and reach `goal` if there is one."""
    if goal is not None and not goal.strip():
        raise UsageError("The goal is empty. Say what should change, or leave --goal out.")
    workspace = Workspace.read(project_folder(Path(dir)), settings, on_event)
    policy = workspace.policy(goal, new_work=True) if goal else workspace.own_policy()
    return _start("fix", workspace, policy, settings, decider)


def resume(
    run: str | None = None,
    dir: Location = ".",
    *,
    on_event: Emit = ignore,
    decider: Decider | None = None,
    **settings: Any,
) -> Result:
    """Go on with a run, by default the latest. Settings that are given replace those that it was started with."""
    root = project_folder(Path(dir))
    with open_store(root, create=False) as store:
        stored = store.find(run)
        if stored.undone:
            raise UsageError(f"Run {stored.id} was undone, so it cannot go on. Start anew with `develop` or `fix`.")
        if stored.result and stored.result["status"] == "passed":
            on_event(Notice(f"Run {stored.id} has passed already. This is how it ended."))
            return Result.from_dict(stored.result)
        if not stored.orders.is_own:
            on_event(
                Notice("This run was not started by you here, so its model and sandbox options are not used.", True)
            )
        given = {key: value for key, value in settings.items() if value is not None}
        orders = replace(stored.orders, flags={**stored.orders.flags, **given}, is_own=True)
        written = tuple(map(store.snapshots.read, stored.deliveries))
        snapshot = Snapshot(root, store.snapshots.read(stored.base), written=written)
        workspace = Workspace(snapshot, load_settings(root, orders.flags), on_event)
        policy = workspace.policy(orders.goal, orders.prompt_file, new_work=orders.new_work)
        correction = Correction(orders, workspace, policy, decider)
        correction.check(stored.tips)
        return correction.carry_out(store, store.reopen(stored, orders))


def _start(
    command: str, workspace: Workspace, policy: Policy, flags: dict[str, Any], decider: Decider | None
) -> Result:
    if (model := flags.get("model")) and str(model).endswith(".gguf"):
        flags = {**flags, "model": str(Path(model).expanduser().resolve())}  # it may be resumed from another folder
    orders = Orders(command, policy.goal, policy.prompt_file, policy.new_work, flags)
    correction = Correction(orders, workspace, policy, decider)
    correction.check()
    with open_store(workspace.snapshot.root) as store:
        return correction.carry_out(store, store.begin(orders, workspace.snapshot.tree))
