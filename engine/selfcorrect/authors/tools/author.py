"""The author with tools: the model works on its own tree, step by step, until it submits that tree or gives up."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from selfcorrect.authors.base import Task
from selfcorrect.authors.localize import FaultRanking, rank_faults
from selfcorrect.authors.stepwise.diagnosis import parse_diagnosis
from selfcorrect.authors.stepwise.edit_scope import EditScope, ShownCode
from selfcorrect.authors.stepwise.edits import AppliedReply, apply_reply
from selfcorrect.authors.stepwise.excerpts import Excerpt
from selfcorrect.authors.stepwise.prompts import Prompt, PromptBuilder
from selfcorrect.authors.stepwise.reply_parser import InvalidReply, extract_prose, parse_blocks
from selfcorrect.authors.stepwise.session import ModelSession, PromptReply
from selfcorrect.authors.stepwise.strategy import stalled_attempts
from selfcorrect.authors.stepwise.test_review import ModelTestReviewer
from selfcorrect.authors.tools.calls import ALL_TOOLS, READING_TOOLS, Call, EditFile, Finish, GiveUp, ToolError
from selfcorrect.authors.tools.commands import CommandSession
from selfcorrect.authors.tools.conversation import Conversation
from selfcorrect.authors.tools.toolbox import Toolbox, describe_verdict
from selfcorrect.authors.tools.workspace import Workspace
from selfcorrect.core.budget import RunHalted
from selfcorrect.core.events import Diagnosed, Notice
from selfcorrect.core.proposal import (
    AttemptHistory,
    AuthorExhausted,
    Candidate,
    Diagnosis,
    Dispute,
    Move,
    Proposal,
    RepairTarget,
)
from selfcorrect.core.text import plural, truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Verdict, strip_parameters
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.llm import ModelReply, ModelRequest
from selfcorrect.validator.guards import find_guard_violations
from selfcorrect_prompts import render

_SUSPECTS = 3
_MAX_IDLE_STEPS = 4
"""Steps in a row that only repeat earlier calls, after which the model is stuck."""
_MAX_REPEATED_ATTEMPTS = 2
_MAX_STALLS_PER_MODEL = 2
_LOOKING_SHARE = 5
"""One question before the work, such as the plan, may take this fraction of the steps."""
_RETRY_TEMPERATURE = 0.8


@dataclass(frozen=True)
class _Stop:
    """Why the model cannot go on."""

    reason: str
    test: str = ""
    """The test that it says is wrong."""
    halt: RunHalted | None = None


class ToolAuthor:
    """An author that gives the model tools, which suits capable models. A plain reply with code is a proposal too."""

    def __init__(self, session: ModelSession, sandboxes: SandboxManager) -> None:
        self._session = session
        self._toolbox = Toolbox(session, CommandSession(sandboxes))
        self._host = sandboxes.host
        self._test_reviewer = ModelTestReviewer(session)
        self._chat = Conversation(session)
        self._steps = 0
        self._work: _Work | None = None
        """None before the first attempt, and when another model takes over."""
        self._stop: _Stop | None = None
        self._upheld_tests: set[str] = set()

    def look_and_answer(self, task: Task, prompt: Prompt) -> PromptReply:
        """Return the answer to a question that comes before the work. The model may read and run things first."""
        workspace, chat = Workspace(task, task.contract.base), self._chat
        chat.set_task(prompt, partial(self._render, "tools_note", task, reason="look"))
        for steps_left in reversed(range(max(task.contract.policy.settings.max_steps // _LOOKING_SHARE, 1))):
            if not steps_left:
                chat.tell(self._render("tools_note", task, reason="answer"))
            reply = self._ask(workspace, prompt.template, prompt.description, READING_TOOLS, prompt.temperature)
            if not reply.tool_calls:
                break
            self._toolbox.carry_out(reply.tool_calls, READING_TOOLS, workspace, chat)
        self._toolbox.commands.discard_project_files()
        return PromptReply(**vars(reply))

    def propose(self, task: Task, history: AttemptHistory) -> Proposal | Dispute | AuthorExhausted:
        """Let the model work until it has an attempt, disputes a model-written test, or gives up."""
        while True:
            if outcome := self._settle(task, history):
                return outcome
            try:
                work = self._begin_attempt(task, history)
                proposal = self._make_attempt(work, history)
            except RunHalted as halt:
                if halt.status != "budget" or not self._work or self._work.proposed_as:
                    raise
                proposal = self._stop_work(self._work, history, _Stop(str(halt), halt=halt))
            if proposal:
                return proposal

    def _settle(self, task: Task, history: AttemptHistory) -> Dispute | AuthorExhausted | None:
        """Act on the reason for which the model stopped, if it did. Return None if the work goes on."""
        stop, self._stop = self._stop, None
        if stop and stop.halt:
            raise stop.halt
        blamed = _find_model_test(stop.test, task, history) if stop else None
        if dispute := self._test_reviewer.review(task, history, blamed):
            return dispute
        if blamed and blamed not in self._upheld_tests:
            self._upheld_tests.add(blamed)
            self._chat.tell(self._render("tools_note", task, reason="upheld", test=blamed))
            return None
        settings = task.contract.policy.settings
        is_last_attempt = 0 < history.attempts_used == settings.max_attempts - 1
        if self._may_escalate(task) and (
            stop or is_last_attempt or len(stalled_attempts(history)) >= _MAX_STALLS_PER_MODEL
        ):
            self._session.emit(Notice(f"Handing over to {settings.escalate_model} (--escalate-model)."))
            self._session.is_escalated = True
            self._chat, self._work = Conversation(self._session), None
            return None
        return AuthorExhausted(stop.reason) if stop else None

    def _may_escalate(self, task: Task) -> bool:
        return bool(task.contract.policy.settings.escalate_model) and not self._session.is_escalated

    def _begin_attempt(self, task: Task, history: AttemptHistory) -> "_Work":
        """Tell the model where things stand, and return the work that it goes on with."""
        work, best = self._work, history.best
        last = history.attempts[work.proposed_as - 1] if work and work.proposed_as else None
        if work and not work.starts_over:
            changed = work.follow(task, history)
            variables = {
                "refusal": last and last.proposal.refusal,
                "verdict": describe_verdict(work.verdict, work.workspace),
                "changed": changed,
                "hints": task.hints,
                "diagnosis": self._analyze(task, Candidate(work.judged, work.verdict), None),
            }
            self._chat.tell(self._render("tools_feedback", task, **variables), is_verdict=True)
        else:
            # A plain reply that did not help is taken back, and the next prompt shows the code that it lacked.
            earlier, work = work, _Work(Workspace(task, best.tree), best.tree, best.verdict)
            has_failure = any(finding.kind != "no-tests" for finding in best.verdict.code_findings)
            ranking = rank_faults(task, best) if has_failure else FaultRanking()
            work.suspects = tuple(ranking.suspects[:_SUSPECTS])
            builder = PromptBuilder(task, best.tree, verdict=best.verdict, ranking=ranking, attempts=history.attempts)
            if earlier and (applied := earlier.last_plain_reply):
                builder = replace(builder, unseen=applied.unseen, objection=" ".join(applied.objections))
            work.repeats = earlier.repeats if earlier else 0
            was_discarded = last and last.proposal.tree.digest != best.tree.digest
            variables = {
                "discarded": describe_verdict(last.verdict, work.workspace) if last and was_discarded else "",
                "changed": best.tree.changes_from(task.contract.base),
                "diagnosis": self._analyze(task, best, ranking),
                "path": work.targets()[0].path,
            }
            self._chat.set_task(builder.for_briefing(), partial(self._render, "tools_task", task, **variables))
        work.workspace.attempt, work.proposed_as = len(history.attempts) + 1, 0
        self._work = work
        return work

    def _make_attempt(self, work: "_Work", history: AttemptHistory) -> Proposal | None:
        """Run steps until the model submits its tree or stops. Return None if it stops with nothing new."""
        workspace, task = work.workspace, work.workspace.task
        made_calls: set[str] = set()
        idle_steps, was_reminded = 0, False
        while idle_steps < _MAX_IDLE_STEPS:
            if self._may_escalate(task) and self._steps >= task.contract.policy.settings.max_steps / 2:
                return self._stop_work(work, history, _Stop("The model has used half of the steps."))
            work.starts_over = False
            # After a failed attempt, a small model that decodes greedily repeats what it was told, without end.
            is_retry = idle_steps or was_reminded or work.repeats or (self._session.is_small and history.attempts_used)
            temperature = _RETRY_TEMPERATURE if is_retry else 0
            reply = self._ask(workspace, "tools", "Working", ALL_TOOLS, temperature)
            state = [ascii((call.name, call.arguments, workspace.tree.digest)) for call in reply.tool_calls]
            done = self._toolbox.carry_out(reply.tool_calls, ALL_TOOLS, workspace, self._chat)
            if give_up := next((call for call in done if isinstance(call, GiveUp)), None):
                subject = f" on the test {give_up.test}" if give_up.test else ""
                reason = truncate(" ".join(f"The model gave up{subject}: {give_up.reason}".split()), 1000)
                return self._stop_work(work, history, _Stop(reason, give_up.test), has_given_up=True)

            finish = next((call for call in done if isinstance(call, Finish)), None)
            if finish or not done:
                try:
                    self._apply_plain_reply(reply, work, history)
                    return self._submit(work, history, finish.summary if finish else extract_prose(reply.text))
                except InvalidReply as error:
                    if was_reminded:
                        return self._submit(work, history, extract_prose(reply.text), refusal=str(error))
                    was_reminded = True
                    self._chat.tell(self._render("tools_note", task, reason=error.reason, error=str(error)))
                    continue

            # Where only failing checks ask for a change, an easy bug needs no second call to say that it is fixed.
            is_easy_fix = self._steps == 1 and not task.goal and all(isinstance(call, EditFile) for call in done)
            check = self._toolbox.last_check
            if is_easy_fix or (check and check.lacks_environment and work.has_changes):
                return self._submit(work, history, reply.text)
            idle_steps = idle_steps + 1 if made_calls.issuperset(state) else 0
            made_calls.update(state)
            if idle_steps > 1:
                self._chat.tell(self._render("tools_note", task, reason="repeating"))
        return self._stop_work(work, history, _Stop("The model keeps repeating the same tool calls."))

    def _ask(
        self, workspace: Workspace, purpose: str, description: str, tools: tuple[type[Call], ...], temperature: float
    ) -> ModelReply:
        """Take one step.

        Raises:
            RunHalted: The steps, or another budget, are used up.
        """
        task, tree = workspace.task, workspace.tree
        max_steps = task.contract.policy.settings.max_steps
        if self._steps >= max_steps:
            raise RunHalted("budget", f"The model has used its {plural(max_steps, 'step')} (--max-steps).")
        self._steps += 1
        if workspace.attempt and max_steps - self._steps == min(max_steps // 4, 5) > 0:
            self._chat.tell(self._render("tools_note", task, reason="steps", steps=max_steps - self._steps + 1))
        # A stored reply is of use for as long as the files that the model had seen are the same.
        known = Tree({path: tree[path] for path in self._chat.seen if path in tree})
        digest = hashlib.sha256(
            ascii((purpose, self._steps, self._session.is_escalated, task.goal, known.digest)).encode()
        ).hexdigest()
        system = self._render("tools_system", task, lacks_inputs=self._lacks_inputs(workspace))
        specs = [tool.spec() for tool in tools]
        request = ModelRequest(system, "", 0, temperature, tools=specs, requires_call=Finish in tools)
        return self._chat.ask(purpose, f"{description}, step {self._steps}", f"step {digest}", request)

    def _lacks_inputs(self, workspace: Workspace) -> bool:
        """Return whether the checks get something that commands do not."""
        host, settings = self._host, workspace.task.contract.policy.settings
        return bool(host.files or host.secrets or settings.network) or len(workspace.visible) < len(workspace.tree)

    def _apply_plain_reply(self, reply: ModelReply, work: "_Work", history: AttemptHistory) -> None:
        """Apply the code in a reply's text, if it has any.

        Raises:
            InvalidReply: There is nothing to submit, or the reply's code cannot be used.
        """
        workspace, task, tree = work.workspace, work.workspace.task, work.workspace.tree
        work.last_plain_reply = None
        is_summary = reply.text.strip() and not reply.cut_off
        if work.has_changes and (reply.tool_calls or is_summary) and not _has_new_code(reply.text, tree):
            return  # a closing summary often quotes parts of what the tools have written
        seen = self._chat.seen
        shown = ShownCode([_seen_excerpt(path, tree, set(seen[path])) for path in seen if path in tree])
        applied = apply_reply(reply, task, tree, work.targets(), work.verdict.findings, shown)
        edited = EditScope(task, tree, shown).restore_unseen_docstrings(applied.tree)
        work.starts_over = tree.digest == history.best.tree.digest
        work.last_plain_reply = applied
        for note in applied.notes:
            self._session.emit(Notice(note))
        refusals = workspace.find_refusals(edited)
        if refusals and work.starts_over:  # the reply is a whole attempt, so the validator reports a frozen file
            frozen = {each.path for each in find_guard_violations(edited, task.contract) if each.kind == "frozen-file"}
            refusals = {path: reason for path, reason in refusals.items() if path not in frozen}
        objections = [*refusals.values()]
        if objections or (applied.objections and edited.digest == tree.digest):
            raise InvalidReply("left-out", objections=objections or applied.objections)
        if edited.digest == tree.digest and not work.has_changes:
            raise InvalidReply("unchanged")
        if applied.objections and not work.starts_over:
            self._chat.tell(" ".join(applied.objections))
        self._chat.mark_seen(dict.fromkeys(edited.changes_from(tree), reply.text.split("\n")))
        workspace.tree = edited

    def _submit(
        self, work: "_Work", history: AttemptHistory, summary: str, *, refusal: str | None = None, doubt: str = ""
    ) -> Proposal:
        """Return the model's tree as an attempt. With a `refusal` and no changes, it is an attempt that failed."""
        task, tree = work.workspace.task, work.workspace.tree
        if work.has_changes and refusal:
            refusal, doubt = None, doubt or f"The model's last reply could not be used. {refusal}"
        changed = tree.changes_from(work.judged)
        diagnosis = None
        if cause := truncate(" ".join(summary.split()), 600):
            diagnosis = Diagnosis(cause, tuple(map(RepairTarget, changed)))
            self._session.emit(Diagnosed(cause, () if task.goal else tuple(changed)))
        work.repeats = work.repeats + 1 if refusal or history.has_tried(tree) else 0
        if work.repeats >= _MAX_REPEATED_ATTEMPTS and not self._stop:
            work.repeats, self._stop = 0, _Stop("The model keeps submitting nothing new.")
        work.proposed_as = len(history.attempts) + 1
        move = _choose_move(task, history)
        if refusal:
            return Proposal(history.best.tree, move, diagnosis, refusal)
        return Proposal(tree, move, diagnosis, doubts=(doubt,) if doubt else ())

    def _stop_work(
        self, work: "_Work", history: AttemptHistory, stop: _Stop, *, has_given_up: bool = False
    ) -> Proposal | None:
        """End the work. Changes that no attempt holds yet are submitted first, so that they can become the patch."""
        self._stop = stop
        if not work.has_changes:
            return None
        # The model has not said that it is done. That matters unless all that was asked is to make the checks pass.
        is_doubtful = has_given_up or bool(work.workspace.task.goal)
        if has_given_up:
            with suppress(ToolError):  # if the checks fail, they may yet pass once a wrong test is corrected
                is_doubtful = self._toolbox.check(work.workspace).passed
        doubt = f"The checks pass, but the work may be unfinished. {stop.reason}" if is_doubtful else ""
        return self._submit(work, history, stop.reason if has_given_up else "", doubt=doubt)

    def _analyze(self, task: Task, candidate: Candidate, ranking: FaultRanking | None) -> Diagnosis | None:
        """Ask for an analysis in a call of its own, if the settings want one. Otherwise the model makes its own."""
        settings, verdict = task.contract.policy.settings, candidate.verdict
        is_wanted = settings.analyze == "always" or (settings.analyze == "auto" and settings.analyzer_model)
        if not is_wanted or all(finding.kind == "no-tests" for finding in verdict.code_findings):
            return None
        ranking = ranking or rank_faults(task, candidate)
        if not (suspects := [each for each in ranking.suspects if each.path in candidate.tree][:_SUSPECTS]):
            return None
        builder = PromptBuilder(task, candidate.tree, verdict=verdict, ranking=ranking)
        diagnosis = parse_diagnosis(self._session.ask(builder.for_diagnosis(suspects, ())).text, suspects)
        self._session.emit(Diagnosed(diagnosis.cause, tuple(map(str, diagnosis.targets))))
        return diagnosis

    def _render(self, template: str, task: Task, **variables: object) -> str:
        common = {"goal": task.goal, "language": task.language.name, "rule": task.contract.test_edit_rule}
        path = self._work.targets()[0].path if self._work else ""
        return render(template, **{"small": self._session.is_small, "path": path, **common, **variables})


@dataclass
class _Work:
    """What one model carries from attempt to attempt."""

    workspace: Workspace
    judged: Tree
    """The last of its trees that the loop has judged."""
    verdict: Verdict
    """The verdict on `judged`."""
    suspects: tuple[RepairTarget, ...] = ()
    proposed_as: int = 0
    """The number of the attempt that it submitted last, until it has been told the verdict."""
    repeats: int = 0
    """The attempts in a row that held nothing new."""
    starts_over: bool = False
    """Whether that attempt was one plain reply, so that the next starts from the best tree."""
    last_plain_reply: AppliedReply | None = field(default=None, repr=False)

    @property
    def has_changes(self) -> bool:
        return self.workspace.tree.digest != self.judged.digest

    def follow(self, task: Task, history: AttemptHistory) -> list[str]:
        """Take over the verdict on the last attempt, and what the loop has changed since. Return the changed paths."""
        workspace, best, before = self.workspace, history.best, self.workspace.tree
        last = history.attempts[self.proposed_as - 1] if self.proposed_as else None
        if last and not last.proposal.refusal:
            outcome = best if best.attempt >= self.proposed_as else Candidate(last.proposal.tree, last.verdict)
            workspace.tree = workspace.approved = self.judged = outcome.tree
            self.verdict = outcome.verdict
        base = task.contract.base
        if revised := base.changes_from(workspace.task.contract.base):  # a model-written test was corrected
            workspace.tree, self.judged = (
                tree.with_paths_from(base, revised) for tree in (workspace.tree, self.judged)
            )
        if self.judged.digest == best.tree.digest:
            self.verdict = best.verdict
        workspace.task = task
        return workspace.tree.changes_from(before)

    def targets(self) -> list[RepairTarget]:
        """Return where code goes that a plain reply gives without a file name, the likeliest first."""
        task = self.workspace.task
        paths = [*task.contract.policy.planned_files, *self.workspace.tree.changes_from(task.contract.base)]
        return [*self.suspects, *map(RepairTarget, paths)] or [RepairTarget(task.language.default_file)]


def _choose_move(task: Task, history: AttemptHistory) -> Move:
    """Return `draft` for work on the request, which the loop keeps more readily, and else `repair`."""
    best, planned = history.best, task.contract.policy.planned_files
    is_green = all(finding.kind == "no-tests" for finding in best.verdict.findings) and not best.verdict.violations
    is_first = bool(planned) and not history.attempts_used
    return "draft" if is_first or is_green or any(path not in best.tree for path in planned) else "repair"


def _find_model_test(name: str, task: Task, history: AttemptHistory) -> str | None:
    """Return the id of the failing model-written test that `name` stands for, if there is one."""
    failing = (strip_parameters(finding.test or "") for finding in history.best.verdict.code_findings)
    name = strip_parameters(name.strip())
    return next((test for test in failing if name and test.endswith(name) and task.contract.is_revisable(test)), None)


def _has_new_code(text: str, tree: Tree) -> bool:
    """Return whether a block stands under a file's name, and has lines that the file lacks."""
    for block in parse_blocks(text):
        if block.path and block.language not in ("diff", "patch"):
            known = {"", "...", *map(str.strip, tree.text(block.path).split("\n"))}
            if not known.issuperset(map(str.strip, block.code.split("\n"))):
                return True
    return False


def _seen_excerpt(path: str, tree: Tree, seen: set[str]) -> Excerpt:
    lines = tree.text(path).split("\n")
    kept = [line for line in lines if line in seen or not line.strip()]
    return Excerpt(path, "\n".join(kept), "", whole=len(kept) == len(lines))
