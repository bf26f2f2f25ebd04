"""Finds the signature and docstring that a goal gives for a function, so that a reply can be made to start with them.

Such a reply has the right signature, and the description just above its code. The server reads that text once, where
a small model would copy it out in every draft.
"""

from selfcorrect.authors.base import Task
from selfcorrect.core.outline import Outline, Statement
from selfcorrect.parsers.code_blocks import split_fenced_blocks
from selfcorrect.parsers.request import parse_request


def find_stub(task: Task, path: str) -> str:
    """Return the goal's code for the new file `path`, up to the body of the one function that it leaves open."""
    if path in task.contract.base or len(task.contract.policy.planned_files) > 1:
        return ""
    language, required = task.language.for_path(path), parse_request(task.goal).required_names
    for block in split_fenced_blocks(task.goal)[1]:
        outline = language.outline(block)
        if "```" not in block and (stub := _find_open_function(outline)) and set(stub.names) & set(required):
            return "".join(outline.lines[: stub.body]).strip("\n").rstrip()
    return ""


def _find_open_function(outline: Outline) -> Statement | None:
    """Return the last statement if it is a function with only a docstring, and all before it is complete."""
    if not outline.statements or any(each.broken for each in outline.statements):
        return None
    *before, last = outline.statements
    is_ready = all(each.kind in ("import", "assignment", "function", "class") and not each.is_stub for each in before)
    has_docstring = last.doc < last.body
    return last if is_ready and last.kind == "function" and last.is_stub and has_docstring else None
