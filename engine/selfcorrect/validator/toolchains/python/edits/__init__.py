"""Small edits that undo the usual slips in Python. They change the text in place, so comments and layout stay."""

from collections.abc import Collection, Iterator

from selfcorrect.core.edit import Clues, Edit
from selfcorrect.core.tree import Tree
from selfcorrect.validator.toolchains.python import wanted
from selfcorrect.validator.toolchains.python.edits import cases, names, operators, parts, statements, values
from selfcorrect.validator.toolchains.python.edits.source import Source
from selfcorrect.validator.toolchains.python.outline import outline
from selfcorrect.validator.toolchains.python.syntax import parse

_FAMILIES = (operators, values, names, parts, statements, cases)


def small_edits(tree: Tree, path: str, lines: Collection[int], clues: Clues) -> Iterator[Edit]:
    if not (module := parse(text := tree.text(path))):
        return
    source = Source(path, text, module, clues)
    if lines and (imports := wanted.forgotten_imports(tree, path)):
        yield _importing(source, imports, min(lines))
    for node in source.nodes_on(lines):
        for family in _FAMILIES:
            yield from family.edits(node, source)


def _importing(source: Source, imports: str, line: int) -> Edit:
    """After the docstring and the imports that the file starts with."""
    body = outline(source.text).statements
    rest = next((index for index, each in enumerate(body) if each.kind not in ("docstring", "import")), len(body))
    if rest:
        at = source.line_start(body[rest - 1].end + 1)
        imports = imports if body[rest - 1].kind == "import" else f"\n{imports}"
    else:
        at = source.line_start(body[0].start + 1)
        imports += "\n\n" if body[0].is_definition else "\n"
    return Edit(source.path, at, at, imports, line, odds=100)  # no guess: a name is undefined
