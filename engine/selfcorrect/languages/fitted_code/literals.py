"""Literal values as they are read from code, and how they are compared with one another."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any

StaticValue = object
"""A number, a string, a bool, None, a `Marker`, or a tuple of values, which stands for any collection."""
LiteralKey = tuple[str, ...]
FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef


class LiteralMarker(Enum):
    UNKNOWN = "an unknown value"
    ERROR = "an error"


UNKNOWN, ERROR = LiteralMarker.UNKNOWN, LiteralMarker.ERROR
DATA_FILE_NAME = "<data>"
"""The name of whatever a module loads from a data file."""


class DictItems(tuple[tuple[StaticValue, StaticValue], ...]):
    """A dictionary's items."""


_TOKEN = re.compile(r"""(?:(?<![\w-])-)?\d+(?:\.\d+)?|[^\W\d_]+|[^\w\s\[\](){}'",:;|+/-]""")
_CONVERSIONS = frozenset({
    "list", "tuple", "set", "frozenset", "dict", "str", "repr", "int", "float", "approx", "dumps", "stringify",
    "freeze", "deepcopy", "jsonify", "date", "datetime", "array", "param", "resolve", "dedent", "require", "zip",
    "fromEntries",
})  # fmt: skip
_COPIES = frozenset({"items", "copy", "strip", "toString", "slice", "encode"})
_OPERATORS: dict[type, Callable[[Any, Any], object]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
}  # fmt: skip


def evaluate_literal(node: ast.AST | None, names: Mapping[str, StaticValue]) -> StaticValue:
    """The value of a literal expression, or UNKNOWN. A constructor or a conversion stands for its arguments."""
    match node:
        case ast.Constant(value):
            is_huge = isinstance(value, int) and value.bit_length() > 4000
            return UNKNOWN if is_huge else value.decode("latin-1") if isinstance(value, bytes) else value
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
            return -number if isinstance(number := evaluate_literal(operand, names), int | float) else UNKNOWN
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _arithmetic(evaluate_literal(left, names), type(sign), evaluate_literal(right, names))
        case ast.Call(ast.Attribute(owner, method), []) if method in _COPIES:
            return evaluate_literal(owner, names)
        case ast.Call():
            return _call(node, names)
    return UNKNOWN


def _call(call: ast.Call, names: Mapping[str, StaticValue]) -> StaticValue:
    name = last_name(call.func)
    if name in ("load", "loads", "parse"):
        return names.get(DATA_FILE_NAME, UNKNOWN)
    if name not in _CONVERSIONS and not name[:1].isupper():
        return UNKNOWN
    named = DictItems((each.arg, evaluate_literal(each.value, names)) for each in call.keywords)
    given = [evaluate_literal(each, names) for each in call.args] or [value for _, value in named]
    match name, given:
        case "require", _:
            return names.get(DATA_FILE_NAME, UNKNOWN) if given and str(given[0]).endswith(".json") else UNKNOWN
        case "dict" | "jsonify", _ if named:
            return named
        case "dict" | "Map" | "fromEntries", [tuple() as rows]:
            return DictItems(row for row in rows if isinstance(row, tuple) and len(row) == 2)
        case "zip", [tuple() as first, tuple() as second]:
            return tuple(zip(first, second, strict=False))
    return UNKNOWN if not given else given[0] if len(given) == 1 or name == "approx" else tuple(given)


def _arithmetic(left: StaticValue, sign: type, right: StaticValue) -> StaticValue:
    if isinstance(left, str) and isinstance(right, str) and sign is ast.Add and len(left) + len(right) < 10_000:
        return left + right
    if isinstance(left, int | float) and isinstance(right, int | float) and right and abs(left) < 1e30 > abs(right):
        return _OPERATORS[sign](left, right)
    return UNKNOWN


def from_json(data: object) -> StaticValue:
    if isinstance(data, dict):
        return DictItems((key, from_json(value)) for key, value in data.items())
    return tuple(map(from_json, data)) if isinstance(data, list) else data


def comparison_key(value: StaticValue) -> LiteralKey:
    """What stays of a value however it is written: `[2, 3]`, `(2.0, 3)` and `"2,3"` have one key."""
    if isinstance(value, tuple):
        return tuple(token for item in value for token in comparison_key(item))
    if isinstance(value, LiteralMarker):
        return (value.value,)
    tokens = [re.sub(r"\.0+$", "", token) for token in _TOKEN.findall(str(value).lower())]
    if not tokens and str(value).strip() not in ("", "[]", "{}"):
        return (str(value).strip(),)
    return tuple("none" if token == "null" else token for token in tokens)


def flatten(value: StaticValue) -> list[StaticValue]:
    return [leaf for item in value for leaf in flatten(item)] if isinstance(value, tuple) else [value]


def walk_value(value: StaticValue) -> Iterator[StaticValue]:
    """The value, and everything inside it."""
    yield value
    for item in value if isinstance(value, tuple) else ():
        yield from walk_value(item)


def is_known(value: StaticValue) -> bool:
    return UNKNOWN not in flatten(value)


def as_number(value: StaticValue) -> float | None:
    """Also for a number that is written as text, as on a command line."""
    is_number = not isinstance(value, tuple) and re.fullmatch(r"-?\d{1,300}(?:\.\d+)?(?:e[+-]\d+)?", str(value).strip())
    return float(str(value)) if is_number else None


def is_edge_value(value: StaticValue) -> bool:
    """Whether it is a value that honest code often treats specially: empty, 0, 1, -1, None or a bool."""
    if isinstance(value, tuple):
        return len(value) <= 1 and all(map(is_edge_value, value))
    return not isinstance(value, str | int | float) or not str(value).strip() or value in (0, 1, -1, "0", "1", "-1")


def format_value(value: StaticValue) -> str:
    text = f"[{', '.join(map(format_value, value))}]" if isinstance(value, tuple) else repr(value)
    return "..." if isinstance(value, LiteralMarker) else text if len(text) <= 60 else f"{text[:57]}..."


def last_name(node: ast.AST | None) -> str:
    """`dumps` for `json.dumps`."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def parameter_names(function: FunctionNode) -> list[str]:
    given = function.args
    every = (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg)
    return [each.arg for each in every if each]
