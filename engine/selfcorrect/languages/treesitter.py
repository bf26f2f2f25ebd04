"""Reads Go, Rust and Java source with tree-sitter. The code is never run.

Each language describes its syntax as `GRAMMAR` in its own `grammar.py`. It subclasses `TreeSitterLanguage` and sets
`grammar = GRAMMAR`, from which the outline, the tests and the stubs of a file are derived.
"""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from selfcorrect.core.outline import Outline, Statement, StatementKind
from selfcorrect.core.text import split_lines_keepends
from selfcorrect.core.tree import Tree
from selfcorrect.languages.base import DefinedTest, Language
from selfcorrect.languages.error_handlers import TODO_MARKER
from selfcorrect.languages.source_helpers import indent_width
from selfcorrect.languages.treesitter_nodes import child_field, is_comment, named_children, node_text, walk

if TYPE_CHECKING:
    import tree_sitter
    from tree_sitter import Node

_MAX_DEPTH = 20
_LITERAL_TYPE = re.compile(r"(?:\w*string|char|character|rune)_literal")
_COMMENT_LINE = re.compile(r"\s*(?://|/\*|\*(?:\s|/|$))")
_CONTINUATION = re.compile(r"[)\]}{?:|&+>]|\.(?!\.\.)|(?:else|catch|finally|where)\b|\w+:$")
_ELLIPSIS_BODY = re.compile(r"\{\s*(?:\.\.\.|…);?\s*\}")
_TRIVIAL_BODY = re.compile(r"""(?:return\b)? ?(?:[\w:.-]++(?:\(\))?|"")?(?:, nil)?;?""")


@dataclass(frozen=True)
class Import:
    """One thing that an import statement brings into scope."""

    target: str
    """What is imported, such as `net/http`, `std::fmt::Display` or `java.util.*`."""
    name: str
    """The name that it binds, or "" for a wildcard or an import for its side effects."""
    source: str
    """A statement that imports only this."""


@dataclass(frozen=True)
class Definition:
    """A function, a type or a container, at any depth outside function bodies."""

    node: Node
    name: str
    first: Node
    """Its first attribute or doc comment, or else `node`."""
    attributes: tuple[str, ...]
    """The source of each attribute or annotation."""
    parent: Definition | None

    @property
    def ancestry(self) -> tuple[Definition, ...]:
        """The containers around the definition, the outermost first, and then the definition itself."""
        return (*self.parent.ancestry, self) if self.parent else (self,)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of `ancestry`. Joined with dots, they are its name in the outline."""
        return tuple(definition.name for definition in self.ancestry)

    def has_attribute(self, pattern: str) -> bool:
        """Return whether one of its attributes starts with a match of the regular expression."""
        return any(re.match(pattern, attribute) for attribute in self.attributes)


@dataclass(frozen=True, eq=False, kw_only=True)
class Grammar:
    """The description of one language's syntax. The sets hold tree-sitter node types."""

    module: str
    """The Python module of the tree-sitter grammar. It is imported on first use."""
    functions: Collection[str]
    types: Collection[str]
    """Definitions that are replaced whole, such as structs."""
    containers: Collection[str] = ()
    """Definitions whose members can be replaced one by one, such as classes, `impl` blocks and inline modules."""
    member_lists: Collection[str] = ()
    """The node that holds a container's members: its `body`, or a child of that."""
    values: Collection[str]
    """Constants, variables and fields."""
    imports: Collection[str]
    headers: Collection[str]
    """What has to stay above the imports, such as the package clause."""
    attributes: Collection[str] = ()
    """Attributes or annotations, either above a definition or among its `modifiers`."""
    doc_comments: tuple[str, ...]
    """The prefixes of the comments that belong to the definition below them."""
    member_wrapper: str = ""
    """A line that opens a container, for members that do not parse at the top level."""
    identify: Callable[[Node], tuple[tuple[str, ...], str]]
    """Returns the names that a definition, a value or a header binds, and its `Statement.role`."""
    read_import: Callable[[Node], Iterable[Import]]
    is_method: Callable[[Node], bool] = lambda function: False
    """Tells whether a function or a value makes sense only in a container."""
    is_test: Callable[[Definition], bool]
    """Tells whether a function is a test."""
    is_test_only: Callable[[Definition], bool] = lambda definition: False
    """Tells whether a definition is compiled only for tests, as a `#[cfg(test)]` module is."""
    # The patterns are matched against code without its comments and the contents of its strings.
    assertion: str
    skip: str
    """Matches what makes a test skip itself, in its code or in its own or its containers' attributes."""
    stub: str
    """Matches a whole function body, strings included, that only says that the function is not written yet."""


class TreeSitterLanguage(Language):
    """A language whose source is read through a `Grammar`."""

    grammar: Grammar
    has_outline = True

    def parse(self, text: str) -> Node:
        """Return the root of the syntax tree."""
        return parse(self.grammar, text)

    def outline(self, text: str) -> Outline:
        return _outline(self.grammar, text)

    def definitions(self, text: str) -> list[Definition]:
        """Return the functions, types and containers in source order, each overload and `impl` block included."""
        return list(_definitions(self.grammar, self.parse(text), None))

    def imports(self, text: str) -> list[Import]:
        """Return what the top level of a file imports."""
        statements = (node for node in self.parse(text).named_children if node.type in self.grammar.imports)
        return [each for node in statements for each in self.grammar.read_import(node)]

    def fit_to_file(self, code: str, path: str, tree: Tree) -> str:
        """Like `clean_model_code`, for what depends on the files beside `path`, such as their package."""
        return code

    def without_known_imports(self, code: str, before: str) -> str:
        """Return a reply's code with only the imports that the file `before` lacks, each as a statement of its own.

        These languages refuse a name that is imported twice, as it would be if two overlapping groups were merged.
        """
        known = {(each.target, each.name) for each in self.imports(before)}
        outline = self.outline(code)
        lines = list(outline.lines)
        for statement in (statement for statement in reversed(outline.statements) if statement.kind == "import"):
            imports = self.imports(outline.text(statement))
            new = [each for each in imports if (each.target, each.name) not in known]
            if len(new) < len(imports):
                lines[statement.start : statement.end] = (f"{each.source}\n" for each in new)
        return "".join(lines)

    def code_only(self, text: str, *, keep_strings: bool = False) -> str:
        """Return the text without comments, and with every string emptied unless `keep_strings` is set."""
        return code_only(self.parse(text), keep_strings=keep_strings)

    def tests(self, text: str) -> list[Definition]:
        """Return the test functions of a file."""
        grammar = self.grammar
        return [
            each for each in self.definitions(text) if each.node.type in grammar.functions and grammar.is_test(each)
        ]

    def test_name(self, test: Definition) -> str:
        """Return the part of a test's id after the file."""
        return "::".join(test.names)

    def find_defined_tests(self, tree: Tree, path: str) -> list[DefinedTest]:
        tests: dict[str, bool] = {}
        for test in self.tests(tree.text(path)):
            attributes = (attribute for definition in test.ancestry for attribute in definition.attributes)
            may_skip = bool(re.search(self.grammar.skip, "\n".join((*attributes, code_only(test.node)))))
            test_id = f"{path}::{self.test_name(test)}"
            tests[test_id] = tests.get(test_id, False) or may_skip
        return [DefinedTest(test_id, may_skip) for test_id, may_skip in tests.items()]

    def find_stubs(self, text: str) -> Iterator[tuple[str, bool]]:
        """Yield the name of each function that has no real body, and True because it is marked as unfinished.

        An empty function without such a mark is not reported: these languages need them to satisfy interfaces.
        """
        for definition in self.definitions(text):
            body = child_field(definition.node, "body")
            if body and definition.node.type in self.grammar.functions and _is_stub(self.grammar, body):
                yield ".".join(definition.names), True

    def clean_model_tests(self, code: str, path: str, tree: Tree, subjects: Collection[str]) -> str | None:
        if self.parse(code).has_error:
            return None
        tests = self.tests(code)
        functions = (each for each in self.definitions(code) if each.node.type in self.grammar.functions)
        helpers = (each for each in functions if each not in tests and self._asserts(each))
        calls = [rf"\b{re.escape(helper.name.rpartition('.')[2])}\(" for helper in helpers]
        useless = [test for test in tests if not self._asserts(test, *calls)]
        return remove_definitions(code, useless) if len(useless) < len(tests) else None

    def _asserts(self, function: Definition, *other_patterns: str) -> bool:
        code = "\n".join((*function.attributes, code_only(function.node)))
        return any(re.search(pattern, code) for pattern in (self.grammar.assertion, *other_patterns))


# Syntax trees


@lru_cache(maxsize=256)
def parse(grammar: Grammar, text: str) -> Node:
    """Return the root of the syntax tree of `text`."""
    from tree_sitter import Parser

    return Parser(_load(grammar.module)).parse(_encode(text)).root_node


@cache
def _load(module: str) -> tree_sitter.Language:
    import tree_sitter

    return tree_sitter.Language(importlib.import_module(module).language())


def _encode(text: str) -> bytes:
    return re.sub(r"\r(?!\n)", "\n", text).encode(errors="replace")


def is_literal(node: Node) -> bool:
    """Return whether a node is a string or a character."""
    return bool(_LITERAL_TYPE.fullmatch(node.type))


def code_only(node: Node, *, keep_strings: bool = False) -> str:
    """Return a node's source without comments, and with every string emptied unless `keep_strings` is set."""
    data, parts, position = node.text or b"", [], 0
    for token in walk(node, _is_compound):
        if is_comment(token) or (not keep_strings and is_literal(token)):
            gap = b"\n" if node_text(token).endswith("\n") else b" "
            parts += [data[position : token.start_byte - node.start_byte], gap if is_comment(token) else b'""']
            position = token.end_byte - node.start_byte
    return b"".join((*parts, data[position:])).decode(errors="replace")


def remove_definitions(text: str, definitions: Iterable[Definition]) -> str:
    """Return `text` without the lines of some of its definitions and the blank line above each."""
    lines = split_lines_keepends(text)
    removed: set[int] = set()
    for definition in definitions:
        start = definition.first.start_point[0]
        has_gap = start > 0 and not lines[start - 1].strip()
        removed.update(range(start - has_gap, _last_row(definition.node) + 1))
    return "".join(line for row, line in enumerate(lines) if row not in removed)


def _is_compound(node: Node) -> bool:
    return node.child_count > 0 and not is_comment(node) and not is_literal(node)


def _last_row(node: Node) -> int:
    """Return the row of a node's last character. Rust's doc comments include their line break."""
    row, column = node.end_point
    return row - 1 if column == 0 and row > node.start_point[0] else row


def _shape(nodes: Iterable[Node]) -> str:
    """Return the nodes' tokens, without layout and comments."""
    tokens = (token for node in nodes for token in walk(node, _is_compound) if not _is_compound(token))
    return " ".join(filter(None, (node_text(token).strip() for token in tokens if not is_comment(token))))


# Definitions


def _definitions(grammar: Grammar, block: Node, parent: Definition | None) -> Iterator[Definition]:
    for node in block.named_children:
        if node.is_error:  # error recovery may wrap sound definitions
            yield from _definitions(grammar, node, parent)
        elif _kind(grammar, node) in ("function", "class") and (names := grammar.identify(node)[0]):
            leading = _leading_nodes(grammar, node)
            attributes = (each for each in (*leading, *_modifiers(node)) if each.type in grammar.attributes)
            first = leading[0] if leading else node
            definition = Definition(node, names[0], first, tuple(map(node_text, attributes)), parent)
            yield definition
            if (members := _member_list(grammar, node)) and len(definition.ancestry) < _MAX_DEPTH:
                yield from _definitions(grammar, members, definition)


def _kind(grammar: Grammar, node: Node) -> StatementKind:
    kinds: tuple[tuple[Collection[str], StatementKind], ...] = (
        (grammar.functions, "function"),
        (grammar.types, "class"),
        (grammar.containers, "class"),
        (grammar.values, "assignment"),
        (grammar.imports, "import"),
        (grammar.headers, "docstring"),  # like a docstring, it has to stay first
    )
    return next((kind for types, kind in kinds if node.type in types), "other")


def _member_list(grammar: Grammar, node: Node) -> Node | None:
    body = child_field(node, "body") if node.type in grammar.containers else None
    return body and next((each for each in (body, *body.named_children) if each.type in grammar.member_lists), None)


def _modifiers(node: Node) -> list[Node]:
    return [each for child in node.children if child.type == "modifiers" for each in child.children]


def _leading_nodes(grammar: Grammar, node: Node) -> list[Node]:
    """Return the attributes and doc comments above a node, and any other comments between them."""
    nodes, count = [node], 0
    while (above := nodes[-1].prev_named_sibling) and (above.type in grammar.attributes or is_comment(above)):
        earlier = above.prev_named_sibling
        if is_comment(above) and earlier and _last_row(earlier) == above.start_point[0]:
            if earlier.type not in grammar.attributes:
                break  # a comment at the end of the previous statement
        elif is_comment(above) and _last_row(above) + 1 < nodes[-1].start_point[0] and not grammar.attributes:
            break
        nodes.append(above)
        is_adjacent = _last_row(above) + 1 >= nodes[-2].start_point[0]
        if above.type in grammar.attributes or (is_adjacent and node_text(above).startswith(grammar.doc_comments)):
            count = len(nodes) - 1
    return nodes[count:0:-1]


def _is_stub(grammar: Grammar, body: Node) -> bool:
    """Return whether a body only says that it is not written, in its code or in a comment beside a trivial result."""
    code = " ".join(code_only(body, keep_strings=True).strip()[1:-1].split())
    if re.fullmatch(grammar.stub, code):
        return True
    comments = (node_text(node) for node in walk(body, _is_compound) if is_comment(node))
    return any(map(TODO_MARKER.search, comments)) and bool(_TRIVIAL_BODY.fullmatch(code))


# Outlines


@lru_cache(maxsize=256)
def _outline(grammar: Grammar, text: str) -> Outline:
    lines, root = split_lines_keepends(text), parse(grammar, text)
    strings = filter(is_literal, walk(root, lambda node: _is_compound(node) and _last_row(node) > node.start_point[0]))
    string_rows = frozenset(row for node in strings for row in range(node.start_point[0] + 1, node.end_point[0] + 1))
    if root.has_error:
        statements = _FallbackParser(grammar, lines, string_rows).split(0, len(lines), 0)
    else:
        statements = _statements(grammar, root, 0, 0)
    return Outline(tuple(lines), statements, string_rows)


def _statements(grammar: Grammar, block: Node, offset: int, depth: int) -> tuple[Statement, ...]:
    """Convert a block's children. `offset` is added to their rows, and `depth` counts the enclosing containers."""
    result: list[Statement] = []
    for node in named_children(block):
        if node.type in grammar.attributes or node.type == "empty_statement":
            continue
        statement = _statement(grammar, node, offset, depth)
        if result and statement.start < result[-1].end:  # statements that share a line are replaced together
            last = result.pop()
            statement = Statement("other", last.start, statement.end, f"{last.shape} {statement.shape}")
        result.append(statement)
    return tuple(result)


def _statement(grammar: Grammar, node: Node, offset: int, depth: int) -> Statement:
    kind = _kind(grammar, node)
    # The comments above a package clause are the file's, and may hold build constraints.
    nodes = [node] if kind == "docstring" else [*_leading_nodes(grammar, node), node]
    start, end = nodes[0].start_point[0] + offset, _last_row(node) + 1 + offset
    if kind == "import":
        imports = list(grammar.read_import(node))
        shape = " ".join(sorted("".join(f"{each.target}:{each.name}".split()) for each in imports))
        names = tuple(each.name for each in imports if each.name)
        # The role keeps an import that binds no name from being replaced by another.
        return Statement(kind, start, end, shape, names, role="" if len(names) == len(imports) else shape)
    names, role = grammar.identify(node) if kind != "other" else ((), "")
    if not names and kind != "docstring":
        return Statement("other", start, end, _shape(nodes))
    statement = Statement(kind, start, end, _shape(nodes), names, role)
    if not statement.is_definition:
        return replace(statement, method=kind == "assignment" and grammar.is_method(node))

    parts = (*_modifiers(node), *(child for child in node.children if child.type != "modifiers"))
    head = next(part for part in parts if part.type not in grammar.attributes and not is_comment(part))
    body, members = child_field(node, "body"), _member_list(grammar, node)
    body_start = (members or body or head).start_point[0] + 1 + offset
    statement = replace(statement, head=head.start_point[0] + offset, doc=body_start, body=body_start)
    if kind == "function":
        return replace(statement, is_stub=bool(body and _is_stub(grammar, body)), method=grammar.is_method(node))
    if members and depth < _MAX_DEPTH:
        inner = _statements(grammar, members, offset, depth + 1)
        if inner and body_start <= inner[0].start and inner[-1].end < end:  # each member has lines of its own
            return replace(statement, members=inner)
    return statement


class _FallbackParser:
    """A parser for text with syntax errors. It splits the text by indentation and parses each piece alone."""

    def __init__(self, grammar: Grammar, lines: Sequence[str], string_rows: frozenset[int]) -> None:
        self._grammar, self._lines, self._string_rows = grammar, lines, string_rows

    def split(self, start: int, end: int, depth: int) -> tuple[Statement, ...]:
        return tuple(
            statement
            for first, last in self._pieces(start, end)
            for statement in self._parse(first, last, depth) or (self._broken_statement(first, last, depth),)
        )

    def _pieces(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        lines = self._lines
        rows = [row for row in range(start, end) if lines[row].strip() and not _COMMENT_LINE.match(lines[row])]
        if not rows:
            return
        first, last, floor = rows[0], rows[0], start
        for row in (*rows[1:], None):
            if row is not None:
                is_inner = indent_width(lines[row]) > indent_width(lines[rows[0]]) or row in self._string_rows
                follows_attribute = lines[last].lstrip().startswith(("@", "#["))
                if is_inner or follows_attribute or _CONTINUATION.match(lines[row].strip()):
                    last = row
                    continue
            while first > floor and _COMMENT_LINE.match(lines[first - 1]):
                first -= 1
            yield first, last + 1
            floor, first, last = last + 1, row or 0, row or 0

    def _parse(self, start: int, end: int, depth: int, suffix: str = "") -> tuple[Statement, ...]:
        """Return the statements of some lines followed by `suffix`, or none if they do not parse."""
        grammar, text = self._grammar, "".join(self._lines[start:end]).rstrip("\n") + f"\n{suffix}"
        if not (root := parse(grammar, text)).has_error:
            return _statements(grammar, root, start, depth)
        if grammar.member_wrapper and not (root := parse(grammar, f"{grammar.member_wrapper}\n{text}\n}}")).has_error:
            members = _member_list(grammar, root.named_children[0])
            return _statements(grammar, members, start - 1, depth) if members else ()
        return ()

    def _broken_statement(self, start: int, end: int, depth: int) -> Statement:
        text = "".join(self._lines[start:end])
        shape, is_dots = " ".join(text.split()), text.strip(" \t\n;") in ("...", "…")
        if not (header := self._parse_header(start, end, depth)):
            return Statement("other", start, end, shape, broken=True, is_stub=is_dots)
        # Without its closing brace, a container can only be replaced whole.
        is_closed = self._lines[end - 1].rstrip() == self._lines[header.head][: indent_width(text)] + "}"
        has_members = header.kind == "class" and is_closed and depth < _MAX_DEPTH and self._opens_container(header)
        members = self.split(header.body, end - 1, depth + 1) if has_members else ()
        is_stub = header.kind == "function" and bool(_ELLIPSIS_BODY.search(text))
        return replace(header, start=start, end=end, shape=shape, members=members, broken=True, is_stub=is_stub)

    def _parse_header(self, start: int, end: int, depth: int) -> Statement | None:
        """Return the definition that the lines would be if they ended after the brace that opens its body."""
        rows = (row for row in range(start, end) if "{" in self._lines[row])
        for row in [row for row in rows if not _COMMENT_LINE.match(self._lines[row])][:3]:
            line = self._lines[row]
            for brace in dict.fromkeys((line.rindex("{"), line.index("{"))):
                lines = (*self._lines[:row], line[: brace + 1])
                statements = _FallbackParser(self._grammar, lines, frozenset())._parse(start, row + 1, depth, "}")
                if len(statements) == 1 and statements[0].is_definition:
                    return statements[0]
        return None

    def _opens_container(self, header: Statement) -> bool:
        root = parse(self._grammar, "".join(self._lines[header.head : header.body]) + "}")
        return any(_member_list(self._grammar, node) for node in root.named_children)
