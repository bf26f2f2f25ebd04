"""The check that starts a web server in the sandbox, sends it the example requests, and compares the responses."""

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

HEALTH_TEST_ID = "server::health"

# A pasted response has these headers, but they say nothing about the program.
_IGNORED_HEADERS = frozenset({"date", "server", "content-length", "connection", "keep-alive", "transfer-encoding"})
_COMPUTED_HEADERS = frozenset({"host", "content-length"})
_KEEP_SERVING = "Started as a program, it must listen on port {} and keep serving."


@dataclass(frozen=True)
class ServerCheck:
    """A check that starts a server and tests each example against it. Without examples, it tests only the start."""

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
                return self._start_failure_result(Finding("import", f"{unwritten[0]} does not exist yet"))
            hint = "Name its file in the prompt, or set `command` under [server] in selfcorrect.toml."
            return self._start_failure_result(Finding("import", "no file was found that starts the server", hint=hint))
        launchers = self.launchers.resolve(tree, [command])
        script = use_launchers(command, tree, launchers)
        execution = sandboxes.run(
            build_shell_driver_job("run_server", self._driver_args(sandboxes), tree, script, launchers)
        )
        output = _ServerOutput(self, execution, tree, sandboxes)
        if not (entries := _read_log(execution)):
            return self._start_failure_result(output.early_exit_finding())
        start, *replies = entries
        if start.problem:
            return self._start_failure_result(output.start_failure_finding(start))
        if not self.examples:
            return CheckResult((Case(HEALTH_TEST_ID, "passed", "ran-only"),))
        results = {
            test: output.check_response(example, reply)
            for (test, example), reply in zip(self.examples.items(), replies, strict=False)
        }
        unanswered = [test for test in self.examples if test not in results]
        if unanswered and (execution.exceeded or not any(results.values())):
            results[unanswered.pop(0)] = output.early_exit_finding()
        return CheckResult(
            tuple(Case(test, "failed" if finding else "passed", self.origin) for test, finding in results.items()),
            tuple(replace(finding, test=test) for test, finding in results.items() if finding),
            not_run=tuple(Case(test, "error", self.origin) for test in unanswered),
        )

    def _start_failure_result(self, finding: Finding) -> CheckResult:
        cases = [Case(test, "error", self.origin) for test in self.examples]
        if not cases:
            cases = [Case(HEALTH_TEST_ID, "failed", "ran-only")]
        return CheckResult(tuple(cases), (replace(finding, test=cases[0].id, call="starting the server"),))

    def _driver_args(self, sandboxes: SandboxManager) -> dict[str, object]:
        # A health request could change the state that the examples expect, so with examples an open port is enough.
        health = self.health or (None if self.examples else "/")
        return {
            "port": self.port,
            "timeout": _response_timeout(sandboxes),
            "health": health and asdict(ExampleRequest("GET", health)),
            "unhealthy": 400 if self.health else 500,
            "requests": [_driver_request(example.request) for example in self.examples.values()],
        }


class _LogEntry(BaseModel):
    """A line of the driver's log. The first line is about the start, and each later line about one request."""

    problem: Literal["taken", "unready", "silent", "broken"] | None = None
    status: int | None = None
    headers: dict[str, str] = {}
    body: str = ""
    port: int = 0
    ports: list[int] = []
    exit_code: int | None = None
    log: str = ""


@dataclass(frozen=True)
class _ServerOutput:
    """One execution of the server driver, to be turned into findings."""

    server: ServerCheck
    execution: Execution
    tree: Tree
    sandboxes: SandboxManager

    def early_exit_finding(self) -> Finding:
        if self.execution.exit_code == 0 and not self.execution.exceeded:
            return Finding("runtime", "the server exited before it had answered every request")
        return explain_exit(self.execution, self.tree, self.sandboxes, lambda *_: None)

    def start_failure_finding(self, entry: _LogEntry) -> Finding:
        port = self.server.port or "$PORT"
        if entry.problem == "taken":
            hint = "Stop it, or use a sandbox with a network of its own."
            return Finding("environment", f"another program already listens on port {entry.port}", hint=hint)
        if entry.exit_code == 0:
            return Finding("runtime", "it exited without serving", hint=_KEEP_SERVING.format(port))
        if entry.exit_code is not None:
            program = find_missing_program(self._as_execution(entry))
            if program and not self._is_project_program(program):
                return missing_program_finding(program, None)
            return self._explain(entry)
        if entry.ports:
            return Finding("runtime", f"it listens on port {entry.ports[0]}, but must listen on port {port}")
        if entry.status or entry.body:
            answer = f"status {entry.status}" if entry.status else entry.body
            return self._logged_exception(entry) or Finding(
                "assertion", f"GET {self.server.health or '/'} got {answer}"
            )
        waited = f"it did not answer on port {port} within {_response_timeout(self.sandboxes):g} s (half of --timeout)"
        return replace(self._explain(entry), kind="timeout", message=waited, hint=_KEEP_SERVING.format(port))

    def check_response(self, example: HttpExample, entry: _LogEntry) -> Finding | None:
        call = truncate(str(example.request), 400)
        if entry.status:
            mismatch = compare_response(example, entry.status, entry.headers, entry.body)
            return mismatch and replace(self._logged_exception(entry) or mismatch, call=call)
        if entry.problem == "silent":
            waited = f"no whole reply came within {_response_timeout(self.sandboxes):g} s (half of --timeout)"
            return replace(self._explain(entry), kind="timeout", message=waited, call=call)
        if entry.exit_code:
            return replace(self._explain(entry), call=call)
        finding = self._logged_exception(entry) or Finding("runtime", f"no reply came ({truncate(entry.body, 200)})")
        return replace(finding, call=call)

    def _is_project_program(self, program: str) -> bool:
        return "/" in program or not any(map(self.server.launchers.language.is_source, self.tree))

    def _logged_exception(self, entry: _LogEntry) -> Finding | None:
        finding = self.server.launchers.language.parse_failure(relativize_paths(entry.log, self.execution), self.tree)
        return finding if finding and finding.file else None

    def _explain(self, entry: _LogEntry) -> Finding:
        return explain_exit(
            self._as_execution(entry), self.tree, self.sandboxes, self.server.launchers.language.parse_failure
        )

    def _as_execution(self, entry: _LogEntry) -> Execution:
        return decode_signal_exit(replace(self.execution, exit_code=entry.exit_code or 1, stdout="", stderr=entry.log))


def compare_response(example: HttpExample, status: int, headers: Mapping[str, str], body: str) -> Finding | None:
    """Return a finding if a response differs from the example's. The names in `headers` must be in lower case."""
    call, expected = str(example.request)[:400], example.response
    status_and_body = f"status {status} {normalize_whitespace(body)}".strip()
    if expected.status:
        is_status_ok, wanted_status = status == expected.status, str(expected.status)
    elif expected.body is None:
        is_status_ok, wanted_status = status < 400, "200"
    else:  # a body without a status may be that of a 4xx response
        is_status_ok, wanted_status = status < 500, "below 500"
    if not is_status_ok:
        return mismatch_finding(call, f"status {wanted_status} {expected.body or ''}".strip(), status_and_body)
    if expected.body is not None and not _same_body(expected.body, body):
        return mismatch_finding(call, expected.body, normalize_whitespace(body) if status < 300 else status_and_body)
    for name, value in expected.headers.items():
        actual = headers.get(name.lower())
        if name.lower() not in _IGNORED_HEADERS and (actual is None or not _same_header(name, value, actual)):
            actual_header = "no such header" if actual is None else f"{name}: {actual}"
            return mismatch_finding(call, f"the header {name}: {value}", actual_header)
    return None


def _same_header(name: str, expected: str, actual: str) -> bool:
    if name.lower() != "content-type":
        return output_matches(expected, actual)
    expected_parts, actual_parts = ({part.strip() for part in value.lower().split(";")} for value in (expected, actual))
    return expected_parts <= actual_parts


def _same_body(expected: str, actual: str) -> bool:
    try:
        return _same_json(json.loads(expected), json.loads(actual))
    except (ValueError, RecursionError):
        is_abbreviated = "..." in expected and expected.startswith(("{", "["))
        return (
            output_matches("".join(expected.split()), "".join(actual.split()))
            if is_abbreviated
            else output_matches(expected, actual)
        )


def _same_json(expected: object, actual: object) -> bool:
    if expected == "...":
        return True
    if isinstance(expected, dict) and isinstance(actual, dict):
        return expected.keys() == actual.keys() and all(_same_json(expected[key], actual[key]) for key in expected)
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(_same_json, expected, actual))
    return expected == actual and isinstance(expected, bool) == isinstance(actual, bool)


def _response_timeout(sandboxes: SandboxManager) -> float:
    """Return how long to wait for the server. It is half the job's limit, so the driver has time to report."""
    return sandboxes.timeout / 2


def _driver_request(request: ExampleRequest) -> dict[str, object]:
    headers = {name.title(): value for name, value in request.headers.items() if name.lower() not in _COMPUTED_HEADERS}
    if re.match(r"[{\[]", request.body):
        headers.setdefault("Content-Type", "application/json")
    return asdict(replace(request, headers=headers))


def _read_log(execution: Execution) -> list[_LogEntry]:
    entries = []
    with suppress(ValidationError):  # the last line may have been cut short
        for line in execution.artifacts.get("server.jsonl", b"").splitlines():
            entries.append(_LogEntry.model_validate_json(line))
    return entries
