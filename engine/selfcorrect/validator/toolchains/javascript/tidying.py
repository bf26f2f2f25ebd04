"""Chat models end their code with a demonstration, and copy the tests that they were shown into it."""

import posixpath
import re

from selfcorrect.core.outline import Outline, Statement
from selfcorrect.validator.toolchains.javascript.bindings import bindings_in
from selfcorrect.validator.toolchains.javascript.exporting import keep_exports
from selfcorrect.validator.toolchains.javascript.modules import import_name
from selfcorrect.validator.toolchains.javascript.outline import outline
from selfcorrect.validator.toolchains.javascript.statements import TEST

_FOR_TESTS = re.compile(r"node:test|vitest|@jest/globals|(?:node:)?assert(?:/strict)?")
_RUNS_TESTS = re.compile(r"(?:describe|test|it)(?:\.\w+)*\(")


def tidy(code: str, path: str, before: str, *, imported: bool) -> str:
    """`imported` says that the checks import the file, so that it is a library rather than a script."""
    new, old = outline(code), outline(before)
    own = {name for each in (*old.statements, *new.statements) if each.kind == "function" for name in each.names}
    junk = [
        each
        for each in new.statements
        if (each.role == TEST or _RUNS_TESTS.match(new.text(each))) and not own & {"test", "it", "describe"}
    ]
    if imported and not any(each.kind in ("demo", "other") for each in old.statements):
        junk += _demonstration(new, junk)
    rest = "".join(new.text(each) for each in new.statements if each not in junk and each.kind != "import")
    used = set(re.findall(r"[\w$]+", rest))
    for statement in (each for each in new.statements if each.kind == "import"):
        module = next((binding.module for binding in bindings_in(new.text(statement))), "")
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), module))
        is_itself = module.startswith(".") and target in (path, import_name(path))
        if is_itself or (junk and _FOR_TESTS.fullmatch(module) and not used & set(statement.names)):
            junk.append(statement)
    kept = _without(new, junk) if junk else code
    return keep_exports(kept, before) if kept.strip() else kept


def _demonstration(shape: Outline, junk: list[Statement]) -> list[Statement]:
    """What follows the last definition, if it prints, and as far as nothing that stays needs it."""
    kept = [each for each in shape.statements if each not in junk]
    last = max((index for index, each in enumerate(kept) if each.is_definition), default=len(kept))
    tail = [each for each in kept[last + 1 :] if each.kind != "main" and not _exports(shape.text(each))]
    if not any(each.kind == "demo" for each in tail):
        return []
    needed = set(re.findall(r"[\w$]+", "".join(shape.text(each) for each in kept if each not in tail)))
    return [each for each in tail if not needed & set(each.names)]


def _exports(text: str) -> bool:
    return bool(re.search(r"\bexports?\b", text))


def _without(shape: Outline, junk: list[Statement]) -> str:
    """Each goes with the comments and blank lines above it."""
    ends = [0, *(each.end for each in shape.statements)]
    spans = zip(ends, shape.statements, strict=False)
    return "".join("".join(shape.lines[start : each.end]) for start, each in spans if each not in junk).lstrip("\n")
