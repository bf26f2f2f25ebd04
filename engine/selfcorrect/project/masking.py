"""Masks that can be taken off again: what a model or an agent is shown in place of a secret."""

import re

from selfcorrect.core.redaction import mask_secrets
from selfcorrect.core.secrets import find_secrets, known_secrets
from selfcorrect.core.tree import Tree
from selfcorrect.project.credentials import is_credential_file, is_hidden_from_models

_MASK = re.compile(r"\[redacted-\d+\]")
# A model may copy a mask carelessly.
_LIKE_A_MASK = re.compile(r"redacted[-_]\d+", re.I)
_REDACTED = re.compile("redacted", re.I)


class SecretMasks:
    """Gives each secret a numbered mask, such as `[redacted-1]`, and restores the values in what comes back.

    A value is restored only if it may stand in source code: the project's code or the goal holds it already, or it
    merely looks like a secret. One from a credential file or a variable stays masked, so `masked_file` refuses it.
    """

    def __init__(self, project: Tree | None = None, goal: str = "") -> None:
        self._project, self._goal = project or Tree(), goal
        self._masks: dict[str, str] = {}
        self._taken: set[str] = set()

    def mask(self, text: str) -> str:
        self._taken.update(_MASK.findall(text))  # the user's own text may look like a mask
        return mask_secrets(text, known_secrets(), self._placeholder_for)

    def unmask(self, text: str, earlier: str = "") -> str:
        """`earlier` is what `text` replaces, whose own secrets may stay."""
        used = {mask: value for value, mask in self._masks.items() if mask in text}
        values = {mask: value for mask, value in used.items() if value in earlier or self._may_be_written(value)}
        return _MASK.sub(lambda found: values.get(found[0], found[0]), text)

    def mask_files(self, tree: Tree) -> Tree:
        """The tree with the secrets in its committed credential files masked."""
        for path in [path for path in tree if tree.is_text(path) and is_hidden_from_models(path, tree[path].data)]:
            if (text := self.mask(tree.text(path))) != tree.text(path):
                tree = tree.with_text(path, text)
        return tree

    def unmask_files(self, edited: Tree, given: Tree, original: Tree) -> Tree:
        """Undo the masks in `edited`, which was made from `given`, the result of `hide_files(original)`."""
        tree = edited.with_files({path: original[path] for path in given if edited.get(path) == given[path]})
        for path in filter(edited.is_text, edited.changes_from(given)):
            if (text := self.unmask(edited.text(path), original.text(path))) != edited.text(path):
                tree = tree.with_text(path, text)
        return tree

    def _placeholder_for(self, value: str) -> str:
        if value not in self._masks:
            names = (f"[redacted-{number}]" for number in range(1, len(self._taken) + 2))
            self._masks[value] = next(name for name in names if name not in self._taken)
            self._taken.add(self._masks[value])
        return self._masks[value]

    def _may_be_written(self, value: str) -> bool:
        is_known = "..." in value or any(value in secret or secret in value for secret in known_secrets())
        if not is_known or value in self._goal:
            return True
        data = value.encode(errors="surrogateescape")
        return any(
            data in file.data and not is_credential_file(path, file.data) for path, file in self._project.items()
        )


def find_file_with_mask(before: Tree, after: Tree, goal: str = "") -> str | None:
    """The first file into which a change writes a mask, if any."""
    changed = after.changes_from(before)
    return next((path for path in changed if writes_mask(before.text(path), after.text(path), goal)), None)


def writes_mask(old: str, new: str, goal: str = "") -> bool:
    """Whether `new` gains a numbered mask, or gains the word "redacted" where it loses a secret."""
    if set(_LIKE_A_MASK.findall(new)) - set(_LIKE_A_MASK.findall(f"{old} {goal}")):
        return True
    if _REDACTED.search(goal) or len(_REDACTED.findall(new)) <= len(_REDACTED.findall(old)):
        return False
    secrets = {old[start:end] for start, end in find_secrets(old, known_secrets())}
    return any(new.count(secret) < old.count(secret) for secret in secrets)
