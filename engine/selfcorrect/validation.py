"""`validate`: a folder, or a merge, judged as it is."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from selfcorrect import gate
from selfcorrect.core.budget import Halt
from selfcorrect.core.config import Committed, load_settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Step, ignore
from selfcorrect.core.result import Result
from selfcorrect.project.locate import Location, project_folder
from selfcorrect.project.reader import Snapshot
from selfcorrect.validator import prepare
from selfcorrect.workspace import Workspace


def validate(
    dir: Location = ".",
    *,
    base: str | None = None,
    head: str | None = None,
    allow_test_changes: bool = False,
    on_event: Emit = ignore,
    **settings: Any,
) -> Result:
    """Judge `dir` as it is, or the merge of `head` (HEAD) onto `base`. Nothing is written, and no model is used."""
    root = project_folder(Path(dir))
    if base is None and (head is not None or allow_test_changes):
        raise UsageError("--head and --allow-test-changes are for a branch. Name what it merges into with --base REF.")
    merge = None if base is None else gate.merge(root, base, "HEAD" if head is None else head)
    if isinstance(merge, gate.Conflict):
        return merge.result
    if merge:
        trusted = load_settings(Committed(merge.before.tree, f"the base {base}"), settings)
        workspace = Workspace(Snapshot(root, merge.before.tree), trusted, on_event)
    else:
        workspace = Workspace.read(root, settings, on_event)
    policy = workspace.own_policy()
    with workspace.bench() as bench:
        try:
            if merge:
                result = gate.judge(merge, policy, bench, on_event, allow_test_changes=allow_test_changes)
            else:
                on_event(Step("Running the checks"))
                result = Result.of(prepare(workspace.snapshot.tree, policy, bench).baseline)
        except Halt as halt:
            result = Result(status=halt.status, message=str(halt))
        return replace(result, sandbox=bench.backend.kind)
