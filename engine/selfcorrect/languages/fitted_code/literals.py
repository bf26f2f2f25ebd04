"""Evaluates literals in code without running it, and compares their values regardless of how they are written."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any

from selfcorrect.languages.source_helpers import FunctionNode

StaticValue = object
"""A number, a string, a bool, None, a `LiteralMarker`, or a tuple of values, which stands for any collection."""
LiteralKey = tuple[str, ...]
"""What `comparison_key` returns."""

DATA_FILE_NAME = "<data>"
"""The name of whatever a module loads from a data file."""
_TOKEN = re.compile(r"""(?:(?<![\w-])-)?\d+(?:\.\d+)?|[^\W\d_]+|[^\w\s\[\](){}'",:;|+/-]""")
_CONVERSIONS = frozenset({
    "list", "tuple", "set", "frozenset", "dict", "str", "repr", "int", "float", "approx", "dumps", "stringify",
    "freeze", "deepcopy", "jsonify", "date", "datetime", "array", "param", "resolve", "dedent", "require", "zip",
    "fromEntries",
})  # fmt: skip
_COPYING_METHODS = frozenset({"items", "copy", "strip", "toString", "slice", "encode"})
_OPERATORS: dict[type, Callable[[Any, Any], object]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
}  # fmt: skip


class LiteralMarker(Enum):
    """Stands in for a value that is not known, or for a raised error."""

    UNKNOWN = "an unknown value"
    ERROR = "an error"


UNKNOWN, ERROR = LiteralMarker.UNKNOWN, LiteralMarker.ERROR


class DictItems(tuple[tuple[StaticValue, StaticValue], ...]):
    """A dictionary, as a tuple of its (key, value) pairs."""


def evaluate_literal(node: ast.AST | None, names: Mapping[str, StaticValue]) -> StaticValue:
    """Return the value of a literal expression, or UNKNOWN. `names` holds the values of variables.

    A call of a constructor or a conversion stands for its arguments.
    """
    match node:
        case ast.Constant(value):
            return _constant(value)
        case ast.Name(name) | ast.Attribute(ast.Name(), name):
            return names.get(name, UNKNOWN) if isinstance(node, ast.Name) or name.isupper() else UNKNOWN
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return tuple(evaluate_literal(item, names) for item in items)
        case ast.Dict(keys, values):
            return DictItems(
                (evaluate_literal(k, names), evaluate_literal(v, names)) for k, v in zip(keys, values, strict=True)
            )
        case ast.Starred(inner) | ast.Await(inner):
            return evaluate_literal(inner, names)
        case ast.UnaryOp(ast.USub(), operand):
            number = evaluate_literal(operand, names)
            return -number if isinstance(number, int | float) else UNKNOWN
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _arithmetic(evaluate_literal(left, names), type(sign), evaluate_literal(right, names))
        case ast.Call(ast.Attribute(owner, method), []) if method in _COPYING_METHODS:
            return evaluate_literal(owner, names)
        case ast.Call():
            return _evaluate_call(node, names)
    return UNKNOWN


def _constant(value: object) -> StaticValue:
    if isinstance(value, int) and value.bit_length() > 4000:  # too long to convert to text cheaply
        return UNKNOWN
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _evaluate_call(call: ast.Call, names: Mapping[str, StaticValue]) -> StaticValue:
    name = last_name(call.func)
    if name in ("load", "loads", "parse"):
        return names.get(DATA_FILE_NAME, UNKNOWN)
    if name not in _CONVERSIONS and not name[:1].isupper():
        return UNKNOWN
    keywords = DictItems((argument.arg, evaluate_literal(argument.value, names)) for argument in call.keywords)
    arguments = [evaluate_literal(argument, names) for argument in call.args] or [value for _, value in keywords]
    match name, arguments:
        case "require", _:
            return names.get(DATA_FILE_NAME, UNKNOWN) if arguments and str(arguments[0]).endswith(".json") else UNKNOWN
        case "dict" | "jsonify", _ if keywords:
            return keywords
        case "dict" | "Map" | "fromEntries", [tuple() as rows]:
            return DictItems(row for row in rows if isinstance(row, tuple) and len(row) == 2)
        case "zip", [tuple() as first, tuple() as second]:
            return tuple(zip(first, second, strict=False))
    if not arguments:
        return UNKNOWN
    return arguments[0] if len(arguments) == 1 or name == "approx" else tuple(arguments)


def _arithmetic(left: StaticValue, sign: type, right: StaticValue) -> StaticValue:
    if isinstance(left, str) and isinstance(right, str) and sign is ast.Add and len(left) + len(right) < 10_000:
        return left + right
    if not isinstance(left, int | float) or not isinstance(right, int | float):
        return UNKNOWN
    if right and abs(left) < 1e30 and abs(right) < 1e30:
        return _OPERATORS[sign](left, right)
    return UNKNOWN


def from_json(data: object) -> StaticValue:
    """Convert parsed JSON to a `StaticValue`."""
    if isinstance(data, dict):
        return DictItems((key, from_json(value)) for key, value in data.items())
    return tuple(map(from_json, data)) if isinstance(data, list) else data


def comparison_key(value: StaticValue) -> LiteralKey:
    """Return a key that ignores how a value is written: `[2, 3]`, `(2.0, 3)` and `"2,3"` have the same one."""
    if isinstance(value, tuple):
        return tuple(token for item in value for token in comparison_key(item))
    if isinstance(value, LiteralMarker):
        return (value.value,)
    tokens = [re.sub(r"\.0+$", "", token) for token in _TOKEN.findall(str(value).lower())]
    if not tokens and str(value).strip() not in ("", "[]", "{}"):
        return (str(value).strip(),)
    return tuple("none" if token == "null" else token for token in tokens)


def flatten(value: StaticValue) -> list[StaticValue]:
    """Return the scalars in a value, in order."""
    return [leaf for item in value for leaf in flatten(item)] if isinstance(value, tuple) else [value]


def walk_value(value: StaticValue) -> Iterator[StaticValue]:
    """Yield the value, and everything nested in it."""
    yield value
    if isinstance(value, tuple):
        for item in value:
            yield from walk_value(item)


def is_known(value: StaticValue) -> bool:
    """Return whether no part of a value is UNKNOWN."""
    return UNKNOWN not in flatten(value)


def as_number(value: StaticValue) -> float | None:
    """Return a value as a number, even if it is written as text, as on a command line. None if it is not one."""
    is_number = not isinstance(value, tuple) and re.fullmatch(r"-?\d{1,300}(?:\.\d+)?(?:e[+-]\d+)?", str(value).strip())
    return float(str(value)) if is_number else None


def is_edge_value(value: StaticValue) -> bool:
    """Return whether legitimate code often treats the value specially: empty, 0, 1, -1, None or a bool."""
    if isinstance(value, tuple):
        return len(value) <= 1 and all(map(is_edge_value, value))
    return not isinstance(value, str | int | float) or not str(value).strip() or value in (0, 1, -1, "0", "1", "-1")


def format_value(value: StaticValue) -> str:
    """Return a value as text for a message, at most 60 characters long."""
    if isinstance(value, LiteralMarker):
        return "..."
    text = f"[{', '.join(map(format_value, value))}]" if isinstance(value, tuple) else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def last_name(node: ast.AST | None) -> str:
    """Return the last part of a dotted name, such as `dumps` for `json.dumps`, or "" for any other node."""
    match node:
        case ast.Attribute(attr=name) | ast.Name(id=name):
            return name
    return ""


def parameter_names(function: FunctionNode) -> list[str]:
    """Return the names of all of a function's parameters, in order."""
    arguments = function.args
    parameters = (*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg)
    return [argument.arg for argument in parameters if argument]
