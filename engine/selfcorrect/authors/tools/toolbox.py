"""Carries out a model's tool calls, reports each as an event, and journals those that use a sandbox."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from selfcorrect.authors.stepwise.prompts import redact_output
from selfcorrect.authors.stepwise.session import ModelSession
from selfcorrect.authors.tools import calls
from selfcorrect.authors.tools.calls import Call, ToolError, parse_call
from selfcorrect.authors.tools.commands import CommandSession, apply_changes
from selfcorrect.authors.tools.conversation import Conversation, ToolResult
from selfcorrect.authors.tools.files import FileTools
from selfcorrect.authors.tools.workspace import Workspace
from selfcorrect.core.events import Step, ToolCalled
from selfcorrect.core.redaction import redact
from selfcorrect.core.text import truncate
from selfcorrect.core.verdict import Verdict
from selfcorrect.llm import ToolCall
from selfcorrect_prompts import render
from selfcorrect_sandboxes import File

_MAX_CALLS_PER_REPLY = 30
_MIN_RESULT_BYTES = 1000
_LONG_RESULTS = ("list_files", "search", "read_file", "run_command", "run_checks")


@dataclass(frozen=True)
class CheckOutcome:
    """What the checks say about the model's tree. Only the loop's own verdict counts."""

    report: str
    passed: bool
    lacks_environment: bool
    """Whether a test got as far as something that the sandbox lacks, which no author may work around."""


@dataclass
class Toolbox:
    """The tools of one run."""

    session: ModelSession
    commands: CommandSession
    last_check: CheckOutcome | None = field(default=None, init=False)
    """The outcome of `run_checks`, if the last reply called it."""
    _was_recalled: bool = field(default=False, init=False)
    _has_lost_files: bool = field(default=False, init=False)

    def carry_out(
        self, requested: Sequence[ToolCall], tools: tuple[type[Call], ...], workspace: Workspace, chat: Conversation
    ) -> list[Call | None]:
        """Carry out the calls of one reply in order, and give `chat` their results.

        Returns:
            Each call with its arguments checked, or None if it failed.
        """
        long_results = sum(call.name in _LONG_RESULTS for call in requested)
        max_bytes = max(chat.max_result_bytes // max(long_results, 1), _MIN_RESULT_BYTES)
        files = FileTools(workspace, chat.seen, self.session.masks.mask, max_bytes)
        self.last_check = None
        done: list[Call | None] = []
        results: list[ToolResult] = []
        for raw in requested:
            self._was_recalled, call = False, None
            try:
                if len(done) >= _MAX_CALLS_PER_REPLY:
                    raise ToolError(f"A reply may make {_MAX_CALLS_PER_REPLY} calls. Make this one again.")
                call = parse_call(raw, tools)
                if isinstance(call, calls.Finish) and not all(done):
                    raise ToolError("Not submitted, because an earlier call of this reply failed.")
                result = self._dispatch(call, files)
            except ToolError as error:
                result = ToolResult(f"Error: {error}", succeeded=False)
            arguments = call.model_dump(exclude_defaults=True) if call else {"given": _as_text(raw.arguments)}
            texts = {name: _as_text(value) for name, value in arguments.items()}
            self.session.emit(ToolCalled(raw.name, texts, result.text, result.succeeded, self._was_recalled))
            done.append(call if result.succeeded else None)
            results.append(result)
        chat.answer(results)
        return done

    def check(self, workspace: Workspace) -> CheckOutcome:
        """Run the checks on the workspace's tree. This costs no attempt. Raise `ToolError` if they may not run."""
        if refusal := workspace.request_run():
            raise ToolError(refusal)

        def run_checks() -> dict[str, Any]:
            self.session.emit(Step("Running the checks"))
            verdict = workspace.task.validate(workspace.tree)
            lacks_environment = any(finding.kind == "environment" and finding.test for finding in verdict.findings)
            report = redact(describe_verdict(verdict, workspace))
            return asdict(CheckOutcome(report, verdict.passed, lacks_environment and not verdict.violations))

        return CheckOutcome(**self._journalled(f"checks {workspace.tree.digest}", run_checks))

    def _dispatch(self, call: Call, files: FileTools) -> ToolResult:
        match call:
            case calls.ListFiles():
                return files.list_files(call)
            case calls.Search():
                return files.search(call)
            case calls.ReadFile():
                return files.read_file(call)
            case calls.EditFile():
                return files.edit_file(call)
            case calls.WriteFile():
                return files.write_file(call)
            case calls.DeleteFile():
                return files.delete_file(call)
            case calls.RunCommand():
                return self._run_command(call.command, files.workspace, files.max_bytes)
            case calls.RunChecks():
                self.last_check = self.check(files.workspace)
                return ToolResult(truncate(self.last_check.report, files.max_bytes))
            case calls.GiveUp() if self.session.is_small and files.workspace.is_untouched:
                # It would give up at its first refused call.
                raise ToolError("You have not tried a change yet. The fault is in the code, so edit that.")
        # The author acts on the other two.
        return ToolResult("Submitted." if isinstance(call, calls.Finish) else "Stopped.")

    def _run_command(self, command: str, workspace: Workspace, max_bytes: int) -> ToolResult:
        if refusal := workspace.request_run(command):
            raise ToolError(refusal)
        digest = hashlib.sha256(ascii((command, workspace.tree.digest)).encode()).hexdigest()
        record = self._journalled(f"command {digest}", partial(self._execute, command, workspace, max_bytes))
        changes = {
            path: entry and File(entry["data"].encode(errors="surrogateescape"), entry["executable"], entry["link"])
            for path, entry in record["changes"]
        }
        if changes:
            # The store may be somebody else's, so what comes from it gets no more trust than a reply does.
            changed = apply_changes(workspace.tree, changes)
            workspace.tree = changed.with_paths_from(workspace.tree, workspace.find_refusals(changed).keys())
        self._has_lost_files = self._was_recalled
        return ToolResult(record["text"])

    def _execute(self, command: str, workspace: Workspace, max_bytes: int) -> dict[str, Any]:
        """Run a command, and return its result in the journal's form. Files are text there, so secrets get sealed."""
        self.session.emit(Step(f"Running {truncate(' '.join(command.split()), 100)}"))
        result = self.commands.run(command, workspace)
        lost = ["The run was resumed, so the scratch files of earlier commands are gone."] * self._has_lost_files
        headline = " ".join((result.headline, *result.notes, *lost))
        return {
            "text": f"{redact(headline)}\n{truncate(redact(result.output), max_bytes)}".strip(),
            "changes": [
                [path, file and {**asdict(file), "data": file.data.decode(errors="surrogateescape")}]
                for path, file in result.changes.items()
            ],
        }

    def _journalled(self, question: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Return the recorded answer if there is one, so that a replayed reply meets the results that it had."""
        record = self.session.journal.lookup(question)
        self._was_recalled = record is not None
        if record is None:
            record = compute()
            self.session.journal.record(question, record)
        return record


def describe_verdict(verdict: Verdict, workspace: Workspace) -> str:
    """Describe a verdict for the model. The first line sums it up."""
    verdict = replace(verdict, findings=tuple(redact_output(verdict.findings)))
    return render("tools_verdict", verdict=verdict, goal=workspace.task.goal, language=workspace.task.language.name)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
