"""The collaborators of one run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from selfcorrect.authors import Author, Task
from selfcorrect.core.events import Emit
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Verdict
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.runs.approvals import Approvals
from selfcorrect.validator.contract import Contract, ValidationPolicy
from selfcorrect.validator.validate import measure_coverage, prepare, validate


@dataclass(frozen=True)
class LoopContext:
    author: Author
    sandboxes: SandboxManager
    approvals: Approvals
    emit: Emit
    save_tree: Callable[[Tree, str], str]
    """Stores a tree, and gives its commit."""
    is_reserved: Callable[[str], bool]
    from_scratch: bool
    prepare_contract: Callable[[Tree, ValidationPolicy, SandboxManager], Contract] = prepare
    validate_fn: Callable[[Tree, Contract, SandboxManager], Verdict] = validate
    """With `draw_up`, the way to the validator. An operator's goal asks it more than one question of a tree."""

    def validate(self, tree: Tree, contract: Contract) -> Verdict:
        return self.validate_fn(tree, contract, self.sandboxes)

    def build_task(self, contract: Contract) -> Task:
        coverage = partial(measure_coverage, contract=contract, sandboxes=self.sandboxes)
        return Task(contract, self.from_scratch, self.is_reserved, coverage, self.approvals.hints)


def is_external_failure(verdict: Verdict) -> bool:
    """These failures are not the code's, so no author is shown them as a bug."""
    return verdict.failure in ("environment", "dependency", "flaky")
