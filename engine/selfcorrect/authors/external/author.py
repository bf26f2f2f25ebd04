"""An agent as one more author. What it changed is read from the files, and never from its words."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from selfcorrect.authors.base import Task
from selfcorrect.authors.external.agent import AgentRequest, AgentTurn, DeniedCommand, ExternalAgent
from selfcorrect.authors.external.client import UnansweredQuestion
from selfcorrect.authors.localize import find_suspects
from selfcorrect.core.budget import Budget, RunHalted
from selfcorrect.core.events import Emit, Notice, Replied, Step
from selfcorrect.core.interaction import Journal
from selfcorrect.core.proposal import AttemptHistory, AuthorExhausted, Proposal
from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Violation
from selfcorrect.parsers.prompt import find_file_names
from selfcorrect.project.credentials import is_hidden_from_models
from selfcorrect.project.masking import SecretMasks
from selfcorrect_prompts import render

_MOST_FINDINGS = 8
_MOST_FILES = 5
_REPEATS = 3


@dataclass
class AgentAuthor:
    agent: ExternalAgent
    prompt_variables: Mapping[str, Any]
    """The goal's `kind`, `commands`, `wishes` and `allow`, for the prompt."""
    budget: Budget
    emit: Emit
    journal: Journal
    save_tree: Callable[[Tree, str], str]
    load_tree: Callable[[str], Tree]

    def plan(self, task: Task) -> tuple[str, ...]:
        return ()  # an agent makes its own

    def write_tests(self, task: Task, path: str, objection: str | None) -> None:
        return None  # it brings them with its change

    def propose(self, task: Task, history: AttemptHistory) -> Proposal | AuthorExhausted:
        recent = [each.proposal.tree.digest for each in history.attempts[history.restart_index :][-_REPEATS:]]
        if len(recent) == _REPEATS and len(set(recent)) == 1:
            return AuthorExhausted(f"The agent left the same files {_REPEATS} times in a row.")
        start = history.best.tree
        tree, trouble, error = self._turn(task, history)
        changed = tree.changes_from(start)
        if closed := next(filter(task.is_reserved, changed), None):
            return Proposal(
                start, "agent", refusal=f"{closed} may not be written: the project keeps that place to itself."
            )
        if not changed:
            told = f"It failed with {error}" if error else ""
            return Proposal(
                start, "agent", refusal=" ".join(filter(None, ("The agent changed no file.", trouble, told)))
            )
        if trouble:
            self.emit(Notice(f"{trouble} Its files are judged as it left them.", warning=True))
        return Proposal(tree, "agent")

    def _turn(self, task: Task, history: AttemptHistory) -> tuple[Tree, str, str]:
        start, name = history.best.tree, self.agent.profile.name
        key, step = f"agent {len(history.attempts) + 1} on {start.digest}", Step(f"{name} is at work")
        if recorded := self.journal.lookup(key):
            commit, trouble, error = (recorded.pop(part) for part in ("commit", "trouble", "error"))
            self.emit(step)
            self.emit(replace(Replied(**recorded), recalled=True))
            return self.load_tree(commit), trouble, error
        masks = SecretMasks(task.contract.base, task.goal)
        prompt, given = masks.mask(self._prompt(task, history)), masks.mask_files(start)
        turn = AgentTurn(given)
        files = self._files(task, history) if self.agent.profile.uses_placeholder("files") else []
        self.agent.wait_for_interval(self.budget, self.emit)
        self.emit(step)
        redactor, started = self.agent.redactor, time.monotonic()
        try:
            self.agent.run_turn(
                turn, AgentRequest(prompt, files, self.prompt_variables["commands"]), self.budget, self.emit
            )
        except DeniedCommand as command:
            reason = f"The agent was stopped for a command that is denied: {command}"
            self.agent.violation = Violation("denied-command", reason)
            raise RunHalted("rejected", "The agent broke a rule, so its change was thrown away.") from None
        except UnansweredQuestion as question:
            raise RunHalted("stuck", truncate(redactor.redact_text(str(question)), 400)) from None
        finally:
            reply = truncate(
                redactor.redact_text("\n".join(turn.transcript)), 50_000
            )  # again, for a key that spans lines
            self.budget.charge(0, None)
            self.emit(call := Replied("agent", name, prompt, reply, 0, 0, time.monotonic() - started, None))
        turn.tree = masks.unmask_files(turn.tree, given, start)
        facts = {"trouble": turn.problem, "error": turn.error}
        # An agent that could not even begin, say for want of a key, is tried again when the run is resumed.
        if turn.tree.digest != start.digest or not (turn.error or turn.problem):
            self.journal.record(
                key, {**asdict(call), **facts, "commit": self.save_tree(turn.tree, f"What {name} left")}
            )
        return turn.tree, facts["trouble"], facts["error"]

    def _prompt(self, task: Task, history: AttemptHistory) -> str:
        best, last = history.best, history.attempts[-1] if history.attempts else None
        is_kept = best.attempt == len(history.attempts)
        discarded = last.verdict if last and not is_kept and not last.proposal.refusal else None
        known = {(found.test, found.message) for found in best.verdict.code_findings}
        brought = (
            [each for each in discarded.code_findings if (each.test, each.message) not in known] if discarded else []
        )
        to_fix = [found for found in best.verdict.code_findings if found.kind != "no-tests" or found.is_unfinished_work]
        return render(
            "agent",
            **self.prompt_variables,
            goal=render("goal", goal=task.goal, hints=task.hints),
            language=task.language.name,
            needs_tests=task.contract.policy.awaits_tests and not task.contract.fail_to_pass,
            kept=best.tree.changes_from(task.contract.base)[:20],
            findings=to_fix[:_MOST_FINDINGS],
            violations=best.verdict.violations[:_MOST_FINDINGS] if best.attempt else (),
            refusal=last.proposal.refusal if last else None,
            discarded=discarded
            and {"violations": discarded.violations[:_MOST_FINDINGS], "findings": brought[:_MOST_FINDINGS]},
        )

    def _files(self, task: Task, history: AttemptHistory) -> list[str]:
        """For an agent that edits only what it is handed."""
        tree, allow = history.best.tree, self.prompt_variables["allow"]
        allowed = tree.matching(allow) if allow else tree
        open_ = {path for path in allowed if path not in task.contract.frozen_files and tree.is_text(path)}
        names = find_file_names(task.goal)
        named = [path for path in sorted(open_) if any(f"/{path}".endswith(f"/{name}") for name in names)]
        likely = named or [target.path for target in find_suspects(task, history.best)]
        paths = dict.fromkeys((*tree.changes_from(task.contract.base), *likely))
        return [path for path in paths if path in open_ and not is_hidden_from_models(path, tree[path].data)][
            :_MOST_FILES
        ]
