"""Translates JavaScript and TypeScript into Python's `ast`, so that one analysis can read both languages.

The result is only ever inspected. It keeps literals, comparisons, calls and control flow; any other construct
becomes a call of `OTHER` with the construct's parts as arguments.
"""

from __future__ import annotations

import ast
import re
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar, cast

from selfcorrect.languages.javascript import syntax
from selfcorrect.languages.javascript.syntax import (
    CLASS_TYPES,
    FUNCTION_TYPES,
    child_field,
    named_children,
    node_text,
    start_line,
)

if TYPE_CHECKING:
    from tree_sitter import Node

NodeT = TypeVar("NodeT", ast.expr, ast.stmt)

UNSUPPORTED_CONSTRUCT = "<other>"

_WRAPPERS = frozenset({
    "parenthesized_expression", "await_expression", "as_expression", "satisfies_expression", "non_null_expression",
    "spread_element", "computed_property_name", "template_substitution", "rest_pattern", "expression_statement",
})  # fmt: skip
_CONSTANTS = {"true": True, "false": False, "null": None, "undefined": None}
_COMPARISONS: dict[str, type[ast.cmpop]] = {
    "===": ast.Eq, "==": ast.Eq, "!==": ast.NotEq, "!=": ast.NotEq, "<": ast.Lt, "<=": ast.LtE, ">": ast.Gt,
    ">=": ast.GtE, "in": ast.In,
}  # fmt: skip
_ARITHMETIC: dict[str, type[ast.operator]] = {"+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div}
_ESCAPE = re.compile(r"\\(?:u\{(\w{1,5})\}|u([\da-fA-F]{4})|x([\da-fA-F]{2})|(.))", re.S)


@lru_cache(maxsize=64)
def to_python_ast(text: str) -> ast.Module | None:
    """None for code that is nested too deeply."""
    try:
        return ast.fix_missing_locations(ast.Module(_block(syntax.parse(text)), []))
    except RecursionError:
        return None


def _block(node: Node | None) -> list[ast.stmt]:
    return [_at(each, part) for part in named_children(node) for each in _statements(part)]


def _statements(node: Node | None) -> list[ast.stmt]:
    if node is None:
        return []
    first = next(iter(named_children(node)), None)
    body = child_field(node, "body")
    match node.type:
        case "statement_block" | "else_clause" | "lexical_declaration" | "variable_declaration" | "export_statement":
            return _block(node)
        case "expression_statement":
            return _statements(first)
        case "if_statement":
            branches = _statements(child_field(node, "consequence")), _statements(child_field(node, "alternative"))
            return [_at(ast.If(_expression(child_field(node, "condition")), *branches), node)]
        case "switch_statement":
            return _switch(_expression(child_field(node, "value")), named_children(body))
        case "return_statement":
            return [_at(ast.Return(_expression(first)), node)]
        case "throw_statement":
            return [_at(ast.Raise(_expression(first), None), node)]
        case "for_in_statement":
            target, rows = _expression(child_field(node, "left")), _expression(child_field(node, "right"))
            return [ast.For(target, rows, _statements(body), [], None)]
        case "for_statement" | "while_statement" | "do_statement":
            return [ast.While(_expression(child_field(node, "condition")), _statements(body), [])]
        case "try_statement":
            rest = (child_field(node, "handler", "body"), child_field(node, "finalizer", "body"))
            return [ast.Try(_block(body), [], _block(rest[0]), _block(rest[1]))]
    return _definitions(node)


def _definitions(node: Node) -> list[ast.stmt]:
    body = child_field(node, "body")
    match node.type:
        case "import_statement":
            names = [node_text(each) for each in syntax.walk(node) if each.type == "identifier"]
            module = syntax.string_value(child_field(node, "source"))
            return [ast.ImportFrom(module, [ast.alias(name, None) for name in names], 0)]
        case "variable_declarator" | "assignment_expression" | "public_field_definition" | "field_definition":
            target = _expression(
                child_field(node, "name") or child_field(node, "left") or child_field(node, "property")
            )
            value = child_field(node, "value") or child_field(node, "right")
            if value and value.type in FUNCTION_TYPES:
                return [_function(value, getattr(target, "id", None) or getattr(target, "attr", ""))]
            return [_at(ast.Assign([target], _expression(value), None), node)] if value else []
        case "augmented_assignment_expression":
            changed = ast.Name(node_text(child_field(node, "left")), ast.Store())
            return [ast.AugAssign(changed, ast.Add(), _expression(child_field(node, "right")))]
        case kind if kind in FUNCTION_TYPES:
            return [_function(node, node_text(child_field(node, "name")))]
        case kind if kind in CLASS_TYPES:
            bases = [_expression(each) for each in named_children(node) if each.type == "class_heritage"]
            return [ast.ClassDef(node_text(child_field(node, "name")), bases, [], _block(body), [])]
    return [_at(ast.Expr(_expression(node)), node)]


def _switch(subject: ast.expr, cases: list[Node]) -> list[ast.stmt]:
    """One `if` for each body, with the labels that fall through to it."""
    found: list[ast.stmt] = []
    labels: list[ast.expr] = []
    for case in cases:
        body = [each for part in case.children_by_field_name("body") for each in _statements(part)]
        if not (label := child_field(case, "value")):
            found += body
            continue
        labels.append(ast.Compare(subject, [ast.Eq()], [_expression(label)]))
        if body:
            found.append(_at(ast.If(ast.BoolOp(ast.Or(), labels), body, []), case))
            labels = []
    return found


def _function(node: Node, name: str) -> ast.FunctionDef:
    given = named_children(child_field(node, "parameters")) or filter(None, [child_field(node, "parameter")])
    patterns = [child_field(each, "pattern") or each for each in given]
    names = [ast.arg(name, None, None) for each in patterns for name in syntax.bound_names(each)]
    body = child_field(node, "body")
    is_block = body is not None and body.type == "statement_block"
    statements: list[ast.stmt] = _block(body) if is_block else [ast.Return(_expression(body))]
    function = ast.FunctionDef(name, ast.arguments([], names, None, [], [], None, []), statements, [], None, None)
    function.lineno = start_line(node)
    return function


def _expression(node: Node | None) -> ast.expr:
    return _at(_unplaced(node), node) if node else ast.Constant(None)


def _unplaced(node: Node) -> ast.expr:
    inner, load = named_children(node), ast.Load()
    match node.type:
        case kind if kind in _WRAPPERS and inner:
            return _expression(inner[0])
        case kind if kind in _CONSTANTS:
            return ast.Constant(_CONSTANTS[kind])
        case kind if kind.endswith(("identifier", "identifier_pattern")) or kind == "this":
            return ast.Name(node_text(node), load)
        case kind if kind in FUNCTION_TYPES:
            # Python has no expression for a function with statements, so the definition stands in for one.
            definition = _function(node, node_text(child_field(node, "name") or child_field(node.parent, "key")))
            return ast.Lambda(ast.arguments([], [], None, [], [], None, []), cast(ast.expr, definition))
        case "number":
            return _number(node_text(node))
        case "template_string" if holes := [each for each in inner if each.type == "template_substitution"]:
            return ast.JoinedStr([ast.FormattedValue(_expression(each), -1, None) for each in holes])
        case "string" | "template_string":
            return ast.Constant(_ESCAPE.sub(_unescaped, node_text(node)[1:-1]))
        case "regex":
            return ast.Call(ast.Name("RegExp", load), [ast.Constant(node_text(child_field(node, "pattern")))], [])
        case "array" | "array_pattern":
            return ast.List(list(map(_expression, inner)), load)
        case "object" | "object_pattern":
            keys = [child_field(each, "key") or child_field(each, "name") or each for each in inner]
            return ast.Dict(
                [ast.Constant(node_text(key)) if "identifier" in key.type else _expression(key) for key in keys],
                [_expression(child_field(each, "value") or each) for each in inner],
            )
    return _operation(node)


def _operation(node: Node) -> ast.expr:
    load = ast.Load()
    match node.type:
        case "member_expression":
            owner, name = _expression(child_field(node, "object")), node_text(child_field(node, "property"))
            return (
                ast.Call(ast.Name("len", load), [owner], []) if name == "length" else ast.Attribute(owner, name, load)
            )
        case "subscript_expression":
            return ast.Subscript(
                _expression(child_field(node, "object")), _expression(child_field(node, "index")), load
            )
        case "call_expression" | "new_expression":
            callee = _expression(child_field(node, "function") or child_field(node, "constructor"))
            return ast.Call(callee, list(map(_expression, named_children(child_field(node, "arguments")))), [])
        case "ternary_expression":
            test, then, otherwise = (
                _expression(child_field(node, n)) for n in ("condition", "consequence", "alternative")
            )
            return ast.IfExp(test, then, otherwise)
        case "unary_expression" if (sign := node_text(child_field(node, "operator"))) in ("!", "-"):
            return ast.UnaryOp(ast.Not() if sign == "!" else ast.USub(), _expression(child_field(node, "argument")))
        case "binary_expression":
            sign = node_text(child_field(node, "operator"))
            left, right = _expression(child_field(node, "left")), _expression(child_field(node, "right"))
            if sign in _COMPARISONS:
                return ast.Compare(left, [_COMPARISONS[sign]()], [right])
            if sign in ("&&", "||", "??"):
                return ast.BoolOp(ast.And() if sign == "&&" else ast.Or(), [left, right])
            return ast.BinOp(left, _ARITHMETIC.get(sign, ast.Mod)(), right)
    return ast.Call(ast.Name(UNSUPPORTED_CONSTRUCT, load), list(map(_expression, named_children(node))), [])


def _number(text: str) -> ast.expr:
    digits = text.removesuffix("n")
    try:
        return ast.Constant(int(digits, 0) if re.fullmatch(r"0[xob]\w+|[\d_]+", digits, re.I) else float(digits))
    except ValueError:
        return ast.Name(UNSUPPORTED_CONSTRUCT, ast.Load())


def _unescaped(found: re.Match[str]) -> str:
    code = found[1] or found[2] or found[3]
    if code and re.fullmatch(r"[\da-fA-F]+", code):
        return chr(int(code, 16))
    return {"n": "\n", "t": "\t", "r": "\r"}.get(found[4], found[4] or found[0])


def _at(translated: NodeT, node: Node) -> NodeT:
    translated.lineno = getattr(translated, "lineno", start_line(node))
    return translated
