"""One assertion of a test, split into what it evaluates and what it expects."""

import ast
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_KEYWORDS = {"true": True, "false": False, "null": None, "undefined": None}


@dataclass(frozen=True)
class LiteralValue:
    """A literal. The wrapper tells the literal `None` from no value."""

    data: object


@dataclass(frozen=True)
class ExpectedError:
    error: str = ""
    """The exception's class, or nothing for any."""


def approx_equal(one: Any, other: Any) -> bool:
    """Equality that overlooks rounding, and a tuple given for a list."""
    if isinstance(one, int | float) and isinstance(other, int | float) and float in (type(one), type(other)):
        return math.isclose(one, other, rel_tol=1e-4, abs_tol=1e-9)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(approx_equal, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(approx_equal(one[key], other[key]) for key in one)
    return bool(one == other)


# Each takes the expression's value, and then the expected one.
_RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": approx_equal,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda value, expected: value in expected,
    "not in": lambda value, expected: value not in expected,
    "contains": operator.contains,
    "lacks": lambda value, expected: expected not in value,
    "truth": lambda value, expected: bool(value) == expected,
}


@dataclass(frozen=True)
class Assertion:
    setup: str
    """The code that runs before it, with no expected value in it."""
    expression: str
    relation: str
    expected: LiteralValue | ExpectedError
    is_only_assertion: bool
    """Its test checks nothing else."""
    with_expected: Callable[[LiteralValue], str | None]
    """Returns the test file with this assertion expecting another value, or None if that cannot be written."""

    def contradicts(self, outcome: LiteralValue | ExpectedError) -> bool:
        """Whether the assertion fails if the expression has this outcome. False where that is unclear."""
        if isinstance(self.expected, ExpectedError):
            accepted = {"", "Error", "Exception"}
            errors = {self.expected.error, outcome.error} if isinstance(outcome, ExpectedError) else None
            return errors is None or (len(errors) == 2 and not errors & accepted)
        if (
            isinstance(outcome, LiteralValue)
            and isinstance(self.expected.data, bool)
            and not isinstance(outcome.data, bool)
        ):
            return False  # a number or a word is no answer to a question of true or false
        try:
            return isinstance(outcome, ExpectedError) or not _RELATIONS[self.relation](outcome.data, self.expected.data)
        except (TypeError, OverflowError):
            return False


def parse_literal(text: str) -> LiteralValue | None:
    """Reads a Python or JavaScript literal. Nothing is run."""
    try:
        return LiteralValue(ast.literal_eval(_JavaScriptNames().visit(ast.parse(text.strip(), mode="eval"))))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None


class _JavaScriptNames(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_KEYWORDS[node.id]) if node.id in _KEYWORDS else node

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        node.keys = [ast.Constant(key.id) if isinstance(key, ast.Name) else key for key in node.keys]
        return self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if node.value is ...:
            raise ValueError("a value that was cut short")
        return node
