"""The tree that a model with tools works on, and the rules for what it may see and change there."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from selfcorrect.authors.base import Task
from selfcorrect.authors.stepwise.paths import resolve_path
from selfcorrect.authors.stepwise.reply_parser import InvalidReply
from selfcorrect.core.tree import Tree, cache_per_tree, parent_folders
from selfcorrect.project.credentials import is_hidden_from_models
from selfcorrect.project.masking import writes_mask
from selfcorrect.validator.guards import find_guard_violations
from selfcorrect_prompts import render

_FROZEN_ADVICE = "That is part of the checks, so this change was not made. If a check is wrong, call give_up."


@dataclass
class Workspace:
    """The model's own tree. Holdout tests, private files and included files were never part of it."""

    task: Task
    tree: Tree
    attempt: int = 0
    """The number of the attempt that this tree will be. 0 while the model only looks around, and may change nothing."""
    approved: Tree = field(init=False)
    """The last tree that the user allowed to run."""

    def __post_init__(self) -> None:
        self.approved = self.tree

    @property
    def visible(self) -> Tree:
        """The tree without its committed credential files."""
        hidden = _hidden_paths(self.task.contract.base)
        return self.tree.without(hidden) if hidden else self.tree

    @property
    def is_untouched(self) -> bool:
        """Whether this is the first attempt, and it has changed nothing yet."""
        return self.attempt == 1 and self.tree.digest == self.task.contract.base.digest

    def request_run(self, command: str = "") -> str | None:
        """Return None if `command`, or else the checks, may run on the tree. Otherwise return the refusal."""
        if not command and self.tree.digest == self.approved.digest:
            return None
        refusal = self.task.review_run(self.attempt, self.approved, self.tree, command)
        if not refusal:
            self.approved = self.tree
        return refusal

    def find_refusals(self, changed: Tree) -> dict[str, str]:
        """Return the files in which `changed` may not differ from the tree, each with the reason."""
        contract = self.task.contract
        paths = changed.changes_from(self.tree)
        refusals = {path: reason for path in paths if (reason := self._refuse_path(path, changed))}
        # Only the guards know a new test, or the runner's section of a settings file.
        undecided = set(paths) - refusals.keys() - contract.editable_tests
        if contract.test_edits:  # a source file may hold tests too, and the validator judges an edit to those
            undecided = {path for path in undecided if path in contract.frozen_files or path not in contract.base}
        for violation in find_guard_violations(changed, contract) if undecided else ():
            if violation.kind == "frozen-file" and violation.path in undecided:
                refusals[violation.path] = f"{violation.reason} {_FROZEN_ADVICE}"
        return refusals

    def refuse_frozen(self, path: str) -> str | None:
        """Return why a file that is frozen whole may not be changed, or None if it is not."""
        contract = self.task.contract
        if contract.may_edit(path):
            return None
        advice = "Change the code that it tests. Only if it contradicts the request, call give_up."
        return f"{path} is frozen: it is part of the checks. {contract.test_edit_rule} {advice}"

    def _refuse_path(self, path: str, changed: Tree) -> str | None:
        if frozen := self.refuse_frozen(path):
            return frozen
        is_hidden = path in _hidden_paths(self.task.contract.base)
        if is_hidden or (path in changed and (changed[path].link or is_hidden_from_models(path, changed[path].data))):
            return render("refusals", reason="reserved", path=path)
        if writes_mask(self.tree.text(path), changed.text(path), self.task.goal):
            return render("refusals", reason="mask", path=path)
        if path in self.tree:
            return None
        try:
            resolve_path(path, self.task, Tree())  # with no files, it only checks the path and corrects nothing
        except InvalidReply as error:
            return str(error)
        clash = next(_clashing_paths(path, changed), None)
        return clash and f"`{path}` cannot be created beside `{clash}`. Choose another name."


@cache_per_tree
def _hidden_paths(tree: Tree) -> Collection[str]:
    return frozenset(path for path, file in tree.items() if is_hidden_from_models(path, file.data))


def _clashing_paths(path: str, tree: Tree) -> Iterator[str]:
    """Yield a file in place of one of the path's folders, a folder of its name, or a name that differs only in case."""
    yield from (folder for folder in parent_folders(path) if folder in tree)
    yield from (f"{other}/" for other in tree.folders if other.lower() == path.lower())
    yield from (other for other in tree if other != path and other.lower() == path.lower())
