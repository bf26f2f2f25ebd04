"""The stepwise author: it drafts files, diagnoses failures, and then repairs or redrafts the code at fault."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache, partial

from selfcorrect.authors.base import Task
from selfcorrect.authors.code_search import find_places
from selfcorrect.authors.localize import FaultRanking, rank_faults
from selfcorrect.authors.stepwise import planning
from selfcorrect.authors.stepwise.comments import restore_comments
from selfcorrect.authors.stepwise.diagnosis import parse_diagnosis
from selfcorrect.authors.stepwise.edit_scope import EditScope, ShownCode
from selfcorrect.authors.stepwise.edits import apply_reply, extract_tests
from selfcorrect.authors.stepwise.function_name import with_requested_name
from selfcorrect.authors.stepwise.prompts import Prompt, PromptBuilder
from selfcorrect.authors.stepwise.reply_parser import InvalidReply
from selfcorrect.authors.stepwise.resampling import DraftSampler, find_short_draft, has_nothing_to_keep
from selfcorrect.authors.stepwise.session import ModelSession
from selfcorrect.authors.stepwise.stop_conditions import cut_after_cause
from selfcorrect.authors.stepwise.strategy import Escalation, failure_fingerprint, stalled_attempts
from selfcorrect.authors.stepwise.test_review import ModelTestReviewer, find_disputable_tests
from selfcorrect.core.events import Diagnosed, Notice
from selfcorrect.core.proposal import AttemptHistory, AuthorExhausted, Diagnosis, Dispute, Move, Proposal, RepairTarget
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding

_RETRY_TEMPERATURES = (1.1, 1.3)


class StepwiseAuthor:
    """An author that leads a model through one narrow request at a time, which suits small models."""

    def __init__(self, session: ModelSession) -> None:
        self._session = session
        self._diagnoses: dict[Hashable, Diagnosis] = {}
        self._ranking = FaultRanking()
        self._plan: dict[str, str] = {}
        self._drafted: set[str] = set()
        self._test_reviewer = ModelTestReviewer(session)
        self._escalation = Escalation(session)
        self._sampler = DraftSampler(session, self._edit)
        # What replies tried to change without having been shown it, the latest first.
        self._unseen: list[RepairTarget] = []
        self._objections: list[str] = []  # why parts of this attempt's replies were left out
        self._last_objection = ""
        self._has_more_to_show = False
        self._has_skipped_analysis = False

    def plan(self, task: Task) -> tuple[str, ...]:
        """Return the files to write or change, in order."""
        self._plan = planning.plan_files(task, self._session)
        return tuple(self._plan)

    def write_tests(self, task: Task, path: str, objection: str | None) -> str | None:
        """Return a test file for the goal, or None if the reply holds no usable test."""
        base = task.contract.base
        reply = self._session.ask(PromptBuilder(task, base).for_tests(path, objection))
        code = extract_tests(reply, task, path)
        return task.language.clean_model_tests(code, path, base, task.contract.policy.planned_files)

    def propose(self, task: Task, history: AttemptHistory) -> Proposal | Dispute | AuthorExhausted:
        """Make the next attempt, dispute a model-written test, or give up."""
        best = history.best
        if dispute := self._test_reviewer.review(task, history):
            return dispute
        rank = cache(partial(rank_faults, task, best))  # lazy, since it may run all the tests
        move = self._escalation.next_move(task, history, lambda: list(rank().suspects))
        if self._has_more_to_show:  # the last reply may have been right, so it gets another try with what it lacked
            move, self._has_more_to_show = "repair", False
        if isinstance(move, AuthorExhausted):
            return move
        self._last_objection = " ".join(dict.fromkeys(self._objections))
        self._objections = []
        if unwritten_files := self._unwritten_files(task, history):
            return self._draft(task, history, unwritten_files)
        if path := self._file_to_resample(task, history):
            self._has_skipped_analysis = True
            return self._sampler.draw(task, history, path, self._plan)
        self._ranking = rank()
        suspects = self._escalation.current_suspects(history, list(self._ranking.suspects))
        if not suspects:
            return AuthorExhausted("There is no code to change: every file is a test or a setting.")
        if suspects[0].path not in best.tree:
            return self._draft(task, history, [suspect.path for suspect in suspects if suspect.path not in best.tree])
        diagnosis = self._diagnose(task, history, suspects)
        blamed = diagnosis.targets if diagnosis else ()
        if diagnosis and blamed and (test := find_disputable_tests(task, history).get(blamed[0])):
            if dispute := self._test_reviewer.review(task, history, test):
                return dispute
            diagnosis, blamed = None, ()  # the test stands, so an analysis that blames it would mislead the repair
        editable = (target for target in blamed if task.contract.may_edit(target.path))
        targets = list(dict.fromkeys([*(target for target in editable if target.path in best.tree), *suspects]))
        try:
            return Proposal(self._repair_or_redraft(task, history, move, targets, diagnosis), move, diagnosis)
        except InvalidReply as error:
            return Proposal(best.tree, move, diagnosis, str(error))

    def can_resample(self, task: Task, history: AttemptHistory) -> bool:
        """Return whether a small model wrote the change, which adds little to the only planned file."""
        return self._session.is_small and not self._session.is_escalated and bool(find_short_draft(task, history))

    def resample(self, task: Task, history: AttemptHistory) -> Proposal:
        """Return another draft from the first one's prompt."""
        return self._sampler.draw(task, history, task.contract.policy.planned_files[0], self._plan)

    def explain_failure(self, task: Task, history: AttemptHistory) -> Diagnosis | None:
        """Return a diagnosis of the best attempt, if the attempts were made without one."""
        if not self._has_skipped_analysis:
            return None
        self._ranking = rank_faults(task, history.best)
        suspects = self._escalation.current_suspects(history, list(self._ranking.suspects))
        return self._diagnose(task, history, suspects, is_brief=True) if suspects else None

    def _file_to_resample(self, task: Task, history: AttemptHistory) -> str | None:
        """Return the file to draft again without an analysis, unless the user asked for analyses."""
        settings, session = task.contract.policy.settings, self._session
        if not session.is_small or session.is_escalated or settings.analyze == "always" or settings.analyzer_model:
            return None
        path = find_short_draft(task, history)
        return path if path and has_nothing_to_keep(task, history, path) else None

    def _prompt_builder(self, task: Task, tree: Tree, history: AttemptHistory) -> PromptBuilder:
        return PromptBuilder(
            task,
            tree,
            verdict=history.best.verdict,
            ranking=self._ranking,
            attempts=history.attempts,
            unseen=tuple(self._unseen),
            objection=self._last_objection,
        )

    def _unwritten_files(self, task: Task, history: AttemptHistory) -> list[str]:
        planned, best = task.contract.policy.planned_files, history.best
        if all(finding.kind == "no-tests" for finding in best.verdict.findings) and not best.verdict.violations:
            # Nothing fails, so there is nothing to start a repair from.
            unfinished = [finding.file for finding in best.verdict.findings if finding.file in planned]
            return [path for path in planned if path in unfinished or not unfinished]
        return [path for path in planned if path not in best.tree or (task.from_scratch and path not in self._drafted)]

    def _draft(self, task: Task, history: AttemptHistory, paths: Sequence[str]) -> Proposal:
        tree, errors = history.best.tree, []
        for path in paths:
            if tree.get(path) != history.best.tree.get(path):
                pass  # it came with an earlier file's reply
            elif path.endswith("__init__.py") and len(paths) > 1 and not _is_imported_from(task, path):
                if path not in tree:
                    tree = tree.with_text(path, "")
            else:
                try:
                    prompt = self._prompt_builder(task, tree, history).for_draft(path, self._plan)
                    tree = self._edit(task, prompt, tree, [RepairTarget(path)])
                except InvalidReply as error:
                    errors.append(str(error))
                    continue
            self._drafted.add(path)
        return Proposal(tree, "draft", refusal=" ".join(dict.fromkeys(errors)) or None)

    def _repair_or_redraft(
        self, task: Task, history: AttemptHistory, move: Move, targets: list[RepairTarget], diagnosis: Diagnosis | None
    ) -> Tree:
        tree, findings = history.best.tree, history.best.verdict.findings
        prompt_builder = self._prompt_builder(task, tree, history)
        target = _next_to_redraft(targets, history)
        if move == "redraft" and _should_redraft_whole_file(target, task, history):
            # A small model's analysis misleads about as often as it helps, so it is left out of every second draft.
            is_blind = self._session.is_small and len(stalled_attempts(history)) % 2 == 1
            prompt = prompt_builder.for_draft(
                target.path, self._plan, again=True, diagnosis=diagnosis, is_blind=is_blind
            )
            drafted = self._edit_until_new(
                task, history, prompt, tree.without([target.path]), RepairTarget(target.path)
            )
            return self._restore_or_report_losses(task, tree, drafted, target.path)
        if move == "redraft" and target.name:
            prompt = prompt_builder.for_redraft(target, diagnosis)
            return self._edit_until_new(task, history, prompt, tree, target, findings)
        prompt = prompt_builder.for_repair(targets, diagnosis)
        try:
            return self._edit(task, prompt, tree, targets, findings)
        except InvalidReply as error:
            has_background = any(
                each.priority != "extra" and each.file.path not in prompt.subject for each in prompt.passages
            )
            if error.reason != "no-code" or not (self._session.is_small and has_background):
                raise
            # A small model may copy the test that it was shown, so ask again with only the code at fault.
            return self._edit(task, prompt.without_background(), tree, targets, findings)

    def _edit_until_new(
        self,
        task: Task,
        history: AttemptHistory,
        prompt: Prompt,
        tree: Tree,
        target: RepairTarget,
        findings: Sequence[Finding] = (),
    ) -> Tree:
        """Like `_edit`, but ask again at a higher temperature while a small model repeats a failed attempt.

        The server has cached the prompt, so asking again is cheap.
        """
        edited = self._edit(task, prompt, tree, [target], findings)
        for temperature in _RETRY_TEMPERATURES:
            if self._session.is_small and history.has_tried(edited):
                edited = self._edit(task, replace(prompt, temperature=temperature), tree, [target], findings)
        return edited

    def _restore_or_report_losses(self, task: Task, before: Tree, after: Tree, path: str) -> Tree:
        """Return `after`, with the old file restored if the redraft wrote none. Report definitions that it lost."""
        if path not in after:
            return after.with_files({path: before[path]})
        language = task.language.for_path(path)
        old_names, new_names = (language.outline(tree.text(path)).definitions() for tree in (before, after))
        if lost := [name for name in old_names if name not in new_names]:
            self._session.emit(Notice(f"The new draft of {path} no longer has {', '.join(lost)}."))
        return after

    def _edit(
        self,
        task: Task,
        prompt: Prompt,
        tree: Tree,
        targets: Sequence[RepairTarget],
        findings: Sequence[Finding] = (),
    ) -> Tree:
        """Send `prompt` and return `tree` with the reply applied. Raises `InvalidReply` if none of it is usable."""
        reply = self._session.ask(prompt)
        shown = ShownCode(reply.shown, targets[0] if prompt.template == "redraft" else None)
        applied = apply_reply(reply, task, tree, targets, findings, shown)
        for note in applied.notes:
            self._session.emit(Notice(note))
        self._has_more_to_show |= any(target not in self._unseen for target in applied.unseen)
        self._unseen = list(dict.fromkeys([*applied.unseen, *self._unseen]))
        if applied.objections and applied.tree.digest == tree.digest:
            raise InvalidReply("left-out", objections=applied.objections)
        self._objections += applied.objections
        edited = EditScope(task, tree, shown).restore_unseen_docstrings(applied.tree)
        if prompt.template == "draft":
            edited = with_requested_name(task, edited, targets[0].path)
        # A small model drops comments by accident, and on llama.cpp its grammar forbids some.
        may_drop_comments = prompt.omit_docstrings and self._session.is_small and prompt.template != "redraft"
        return restore_comments(task, tree, edited, findings) if may_drop_comments else edited

    def _diagnose(
        self, task: Task, history: AttemptHistory, suspects: list[RepairTarget], *, is_brief: bool = False
    ) -> Diagnosis | None:
        """Return a diagnosis of the best candidate's failure, reusing an earlier one of the same failure."""
        verdict, mode = history.best.verdict, task.contract.policy.settings.analyze
        if mode == "never" or (mode == "auto" and verdict.failure in ("syntax", "import", None)):
            return None
        circumstances = history.disputed, task.hints, self._escalation.escalated_at
        exact_key = (failure_fingerprint(verdict), *circumstances)
        rough_key = (verdict.passing_ids, *circumstances)
        # If a small model fails the same tests with another wrong answer, a redraft is cheaper than a new diagnosis.
        key = rough_key if self._session.is_small and verdict.failure == "assertion" else exact_key
        if mode == "always" or key not in self._diagnoses:
            tests = list(find_disputable_tests(task, history))
            tree = history.best.tree
            builder = PromptBuilder(task, tree, verdict=verdict, ranking=self._ranking, attempts=history.attempts)
            prompt = builder.for_diagnosis(suspects, tests)
            reply = self._session.ask(replace(prompt, cut_short=cut_after_cause) if is_brief else prompt)
            diagnosis = parse_diagnosis(reply.text, suspects, tests, partial(find_places, task=task, tree=tree))
            diagnosis = replace(diagnosis, targets=diagnosis.targets or tuple(suspects[:1]))
            self._diagnoses |= {exact_key: diagnosis, rough_key: diagnosis}
            self._session.emit(Diagnosed(diagnosis.cause, tuple(map(str, diagnosis.targets))))
        return self._diagnoses[key]


def _should_redraft_whole_file(target: RepairTarget, task: Task, history: AttemptHistory) -> bool:
    """Return whether the file is new, and the target is that file or nothing in it is worth keeping."""
    is_new_file = target.path not in task.contract.base
    return (is_new_file and not target.name) or has_nothing_to_keep(task, history, target.path)


def _next_to_redraft(targets: list[RepairTarget], history: AttemptHistory) -> RepairTarget:
    """Choose the likeliest target for the first two redrafts, and then the others in turn."""
    failed_redrafts = 0
    for attempt in history.attempts:
        if attempt.improved:
            failed_redrafts = 0
        elif attempt.proposal.move == "redraft":
            failed_redrafts += 1
    return targets[max(0, failed_redrafts - 1) % len(targets)]


def _is_imported_from(task: Task, path: str) -> bool:
    """Return whether the goal or a test has `from PACKAGE import`, where `path` is that package's `__init__.py`."""
    texts = [task.goal, *map(task.contract.base.text, task.language.find_test_files(task.contract.base))]
    return any(f"from {task.language.import_name(path)} import" in text for text in texts)
