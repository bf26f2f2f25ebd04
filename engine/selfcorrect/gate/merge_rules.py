"""What a merge changes that no check can see."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from selfcorrect.config.load import PROJECT_FILE, CommittedProject, load_project_settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import truncate
from selfcorrect.core.verdict import Violation, format_paths
from selfcorrect.gate.merge import Merge
from selfcorrect.validator.contract import ValidationPolicy
from selfcorrect.validator.gaps.detection import filter_project_sources


def find_settings_changes(merge: Merge) -> Iterator[Violation]:
    """The base's settings hold for this run, but the merge's would hold for every later one."""
    with suppress(UsageError):  # `broken_settings` speaks of that
        was, now = load_project_settings(CommittedProject(merge.before.tree, "the base")), _merged_settings(merge)
        if keys := sorted(key for key in {*was, *now} if was.get(key) != now.get(key)):
            reason = f"The branch changes the selfcorrect settings ({', '.join(keys)}). The base's were used."
            yield Violation("changed-settings", reason, _settings_file(merge))


def find_broken_settings(merge: Merge) -> Iterator[Violation]:
    """Once they were on the base, no branch could be judged, not even the one that mends them."""
    try:
        _merged_settings(merge)
    except UsageError as error:
        yield Violation("broken-settings", str(error), _settings_file(merge))


def find_external_changes(merge: Merge) -> Iterator[Violation]:
    before, after = merge.before.external, merge.after.external
    for path in sorted(path for path in {*before, *after} if before.get(path) != after.get(path)):
        reason = f"{path} is a submodule or an LFS file, so its change cannot be judged: validate a checkout instead."
        yield Violation("unjudged-change", reason, path)


def find_withheld_changes(merge: Merge, policy: ValidationPolicy) -> Iterator[str]:
    """The gap that is left by changes to source files which the sandbox does not get."""
    before, after = merge.before.secret_ids, merge.after.secret_ids
    changed = sorted(path for path in {*before, *after} if before.get(path) != after.get(path))
    # A file that no longer holds a key is judged as any other.
    if paths := filter_project_sources(
        merge.after.tree, policy, [path for path in changed if path not in merge.after.tree]
    ):
        yield (
            f"The change to {format_paths(paths)} was not judged: a file that holds a private key is kept out of the "
            "sandbox. Move the key to a file of its own, or list the path in `exclude`."
        )


def describe_unchecked_files(merge: Merge) -> Iterator[str]:
    if merge.after.tree == merge.before.tree:
        yield "The merge changes no file that the checks see."
    if merge.after.external:
        yield f"The checks ran without the content of these submodules and LFS files: {_join_paths(merge.after.external)}"
    if merge.after.secrets:
        yield f"Kept from the sandbox, as private: {_join_paths(merge.after.secrets)}"


def _merged_settings(merge: Merge) -> Mapping[str, object]:
    return load_project_settings(CommittedProject(merge.after.tree, "the merge"))


def _settings_file(merge: Merge) -> str:
    return PROJECT_FILE if PROJECT_FILE in merge.before.tree or PROJECT_FILE in merge.after.tree else "pyproject.toml"


def _join_paths(paths: Iterable[str]) -> str:
    return truncate(", ".join(paths), 300)
