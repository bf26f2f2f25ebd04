"""Validating uncommitted changes by the gate's rules, for `validate --changes` and the stop hook."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from selfcorrect import gate
from selfcorrect.config.load import CommittedProject, load_settings
from selfcorrect.core.events import Emit
from selfcorrect.core.result import Result
from selfcorrect.core.verdict import format_paths
from selfcorrect.project.changes import Changes, read_changes
from selfcorrect.project.reader import ProjectSnapshot, resolve_project_root
from selfcorrect.runs.project import LoadedProject
from selfcorrect.runs.validation import validate_folder, validate_merge_in_sandbox


def validate_uncommitted(
    folder: Path, flags: Mapping[str, object], emit: Emit, *, base: str | None, staged: bool, allow_test_changes: bool
) -> Result:
    """Validate the working tree, or with `staged` the index, against HEAD or the commit at which HEAD left `base`."""
    root = resolve_project_root(folder)
    changes = read_changes(root, base, staged=staged)
    options = gate.GateOptions(allow_test_changes=allow_test_changes, allow_leftovers=not staged, assess_tests=False)
    return validate_changes(root, changes, base or "HEAD", flags, emit, options)


def validate_changes(
    root: Path, changes: Changes, base_name: str, flags: Mapping[str, object], emit: Emit, options: gate.GateOptions
) -> Result:
    """Validate `changes` with the settings from before them. Messages call that earlier state `base_name`."""
    before, after = changes.before, changes.after
    is_new = not before.tree
    trusted = after if is_new else before
    settings = load_settings(CommittedProject(trusted.tree, "the new project" if is_new else base_name), flags)
    if changes.is_empty:
        return Result(status="passed", message=f"No changes from {base_name}, so no checks ran.")
    project = LoadedProject(ProjectSnapshot(root, trusted.tree, trusted.secrets), settings, emit)
    if is_new:
        result = validate_folder(project)
        return replace(result, notes=(*result.notes, "The whole project is new, so it was checked as it is."))

    result = validate_merge_in_sandbox(gate.Merge(changes.base, "", "", before, after), project, options)
    if result.passed and result.preexisting_failures and changes.unfiltered:
        doubt = (
            f"The base was checked without the git filter of {format_paths(changes.unfiltered)}, which may be why it "
            "fails. Make the failing tests pass, or list them in `exclude`."
        )
        return replace(result, status="unverified", message=f"{result.message} {doubt}")
    return result
