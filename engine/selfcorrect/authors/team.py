"""The author of `develop` and `fix`: a model combined with the edit search."""

from dataclasses import dataclass, replace
from functools import partial

from selfcorrect.authors.base import Author, QuickFixer, Task
from selfcorrect.authors.search import SearchAuthor
from selfcorrect.authors.stepwise import ModelSession, StepwiseAuthor
from selfcorrect.config.schema import Settings
from selfcorrect.core.proposal import AttemptHistory, AuthorExhausted, Dispute, Proposal
from selfcorrect.core.tree import Tree
from selfcorrect.execution.check import Coverage
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.llm import preload_model, set_litellm_environment
from selfcorrect_prompts import render


def create_author(session: ModelSession, sandboxes: SandboxManager, settings: Settings) -> Author:
    """Return the combined author. Call this inside `shared_server_scope`, since it may start a model server."""
    set_litellm_environment()
    search = SearchAuthor(sandboxes, session.journal, session.emit, partial(preload_model, settings))
    return _CombinedAuthor(StepwiseAuthor(session), search, session)


@dataclass
class _CombinedAuthor:
    """An author whose attempts come from `writer`, and whose quick fixes come from `quick_fixer`."""

    writer: Author
    quick_fixer: QuickFixer
    session: ModelSession
    _last_coverage: tuple[str, Coverage] | None = None
    """The digest of the tree that was measured last, and its coverage."""

    def plan(self, task: Task) -> tuple[str, ...]:
        return self.writer.plan(task)

    def write_tests(self, task: Task, path: str, objection: str | None) -> str | None:
        return self.writer.write_tests(task, path, objection)

    def propose(self, task: Task, history: AttemptHistory) -> Proposal | Dispute | AuthorExhausted:
        task = self._with_suggestion_hint(self._with_cached_coverage(task), history)
        return self.writer.propose(task, history)

    def try_fix(self, task: Task, history: AttemptHistory) -> Proposal | None:
        return self.quick_fixer.try_fix(self._with_cached_coverage(task), history)

    def _with_suggestion_hint(self, task: Task, history: AttemptHistory) -> Task:
        """Add the search's doubtful edit to the hints, once the model has failed without it.

        A small model is not shown the edit: it would copy it, and the edit would then pass without its doubts.
        """
        suggestion = history.suggestion
        if not suggestion or not history.attempts_used or not self.session.model_name or self.session.is_small:
            return task
        hint = render("guess", diff=suggestion.tree.diff_from(history.start.tree), doubt=suggestion.doubts[0])
        return replace(task, hints=(*task.hints, hint))

    def _with_cached_coverage(self, task: Task) -> Task:
        """Share the coverage of a tree between the two authors, since measuring it runs all the tests."""

        def coverage(tree: Tree) -> Coverage:
            if not self._last_coverage or self._last_coverage[0] != tree.digest:
                self._last_coverage = tree.digest, task.coverage(tree)
            return self._last_coverage[1]

        return replace(task, coverage=coverage)
