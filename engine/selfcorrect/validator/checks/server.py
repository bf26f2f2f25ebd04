"""A web server: started, asked over the sandbox's own loopback, and stopped.

Whether a server's reply is the one that an example shows.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Literal

from pydantic import BaseModel, ValidationError

from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Evidence, Finding
from selfcorrect.execution.check import CheckOptions, CheckResult, explain_exit, relativize_paths
from selfcorrect.execution.expected_output import mismatch_finding, normalize_whitespace, output_matches
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.shell import (
    build_shell_driver_job,
    decode_signal_exit,
    find_missing_program,
    missing_program_finding,
)
from selfcorrect.parsers.http_examples import ExampleRequest, HttpExample
from selfcorrect.validator.checks.launchers import LauncherResolver, use_launchers
from selfcorrect_sandboxes import Execution

# These come with a pasted reply, and say nothing of the program.
_IGNORED_HEADERS = frozenset({"date", "server", "content-length", "connection", "keep-alive", "transfer-encoding"})


def compare_response(exchange: HttpExample, status: int, headers: Mapping[str, str], body: str) -> Finding | None:
    """Names in `headers` are in lower case."""
    call, want = str(exchange.request)[:400], exchange.response
    # Where only a body is shown, it may well be that of a refusal.
    first_bad = 400 if want.body is None else 500
    if status != want.status if want.status else status >= first_bad:
        expected = f"status {want.status or ('200' if want.body is None else 'below 500')} {want.body or ''}"
        return mismatch_finding(call, expected.strip(), f"status {status} {normalize_whitespace(body)}".strip())
    if want.body is not None and not _same_body(want.body, body):
        return mismatch_finding(
            call,
            want.body,
            normalize_whitespace(body) if status < 300 else f"status {status} {normalize_whitespace(body)}".strip(),
        )
    for name, value in want.headers.items():
        got = headers.get(name.lower())
        if name.lower() not in _IGNORED_HEADERS and (got is None or not _same_header(name, value, got)):
            return mismatch_finding(
                call, f"the header {name}: {value}", "no such header" if got is None else f"{name}: {got}"
            )
    return None


def _same_header(name: str, want: str, got: str) -> bool:
    if name.lower() != "content-type":
        return output_matches(want, got)
    wanted, given = ({part.strip() for part in value.lower().split(";")} for value in (want, got))
    return wanted <= given


def _same_body(want: str, got: str) -> bool:
    try:
        return _same_json(json.loads(want), json.loads(got))
    except (ValueError, RecursionError):
        is_sketch = "..." in want and want.startswith(("{", "["))
        return output_matches("".join(want.split()), "".join(got.split())) if is_sketch else output_matches(want, got)


def _same_json(want: object, got: object) -> bool:
    match want, got:
        case "...", _:
            return True
        case dict(wanted), dict(given):
            return wanted.keys() == given.keys() and all(_same_json(wanted[key], given[key]) for key in wanted)
        case list(wanted), list(given):
            return len(wanted) == len(given) and all(map(_same_json, wanted, given))
    return want == got and isinstance(want, bool) == isinstance(got, bool)


HEALTH_TEST_ID = "server::health"

_COMPUTED_HEADERS = frozenset({"host", "content-length"})
_KEEP_SERVING = "Started as a program, it must listen on port {} and keep serving."


class _LogEntry(BaseModel):
    """A line of the driver's notes: the first is about the start, and each other about one request."""

    problem: Literal["taken", "unready", "silent", "broken"] | None = None
    status: int | None = None
    headers: dict[str, str] = {}
    body: str = ""
    port: int = 0
    ports: list[int] = []
    exit_code: int | None = None
    log: str = ""


@dataclass(frozen=True)
class ServerCheck:
    command: str | None
    port: int | None
    health: str | None
    examples: Mapping[str, HttpExample]
    origin: Evidence
    launchers: LauncherResolver

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        if check_options.trace:
            return CheckResult()
        if not (command := self.command or self.launchers.main_command(tree)):
            if unwritten := [path for path in self.launchers.named_files if path not in tree]:
                return self._unstarted(Finding("import", f"{unwritten[0]} does not exist yet"))
            hint = "Name its file in the prompt, or set `command` under [server] in selfcorrect.toml."
            return self._unstarted(Finding("import", "no file was found that starts the server", hint=hint))
        launchers = self.launchers.resolve(tree, [command])
        script = use_launchers(command, tree, launchers)
        execution = sandboxes.run(
            build_shell_driver_job("run_server", self._driver_args(sandboxes), tree, script, launchers)
        )
        run = _ServerOutput(self, execution, tree, sandboxes)
        if not (entries := _entries(execution)):
            return self._unstarted(run.cut_short())
        start, *replies = entries
        if start.problem:
            return self._unstarted(run.failed_start(start))
        if not self.examples:
            return CheckResult((Case(HEALTH_TEST_ID, "passed", "ran-only"),))
        results = {
            test: run.judge(exchange, reply)
            for (test, exchange), reply in zip(self.examples.items(), replies, strict=False)
        }
        left = [test for test in self.examples if test not in results]
        if left and (execution.exceeded or not any(results.values())):
            results[left.pop(0)] = run.cut_short()
        return CheckResult(
            tuple(Case(test, "failed" if found else "passed", self.origin) for test, found in results.items()),
            tuple(replace(found, test=test) for test, found in results.items() if found),
            not_run=tuple(Case(test, "error", self.origin) for test in left),
        )

    def _unstarted(self, finding: Finding) -> CheckResult:
        cases = [Case(test, "error", self.origin) for test in self.examples] or [
            Case(HEALTH_TEST_ID, "failed", "ran-only")
        ]
        return CheckResult(tuple(cases), (replace(finding, test=cases[0].id, call="starting the server"),))

    def _driver_args(self, sandboxes: SandboxManager) -> dict[str, object]:
        # A request of our own could disturb the examples, so with those it is enough that the port is open.
        health = self.health or (None if self.examples else "/")
        return {
            "port": self.port,
            "patience": _response_timeout(sandboxes),
            "health": health and asdict(ExampleRequest("GET", health)),
            "unhealthy": 400 if self.health else 500,
            "requests": [_sendable(exchange.request) for exchange in self.examples.values()],
        }


@dataclass(frozen=True)
class _ServerOutput:
    server: ServerCheck
    execution: Execution
    tree: Tree
    sandboxes: SandboxManager

    def cut_short(self) -> Finding:
        if self.execution.exit_code == 0 and not self.execution.exceeded:
            return Finding("runtime", "the server exited before it had answered every request")
        return explain_exit(self.execution, self.tree, self.sandboxes, lambda *_: None)

    def failed_start(self, entry: _LogEntry) -> Finding:
        port = self.server.port or "$PORT"
        if entry.problem == "taken":
            hint = "Stop it, or use a sandbox with a network of its own."
            return Finding("environment", f"another program already listens on port {entry.port}", hint=hint)
        if entry.exit_code == 0:
            return Finding("runtime", "it exited without serving", hint=_KEEP_SERVING.format(port))
        if entry.exit_code is not None:
            program = find_missing_program(self._as_execution(entry))
            return (
                missing_program_finding(program, None)
                if program and not self._is_own(program)
                else self._explain(entry)
            )
        if entry.ports:
            return Finding("runtime", f"it listens on port {entry.ports[0]}, but must listen on port {port}")
        if entry.status or entry.body:
            answer = f"status {entry.status}" if entry.status else entry.body
            return self._raised(entry) or Finding("assertion", f"GET {self.server.health or '/'} got {answer}")
        waited = f"it did not answer on port {port} within {_response_timeout(self.sandboxes):g} s (half of --timeout)"
        return replace(self._explain(entry), kind="timeout", message=waited, hint=_KEEP_SERVING.format(port))

    def judge(self, exchange: HttpExample, entry: _LogEntry) -> Finding | None:
        call = truncate(str(exchange.request), 400)
        if entry.status:
            wrong = compare_response(exchange, entry.status, entry.headers, entry.body)
            return wrong and replace(self._raised(entry) or wrong, call=call)
        if entry.problem == "silent":
            waited = f"no whole reply came within {_response_timeout(self.sandboxes):g} s (half of --timeout)"
            return replace(self._explain(entry), kind="timeout", message=waited, call=call)
        if entry.exit_code:
            return replace(self._explain(entry), call=call)
        return replace(
            self._raised(entry) or Finding("runtime", f"no reply came ({truncate(entry.body, 200)})"), call=call
        )

    def _is_own(self, program: str) -> bool:
        return "/" in program or not any(map(self.server.launchers.language.is_source, self.tree))

    def _raised(self, entry: _LogEntry) -> Finding | None:
        found = self.server.launchers.language.parse_failure(relativize_paths(entry.log, self.execution), self.tree)
        return found if found and found.file else None

    def _explain(self, entry: _LogEntry) -> Finding:
        return explain_exit(
            self._as_execution(entry), self.tree, self.sandboxes, self.server.launchers.language.parse_failure
        )

    def _as_execution(self, entry: _LogEntry) -> Execution:
        return decode_signal_exit(replace(self.execution, exit_code=entry.exit_code or 1, stdout="", stderr=entry.log))


def _response_timeout(sandboxes: SandboxManager) -> float:
    """Well short of the job's deadline, so that the driver lives to say what it was waiting for."""
    return sandboxes.timeout / 2


def _sendable(request: ExampleRequest) -> dict[str, object]:
    headers = {name.title(): value for name, value in request.headers.items() if name.lower() not in _COMPUTED_HEADERS}
    if re.match(r"[{\[]", request.body):
        headers.setdefault("Content-Type", "application/json")
    return asdict(replace(request, headers=headers))


def _entries(execution: Execution) -> list[_LogEntry]:
    entries = []
    with suppress(ValidationError):  # the last line may have been cut short
        for line in execution.artifacts.get("server.jsonl", b"").splitlines():
            entries.append(_LogEntry.model_validate_json(line))
    return entries
