"""Finds the places where code singles out exact values: equality tests, `match` cases and table lookups."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from selfcorrect.languages.fitted_code.literals import (
    ERROR,
    UNKNOWN,
    DictItems,
    FunctionNode,
    LiteralKey,
    StaticValue,
    comparison_key,
    evaluate_literal,
    is_known,
    last_name,
    parameter_names,
)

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
    is_part: bool = False
    """It is about an element or an attribute, not a whole argument."""
    is_named: bool = False
    """The value is a constant with a name, such as `MAX_RETRIES`."""


@dataclass(frozen=True)
class SpecialCase:
    """Where all the pins hold, the code gives this answer."""

    constraints: tuple[InputConstraint, ...]
    answer: StaticValue
    line: int

    @cached_property
    def identity(self) -> tuple[tuple[LiteralKey, ...], LiteralKey]:
        """The same for the same code, wherever it stands and whatever its variables are called."""
        return tuple(sorted(comparison_key(pin.value) for pin in self.constraints)), comparison_key(self.answer)


@dataclass(frozen=True)
class FunctionSummary:
    """A function, or the top level of a module."""

    name: str
    node: FunctionNode | ast.Module
    special_cases: tuple[SpecialCase, ...]
    iterates: bool
    """It has a loop or calls itself."""


Conditions = list[tuple[InputConstraint, ...]]
"""Alternatives, each of which is a set of pins that hold together."""

_ALWAYS: Conditions = [()]


def find_constants(body: Sequence[ast.AST], known: Mapping[str, StaticValue]) -> dict[str, StaticValue]:
    """`known`, and the names that the code sets once, to a literal."""
    found = dict(known)
    for name, values in _assignments(body).items():
        found[name] = evaluate_literal(values[0], found) if len(values) == 1 else UNKNOWN
    for node in walk_scope(body):
        match node:
            case ast.Assign([ast.Subscript(ast.Name(name), key)], value) if isinstance(
                rows := found.get(name), DictItems
            ):
                if is_known(row := (evaluate_literal(key, found), evaluate_literal(value, found))):
                    found[name] = DictItems((*rows, row))
    return found


def summarize_functions(module: ast.Module, known: Mapping[str, StaticValue]) -> Iterator[FunctionSummary]:
    """`known` holds the values of imported names."""
    top = find_constants(module.body, known)
    for node in map(_as_function, ast.walk(module)):
        if isinstance(node, FunctionNode | ast.Module):
            name, given = ("", []) if isinstance(node, ast.Module) else (node.name, parameter_names(node))
            names = find_constants(node.body, top) | dict.fromkeys(given, UNKNOWN)
            found = _SpecialCaseFinder(node.body, names, given).block(node.body, _ALWAYS)
            iterates = any(
                isinstance(each, _LOOPS) or (isinstance(each, ast.Call) and last_name(each.func) in (name, "reduce"))
                for each in ast.walk(node)
            )
            yield FunctionSummary(name, node, tuple(dict.fromkeys(found)), iterates)


def walk_scope(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """In source order, and without the insides of nested functions."""
    stack = list(reversed(body))
    while stack:
        yield (node := stack.pop())
        if not isinstance(node, FunctionNode):
            stack += reversed(list(ast.iter_child_nodes(node)))


def _assignments(body: Sequence[ast.AST]) -> dict[str, list[ast.AST]]:
    found: dict[str, list[ast.AST]] = {}
    for node in walk_scope(body):
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                found.setdefault(name, []).append(value)
            case ast.NamedExpr(ast.Name(name), value):
                found.setdefault(name, []).append(value)
            case ast.AugAssign(ast.Name(name)):
                found.setdefault(name, []).extend([node, node])
    return found


def _as_function(node: ast.AST) -> ast.AST:
    """`f = lambda x: ...` as a definition."""
    match node:
        case ast.Assign([ast.Name(name)], ast.Lambda(given, ast.expr() as body)):
            return ast.copy_location(ast.FunctionDef(name, given, [ast.Return(body)], [], None, None), node)
    return node


class _SpecialCaseFinder:
    """Walks one function, and keeps track of the pins that hold on the way to each answer."""

    def __init__(self, body: Sequence[ast.AST], names: dict[str, StaticValue], given: Sequence[str]) -> None:
        self._names, self._given = names, set(given) - {"self", "cls"}
        self._aliases = {name: values[0] for name, values in _assignments(body).items() if len(values) == 1}
        targets = (node.target for node in walk_scope(body) if isinstance(node, ast.For | ast.comprehension))
        self._loop_variables = {last_name(part) for target in targets for part in ast.walk(target)}

    def block(self, body: Sequence[ast.AST], held: Conditions) -> Iterator[SpecialCase]:
        for node in body:
            yield from self._statement(node, held)
            if isinstance(node, ast.If) and node.body and isinstance(node.body[-1], ast.Return | ast.Raise):
                held = _both(held, self._conditions(node.test, False))

    def _statement(self, node: ast.AST, held: Conditions) -> Iterator[SpecialCase]:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                pass
            case ast.If(test, body, otherwise):
                yield from self.block(body, _both(held, self._conditions(test, True)))
                yield from self.block(otherwise, _both(held, self._conditions(test, False)))
            case ast.Match(subject, cases):
                for case in cases:
                    found = [pins for each in _patterns(case.pattern) for pins in self._equal(subject, each)]
                    guard = self._conditions(case.guard, True) if case.guard else _ALWAYS
                    yield from self.block(case.body, _both(_both(held, found or _ALWAYS), guard))
            case ast.For(target, rows, body) if isinstance(table := evaluate_literal(rows, self._names), tuple):
                for row in table[:_MAX_ALTERNATIVES]:
                    yield from self._with_row(target, row, body, held)
            case ast.Return(ast.expr() as value) | ast.Assign(_, value) | ast.AnnAssign(_, _, ast.expr() as value):
                yield from self._answer(value, held, isinstance(node, ast.Return))
            case ast.Expr(ast.Call(callee, given)) if given and (last_name(callee) in _OUTPUT or held != _ALWAYS):
                yield from self._answer(given[-1], held, False)
            case ast.AugAssign():
                yield from (SpecialCase(pins, UNKNOWN, node.lineno) for pins in held if pins)
            case ast.Raise():
                yield from (SpecialCase(pins, ERROR, node.lineno) for pins in held if pins)
            case _:
                inner = (each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr))
                yield from self.block(list(inner), held)

    def _with_row(
        self, target: ast.expr, row: StaticValue, body: list[ast.stmt], held: Conditions
    ) -> Iterator[SpecialCase]:
        """One pass of a loop over a literal table. Loops inside it are left out, as their rows would multiply."""
        outer = self._names
        self._names = {**outer, **dict(_unpacked(target, row))}
        found = list(
            self.block([each for each in body if not any(isinstance(n, ast.For) for n in ast.walk(each))], held)
        )
        self._names = outer
        yield from found

    def _answer(self, node: ast.expr, held: Conditions, is_returned: bool) -> Iterator[SpecialCase]:
        value = evaluate_literal(node, self._names)
        match node:
            case _ if is_known(value):
                pass
            case ast.IfExp(test, then, otherwise):
                yield from self._answer(then, _both(held, self._conditions(test, True)), is_returned)
                yield from self._answer(otherwise, _both(held, self._conditions(test, False)), is_returned)
                return
            case ast.Subscript() | ast.Call() if entries := self._entries(node):
                for conditions, answer in entries:
                    yield from (SpecialCase(pins, answer, node.lineno) for pins in _both(held, conditions) if pins)
                return
            case ast.BoolOp(ast.And(), [*tests, last]) if is_known(evaluate_literal(last, self._names)):
                yield from self._answer(last, _both(held, self._conditions(ast.BoolOp(ast.And(), tests), True)), False)
            case ast.BoolOp(_, options):
                for option in (each for each in options if isinstance(each, ast.Subscript | ast.Call | ast.BoolOp)):
                    yield from self._answer(option, held, False)
            case ast.Call(_, [inner]):
                yield from self._answer(inner, held, False)
        for truth in (True, False) if is_returned and not is_known(value) else ():
            if (found := self._conditions(node, truth)) != _ALWAYS:
                yield from (SpecialCase(pins, truth, node.lineno) for pins in _both(held, found) if pins)
        yield from (SpecialCase(pins, value, node.lineno) for pins in held if pins)

    def _entries(self, lookup: ast.expr) -> list[tuple[Conditions, StaticValue]]:
        """What a lookup in a literal table can give, each with the pins that select it."""
        match lookup:
            case ast.Subscript(answers, ast.Call(ast.Attribute(inputs, "index" | "indexOf"), [subject])):
                table: ast.expr = ast.Call(ast.Name("dict"), [ast.Call(ast.Name("zip"), [inputs, answers], [])], [])
            case ast.Subscript(table, subject) | ast.Call(ast.Attribute(table, "get"), [subject, *_]):
                pass
            case _:
                return []
        return [
            (_both(outer, self._pins(subject, key)), value)
            for outer, rows in self._entries(table) or [(_ALWAYS, evaluate_literal(table, self._names))]
            if isinstance(rows, tuple)
            for key, value in (rows if isinstance(rows, DictItems) else enumerate(rows))
        ]

    def _conditions(self, test: ast.AST, truth: bool, depth: int = 0) -> Conditions:
        """The pins under which `test` has this truth value."""
        match test:
            case ast.Name(name) if name in self._aliases and depth < 3:
                return self._conditions(self._aliases[name], truth, depth + 1)
            case ast.UnaryOp(ast.Not(), inner):
                return self._conditions(inner, not truth, depth)
            case ast.BoolOp(sign, tests):
                each = [self._conditions(part, truth, depth) for part in tests]
                if isinstance(sign, ast.And) != truth:
                    return list(dict.fromkeys(pins for alternatives in each for pins in alternatives))
                found = _ALWAYS
                for alternatives in each:
                    found = _both(found, alternatives)
                return found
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
                return [tuple(replace(pin, is_named=is_named) for pin in pins) for pins in self._pins(subject, value)]
        return _ALWAYS

    def _member(self, subject: ast.expr, options: ast.expr) -> Conditions:
        rows = evaluate_literal(options, self._names)
        values = [row[0] for row in rows] if isinstance(rows, DictItems) else rows if isinstance(rows, tuple) else ()
        return [pins for value in values for pins in self._pins(subject, value)] or _ALWAYS

    def _pins(self, subject: ast.AST, value: StaticValue) -> Conditions:
        if isinstance(subject, ast.Name) and subject.id not in self._given:
            subject = self._aliases.get(subject.id, subject)
        if isinstance(subject, ast.Tuple | ast.List) and isinstance(value, tuple) and len(value) == len(subject.elts):
            pins = [self._pin(part, item) for part, item in zip(subject.elts, value, strict=True)]
        else:
            pins = [self._pin(subject, value)]
        return [tuple(pin for pin in pins if pin and is_known(pin.value))]

    def _pin(self, subject: ast.AST, value: StaticValue, depth: int = 0) -> InputConstraint | None:
        """None unless the subject is an input, a part of one, or one in another form, such as `str(x)`."""
        match subject:
            case ast.Name(name):
                return self._variable_pin(name, value, depth)
            case ast.Call(ast.Name("len"), [inner]):
                return (pin := self._pin(inner, value, depth)) and replace(pin, is_length=True)
            case ast.Attribute(owner, name) | ast.Subscript(owner, ast.Constant(str(name))):
                return self._pin(owner, value, depth) and InputConstraint(name, value, is_part=True)
            case ast.Subscript(owner, index) if isinstance(index, ast.Slice) or is_known(evaluate_literal(index, {})):
                return (pin := self._pin(owner, value, depth)) and replace(pin, is_part=True)
            case ast.Call(callee, given):
                if last_name(callee) in _UNORDERED and not (given and isinstance(given[0], ast.List | ast.Tuple)):
                    return None  # a pattern that many inputs have, such as a straight in a hand of cards
                inner_parts = [*given, *([callee.value] if isinstance(callee, ast.Attribute) else [])]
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
        return next(filter(None, (self._pin(part, value, depth) for part in inner_parts)), None)

    def _variable_pin(self, name: str, value: StaticValue, depth: int) -> InputConstraint | None:
        if name in self._given:
            return InputConstraint(name, value)
        if name in self._loop_variables or self._names.get(name, UNKNOWN) is not UNKNOWN:
            return None
        if name not in self._aliases:
            return InputConstraint(name, value, is_part=True)
        pin = self._pin(self._aliases[name], value, depth + 1) if depth < 3 else None
        return pin and replace(pin, name=f"{pin.name} {name}")


def _both(first: Conditions, second: Conditions) -> Conditions:
    if first == _ALWAYS or second == _ALWAYS:
        return second if first == _ALWAYS else first
    first = first[: _MAX_ALTERNATIVES // len(second) + 1]
    # Two values for one variable cannot hold together, as in `if x in table: return table[x]`.
    joined = (tuple(dict.fromkeys((*one, *other))) for one in first for other in second if not _clash(one, other))
    return list(dict.fromkeys(joined)) or second


def _clash(one: tuple[InputConstraint, ...], other: tuple[InputConstraint, ...]) -> bool:
    pairs = ((a, b) for a in one for b in other if a.name == b.name and a.is_length == b.is_length)
    return any(a.value != b.value and not (a.is_part and b.is_part) for a, b in pairs)


def _unpacked(target: ast.expr, row: StaticValue) -> Iterator[tuple[str, StaticValue]]:
    if isinstance(target, ast.Tuple | ast.List) and isinstance(row, tuple):
        for part, item in zip(target.elts, row, strict=False):
            yield from _unpacked(part, item)
    elif isinstance(target, ast.Name):
        yield target.id, row


def _patterns(pattern: ast.pattern) -> list[ast.expr]:
    """The literals that a `case` matches."""
    match pattern:
        case ast.MatchValue(value):
            return [value]
        case ast.MatchSingleton(constant):
            return [ast.Constant(constant)]
        case ast.MatchOr(options):
            return [each for option in options for each in _patterns(option)]
        case ast.MatchSequence(items) if all(found := [_patterns(item) for item in items]):
            return [ast.Tuple([each[0] for each in found], ast.Load())]
    return []
