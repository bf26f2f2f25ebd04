"""`validate`: a folder, a merge or a pull request, judged as it is."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from selfcorrect import gate
from selfcorrect.core.budget import Halt
from selfcorrect.core.config import Committed, load_settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Step, ignore
from selfcorrect.core.redaction import Redactor
from selfcorrect.core.result import Result
from selfcorrect.core.settings import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.project.host import read_host
from selfcorrect.project.locate import Location, project_folder
from selfcorrect.project.reader import Snapshot
from selfcorrect.validator import Bench, Policy, prepare
from selfcorrect.workspace import Workspace

_GITHUB_FLAGS = ("github_url", "git_url", "merge_method", "merge_wait")


def validate(
    dir: Location = ".",
    *,
    base: str | None = None,
    head: str | None = None,
    repo: str | None = None,
    pr: int | None = None,
    comment: bool = False,
    merge: bool = False,
    allow_test_changes: bool = False,
    on_event: Emit = ignore,
    **settings: Any,
) -> Result:
    """Judge `dir` as it is, the merge of `head` (HEAD) onto `base`, or pull request `pr` of `repo` on GitHub.

    No model is used, and nothing is written but what `comment` and `merge` ask for.
    """
    github = {key: value for key in _GITHUB_FLAGS if (value := settings.pop(key, None)) is not None}
    if repo is not None or pr is not None or comment or merge or github:
        if repo is None or pr is None or pr < 1:
            raise UsageError("Name the pull request with both --repo OWNER/NAME and --pr NUMBER.")
        if base is not None or head is not None or Path(dir) != Path():
            raise UsageError("A pull request has its own files, base and head. Leave out DIR, --base and --head.")
        from selfcorrect.gate.remote.single import validate_pull  # httpx is slow to import

        table = {**github, "repo": repo, "merge": merge, "allow_test_changes": allow_test_changes}
        return validate_pull(pr, table, settings, pull_request_judge, on_event, comment=comment)
    root = project_folder(Path(dir))
    if base is None:
        if head is not None or allow_test_changes:
            raise UsageError(
                "--head and --allow-test-changes are for a branch. Name what it merges into with --base REF."
            )
        return judge_as_it_is(Workspace.read(root, settings, on_event))
    merged = gate.merge(root, base, "HEAD" if head is None else head)
    if isinstance(merged, gate.Conflict):
        return merged.result
    return judge_merge(merged, _committed(root, merged.before.tree, base, settings, on_event), allow_test_changes)


def base_workspace(root: Path, tree: Tree, name: str, flags: Mapping[str, object], emit: Emit) -> Workspace:
    """The workspace for a commit on GitHub. `root` is only a mirror, so --include reads from the current folder.

    An `include` in the user's settings was not written with this folder in mind, and brings nothing.
    """
    workspace = _committed(root, tree, name, flags, emit)
    folder = Path.cwd() if flags.get("include") else None
    return replace(workspace, host=read_host(folder, tree, workspace.settings, emit))


def _committed(root: Path, tree: Tree, name: str, flags: Mapping[str, object], emit: Emit) -> Workspace:
    """A branch is judged by the settings of its base."""
    return Workspace(Snapshot(root, tree), load_settings(Committed(tree, f"the base {name}"), flags), emit)


def judge_as_it_is(workspace: Workspace) -> Result:
    def run(policy: Policy, bench: Bench) -> Result:
        workspace.emit(Step("Running the checks"))
        return Result.of(prepare(workspace.snapshot.tree, policy, bench).baseline)

    return _on_bench(workspace, run)


def judge_merge(merge: gate.Merge, base: Workspace, allow_test_changes: bool, request: str = "") -> Result:
    judge = partial(gate.judge, merge, emit=base.emit, allow_test_changes=allow_test_changes, request=request)
    return _on_bench(base, judge)


def pull_request_judge(root: Path, settings: Settings, flags: Mapping[str, object], emit: Emit) -> gate.Judge:
    """`settings` are the user's own, which say what sandbox a stranger's code gets."""
    flags = {**flags, "sandbox": settings.sandbox}

    def judge(merge: gate.Merge) -> Result:
        base = base_workspace(root, merge.before.tree, merge.base[:12], flags, emit)
        return judge_merge(merge, base, settings.jules.allow_test_changes, settings.jules.prompt)

    return judge


def _on_bench(workspace: Workspace, run: Callable[[Policy, Bench], Result]) -> Result:
    policy = workspace.own_policy()
    with workspace.bench() as bench:
        try:
            result = run(policy, bench)
        except Halt as halt:
            result = Result(status=halt.status, message=str(halt))
        return Redactor().data(replace(result, sandbox=bench.backend.kind))
