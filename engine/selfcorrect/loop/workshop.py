"""The collaborators of one run."""

from collections.abc import Callable
from dataclasses import dataclass

from selfcorrect.authors import Author, Task
from selfcorrect.core.events import Emit
from selfcorrect.core.verdict import Verdict
from selfcorrect.validator import Bench, Contract, measure_coverage


@dataclass(frozen=True)
class Workshop:
    author: Author
    bench: Bench
    emit: Emit
    reserved: Callable[[str], bool]
    from_scratch: bool

    def task(self, contract: Contract) -> Task:
        return Task(
            contract, self.from_scratch, self.reserved, lambda tree: measure_coverage(tree, contract, self.bench)
        )


def is_beyond_authors(verdict: Verdict) -> bool:
    """These failures are not the code's, so no author is shown them as a bug."""
    return verdict.failure in ("environment", "dependency", "flaky")
