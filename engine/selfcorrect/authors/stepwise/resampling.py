"""Resampling: asking a small model for a short file again, with the prompt that its server has cached.

A small model that is shown its wrong code copies it, and its analysis takes as long as three drafts.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace

from selfcorrect.authors.base import Task
from selfcorrect.authors.stepwise.prompts import Prompt, PromptBuilder
from selfcorrect.authors.stepwise.reply_parser import InvalidReply
from selfcorrect.authors.stepwise.session import ModelSession
from selfcorrect.authors.stepwise.stubs import find_stub
from selfcorrect.core.events import Step
from selfcorrect.core.proposal import AttemptHistory, Candidate, Proposal, RepairTarget
from selfcorrect.core.tree import Tree

_MAX_LINES = 40
"""The most code that is drafted again as a whole. In a longer file, repairing one function is cheaper."""
_TOKENS_PER_ATTEMPT = 100
"""An attempt goes on drawing drafts until they have taken this many tokens."""
_TEMPERATURES = (0.8, 1.1, 1.3)
"""Each draft that repeats a failed one moves on to the next, and so does a prompt that has had an attempt."""
_MAX_DRAFTS_PER_ATTEMPT = 4
_TOKENS_PER_LINE = 25
"""A draft's limit for each line of the best one, which is about twice what a line takes."""
_MIN_REPLY_LIMIT = 200


def find_short_draft(task: Task, history: AttemptHistory) -> str | None:
    """Return the only planned file, if it is source code to which the best attempt adds little."""
    planned, best = task.contract.policy.planned_files, history.best.tree
    if len(planned) != 1 or not task.language.is_source(path := planned[0]) or path not in best:
        return None
    return path if _count_added_lines(task, best, path) <= _MAX_LINES else None


def has_nothing_to_keep(task: Task, history: AttemptHistory, path: str) -> bool:
    """Return whether the model created the file, and either no check passes by it or it holds one new definition."""
    if path in task.contract.base:
        return False
    outline = task.language.for_path(path).outline
    drafted, given = outline(history.best.tree.text(path)).definitions(), outline(find_stub(task, path)).definitions()
    has_new_passes = history.best.verdict.passing_ids - task.contract.baseline.passing_ids
    return not has_new_passes or len(drafted) <= max(len(given), 1)


@dataclass
class DraftSampler:
    """Makes an attempt out of one or more drafts of a file.

    Args:
        edit: Sends a prompt, and returns the tree with the reply applied to the targets.
    """

    session: ModelSession
    edit: Callable[[Task, Prompt, Tree, list[RepairTarget]], Tree]
    _failed: set[Hashable] = field(default_factory=set)
    _drafts_cut_off: int = 0
    _last_prompt: Prompt | None = None

    def draw(self, task: Task, history: AttemptHistory, path: str, plan: Mapping[str, str]) -> Proposal:
        """Return the first new draft that passes, or else the best of those that the attempt has tokens for."""
        tree = history.best.tree.with_paths_from(task.contract.base, [path])
        is_second = not history.best.verdict.passed and not _has_advice(history) and history.attempts_used % 2 == 0
        # A prompt serves two attempts, since the server takes as long to read it as to write a few drafts.
        kept = self._last_prompt if is_second and history.restart_index < len(history.attempts) else None
        prompt = self._last_prompt = kept or _build_prompt(task, history, tree, path, plan)
        # A draft far longer than the best is usually wrong. In case the task needs more, the limit grows when hit.
        limit = max(_MIN_REPLY_LIMIT, _TOKENS_PER_LINE * _count_added_lines(task, history.best.tree, path))
        prompt = replace(
            prompt,
            small_model_reply_tokens=limit * (1 + self._drafts_cut_off),
            is_repeated=history.attempts_used >= task.contract.policy.settings.max_attempts,
        )
        failed = (each.proposal.tree for each in history.attempts if each.verdict.code_findings)
        self._failed.update(_shape(task, each, path) for each in failed)
        drafts, refusal, repeats, tokens_before = list[Candidate](), None, 0, self.session.reply_tokens
        for _ in range(_MAX_DRAFTS_PER_ATTEMPT):
            if self.session.reply_tokens - tokens_before >= _TOKENS_PER_ATTEMPT and (drafts or refusal):
                break
            temperature = _TEMPERATURES[min(repeats + bool(kept), len(_TEMPERATURES) - 1)]
            try:
                draft = self.edit(task, replace(prompt, temperature=temperature), tree, [RepairTarget(path)])
            except InvalidReply as error:
                refusal = str(error)
                self._drafts_cut_off += error.reason in ("cut-off", "no-answer")
                continue
            if path not in draft or _shape(task, draft, path) in self._failed:
                repeats += 1
                continue
            # The loop asks the user about a draft before it runs, and has the verdict on its own best.
            if task.contract.policy.settings.autonomy == "confirm" or draft == history.best.tree:
                return Proposal(draft, "redraft")
            if objection := task.review_run(len(history.attempts) + 1, history.best.tree, draft, ""):
                refusal = objection
                continue
            self.session.emit(Step("Checking the draft"))
            drafts.append(Candidate(draft, verdict := task.validate(draft)))
            if verdict.passed:
                break
            self._failed.add(_shape(task, draft, path))
            if verdict.failure == "timeout":  # another such wait would cost more than many drafts
                break
        if not drafts:
            if history.best.verdict.passed:  # without a refusal, it would count as a second draft that passes
                refusal = refusal or "It only repeats drafts that fail."
            return Proposal(history.best.tree, "redraft", refusal=refusal)
        return Proposal(max(reversed(drafts), key=lambda each: each.verdict.score).tree, "redraft")


def _build_prompt(task: Task, history: AttemptHistory, tree: Tree, path: str, plan: Mapping[str, str]) -> Prompt:
    """Return the first draft's prompt or, in turn, one that says what failed. The two solve different tasks."""
    used = history.attempts_used
    if not history.best.verdict.passed and (used % 2 == 1 if _has_advice(history) else used % 4 in (3, 0)):
        builder = PromptBuilder(task, tree, verdict=history.best.verdict, attempts=history.attempts)
        return builder.for_draft(path, plan, again=True)
    builder = PromptBuilder(task, tree, verdict=history.start.verdict)
    return builder.for_draft(path, plan, again=path not in tree, is_blind=True)


def _has_advice(history: AttemptHistory) -> bool:
    """Return whether the checks have said what to do, and not only what is wrong."""
    is_refused = any(attempt.verdict.violations for attempt in history.attempts[-1:])
    return is_refused or any(each.hint or each.is_unfinished_work for each in history.best.verdict.findings)


def _count_added_lines(task: Task, tree: Tree, path: str) -> int:
    given = {line.strip() for line in f"{task.contract.base.text(path)}\n\n{task.goal}".splitlines()}
    return sum(line.strip() not in given for line in tree.text(path).splitlines())


def _shape(task: Task, tree: Tree, path: str) -> Hashable:
    """Return a key that is equal for drafts that differ only in layout and comments."""
    return tuple(each.shape for each in task.language.outline_file(tree, path).statements) or tree.text(path)
