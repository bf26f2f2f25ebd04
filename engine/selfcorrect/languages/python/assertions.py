"""Extracts the assertion at which a pytest or unittest test failed, with its set-up and expected value."""

import ast
import copy
from collections.abc import Iterator
from dataclasses import dataclass

from selfcorrect.core.assertion import Assertion, ExpectedError, LiteralValue, parse_literal
from selfcorrect.core.text import split_lines_keepends
from selfcorrect.core.verdict import Finding, split_test_id, strip_parameters
from selfcorrect.languages.python.syntax import parse

# For each operator, the relation when the expected value is on its right, and when it is on its left.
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
_OPERATOR_BY_FUNCTION: dict[str, type[ast.cmpop]] = {
    **dict.fromkeys(("assertEqual", "assertAlmostEqual", "assertListEqual", "assertDictEqual", "isclose"), ast.Eq),
    "assertIs": ast.Is,
    "assertNotEqual": ast.NotEq,
    "assertIn": ast.In,
    "assertNotIn": ast.NotIn,
}
_KnownValues = dict[str, ast.expr]
"""Variables whose value is known, each with the expression that gives it."""


@dataclass(frozen=True)
class _ParsedAssertion:
    """An assertion split into the expression under test, a relation and the expected result."""

    expression: ast.expr
    relation: str
    expected: LiteralValue | ExpectedError
    written: ast.expr | None = None
    """Where the test states the value that the expression must equal."""


def find_failed_assertion(text: str, finding: Finding) -> Assertion | None:
    """Return the assertion at which the finding's test failed. `text` is the source of the test file.

    Return None unless the assertion is at the top level of the test and compares an expression with a literal.
    """
    path, name = split_test_id(finding.test or "")
    module = parse(text)
    scopes = _find_scopes(module.body if module else [], name.split("."))
    if not module or not scopes or not isinstance(test := scopes[-1], ast.FunctionDef):
        return None
    parameters = _failing_parameters(test, finding.test or "")
    lines = [frame.line for frame in finding.frames if frame.file == path]
    failed = next(
        (statement for statement in test.body if any(_contains_line(statement, line) for line in lines)), None
    )
    # An exception may come from a step before the assertion, as in `result = f()`.
    step = next(
        (
            statement
            for statement in test.body
            if failed and statement.lineno >= failed.lineno and _has_assertion(statement)
        ),
        None,
    )
    if parameters is None or not step:
        return None
    first = 0 if ast.get_docstring(test) is None else 1
    earlier = test.body[first : test.body.index(step)]
    parsed = _parse_assertion(step, _known_literals(earlier, _known_literals(module.body, {}) | parameters))
    if not parsed:
        return None
    steps = [*(ast.parse(f"{key} = {ast.unparse(value)}").body[0] for key, value in parameters.items()), *earlier]
    if isinstance(step, ast.With):
        steps += step.body[:-1]
    support = [statement for scope in (module, *scopes[:-1]) for statement in scope.body if statement not in scopes]

    def corrected(value: LiteralValue) -> str | None:
        """Return the test file changed to expect `value`, or None if that takes more than one replacement."""
        expression, written = ast.unparse(parsed.expression), parsed.written
        if isinstance(written, ast.Name) and written.id in parameters:
            return _replace_node(text, parameters[written.id], repr(value.data))
        if parameters or (isinstance(step, ast.With) and len(step.body) > 1):
            return None
        if written:
            return _replace_node(text, written, repr(value.data))
        if parsed.relation == "truth":
            return _replace_node(text, step, f"assert {'' if value.data else 'not '}{expression}")
        return _replace_node(text, step, f"assert {expression} == {value.data!r}")

    is_alone = not parameters and sum(map(_has_assertion, test.body)) == 1 and step is test.body[-1]
    setup = _setup_code(support, steps, parsed.expression, [argument.arg for argument in test.args.args])
    return Assertion(setup, ast.unparse(parsed.expression), parsed.relation, parsed.expected, is_alone, corrected)


def _find_scopes(body: list[ast.stmt], names: list[str]) -> list[ast.FunctionDef | ast.ClassDef]:
    """Return the classes that enclose the test, outermost first, and then the test. Empty if it is not found."""
    scopes = []
    for name in names:
        named = [
            statement
            for statement in body
            if isinstance(statement, ast.FunctionDef | ast.ClassDef) and statement.name == name
        ]
        if not named:
            return []
        scopes.append(named[-1])
        body = named[-1].body
    return scopes


def _failing_parameters(test: ast.FunctionDef, test_id: str) -> _KnownValues | None:
    """Return the parameters of the failing case, or None if its id does not identify them."""
    if test_id == strip_parameters(test_id):
        return {}
    match test.decorator_list:
        case [ast.Call(ast.Attribute(attr="parametrize"), [written, ast.List(rows) | ast.Tuple(rows)], [])]:
            literal = parse_literal(ast.unparse(written))
            argument_names = literal.data if literal else ""
        case _:
            return None
    names = (
        [str(name) for name in argument_names]
        if isinstance(argument_names, list | tuple)
        else str(argument_names).replace(",", " ").split()
    )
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


def _known_literals(steps: list[ast.stmt], outer: _KnownValues) -> _KnownValues:
    """Return the variables that hold a literal after `steps`. A mutable one that was used again may have changed."""
    known = dict(outer)
    for step in steps:
        if isinstance(step, ast.Assign) and isinstance(step.targets[0], ast.Name) and _is_literal(step.value):
            known[step.targets[0].id] = step.value
        elif not isinstance(step, ast.FunctionDef | ast.ClassDef | ast.Assert):
            for node in (node for node in ast.walk(step) if isinstance(node, ast.Name)):
                if isinstance(node.ctx, ast.Store) or not isinstance(known.get(node.id), ast.Constant):
                    known.pop(node.id, None)
    return known


def _parse_assertion(step: ast.stmt, known: _KnownValues) -> _ParsedAssertion | None:
    match step:
        case ast.Assert(
            ast.Compare(ast.Call(ast.Name("abs"), [ast.BinOp(left, ast.Sub(), right)]), [ast.Lt() | ast.LtE()])
        ):
            return _comparison(left, ast.Eq, right, known)
        case ast.Assert(ast.Compare(left, [operator], [right])):
            return _comparison(left, type(operator), right, known)
        case ast.Assert(ast.Call(ast.Attribute(attr=name), [left, right, *_])) if name in _OPERATOR_BY_FUNCTION:
            return _comparison(left, _OPERATOR_BY_FUNCTION[name], right, known)
        case ast.Expr(ast.Call(ast.Attribute(attr=name), [left, right, *_])) if name in _OPERATOR_BY_FUNCTION:
            return _comparison(left, _OPERATOR_BY_FUNCTION[name], right, known)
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


def _comparison(
    left: ast.expr, operator: type[ast.cmpop], right: ast.expr, known: _KnownValues
) -> _ParsedAssertion | None:
    for relation, subject, other in zip(_OPERATORS[operator], (left, right), (right, left), strict=True):
        is_approx = isinstance(other, ast.Call) and ast.unparse(other.func).endswith("approx") and other.args
        written = other.args[0] if isinstance(other, ast.Call) and is_approx else other
        resolved = known.get(written.id, written) if isinstance(written, ast.Name) else written
        value = parse_literal(ast.unparse(resolved))
        # If the expected value is also an input, showing the expression would reveal it.
        if value and not _is_literal(subject) and not (isinstance(written, ast.Name) and written.id in _names(subject)):
            is_replaceable = relation == "==" and (operator is not ast.Is or isinstance(written, ast.Name))
            return _ParsedAssertion(subject, relation, value, written if is_replaceable else None)
    return None


def _setup_code(support: list[ast.stmt], steps: list[ast.stmt], expression: ast.expr, fixtures: list[str]) -> str:
    """Return only the set-up code that the expression needs, so that no assignment reveals an expected value."""
    needed, kept = _names(expression) | set(fixtures), list[ast.stmt]()
    for step in reversed(steps):
        is_constant = isinstance(step, ast.Assign) and isinstance(step.targets[0], ast.Name) and _is_literal(step.value)
        if not is_constant or _names(step) & _used_names(kept, expression):
            kept[:0] = _without_assertions(step)
    needed = (needed - {name for step in steps for name in _bound_names(step)}) | _used_names(kept, expression)
    shared: list[ast.stmt] = []
    for _ in range(3):  # a fixture may use a helper, which may use a constant
        shared = [statement for statement in support if _bound_names(statement) & needed or _is_setup_hook(statement)]
        needed |= _used_names(shared, expression)
    return "\n".join(ast.unparse(part) for statement in (*shared, *kept) for part in _without_assertions(statement))


def _without_assertions(step: ast.stmt) -> list[ast.stmt]:
    """Return the statement without its assertions. Their calls stay, since those may have side effects."""
    if isinstance(step, ast.Assert) or (isinstance(step, ast.Expr) and _has_assertion(step)):
        return [ast.Expr(call) for call in _calls(step.test if isinstance(step, ast.Assert) else step.value)]
    step = copy.deepcopy(step)
    for name in ("body", "orelse", "finalbody"):
        if inner := getattr(step, name, None):
            setattr(
                step, name, [part for statement in inner for part in _without_assertions(statement)] or [ast.Pass()]
            )
    return [step]


def _calls(node: ast.AST) -> Iterator[ast.Call]:
    """Yield the outermost calls in an assertion, apart from those that only compare."""
    name = ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""
    if isinstance(node, ast.Call) and not name.startswith(("assert", "approx", "isclose", "abs")):
        yield node
    else:
        for child in ast.iter_child_nodes(node):
            yield from _calls(child)


def _contains_line(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or 0)


def _has_assertion(step: ast.stmt) -> bool:
    return any(
        isinstance(node, ast.Assert) or (isinstance(node, ast.Attribute) and node.attr.startswith(("assert", "raises")))
        for node in ast.walk(step)
    )


def _is_setup_hook(step: ast.stmt) -> bool:
    is_automatic = any("autouse" in ast.unparse(decorator) for decorator in getattr(step, "decorator_list", ()))
    return isinstance(step, ast.FunctionDef) and (is_automatic or step.name.lower().startswith("setup"))


def _is_literal(node: ast.expr) -> bool:
    return parse_literal(ast.unparse(node)) is not None


def _bound_names(step: ast.stmt) -> set[str]:
    if isinstance(step, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in step.names}
    if isinstance(step, ast.FunctionDef | ast.ClassDef):
        return {step.name}
    return {name for target in step.targets for name in _names(target)} if isinstance(step, ast.Assign) else set()


def _used_names(steps: list[ast.stmt], expression: ast.expr) -> set[str]:
    return {name for node in (*steps, expression) for name in _names(node)}


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _replace_node(text: str, node: ast.stmt | ast.expr, code: str) -> str:
    lines = [line.encode() for line in split_lines_keepends(text)]  # `ast` counts columns in bytes
    last = (node.end_lineno or node.lineno) - 1
    above = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
    return above.decode() + code + (lines[last][node.end_col_offset :] + b"".join(lines[last + 1 :])).decode()
