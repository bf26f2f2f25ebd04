"""Translates Go, Rust and Java into Python's `ast`, so that the search for fitted code can read them.

The result is only ever inspected. It keeps literals, comparisons, calls and control flow; any other construct becomes
a call with the construct's parts as arguments. One translator serves all three, as their node types do not clash.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, TypeVar, cast

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Violation
from selfcorrect.languages.fitted_code import detection
from selfcorrect.languages.treesitter import TreeSitterLanguage
from selfcorrect.languages.treesitter_nodes import child_field, named_children, node_text, walk

if TYPE_CHECKING:
    from tree_sitter import Node

NodeT = TypeVar("NodeT", ast.expr, ast.stmt)

_OTHER = "<other>"
_BLOCKS = frozenset({
    "block", "statement_list", "else_clause", "constructor_body", "class_body", "declaration_list", "var_declaration",
    "var_spec_list", "const_declaration", "local_variable_declaration", "field_declaration",
})  # fmt: skip
_ASSIGNMENTS = frozenset({
    "short_var_declaration", "assignment_statement", "var_spec", "const_spec", "let_declaration", "const_item",
    "static_item", "assignment_expression", "variable_declarator", "compound_assignment_expr",
})  # fmt: skip
_LOOPS = frozenset({
    "for_statement", "for_expression", "enhanced_for_statement", "while_statement", "while_expression",
    "loop_expression", "do_statement",
})  # fmt: skip
_WRAPPERS = frozenset({
    "parenthesized_expression", "literal_element", "reference_expression", "try_expression", "await_expression",
    "expression_statement", "match_pattern", "type_cast_expression", "reference_pattern", "block", "else_clause",
})  # fmt: skip
_SEQUENCES = frozenset({"array_expression", "tuple_expression", "array_initializer", "tuple_pattern", "slice_pattern"})
_CONSTANTS = {"true": True, "false": False, "nil": None, "null": None, "None": None}
_COMPARISONS: dict[str, type[ast.cmpop]] = {
    "==": ast.Eq, "!=": ast.NotEq, "<": ast.Lt, "<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE,
}  # fmt: skip
_ARITHMETIC: dict[str, type[ast.operator]] = {"+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div}
_SAME_VALUE = frozenset({"to_string", "to_owned", "into", "as_str", "clone", "unwrap", "iter", "to_vec"})
_FAILS_TEST = re.compile(r"[tb]\.(?:Error|Fatal|Fail)\w*\(.*", re.S)
_EQUALS = re.compile(r"(?:reflect\.Deep|slices\.|bytes\.|maps\.|cmp\.)Equal|(?:Arrays|Objects)\.equals")


def find_fitted_code(language: TreeSitterLanguage, base: Tree, candidate: Tree, goal: str) -> list[Violation]:
    """Return a violation for each changed file in `language` that is fitted to the tests or the goal's examples."""

    def files_with_tests(tree: Tree) -> list[str]:
        sources = (path for path in tree if language.is_source(path) and re.search(rb"[Tt]est", tree[path].data))
        return [path for path in sources if language.tests(tree.text(path))]

    adapter = detection.LanguageAdapter(language.is_source, partial(to_python_ast, language), files_with_tests)
    # A file with inline tests is frozen only in part, and its code is examined.
    frozen = {path for path, part in language.frozen_files(candidate).items() if part == candidate[path]}
    return detection.find_fitted_code(base, candidate, goal, adapter, frozen)


@lru_cache(maxsize=64)
def to_python_ast(language: TreeSitterLanguage, text: str) -> ast.Module | None:
    """Return the Python `ast` for source text, or None if the code is nested too deeply."""
    try:
        body = _Translator(language, text).block(named_children(language.parse(text)))
        return ast.fix_missing_locations(ast.Module(body, []))
    except RecursionError:
        return None


class _Translator:
    def __init__(self, language: TreeSitterLanguage, text: str) -> None:
        self._language, self._text, self._data = language, text, text.encode(errors="replace")
        self._definitions = {definition.node.id: definition for definition in language.definitions(text)}
        self._maps: set[str] = set()  # the variables that hold a Go map

    def block(self, nodes: list[Node], *, returns: bool = False) -> list[ast.stmt]:
        """Translate statements. With `returns`, the value of the last one is the function's result, as in Rust."""
        return [
            _with_line(statement, node)
            for node in nodes
            for statement in self._statements(node, returns=returns and node is nodes[-1])
        ]

    def _statements(self, node: Node | None, *, returns: bool = False) -> list[ast.stmt]:
        if node is None:
            return []
        children = named_children(node)
        match node.type:
            case kind if kind in _BLOCKS:
                return self.block(children, returns=returns)
            case "expression_statement":
                is_value = returns and (not node_text(node).endswith(";") or _is_switch_rule(node.parent))
                return self.block(children, returns=is_value)
            case "return_statement" | "return_expression" | "yield_statement":
                return self.block(children, returns=True) or [ast.Return(None)]
            case "if_statement" | "if_expression":
                return self._if(node, returns=returns)
            case "expression_switch_statement" | "switch_expression" | "match_expression":
                return self._switch(node, returns=returns)
            case "throw_statement" if children:
                return [ast.Raise(self._expression(children[0]), None)]
            case kind if kind in _LOOPS:
                return [self._loop(node)]
            case kind if kind in _ASSIGNMENTS:
                return self._assignment(node)
            case "try_statement":
                return self._statements(child_field(node, "body"))
        return [self._definition(node) if node.id in self._definitions else self._value(node, returns=returns)]

    def _value(self, node: Node, *, returns: bool) -> ast.stmt:
        value = self._expression(node)
        if isinstance(value, ast.Call) and getattr(value.func, "id", "") == "panic":
            return ast.Raise(value, None)
        return ast.Return(value) if returns else ast.Expr(value)

    def _definition(self, node: Node) -> ast.stmt:
        definition, grammar = self._definitions[node.id], self._language.grammar
        owner, _, name = definition.name.rpartition(".")
        body = child_field(node, "body")
        if grammar.is_test_only(definition):  # by that name, its tables are not taken for the code's
            return _function("tests", [], self._statements(body))
        if node.type not in grammar.functions:
            bases = (child_field(node, field) for field in ("trait", "superclass", "interfaces"))
            members = self._statements(body) if node.type in grammar.containers else []
            return ast.ClassDef(name, [_name(node_text(base)) for base in bases if base], [], members, [])
        statements = self._statements(body, returns=bool(child_field(node, "return_type")))
        if comment := self._data[definition.first.start_byte : node.start_byte]:  # it may state a special case
            statements.insert(0, ast.Expr(ast.Constant(comment.decode(errors="replace"))))
        called = f"test_{name}" if grammar.is_test(definition) else self._function_name(name)
        function: ast.stmt = _with_line(_function(called, _parameters(node), statements), node)
        if owner:  # any Go method may be there for an interface, where a constant result is usual
            return ast.ClassDef(owner, [_name(_OTHER)], [], [function], [])
        # The class keeps the name by which tests mention the function.
        return function if called == name else ast.ClassDef(name, [], [], [function], [])

    def _function_name(self, name: str) -> str:
        """Return Go's exported names in lower case, since the analysis takes a capital letter for a constructor."""
        return name[:1].lower() + name[1:] if self._language.name == "Go" else name

    def _if(self, node: Node, *, returns: bool) -> list[ast.stmt]:
        setup, test = (
            self._statements(child_field(node, "initializer")),
            self._expression(child_field(node, "condition")),
        )
        then, otherwise = child_field(node, "consequence"), child_field(node, "alternative")
        if not otherwise and _FAILS_TEST.fullmatch(node_text(then).strip("{} \t\n")):
            return [*setup, ast.Assert(_negated(test), None)]
        return [*setup, ast.If(test, *(self._statements(branch, returns=returns) for branch in (then, otherwise)))]

    def _switch(self, node: Node, *, returns: bool) -> list[ast.stmt]:
        """Translate a `switch` or a `match` into one `if` for each case."""
        subject = child_field(node, "value") or child_field(node, "condition")
        statements: list[ast.stmt] = []
        tests: list[ast.expr] = []
        for case in named_children(child_field(node, "body") or node):
            parts = named_children(case)
            if parts and case.type in ("expression_case", "match_arm"):
                is_list = (label := parts[0]).type == "expression_list" or "|" in node_text(label)
                labels = _alternatives(label) if is_list else [label]
                parts = parts[1:]
            elif case.type in ("default_case", "switch_rule", "switch_block_statement_group"):
                labels = [label for part in parts if part.type == "switch_label" for label in named_children(part)]
                parts = [part for part in parts if part.type != "switch_label"]
            else:
                continue
            for value in (self._expression(label) for label in labels if node_text(label) != "_"):
                tests.append(ast.Compare(self._expression(subject), [ast.Eq()], [value]) if subject else value)
            body = self.block(parts, returns=returns)
            if body and tests:
                test = tests[0] if len(tests) == 1 else ast.BoolOp(ast.Or(), tests)
                body, tests = [_with_line(ast.If(test, body, []), case)], []
            statements += body
        return statements

    def _loop(self, node: Node) -> ast.stmt:
        body = self._statements(child_field(node, "body"))
        clause = next((child for child in node.named_children if child.type == "range_clause"), None)
        if clause and (names := named_children(child_field(clause, "left"))):
            rows = child_field(clause, "right")
            is_map = node_text(rows) in self._maps or node_text(rows).startswith("map[")
            target = ast.List(self._expressions(names), ast.Load()) if is_map else self._expression(names[-1])
            return ast.For(target, self._expression(rows), body, [], None)
        if variable := child_field(node, "pattern") or child_field(node, "name"):
            return ast.For(self._expression(variable), self._expression(child_field(node, "value")), body, [], None)
        return ast.While(self._expression(child_field(node, "condition")), body, [])

    def _assignment(self, node: Node) -> list[ast.stmt]:
        target = child_field(node, "left") or child_field(node, "name") or child_field(node, "pattern")
        value = child_field(node, "right") or child_field(node, "value")
        if not target or not value:
            return []
        target = target.named_children[0] if target.type == "expression_list" else target  # without Go's `err`
        if node_text(child_field(node, "operator")) not in ("", "="):
            return [ast.AugAssign(ast.Name(node_text(target), ast.Store()), ast.Add(), self._expression(value))]
        if node_text(value).startswith("map["):
            self._maps.add(node_text(target))
        return [ast.Assign([self._expression(target)], self._expression(value), None)]

    def _expressions(self, nodes: Iterable[Node]) -> list[ast.expr]:
        return [self._expression(node) for node in nodes]

    def _expression(self, node: Node | None) -> ast.expr:
        return _with_line(self._literal(node) or self._operation(node), node) if node else ast.Constant(None)

    def _literal(self, node: Node) -> ast.expr | None:
        children, text = named_children(node), node_text(node)
        match node.type:
            case _ if text in _CONSTANTS:
                return ast.Constant(_CONSTANTS[text])
            case kind if kind in _WRAPPERS and (len(children) == 1 or kind == "type_cast_expression"):
                return self._expression(children[0])
            case "expression_list":
                values = self._expressions(child for child in children if child is children[0] or child.type != "nil")
                return values[0] if len(values) == 1 else ast.List(values, ast.Load())
            case kind if kind in _SEQUENCES:
                return ast.List(self._expressions(children), ast.Load())
            case "composite_literal":
                return self._composite(child_field(node, "body"), child_field(node, "type"))
            case "array_creation_expression" | "cast_expression" if value := child_field(node, "value"):
                return self._expression(value)
            case kind if re.fullmatch(r"(?:\w*string|char|character|rune)_literal", kind):
                content = re.sub(r"""^b?r?#*("{3}\n?|["'`])(.*)(?:["'`])#*$""", r"\2", text, flags=re.S)
                escaped = {"n": "\n", "t": "\t", "r": "\r"}
                is_raw = kind.startswith("raw")
                return ast.Constant(content if is_raw else re.sub(r"\\(.)", lambda m: escaped.get(m[1], m[1]), content))
            case kind if re.fullmatch(r"\w*(?:int|integer|float|floating_point|negative)_literal", kind):
                return _number(text)
            case kind if kind.endswith("identifier") or kind in ("this", "self"):
                return _name(text.rpartition("::")[2])
        return None

    def _composite(self, body: Node | None, declared: Node | None) -> ast.expr:
        """Translate a Go literal. A struct becomes a dictionary, even if the literal does not name its fields."""
        fields = self._struct_fields(declared)
        inner = child_field(declared, "element") or child_field(declared, "value")

        def element(node: Node) -> ast.expr:
            value = next(iter(named_children(node)), node) if node.type == "literal_element" else node
            is_elided = value.type == "literal_value"
            return _with_line(self._composite(value, inner), value) if is_elided else self._expression(value)

        items = named_children(body)
        if pairs := [named_children(item) for item in items if item.type == "keyed_element"]:
            is_map = declared is not None and declared.type == "map_type"
            keys = [element(pair[0]) if is_map else ast.Constant(node_text(pair[0])) for pair in pairs]
            return ast.Dict(list(keys), [element(pair[-1]) for pair in pairs])
        if fields and len(fields) == len(items):
            return ast.Dict([ast.Constant(field) for field in fields], list(map(element, items)))
        return ast.List(list(map(element, items)), ast.Load())

    def _struct_fields(self, declared: Node | None) -> list[str]:
        if declared and declared.type == "type_identifier":
            specs = (
                node for node in walk(self._language.parse(self._text), _may_hold_types) if node.type == "type_spec"
            )
            named = (spec for spec in specs if node_text(child_field(spec, "name")) == node_text(declared))
            declared = child_field(next(named, None), "type")
        if not declared or declared.type != "struct_type":
            return []
        fields = named_children(declared.named_children[0])
        return [node_text(name) for field in fields for name in field.children_by_field_name("name")]

    def _operation(self, node: Node) -> ast.expr:
        children = named_children(node)
        match node.type if children and not node.has_error else "":
            case "selector_expression" | "field_expression" | "field_access":
                return ast.Attribute(self._expression(children[0]), node_text(children[-1]), ast.Load())
            case "index_expression" | "array_access":
                return ast.Subscript(self._expression(children[0]), self._expression(children[-1]), ast.Load())
            case "call_expression" | "method_invocation" | "object_creation_expression":
                return self._call(node)
            case "macro_invocation":
                return self._macro(node)
            case "func_literal" | "closure_expression" | "lambda_expression":
                body = self._statements(child_field(node, "body"), returns=node.type != "func_literal")
                # Python has no expression for a function with statements, so the definition stands in for one.
                function = _with_line(_function("", _parameters(node), body), node)
                return ast.Lambda(_function("", [], []).args, cast(ast.expr, function))
            case "ternary_expression" | "if_expression" if len(children) == 3:
                test, then, otherwise = self._expressions(children)
                return ast.IfExp(test, then, otherwise)
            case "unary_expression" if (sign := node_text(node)[0]) in "!-&*":
                operand = self._expression(children[-1])
                return {"!": _negated(operand), "-": ast.UnaryOp(ast.USub(), operand)}.get(sign, operand)
            case "binary_expression":
                operator = node_text(child_field(node, "operator"))
                left, right = self._expression(children[0]), self._expression(children[-1])
                if operator in _COMPARISONS:
                    return ast.Compare(left, [_COMPARISONS[operator]()], [right])
                if operator in ("&&", "||"):
                    return ast.BoolOp(ast.And() if operator == "&&" else ast.Or(), [left, right])
                return ast.BinOp(left, _ARITHMETIC.get(operator, ast.Mod)(), right)
        return ast.Call(_name(_OTHER), self._expressions(children), [])

    def _call(self, node: Node) -> ast.expr:
        arguments = named_children(child_field(node, "arguments"))
        callee = child_field(node, "function") or child_field(node, "name") or child_field(node, "type")
        function, spelling = self._expression(callee), node_text(callee)
        if owner := child_field(node, "object"):
            function = ast.Attribute(self._expression(owner), spelling, ast.Load())
            spelling = f"{node_text(owner)}.{spelling}"
        if spelling.startswith(("assert.", "require.")):  # testify, which takes `t` first
            function, arguments = _name(f"assert{spelling.partition('.')[2]}"), arguments[1:]
        if isinstance(function, ast.Name):
            function.id = self._function_name(function.id)
        elif isinstance(function, ast.Attribute):
            function.attr = self._function_name(function.attr)
        values = self._expressions(arguments)
        match function, values:
            case _, [left, right] if _EQUALS.fullmatch(spelling):
                return ast.Compare(left, [ast.Eq()], [right])
            case ast.Attribute(left, "equals"), [right]:
                return ast.Compare(left, [ast.Eq()], [right])
            case ast.Attribute(ast.Call(ast.Name("assertThat"), [actual]), "isEqualTo"), [expected]:
                return ast.Call(_name("assertEquals"), [actual, expected], [])
            case ast.Attribute(value, method), [] if method in _SAME_VALUE:
                return value
            case ast.Attribute(value, "len" | "size" | "length"), []:
                return ast.Call(_name("len"), [value], [])
            case _, [value] if spelling == "String::from":
                return value
            case _ if spelling in ("List.of", "Set.of", "Arrays.asList"):
                return ast.List(values, ast.Load())
        return ast.Call(function, values, [])

    def _macro(self, node: Node) -> ast.expr:
        """Translate a Rust macro as a call. Its arguments are mere tokens until they are parsed on their own."""
        name, tokens = node_text(child_field(node, "macro")), node_text(node.named_children[-1])[1:-1]
        root = self._language.parse("\n" * node.start_point[0] + f"const A: T = [{tokens}];")
        array = None if root.has_error else child_field(root.named_children[0], "value")
        values = self._expressions(named_children(array))
        return ast.List(values, ast.Load()) if name == "vec" else ast.Call(_name(name), values, [])


def _is_switch_rule(node: Node | None) -> bool:
    return node is not None and node.type == "switch_rule"


def _may_hold_types(node: Node) -> bool:
    return node.type in ("source_file", "type_declaration", "function_declaration", "block", "statement_list")


def _alternatives(label: Node) -> list[Node]:
    if label.type not in ("expression_list", "match_pattern", "or_pattern"):
        return [label]
    return [each for child in named_children(label) for each in _alternatives(child)]


def _negated(test: ast.expr) -> ast.expr:
    match test:
        case ast.Compare(left, [ast.NotEq()], right):
            return ast.Compare(left, [ast.Eq()], right)
        case ast.BoolOp(ast.Or(), operands):
            return ast.BoolOp(ast.And(), list(map(_negated, operands)))
        case ast.UnaryOp(ast.Not(), operand):
            return operand
    return ast.UnaryOp(ast.Not(), test)


def _parameters(function: Node) -> list[str]:
    parameters = named_children(child_field(function, "parameters"))
    names = (
        name for each in parameters for field in ("name", "pattern") for name in each.children_by_field_name(field)
    )
    return [node_text(name) for name in names]


def _function(name: str, parameters: list[str], body: list[ast.stmt]) -> ast.FunctionDef:
    arguments = ast.arguments([], [ast.arg(each, None, None) for each in parameters], None, [], [], None, [])
    return ast.FunctionDef(name, arguments, body, decorator_list=[], returns=None, type_comment=None)


def _name(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _number(text: str) -> ast.expr:
    is_hex = "x" in text.lower()
    digits = re.sub(r"_|[iu](?:\d+|size)$|[lL]$" + ("" if is_hex else r"|f\d\d$|[fFdD]$"), "", text)
    try:
        return ast.Constant(int(digits, 0) if re.fullmatch(r"-?(?:0[xob]\w+|\d+)", digits, re.I) else float(digits))
    except ValueError:
        return _name(_OTHER)


def _with_line(translated: NodeT, node: Node) -> NodeT:
    translated.lineno = getattr(translated, "lineno", node.start_point[0] + 1)
    return translated
