"""When to search, and what to offer of what was found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from selfcorrect.authors.base import Task
from selfcorrect.authors.search.findings import FORMAT, Findings
from selfcorrect.authors.search.hunt import Hunt
from selfcorrect.core.edit import applied
from selfcorrect.core.events import Emit, Notice, Searched, Step
from selfcorrect.core.proposal import History, Proposal
from selfcorrect.core.steering import Journal
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import satisfies
from selfcorrect.validator import Bench

Chooser = Callable[[Task, History, Sequence[Tree]], Tree | None]
"""Picks one of the trees that pass weak checks, or none."""

_SHARE_FOR_A_DRAFT = 0.25


@dataclass
class SearchAuthor:
    bench: Bench
    journal: Journal
    emit: Emit
    choose: Chooser
    before_hunt: Callable[[], None]
    _searched: set[str] = field(default_factory=set)

    def mend(self, task: Task, history: History) -> Proposal | None:
        tree = history.best.tree
        if tree.digest in self._searched or not _is_near(task, history):
            return None
        self._searched.add(tree.digest)
        if not (found := self._findings(task, history)) or not found.options:
            return None
        options = [applied(edits, tree) for edits in found.options]
        if not found.doubts:
            return Proposal(options[0], "search")
        if history.best.attempt:
            # A person's code is often one slip from right. A model's that passes so is likelier to have been lucky.
            self.emit(Notice("Set aside: the checks are too weak to show such an edit of a model's code right."))
            return None
        weakness = f"The checks are weak: {'; '.join(found.doubts)}."
        self.emit(Notice(weakness, warning=True))
        if chosen := self.choose(task, history, options):
            return Proposal(chosen, "search", doubts=(f"{weakness} Read the change, and add a test.",))
        self.emit(Notice(f"The model declined what the search found:\n{options[0].diff_from(tree).rstrip()}"))
        return None

    def _findings(self, task: Task, history: History) -> Findings | None:
        seconds = task.contract.policy.settings.search_time * (_SHARE_FOR_A_DRAFT if history.best.attempt else 1)
        # Recalled even if search is now off, or it would stand in the way of the replies after it.
        recorded = self.journal.recall(key := f"search {FORMAT}: {history.best.tree.digest}, {seconds:g} s")
        if not _is_wanted(task, history):
            return None
        self.emit(Step("Searching for a small edit"))
        if recorded:
            found = Findings.from_json(recorded["found"])
        else:
            self.before_hunt()
            found = Hunt(task, self.bench, min(seconds, self.bench.budget.seconds_left / 3)).run(history.best)
            self.journal.note(key, {"found": found.to_json()})
        if found.tried:
            self.emit(Searched(found.tried, len(found.options), found.seconds, found.is_complete, bool(recorded)))
        return found


def _is_near(task: Task, history: History) -> bool:
    """There is code, it can be read, and it fails."""
    best = history.best
    awaits_draft = (task.from_scratch and not best.attempt) or any(
        path not in best.tree for path in task.contract.policy.planned
    )
    is_mendable = best.verdict.failure in ("assertion", "runtime", "import", "timeout", "memory")
    return is_mendable and not awaits_draft and not best.verdict.violations


def _is_wanted(task: Task, history: History) -> bool:
    contract, settings = task.contract, task.contract.policy.settings
    if settings.search is not None:
        return settings.search
    # It runs thousands of edits that nobody has seen.
    if settings.autonomy == "confirm" or settings.network:
        return False
    failing = [case.origin for case in history.best.verdict.cases if case.outcome in ("failed", "error")]
    origins = [*failing, contract.evidence() or "ran-only"]
    # A linter gives no case, and any edit that silences it would do.
    return bool(failing) and all(satisfies(origin, "prompt-examples") for origin in origins)
