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
    text = tree.text(path)
    defined = [each for each in task.language.outline_file(tree, path).statements if each.is_definition]
    if [each.kind for each in defined] != ["function"] or re.search(rf"\b{re.escape(required[0])}\b", text):
        return tree
    # A name from the goal or the project was meant, and `main` has a meaning of its own.
    name, base = defined[0].names[0], task.contract.base
    uses = re.compile(rf"(?<![\w.$]){re.escape(name)}(?=\()")
    if name == "main" or any(map(uses.search, (task.goal, *map(base.text, task.language.find_test_files(base))))):
        return tree
    return tree.with_text(path, uses.sub(required[0], text))
