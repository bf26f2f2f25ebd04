"""The author of `develop` and `fix`: a model combined with the edit search."""

from dataclasses import dataclass, field, replace
from functools import partial

from selfcorrect.authors.base import Author, QuickFixer, Resampler, Task
from selfcorrect.authors.search import SearchAuthor
from selfcorrect.authors.stepwise import ModelSession, StepwiseAuthor
from selfcorrect.authors.stepwise.prompts import Prompt
from selfcorrect.authors.stepwise.session import PromptReply
from selfcorrect.authors.tools import ToolAuthor
from selfcorrect.config.schema import Settings
from selfcorrect.config.templates import check_templates
from selfcorrect.core.proposal import AttemptHistory, AuthorExhausted, Diagnosis, Dispute, Proposal
from selfcorrect.core.tree import Tree
from selfcorrect.execution.check import Coverage
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.llm import preload_model
from selfcorrect_prompts import render

_STEPWISE_TEMPLATES = frozenset({"analyze.j2", "draft.j2", "redraft.j2", "repair.j2", "system.j2"})


def create_author(session: ModelSession, sandboxes: SandboxManager, settings: Settings) -> Author:
    """Return the combined author. Call this inside `shared_server_scope`, since it may start a model server."""
    search = SearchAuthor(sandboxes, session.journal, session.emit, partial(preload_model, settings))
    stepwise = StepwiseAuthor(session)
    return _CombinedAuthor(_ModelAuthor(stepwise, ToolAuthor(session, sandboxes), session), search, stepwise, session)


@dataclass
class _ModelAuthor:
    """The model as an author, in fixed steps or with tools. The choice waits until a model is needed."""

    stepwise: StepwiseAuthor
    tools: ToolAuthor
    session: ModelSession
    _choices: dict[str, str] = field(default_factory=dict)

    def plan(self, task: Task) -> tuple[str, ...]:
        with self.session.delegating(partial(self._look_and_answer, task)):
            return self.stepwise.plan(task)

    def write_tests(self, task: Task, path: str, objection: str | None) -> str | None:
        with self.session.delegating(partial(self._look_and_answer, task)):
            return self.stepwise.write_tests(task, path, objection)

    def propose(self, task: Task, history: AttemptHistory) -> Proposal | Dispute | AuthorExhausted:
        return (self.tools if self._uses_tools(task) else self.stepwise).propose(task, history)

    def _look_and_answer(self, task: Task, prompt: Prompt) -> PromptReply | None:
        """Let a model with tools look around before it answers, if the project has anything to look at."""
        has_files = any(path != task.contract.policy.prompt_file for path in task.contract.base)
        return self.tools.look_and_answer(task, prompt) if self._uses_tools(task) and has_files else None

    def _uses_tools(self, task: Task) -> bool:
        """Choose once for each model. The choice is journalled, so that a resumed run needs no model to repeat it."""
        settings, journal = task.contract.policy.settings, self.session.journal
        question = "escalation-author" if self.session.is_escalated else "author"
        if question not in self._choices:
            recorded = journal.lookup(question)
            name: str = settings.author
            if name == "auto":
                name = recorded["name"] if recorded else "tools" if self._suits_tools(settings) else "stepwise"
            if not recorded:
                journal.record(question, {"name": name})
            self._choices[question] = name
        return self._choices[question] == "tools"

    def _suits_tools(self, settings: Settings) -> bool:
        if _STEPWISE_TEMPLATES.intersection(check_templates(settings)):
            return False  # the user's own prompts would be ignored
        return self.session.current_model().can_use_tools


@dataclass
class _CombinedAuthor:
    """An author whose attempts come from `writer`, and whose quick fixes come from `quick_fixer`."""

    writer: Author
    quick_fixer: QuickFixer
    resampler: Resampler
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

    def can_resample(self, task: Task, history: AttemptHistory) -> bool:
        return self.resampler.can_resample(task, history)

    def resample(self, task: Task, history: AttemptHistory) -> Proposal:
        return self.resampler.resample(task, history)

    def explain_failure(self, task: Task, history: AttemptHistory) -> Diagnosis | None:
        return self.resampler.explain_failure(self._with_cached_coverage(task), history)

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
