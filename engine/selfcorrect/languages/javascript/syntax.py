"""JavaScript and TypeScript as tree-sitter sees them. The text is only ever parsed, never run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

FUNCTION_TYPES = frozenset({
    "function_declaration", "generator_function_declaration", "function_expression", "generator_function",
    "arrow_function", "method_definition",
})  # fmt: skip
CLASS_TYPES = frozenset({"class_declaration", "abstract_class_declaration", "class"})
DECLARATION_TYPES = frozenset({"lexical_declaration", "variable_declaration"})

_SUITES = frozenset({"describe", "suite", "xdescribe", "fdescribe"})
_TESTS = frozenset({"test", "it", "xit", "xtest", "fit"})


@lru_cache(maxsize=256)
def parse(text: str) -> Node:
    """With the first grammar that takes it: `<T>x` is a cast in one, and markup in the others."""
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

    return [Language(each()) for each in (typescript.language_typescript, typescript.language_tsx, javascript.language)]


def walk(node: Node) -> Iterator[Node]:
    stack = [node]
    while stack:
        yield (current := stack.pop())
        stack += reversed(current.children)


def named_children(node: Node | None) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"] if node else []


def child_field(node: Node | None, *path: str) -> Node | None:
    for name in path:
        node = node.child_by_field_name(name) if node else None
    return node


def node_text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def start_line(node: Node) -> int:
    return node.start_point[0] + 1


def string_value(node: Node | None) -> str | None:
    """The value of a literal, if it can be read off the page."""
    if not node or node.type not in ("string", "template_string"):
        return None
    value = re.sub(r"""\\(['"`])""", r"\1", node_text(node)[1:-1])
    return None if "\\" in value or (node.type == "template_string" and "${" in value) else value


def bound_names(pattern: Node | None) -> list[str]:
    """What a name, or a destructuring of any depth, binds."""
    if pattern is None:
        return []
    if pattern.type in ("identifier", "shorthand_property_identifier_pattern"):
        return [node_text(pattern)]
    inner = child_field(pattern, "left") or child_field(pattern, "value")
    return [name for part in ([inner] if inner else named_children(pattern)) for name in bound_names(part)]


def first_error_line(text: str) -> int | None:
    """The line where the text stops making sense."""
    root = parse(text)
    wrong = (node for node in walk(root) if node.is_error or node.is_missing)
    return start_line(next(wrong, root)) if root.has_error else None


class TestCall:
    """A statement such as `describe.skip("title", () => {...})`."""

    def __init__(self, call: Node, words: list[str]) -> None:
        arguments = named_children(child_field(call, "arguments"))
        self.is_suite = bool(_SUITES.intersection(words))
        self.modifiers = {*words[1:], {"x": "skip", "f": "only"}.get(words[0][0], "")} - {"", *_SUITES, *_TESTS}
        self.title = string_value(arguments[0]) if arguments else None
        self.options = next((node_text(each) for each in arguments if each.type == "object"), "")
        self.function = next((each for each in arguments if each.type in FUNCTION_TYPES), None)

    @classmethod
    def from_statement(cls, statement: Node) -> TestCall | None:
        call = named_children(statement)[0] if statement.type == "expression_statement" else None
        call = named_children(call)[0] if call and call.type == "await_expression" else call
        callee = re.match(r"[\w.]+", node_text(child_field(call, "function")))
        if not call or not callee or (words := callee[0].split("."))[0] not in _SUITES | _TESTS:
            return None
        is_hook = any(word.startswith(("before", "after", "mock", "extend")) for word in words)
        return None if is_hook else cls(call, words)

    @property
    def statements(self) -> list[Node]:
        body = child_field(self.function, "body")
        return named_children(body) if body and body.type == "statement_block" else []
