"""Decides when to search for a small edit, and turns what was found into a proposal."""

from collections.abc import Callable
from dataclasses import dataclass, field

from selfcorrect.authors.base import Task
from selfcorrect.authors.search.edit import apply_edits
from selfcorrect.authors.search.edit_search import SEARCH_RESULT_FORMAT, EditSearch, SearchResult
from selfcorrect.core.events import Emit, Notice, Searched, Step
from selfcorrect.core.interaction import Journal
from selfcorrect.core.proposal import AttemptHistory, Proposal
from selfcorrect.core.verdict import meets_evidence
from selfcorrect.execution.sandbox_manager import SandboxManager

_SHARE_FOR_A_DRAFT = 0.25
_SHARE_BEFORE_GIVING_UP = 0.25
"""An edit that passes is nearly always among the first. The rest of the time is for testing it against others."""


@dataclass
class SearchAuthor:
    sandboxes: SandboxManager
    journal: Journal
    emit: Emit
    before_search: Callable[[], None]
    _searched: set[str] = field(default_factory=set)

    def try_fix(self, task: Task, history: AttemptHistory) -> Proposal | None:
        """Propose an edit that passes. If the evidence for it is weak, the proposal has `doubts`."""
        tree = history.best.tree
        if tree.digest in self._searched or not _is_searchable(task, history):
            return None
        self._searched.add(tree.digest)
        if not (found := self._findings(task, history)):
            return None
        if not found.options:
            if found.rejection:
                self.emit(Notice(f"Rejected a small edit that passes the checks: {found.rejection}."))
            return None
        edited = apply_edits(found.options[0], tree)
        if not found.doubts:
            return Proposal(edited, "search")
        if history.best.attempt:
            # A person's code is often one slip from right. A model's that passes so is likelier to have been lucky.
            self.emit(Notice("Set aside: the checks are too weak to show such an edit of a model's code right."))
            return None
        weakness = f"A small edit passes the checks, but they do not show it right: {'; '.join(found.doubts)}."
        self.emit(Notice(f"{weakness} It is kept as a suggestion."))
        return Proposal(edited, "search", doubts=(weakness, f"To settle it, {found.advice}."))

    def _findings(self, task: Task, history: AttemptHistory) -> SearchResult | None:
        allowed = task.contract.policy.settings.search_time
        seconds = allowed * (_SHARE_FOR_A_DRAFT if history.best.attempt else 1)
        subject = f"{history.best.tree.digest}, {seconds:g} s"
        # Recalled even if search is now off, or it would stand in the way of the replies after it.
        recorded = self._recall(subject)
        if not _is_enabled(task, history):
            return None
        self.emit(Step("Searching for a small edit"))
        if not (found := recorded):
            self.before_search()
            seconds = min(seconds, self.sandboxes.budget.seconds_left / 3)
            found = EditSearch(task, self.sandboxes, seconds, allowed * _SHARE_BEFORE_GIVING_UP).run(history.best)
            self.journal.record(f"search {SEARCH_RESULT_FORMAT}: {subject}", {"found": found.to_json()})
        if found.tried:
            passing = len(found.options) or int(bool(found.rejection))
            self.emit(Searched(found.tried, passing, found.seconds, found.is_complete, bool(recorded)))
        return found

    def _recall(self, subject: str) -> SearchResult | None:
        """Edits in a record of format 1 were never compared with the original, so that search is done again."""
        old = self.journal.lookup(f"search 1: {subject}")
        if old and not (found := SearchResult.from_json(old["found"])).options:
            return found
        recorded = self.journal.lookup(f"search {SEARCH_RESULT_FORMAT}: {subject}")
        return SearchResult.from_json(recorded["found"]) if recorded else None


def _is_searchable(task: Task, history: AttemptHistory) -> bool:
    """There is code, it can be read, and it fails."""
    best = history.best
    awaits_draft = (task.from_scratch and not best.attempt) or any(
        path not in best.tree for path in task.contract.policy.planned_files
    )
    is_mendable = best.verdict.failure in ("assertion", "runtime", "import", "timeout", "memory")
    return is_mendable and not awaits_draft and not best.verdict.violations


def _is_enabled(task: Task, history: AttemptHistory) -> bool:
    contract, settings = task.contract, task.contract.policy.settings
    if settings.search is not None:
        return settings.search
    # It runs thousands of edits that nobody has seen.
    if settings.autonomy == "confirm" or settings.network:
        return False
    failing = [case.origin for case in history.best.verdict.cases if case.outcome in ("failed", "error")]
    origins = [*failing, contract.evidence() or "ran-only"]
    # A linter gives no case, and any edit that silences it would do.
    return bool(failing) and all(meets_evidence(origin, "prompt-examples") for origin in origins)
