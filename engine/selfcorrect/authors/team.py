"""Which authors work on a run of `develop` or `fix`."""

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
from selfcorrect.llm import preload_litellm, preload_model
from selfcorrect_prompts import render


def create_author(session: ModelSession, sandboxes: SandboxManager, settings: Settings) -> Author:
    """For use inside `keeping_servers`."""
    preload_litellm()
    meanwhile = partial(preload_model, settings)
    search = SearchAuthor(sandboxes, session.journal, session.emit, meanwhile)
    return _CombinedAuthor(StepwiseAuthor(session), search, session)


@dataclass
class _CombinedAuthor:
    """One writes, and the other tries to mend what is there before each attempt."""

    writer: Author
    quick_fixer: QuickFixer
    session: ModelSession
    _measured: tuple[str, Coverage] | None = None

    def plan(self, task: Task) -> tuple[str, ...]:
        return self.writer.plan(task)

    def write_tests(self, task: Task, path: str, objection: str | None) -> str | None:
        return self.writer.write_tests(task, path, objection)

    def propose(self, task: Task, history: AttemptHistory) -> Proposal | Dispute | AuthorExhausted:
        return self.writer.propose(self._with_suggestion_hint(self._with_cached_coverage(task), history), history)

    def try_fix(self, task: Task, history: AttemptHistory) -> Proposal | None:
        return self.quick_fixer.try_fix(self._with_cached_coverage(task), history)

    def _with_suggestion_hint(self, task: Task, history: AttemptHistory) -> Task:
        """Add the search's weak edit to the hints, once the model has failed without it.

        A small model never sees it: it would copy the guess, which would then pass as its own work.
        """
        if (
            not (guess := history.suggestion)
            or not history.attempts_used
            or not self.session.model_name
            or self.session.is_small
        ):
            return task
        hint = render("guess", diff=guess.tree.diff_from(history.start.tree), doubt=guess.doubts[0])
        return replace(task, hints=(*task.hints, hint))

    def _with_cached_coverage(self, task: Task) -> Task:
        """Both ask for the coverage of the same tree, which takes a whole run of the tests."""

        def coverage(tree: Tree) -> Coverage:
            if not self._measured or self._measured[0] != tree.digest:
                self._measured = tree.digest, task.coverage(tree)
            return self._measured[1]

        return replace(task, coverage=coverage)
