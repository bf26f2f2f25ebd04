"""Reversible masks that replace secrets in what a model or an agent is shown."""

import re

from selfcorrect.core.redaction import mask_secrets
from selfcorrect.core.secrets import find_secrets, known_secrets
from selfcorrect.core.tree import Tree
from selfcorrect.project.credentials import is_credential_file, is_hidden_from_models

_MASK = re.compile(r"\[redacted-\d+\]")
# A model may not copy a mask exactly.
_MASK_LOOKALIKE = re.compile(r"redacted[-_]\d+", re.I)
_REDACTED = re.compile("redacted", re.I)


class SecretMasks:
    """Gives each secret a numbered mask, such as `[redacted-1]`, and restores the values in what comes back.

    A value is restored only if it may stand in source code: the project's code or the goal holds it already, or it
    merely looks like a secret. One from a credential file or a variable stays masked, and
    `find_file_with_mask` then reports the file.
    """

    def __init__(self, project: Tree | None = None, goal: str = "") -> None:
        self._project, self._goal = project or Tree(), goal
        self._masks: dict[str, str] = {}
        self._taken: set[str] = set()

    def mask(self, text: str) -> str:
        """Return `text` with each secret replaced by its mask."""
        self._taken.update(_MASK.findall(text))  # the user's own text may look like a mask
        return mask_secrets(text, known_secrets(), self._placeholder_for)

    def unmask(self, text: str, earlier: str = "") -> str:
        """Restore the secrets in `text` that may be written to the project.

        `earlier` is the text that `text` replaces. Any secret that it held is restored too.
        """
        used = {mask: value for value, mask in self._masks.items() if mask in text}
        values = {mask: value for mask, value in used.items() if value in earlier or self._may_be_written(value)}
        return _MASK.sub(lambda match: values.get(match[0], match[0]), text)

    def mask_files(self, tree: Tree) -> Tree:
        """Return `tree` with the secrets in its committed credential files masked."""
        for path in [path for path in tree if tree.is_text(path) and is_hidden_from_models(path, tree[path].data)]:
            text = self.mask(tree.text(path))
            if text != tree.text(path):
                tree = tree.with_text(path, text)
        return tree

    def unmask_files(self, edited: Tree, given: Tree, original: Tree) -> Tree:
        """Restore the secrets in `edited`, which is an edit of `given`, the result of `mask_files(original)`."""
        tree = edited.with_files({path: original[path] for path in given if edited.get(path) == given[path]})
        for path in filter(edited.is_text, edited.changes_from(given)):
            text = self.unmask(edited.text(path), original.text(path))
            if text != edited.text(path):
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
    """Return the first file into which the change from `before` to `after` writes a mask, if any."""
    changed = after.changes_from(before)
    return next((path for path in changed if writes_mask(before.text(path), after.text(path), goal)), None)


def writes_mask(old: str, new: str, goal: str = "") -> bool:
    """Return whether `new` gains a numbered mask, or gains the word "redacted" while it loses a secret."""
    if set(_MASK_LOOKALIKE.findall(new)) - set(_MASK_LOOKALIKE.findall(f"{old} {goal}")):
        return True
    if _REDACTED.search(goal) or len(_REDACTED.findall(new)) <= len(_REDACTED.findall(old)):
        return False
    secrets = {old[start:end] for start, end in find_secrets(old, known_secrets())}
    return any(new.count(secret) < old.count(secret) for secret in secrets)
