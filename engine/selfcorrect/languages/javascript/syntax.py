"""Parses JavaScript and TypeScript with tree-sitter, and reads the syntax tree. The code is never run."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from selfcorrect.languages.treesitter_nodes import child_field, node_text, walk

if TYPE_CHECKING:
    from tree_sitter import Language, Node

FUNCTION_TYPES = frozenset({
    "function_declaration", "generator_function_declaration", "function_expression", "generator_function",
    "arrow_function", "method_definition",
})  # fmt: skip
CLASS_TYPES = frozenset({"class_declaration", "abstract_class_declaration", "class"})
DECLARATION_TYPES = frozenset({"lexical_declaration", "variable_declaration"})

_SUITES = frozenset({"describe", "suite", "context", "xdescribe", "fdescribe"})
_TESTS = frozenset({"test", "it", "xit", "specify", "xtest", "fit", "tape"})


@lru_cache(maxsize=256)
def parse(text: str) -> Node:
    """Return the root of the syntax tree, from the first grammar that parses the text without an error.

    Several grammars are needed because `<T>x` is a cast in TypeScript but markup in TSX and JavaScript. If all fail,
    the TypeScript tree is returned.
    """
    from tree_sitter import Parser

    data = re.sub(r"\r(?!\n)", "\n", text).encode(errors="replace")
    roots = []
    for grammar in _grammars():
        roots.append(Parser(grammar).parse(data).root_node)
        if not roots[-1].has_error:
            return roots[-1]
    return roots[0]


@cache
def _grammars() -> list[Language]:
    import tree_sitter_javascript as javascript
    import tree_sitter_typescript as typescript
    from tree_sitter import Language

    return [Language(load()) for load in (typescript.language_typescript, typescript.language_tsx, javascript.language)]


def named_children(node: Node | None) -> list[Node]:
    """Return a node's named children without comments, or an empty list for None."""
    return [child for child in node.named_children if child.type != "comment"] if node else []


def start_line(node: Node) -> int:
    """Return the one-based line on which a node starts."""
    return node.start_point[0] + 1


def string_value(node: Node | None) -> str | None:
    """Return the value of a string literal, or None if it has substitutions or escapes other than quotes."""
    if not node or node.type not in ("string", "template_string"):
        return None
    value = re.sub(r"""\\(['"`])""", r"\1", node_text(node)[1:-1])
    return None if "\\" in value or (node.type == "template_string" and "${" in value) else value


def bound_names(pattern: Node | None) -> list[str]:
    """Return the names that an identifier or a destructuring pattern binds."""
    if pattern is None:
        return []
    if pattern.type in ("identifier", "shorthand_property_identifier_pattern"):
        return [node_text(pattern)]
    inner = child_field(pattern, "left") or child_field(pattern, "value")
    return [name for part in ([inner] if inner else named_children(pattern)) for name in bound_names(part)]


def first_error_line(text: str) -> int | None:
    """Return the line of the first syntax error, or None if the text parses."""
    root = parse(text)
    errors = (node for node in walk(root) if node.is_error or node.is_missing)
    return start_line(next(errors, root)) if root.has_error else None


class TestCall:
    """A call that declares a test or a suite, such as `describe.skip("title", () => {...})`.

    Attributes:
        modifiers: Words such as `skip`, `only` and `each`. The prefixes of `xit` and `fit` count as the first two.
        title: The title, or None if it is not a plain string.
        options: The source of the options object, or "".
        function: The callback, or None.
    """

    def __init__(self, call: Node, words: list[str]) -> None:
        arguments = named_children(child_field(call, "arguments"))
        self.is_suite = bool(_SUITES.intersection(words))
        self.modifiers = {*words[1:], {"x": "skip", "f": "only"}.get(words[0][0], "")} - {"", *_SUITES, *_TESTS}
        self.title = string_value(arguments[0]) if arguments else None
        self.options = next((node_text(argument) for argument in arguments if argument.type == "object"), "")
        self.function = next((argument for argument in arguments if argument.type in FUNCTION_TYPES), None)

    @classmethod
    def from_statement(cls, statement: Node) -> TestCall | None:
        """Return the test or suite that a statement declares, or None if it declares neither."""
        if statement.type != "expression_statement":
            return None
        call = named_children(statement)[0]
        if call.type == "await_expression":
            call = named_children(call)[0]
        callee = re.match(r"[\w.]+", node_text(child_field(call, "function")))
        if not callee:
            return None
        words = re.sub(r"^(?:t|tap)\.(?=test\b)", "", callee[0]).split(".")
        if words[0] == "context" and words[1:] not in ([], ["only"], ["skip"]):  # a common name for other objects
            return None
        if words[0] not in _SUITES | _TESTS:
            return None
        is_hook = any(word.startswith(("before", "after", "mock", "extend", "macro", "onF")) for word in words)
        return None if is_hook else cls(call, words)

    @property
    def statements(self) -> list[Node]:
        """The statements in the callback's block."""
        body = child_field(self.function, "body")
        return named_children(body) if body and body.type == "statement_block" else []
