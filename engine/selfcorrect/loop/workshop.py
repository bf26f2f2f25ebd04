"""The collaborators of one run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from selfcorrect.authors import Author, Task
from selfcorrect.core.events import Emit
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Verdict
from selfcorrect.loop.person import Person
from selfcorrect.validator import Bench, Contract, Policy, measure_coverage, prepare, validate


@dataclass(frozen=True)
class Workshop:
    author: Author
    bench: Bench
    person: Person
    emit: Emit
    remember: Callable[[Tree, str], str]
    """Stores a tree, and gives its commit."""
    reserved: Callable[[str], bool]
    from_scratch: bool
    draw_up: Callable[[Tree, Policy, Bench], Contract] = prepare
    weigh: Callable[[Tree, Contract, Bench], Verdict] = validate
    """With `draw_up`, the way to the validator. An operator's goal asks it more than one question of a tree."""

    def judge(self, tree: Tree, contract: Contract) -> Verdict:
        return self.weigh(tree, contract, self.bench)

    def task(self, contract: Contract) -> Task:
        coverage = partial(measure_coverage, contract=contract, bench=self.bench)
        return Task(contract, self.from_scratch, self.reserved, coverage, self.person.hints)


def is_beyond_authors(verdict: Verdict) -> bool:
    """These failures are not the code's, so no author is shown them as a bug."""
    return verdict.failure in ("environment", "dependency", "flaky")
