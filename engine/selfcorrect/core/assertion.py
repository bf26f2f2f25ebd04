"""One assertion of a test, split into what it evaluates and what it expects."""

import ast
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_JAVASCRIPT_LITERALS = {"true": True, "false": False, "null": None, "undefined": None}
_GENERIC_ERRORS = frozenset({"", "Error", "Exception"})


@dataclass(frozen=True)
class LiteralValue:
    """The value of a literal. The wrapper distinguishes the literal `None` from having no value."""

    data: object


@dataclass(frozen=True)
class ExpectedError:
    """An exception as the outcome of an expression."""

    error: str = ""
    """The name of the exception's class, or "" for any exception."""


def approx_equal(one: Any, other: Any) -> bool:
    """Return whether two values are equal, ignoring rounding and the difference between tuples and lists."""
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
    """An assertion that `expression` stands in `relation`, such as "==" or "in", to an expected outcome."""

    setup: str
    """The code that runs before the assertion, with no expected value in it."""
    expression: str
    relation: str
    expected: LiteralValue | ExpectedError
    is_only_assertion: bool
    """Whether the test checks nothing else."""
    with_expected: Callable[[LiteralValue], str | None]
    """Returns the test file with this assertion expecting another value, or None if that cannot be written."""

    def contradicts(self, outcome: LiteralValue | ExpectedError) -> bool:
        """Return whether the assertion fails if the expression has this outcome. Return False if that is unclear."""
        if isinstance(self.expected, ExpectedError):
            if not isinstance(outcome, ExpectedError):
                return True
            errors = {self.expected.error, outcome.error}
            return len(errors) == 2 and not errors & _GENERIC_ERRORS
        if isinstance(outcome, ExpectedError):
            return True
        if isinstance(self.expected.data, bool) and not isinstance(outcome.data, bool):
            return False  # a number or a string does not say whether a condition holds
        try:
            return not _RELATIONS[self.relation](outcome.data, self.expected.data)
        except (TypeError, OverflowError):
            return False


def parse_literal(text: str) -> LiteralValue | None:
    """Parse a Python or JavaScript literal without running anything. Return None if `text` is not one."""
    try:
        return LiteralValue(ast.literal_eval(_JavaScriptToPython().visit(ast.parse(text.strip(), mode="eval"))))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None


class _JavaScriptToPython(ast.NodeTransformer):
    """Rewrites JavaScript's keywords and unquoted keys as constants, and rejects `...`."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JAVASCRIPT_LITERALS[node.id]) if node.id in _JAVASCRIPT_LITERALS else node

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        node.keys = [ast.Constant(key.id) if isinstance(key, ast.Name) else key for key in node.keys]
        return self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if node.value is ...:
            raise ValueError("a value that was cut short")
        return node
