"""Chat models end their code with a demonstration, and copy the tests that they were shown into it."""

import re

from selfcorrect.core.outline import Outline, Statement
from selfcorrect.validator.toolchains.python import modules
from selfcorrect.validator.toolchains.python.outline import outline

_TEST = re.compile(r"test_|Test[A-Z_]")
_RUNNER = re.compile(r"\b(?:pytest|unittest)\b")


def tidy(code: str, path: str, before: str, *, imported: bool) -> str:
    """`imported` says that the checks import the file, so that it is a library rather than a script."""
    new, old = outline(code), outline(before)
    known = {name for statement in old.statements for name in statement.names}
    own = re.compile(rf"(?:^| )(?:{re.escape(modules.module_name(path))}:|:{re.escape(modules.module_name(path))}:)")
    tests = [each for each in new.statements if _is_test(each, new) and each.names[0] not in known]
    calls_tests = re.compile("|".join([_RUNNER.pattern, *(rf"\b{each.names[0]}\(" for each in tests)]))
    junk = [*tests, *(each for each in new.statements if each.kind == "import" and own.search(each.shape))]
    if not _RUNNER.search(before):
        is_loose = ("main", "other", "demo")
        junk += (
            each for each in new.statements if each.kind in is_loose and tests and calls_tests.search(new.text(each))
        )
        rest = "".join(new.text(each) for each in new.statements if each not in junk and each.kind != "import")
        runners = (each for each in new.statements if each.kind == "import" and _RUNNER.search(each.shape))
        junk += (each for each in runners if not any(name in rest for name in each.names))
    tail = _after_definitions(new, junk)
    is_library = imported and not any(each.kind in ("demo", "other") for each in old.statements)
    if any(new.text(each).startswith(">>>") for each in tail) or (
        is_library and any(each.kind == "demo" for each in tail)
    ):
        junk += (each for each in tail if each.kind != "main" and not _is_needed(each, new))
    return _without(new, junk) if junk else code


def _is_test(statement: Statement, shape: Outline) -> bool:
    return statement.is_definition and bool(_TEST.match(statement.names[0])) and "assert" in shape.text(statement)


def _after_definitions(shape: Outline, junk: list[Statement]) -> list[Statement]:
    kept = [each for each in shape.statements if each not in junk]
    last = max((index for index, each in enumerate(kept) if each.is_definition), default=len(kept))
    return kept[last + 1 :]


def _is_needed(statement: Statement, shape: Outline) -> bool:
    users = "".join(shape.text(each) for each in shape.statements if each.is_definition or each.kind == "main")
    return bool(set(statement.names) & modules.free_names(users))


def _without(shape: Outline, junk: list[Statement]) -> str:
    """Each goes with the comments and blank lines above it."""
    ends = [0, *(each.end for each in shape.statements)]
    kept = (
        "".join(shape.lines[start : each.end])
        for start, each in zip(ends, shape.statements, strict=False)
        if each not in junk
    )
    return "".join(kept).lstrip("\n")
