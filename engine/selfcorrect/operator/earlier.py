"""The examples of goals that were reached, as checks of a later one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from selfcorrect.core.settings import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.core.typography import as_typed
from selfcorrect.operator.goals import Goal
from selfcorrect.validator import Bench
from selfcorrect.validator.check import Check, Focus, Observation
from selfcorrect.validator.checks import in_prompt
from selfcorrect.validator.toolchains import Toolchain


def examples_of(goals: Sequence[Goal], settings: Settings, toolchain: Toolchain) -> Iterator[Check]:
    for number, goal in enumerate(goals, 1):
        text, _ = as_typed(goal.description)
        for check in filter(None, (*in_prompt(text, settings, toolchain), toolchain.examples(text))):
            yield _Renamed(check, f" of goal {number}")


@dataclass(frozen=True)
class _Renamed:
    """Examples are known by their line, which two goals may share."""

    check: Check
    suffix: str

    def run(self, tree: Tree, bench: Bench, focus: Focus) -> Observation:
        suffix = self.suffix
        only = {test.removesuffix(suffix) for test in focus.only or () if test.endswith(suffix)}
        if focus.trace or (focus.only is not None and not only):
            return Observation()
        seen = self.check.run(tree, bench, Focus(only or None))
        return replace(
            seen,
            cases=tuple(replace(case, id=case.id + suffix) for case in seen.cases),
            unreached=tuple(replace(case, id=case.id + suffix) for case in seen.unreached),
            findings=tuple(replace(found, test=found.test and found.test + suffix) for found in seen.findings),
        )
