"""A web server: started, asked over the sandbox's own loopback, and stopped."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Literal

from pydantic import BaseModel, ValidationError

from selfcorrect.core.text import clip
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Evidence, Finding
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import Focus, Observation, explain_exit, relative
from selfcorrect.validator.checks.launchers import Launchers, by_name
from selfcorrect.validator.checks.replies import compare_reply
from selfcorrect.validator.checks.shell import absent_program, as_one_process, driven_job, not_installed
from selfcorrect.validator.parsers.exchanges import Exchange, Request
from selfcorrect_sandboxes import Execution

HEALTH = "server::health"

_COMPUTED_HEADERS = frozenset({"host", "content-length"})
_KEEP_SERVING = "Started as a program, it must listen on port {} and keep serving."


class _Entry(BaseModel):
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
class Server:
    command: str | None
    port: int | None
    health: str | None
    exchanges: Mapping[str, Exchange]
    origin: Evidence
    launchers: Launchers

    def run(self, tree: Tree, bench: Bench, focus: Focus) -> Observation:
        if focus.trace:
            return Observation()
        if not (command := self.command or self.launchers.main_line(tree)):
            if unwritten := [path for path in self.launchers.named if path not in tree]:
                return self._unstarted(Finding("import", f"{unwritten[0]} does not exist yet"))
            hint = "Name its file in the prompt, or set `command` under [server] in selfcorrect.toml."
            return self._unstarted(Finding("import", "no file was found that starts the server", hint=hint))
        launchers = self.launchers.resolve(tree, [command])
        script = by_name(command, tree, launchers)
        execution = bench.run(driven_job("serving", self._orders(bench), tree, script, launchers))
        run = _Run(self, execution, tree, bench)
        if not (entries := _entries(execution)):
            return self._unstarted(run.cut_short())
        start, *replies = entries
        if start.problem:
            return self._unstarted(run.failed_start(start))
        if not self.exchanges:
            return Observation((Case(HEALTH, "passed", "ran-only"),))
        results = {
            test: run.judge(exchange, reply)
            for (test, exchange), reply in zip(self.exchanges.items(), replies, strict=False)
        }
        left = [test for test in self.exchanges if test not in results]
        if left and (execution.exceeded or not any(results.values())):
            results[left.pop(0)] = run.cut_short()
        return Observation(
            tuple(Case(test, "failed" if found else "passed", self.origin) for test, found in results.items()),
            tuple(replace(found, test=test) for test, found in results.items() if found),
            unreached=tuple(Case(test, "error", self.origin) for test in left),
        )

    def _unstarted(self, finding: Finding) -> Observation:
        cases = [Case(test, "error", self.origin) for test in self.exchanges] or [Case(HEALTH, "failed", "ran-only")]
        return Observation(tuple(cases), (replace(finding, test=cases[0].id, call="starting the server"),))

    def _orders(self, bench: Bench) -> dict[str, object]:
        # A request of our own could disturb the examples, so with those it is enough that the port is open.
        health = self.health or (None if self.exchanges else "/")
        return {
            "port": self.port,
            "patience": _patience(bench),
            "health": health and asdict(Request("GET", health)),
            "unhealthy": 400 if self.health else 500,
            "requests": [_sendable(exchange.request) for exchange in self.exchanges.values()],
        }


@dataclass(frozen=True)
class _Run:
    server: Server
    execution: Execution
    tree: Tree
    bench: Bench

    def cut_short(self) -> Finding:
        if self.execution.exit_code == 0 and not self.execution.exceeded:
            return Finding("runtime", "the server exited before it had answered every request")
        return explain_exit(self.execution, self.tree, self.bench, lambda *_: None)

    def failed_start(self, entry: _Entry) -> Finding:
        port = self.server.port or "$PORT"
        if entry.problem == "taken":
            hint = "Stop it, or use a sandbox with a network of its own."
            return Finding("environment", f"another program already listens on port {entry.port}", hint=hint)
        if entry.exit_code == 0:
            return Finding("runtime", "it exited without serving", hint=_KEEP_SERVING.format(port))
        if entry.exit_code is not None:
            program = absent_program(self._as_execution(entry))
            return not_installed(program, None) if program and not self._is_own(program) else self._explain(entry)
        if entry.ports:
            return Finding("runtime", f"it listens on port {entry.ports[0]}, but must listen on port {port}")
        if entry.status or entry.body:
            answer = f"status {entry.status}" if entry.status else entry.body
            return self._raised(entry) or Finding("assertion", f"GET {self.server.health or '/'} got {answer}")
        waited = f"it did not answer on port {port} within {_patience(self.bench):g} s (half of --timeout)"
        return replace(self._explain(entry), kind="timeout", message=waited, hint=_KEEP_SERVING.format(port))

    def judge(self, exchange: Exchange, entry: _Entry) -> Finding | None:
        call = clip(str(exchange.request), 400)
        if entry.status:
            wrong = compare_reply(exchange, entry.status, entry.headers, entry.body)
            return wrong and replace(self._raised(entry) or wrong, call=call)
        if entry.problem == "silent":
            waited = f"no whole reply came within {_patience(self.bench):g} s (half of --timeout)"
            return replace(self._explain(entry), kind="timeout", message=waited, call=call)
        if entry.exit_code:
            return replace(self._explain(entry), call=call)
        return replace(self._raised(entry) or Finding("runtime", f"no reply came ({clip(entry.body, 200)})"), call=call)

    def _is_own(self, program: str) -> bool:
        return "/" in program or not any(map(self.server.launchers.toolchain.is_source, self.tree))

    def _raised(self, entry: _Entry) -> Finding | None:
        found = self.server.launchers.toolchain.parse_failure(relative(entry.log, self.execution), self.tree)
        return found if found and found.file else None

    def _explain(self, entry: _Entry) -> Finding:
        return explain_exit(
            self._as_execution(entry), self.tree, self.bench, self.server.launchers.toolchain.parse_failure
        )

    def _as_execution(self, entry: _Entry) -> Execution:
        return as_one_process(replace(self.execution, exit_code=entry.exit_code or 1, stdout="", stderr=entry.log))


def _patience(bench: Bench) -> float:
    """Well short of the job's deadline, so that the driver lives to say what it was waiting for."""
    return bench.timeout / 2


def _sendable(request: Request) -> dict[str, object]:
    headers = {name.title(): value for name, value in request.headers.items() if name.lower() not in _COMPUTED_HEADERS}
    if re.match(r"[{\[]", request.body):
        headers.setdefault("Content-Type", "application/json")
    return asdict(replace(request, headers=headers))


def _entries(execution: Execution) -> list[_Entry]:
    entries = []
    with suppress(ValidationError):  # the last line may have been cut short
        for line in execution.artifacts.get("server.jsonl", b"").splitlines():
            entries.append(_Entry.model_validate_json(line))
    return entries
