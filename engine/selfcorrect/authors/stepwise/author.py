"""The model as an author: draft, analyse, then repair or redraft what is at fault."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache, partial

from selfcorrect.authors.base import Task
from selfcorrect.authors.localize import find_suspects
from selfcorrect.authors.stepwise import planning
from selfcorrect.authors.stepwise.diagnosis import parse_diagnosis
from selfcorrect.authors.stepwise.edits import apply_reply
from selfcorrect.authors.stepwise.excerpts import ShownCode
from selfcorrect.authors.stepwise.prompts import Prompt, PromptBuilder
from selfcorrect.authors.stepwise.reply_parser import InvalidReply, parse_blocks
from selfcorrect.authors.stepwise.session import ModelSession
from selfcorrect.authors.stepwise.strategy import Escalation, failure_fingerprint, stalled_attempts
from selfcorrect.authors.stepwise.test_review import ModelTestReviewer, find_disputable_tests
from selfcorrect.core.events import Diagnosed, Notice
from selfcorrect.core.proposal import AttemptHistory, AuthorExhausted, Diagnosis, Dispute, Move, Proposal, RepairTarget
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding

_RETRY_TEMPERATURES = (1.1, 1.3)


class StepwiseAuthor:
    def __init__(self, session: ModelSession) -> None:
        self._session = session
        self._diagnoses: dict[Hashable, Diagnosis] = {}
        self._plan: dict[str, str] = {}
        self._drafted: set[str] = set()
        self._test_reviewer = ModelTestReviewer(session)
        self._escalation = Escalation(session)
        self._unseen: list[
            RepairTarget
        ] = []  # what replies tried to change without having been shown it, the latest first
        self._objections: list[str] = []  # why parts of this attempt's replies were left out
        self._last_objection = ""
        self._has_more_to_show = False

    def plan(self, task: Task) -> tuple[str, ...]:
        self._plan = planning.plan_files(task, self._session)
        return tuple(self._plan)

    def write_tests(self, task: Task, path: str, objection: str | None) -> str | None:
        base = task.contract.base
        reply = self._session.ask(PromptBuilder(task, base).for_tests(path, objection))
        # Vetting goes statement by statement, so even a block that was cut off has its use.
        code = "\n".join(
            block.code if block.closed else block.code.rpartition("\n\n")[0] for block in parse_blocks(reply.text)
        )
        return task.language.clean_model_tests(code, path, base, task.contract.policy.planned_files)

    def propose(self, task: Task, history: AttemptHistory) -> Proposal | Dispute | AuthorExhausted:
        best = history.best
        if dispute := self._test_reviewer.review(task, history):
            return dispute
        ranking = cache(partial(find_suspects, task, best))  # it may take a whole run of the tests
        move = self._escalation.next_move(task, history, ranking)
        if self._has_more_to_show:  # the last reply may have been right, so it gets another try with what it lacked
            move, self._has_more_to_show = "repair", False
        if isinstance(move, AuthorExhausted):
            return move
        self._last_objection, self._objections = " ".join(dict.fromkeys(self._objections)), []
        if unwritten := self._unwritten(task, history):
            return self._draft(task, history, unwritten)
        suspects = self._escalation.current_suspects(history, ranking())
        if not suspects:
            return AuthorExhausted("There is no code to change: every file is a test or a setting.")
        if suspects[0].path not in best.tree:
            return self._draft(task, history, [each.path for each in suspects if each.path not in best.tree])
        diagnosis = self._diagnose(task, history, suspects)
        blamed = diagnosis.targets if diagnosis else ()
        if diagnosis and blamed and (test := find_disputable_tests(task, history).get(blamed[0])):
            if dispute := self._test_reviewer.review(task, history, test):
                return dispute
            diagnosis, blamed = None, ()  # the test stands, so an analysis that blames it would mislead the repair
        targets = list(dict.fromkeys([*(each for each in blamed if each in suspects), *suspects]))
        try:
            return Proposal(self._regenerate(task, history, move, targets, diagnosis), move, diagnosis)
        except InvalidReply as refusal:
            return Proposal(best.tree, move, diagnosis, str(refusal))

    def _prompt_builder(self, task: Task, tree: Tree, history: AttemptHistory) -> PromptBuilder:
        return PromptBuilder(task, tree, history, tuple(self._unseen), self._last_objection)

    def _unwritten(self, task: Task, history: AttemptHistory) -> list[str]:
        planned, best = task.contract.policy.planned_files, history.best
        if all(found.kind == "no-tests" for found in best.verdict.findings) and not best.verdict.violations:
            # Nothing fails, so there is nothing to start a repair from.
            unfinished = [found.file for found in best.verdict.findings if found.file in planned]
            return [path for path in planned if path in unfinished or not unfinished]
        return [path for path in planned if path not in best.tree or (task.from_scratch and path not in self._drafted)]

    def _draft(self, task: Task, history: AttemptHistory, paths: Sequence[str]) -> Proposal:
        tree, refusals = history.best.tree, []
        for path in paths:
            if tree.get(path) != history.best.tree.get(path):
                pass  # it came with an earlier file's reply
            elif path.endswith("__init__.py") and len(paths) > 1 and not _is_imported_from(task, path):
                tree = tree if path in tree else tree.with_text(path, "")
            else:
                try:
                    tree = self._edit(
                        task,
                        self._prompt_builder(task, tree, history).for_draft(path, self._plan),
                        tree,
                        [RepairTarget(path)],
                    )
                except InvalidReply as refusal:
                    refusals.append(str(refusal))
                    continue
            self._drafted.add(path)
        return Proposal(tree, "draft", refusal=" ".join(dict.fromkeys(refusals)) or None)

    def _regenerate(
        self, task: Task, history: AttemptHistory, move: Move, targets: list[RepairTarget], diagnosis: Diagnosis | None
    ) -> Tree:
        tree, findings = history.best.tree, history.best.verdict.findings
        prompt_builder, target = self._prompt_builder(task, tree, history), _next_to_redraft(targets, history)
        if move == "redraft" and _should_redraft_whole_file(target, task, history):
            # A small model's analysis misleads about as often as it helps, so every other draft goes without.
            is_blind = self._session.is_small and len(stalled_attempts(history)) % 2 == 1
            question = prompt_builder.for_draft(
                target.path, self._plan, again=True, diagnosis=diagnosis, is_blind=is_blind
            )
            drafted = self._edit_until_new(
                task, history, question, tree.without([target.path]), RepairTarget(target.path)
            )
            return self._in_place_of(task, tree, drafted, target.path)
        if move == "redraft" and target.name:
            return self._edit_until_new(
                task, history, prompt_builder.for_redraft(target, diagnosis), tree, target, findings
            )
        question = prompt_builder.for_repair(targets, diagnosis)
        try:
            return self._edit(task, question, tree, targets, findings)
        except InvalidReply as refusal:
            if refusal.reason != "no-code" or not (self._session.is_small and question.background):
                raise
            # A small model may copy the test that it was shown, so ask again with only the code at fault.
            return self._edit(task, replace(question, background=()), tree, targets, findings)

    def _edit_until_new(
        self,
        task: Task,
        history: AttemptHistory,
        question: Prompt,
        tree: Tree,
        target: RepairTarget,
        findings: Sequence[Finding] = (),
    ) -> Tree:
        """A small model often writes what has failed already. The prompt is cached, so asking again is cheap."""
        edited = self._edit(task, question, tree, [target], findings)
        for temperature in _RETRY_TEMPERATURES:
            if self._session.is_small and history.has_tried(edited):
                edited = self._edit(task, replace(question, temperature=temperature), tree, [target], findings)
        return edited

    def _in_place_of(self, task: Task, before: Tree, after: Tree, path: str) -> Tree:
        if path not in after:
            return after.with_files({path: before[path]})
        had, has = (task.language.outline(tree.text(path)).definitions() for tree in (before, after))
        if lost := [name for name in had if name not in has]:
            self._session.emit(Notice(f"The new draft of {path} no longer has {', '.join(lost)}."))
        return after

    def _edit(
        self,
        task: Task,
        question: Prompt,
        tree: Tree,
        targets: Sequence[RepairTarget],
        findings: Sequence[Finding] = (),
    ) -> Tree:
        response = self._session.ask(question)
        shown = ShownCode(response.shown, targets[0] if question.template == "redraft" else None)
        edited = apply_reply(response, task, tree, targets, findings, shown)
        for note in edited.notes:
            self._session.emit(Notice(note))
        self._has_more_to_show |= any(each not in self._unseen for each in edited.unseen)
        self._unseen = list(dict.fromkeys([*edited.unseen, *self._unseen]))
        if edited.objections and edited.tree.digest == tree.digest:
            raise InvalidReply("left-out", objections=edited.objections)
        self._objections += edited.objections
        return edited.tree

    def _diagnose(self, task: Task, history: AttemptHistory, suspects: list[RepairTarget]) -> Diagnosis | None:
        verdict, when = history.best.verdict, task.contract.policy.settings.analyze
        if when == "never" or (when == "auto" and verdict.failure in ("syntax", "import", None)):
            return None
        circumstances = history.disputed, task.hints, self._escalation.escalated_at
        exact, rough = ((each, *circumstances) for each in (failure_fingerprint(verdict), verdict.passing_ids))
        # A small model's next wrong answer to the same tests costs more to explain than to replace.
        key = rough if self._session.is_small and verdict.failure == "assertion" else exact
        if when == "always" or key not in self._diagnoses:
            tests = list(find_disputable_tests(task, history))
            reply = self._session.ask(PromptBuilder(task, history.best.tree, history).for_diagnosis(suspects, tests))
            diagnosis = parse_diagnosis(reply.text, suspects, tests)
            diagnosis = replace(diagnosis, targets=diagnosis.targets or tuple(suspects[:1]))
            self._diagnoses |= {exact: diagnosis, rough: diagnosis}
            self._session.emit(Diagnosed(diagnosis.cause, tuple(map(str, diagnosis.targets))))
        return self._diagnoses[key]


def _should_redraft_whole_file(target: RepairTarget, task: Task, history: AttemptHistory) -> bool:
    """The file is the model's own, and holds nothing else or has not passed a single check."""
    defined = list(task.language.outline(history.best.tree.text(target.path)).definitions())
    has_gained = bool(history.best.verdict.passing_ids - task.contract.baseline.passing_ids)
    return target.path not in task.contract.base and (not target.name or defined == [target.name] or not has_gained)


def _next_to_redraft(targets: list[RepairTarget], history: AttemptHistory) -> RepairTarget:
    """The likeliest twice, and then the others in turn."""
    failed = 0
    for attempt in history.attempts:
        failed = 0 if attempt.improved else failed + (attempt.proposal.move == "redraft")
    return targets[max(0, failed - 1) % len(targets)]


def _is_imported_from(task: Task, path: str) -> bool:
    """Whether anything is taken from a package itself, rather than from its modules."""
    texts = [task.goal, *map(task.contract.base.text, task.language.find_test_files(task.contract.base))]
    return any(f"from {task.language.import_name(path)} import" in text for text in texts)
