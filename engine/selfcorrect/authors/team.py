"""Which authors work on a run of `develop` or `fix`."""

from dataclasses import dataclass, replace
from functools import partial

from selfcorrect.authors.base import Author, Mender, Task
from selfcorrect.authors.model import ModelAuthor, Session
from selfcorrect.authors.search import SearchAuthor
from selfcorrect.core.proposal import Dispute, Exhausted, History, Proposal
from selfcorrect.core.tree import Tree
from selfcorrect.llm import preload_litellm, preload_model
from selfcorrect.validator import Bench
from selfcorrect.validator.check import Coverage
from selfcorrect_prompts import render


def assemble(session: Session, bench: Bench) -> Author:
    """For use inside `keeping_servers`."""
    preload_litellm()
    meanwhile = partial(preload_model, bench.budget.settings)
    search = SearchAuthor(bench, session.journal, session.emit, meanwhile)
    return _Team(ModelAuthor(session), search, session)


@dataclass
class _Team:
    """One writes, and the other tries to mend what is there before each attempt."""

    writer: Author
    mender: Mender
    session: Session
    _measured: tuple[str, Coverage] | None = None

    def plan(self, task: Task) -> tuple[str, ...]:
        return self.writer.plan(task)

    def write_tests(self, task: Task, path: str, objection: str | None) -> str | None:
        return self.writer.write_tests(task, path, objection)

    def propose(self, task: Task, history: History) -> Proposal | Dispute | Exhausted:
        return self.writer.propose(self._with_guess(self._sharing(task), history), history)

    def mend(self, task: Task, history: History) -> Proposal | None:
        return self.mender.mend(self._sharing(task), history)

    def _with_guess(self, task: Task, history: History) -> Task:
        """Add the search's weak edit to the hints, once the model has failed without it.

        A small model never sees it: it would copy the guess, which would then pass as its own work.
        """
        if not (guess := history.suggestion) or not history.spent or not self.session.model or self.session.is_small:
            return task
        hint = render("guess", diff=guess.tree.diff_from(history.start.tree), doubt=guess.doubts[0])
        return replace(task, hints=(*task.hints, hint))

    def _sharing(self, task: Task) -> Task:
        """Both ask for the coverage of the same tree, which takes a whole run of the tests."""

        def coverage(tree: Tree) -> Coverage:
            if not self._measured or self._measured[0] != tree.digest:
                self._measured = tree.digest, task.coverage(tree)
            return self._measured[1]

        return replace(task, coverage=coverage)
