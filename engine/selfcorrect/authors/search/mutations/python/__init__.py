"""Mutation operators for Python. They change the text in place, so comments and layout stay."""

from collections.abc import Collection, Iterator

from selfcorrect.authors.search.edit import Edit, FailureHints
from selfcorrect.authors.search.mutations.python import expressions, operands, statements
from selfcorrect.authors.search.mutations.python.source import SourceEditor
from selfcorrect.core.tree import Tree
from selfcorrect.languages.python import missing_code
from selfcorrect.languages.python.outline import parse_outline
from selfcorrect.languages.python.syntax import parse

_MUTATORS = (
    expressions.mutate_operators,
    operands.mutate_constants,
    operands.mutate_names,
    expressions.mutate_subexpressions,
    statements.mutate_statements,
    statements.mutate_conditions,
)


def generate_python_mutations(tree: Tree, path: str, lines: Collection[int], hints: FailureHints) -> Iterator[Edit]:
    """Yield the edits that would fix a common mistake on one of these lines of `path`."""
    text = tree.text(path)
    module = parse(text)
    if not module:
        return
    source = SourceEditor(path, text, module, hints)
    if lines and (imports := missing_code.find_missing_imports(tree, path)):
        yield _insert_imports(source, imports, min(lines))
    for node in source.nodes_on_lines(lines):
        for mutate in _MUTATORS:
            yield from mutate(node, source)


def _insert_imports(source: SourceEditor, imports: str, line: int) -> Edit:
    """Return an edit that adds `imports` after the docstring and the imports that the file starts with."""
    body = parse_outline(source.text).statements
    heading_count = next(
        (index for index, statement in enumerate(body) if statement.kind not in ("docstring", "import")), len(body)
    )
    if heading_count:
        position = source.line_start(body[heading_count - 1].end + 1)
        imports = imports if body[heading_count - 1].kind == "import" else f"\n{imports}"
    else:
        position = source.line_start(body[0].start + 1)
        imports += "\n\n" if body[0].is_definition else "\n"
    return Edit(source.path, position, position, imports, line=line, odds=100)  # certain: a name is undefined
