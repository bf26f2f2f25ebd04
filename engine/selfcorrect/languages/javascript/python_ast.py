"""Translates JavaScript and TypeScript into Python's `ast`, so that one analysis can read both languages.

The result is only ever inspected. It keeps literals, comparisons, calls and control flow; any other construct
becomes a call of `UNSUPPORTED_CONSTRUCT` with the construct's parts as arguments.
"""

from __future__ import annotations

import ast
import re
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar, cast

from selfcorrect.languages.javascript import syntax
from selfcorrect.languages.javascript.syntax import CLASS_TYPES, FUNCTION_TYPES, named_children, start_line
from selfcorrect.languages.treesitter_nodes import child_field, node_text, walk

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
    """Return the Python `ast` for JavaScript or TypeScript source, or None if the code is nested too deeply."""
    try:
        return ast.fix_missing_locations(ast.Module(_block(syntax.parse(text)), []))
    except RecursionError:
        return None


def _block(node: Node | None) -> list[ast.stmt]:
    return [_with_line(statement, child) for child in named_children(node) for statement in _statements(child)]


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
            return [_with_line(ast.If(_expression(child_field(node, "condition")), *branches), node)]
        case "switch_statement":
            return _switch(_expression(child_field(node, "value")), named_children(body))
        case "return_statement":
            return [_with_line(ast.Return(_expression(first)), node)]
        case "throw_statement":
            return [_with_line(ast.Raise(_expression(first), None), node)]
        case "for_in_statement":
            target, iterable = _expression(child_field(node, "left")), _expression(child_field(node, "right"))
            return [ast.For(target, iterable, _statements(body), [], None)]
        case "for_statement" | "while_statement" | "do_statement":
            return [ast.While(_expression(child_field(node, "condition")), _statements(body), [])]
        case "try_statement":
            handler, finalizer = child_field(node, "handler", "body"), child_field(node, "finalizer", "body")
            return [ast.Try(_block(body), handlers=[], orelse=_block(handler), finalbody=_block(finalizer))]
    return _definitions(node)


def _definitions(node: Node) -> list[ast.stmt]:
    body = child_field(node, "body")
    match node.type:
        case "import_statement":
            names = [node_text(child) for child in walk(node) if child.type == "identifier"]
            module = syntax.string_value(child_field(node, "source"))
            return [ast.ImportFrom(module, [ast.alias(name, None) for name in names], 0)]
        case "variable_declarator" | "assignment_expression" | "public_field_definition" | "field_definition":
            target = _expression(
                child_field(node, "name") or child_field(node, "left") or child_field(node, "property")
            )
            value = child_field(node, "value") or child_field(node, "right")
            if value and value.type in FUNCTION_TYPES:
                return [_function(value, getattr(target, "id", None) or getattr(target, "attr", ""))]
            return [_with_line(ast.Assign([target], _expression(value), None), node)] if value else []
        case "augmented_assignment_expression":
            changed = ast.Name(node_text(child_field(node, "left")), ast.Store())
            return [ast.AugAssign(changed, ast.Add(), _expression(child_field(node, "right")))]
        case kind if kind in FUNCTION_TYPES:
            return [_function(node, node_text(child_field(node, "name")))]
        case kind if kind in CLASS_TYPES:
            bases = [_expression(child) for child in named_children(node) if child.type == "class_heritage"]
            return [ast.ClassDef(node_text(child_field(node, "name")), bases, [], _block(body), [])]
    return [_with_line(ast.Expr(_expression(node)), node)]


def _switch(subject: ast.expr, cases: list[Node]) -> list[ast.stmt]:
    """Translate a `switch` into one `if` for each body, which tests all the labels that fall through to that body."""
    statements: list[ast.stmt] = []
    labels: list[ast.expr] = []
    for case in cases:
        body = [statement for child in case.children_by_field_name("body") for statement in _statements(child)]
        if not (label := child_field(case, "value")):
            statements += body
            continue
        labels.append(ast.Compare(subject, [ast.Eq()], [_expression(label)]))
        if body:
            statements.append(_with_line(ast.If(ast.BoolOp(ast.Or(), labels), body, []), case))
            labels = []
    return statements


def _function(node: Node, name: str) -> ast.FunctionDef:
    parameters = named_children(child_field(node, "parameters")) or filter(None, [child_field(node, "parameter")])
    patterns = [child_field(parameter, "pattern") or parameter for parameter in parameters]
    names = [ast.arg(name, None, None) for parameter in patterns for name in syntax.bound_names(parameter)]
    body = child_field(node, "body")
    is_block = body is not None and body.type == "statement_block"
    statements: list[ast.stmt] = _block(body) if is_block else [ast.Return(_expression(body))]
    function = ast.FunctionDef(name, _arguments(names), statements, decorator_list=[], returns=None, type_comment=None)
    function.lineno = start_line(node)
    return function


def _arguments(args: list[ast.arg]) -> ast.arguments:
    return ast.arguments(posonlyargs=[], args=args, vararg=None, kwonlyargs=[], kw_defaults=[], kwarg=None, defaults=[])


def _expression(node: Node | None) -> ast.expr:
    return _with_line(_translate_expression(node), node) if node else ast.Constant(None)


def _translate_expression(node: Node) -> ast.expr:
    children, load = named_children(node), ast.Load()
    match node.type:
        case kind if kind in _WRAPPERS and children:
            return _expression(children[0])
        case kind if kind in _CONSTANTS:
            return ast.Constant(_CONSTANTS[kind])
        case kind if kind.endswith(("identifier", "identifier_pattern")) or kind == "this":
            return ast.Name(node_text(node), load)
        case kind if kind in FUNCTION_TYPES:
            # Python has no expression for a function with statements, so the definition stands in for one.
            definition = _function(node, node_text(child_field(node, "name") or child_field(node.parent, "key")))
            return ast.Lambda(_arguments([]), cast(ast.expr, definition))
        case "number":
            return _number(node_text(node))
        case "template_string" if substitutions := [
            child for child in children if child.type == "template_substitution"
        ]:
            return ast.JoinedStr([ast.FormattedValue(_expression(child), -1, None) for child in substitutions])
        case "string" | "template_string":
            return ast.Constant(_ESCAPE.sub(_unescape, node_text(node)[1:-1]))
        case "regex":
            return ast.Call(ast.Name("RegExp", load), [ast.Constant(node_text(child_field(node, "pattern")))], [])
        case "array" | "array_pattern":
            return ast.List(list(map(_expression, children)), load)
        case "object" | "object_pattern":
            keys = [child_field(child, "key") or child_field(child, "name") or child for child in children]
            return ast.Dict(
                [ast.Constant(node_text(key)) if "identifier" in key.type else _expression(key) for key in keys],
                [_expression(child_field(child, "value") or child) for child in children],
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
                _expression(child_field(node, field)) for field in ("condition", "consequence", "alternative")
            )
            return ast.IfExp(test, then, otherwise)
        case "unary_expression" if (operator := node_text(child_field(node, "operator"))) in ("!", "-"):
            return ast.UnaryOp(ast.Not() if operator == "!" else ast.USub(), _expression(child_field(node, "argument")))
        case "binary_expression":
            operator = node_text(child_field(node, "operator"))
            left, right = _expression(child_field(node, "left")), _expression(child_field(node, "right"))
            if operator in _COMPARISONS:
                return ast.Compare(left, [_COMPARISONS[operator]()], [right])
            if operator in ("&&", "||", "??"):
                return ast.BoolOp(ast.And() if operator == "&&" else ast.Or(), [left, right])
            return ast.BinOp(left, _ARITHMETIC.get(operator, ast.Mod)(), right)
    return ast.Call(ast.Name(UNSUPPORTED_CONSTRUCT, load), list(map(_expression, named_children(node))), [])


def _number(text: str) -> ast.expr:
    digits = text.removesuffix("n")
    try:
        return ast.Constant(int(digits, 0) if re.fullmatch(r"0[xob]\w+|[\d_]+", digits, re.I) else float(digits))
    except ValueError:
        return ast.Name(UNSUPPORTED_CONSTRUCT, ast.Load())


def _unescape(match: re.Match[str]) -> str:
    code = match[1] or match[2] or match[3]
    if code and re.fullmatch(r"[\da-fA-F]+", code):
        return chr(int(code, 16))
    return {"n": "\n", "t": "\t", "r": "\r"}.get(match[4], match[4] or match[0])


def _with_line(translated: NodeT, node: Node) -> NodeT:
    translated.lineno = getattr(translated, "lineno", start_line(node))
    return translated
