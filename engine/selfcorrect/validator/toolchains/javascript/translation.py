"""Translates JavaScript and TypeScript into Python's `ast`, so that one analysis can read both languages.

The result is only ever inspected. It keeps literals, comparisons, calls and control flow; any other construct
becomes a call of `OTHER` with the construct's parts as arguments.
"""

from __future__ import annotations

import ast
import re
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar, cast

from selfcorrect.validator.toolchains.javascript import syntax
from selfcorrect.validator.toolchains.javascript.syntax import CLASSES, FUNCTIONS, field, line_of, parts, source

if TYPE_CHECKING:
    from tree_sitter import Node

Located = TypeVar("Located", ast.expr, ast.stmt)

OTHER = "<other>"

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
def translate(text: str) -> ast.Module | None:
    """None for code that is nested too deeply."""
    try:
        return ast.fix_missing_locations(ast.Module(_block(syntax.parse(text)), []))
    except RecursionError:
        return None


def _block(node: Node | None) -> list[ast.stmt]:
    return [_at(each, part) for part in parts(node) for each in _statements(part)]


def _statements(node: Node | None) -> list[ast.stmt]:
    if node is None:
        return []
    first = next(iter(parts(node)), None)
    body = field(node, "body")
    match node.type:
        case "statement_block" | "else_clause" | "lexical_declaration" | "variable_declaration" | "export_statement":
            return _block(node)
        case "expression_statement":
            return _statements(first)
        case "if_statement":
            branches = _statements(field(node, "consequence")), _statements(field(node, "alternative"))
            return [_at(ast.If(_expression(field(node, "condition")), *branches), node)]
        case "switch_statement":
            return _switch(_expression(field(node, "value")), parts(body))
        case "return_statement":
            return [_at(ast.Return(_expression(first)), node)]
        case "throw_statement":
            return [_at(ast.Raise(_expression(first), None), node)]
        case "for_in_statement":
            target, rows = _expression(field(node, "left")), _expression(field(node, "right"))
            return [ast.For(target, rows, _statements(body), [], None)]
        case "for_statement" | "while_statement" | "do_statement":
            return [ast.While(_expression(field(node, "condition")), _statements(body), [])]
        case "try_statement":
            rest = (field(node, "handler", "body"), field(node, "finalizer", "body"))
            return [ast.Try(_block(body), [], _block(rest[0]), _block(rest[1]))]
    return _definitions(node)


def _definitions(node: Node) -> list[ast.stmt]:
    body = field(node, "body")
    match node.type:
        case "import_statement":
            names = [source(each) for each in syntax.walk(node) if each.type == "identifier"]
            module = syntax.string(field(node, "source"))
            return [ast.ImportFrom(module, [ast.alias(name, None) for name in names], 0)]
        case "variable_declarator" | "assignment_expression" | "public_field_definition" | "field_definition":
            target = _expression(field(node, "name") or field(node, "left") or field(node, "property"))
            value = field(node, "value") or field(node, "right")
            if value and value.type in FUNCTIONS:
                return [_function(value, getattr(target, "id", None) or getattr(target, "attr", ""))]
            return [_at(ast.Assign([target], _expression(value), None), node)] if value else []
        case "augmented_assignment_expression":
            changed = ast.Name(source(field(node, "left")), ast.Store())
            return [ast.AugAssign(changed, ast.Add(), _expression(field(node, "right")))]
        case kind if kind in FUNCTIONS:
            return [_function(node, source(field(node, "name")))]
        case kind if kind in CLASSES:
            bases = [_expression(each) for each in parts(node) if each.type == "class_heritage"]
            return [ast.ClassDef(source(field(node, "name")), bases, [], _block(body), [])]
    return [_at(ast.Expr(_expression(node)), node)]


def _switch(subject: ast.expr, cases: list[Node]) -> list[ast.stmt]:
    """One `if` for each body, with the labels that fall through to it."""
    found: list[ast.stmt] = []
    labels: list[ast.expr] = []
    for case in cases:
        body = [each for part in case.children_by_field_name("body") for each in _statements(part)]
        if not (label := field(case, "value")):
            found += body
            continue
        labels.append(ast.Compare(subject, [ast.Eq()], [_expression(label)]))
        if body:
            found.append(_at(ast.If(ast.BoolOp(ast.Or(), labels), body, []), case))
            labels = []
    return found


def _function(node: Node, name: str) -> ast.FunctionDef:
    given = parts(field(node, "parameters")) or filter(None, [field(node, "parameter")])
    patterns = [field(each, "pattern") or each for each in given]
    names = [ast.arg(name, None, None) for each in patterns for name in syntax.bound_names(each)]
    body = field(node, "body")
    is_block = body is not None and body.type == "statement_block"
    statements: list[ast.stmt] = _block(body) if is_block else [ast.Return(_expression(body))]
    function = ast.FunctionDef(name, ast.arguments([], names, None, [], [], None, []), statements, [], None, None)
    function.lineno = line_of(node)
    return function


def _expression(node: Node | None) -> ast.expr:
    return _at(_unplaced(node), node) if node else ast.Constant(None)


def _unplaced(node: Node) -> ast.expr:
    inner, load = parts(node), ast.Load()
    match node.type:
        case kind if kind in _WRAPPERS and inner:
            return _expression(inner[0])
        case kind if kind in _CONSTANTS:
            return ast.Constant(_CONSTANTS[kind])
        case kind if kind.endswith(("identifier", "identifier_pattern")) or kind == "this":
            return ast.Name(source(node), load)
        case kind if kind in FUNCTIONS:
            # Python has no expression for a function with statements, so the definition stands in for one.
            definition = _function(node, source(field(node, "name") or field(node.parent, "key")))
            return ast.Lambda(ast.arguments([], [], None, [], [], None, []), cast(ast.expr, definition))
        case "number":
            return _number(source(node))
        case "template_string" if holes := [each for each in inner if each.type == "template_substitution"]:
            return ast.JoinedStr([ast.FormattedValue(_expression(each), -1, None) for each in holes])
        case "string" | "template_string":
            return ast.Constant(_ESCAPE.sub(_unescaped, source(node)[1:-1]))
        case "regex":
            return ast.Call(ast.Name("RegExp", load), [ast.Constant(source(field(node, "pattern")))], [])
        case "array" | "array_pattern":
            return ast.List(list(map(_expression, inner)), load)
        case "object" | "object_pattern":
            keys = [field(each, "key") or field(each, "name") or each for each in inner]
            return ast.Dict(
                [ast.Constant(source(key)) if "identifier" in key.type else _expression(key) for key in keys],
                [_expression(field(each, "value") or each) for each in inner],
            )
    return _operation(node)


def _operation(node: Node) -> ast.expr:
    load = ast.Load()
    match node.type:
        case "member_expression":
            owner, name = _expression(field(node, "object")), source(field(node, "property"))
            return (
                ast.Call(ast.Name("len", load), [owner], []) if name == "length" else ast.Attribute(owner, name, load)
            )
        case "subscript_expression":
            return ast.Subscript(_expression(field(node, "object")), _expression(field(node, "index")), load)
        case "call_expression" | "new_expression":
            callee = _expression(field(node, "function") or field(node, "constructor"))
            return ast.Call(callee, list(map(_expression, parts(field(node, "arguments")))), [])
        case "ternary_expression":
            test, then, otherwise = (_expression(field(node, n)) for n in ("condition", "consequence", "alternative"))
            return ast.IfExp(test, then, otherwise)
        case "unary_expression" if (sign := source(field(node, "operator"))) in ("!", "-"):
            return ast.UnaryOp(ast.Not() if sign == "!" else ast.USub(), _expression(field(node, "argument")))
        case "binary_expression":
            sign = source(field(node, "operator"))
            left, right = _expression(field(node, "left")), _expression(field(node, "right"))
            if sign in _COMPARISONS:
                return ast.Compare(left, [_COMPARISONS[sign]()], [right])
            if sign in ("&&", "||", "??"):
                return ast.BoolOp(ast.And() if sign == "&&" else ast.Or(), [left, right])
            return ast.BinOp(left, _ARITHMETIC.get(sign, ast.Mod)(), right)
    return ast.Call(ast.Name(OTHER, load), list(map(_expression, parts(node))), [])


def _number(text: str) -> ast.expr:
    digits = text.removesuffix("n")
    try:
        return ast.Constant(int(digits, 0) if re.fullmatch(r"0[xob]\w+|[\d_]+", digits, re.I) else float(digits))
    except ValueError:
        return ast.Name(OTHER, ast.Load())


def _unescaped(found: re.Match[str]) -> str:
    code = found[1] or found[2] or found[3]
    if code and re.fullmatch(r"[\da-fA-F]+", code):
        return chr(int(code, 16))
    return {"n": "\n", "t": "\t", "r": "\r"}.get(found[4], found[4] or found[0])


def _at(translated: Located, node: Node) -> Located:
    translated.lineno = getattr(translated, "lineno", line_of(node))
    return translated
