"""The wrong variable, attribute or function."""

import ast
import builtins
import difflib
from collections.abc import Iterator
from itertools import combinations

from selfcorrect.core.edit import Edit
from selfcorrect.validator.toolchains.python.edits.source import Def, Source
from selfcorrect.validator.toolchains.slips import relatives

_FAMILIES = (
    "min max", "any all", "min max sum len", "int float round abs", "int str", "sorted reversed list set tuple",
    "ord chr", "bin hex oct", "map filter", "floor ceil", "floor ceil round trunc", "sin cos tan", "log log2 log10",
    "lower upper", "lower upper title capitalize swapcase", "strip lstrip rstrip", "startswith endswith",
    "islower isupper", "isdigit isalpha isalnum isspace islower isupper", "find rfind index count", "split rsplit",
    "partition rpartition", "ljust rjust center", "removeprefix removesuffix", "append extend", "append appendleft",
    "pop popleft", "add remove discard update", "sort reverse", "keys values items", "get pop setdefault",
    "union intersection difference symmetric_difference", "issubset issuperset", "match search fullmatch",
    "bisect_left bisect_right", "copy deepcopy", "zip zip_longest", "combinations permutations",
    "ValueError TypeError KeyError IndexError",
)  # fmt: skip
_MOST_NAMES = 16


def edits(node: ast.expr | ast.stmt, source: Source) -> Iterator[Edit]:
    match node:
        case ast.Name(name):
            yield from (source.replace(node, other, odds) for other, odds in relatives(name, _FAMILIES))
            yield from _variables(node, source)
        case ast.Attribute():
            yield from _attributes(node, source)
        case ast.Constant(int()) | ast.Subscript(ctx=ast.Load()) | ast.Call(ast.Name("len")):
            yield from (source.replace(node, other, 0.1) for other in _locals(node, source))
        case ast.Assign() | ast.AugAssign() | ast.Return() | ast.Expr():
            yield from _exchanged(node, source)
        case ast.If(test) | ast.While(test):
            yield from _exchanged(test, source)


def _locals(node: ast.expr, source: Source) -> list[str]:
    """Those that are bound by then, the nearest first."""
    if not (function := source.function_of(node)):
        return []
    statement = source.statement_of(node)
    last = statement.lineno if isinstance(statement, ast.If | ast.For | ast.While) else statement.end_lineno or 0
    lines = {each.arg: each.lineno for each in ast.walk(function) if isinstance(each, ast.arg) and each.lineno <= last}
    names = [each for each in source.within(function, ast.Name) if each.lineno <= last]
    bound = {*lines, *(each.id for each in names if isinstance(each.ctx, ast.Store))}
    lines |= {each.id: each.lineno for each in names if each.id in bound}
    return sorted(lines, key=lambda name: -lines[name])[:_MOST_NAMES]


def _variables(node: ast.Name, source: Source) -> Iterator[Edit]:
    local, parent = _locals(node, source), source.parent(node)
    shared = [each.id for each in source.within(source.module, ast.Name) if isinstance(each.ctx, ast.Store)]
    defined = [each.name for each in source.within(source.module, Def | ast.ClassDef)]
    if node.id not in local:
        known = dict.fromkeys(each for each in (*local, *shared, *defined, *dir(builtins)) if each != node.id)
        is_known = node.id in (*shared, *defined, *dir(builtins))
        for other in difflib.get_close_matches(node.id, known, cutoff=0.7):
            yield source.replace(node, other, 0.2 if is_known else 0.8)
    if node is getattr(parent, "func", None):
        others = defined[:_MOST_NAMES] if node.id in defined else []
        yield from (source.replace(node, other, 0.2) for other in others if other != node.id)
        return
    is_read = isinstance(node.ctx, ast.Load)
    yield from (source.replace(node, other, 0.45 if is_read else 0.2) for other in local if other != node.id)
    if is_read:
        yield from (source.replace(node, other, 0.1) for other in _small_expressions(node, source))
        if not isinstance(parent, ast.Attribute) and node is not getattr(parent, "value", None):
            yield from (source.replace(node, other, 0.06) for other in "012")


def _small_expressions(node: ast.Name, source: Source) -> list[str]:
    """Such as `len(items)` or `self.size`, from elsewhere in the function."""
    found = source.within(source.scope_of(node), ast.Call | ast.Subscript | ast.Attribute)
    usable = (each for each in found if each is not getattr(source.parent(each), "func", None))
    return list(dict.fromkeys(text for each in usable if len(text := source[each]) <= 24))[:8]


def _attributes(node: ast.Attribute, source: Source) -> Iterator[Edit]:
    def is_called(each: ast.Attribute) -> bool:
        return each is getattr(source.parent(each), "func", None)

    home = next((each for each in source.ancestors(node) if isinstance(each, ast.ClassDef)), source.module)
    owner = source[node.value]
    uses = sorted(source.within(home, ast.Attribute), key=lambda each: abs(each.lineno - node.lineno))
    siblings = [each.attr for each in uses if is_called(each) == is_called(node) and source[each.value] == owner]
    siblings += [each.name for each in source.within(home, Def) if owner == "self" and is_called(node)]
    spellings = dict.fromkeys((*siblings, *dir(str), *dir(list), *dir(dict), *dir(set)))
    others = dict.fromkeys(list(dict.fromkeys(siblings))[:_MOST_NAMES], 0.3)
    others |= dict.fromkeys(difflib.get_close_matches(node.attr, spellings, cutoff=0.8), 0.4)
    others |= dict(sorted(relatives(node.attr, _FAMILIES), key=lambda each: each[1]))
    end = source.span(node)[1]
    for other, odds in others.items():
        if other != node.attr:
            yield source.edit(node, (end - len(node.attr), end), other, odds)


def _exchanged(node: ast.expr | ast.stmt, source: Source) -> Iterator[Edit]:
    """Two variables that have each other's place, or one that stands for another, all through a statement."""
    uses = source.within(node, ast.Name)
    local = _locals(uses[0], source) if uses else []
    used = [name for name in dict.fromkeys(each.id for each in uses) if name in local]
    renamings = [({first: second, second: first}, 0.3) for first, second in combinations(used[:6], 2)]
    repeated = [name for name in used if sum(each.id == name for each in uses) > 1]
    renamings += (({name: other}, 0.2) for name in repeated for other in local if other != name)
    for renaming, odds in renamings:
        yield source.rewrite(node, {source.span(each): renaming[each.id] for each in uses if each.id in renaming}, odds)
