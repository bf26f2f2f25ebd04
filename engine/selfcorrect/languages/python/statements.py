"""Lists the statements of a Python file that are logic which a test can run."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from selfcorrect.languages.python.syntax import parse

_NOT_LOGIC = (ast.Import, ast.ImportFrom, ast.Pass, ast.Global, ast.Nonlocal, ast.Try, ast.ClassDef)
_BLOCK_FIELDS = ("body", "orelse", "finalbody", "handlers", "cases")


class PythonStatement(NamedTuple):
    """A statement, with the name of its function and a form of its code that leaves out the blocks in it."""

    node: ast.stmt
    owner: str
    code: str

    @property
    def lines(self) -> range:
        """Counted from 1. Of a statement that holds others, only its first line."""
        node = self.node
        last = node.lineno if hasattr(node, "body") or hasattr(node, "cases") else node.end_lineno or node.lineno
        return range(node.lineno, last + 1)

    @property
    def place(self) -> tuple[int, int]:
        """The line and the column at which it starts."""
        return self.node.lineno, self.node.col_offset


def find_statements(text: str) -> list[PythonStatement]:
    """Return the statements in source order, or none if the text does not parse."""
    module = parse(text)
    try:
        return list(_walk(module, "")) if module else []
    except RecursionError:
        return []


def _walk(parent: ast.AST, owner: str) -> Iterator[PythonStatement]:
    for node in (node for name in _BLOCK_FIELDS for node in getattr(parent, name, ())):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            # Compiled functions cannot hold a probe.
            is_compiled = any(
                "jit" in ast.unparse(each) or "vectorize" in ast.unparse(each) for each in node.decorator_list
            )
            yield from () if is_compiled else _walk(node, node.name)
        elif not _is_never_tested(node):
            if isinstance(node, ast.stmt) and not isinstance(node, _NOT_LOGIC):
                header = (
                    child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt | ast.match_case)
                )
                yield PythonStatement(node, owner, " ".join((type(node).__name__, *map(ast.dump, header))))
            yield from _walk(node, owner)


def _is_never_tested(node: ast.AST) -> bool:
    match node:
        case ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
            return True
        case ast.If(test):
            return ast.unparse(test).endswith(("TYPE_CHECKING", "== '__main__'"))
        case ast.Raise(error) if error:
            return ast.unparse(error).startswith("NotImplementedError")
    return False
