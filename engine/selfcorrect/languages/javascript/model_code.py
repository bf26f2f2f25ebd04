"""Cleans a model's code before it is spliced into a file.

Chat models end their code with a demonstration, and copy into it the tests that they were shown.
"""

import posixpath
import re

from selfcorrect.core.outline import Outline, Statement
from selfcorrect.languages.javascript.exports import preserve_exports
from selfcorrect.languages.javascript.imports import (
    parse_imports,
)
from selfcorrect.languages.javascript.modules import import_name
from selfcorrect.languages.javascript.outline import TEST_ROLE, parse_outline
from selfcorrect.languages.source_helpers import remove_statements

_TEST_MODULE = re.compile(r"node:test|vitest|@jest/globals|(?:node:)?assert(?:/strict)?")
_TEST_CALL = re.compile(r"(?:describe|test|it)(?:\.\w+)*\(")


def clean_model_code(code: str, path: str, before: str, *, imported: bool) -> str:
    """Return the code without copied tests, a closing demonstration or imports of the file itself.

    The file's exports are preserved. See `Language.clean_model_code` for the arguments.
    """
    new, old = parse_outline(code), parse_outline(before)
    functions = {
        name
        for statement in (*old.statements, *new.statements)
        if statement.kind == "function"
        for name in statement.names
    }
    unwanted = []
    if not functions & {"test", "it", "describe"}:  # otherwise these calls are to the file's own functions
        unwanted = [
            statement
            for statement in new.statements
            if statement.role == TEST_ROLE or _TEST_CALL.match(new.text(statement))
        ]
    if imported and not any(statement.kind in ("demo", "other") for statement in old.statements):
        unwanted += _find_demonstration(new, unwanted)
    remaining_code = "".join(
        new.text(statement) for statement in new.statements if statement not in unwanted and statement.kind != "import"
    )
    used = set(re.findall(r"[\w$]+", remaining_code))
    for statement in new.statements:
        if statement.kind != "import":
            continue
        module = next((binding.module for binding in parse_imports(new.text(statement))), "")
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), module))
        is_itself = module.startswith(".") and target in (path, import_name(path))
        if is_itself or (unwanted and _TEST_MODULE.fullmatch(module) and not used & set(statement.names)):
            unwanted.append(statement)
    kept = remove_statements(new, unwanted) if unwanted else code
    return preserve_exports(kept, before) if kept.strip() else kept


def _find_demonstration(outline: Outline, unwanted: list[Statement]) -> list[Statement]:
    """Return the statements after the last definition that no kept code needs, if any of them prints or asserts."""
    kept = [statement for statement in outline.statements if statement not in unwanted]
    last = max((index for index, statement in enumerate(kept) if statement.is_definition), default=len(kept))
    tail = [
        statement
        for statement in kept[last + 1 :]
        if statement.kind != "main" and not _mentions_exports(outline.text(statement))
    ]
    if not any(statement.kind == "demo" for statement in tail):
        return []
    needed = set(re.findall(r"[\w$]+", "".join(outline.text(statement) for statement in kept if statement not in tail)))
    return [statement for statement in tail if not needed & set(statement.names)]


def _mentions_exports(text: str) -> bool:
    return bool(re.search(r"\bexports?\b", text))
