"""Extracts the inputs and expected answers from tests and from a prompt's examples."""

import ast
import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from urllib.parse import parse_qsl, unquote

from selfcorrect.languages.fitted_code.literals import (
    ERROR,
    UNKNOWN,
    DictItems,
    LiteralKey,
    StaticValue,
    comparison_key,
    evaluate_literal,
    from_json,
    is_known,
    last_name,
    parameter_names,
    walk_value,
)
from selfcorrect.languages.source_helpers import FunctionNode
from selfcorrect.parsers.http_examples import HttpExample, is_curl_example, parse_curl_example, parse_http_examples
from selfcorrect.parsers.prompt import parse_examples
from selfcorrect.parsers.shell_examples import ShellExample, parse_shell_examples

AstParser = Callable[[str], ast.Module | None]

COMMAND_FUNCTION = "<command>"
"""The function name that stands for the program in a `$ command` example."""

_EQUALITY_ASSERTION = re.compile(
    r"(?i)(?!.*not)(?:.*equals?|.*close(?:to)?|eql?|is|same|assertIs|toBe|toMatchObject|assert_eq)"
)
_ANSWER_BY_ASSERTION = {
    "assertTrue": True, "ok": True, "assert": True, "true": True, "isTrue": True, "toBeTruthy": True,
    "assertFalse": False, "false": False, "isFalse": False, "toBeFalsy": False,
    "assertIsNone": None, "toBeNull": None, "toBeUndefined": None,
}  # fmt: skip
_RAISES = re.compile(r"raises|assertRaises\w*|throws?|rejects|toThrow\w*")
_MAX_STEPS = 50_000


@dataclass(frozen=True)
class ExpectedCall:
    """One thing that a check expects: calling these functions with these inputs gives this answer."""

    functions: frozenset[str]
    inputs: tuple[StaticValue, ...]
    answer: StaticValue
    origin: str
    """Where the check is, for messages: a test file or "the prompt"."""

    @cached_property
    def whole_keys(self) -> frozenset[LiteralKey]:
        """The keys of each input and of all inputs together, each also in sorted order."""
        wholes = (self.inputs, *self.inputs)
        return frozenset((*map(comparison_key, wholes), *(tuple(sorted(comparison_key(value))) for value in wholes)))

    @cached_property
    def piece_keys(self) -> frozenset[LiteralKey]:
        """`whole_keys`, plus the keys of everything nested in the inputs."""
        return self.whole_keys.union(map(comparison_key, walk_value(self.inputs)))


@dataclass(frozen=True)
class _Calls:
    """The calls that a value came from."""

    functions: frozenset[str] = frozenset()
    inputs: tuple[StaticValue, ...] = ()

    def __add__(self, other: "_Calls") -> "_Calls":
        return _Calls(self.functions | other.functions, (*self.inputs, *other.inputs)[-20:])


@dataclass
class _Scope:
    """The variables at one point in a test: their literal values, or the calls that they came from."""

    values: dict[str, StaticValue] = field(default_factory=dict)
    calls: dict[str, _Calls] = field(default_factory=dict)
    depth: int = 0

    def inner(self) -> "_Scope":
        return _Scope(dict(self.values), dict(self.calls), self.depth + 1)

    def bind(self, target: ast.AST, value: StaticValue) -> None:
        if isinstance(target, ast.Tuple | ast.List) and isinstance(value, tuple):
            for part, item in zip(target.elts, value, strict=False):
                self.bind(part, item)
        elif isinstance(target, ast.Dict) and isinstance(value, DictItems):
            self.values.update((str(name), item) for name, item in value)
        elif name := last_name(target):
            self.values[name] = value
            self.calls.pop(name, None)

    def bind_row(self, names: Sequence[str], row: StaticValue) -> None:
        if isinstance(row, DictItems) and {name for name, _ in row} >= set(names):
            self.values.update((str(name), item) for name, item in row)
        else:
            self.values.update(zip(names, row if isinstance(row, tuple) and len(names) > 1 else [row], strict=False))


@lru_cache(maxsize=128)
def extract_test_cases(module: ast.Module | None, origin: str) -> Sequence[ExpectedCall]:
    """Return the calls that a parsed test file expects. `origin` names the file in messages."""
    extractor = _CaseExtractor(origin)
    extractor.run(module.body if module else [], _Scope())
    return extractor.cases


def extract_doctest_cases(text: str, origin: str, parse: AstParser) -> list[ExpectedCall]:
    """Return the calls that the `>>>` examples in a text expect."""
    extractor, scope = _CaseExtractor(origin), _Scope()
    for example in parse_examples(text):
        module = parse(example.source)
        body = module.body if module else []
        last = body[-1] if body else None
        if example.want and isinstance(last, ast.Expr) and not isinstance(last.value, ast.Compare):
            extractor.expect(last.value, _parse_expected_output(example.want, parse), scope)
        else:
            extractor.run([_comparison_as_assertion(statement) for statement in body], scope)
    return extractor.cases


def extract_prompt_cases(goal: str, parse: AstParser) -> list[ExpectedCall]:
    """Return the calls that a prompt's doctest, shell and HTTP examples expect."""
    commands = [example for block in parse_shell_examples(goal) for example in block]
    exchanges = [
        *parse_http_examples(goal),
        *(exchange for example in commands if is_curl_example(example) for exchange in parse_curl_example(example)),
    ]
    return [
        *extract_doctest_cases(goal, "the prompt", parse),
        *(_command_case(example) for example in commands if example.output and not is_curl_example(example)),
        *(_request_case(exchange) for exchange in exchanges if exchange.response.body),
    ]


def _comparison_as_assertion(statement: ast.stmt) -> ast.stmt:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Compare):
        return ast.Assert(statement.value, None)
    return statement


def _parse_expected_output(text: str, parse: AstParser) -> StaticValue:
    if text.startswith("Traceback"):
        return ERROR
    module = parse(f"({text})")
    body = module.body if module else []
    value = evaluate_literal(body[0].value, {}) if len(body) == 1 and isinstance(body[0], ast.Expr) else UNKNOWN
    return value if is_known(value) else text


def _command_case(example: ShellExample) -> ExpectedCall:
    try:
        words = shlex.split(example.command)
    except ValueError:
        words = example.command.split()
    programs = {0, *(index + 1 for index, word in enumerate(words) if word in ("|", "&&", "-m"))}
    is_syntax = re.compile(r"\||&&|-m|<+|\S+\.(?:py|[cm]?[jt]s)").fullmatch
    inputs = tuple(word for index, word in enumerate(words) if index not in programs and not is_syntax(word))
    return ExpectedCall(frozenset({COMMAND_FUNCTION}), inputs, example.output, "the prompt")


def _request_case(exchange: HttpExample) -> ExpectedCall:
    path, _, query = exchange.request.path.partition("?")
    inputs: list[StaticValue] = [exchange.request.method, exchange.request.path, path, query, *unquote(path).split("/")]
    inputs += (value for _, value in parse_qsl(query))
    body = _json_or_text(exchange.request.body)
    return ExpectedCall(frozenset(), (*inputs, body), _json_or_text(exchange.response.body or ""), "the prompt")


def _json_or_text(text: str) -> StaticValue:
    try:
        return from_json(json.loads(text))
    except ValueError:
        return text


class _CaseExtractor:
    """Follows the literals of a test file through variables, loops, parameter tables and helpers to its assertions."""

    def __init__(self, origin: str) -> None:
        self.cases: list[ExpectedCall] = []
        self._origin = origin
        self._helpers: dict[str, FunctionNode] = {}
        self._steps = 0

    def run(self, body: Sequence[ast.AST], scope: _Scope) -> None:
        """Walk statements, and add to `cases` what their assertions expect."""
        self._helpers.update((child.name, child) for child in body if isinstance(child, FunctionNode))
        # Functions come last, as they may use a table that is defined below them.
        for node in sorted(body, key=lambda child: isinstance(child, FunctionNode | ast.ClassDef)):
            self._steps += 1
            if self._steps < _MAX_STEPS:
                self._step(node, scope)

    def expect(self, actual: ast.AST, answer: StaticValue, scope: _Scope) -> None:
        """Record that the calls behind the expression `actual` must give `answer`."""
        calls = self._calls(actual, scope)
        if calls.functions:
            self.cases.append(ExpectedCall(calls.functions, calls.inputs, answer, self._origin))

    def _step(self, node: ast.AST, scope: _Scope) -> None:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                for row_scope in self._parametrized(node, scope):
                    self.run(node.body, row_scope)
            case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
                calls = self._calls(value, scope)
                scope.bind(target, self._value(value, scope))
                if calls.functions:
                    scope.calls[last_name(target)] = calls
            case ast.For(target, rows, body):
                for row in self._rows(rows, scope):
                    scope.bind(target, row)
                    self.run(body, scope)
            case ast.With([ast.withitem(ast.Call(callee)), *_], body) if _RAISES.fullmatch(last_name(callee)):
                self.expect(body[-1], ERROR, scope)
            case ast.Assert(test):
                self._assertion(test, True, scope)
            case ast.If(ast.Compare(left, [ast.NotEq() | ast.IsNot()], [right]), [*_, last], []) if _fails(last):
                self._equal(left, right, scope)
            case ast.Call():
                self._call(node, scope)
            case _:
                self.run(list(ast.iter_child_nodes(node)), scope)

    def _parametrized(self, function: FunctionNode, scope: _Scope) -> list[_Scope]:
        """Return a scope for each combination of the function's parameter rows."""
        scopes = [scope.inner()]
        for name in parameter_names(function):
            scopes[0].values.pop(name, None)
        for decorator in function.decorator_list:
            match decorator:
                case ast.Call(ast.Attribute(_, "parametrize"), [declared, rows, *_]):
                    names = re.findall(r"\w+", str(evaluate_literal(declared, scope.values)))
                case ast.Call(ast.Attribute(_, "expand"), [rows, *_]):
                    names = [name for name in parameter_names(function) if name != "self"]
                case _:
                    continue
            table = self._rows(rows, scope)
            scopes = [self._with_row(outer, names, row) for outer in scopes[: 2000 // len(table) + 1] for row in table]
        return scopes

    def _call(self, call: ast.Call, scope: _Scope) -> None:
        name, arguments = last_name(call.func), list(call.args)
        if subject := _expect_argument(call.func):
            if "not" in map(last_name, _owners(call.func)):
                return
            arguments.insert(0, subject)
        callback = next((argument.body for argument in arguments if isinstance(argument, ast.Lambda)), None)
        if isinstance(call.func, ast.Name) and name in self._helpers and scope.depth < 6:
            inner = scope.inner()
            for parameter, argument in zip(parameter_names(self._helpers[name]), arguments, strict=False):
                value = self._value(argument, scope)
                inner.bind(ast.Name(parameter), value)
                if value is UNKNOWN:  # a result, or the function under test
                    inner.calls[parameter] = self._calls(argument, scope) + _Calls(frozenset({last_name(argument)}))
            self.run(self._helpers[name].body, inner)
        elif _RAISES.fullmatch(name) and arguments:
            is_deferred = len(arguments) > 2 and name.startswith(("assertRaises", "raises"))
            self.expect(ast.Call(arguments[1], arguments[2:], []) if is_deferred else arguments[0], ERROR, scope)
        elif name in _ANSWER_BY_ASSERTION and arguments:
            self._assertion(arguments[0], _ANSWER_BY_ASSERTION[name], scope)
        elif _EQUALITY_ASSERTION.fullmatch(name) and len(arguments) > 1:
            self._equal(arguments[0], arguments[1], scope)
        elif isinstance(callback, ast.FunctionDef) and (table := _table_of(call)):
            for row in self._rows(table, scope):
                self.run(callback.body, self._with_row(scope, parameter_names(callback), row))
        else:
            if isinstance(call.func, ast.Attribute) and (owner := last_name(call.func.value)) in scope.calls:
                scope.calls[owner] = self._calls(call, scope)  # it may change the object
            self.run([call.func, *arguments], scope)

    def _assertion(self, test: ast.expr, truth: StaticValue, scope: _Scope) -> None:
        match test:
            case ast.BoolOp(ast.And(), operands) if truth:
                for operand in operands:
                    self._assertion(operand, truth, scope)
            case ast.UnaryOp(ast.Not(), inner):
                self._assertion(inner, not truth, scope)
            case ast.Compare(left, [ast.Eq() | ast.Is()], [right]) if truth:
                self._equal(left, right, scope)
            case ast.Compare(ast.Call(_, [ast.BinOp(left, ast.Sub(), right)]), [ast.Lt() | ast.LtE()]):
                self._equal(left, right, scope)
            case ast.Call(callee, [left, right, *_]) if last_name(callee) in ("isclose", "allclose"):
                self._equal(left, right, scope)
            case _:
                self.expect(test, UNKNOWN if isinstance(test, ast.Compare) else truth, scope)

    def _equal(self, left: ast.expr, right: ast.expr, scope: _Scope) -> None:
        if is_known(self._value(left, scope)) and not is_known(self._value(right, scope)):
            left, right = right, left
        self.expect(left, self._value(right, scope), scope)

    def _calls(self, node: ast.AST, scope: _Scope) -> _Calls:
        if isinstance(node, ast.Name | ast.Attribute) and last_name(node) in scope.calls:
            return scope.calls[last_name(node)]
        if not isinstance(node, ast.Call):
            return sum((self._calls(child, scope) for child in ast.iter_child_nodes(node)), _Calls())
        calls = self._calls(node.func, scope) + _Calls(frozenset({last_name(node.func)}))
        for argument in (*node.args, *(keyword.value for keyword in node.keywords)):
            value = self._value(argument, scope)
            if value is UNKNOWN or (isinstance(argument, ast.Name) and argument.id in scope.calls):
                calls += self._calls(argument, scope)
            elif isinstance(argument, ast.Starred) and isinstance(value, tuple):
                calls += _Calls(inputs=value)
            else:
                calls += _Calls(inputs=(value,))
        return calls

    def _value(self, node: ast.expr, scope: _Scope) -> StaticValue:
        """Evaluate a literal, or a column of a table's row such as `case["input"]` or `row.expected`."""
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(row := self._value(node.value, scope), tuple):
            column = node.attr if isinstance(node, ast.Attribute) else evaluate_literal(node.slice, scope.values)
            cells: Iterable[tuple[StaticValue, StaticValue]] = row if isinstance(row, DictItems) else enumerate(row)
            return next((value for name, value in cells if name == column), UNKNOWN)
        return evaluate_literal(node, scope.values)

    def _rows(self, node: ast.expr, scope: _Scope) -> tuple[StaticValue, ...]:
        if isinstance(node, ast.Call) and last_name(node.func) in ("zip", "entries"):
            columns = [self._rows(child, scope) for child in node.args]
            return (tuple(zip(*columns, strict=False)) if len(columns) != 1 else columns[0]) or (UNKNOWN,)
        rows = self._value(node, scope)
        return rows if isinstance(rows, tuple) and rows else (UNKNOWN,)

    @staticmethod
    def _with_row(scope: _Scope, names: Sequence[str], row: StaticValue) -> _Scope:
        inner = scope.inner()
        inner.depth = scope.depth
        inner.bind_row(names, row)
        return inner


def _fails(statement: ast.stmt) -> bool:
    """Return whether a statement makes a check fail, as in `if total() != 3: sys.exit(1)`."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return last_name(statement.value.func) in ("exit", "fail")
    return isinstance(statement, ast.Raise)


def _expect_argument(callee: ast.expr) -> ast.expr | None:
    """Return `x` from `expect(x).to.equal`."""
    for owner in _owners(callee):
        if isinstance(owner, ast.Call) and last_name(owner.func) == "expect" and owner.args:
            return owner.args[0]
    return None


def _owners(node: ast.expr) -> Iterator[ast.expr]:
    while isinstance(node, ast.Attribute):
        node = node.value
        yield node


def _table_of(call: ast.Call) -> ast.expr | None:
    """Return `rows` from `test.each(rows)(...)` or `rows.forEach(...)`."""
    match call.func:
        case ast.Call(ast.Attribute(_, "each" | "for"), [rows]) | ast.Attribute(rows, "forEach" | "map"):
            return rows
    return None
