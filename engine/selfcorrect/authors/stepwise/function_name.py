"""Gives a drafted function the name that the goal asks for, which saves asking the model again."""

import re

from selfcorrect.authors.base import Task
from selfcorrect.core.tree import Tree
from selfcorrect.parsers.request import parse_request


def with_requested_name(task: Task, tree: Tree, path: str) -> Tree:
    """Rename the only function of the new file `path`, if the goal asks for one function and the file lacks it."""
    required = parse_request(task.goal).required_names
    if path in task.contract.base or task.contract.policy.planned_files != (path,) or len(required) != 1:
        return tree
    defined = [each for each in task.language.outline_file(tree, path).statements if each.is_definition]
    if [each.kind for each in defined] != ["function"] or required[0][0].isupper():  # a class is requested
        return tree
    old, new, text, base = defined[0].names[0], required[0], tree.text(path), task.contract.base
    call = re.compile(rf"(?<![\w.$]){re.escape(old)}(?=\()")
    # A name from the goal or the tests was meant, and `main` has a meaning of its own.
    is_meant = old == "main" or any(map(call.search, (task.goal, *map(base.text, task.language.find_test_files(base)))))
    renamed = call.sub(new, text)
    if is_meant or _has_word(text, new) or _has_word(renamed, old):
        return tree
    return tree.with_text(path, renamed)


def _has_word(text: str, word: str) -> bool:
    return bool(re.search(rf"\b{re.escape(word)}\b", text))
