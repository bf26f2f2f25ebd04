"""The Python API: one function for each of `develop`, `fix`, `validate`, `operate` and `resume`.

All of them take any setting as a keyword argument, and:

- `on_event`, which is called with each event as it happens.
- `cancel`, an event that another thread may set. The call then cleans up, and returns the status `interrupted`.

Those that write code also take `decider`, which answers the questions that a run may ask the user.
They raise `UsageError` for bad input, and `EnvironmentFailure` if the model or the sandbox cannot be used.

Each function imports its implementation when it is called, so that one command does not load the code of the others.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar, Unpack

from selfcorrect.config.keywords import DevelopSettingsDict, SettingsDict
from selfcorrect.config.schema import MergeMethod
from selfcorrect.core.diagnostics import log_event
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Event, Progress, Started, Step, Streamed, ignore_event
from selfcorrect.core.interaction import Decider
from selfcorrect.core.result import Result
from selfcorrect.project.reader import StrPath, resolve_project_root
from selfcorrect.store.runs import open_store
from selfcorrect.workflows.operator.result import OperatorResult
from selfcorrect_sandboxes.cancellation import Cancelled, cancel_scope, raise_if_cancelled

ResultT = TypeVar("ResultT", bound=Result)


def develop(
    prompt: StrPath,
    dir: StrPath | None = None,
    *,
    on_event: Emit = ignore_event,
    cancel: threading.Event | None = None,
    decider: Decider | None = None,
    **settings: Unpack[DevelopSettingsDict],
) -> Result:
    """Build what the file `prompt` asks for, in `dir` or else in the prompt's folder."""

    def work(emit: Emit) -> Result:
        with _preloading_litellm(settings):
            from selfcorrect.runs.launcher import RunLauncher

            launcher = RunLauncher(settings, emit, decider)
            return launcher.start(launcher.build_develop_run(prompt, dir))

    return _call(work, on_event, cancel, Result)


def fix(
    dir: StrPath = ".",
    goal: str | None = None,
    *,
    goal_file: StrPath | None = None,
    on_event: Emit = ignore_event,
    cancel: threading.Event | None = None,
    decider: Decider | None = None,
    **settings: Unpack[SettingsDict],
) -> Result:
    """Make the checks in `dir` pass, and reach `goal`, or the goal in `goal_file`, if there is one."""

    def work(emit: Emit) -> Result:
        with _preloading_litellm(settings):
            from selfcorrect.runs.launcher import RunLauncher

            launcher = RunLauncher(settings, emit, decider)
            return launcher.start(launcher.build_fix_run(dir, goal, goal_file))

    return _call(work, on_event, cancel, Result)


def validate(
    dir: StrPath = ".",
    *,
    changes: bool = False,
    staged: bool = False,
    base: str | None = None,
    head: str | None = None,
    repo: str | None = None,
    pr: int | None = None,
    comment: bool = False,
    merge: bool = False,
    merge_method: MergeMethod | None = None,
    merge_wait: float | str | None = None,
    github_url: str | None = None,
    git_url: str | None = None,
    allow_test_changes: bool = False,
    on_event: Emit = ignore_event,
    cancel: threading.Event | None = None,
    **settings: Unpack[SettingsDict],
) -> Result:
    """Validate `dir` as it is, the merge of `head` (default HEAD) onto `base`, or pull request `pr` of `repo`.

    With `changes`, the working tree is judged against HEAD or `base`, and with `staged`, the index is.
    No model is used, and nothing is written except what `comment` and `merge` ask for on GitHub.
    """
    from selfcorrect.runs import validation

    github = {"merge_method": merge_method, "merge_wait": merge_wait, "github_url": github_url, "git_url": git_url}
    github_flags = {key: value for key, value in github.items() if value is not None}
    is_pull_request = repo is not None or pr is not None or comment or merge or github_flags

    def work(emit: Emit) -> Result:
        if changes or staged:
            if is_pull_request or head is not None:
                raise UsageError("--changes and --staged judge this checkout. Leave out --head and the GitHub flags.")
            from selfcorrect.runs.changes import validate_uncommitted

            return validate_uncommitted(
                Path(dir), settings, emit, base=base, staged=staged, allow_test_changes=allow_test_changes
            )
        if not is_pull_request:
            return validation.validate_local(
                Path(dir), settings, emit, base=base, head=head, allow_test_changes=allow_test_changes
            )
        if repo is None or pr is None or pr < 1:
            raise UsageError("Name the pull request with both --repo OWNER/NAME and --pr NUMBER.")
        if base is not None or head is not None or Path(dir) != Path():
            raise UsageError("A pull request has its own files, base and head. Leave out DIR, --base and --head.")
        from selfcorrect.gate.pull_request import validate_pull_request  # httpx is slow to import

        flags = {**github_flags, "repo": repo, "merge": merge, "allow_test_changes": allow_test_changes}
        return validate_pull_request(pr, flags, settings, validation.make_merge_validator, emit, comment=comment)

    return _call(work, on_event, cancel, Result)


def operate(
    goals: StrPath,
    dir: StrPath | None = None,
    *,
    on_event: Emit = ignore_event,
    cancel: threading.Event | None = None,
    decider: Decider | None = None,
    **settings: Unpack[SettingsDict],
) -> OperatorResult:
    """Have a coding agent reach each goal in the file `goals`, in `dir` or else in that file's folder."""
    from selfcorrect.runs.launcher import with_absolute_paths
    from selfcorrect.workflows.operator.runner import start_operator

    def work(emit: Emit) -> OperatorResult:
        return start_operator(goals, dir, with_absolute_paths(settings), emit, decider)

    return _call(work, on_event, cancel, OperatorResult)


def resume(
    run: str | None = None,
    dir: StrPath = ".",
    *,
    on_event: Emit = ignore_event,
    cancel: threading.Event | None = None,
    decider: Decider | None = None,
    **settings: Unpack[SettingsDict],
) -> Result:
    """Continue a run, by default the latest. Settings that are given replace those that it was started with."""
    from selfcorrect.runs.launcher import RunLauncher

    def work(emit: Emit) -> Result:
        launcher = RunLauncher(settings, emit, decider)
        with open_store(resolve_project_root(Path(dir)), create=False) as store:
            stored, request = launcher.find_run_to_resume(store, run)
            if not request.series:
                return launcher.resume(store, stored, request)
            from selfcorrect.workflows.operator.runner import resume_operator

            return resume_operator(store, stored, request, emit, decider)

    return _call(work, on_event, cancel, Result)


@contextmanager
def _preloading_litellm(flags: Mapping[str, object]) -> Iterator[None]:
    """Start litellm's slow import before that of the engine. A project's settings cannot name a model."""
    from selfcorrect.config.load import NO_PROJECT, load_settings
    from selfcorrect.llm import litellm_scope, preload_litellm

    with litellm_scope():
        with suppress(UsageError):  # the run reports it
            preload_litellm(load_settings(NO_PROJECT, flags))
        yield


def _call(
    work: Callable[[Emit], ResultT], on_event: Emit, cancel: threading.Event | None, result_type: type[ResultT]
) -> ResultT:
    """Do `work` until it ends or is cancelled, and write its events to the diagnostic log."""
    if cancel is not None and not isinstance(cancel, threading.Event):
        raise UsageError("`cancel` must be a threading.Event. Set it to stop the call.")
    run_id = None

    def emit(event: Event) -> None:
        nonlocal run_id
        if isinstance(event, Started):
            run_id = event.run
        # Only these come before or during a wait. Another may come while the result is being written.
        if cancel and cancel.is_set() and isinstance(event, Step | Progress | Streamed):
            raise Cancelled
        log_event(event)
        on_event(event)

    try:
        with cancel_scope(cancel):
            raise_if_cancelled()
            result = work(emit)
    except Cancelled:
        result = result_type(status="interrupted", message="Cancelled.", run=run_id)
    log_event(result)
    return result
