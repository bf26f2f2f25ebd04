"""Finds the places where code singles out exact values: equality tests, `match` cases and table lookups."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from selfcorrect.languages.fitted_code.literals import (
    ERROR,
    UNKNOWN,
    DictItems,
    LiteralKey,
    StaticValue,
    comparison_key,
    evaluate_literal,
    is_known,
    last_name,
    parameter_names,
)
from selfcorrect.languages.source_helpers import FunctionNode

_LOOPS = (ast.For, ast.AsyncFor, ast.While, ast.comprehension)
_MEMBERSHIP = frozenset({"includes", "has", "__contains__"})
_EQUALITY = frozenset({"isclose", "isDeepStrictEqual", "isEqual", "deepEqual", "array_equal", "eq", "is"})
_UNORDERED = frozenset({"sorted", "sort", "toSorted", "set", "Set", "Counter"})
_OUTPUT = frozenset({"print", "log", "write", "send", "json", "end", "echo"})
_MAX_ALTERNATIVES = 2000


@dataclass(frozen=True)
class InputConstraint:
    """A requirement that some input has exactly this value."""

    name: str
    value: StaticValue
    is_length: bool = False
    """True if `value` is the input's length."""
    is_part: bool = False
    """True if the constraint is on an element or an attribute, not a whole argument."""
    is_named: bool = False
    """True if the value is a constant with a name, such as `MAX_RETRIES`."""


@dataclass(frozen=True)
class SpecialCase:
    """A place where the code gives `answer` whenever all of `constraints` hold."""

    constraints: tuple[InputConstraint, ...]
    answer: StaticValue
    line: int

    @cached_property
    def identity(self) -> tuple[tuple[LiteralKey, ...], LiteralKey]:
        """A key that is the same for the same code, wherever it is and whatever its variables are called."""
        return tuple(sorted(comparison_key(constraint.value) for constraint in self.constraints)), comparison_key(
            self.answer
        )


@dataclass(frozen=True)
class FunctionSummary:
    """The special cases of one function, or of the top level of a module, whose name is ""."""

    name: str
    node: FunctionNode | ast.Module
    special_cases: tuple[SpecialCase, ...]
    iterates: bool
    """True if it has a loop or calls itself."""


Conditions = list[tuple[InputConstraint, ...]]
"""Alternatives, each of which is a set of constraints that hold together."""

_ALWAYS: Conditions = [()]


def summarize_functions(module: ast.Module, known: Mapping[str, StaticValue]) -> Iterator[FunctionSummary]:
    """Yield a summary of the module's top level and of each function. `known` holds the values of imported names."""
    module_constants = find_constants(module.body, known)
    for node in map(_as_function, ast.walk(module)):
        if isinstance(node, FunctionNode | ast.Module):
            name, parameters = ("", []) if isinstance(node, ast.Module) else (node.name, parameter_names(node))
            names = find_constants(node.body, module_constants) | dict.fromkeys(parameters, UNKNOWN)
            special_cases = _SpecialCaseFinder(node.body, names, parameters).block(node.body, _ALWAYS)
            iterates = any(
                isinstance(child, _LOOPS) or (isinstance(child, ast.Call) and last_name(child.func) in (name, "reduce"))
                for child in ast.walk(node)
            )
            yield FunctionSummary(name, node, tuple(dict.fromkeys(special_cases)), iterates)


def find_constants(body: Sequence[ast.AST], known: Mapping[str, StaticValue]) -> dict[str, StaticValue]:
    """Return `known`, plus the value of each name that the code sets: UNKNOWN unless it is set once, to a literal."""
    constants = dict(known)
    for name, values in _assignments(body).items():
        constants[name] = evaluate_literal(values[0], constants) if len(values) == 1 else UNKNOWN
    for node in walk_scope(body):
        match node:
            case ast.Assign([ast.Subscript(ast.Name(name), key)], value):  # `table[key] = value` adds a row
                rows = constants.get(name)
                row = evaluate_literal(key, constants), evaluate_literal(value, constants)
                if isinstance(rows, DictItems) and is_known(row):
                    constants[name] = DictItems((*rows, row))
    return constants


def walk_scope(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes of a body in source order, without those inside nested functions."""
    stack = list(reversed(body))
    while stack:
        node = stack.pop()
        yield node
        if not isinstance(node, FunctionNode):
            stack += reversed(list(ast.iter_child_nodes(node)))


def _assignments(body: Sequence[ast.AST]) -> dict[str, list[ast.AST]]:
    values: dict[str, list[ast.AST]] = {}
    for node in walk_scope(body):
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                values.setdefault(name, []).append(value)
            case ast.NamedExpr(ast.Name(name), value):
                values.setdefault(name, []).append(value)
            case ast.AugAssign(ast.Name(name)):
                values.setdefault(name, []).extend([node, node])  # twice, so that it never counts as set once
    return values


def _as_function(node: ast.AST) -> ast.AST:
    """Convert `f = lambda x: ...` to a function definition, and return any other node as it is."""
    match node:
        case ast.Assign([ast.Name(name)], ast.Lambda(parameters, ast.expr() as body)):
            return ast.copy_location(ast.FunctionDef(name, parameters, [ast.Return(body)], [], None, None), node)
    return node


class _SpecialCaseFinder:
    """Walks one function, and tracks the constraints under which each answer is reached."""

    def __init__(self, body: Sequence[ast.AST], names: dict[str, StaticValue], parameters: Sequence[str]) -> None:
        self._names, self._parameters = names, set(parameters) - {"self", "cls"}
        self._aliases = {name: values[0] for name, values in _assignments(body).items() if len(values) == 1}
        targets = (node.target for node in walk_scope(body) if isinstance(node, ast.For | ast.comprehension))
        self._loop_variables = {last_name(part) for target in targets for part in ast.walk(target)}

    def block(self, body: Sequence[ast.AST], reached_if: Conditions) -> Iterator[SpecialCase]:
        """Yield the special cases in a list of statements that runs under the conditions `reached_if`."""
        for node in body:
            yield from self._statement(node, reached_if)
            if isinstance(node, ast.If) and node.body and isinstance(node.body[-1], ast.Return | ast.Raise):
                reached_if = _both(reached_if, self._conditions(node.test, False))

    def _statement(self, node: ast.AST, reached_if: Conditions) -> Iterator[SpecialCase]:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                pass
            case ast.If(test, body, otherwise):
                yield from self.block(body, _both(reached_if, self._conditions(test, True)))
                yield from self.block(otherwise, _both(reached_if, self._conditions(test, False)))
            case ast.Match(subject, cases):
                for case in cases:
                    matches = [
                        constraints for child in _patterns(case.pattern) for constraints in self._equal(subject, child)
                    ]
                    guard = self._conditions(case.guard, True) if case.guard else _ALWAYS
                    yield from self.block(case.body, _both(_both(reached_if, matches or _ALWAYS), guard))
            case ast.For(target, rows, body) if isinstance(table := evaluate_literal(rows, self._names), tuple):
                for row in table[:_MAX_ALTERNATIVES]:
                    yield from self._with_row(target, row, body, reached_if)
            case ast.Return(ast.expr() as value) | ast.Assign(_, value) | ast.AnnAssign(_, _, ast.expr() as value):
                yield from self._answer(value, reached_if, is_returned=isinstance(node, ast.Return))
            case ast.Expr(ast.Call(callee, arguments)) if arguments and (
                last_name(callee) in _OUTPUT or reached_if != _ALWAYS
            ):
                yield from self._answer(arguments[-1], reached_if, is_returned=False)
            case ast.AugAssign():
                yield from _special_cases(reached_if, UNKNOWN, node.lineno)
            case ast.Raise():
                yield from _special_cases(reached_if, ERROR, node.lineno)
            case _:
                inner = (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))
                yield from self.block(list(inner), reached_if)

    def _with_row(
        self, target: ast.expr, row: StaticValue, body: list[ast.stmt], reached_if: Conditions
    ) -> Iterator[SpecialCase]:
        """Walk one pass of a loop over a literal table. Inner loops are left out, as their rows would multiply."""
        outer = self._names
        self._names = {**outer, **dict(_unpack(target, row))}
        loop_free = [node for node in body if not any(isinstance(part, ast.For) for part in ast.walk(node))]
        special_cases = list(self.block(loop_free, reached_if))
        self._names = outer
        yield from special_cases

    def _answer(self, node: ast.expr, reached_if: Conditions, is_returned: bool) -> Iterator[SpecialCase]:
        value = evaluate_literal(node, self._names)
        match node:
            case _ if is_known(value):
                pass
            case ast.IfExp(test, then, otherwise):
                yield from self._answer(then, _both(reached_if, self._conditions(test, True)), is_returned)
                yield from self._answer(otherwise, _both(reached_if, self._conditions(test, False)), is_returned)
                return
            case ast.Subscript() | ast.Call() if entries := self._lookup_results(node):
                for conditions, answer in entries:
                    yield from _special_cases(_both(reached_if, conditions), answer, node.lineno)
                return
            case ast.BoolOp(ast.And(), [*tests, last]) if is_known(evaluate_literal(last, self._names)):
                yield from self._answer(
                    last, _both(reached_if, self._conditions(ast.BoolOp(ast.And(), tests), True)), is_returned=False
                )
            case ast.BoolOp(_, options):
                for option in (
                    option for option in options if isinstance(option, ast.Subscript | ast.Call | ast.BoolOp)
                ):
                    yield from self._answer(option, reached_if, is_returned=False)
            case ast.Call(_, [inner]):
                yield from self._answer(inner, reached_if, is_returned=False)
        if is_returned and not is_known(value):
            yield from self._boolean_answers(node, reached_if)
        yield from _special_cases(reached_if, value, node.lineno)

    def _boolean_answers(self, node: ast.expr, reached_if: Conditions) -> Iterator[SpecialCase]:
        """Yield the special cases of a returned condition, such as `return n == 5`."""
        for truth in (True, False):
            conditions = self._conditions(node, truth)
            if conditions != _ALWAYS:
                yield from _special_cases(_both(reached_if, conditions), truth, node.lineno)

    def _lookup_results(self, lookup: ast.expr) -> list[tuple[Conditions, StaticValue]]:
        """Return what a lookup in a literal table can give, each with the conditions that select it."""
        match lookup:
            case ast.Subscript(answers, ast.Call(ast.Attribute(inputs, "index" | "indexOf"), [subject])):
                table: ast.expr = ast.Call(ast.Name("dict"), [ast.Call(ast.Name("zip"), [inputs, answers], [])], [])
            case ast.Subscript(table, subject) | ast.Call(ast.Attribute(table, "get"), [subject, *_]):
                pass
            case _:
                return []
        return [
            (_both(outer, self._constraints_on(subject, key)), value)
            for outer, rows in self._lookup_results(table) or [(_ALWAYS, evaluate_literal(table, self._names))]
            if isinstance(rows, tuple)
            for key, value in (rows if isinstance(rows, DictItems) else enumerate(rows))
        ]

    def _conditions(self, test: ast.AST, truth: bool, depth: int = 0) -> Conditions:
        """Return the conditions under which `test` has the value `truth`."""
        match test:
            case ast.Name(name) if name in self._aliases and depth < 3:
                return self._conditions(self._aliases[name], truth, depth + 1)
            case ast.UnaryOp(ast.Not(), inner):
                return self._conditions(inner, not truth, depth)
            case ast.BoolOp(sign, tests):
                operands = [self._conditions(part, truth, depth) for part in tests]
                if isinstance(sign, ast.And) != truth:
                    return list(dict.fromkeys(constraints for alternatives in operands for constraints in alternatives))
                combined = _ALWAYS
                for alternatives in operands:
                    combined = _both(combined, alternatives)
                return combined
            case ast.Compare(left, [sign], [right]) if isinstance(
                sign, (ast.Eq, ast.Is) if truth else (ast.NotEq, ast.IsNot)
            ):
                return self._equal(left, right)
            case ast.Compare(left, [sign], [right]) if isinstance(sign, ast.In if truth else ast.NotIn):
                return self._member(left, right)
            case ast.Compare(ast.Call(_, [ast.BinOp(left, ast.Sub(), right)]), [ast.Lt() | ast.LtE()], [limit]) if (
                truth
            ):
                tolerance = evaluate_literal(limit, self._names)
                return self._equal(left, right) if isinstance(tolerance, float) and tolerance < 0.01 else _ALWAYS
            case ast.Call(ast.Attribute(options, method), [subject]) if truth and method in _MEMBERSHIP:
                return self._member(subject, options)
            case ast.Call(callee, [left, right, *_]) if truth and last_name(callee) in _EQUALITY:
                return self._equal(left, right)
        return _ALWAYS

    def _equal(self, left: ast.expr, right: ast.expr) -> Conditions:
        for subject, literal in ((left, right), (right, left)):
            if is_known(value := evaluate_literal(literal, self._names)):
                is_named = last_name(literal).isupper() and not isinstance(value, tuple)
                return [
                    tuple(replace(constraint, is_named=is_named) for constraint in constraints)
                    for constraints in self._constraints_on(subject, value)
                ]
        return _ALWAYS

    def _member(self, subject: ast.expr, options: ast.expr) -> Conditions:
        rows = evaluate_literal(options, self._names)
        if not isinstance(rows, tuple):
            return _ALWAYS
        values = [key for key, _ in rows] if isinstance(rows, DictItems) else rows
        return [constraints for value in values for constraints in self._constraints_on(subject, value)] or _ALWAYS

    def _constraints_on(self, subject: ast.AST, value: StaticValue) -> Conditions:
        if isinstance(subject, ast.Name) and subject.id not in self._parameters:
            subject = self._aliases.get(subject.id, subject)
        if isinstance(subject, ast.Tuple | ast.List) and isinstance(value, tuple) and len(value) == len(subject.elts):
            constraints = [self._constraint_on(part, item) for part, item in zip(subject.elts, value, strict=True)]
        else:
            constraints = [self._constraint_on(subject, value)]
        return [tuple(constraint for constraint in constraints if constraint and is_known(constraint.value))]

    def _constraint_on(self, subject: ast.AST, value: StaticValue, depth: int = 0) -> InputConstraint | None:
        """Return the constraint `subject == value`, or None unless the subject is derived from an input."""
        match subject:
            case ast.Name(name):
                return self._variable_constraint(name, value, depth)
            case ast.Call(ast.Name("len"), [inner]):
                constraint = self._constraint_on(inner, value, depth)
                return constraint and replace(constraint, is_length=True)
            case ast.Attribute(owner, name) | ast.Subscript(owner, ast.Constant(str(name))):
                return self._constraint_on(owner, value, depth) and InputConstraint(name, value, is_part=True)
            case ast.Subscript(owner, index) if isinstance(index, ast.Slice) or is_known(evaluate_literal(index, {})):
                constraint = self._constraint_on(owner, value, depth)
                return constraint and replace(constraint, is_part=True)
            case ast.Call(callee, arguments):
                if last_name(callee) in _UNORDERED and not (
                    arguments and isinstance(arguments[0], ast.List | ast.Tuple)
                ):
                    return None  # a pattern that many inputs have, such as a straight in a hand of cards
                inner_parts = [*arguments, *([callee.value] if isinstance(callee, ast.Attribute) else [])]
                if not inner_parts:
                    return InputConstraint(last_name(callee), value, is_part=True)
            case ast.BinOp(left, ast.Add(), right) if isinstance(value, str):
                inner_parts = [left, right]
            case ast.JoinedStr(inner_parts) | ast.Tuple(inner_parts) | ast.Set(inner_parts) | ast.List(inner_parts):
                pass
            case ast.FormattedValue(inner) | ast.Starred(inner) | ast.NamedExpr(_, inner) | ast.Await(inner):
                inner_parts = [inner]
            case _:
                return None
        return next(filter(None, (self._constraint_on(part, value, depth) for part in inner_parts)), None)

    def _variable_constraint(self, name: str, value: StaticValue, depth: int) -> InputConstraint | None:
        if name in self._parameters:
            return InputConstraint(name, value)
        if name in self._loop_variables or self._names.get(name, UNKNOWN) is not UNKNOWN:
            return None
        if name not in self._aliases:
            return InputConstraint(name, value, is_part=True)
        constraint = self._constraint_on(self._aliases[name], value, depth + 1) if depth < 3 else None
        return constraint and replace(constraint, name=f"{constraint.name} {name}")


def _special_cases(conditions: Conditions, answer: StaticValue, line: int) -> list[SpecialCase]:
    return [SpecialCase(constraints, answer, line) for constraints in conditions if constraints]


def _both(first: Conditions, second: Conditions) -> Conditions:
    """Return the conditions under which both `first` and `second` hold."""
    if first == _ALWAYS or second == _ALWAYS:
        return second if first == _ALWAYS else first
    first = first[: _MAX_ALTERNATIVES // len(second) + 1]
    # Two values for one variable cannot hold together, as in `if x in table: return table[x]`.
    joined = (tuple(dict.fromkeys((*one, *other))) for one in first for other in second if not _contradict(one, other))
    return list(dict.fromkeys(joined)) or second


def _contradict(one: tuple[InputConstraint, ...], other: tuple[InputConstraint, ...]) -> bool:
    pairs = ((a, b) for a in one for b in other if a.name == b.name and a.is_length == b.is_length)
    return any(a.value != b.value and not (a.is_part and b.is_part) for a, b in pairs)


def _unpack(target: ast.expr, row: StaticValue) -> Iterator[tuple[str, StaticValue]]:
    if isinstance(target, ast.Tuple | ast.List) and isinstance(row, tuple):
        for part, item in zip(target.elts, row, strict=False):
            yield from _unpack(part, item)
    elif isinstance(target, ast.Name):
        yield target.id, row


def _patterns(pattern: ast.pattern) -> list[ast.expr]:
    """Return the literals that a `case` pattern matches."""
    match pattern:
        case ast.MatchValue(value):
            return [value]
        case ast.MatchSingleton(constant):
            return [ast.Constant(constant)]
        case ast.MatchOr(options):
            return [literal for option in options for literal in _patterns(option)]
        case ast.MatchSequence(items) if all(items_literals := [_patterns(item) for item in items]):
            return [ast.Tuple([literal[0] for literal in items_literals], ast.Load())]
    return []
