"""Reads the assertion at which a pytest or unittest test failed."""

import ast
import copy
from collections.abc import Iterator
from dataclasses import dataclass

from selfcorrect.core.assertion import Assertion, ExpectedError, LiteralValue, parse_literal
from selfcorrect.core.text import split_lines_keepends
from selfcorrect.core.verdict import Finding, split_test_id, strip_parameters
from selfcorrect.languages.python.syntax import parse

# The relation with the expected value on the right, and with it on the left.
_OPERATORS: dict[type[ast.cmpop], tuple[str, str]] = {
    ast.Eq: ("==", "=="),
    ast.Is: ("==", "=="),
    ast.NotEq: ("!=", "!="),
    ast.IsNot: ("!=", "!="),
    ast.Lt: ("<", ">"),
    ast.LtE: ("<=", ">="),
    ast.Gt: (">", "<"),
    ast.GtE: (">=", "<="),
    ast.In: ("in", "contains"),
    ast.NotIn: ("not in", "lacks"),
}
_COMPARING: dict[str, type[ast.cmpop]] = {
    **dict.fromkeys(("assertEqual", "assertAlmostEqual", "assertListEqual", "assertDictEqual", "isclose"), ast.Eq),
    "assertIs": ast.Is,
    "assertNotEqual": ast.NotEq,
    "assertIn": ast.In,
    "assertNotIn": ast.NotIn,
}
_Known = dict[str, ast.expr]


@dataclass(frozen=True)
class _ParsedAssertion:
    expression: ast.expr
    relation: str
    expected: LiteralValue | ExpectedError
    written: ast.expr | None = None
    """Where the test states the value that the expression must equal."""


def find_failed_assertion(text: str, finding: Finding) -> Assertion | None:
    """Returns None unless it stands at the test's top level and compares an expression with a literal."""
    path, name = split_test_id(finding.test or "")
    module = parse(text)
    scopes = _scopes(module.body if module else [], name.split("."))
    if not module or not scopes or not isinstance(test := scopes[-1], ast.FunctionDef):
        return None
    row = _row(test, finding.test or "")
    lines = [frame.line for frame in finding.frames if frame.file == path]
    failed = next((each for each in test.body if any(each.lineno <= n <= (each.end_lineno or 0) for n in lines)), None)
    # An exception may come from a step before the assertion, as in `result = f()`.
    step = next((each for each in test.body if failed and each.lineno >= failed.lineno and _asserts(each)), None)
    if row is None or not step:
        return None
    earlier = test.body[ast.get_docstring(test) is not None : test.body.index(step)]
    claim = _parse_assertion(step, _literals(earlier, _literals(module.body, {}) | row))
    if not claim:
        return None
    steps = [*(ast.parse(f"{key} = {ast.unparse(value)}").body[0] for key, value in row.items()), *earlier]
    steps += step.body[:-1] if isinstance(step, ast.With) else []
    support = [each for scope in (module, *scopes[:-1]) for each in scope.body if each not in scopes]

    def corrected(value: LiteralValue) -> str | None:
        expression, written = ast.unparse(claim.expression), claim.written
        if isinstance(written, ast.Name) and written.id in row:
            return _replaced(text, row[written.id], repr(value.data))
        if row or (isinstance(step, ast.With) and len(step.body) > 1):
            return None
        if written:
            return _replaced(text, written, repr(value.data))
        if claim.relation == "truth":
            return _replaced(text, step, f"assert {'' if value.data else 'not '}{expression}")
        return _replaced(text, step, f"assert {expression} == {value.data!r}")

    is_alone = not row and sum(map(_asserts, test.body)) == 1 and step is test.body[-1]
    setup = _setup(support, steps, claim.expression, [argument.arg for argument in test.args.args])
    return Assertion(setup, ast.unparse(claim.expression), claim.relation, claim.expected, is_alone, corrected)


def _scopes(body: list[ast.stmt], names: list[str]) -> list[ast.FunctionDef | ast.ClassDef]:
    """The test's classes, and then the test."""
    scopes = []
    for name in names:
        named = [each for each in body if isinstance(each, ast.FunctionDef | ast.ClassDef) and each.name == name]
        if not named:
            return []
        scopes.append(named[-1])
        body = named[-1].body
    return scopes


def _row(test: ast.FunctionDef, test_id: str) -> _Known | None:
    """The failing case's parameters. None if they cannot be told from its id."""
    if test_id == strip_parameters(test_id):
        return {}
    match test.decorator_list:
        case [ast.Call(ast.Attribute(attr="parametrize"), [written, ast.List(rows) | ast.Tuple(rows)], [])]:
            given = value.data if (value := parse_literal(ast.unparse(written))) else ""
        case _:
            return None
    names = [str(each) for each in given] if isinstance(given, list | tuple) else str(given).replace(",", " ").split()
    for number, row in enumerate(rows):
        cells = row.elts if len(names) > 1 and isinstance(row, ast.Tuple | ast.List) else [row]
        if len(cells) == len(names):
            values = [parse_literal(ast.unparse(cell)) for cell in cells]
            words = [
                str(value.data) if value and isinstance(value.data, str | int | float | None) else f"{name}{number}"
                for name, value in zip(names, values, strict=True)
            ]
            if test_id == f"{strip_parameters(test_id)}[{'-'.join(words)}]":
                return dict(zip(names, cells, strict=True))
    return None


def _literals(steps: list[ast.stmt], outer: _Known) -> _Known:
    """The names that hold a literal after these steps. One that is used again may have been changed."""
    known = dict(outer)
    for step in steps:
        if isinstance(step, ast.Assign) and isinstance(step.targets[0], ast.Name) and _is_literal(step.value):
            known[step.targets[0].id] = step.value
        elif not isinstance(step, ast.FunctionDef | ast.ClassDef | ast.Assert):
            for node in (node for node in ast.walk(step) if isinstance(node, ast.Name)):
                if isinstance(node.ctx, ast.Store) or not isinstance(known.get(node.id), ast.Constant):
                    known.pop(node.id, None)
    return known


def _parse_assertion(step: ast.stmt, known: _Known) -> _ParsedAssertion | None:
    match step:
        case ast.Assert(
            ast.Compare(ast.Call(ast.Name("abs"), [ast.BinOp(left, ast.Sub(), right)]), [ast.Lt() | ast.LtE()])
        ):
            return _comparison(left, ast.Eq, right, known)
        case ast.Assert(ast.Compare(left, [operator], [right])):
            return _comparison(left, type(operator), right, known)
        case ast.Assert(ast.Call(ast.Attribute(attr=name), [left, right, *_])) if name in _COMPARING:
            return _comparison(left, _COMPARING[name], right, known)
        case ast.Expr(ast.Call(ast.Attribute(attr=name), [left, right, *_])) if name in _COMPARING:
            return _comparison(left, _COMPARING[name], right, known)
        case ast.Assert(ast.UnaryOp(ast.Not(), ast.Call() | ast.Name() | ast.Attribute() as subject)):
            return _ParsedAssertion(subject, "truth", LiteralValue(False))
        case ast.Assert(ast.Call() | ast.Name() | ast.Attribute() as subject):
            return _ParsedAssertion(subject, "truth", LiteralValue(True))
        case ast.Expr(ast.Call(ast.Attribute(attr="assertTrue" | "assertFalse" as name), [ast.Call() as subject, *_])):
            return _ParsedAssertion(subject, "truth", LiteralValue(name == "assertTrue"))
        case ast.Expr(ast.Call(ast.Attribute(attr="assertIsNone"), [subject, *_])):
            return _ParsedAssertion(subject, "==", LiteralValue(None))
        case ast.With([ast.withitem(ast.Call(ast.Attribute(attr="raises" | "assertRaises"), [error]))], [*_, last]):
            if isinstance(last, ast.Expr | ast.Assign):
                name = error.id if isinstance(error, ast.Name) else ""
                return _ParsedAssertion(last.value, "==", ExpectedError(name))
    return None


def _comparison(left: ast.expr, operator: type[ast.cmpop], right: ast.expr, known: _Known) -> _ParsedAssertion | None:
    for relation, subject, other in zip(_OPERATORS[operator], (left, right), (right, left), strict=True):
        is_rough = isinstance(other, ast.Call) and ast.unparse(other.func).endswith("approx") and other.args
        written = other.args[0] if isinstance(other, ast.Call) and is_rough else other
        value = parse_literal(ast.unparse(known.get(written.id, written) if isinstance(written, ast.Name) else written))
        # With the expected value also among the inputs, the expression cannot be shown without it.
        if value and not _is_literal(subject) and not (isinstance(written, ast.Name) and written.id in _names(subject)):
            is_replaceable = relation == "==" and (operator is not ast.Is or isinstance(written, ast.Name))
            return _ParsedAssertion(subject, relation, value, written if is_replaceable else None)
    return None


def _setup(support: list[ast.stmt], steps: list[ast.stmt], expression: ast.expr, fixtures: list[str]) -> str:
    """Only what the expression needs, so that no expected value is left in an assignment."""
    needed, kept = _names(expression) | set(fixtures), list[ast.stmt]()
    for step in reversed(steps):
        is_constant = isinstance(step, ast.Assign) and isinstance(step.targets[0], ast.Name) and _is_literal(step.value)
        if not is_constant or _names(step) & _used(kept, expression):
            kept[:0] = _without_assertions(step)
    needed = (needed - {name for step in steps for name in _bound(step)}) | _used(kept, expression)
    shared: list[ast.stmt] = []
    for _ in range(3):  # a fixture may use a helper, and that a constant
        shared = [each for each in support if _bound(each) & needed or _is_hook(each)]
        needed |= _used(shared, expression)
    return "\n".join(ast.unparse(part) for each in (*shared, *kept) for part in _without_assertions(each))


def _without_assertions(step: ast.stmt) -> list[ast.stmt]:
    """An assertion's calls stay, since they may change what comes later."""
    if isinstance(step, ast.Assert) or (isinstance(step, ast.Expr) and _asserts(step)):
        return [ast.Expr(call) for call in _calls(step.test if isinstance(step, ast.Assert) else step.value)]
    step = copy.deepcopy(step)
    for name in ("body", "orelse", "finalbody"):
        if inner := getattr(step, name, None):
            setattr(step, name, [part for each in inner for part in _without_assertions(each)] or [ast.Pass()])
    return [step]


def _calls(node: ast.AST) -> Iterator[ast.Call]:
    name = ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""
    if isinstance(node, ast.Call) and not name.startswith(("assert", "approx", "isclose", "abs")):
        yield node
    else:
        for child in ast.iter_child_nodes(node):
            yield from _calls(child)


def _asserts(step: ast.stmt) -> bool:
    return any(
        isinstance(node, ast.Assert) or (isinstance(node, ast.Attribute) and node.attr.startswith(("assert", "raises")))
        for node in ast.walk(step)
    )


def _is_hook(step: ast.stmt) -> bool:
    is_automatic = any("autouse" in ast.unparse(each) for each in getattr(step, "decorator_list", ()))
    return isinstance(step, ast.FunctionDef) and (is_automatic or step.name.lower().startswith("setup"))


def _is_literal(node: ast.expr) -> bool:
    return parse_literal(ast.unparse(node)) is not None


def _bound(step: ast.stmt) -> set[str]:
    if isinstance(step, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in step.names}
    if isinstance(step, ast.FunctionDef | ast.ClassDef):
        return {step.name}
    return {name for target in step.targets for name in _names(target)} if isinstance(step, ast.Assign) else set()


def _used(steps: list[ast.stmt], expression: ast.expr) -> set[str]:
    return {name for node in (*steps, expression) for name in _names(node)}


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _replaced(text: str, node: ast.stmt | ast.expr, code: str) -> str:
    lines = [line.encode() for line in split_lines_keepends(text)]  # `ast` counts columns in bytes
    last = (node.end_lineno or node.lineno) - 1
    above = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
    return above.decode() + code + (lines[last][node.end_col_offset :] + b"".join(lines[last + 1 :])).decode()
