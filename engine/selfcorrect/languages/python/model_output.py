"""Making a model's tests fit to judge by.

Small models put the solution in the test file, forget imports, write bare asserts and write tests that check nothing.

Chat models end their code with a demonstration, and copy the tests that they were shown into it.
"""

import ast
import copy
import re
from collections.abc import Collection, Iterator

from selfcorrect.core.outline import Outline, Statement
from selfcorrect.core.tree import Tree
from selfcorrect.languages.python import modules
from selfcorrect.languages.python.outline import DefinitionNode, bound_name, parse_outline
from selfcorrect.languages.python.syntax import parse

_TEST = re.compile(r"test_|Test[A-Z_]")
_RUNNER = re.compile(r"\b(?:pytest|unittest)\b")


def clean_model_code(code: str, path: str, before: str, *, imported: bool) -> str:
    """`imported` says that the checks import the file, so that it is a library rather than a script."""
    new, old = parse_outline(code), parse_outline(before)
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


_MAX_TESTS = 12
_RUNS_A_PROGRAM = frozenset({"subprocess", "runpy", "importlib"})


def clean_model_tests(code: str, tree: Tree, subjects: Collection[str]) -> str | None:
    shape = parse_outline(code)
    whole = [parse(shape.text(statement)) for statement in shape.statements if statement.kind != "main"]
    body = [node for module in whole if module for node in copy.deepcopy(module).body]
    homes = [modules.module_name(path) for path in subjects if modules.is_importable(path)]
    imports = [
        node for node in body if isinstance(node, ast.Import | ast.ImportFrom) and _can_import(node, tree, homes)
    ]
    support = [node for node in body if _is_support(node, imports)]
    tests = _distinct(test for node in body for test in _as_tests(node))
    if not homes or not tests:
        return None
    unbound = modules.undefined_names(_text([*imports, *support, *tests]))
    imports += [node for name in sorted(unbound) for node in _import_for(name, tree, subjects, homes)]
    handles = {bound_name(alias) for node in imports for alias in node.names if _is_subject(node, alias, homes)}
    for node in support:
        handles |= {getattr(node, "name", ""), *_names(node, ast.Store)} if _names(node) & handles else set()
    tests = [test for test in tests if _checks_something(test) and _names(test) & handles][:_MAX_TESTS]
    used = {name for node in (*support, *tests) for name in _names(node)}
    imports = [node for node in imports if used.intersection(map(bound_name, node.names))]
    return _text([*imports, *support, *tests]) if tests else None


def _text(body: list[ast.stmt]) -> str:
    pieces = (("\n\n" if isinstance(node, DefinitionNode) else "") + ast.unparse(node) + "\n" for node in body)
    return "".join(pieces).lstrip("\n")


def _can_import(node: ast.Import | ast.ImportFrom, tree: Tree, homes: list[str]) -> bool:
    """An invented module goes, and the names taken from it are then looked for in the right one."""
    if isinstance(node, ast.ImportFrom) and (node.level or node.names[0].name == "*"):
        return False
    wanted = [node.module or ""] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
    tops = {*modules.STDLIB_MODULES, "pytest", *(home.partition(".")[0] for home in homes)}
    return all(module.partition(".")[0] in tops or modules.is_local(tree, module) for module in wanted)


def _is_subject(node: ast.Import | ast.ImportFrom, alias: ast.alias, homes: list[str]) -> bool:
    top = (getattr(node, "module", None) or alias.name).partition(".")[0]
    is_project = top not in {*modules.STDLIB_MODULES, "pytest"} or any(home.partition(".")[0] == top for home in homes)
    return is_project or top in _RUNS_A_PROGRAM


def _is_support(node: ast.stmt, imports: list[ast.Import | ast.ImportFrom]) -> bool:
    """Fixtures, constants and helpers that use something imported. Any other definition is the solution itself."""
    imported = {bound_name(alias) for each in imports for alias in each.names}
    if isinstance(node, ast.Assign):
        return not _names(node, ast.Store) & imported and not any(
            isinstance(part, ast.Lambda) for part in ast.walk(node)
        )
    if not isinstance(node, ast.FunctionDef) or node.name.startswith("test") or node.name in imported:
        return False
    is_fixture = any("fixture" in ast.unparse(decorator) for decorator in node.decorator_list)
    return is_fixture or node.name.startswith(("_", "run_")) or bool(_names(node) & _RUNS_A_PROGRAM)


def _as_tests(node: ast.stmt) -> Iterator[DefinitionNode]:
    """A test for each independent assertion, so that one wrong claim does not take the others with it."""
    if isinstance(node, ast.Assert):
        yield _test("test_example", node)
    elif isinstance(node, ast.FunctionDef) and node.name.startswith("test"):
        steps = node.body[ast.get_docstring(node) is not None :]
        plain = not node.decorator_list and not node.args.args
        if plain and len(steps) > 1 and all(isinstance(step, ast.Assert) for step in steps):
            yield from (_test(node.name, step) for step in steps)
        elif not any(re.search("skip|xfail", ast.unparse(decorator)) for decorator in node.decorator_list):
            yield node
    elif isinstance(node, ast.ClassDef) and (node.name.startswith("Test") or "TestCase" in ast.unparse(node)):
        yield node


def _test(name: str, step: ast.stmt) -> ast.FunctionDef:
    function = ast.parse(f"def {name}(): pass").body[0]
    assert isinstance(function, ast.FunctionDef)
    function.body = [step]
    return function


def _distinct(tests: Iterator[DefinitionNode]) -> list[DefinitionNode]:
    by_body = {"".join(map(ast.dump, (*test.decorator_list, *test.body))): test for test in tests}
    taken: set[str] = set()
    for test in by_body.values():
        names = (test.name if number == 1 else f"{test.name}_{number}" for number in range(1, len(taken) + 2))
        test.name = next(name for name in names if name not in taken)
        taken.add(test.name)
    return list(by_body.values())


def _import_for(
    name: str, tree: Tree, subjects: Collection[str], homes: list[str]
) -> list[ast.Import | ast.ImportFrom]:
    if name == "pytest" or name in homes or name in modules.STDLIB_MODULES:
        return [ast.Import([ast.alias(name)])]
    defining = [modules.module_name(path) for path in subjects if name in modules.top_level_names(tree.text(path))]
    return [ast.ImportFrom((defining or homes)[0], [ast.alias(name)], 0)]


def _checks_something(test: DefinitionNode) -> bool:
    def is_check(node: ast.AST) -> bool:
        if isinstance(node, ast.Assert):
            return bool(_names(node.test))
        return isinstance(node, ast.Attribute) and node.attr.startswith(("assert", "raises"))

    return any(map(is_check, ast.walk(test)))


def _names(node: ast.AST, context: type[ast.expr_context] = ast.Load) -> set[str]:
    used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, context)}
    return used | {part.arg for part in ast.walk(node) if isinstance(part, ast.arg) and context is ast.Load}
