"""One syntax tree for five languages, without comments, layout, quote style and type annotations.

Unlike the translations into Python's `ast` that find fitted code, it keeps every construct, so equal trees mean equal
code. These kinds of node have the same form in every language. Any other has the kind that its parser gives it.

    name, literal, string       `text` is the name or the value
    attribute, pair, import     `text` is the name, and the part is the owner, the value or the origin
    call                        the function, and then the arguments
    operator                    `text` is `not`, `and`, `or`, `==` and so on, and the parts are the operands
    collection, block           the items, or the statements
    function                    parameters, body, decorators
    container                   a class or a module: `text` is its name, and the parts are its header and its body
    assign                      target, value. A named function is an assignment too.
    if                          condition, then, else
    case                        one branch of a switch
    loop                        target, rows or condition, body
    try                         body, what always follows, and then the handlers
    exit                        `text` is `return`, `break` or `continue`
    assert, throw               the condition, or the error
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from selfcorrect.languages.go.grammar import GRAMMAR as GO
from selfcorrect.languages.java.grammar import GRAMMAR as JAVA
from selfcorrect.languages.javascript import syntax as javascript
from selfcorrect.languages.javascript.test_discovery import SUFFIXES as JAVASCRIPT_SUFFIXES
from selfcorrect.languages.python import syntax as python
from selfcorrect.languages.rust.grammar import GRAMMAR as RUST
from selfcorrect.languages.treesitter import parse
from selfcorrect.languages.treesitter_nodes import child_field, named_children, node_text, walk

if TYPE_CHECKING:
    from tree_sitter import Node

_GRAMMARS = {"go": GO, "rs": RUST, "java": JAVA}
SUFFIXES = (".py", ".go", ".rs", ".java", *JAVASCRIPT_SUFFIXES)


class Syntax:
    """An immutable node. Nodes are compared by a hash, since substituting variables makes them share large parts."""

    __slots__ = ("_hash", "kind", "origin", "parts", "text")

    def __init__(
        self, kind: str, text: str = "", parts: Iterable[Syntax] = (), origin: ast.AST | Node | None = None
    ) -> None:
        self.kind, self.text, self.parts, self.origin = kind, text, tuple(parts), origin
        self._hash = hash((kind, text, self.parts))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Syntax) and self._hash == other._hash

    @property
    def source(self) -> str:
        """The code as it was written, on one line."""
        if self.origin is None:
            return self.text or ", ".join(part.source for part in self.parts)
        text = ast.unparse(self.origin) if isinstance(self.origin, ast.AST) else node_text(self.origin)
        return re.sub(r"\s*\n\s*", " ", text)

    def with_parts(self, parts: Iterable[Syntax]) -> Syntax:
        return Syntax(self.kind, self.text, parts, self.origin)

    def walk(self) -> Iterator[Syntax]:
        """Yield the node and its descendants in source order. A part that is shared is yielded once."""
        stack, seen = [self], set()
        while stack:
            if id(node := stack.pop()) not in seen:
                seen.add(id(node))
                yield node
                stack += reversed(node.parts)


EMPTY = Syntax("block")
NULL = Syntax("literal", "null")


def block(statements: Iterable[Syntax]) -> Syntax:
    """Return a block of the statements, with nested blocks flattened."""
    return Syntax(
        "block", "", (part for each in statements for part in (each.parts if each.kind == "block" else [each]))
    )


def call_chain(node: Syntax) -> list[tuple[str, tuple[Syntax, ...] | None]]:
    """Split `a.b(x).c` into its names, each with the arguments that it is called with, or None if it is not called.

    The name is "" for the call of a call's result, and for a start that is not a name.
    """
    links: list[tuple[str, tuple[Syntax, ...] | None]] = []
    while True:
        arguments = None
        if node.kind == "call":
            node, arguments = node.parts[0], node.parts[1:]
        links.append((node.text if node.kind in ("name", "attribute") else "", arguments))
        if node.kind == "attribute":
            node = node.parts[0]
        elif node.kind != "call":
            return links[::-1]


def parse_syntax(path: str, text: str) -> Syntax | None:
    """Return the block of a file's statements, or None if its language is not one of the five or it does not parse."""
    try:
        if path.endswith(".py"):
            module = python.parse(text)
            return _python_block(module.body) if module else None
        if path.endswith(JAVASCRIPT_SUFFIXES):
            return _block(javascript.parse(text))
        grammar = _GRAMMARS.get(path.rpartition(".")[2])
        return _block(parse(grammar, text)) if grammar else None
    except RecursionError:
        return None


# Python

_PYTHON_OPERATORS = {
    "Eq": "==", "Is": "==", "NotEq": "!=", "IsNot": "!=", "Lt": "<", "LtE": "<=", "Gt": ">", "GtE": ">=", "In": "in",
    "NotIn": "not in", "Not": "not", "And": "and", "Or": "or", "USub": "-",
}  # fmt: skip


def _python(node: ast.AST | None) -> Syntax:
    if node is None:
        return EMPTY
    translated = _python_statement(node) if isinstance(node, ast.stmt) else _python_expression(node)
    if translated is None:
        words = (value for _, value in ast.iter_fields(node) if isinstance(value, str))
        parts = (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr_context))
        kind = "case" if isinstance(node, ast.match_case) else type(node).__name__
        translated = Syntax(kind, " ".join(words), map(_python, parts))
    return Syntax(translated.kind, translated.text, translated.parts, translated.origin or node)


def _python_block(nodes: Iterable[ast.AST]) -> Syntax:
    return block(map(_python, nodes))


def _python_statement(node: ast.stmt) -> Syntax | None:
    match node:
        case ast.Expr(ast.Constant(value)) if ">>>" not in str(value):
            return EMPTY
        case ast.Pass() | ast.AnnAssign(value=None):
            return EMPTY
        case ast.Expr(value):
            return _python(value)
        case ast.Assign([target], value) | ast.AnnAssign(target, _, value):
            return Syntax("assign", "", (_python(target), _python(value)))
        case ast.Import(names) | ast.ImportFrom(_, names):
            origins = ((each, Syntax("string", f"{getattr(node, 'module', '')}:{each.name}")) for each in names)
            return block(Syntax("import", each.asname or each.name.split(".")[0], [origin]) for each, origin in origins)
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            parts = (_python_parameters(node.args), _python_block(node.body), _python_block(node.decorator_list))
            return Syntax("assign", "", (Syntax("name", node.name), Syntax("function", "", parts, node)))
        case ast.ClassDef(name, bases, keywords, body, decorators):
            return Syntax("container", name, (_python_block((*decorators, *bases, *keywords)), _python_block(body)))
        case ast.Assert(test):
            return Syntax("assert", "", [_python(test)])
    return _python_control_flow(node)


def _python_control_flow(node: ast.stmt) -> Syntax | None:
    match node:
        case ast.If(test, body, orelse):
            return Syntax("if", "", (_python(test), _python_block(body), _python_block(orelse)))
        case ast.For(target, rows, body, orelse) | ast.AsyncFor(target, rows, body, orelse):
            loop = Syntax("loop", "", (_python(target), _python(rows), _python_block(body)), node)
            return block([loop, _python_block(orelse)])
        case ast.While(test, body, orelse):
            return block([Syntax("loop", "", (EMPTY, _python(test), _python_block(body)), node), _python_block(orelse)])
        case ast.Try(body, handlers, orelse, final) | ast.TryStar(body, handlers, orelse, final):
            return Syntax("try", "", (_python_block((*body, *orelse)), _python_block(final), *map(_python, handlers)))
        case ast.With(items, body) | ast.AsyncWith(items, body):
            statements = _python_block(body)
            if any("suppress(" in ast.unparse(item) for item in items):
                statements = Syntax("try", "", (statements, EMPTY, EMPTY))
            names = (Syntax("assign", "", (_python(each.optional_vars), _python(each.context_expr))) for each in items)
            return block([*names, statements])
        case ast.Return() | ast.Break() | ast.Continue():
            return Syntax("exit", type(node).__name__.lower(), [_python(getattr(node, "value", None))])
        case ast.Raise(error):
            return Syntax("throw", "", [_python(error)])
    return None


def _python_expression(node: ast.AST) -> Syntax | None:
    match node:
        case ast.Name(name):
            return Syntax("name", name)
        case ast.Constant(str(value)):
            return Syntax("string", value)
        case ast.Constant(value):
            return Syntax("literal", _CONSTANTS.get(repr(value), repr(value)))
        case ast.Attribute(owner, name):
            return Syntax("attribute", name, [_python(owner)])
        case ast.Call(function, arguments, keywords):
            return Syntax("call", "", map(_python, (function, *arguments, *keywords)))
        case ast.keyword(name, value):
            return Syntax("pair", name or "**", [_python(value)])
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return Syntax("collection", type(node).__name__, map(_python, items))
        case ast.Dict(keys, values):
            return Syntax("collection", "", map(_pair, map(_python, keys), map(_python, values)))
        case ast.Await(value):
            return _python(value)
        case ast.Lambda(arguments, body):
            return Syntax("function", "", (_python_parameters(arguments), block([_python(body)]), EMPTY))
    return _python_operation(node)


def _python_operation(node: ast.AST) -> Syntax | None:
    def operator(kind: ast.AST, *operands: ast.expr) -> Syntax:
        name = type(kind).__name__
        return Syntax("operator", _PYTHON_OPERATORS.get(name, name), map(_python, operands), node)

    match node:
        case ast.Compare(left, kinds, rights):
            links = list(map(operator, kinds, (left, *rights), rights))
            return links[0] if len(links) == 1 else Syntax("operator", "and", links)
        case ast.BoolOp(kind, operands):
            return operator(kind, *operands)
        case ast.BinOp(left, kind, right):
            return operator(kind, left, right)
        case ast.UnaryOp(kind, operand):
            return operator(kind, operand)
    return None


def _python_parameters(arguments: ast.arguments) -> Syntax:
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults, *arguments.kw_defaults]
    parameters = (
        Syntax("assign", "", (Syntax("name", each.arg), _python(default))) if default else Syntax("name", each.arg)
        for each, default in zip((*positional, *arguments.kwonlyargs), defaults, strict=True)
        if each.arg not in ("self", "cls")
    )
    return Syntax("collection", "", parameters)


def _pair(key: Syntax, value: Syntax) -> Syntax:
    return Syntax("pair", key.source if key.parts else key.text, [value])


# JavaScript, Go, Rust and Java, whose node types do not clash

_CONSTANTS = {
    "True": "true", "true": "true", "False": "false", "false": "false",
    "None": "null", "nil": "null", "null": "null", "undefined": "null",
}  # fmt: skip
_OPERATORS = {"===": "==", "!==": "!=", "&&": "and", "||": "or", "!": "not"}
_PUNCTUATION = frozenset("()[]{},;:")


def _translate(node: Node | None) -> Syntax:
    if node is None:
        return EMPTY
    translated = _TRANSLATORS.get(node.type, _other)(node)
    return Syntax(translated.kind, translated.text, translated.parts, translated.origin or node)


def _field(node: Node, *names: str) -> Syntax:
    """Translate the first of the fields that the node has."""
    return _translate(next(filter(None, map(node.child_by_field_name, names)), None))


def _children(node: Node | None) -> list[Syntax]:
    return list(map(_translate, named_children(node)))


def _other(node: Node) -> Syntax:
    if children := _children(node):
        tokens = (child.type for child in node.children if not child.is_named and child.type not in _PUNCTUATION)
        return Syntax(node.type, " ".join(tokens), children)
    text = node_text(node)
    if text in _CONSTANTS:
        return Syntax("literal", _CONSTANTS[text])
    is_name = "identifier" in node.type or node.type in ("this", "self", "super", "crate", "metavariable")
    return Syntax("name" if is_name else "literal", text)


def _block(node: Node) -> Syntax:
    """Translate statements. Rust's attributes stand before their item, and become its decorators or its header."""
    statements: list[Syntax] = []
    attributes: list[Syntax] = []
    for child in named_children(node):
        statement = _translate(child)
        if child.type == "attribute_item":
            attributes.append(statement)
            continue
        if child.type == "function_item":
            name, function = statement.parts
            statement = statement.with_parts((name, function.with_parts((*function.parts[:2], block(attributes)))))
        elif statement.kind == "container":
            statement = statement.with_parts((block([*attributes, statement.parts[0]]), statement.parts[1]))
        elif attributes and statement != EMPTY and node.type == "block":  # `#[cfg(..)]` can turn a statement off
            statement = Syntax("if", "", (block(attributes), block([statement]), EMPTY))
        statements.append(statement)
        attributes = []
    return block(statements)


def _inner(node: Node) -> Syntax:
    return _translate(child_field(node, "value") or next(iter(named_children(node)), None))


def _string(node: Node) -> Syntax:
    if any(child.type == "template_substitution" for child in node.children):
        return _other(node)
    content = re.sub(r"""^[br#]*["'`](.*)["'`]#*$""", r"\1", node_text(node), flags=re.S)
    return Syntax("string", re.sub(r"""\\(["'`])""", r"\1", content))


def _attribute(node: Node) -> Syntax:
    name = _field(node, "property", "field", "name")
    return Syntax("attribute", name.text, [_field(node, "object", "operand", "value", "path")])


def _call(node: Node) -> Syntax:
    function = _field(node, "function", "constructor", "type", "name")
    if owner := child_field(node, "object"):
        function = Syntax("attribute", function.text, [_translate(owner)])
    given = child_field(node, "arguments")
    arguments = [_translate(given)] if given and given.type == "template_string" else _children(given)
    arguments += (_translate(child) for child in node.children if child.type == "class_body")
    if function.kind == "attribute" and function.text in ("forEach", "for_each") and len(arguments) == 1:
        callback = arguments[0]
        if callback.kind == "function" and len(callback.parts[0].parts) == 1:
            body = Syntax("call", "", [callback.with_parts((EMPTY, *callback.parts[1:]))])
            return Syntax("loop", "", (callback.parts[0].parts[0], function.parts[0], block([body])))
    return Syntax("call", "", (function, *arguments))


def _macro(name: Node | None, tokens: Node) -> Syntax:
    """Translate a Rust macro as a call. Its arguments are mere tokens until they are parsed on their own."""
    root = parse(RUST, f"const A: T = [{node_text(tokens)[1:-1].replace('$', '')}\n];")
    array = None if root.has_error else child_field(root.named_children[0], "value")
    arguments = _children(array) if array else [_translate(tokens)]
    if node_text(name) == "vec":
        return Syntax("collection", "", arguments)
    return Syntax("call", "", (Syntax("name", node_text(name).rpartition("::")[2]), *arguments), tokens.parent)


def _tokens(node: Node) -> Syntax:
    parts: list[Syntax] = []
    tokens = [child for child in node.children[1:-1] if not child.type.endswith("comment")]
    for index, token in enumerate(tokens):
        is_macro = token.type == "token_tree" and index > 1 and tokens[index - 1].type == "!"
        parts.append(_macro(tokens[index - 2], token) if is_macro else _translate(token))
    return Syntax("tokens", "", parts)


def _operator(node: Node) -> Syntax:
    symbol = next((child.type for child in node.children if not child.is_named), "")
    return Syntax("operator", _OPERATORS.get(symbol, symbol), _children(node))


def _collection(node: Node) -> Syntax:
    items = _children(node)
    if node.type == "expression_list" and len(items) == 1:
        return items[0]
    if node.type in ("object", "object_pattern"):
        items = [_pair(item, item) if item.kind == "name" else item for item in items]
    return Syntax("collection", "", items)


def _parameters(node: Node | None) -> Iterator[Syntax]:
    for each in [node] if node and node.type == "identifier" else named_children(node):
        names = [*each.children_by_field_name("pattern"), *each.children_by_field_name("name")] or [each]
        default = child_field(each, "value")
        for name in (_translate(name) for name in names if name.is_named and each.type != "self_parameter"):
            yield Syntax("assign", "", (name, _translate(default))) if default else name


def _annotations(node: Node) -> Syntax:
    return block(each for child in node.children if child.type == "modifiers" for each in _children(child))


def _function(node: Node) -> Syntax:
    parameters = Syntax(
        "collection", "", _parameters(child_field(node, "parameters") or child_field(node, "parameter"))
    )
    rules = (_field(rule, "right") for rule in node.children if rule.type == "macro_rule")
    function = Syntax("function", "", (parameters, block([_field(node, "body"), *rules]), _annotations(node)), node)
    is_named = node.type.endswith(("_declaration", "_definition", "_item"))
    return Syntax("assign", "", (_field(node, "name"), function)) if is_named else function


def _container(node: Node) -> Syntax:
    bases = (child for child in node.children if child.type in ("superclass", "super_interfaces", "class_heritage"))
    header = block([_annotations(node), *map(_translate, bases)])
    return Syntax("container", _field(node, "name", "type").text, (header, block([_field(node, "body")])))


def _assignment(node: Node) -> Syntax:
    if node_text(child_field(node, "operator")) not in ("", "="):
        return _other(node)
    target, value = _field(node, "left", "pattern", "name"), _field(node, "right", "value")
    if any(each.kind == "call" and each.parts[0].text in ("require", "import") for each in (value, *value.parts[:1])):
        return block(Syntax("import", each.text, [value]) for each in target.walk() if each.kind == "name")
    otherwise = [Syntax("case", "", [_field(node, "alternative")])] if child_field(node, "alternative") else []
    return block([Syntax("assign", "", (target, value), node), *otherwise])


def _declarators(node: Node) -> Syntax:
    declarators = node.children_by_field_name("declarator")
    return block(map(_translate, declarators)) if declarators else _other(node)


def _type(node: Node) -> Syntax:
    return Syntax("assign", "", (_field(node, "name"), Syntax("type", "", _children(node))))


def _import(node: Node) -> Syntax:
    names = [node_text(child) for child in walk(node) if child.type == "identifier"]
    origin = _field(node, "source")
    return block(Syntax("import", name, [origin]) for name in names) if names else Syntax("load", "", [origin])


def _if(node: Node) -> Syntax:
    branches = (block([_field(node, name)]) for name in ("consequence", "alternative"))
    return block([_field(node, "initializer"), Syntax("if", "", (_field(node, "condition"), *branches), node)])


def _loop(node: Node) -> Syntax:
    header = next((child for child in node.children if child.type == "range_clause"), node)
    target, rows, body = (
        _field(header, "left", "pattern", "name"),
        _field(header, "right", "value"),
        _field(node, "body"),
    )
    if header is not node:  # Go gives the index first
        target = target.parts[-1] if target.kind == "collection" else Syntax("index", "", [target])
    elif node_text(child_field(node, "operator")) == "in":
        rows = Syntax("keys", "", [rows])
    if rows == EMPTY:
        parts = [_translate(child) for child in named_children(node) if child != child_field(node, "body")]
        rows = parts[0] if len(parts) == 1 else Syntax("header", "", parts)
    return Syntax("loop", "", (target, rows, block([body])))


def _try(node: Node) -> Syntax:
    handlers = (_translate(child) for child in node.children if child.type == "catch_clause")
    final = block(_inner(child) for child in node.children if child.type == "finally_clause")
    return Syntax("try", "", (block([_field(node, "resources"), _field(node, "body")]), final, *handlers))


def _keyed(node: Node) -> Syntax:
    children = _children(node)
    return _pair(children[0], children[-1]) if children else EMPTY


_TRANSLATIONS: dict[str, Callable[[Node], Syntax]] = {
    """block statement_block statement_list class_body declaration_list constructor_body lexical_declaration
    variable_declaration var_declaration var_spec_list const_declaration type_declaration export_statement""": _block,
    """parenthesized_expression await_expression expression_statement literal_element as_expression else_clause
    satisfies_expression non_null_expression reference_expression try_expression array_creation_expression""": _inner,
    """import_declaration use_declaration extern_crate_declaration package_clause package_declaration type_annotation
    empty_statement type_alias_declaration hash_bang_line""": lambda node: EMPTY,
    "local_variable_declaration field_declaration": _declarators,
    """string template_string string_literal raw_string_literal interpreted_string_literal char_literal
    character_literal rune_literal""": _string,
    "member_expression selector_expression field_expression field_access scoped_identifier": _attribute,
    "call_expression new_expression method_invocation object_creation_expression": _call,
    "macro_invocation": lambda node: _macro(child_field(node, "macro"), node.children[-1]),
    "token_tree": _tokens,
    "binary_expression unary_expression": _operator,
    """array array_pattern object object_pattern expression_list literal_value array_expression tuple_expression
    tuple_pattern array_initializer""": _collection,
    "composite_literal": lambda node: Syntax("collection", "", _children(child_field(node, "body"))),
    "pair pair_pattern keyed_element field_initializer": _keyed,
    """function_declaration generator_function_declaration function_expression generator_function arrow_function
    method_definition method_declaration constructor_declaration func_literal function_item closure_expression
    lambda_expression macro_definition""": _function,
    "class_declaration abstract_class_declaration mod_item impl_item": _container,
    """variable_declarator assignment_expression assignment_pattern short_var_declaration assignment_statement var_spec
    const_spec let_declaration const_item static_item""": _assignment,
    "type_spec struct_item enum_item interface_declaration enum_declaration record_declaration": _type,
    "import_statement": _import,
    "if_statement if_expression": _if,
    """for_statement for_in_statement for_expression enhanced_for_statement while_statement while_expression
    do_statement loop_expression""": _loop,
    "try_statement try_with_resources_statement": _try,
    """switch_case switch_default expression_case type_case default_case communication_case match_arm switch_rule
    switch_block_statement_group""": lambda node: Syntax("case", "", _children(node)),
    """return_statement return_expression break_statement break_expression continue_statement
    continue_expression""": lambda node: Syntax("exit", node.type.partition("_")[0], [_inner(node)]),
    "assert_statement": lambda node: Syntax("assert", "", [_inner(node)]),
    "throw_statement": lambda node: Syntax("throw", "", [_inner(node)]),
}
_TRANSLATORS = {kind: translator for kinds, translator in _TRANSLATIONS.items() for kind in kinds.split()}
