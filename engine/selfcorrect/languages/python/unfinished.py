"""Finds swallowed errors and stubs in Python code."""

import ast
from collections.abc import Iterable, Iterator

from selfcorrect.core.text import split_lines_keepends
from selfcorrect.languages.error_handlers import NO_OP_NAME, TODO_MARKER, SwallowingHandler, find_added_handler_lines
from selfcorrect.languages.python.syntax import parse, walk_source

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef

_EXITS = frozenset({"exit", "_exit", "quit", "SystemExit", "Exit"})
_BROAD = frozenset({"Exception", "BaseException"})
_ABSTRACT_BASES = frozenset({"Protocol", "ABC", "ABCMeta", "Interface"})
_PLAIN_DECORATORS = frozenset({"staticmethod", "classmethod", "property"})


def find_swallowed_errors(before: str, after: str, *, broad_only: bool = False) -> list[int]:
    """The lines of the handlers that the change adds, and that neither raise again nor exit with a failure."""
    return find_added_handler_lines(_handlers(before), _handlers(after), broad_only)


def find_stubs(before: str, after: str) -> list[str]:
    """The functions that the change adds or leaves with no real body.

    A stub that was there before counts only if it is a module's function and says that it is unfinished.
    """
    old = dict(_stubs(before))
    return [
        name for name, is_marked in dict(_stubs(after)).items() if name not in old or (is_marked and "." not in name)
    ]


def _handlers(text: str) -> Iterator[SwallowingHandler]:
    exits = _Exits(text)
    for node in walk_source(text):
        if isinstance(node, ast.Try | ast.TryStar):
            for handler in node.handlers:
                if not exits.fails(handler.body):
                    caught = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
                    yield SwallowingHandler(handler.lineno, _is_broad(caught), ast.dump(handler), _dump(node.body))
            for last in node.finalbody:
                # Leaving a `finally` block discards the error in flight.
                if isinstance(last, ast.Return) or any(map(_is_clean_exit, ast.walk(last))):
                    yield SwallowingHandler(last.lineno, True, ast.dump(last), _dump(node.body))
        elif isinstance(node, ast.With | ast.AsyncWith):
            for call in (item.context_expr for item in node.items):
                if isinstance(call, ast.Call) and _name(call) == "suppress":
                    yield SwallowingHandler(call.lineno, _is_broad(call.args), ast.dump(call), _dump(node.body))
        elif isinstance(node, ast.Assign) and _name(node.targets[0]) == "excepthook":
            hook = [
                node.value,
                *(each for each in walk_source(text) if getattr(each, "name", None) == _name(node.value)),
            ]
            if any(_is_clean_exit(part) for each in hook for part in ast.walk(each)):
                yield SwallowingHandler(node.lineno, True, ast.dump(node), "")


class _Exits:
    """The ways in which one module ends with a failure."""

    def __init__(self, text: str) -> None:
        self._functions: set[str] = set()
        self._flags: set[str] = set()
        self._statuses: set[ast.AST] = set()
        functions = [node for node in walk_source(text) if isinstance(node, FunctionNode)]
        self._functions = {each.name for each in functions if self._ends(each.body[-1]) and each.name != "main"}
        for node in walk_source(text):
            if isinstance(node, ast.Call) and _name(node) in _EXITS:
                self._flags |= _names(node.args)
            elif isinstance(node, ast.If) and any(map(self._ends, node.body)):
                self._flags |= _names([node.test])
        for function in (each for each in functions if each.name in self._flags):
            returned = [node.value for node in ast.walk(function) if isinstance(node, ast.Return) and node.value]
            self._flags |= _names(returned)
            self._statuses.update(each for each in returned if isinstance(each, ast.Constant) and each.value)

    def fails(self, body: Iterable[ast.stmt]) -> bool:
        """Whether a handler raises, exits with a failure, or sets what the exit status is made of."""
        for node in (node for statement in body for node in ast.walk(statement)):
            if isinstance(node, ast.Assign) and not (isinstance(node.value, ast.Constant) and not node.value.value):
                changed = _name(node.targets[0])
            elif isinstance(node, ast.AugAssign):
                changed = _name(node.target)
            else:
                changed = _name(node.value) if isinstance(node, ast.Attribute) and node.attr == "append" else ""
            if self._ends(node) or node in self._statuses or changed in self._flags:
                return True
        return False

    def _ends(self, node: ast.AST) -> bool:
        call = node.exc if isinstance(node, ast.Raise) else node.value if isinstance(node, ast.Expr) else None
        if call and _name(call) in _EXITS:
            return isinstance(call, ast.Call) and not _is_clean_exit(call)
        if isinstance(node, ast.Expr) and isinstance(call, ast.Call):
            is_usage_error = _name(call) == "error" and "parser" in ast.unparse(call.func).lower()
            return is_usage_error or _name(call) in self._functions or _name(call) == "abort"
        return isinstance(node, ast.Raise)


def _is_clean_exit(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or _name(node) not in _EXITS:
        return False
    given = [*node.args, *(keyword.value for keyword in node.keywords)]
    return not given or (isinstance(given[0], ast.Constant) and given[0].value in (0, None))


def _is_broad(caught: Iterable[ast.expr | None]) -> bool:
    return any(each is None or _name(each) in _BROAD for each in caught)


def _stubs(text: str) -> Iterator[tuple[str, bool]]:
    """Each stub's name, and whether it says that it is one."""
    module, lines = parse(text), split_lines_keepends(text)
    classes = [node for node in walk_source(text) if isinstance(node, ast.ClassDef)]
    for function, owner in _functions(module.body if module else [], None):
        decorators = set(map(_name, function.decorator_list))
        if any(name == "overload" or name.startswith(("abstract", "singledispatch")) for name in decorators):
            continue
        if owner and _is_abstract(function, owner, classes):
            continue
        body = function.body[1:] if ast.get_docstring(function) is not None else function.body
        name = f"{owner.name}.{function.name}" if owner else function.name
        last = function.end_lineno or function.lineno
        while last < len(lines) and lines[last].startswith(" " * (function.col_offset + 1)):
            last += 1  # comments under the last statement
        has_note = bool(TODO_MARKER.search("".join(lines[function.lineno : last]) or lines[function.lineno - 1]))
        if all(map(_is_trivial, body)) and (has_note or any(map(_raises_not_implemented, body))):
            yield name, True
        elif all(map(_is_empty, body)) and not decorators - _PLAIN_DECORATORS:
            # An empty override turns a hook off, and a decorator may supply all the behaviour.
            is_hook = owner and (owner.bases or function.name.startswith("__"))
            if not is_hook and not NO_OP_NAME.search(function.name):
                yield name, False


def _functions(
    body: Iterable[ast.AST], owner: ast.ClassDef | None
) -> Iterator[tuple[FunctionNode, ast.ClassDef | None]]:
    for node in body:
        if isinstance(node, FunctionNode):
            yield node, owner
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node.body, node)
        elif isinstance(node, ast.If) and _name(node.test) != "TYPE_CHECKING":
            yield from _functions([*node.body, *node.orelse], owner)


def _is_abstract(method: FunctionNode, owner: ast.ClassDef, classes: list[ast.ClassDef]) -> bool:
    bases = {_name(each) for each in (*owner.bases, *(keyword.value for keyword in owner.keywords))}
    if bases & _ABSTRACT_BASES or any(name.endswith(("Error", "Exception", "Warning")) for name in bases):
        return True
    heirs = (each for each in classes if owner.name in map(_name, each.bases))
    is_overridden = any(getattr(node, "name", None) == method.name for each in heirs for node in each.body)
    return is_overridden or owner.name.startswith(("Base", "Abstract")) or owner.name.endswith(("Base", "Mixin"))


def _is_empty(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Return):
        return statement.value is None or (isinstance(statement.value, ast.Constant) and statement.value.value is None)
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_constant or isinstance(statement, ast.Pass)


def _is_trivial(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Return) and statement.value:
        return isinstance(statement.value, ast.Name) or not _names([statement.value])
    is_print = isinstance(statement, ast.Expr) and _name(statement.value) == "print"
    return is_print or _is_empty(statement) or isinstance(statement, ast.Raise)


def _raises_not_implemented(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Raise) and _name(statement.exc).startswith("NotImplemented")


def _name(node: ast.AST | None) -> str:
    """The last part of a name: `exit` for `sys.exit(1)`."""
    if isinstance(node, ast.Call | ast.Subscript):
        return _name(node.func if isinstance(node, ast.Call) else node.value)
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _names(roots: Iterable[ast.AST]) -> set[str]:
    return {node.id for root in roots for node in ast.walk(root) if isinstance(node, ast.Name)}


def _dump(body: Iterable[ast.stmt]) -> str:
    return "".join(map(ast.dump, body))
