"""`validate`: a folder, a merge or a pull request, judged as it is."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from selfcorrect import gate
from selfcorrect.config.load import CommittedProject, load_settings
from selfcorrect.config.schema import Settings
from selfcorrect.core.budget import RunHalted
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Step, ignore_event
from selfcorrect.core.redaction import Redactor
from selfcorrect.core.result import Result
from selfcorrect.core.tree import Tree
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.project.host_inputs import read_host_inputs
from selfcorrect.project.reader import ProjectSnapshot, StrPath, resolve_project_root
from selfcorrect.runs.project import LoadedProject
from selfcorrect.validator.contract import ValidationPolicy
from selfcorrect.validator.validate import prepare

_GITHUB_FLAGS = ("github_url", "git_url", "merge_method", "merge_wait")


def validate(
    dir: StrPath = ".",
    *,
    base: str | None = None,
    head: str | None = None,
    repo: str | None = None,
    pr: int | None = None,
    comment: bool = False,
    merge: bool = False,
    allow_test_changes: bool = False,
    on_event: Emit = ignore_event,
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
        from selfcorrect.gate.pull_request import validate_pull_request  # httpx is slow to import

        table = {**github, "repo": repo, "merge": merge, "allow_test_changes": allow_test_changes}
        return validate_pull_request(pr, table, settings, make_merge_validator, on_event, comment=comment)
    root = resolve_project_root(Path(dir))
    if base is None:
        if head is not None or allow_test_changes:
            raise UsageError(
                "--head and --allow-test-changes are for a branch. Name what it merges into with --base REF."
            )
        return validate_folder(LoadedProject.load(root, settings, on_event))
    merged = gate.merge_refs(root, base, "HEAD" if head is None else head)
    if isinstance(merged, gate.MergeConflict):
        return merged.result
    return validate_merge_in_sandbox(
        merged, _load_committed_project(root, merged.before.tree, base, settings, on_event), allow_test_changes
    )


def load_base_project(root: Path, tree: Tree, name: str, flags: Mapping[str, object], emit: Emit) -> LoadedProject:
    """The workspace for a commit on GitHub. `root` is only a mirror, so --include reads from the current folder.

    An `include` in the user's settings was not written with this folder in mind, and brings nothing.
    """
    workspace = _load_committed_project(root, tree, name, flags, emit)
    folder = Path.cwd() if flags.get("include") else None
    return replace(workspace, host=read_host_inputs(folder, tree, workspace.settings, emit))


def _load_committed_project(
    root: Path, tree: Tree, name: str, flags: Mapping[str, object], emit: Emit
) -> LoadedProject:
    """A branch is judged by the settings of its base."""
    return LoadedProject(
        ProjectSnapshot(root, tree), load_settings(CommittedProject(tree, f"the base {name}"), flags), emit
    )


def validate_folder(workspace: LoadedProject) -> Result:
    def run(policy: ValidationPolicy, sandboxes: SandboxManager) -> Result:
        workspace.emit(Step("Running the checks"))
        return Result.from_verdict(prepare(workspace.snapshot.tree, policy, sandboxes).baseline)

    return _run_with_sandboxes(workspace, run)


def validate_merge_in_sandbox(
    merge: gate.Merge, base: LoadedProject, allow_test_changes: bool, request: str = ""
) -> Result:
    judge = partial(gate.validate_merge, merge, emit=base.emit, allow_test_changes=allow_test_changes, request=request)
    return _run_with_sandboxes(base, judge)


def make_merge_validator(
    root: Path, settings: Settings, flags: Mapping[str, object], emit: Emit
) -> gate.MergeValidator:
    """`settings` are the user's own, which say what sandbox a stranger's code gets."""
    flags = {**flags, "sandbox": settings.sandbox}

    def judge(merge: gate.Merge) -> Result:
        base = load_base_project(root, merge.before.tree, merge.base[:12], flags, emit)
        return validate_merge_in_sandbox(merge, base, settings.jules.allow_test_changes, settings.jules.prompt)

    return judge


def _run_with_sandboxes(workspace: LoadedProject, run: Callable[[ValidationPolicy, SandboxManager], Result]) -> Result:
    policy = workspace.build_default_policy()
    with workspace.open_sandboxes() as sandboxes:
        try:
            result = run(policy, sandboxes)
        except RunHalted as halt:
            result = Result(status=halt.status, message=str(halt))
        return Redactor().redact_data(replace(result, sandbox=sandboxes.backend.kind))
