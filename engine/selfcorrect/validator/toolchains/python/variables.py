"""Which of the values that a driver saw at an exception go with its finding."""

import re
from dataclasses import replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding, Variable
from selfcorrect.validator.check import Observation, source_line
from selfcorrect.validator.driving import Journal
from selfcorrect.validator.toolchains.python import layout

_MOST = 5
_LONGEST = 200  # all of them together
_NAME = re.compile(r"(?<![\w.])(?:self\.)?\w+")
# An address or a temporary path differs from run to run, and so would every prompt that held it.
_UNSTEADY = re.compile(r"0x[0-9a-f]{6}|/(?:tmp|work|home)\b")


def with_variables(seen: Observation, journal: Journal, tree: Tree) -> Observation:
    def completed(finding: Finding) -> Finding:
        raised = journal.raised.get(finding.test or "")
        if not raised or (raised.file, raised.line) != (finding.file, finding.line):
            return finding
        if raised.file in layout.frozen(tree):
            return finding  # a test's values are in its source
        return replace(finding, variables=_chosen(raised.values, source_line(tree, raised.file, raised.line)))

    return replace(seen, findings=tuple(map(completed, seen.findings)))


def _chosen(values: dict[str, str], source: str) -> tuple[Variable, ...]:
    """Those that the failing line names, and then the others, parameters first."""
    chosen, room = list[Variable](), _LONGEST
    for name in dict.fromkeys([*_NAME.findall(source), *filter(str.isidentifier, values)]):
        value = values.get(name)
        if isinstance(value, str) and len(name + value) <= room and not _UNSTEADY.search(value):
            chosen.append(Variable(name, value))
            room -= len(name + value)
    return tuple(chosen[:_MOST])
