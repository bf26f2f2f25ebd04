"""Splits Python source into an `Outline` of statements and definitions, even if it has syntax errors."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from selfcorrect.core.outline import Outline, Statement, StatementKind
from selfcorrect.core.text import split_lines_keepends
from selfcorrect.languages.python.syntax import parse
from selfcorrect.languages.source_helpers import indent_width

DefinitionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_HEADER = re.compile(r"^[ \t]*(?:async[ \t]+)?(def|class)[ \t]+(\w+)[ \t]*(\(\s*(?:self|cls)\b)?")
_CONTINUATION = re.compile(r"[)\]}]|(?:else|elif|except|finally)\b")
_COMMENT_OR_STRING = re.compile(r"""#.*|(?s:\"\"\".*?\"\"\"|'''.*?''')|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""")


@lru_cache(maxsize=256)
def parse_outline(text: str) -> Outline:
    """Return the outline of Python source. Statements that do not parse are marked `broken`."""
    lines = split_lines_keepends(text)
    module = parse(text)
    in_strings = _lines_in_strings(text)
    statements = (
        _statements(module.body, lines, 0) if module else _split_by_indentation(lines, 0, len(lines), in_strings)
    )
    return Outline(tuple(lines), statements, in_strings - _docstring_lines(statements))


def bound_name(alias: ast.alias) -> str:
    """Return the name that an import binds: `os` for `import os.path`."""
    return alias.asname or alias.name.partition(".")[0]


def _statements(body: Sequence[ast.stmt], lines: list[str], offset: int) -> tuple[Statement, ...]:
    """Convert nodes to statements. `offset` is added to the nodes' line numbers."""
    result: list[Statement] = []
    for index, node in enumerate(body):
        statement = _statement(node, lines, offset, first=index == 0)
        if result and statement.start < result[-1].end:  # `a; b` share a line, so they count as one
            last = result.pop()
            statement = Statement("other", last.start, statement.end, last.shape + statement.shape)
        result.append(statement)
    return tuple(result)


def _statement(node: ast.stmt, lines: list[str], offset: int, *, first: bool) -> Statement:
    start, end = _first_line(node) + offset, (node.end_lineno or node.lineno) + offset
    if isinstance(node, DefinitionNode):
        return _definition(node, lines, offset, start, end)
    if isinstance(node, ast.Import | ast.ImportFrom):
        origin = "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else ""
        shape = " ".join(sorted(f"{origin}:{alias.name}:{alias.asname}" for alias in node.names))
        role = "submodule" if any("." in alias.name and not alias.asname for alias in node.names) else ""
        return Statement("import", start, end, shape, tuple(map(bound_name, node.names)), role)
    targets: list[ast.expr] = []
    if isinstance(node, ast.Assign):
        targets = node.targets
    elif isinstance(node, ast.AnnAssign):
        targets = [node.target]
    parts = [part for target in targets for part in ast.walk(target)]
    names = tuple(part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store))
    kind = "assignment" if names else _statement_kind(node, first)
    return Statement(kind, start, end, _dump(node), names, is_stub=_is_ellipsis(node))


def _statement_kind(node: ast.stmt, first: bool) -> StatementKind:
    match node:
        case ast.Expr(ast.Constant(str())) if first:
            return "docstring"
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
            return "main"
        case ast.Assert() | ast.Expr(ast.Call(ast.Name("print"))):
            return "demo"
    return "other"


def _definition(node: DefinitionNode, lines: list[str], offset: int, start: int, end: int) -> Statement:
    head = node.lineno - 1 + offset
    first_body_line = _first_line(node.body[0]) + offset
    is_one_liner = bool(lines[first_body_line].encode()[: node.body[0].col_offset].strip(b" \t@"))
    has_doc = ast.get_docstring(node) is not None
    doc = end if is_one_liner else first_body_line
    while not is_one_liner and not has_doc and lines[doc - 1].strip()[:1] in ("", "#"):
        doc -= 1
    is_class = isinstance(node, ast.ClassDef)
    parameters = [] if isinstance(node, ast.ClassDef) else [*node.args.posonlyargs, *node.args.args]
    roles = (part.attr for part in node.decorator_list if isinstance(part, ast.Attribute))
    return Statement(
        "class" if is_class else "function",
        start,
        end,
        _dump(node),
        (node.name,),
        role=next((role for role in roles if role in ("setter", "deleter")), ""),
        head=head,
        doc=doc,
        body=(node.body[0].end_lineno or 0) + offset if has_doc and not is_one_liner else doc,
        members=_statements(node.body, lines, offset) if is_class and not is_one_liner else (),
        is_stub=all(isinstance(part, ast.Pass) or _is_ellipsis(part) for part in node.body[has_doc:]),
        method=bool(parameters) and parameters[0].arg in ("self", "cls"),
    )


def _split_by_indentation(lines: list[str], start: int, end: int, in_strings: frozenset[int]) -> tuple[Statement, ...]:
    """Outline text that does not parse as a whole: cut it where a statement must start, and parse each piece."""
    code_lines = [
        index for index in range(start, end) if lines[index].strip()[:1] not in ("", "#") or index in in_strings
    ]
    if not code_lines:
        return ()
    margin = indent_width(lines[code_lines[0]])
    pieces, is_decorated = list[list[int]](), False
    for index in code_lines:
        line = lines[index].lstrip()
        is_outer = indent_width(lines[index]) <= margin and index not in in_strings and not _CONTINUATION.match(line)
        if not pieces or (is_outer and not is_decorated):
            pieces.append([])
            is_decorated = line.startswith("@")
        is_decorated = is_decorated and not _HEADER.match(line)
        pieces[-1].append(index)
    return tuple(
        statement for piece in pieces for statement in _parse_piece(lines, piece[0], piece[-1] + 1, in_strings)
    )


def _parse_piece(lines: list[str], start: int, end: int, in_strings: frozenset[int]) -> tuple[Statement, ...]:
    text = "".join(lines[start:end])
    if module := parse(f"if 1:\n{text}" if indent_width(text) else f"\n{text}"):
        wrapper = module.body[0] if module.body else None
        body = wrapper.body if indent_width(text) and isinstance(wrapper, ast.If) else module.body
        return _statements(body, lines, start - 1)
    broken = Statement("other", start, end, " ".join(text.split()), broken=True)
    head = next((index for index in range(start, end) if not lines[index].lstrip().startswith("@")), start)
    if not (header := _HEADER.match(lines[head])):
        return (broken,)
    is_class = header[1] == "class" and indent_width(text) < 80  # the bound keeps the recursion shallow
    members = _split_by_indentation(lines, head + 1, end, in_strings) if is_class else ()
    kind: StatementKind = "class" if is_class else "function"
    named = replace(broken, kind=kind, names=(header[2],), members=members, method=bool(header[3]))
    return (replace(named, head=head, doc=head + 1, body=head + 1),)


def _first_line(node: ast.stmt) -> int:
    decorators = node.decorator_list if isinstance(node, DefinitionNode) else []
    return (decorators[0] if decorators else node).lineno - 1


def _dump(node: ast.AST) -> str:
    try:
        return ast.dump(node)
    except RecursionError:  # a very long chain of operators; it then counts as unlike any other
        return str(id(node))


def _is_ellipsis(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and node.value.value is ...


def _lines_in_strings(text: str) -> frozenset[int]:
    """Return the indexes of the lines that begin inside a multi-line string."""
    inside: set[int] = set()
    line = position = 0
    for match in _COMMENT_OR_STRING.finditer(text):
        line += text.count("\n", position, match.start())
        position = match.start()
        inside.update(range(line + 1, line + match[0].count("\n") + 1))
    return frozenset(inside)


def _docstring_lines(statements: tuple[Statement, ...]) -> set[int]:
    return {
        line
        for statement in statements
        for line in (*range(statement.doc, statement.body), *_docstring_lines(statement.members))
    }
