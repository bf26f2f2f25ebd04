"""Finds the modules, tests and doctests in one Rust source file."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from selfcorrect.languages.rust.grammar import GRAMMAR
from selfcorrect.languages.treesitter import code_only, parse
from selfcorrect.languages.treesitter_nodes import child_field, is_comment, node_text

if TYPE_CHECKING:
    from tree_sitter import Node

_TEST_ATTRIBUTE = r"(?:\w+::)*(?:test|rstest|test_case|quickcheck|proptest)\b"
_TEST_IN_MACRO = re.compile(rf"#\[\s*{_TEST_ATTRIBUTE}[^{{;]*?\bfn\s+(\w+)".encode())
_PLAIN_TEST = re.compile(r"(?:(?:tokio|async_std|actix_rt|actix_web)::)?test\b")
_TEST_ONLY = re.compile(r"cfg\((?:all\((?:(?:[^()]|\((?:[^()]|\([^()]*\))*\))*,)?)?test[,)]")
_CONDITIONAL = re.compile(r"cfg\((?!test\))|cfg_attr\(.*\b(?:ignore|path)\b")
_FENCE = re.compile(r"\s*(`{3,}|~{3,})([^`]*)")
_DOCTEST_TAG = re.compile(
    r"rust|should_panic|no_run|compile_fail|test_harness|standalone_crate|edition\d+|E\d+|ignore.*"
)
_DOC_MARKER = re.compile(r"^[ \t]*//[/!]")
_MAX_DEPTH = 20


@dataclass(frozen=True)
class Item:
    """A declaration or a macro call outside function bodies. The file itself is the item with no names."""

    node: Node
    names: tuple[str, ...]
    """The names of the containers around it, and then its own."""
    start: int
    """The byte offset of its first attribute."""
    attributes: tuple[str, ...]
    """Its outer and inner attributes, without `#[`, `]` and white space."""
    docs: tuple[Node, ...]
    parent: Item | None

    @property
    def is_test(self) -> bool:
        return self.node.type == "function_item" and any(re.match(_TEST_ATTRIBUTE, each) for each in self.attributes)

    @property
    def is_test_only(self) -> bool:
        """Whether it is compiled only for tests."""
        return any(map(_TEST_ONLY.match, self.attributes)) or bool(self.parent and self.parent.is_test_only)

    @property
    def is_conditional(self) -> bool:
        """Whether it depends on a feature, the platform or another setting."""
        return any(map(_CONDITIONAL.match, self.attributes)) or bool(self.parent and self.parent.is_conditional)

    @property
    def path_attribute(self) -> str | None:
        """The value of its `#[path]`."""
        matches = (re.search(r'(?:^|,)path="([^"]*)"', attribute) for attribute in self.attributes)
        return next((match[1] for match in matches if match), None)


@dataclass(frozen=True)
class InlineTest:
    """A test module, a test or a test-only helper with assertions outside such a module, or a doctest."""

    name: str
    """Identifies it in its file."""
    start: int
    end: int
    """Offsets in the file's text."""
    text: str
    is_doctest: bool = False

    @property
    def content(self) -> tuple[str, ...]:
        """Its lines, without what changes when it is moved."""
        lines = (_DOC_MARKER.sub("", line) if self.is_doctest else line for line in self.text.splitlines())
        return tuple(filter(None, map(str.strip, lines)))


@lru_cache(maxsize=1024)
def find_items(text: str) -> tuple[Item, ...]:
    """Return the file as an item, and then its items in source order."""
    root = parse(GRAMMAR, text)
    attributes, docs = _inner_attributes_and_docs(root)
    file = Item(root, (), 0, attributes, docs, None)
    return file, *_items(root, file)


def find_inline_tests(text: str, *, with_doctests: bool) -> list[InlineTest]:
    """Return the tests of a source file, in order. Attributes belong to a test, since they can turn it off."""
    spans: list[tuple[str, int, int, bool]] = []
    test_end = 0
    for item in find_items(text):
        if item.node.start_byte < test_end:
            continue
        if item.names and _holds_tests(item):
            test_end = item.node.end_byte
            spans.append(("::".join(item.names), item.start, test_end, False))
        elif with_doctests:
            name = "::".join((*item.names, "doctest"))
            spans += ((name, first.start_byte, last.end_byte, True) for first, last, _ in _doctests(item))
    data, counts, tests = text.encode(errors="replace"), Counter[str](), []
    for name, start_byte, end_byte, is_doctest in sorted(spans, key=lambda span: span[1]):
        counts[name] += 1
        start, source = len(data[:start_byte].decode()), data[start_byte:end_byte].decode().rstrip("\n")
        tests.append(InlineTest(f"{name}[{counts[name]}]", start, start + len(source), source, is_doctest))
    return tests


def doctests_as_functions(text: str) -> dict[str, str]:
    """Map the dotted name of each item's doctests, such as `Parser.new.doctest`, to one function with their code."""
    bodies: dict[str, list[str]] = {}
    for test in (test for test in find_inline_tests(text, with_doctests=True) if test.is_doctest):
        lines = (line.removeprefix("# ") for line in test.content if not _FENCE.fullmatch(line))  # `# ` hides a line
        bodies.setdefault(test.name.rpartition("[")[0].replace("::", "."), []).extend(lines)
    return {name: "\n".join(("fn doctest() {", *lines, "}")) for name, lines in bodies.items()}


def find_certain_tests(text: str) -> list[str]:
    """Return the paths, within the file, of the tests that run under their own name whatever the settings are."""
    return [
        "::".join(item.names)
        for item in find_items(text)
        if item.is_test and not item.is_conditional and any(map(_PLAIN_TEST.match, item.attributes))
        if not any(re.match(r"ignore\b|(?:\w+::)*(?:rstest|test_case|case)\b", each) for each in item.attributes)
    ]


def find_certain_doctests(text: str) -> list[str]:
    """Return an id, without the file and the number, for each item whose doctests all run under a predictable name."""
    names = []
    for item in find_items(text):
        tags = [tag for _, _, tag in _doctests(item)]
        in_modules = all(each.node.type == "mod_item" for each in _containers(item))
        is_named_plainly = not item.names or item.node.type in ("function_item", "struct_item", "enum_item")
        is_compiled = not item.is_conditional and not item.is_test_only
        if tags and in_modules and is_named_plainly and is_compiled and not any("ignore" in tag for tag in tags):
            names.append("::".join((*item.names, "doctest")))
    return names


def find_code_blocks(lines: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """Yield the first and the last index and the tags of each Markdown code block that rustdoc takes for a test."""
    start, fence, tags = 0, "", ""
    for index, line in enumerate(lines):
        if not (match := _FENCE.fullmatch(line.rstrip())):
            continue
        if not fence:
            start, fence, tags = index, match[1], match[2]
        elif match[1].startswith(fence) and not match[2]:
            fence, words = "", re.findall(r"[\w-]+", tags)
            if "rust" in words or all(map(_DOCTEST_TAG.fullmatch, words)):
                yield start, index, tags


def find_modules_in_macro(item: Item) -> list[str]:
    """Return the names in the `mod NAME;` declarations inside a macro call, such as `cfg_if!`."""
    return re.findall(r"\bmod\s+(?:r#)?(\w+)\s*;", code_only(item.node)) if _is_macro_call(item) else []


def find_declarations(item: Item, module: str) -> tuple[int, ...]:
    """Return the byte offsets at which an item, which may be a macro call, declares a module."""
    matches = re.finditer(rb"\bmod\s+(?:r#)?%s\s*;" % re.escape(module.encode()), item.node.text or b"")
    return tuple(item.node.start_byte + match.start() for match in matches) or (item.node.start_byte,)


def find_test_places(text: str, *, with_doctests: bool) -> list[tuple[str, int]]:
    """Return the path within the file and the byte offset of each test, whatever it depends on."""
    places = []
    for item in find_items(text):
        start = item.node.start_byte
        if item.is_test:
            places.append(("::".join(item.names), start))
        elif _is_macro_call(item):
            tests = _TEST_IN_MACRO.finditer(item.node.text or b"")
            places += (("::".join((*item.names[:-1], each[1].decode())), start + each.start(1)) for each in tests)
        if with_doctests and not item.is_test_only:
            numbers = (number for number, _ in enumerate(_doctests(item), 1))
            places += (("::".join((*item.names, f"doctest[{number}]")), start) for number in numbers)
    return places


def _items(block: Node, parent: Item) -> Iterator[Item]:
    leading: list[Node] = []
    for node in block.named_children:
        if node.type == "attribute_item" or is_comment(node):
            leading.append(node)
            continue
        if node.is_error:  # error recovery may wrap sound items
            yield from _items(node, parent)
        elif node.type != "inner_attribute_item":
            item = _item(node, leading, parent)
            yield item
            body = child_field(node, "body")
            if body and node.type not in GRAMMAR.functions and len(item.names) < _MAX_DEPTH:
                yield from _items(body, item)
        leading = []


def _item(node: Node, leading: Sequence[Node], parent: Item) -> Item:
    call = node.named_children[0] if node.type == "expression_statement" and node.named_children else node
    macro = node_text(child_field(call, "macro"))
    name = f"{macro}!" if macro else next(iter(GRAMMAR.identify(node)[0]), "")
    outer = [each for each in leading if each.type == "attribute_item"]
    inner, inner_docs = _inner_attributes_and_docs(child_field(node, "body"))
    docs = (*(each for each in leading if child_field(each, "outer")), *inner_docs)
    attributes = (*map(_attribute_text, outer), *inner)
    return Item(node, (*parent.names, name), (outer[0] if outer else node).start_byte, attributes, docs, parent)


def _inner_attributes_and_docs(block: Node | None) -> tuple[tuple[str, ...], tuple[Node, ...]]:
    children = block.named_children if block else []
    attributes = tuple(_attribute_text(node) for node in children if node.type == "inner_attribute_item")
    return attributes, tuple(node for node in children if is_comment(node) and child_field(node, "inner"))


def _attribute_text(node: Node) -> str:
    return "".join(node_text(node).split()).partition("[")[2][:-1]


def _containers(item: Item) -> Iterator[Item]:
    while item.parent and item.parent.names:
        item = item.parent
        yield item


def _is_macro_call(item: Item) -> bool:
    return bool(item.names) and item.names[-1].endswith("!")


def _holds_tests(item: Item) -> bool:
    if _is_macro_call(item):  # as `proptest!` does
        return item.is_test_only or bool(re.search(rf"#\[\s*{_TEST_ATTRIBUTE}", code_only(item.node)))
    if item.is_test_only:
        return item.is_test or item.node.type == "mod_item" or bool(re.search(GRAMMAR.assertion, code_only(item.node)))
    return item.is_test


def _doctests(item: Item) -> Iterator[tuple[Node, Node, str]]:
    """Yield the first and the last comment and the tags of each doctest. A block comment is not split."""
    lines = [
        (comment, re.sub(r"^\s*\*", "", line))
        for comment in item.docs
        for line in node_text(child_field(comment, "doc")).splitlines()
    ]
    spans = {
        (lines[first][0], lines[last][0]): tags for first, last, tags in find_code_blocks([line for _, line in lines])
    }
    return ((first, last, tags) for (first, last), tags in spans.items())
