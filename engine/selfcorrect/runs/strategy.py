"""The steps in which commands differ, and their implementation for `develop` and `fix`."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from selfcorrect.authors import Author
from selfcorrect.authors.team import create_author
from selfcorrect.core.result import Result
from selfcorrect.llm import preload_litellm, validate_model_settings
from selfcorrect.runs.branch import check_branch
from selfcorrect.runs.context import RunContext, Validator
from selfcorrect.runs.contract import build_contract
from selfcorrect.runs.deliver import deliver
from selfcorrect.runs.loop import LoopOutcome
from selfcorrect.runs.project import LoadedProject
from selfcorrect.runs.recheck import recheck_on_branch, recheck_with_user_edits
from selfcorrect.runs.refactor import prepare_refactor, validate_refactor
from selfcorrect.runs.test_edits import validate_with_test_edits
from selfcorrect.store.recorder import RunRecorder
from selfcorrect.validator.contract import Contract
from selfcorrect.validator.validate import prepare


class RunStrategy(Protocol):
    """The steps of a run that depend on its command. `Run` calls the methods in this order."""

    @property
    def validator(self) -> Validator:
        """The functions that validate each attempt."""

    @property
    def builds_from_prompt(self) -> bool:
        """Whether the author starts by writing each planned file, rather than from the failures."""

    def preflight(self, project: LoadedProject, own_tips: Collection[str]) -> None:
        """Raise an error if the author cannot be used, or the result could not be delivered."""

    def create_author(self, context: RunContext) -> Author:
        """Return the author that proposes the attempts."""

    def build_contract(self, context: RunContext, author: Author) -> Contract:
        """Run the baseline, and return the contract that an attempt must meet."""

    def deliver(self, outcome: LoopOutcome, context: RunContext, recorder: RunRecorder) -> Result:
        """Write, commit or save the outcome, and return the run's result."""


@dataclass(frozen=True, kw_only=True)
class ModelStrategy:
    """The strategy of `develop` and `fix`: a model and the edit search write the code."""

    builds_from_prompt: bool
    """True for `develop`."""
    is_refactor: bool = False
    edited: frozenset[str] = frozenset()
    """For a resumed run, the files that the user has changed since it began."""

    @property
    def validator(self) -> Validator:
        if self.is_refactor:
            return Validator(prepare_refactor, validate_refactor)
        return Validator(prepare, validate_with_test_edits)

    def preflight(self, project: LoadedProject, own_tips: Collection[str]) -> None:
        validate_model_settings(project.settings)
        if project.settings.branch is not None:
            check_branch(project.snapshot, project.settings.branch, own_tips)

    def create_author(self, context: RunContext) -> Author:
        preload_litellm(context.project.settings)  # it loads while the checks run on the base
        return create_author(context.model_session, context.sandboxes, context.project.settings)

    def build_contract(self, context: RunContext, author: Author) -> Contract:
        return build_contract(context, author)

    def deliver(self, outcome: LoopOutcome, context: RunContext, recorder: RunRecorder) -> Result:
        outcome = recheck_with_user_edits(outcome, context)
        outcome = recheck_on_branch(outcome, context, recorder)
        result = deliver(
            outcome, context.visible_snapshot, recorder, keeps_new_files=self.builds_from_prompt, edited=self.edited
        )
        if self.edited and result.passed:
            recorder.replace_base(context.project.snapshot.tree)
        return result
