"""Finds swallowed errors and stubs in Python code."""

import ast
from collections.abc import Iterable, Iterator

from selfcorrect.core.text import split_lines_keepends
from selfcorrect.languages.error_handlers import NO_OP_NAME, TODO_MARKER, SwallowingHandler
from selfcorrect.languages.python.syntax import parse, walk_source
from selfcorrect.languages.source_helpers import FunctionNode

_EXIT_CALLS = frozenset({"exit", "_exit", "quit", "SystemExit", "Exit"})
_BROAD_EXCEPTIONS = frozenset({"Exception", "BaseException"})
_ABSTRACT_BASES = frozenset({"Protocol", "ABC", "ABCMeta", "Interface"})
_PLAIN_DECORATORS = frozenset({"staticmethod", "classmethod", "property"})


def find_swallowing_handlers(text: str) -> Iterator[SwallowingHandler]:
    """Yield the handlers that neither raise again nor exit with a failure."""
    exits = _FailureExits(text)
    for node in walk_source(text):
        if isinstance(node, ast.Try | ast.TryStar):
            for handler in node.handlers:
                if not exits.fails(handler.body):
                    caught = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
                    yield SwallowingHandler(handler.lineno, _is_broad(caught), ast.dump(handler), _dump(node.body))
            for statement in node.finalbody:
                # Leaving a `finally` block discards the error in flight.
                if isinstance(statement, ast.Return) or any(map(_is_clean_exit, ast.walk(statement))):
                    yield SwallowingHandler(statement.lineno, True, ast.dump(statement), _dump(node.body))
        elif isinstance(node, ast.With | ast.AsyncWith):
            for call in (item.context_expr for item in node.items):
                if isinstance(call, ast.Call) and _name(call) == "suppress":
                    yield SwallowingHandler(call.lineno, _is_broad(call.args), ast.dump(call), _dump(node.body))
        elif isinstance(node, ast.Assign) and _name(node.targets[0]) == "excepthook":
            definitions = (other for other in walk_source(text) if getattr(other, "name", None) == _name(node.value))
            if any(_is_clean_exit(part) for hook in (node.value, *definitions) for part in ast.walk(hook)):
                yield SwallowingHandler(node.lineno, True, ast.dump(node), "")


def find_stubs(text: str) -> Iterator[tuple[str, bool]]:
    """Yield the name of each function that has no real body, and whether it is marked as unfinished."""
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
        end = function.end_lineno or function.lineno
        while end < len(lines) and lines[end].startswith(" " * (function.col_offset + 1)):
            end += 1  # comments under the last statement
        has_todo = bool(TODO_MARKER.search("".join(lines[function.lineno : end]) or lines[function.lineno - 1]))
        if all(map(_is_trivial, body)) and (has_todo or any(map(_raises_not_implemented, body))):
            yield name, True
        elif all(map(_is_empty, body)) and not decorators - _PLAIN_DECORATORS:
            # An empty override turns a hook off, and a decorator may supply all the behaviour.
            is_hook = owner and (owner.bases or function.name.startswith("__"))
            if not is_hook and not NO_OP_NAME.search(function.name):
                yield name, False


class _FailureExits:
    """The ways in which one module can end with a failure."""

    def __init__(self, text: str) -> None:
        self._functions: set[str] = set()  # functions that end by failing
        self._flags: set[str] = set()  # names that the exit status depends on
        self._statuses: set[ast.AST] = set()  # returned constants that become a failing exit status
        functions = [node for node in walk_source(text) if isinstance(node, FunctionNode)]
        self._functions = {
            function.name
            for function in functions
            if self._ends_in_failure(function.body[-1]) and function.name != "main"
        }
        for node in walk_source(text):
            if isinstance(node, ast.Call) and _name(node) in _EXIT_CALLS:
                self._flags |= _names(node.args)
            elif isinstance(node, ast.If) and any(map(self._ends_in_failure, node.body)):
                self._flags |= _names([node.test])
        for function in (function for function in functions if function.name in self._flags):
            returned = [node.value for node in ast.walk(function) if isinstance(node, ast.Return) and node.value]
            self._flags |= _names(returned)
            self._statuses.update(value for value in returned if isinstance(value, ast.Constant) and value.value)

    def fails(self, body: Iterable[ast.stmt]) -> bool:
        """Return whether a handler's body raises, exits with a failure, or sets a value that the exit status depends
        on.
        """
        for node in (node for statement in body for node in ast.walk(statement)):
            if isinstance(node, ast.Assign) and not (isinstance(node.value, ast.Constant) and not node.value.value):
                changed = _name(node.targets[0])
            elif isinstance(node, ast.AugAssign):
                changed = _name(node.target)
            elif isinstance(node, ast.Attribute) and node.attr == "append":
                changed = _name(node.value)
            else:
                changed = ""
            if self._ends_in_failure(node) or node in self._statuses or changed in self._flags:
                return True
        return False

    def _ends_in_failure(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Raise | ast.Expr):
            return False
        call = node.exc if isinstance(node, ast.Raise) else node.value
        if call and _name(call) in _EXIT_CALLS:
            return isinstance(call, ast.Call) and not _is_clean_exit(call)
        if isinstance(node, ast.Expr) and isinstance(call, ast.Call):
            is_usage_error = _name(call) == "error" and "parser" in ast.unparse(call.func).lower()
            return is_usage_error or _name(call) in self._functions or _name(call) == "abort"
        return isinstance(node, ast.Raise)


def _is_clean_exit(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or _name(node) not in _EXIT_CALLS:
        return False
    arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
    return not arguments or (isinstance(arguments[0], ast.Constant) and arguments[0].value in (0, None))


def _is_broad(caught: Iterable[ast.expr | None]) -> bool:
    return any(exception is None or _name(exception) in _BROAD_EXCEPTIONS for exception in caught)


def _functions(
    body: Iterable[ast.AST], owner: ast.ClassDef | None
) -> Iterator[tuple[FunctionNode, ast.ClassDef | None]]:
    """Yield the top-level functions and the methods, each with its class."""
    for node in body:
        if isinstance(node, FunctionNode):
            yield node, owner
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node.body, node)
        elif isinstance(node, ast.If) and _name(node.test) != "TYPE_CHECKING":
            yield from _functions([*node.body, *node.orelse], owner)


def _is_abstract(method: FunctionNode, owner: ast.ClassDef, classes: list[ast.ClassDef]) -> bool:
    """Return whether a method may be empty on purpose: in an interface, a base class, a mixin or an exception."""
    bases = {_name(base) for base in (*owner.bases, *(keyword.value for keyword in owner.keywords))}
    if bases & _ABSTRACT_BASES or any(name.endswith(("Error", "Exception", "Warning")) for name in bases):
        return True
    subclasses = (other for other in classes if owner.name in map(_name, other.bases))
    is_overridden = any(getattr(node, "name", None) == method.name for subclass in subclasses for node in subclass.body)
    return is_overridden or owner.name.startswith(("Base", "Abstract")) or owner.name.endswith(("Base", "Mixin"))


def _is_empty(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Return):
        return statement.value is None or (isinstance(statement.value, ast.Constant) and statement.value.value is None)
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_constant or isinstance(statement, ast.Pass)


def _is_trivial(statement: ast.stmt) -> bool:
    """Return whether a statement computes nothing: it is empty, prints, raises, or returns a literal or a name."""
    if isinstance(statement, ast.Return) and statement.value:
        return isinstance(statement.value, ast.Name) or not _names([statement.value])
    is_print = isinstance(statement, ast.Expr) and _name(statement.value) == "print"
    return is_print or _is_empty(statement) or isinstance(statement, ast.Raise)


def _raises_not_implemented(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Raise) and _name(statement.exc).startswith("NotImplemented")


def _name(node: ast.AST | None) -> str:
    """Return the last part of a name: `exit` for `sys.exit(1)`."""
    match node:
        case ast.Call(func=inner) | ast.Subscript(value=inner):
            return _name(inner)
        case ast.Attribute(attr=name) | ast.Name(id=name):
            return name
    return ""


def _names(roots: Iterable[ast.AST]) -> set[str]:
    return {node.id for root in roots for node in ast.walk(root) if isinstance(node, ast.Name)}


def _dump(body: Iterable[ast.stmt]) -> str:
    return "".join(map(ast.dump, body))
