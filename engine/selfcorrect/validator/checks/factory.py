"""Checks that hold for any language.

The checks that a prompt holds for any language: commands with their output, and requests with their replies.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from pydantic import JsonValue

from selfcorrect.config.schema import RequestSettings, ServerSettings, Settings
from selfcorrect.execution.check import Check
from selfcorrect.execution.shell import SHELL_UTILITIES, program_names
from selfcorrect.languages.base import EvidenceLookup, Language
from selfcorrect.parsers.http_examples import (
    ExampleRequest,
    ExpectedResponse,
    HttpExample,
    is_curl_example,
    parse_curl_example,
    parse_http_examples,
)
from selfcorrect.parsers.prompt import find_file_names
from selfcorrect.parsers.shell_examples import ShellExample, parse_shell_examples
from selfcorrect.validator.checks.command_suite import CommandSuiteCheck
from selfcorrect.validator.checks.commands import CommandCheck, StaticCheck
from selfcorrect.validator.checks.known_tools import is_static_command
from selfcorrect.validator.checks.launchers import LauncherResolver
from selfcorrect.validator.checks.server import ServerCheck
from selfcorrect.validator.checks.shell_examples import (
    ShellExamplesCheck,
    find_tool_name,
    is_reader_instruction,
    plan_shell_steps,
)

_ASKS_FOR_CLIENT = re.compile(r"\b(?:client|scraper|wrapper|parser|SDK)\b", re.I)
_ASKS_FOR_SERVER = re.compile(r"\b(?:server|service|serves?|listen)", re.I)
_STARTER = re.compile(
    r"(?:\w+=\S+ )*(?:(?:python[\d.]*|node|deno|bun|tsx|uvicorn|gunicorn|flask|ruby|php|go run) \S"
    r"|cargo run|npm (?:start|run (?:start|dev|serve))|\./\w)"
)
_BANNER = re.compile(r"listen|serving|running|start|localhost|127\.0\.0\.1|\bport\b", re.I)
_PORT = re.compile(r"(?:\bport[ =:`]{1,3}|localhost:|127\.0\.0\.1:)(\d{4,5})\b", re.I)
_INLINE_CODE = re.compile(r"`([^`\n]{1,200})`")


def build_prompt_checks(goal: str, settings: Settings, language: Language) -> list[Check]:
    transcripts = parse_shell_examples(goal)
    launchers = LauncherResolver(language, tuple(filter(language.is_source, find_file_names(goal))))
    checks: list[Check] = []
    if exchanges := _prompt_http_examples(goal, transcripts):
        start = _server_start_example(transcripts)
        transcripts = [[shown for shown in block if shown is not start] for block in transcripts]
        given = settings.server or ServerSettings()
        command = given.command or (start.command.rstrip("& ") if start else _inline_start_command(goal))
        tests = {f"prompt::line {exchange.line}": exchange for exchange in exchanges}
        port = given.port or _port(goal, exchanges)
        checks.append(ServerCheck(command, port, given.health, tests, "prompt-examples", launchers))
    if steps := plan_shell_steps(transcripts, goal, own={PurePosixPath(path).stem for path in launchers.named_files}):
        checks.append(ShellExamplesCheck(tuple(steps), replace(launchers, tool=find_tool_name(steps))))
    return checks


def _prompt_http_examples(goal: str, transcripts: Sequence[Sequence[ShellExample]]) -> list[HttpExample]:
    opening = goal.strip()[:300]
    client, server = _ASKS_FOR_CLIENT.search(opening), _ASKS_FOR_SERVER.search(opening)
    if client and not (server and server.start() < client.start()):
        return []  # they show the server that it is to talk to
    found = parse_http_examples(goal)
    for block in transcripts:
        curls = [shown for shown in block if is_curl_example(shown)]
        found += (each for shown in curls for each in parse_curl_example(shown)) if any(c.output for c in curls) else ()
    return (
        sorted(found, key=lambda exchange: exchange.line)
        if any(each.response != ExpectedResponse() for each in found)
        else []
    )


def _server_start_example(transcripts: Sequence[Sequence[ShellExample]]) -> ShellExample | None:
    """A command that is put in the background, or that shows nothing but a server's greeting."""
    commands = [shown for block in transcripts for shown in block if not is_reader_instruction(shown.command)]
    quiet = [shown for shown in commands if not shown.output or _BANNER.search(shown.output)]
    likeliest_first = (
        *(shown for shown in commands if shown.command.endswith("&")),
        *(shown for shown in quiet if _STARTER.match(shown.command)),
        *(shown for shown in quiet if shown.output and not SHELL_UTILITIES.issuperset(program_names(shown.command))),
    )
    return next(iter(likeliest_first), None)


def _inline_start_command(goal: str) -> str | None:
    spans = (span.removeprefix("$ ") for span in _INLINE_CODE.findall(goal))
    return next((span for span in spans if _STARTER.match(span) and not is_reader_instruction(span)), None)


def _port(goal: str, exchanges: Sequence[HttpExample]) -> int | None:
    ports = (*(exchange.port for exchange in exchanges), *map(int, _PORT.findall(goal)))
    return next((port for port in ports if port and 1024 <= port <= 65535), None)


__all__ = ["build_command_suite", "build_configured_checks", "build_prompt_checks", "missing_report_advice"]


def build_command_suite(settings: Settings, language: Language, origin: EvidenceLookup) -> CommandSuiteCheck | None:
    command = settings.test_command
    return CommandSuiteCheck(command, settings.junit_path, language, origin) if command else None


def build_configured_checks(settings: Settings, language: Language) -> list[Check]:
    checks = list(_command_checks(settings, language))
    if server := settings.server:
        tests = {
            f"server::request {number}": _configured_http_example(each)
            for number, each in enumerate(server.requests, 1)
        }
        checks.append(
            ServerCheck(server.command, server.port, server.health, tests, "user-tests", LauncherResolver(language))
        )
    static = {"lint": settings.lint, "typecheck": settings.typecheck}
    return [*checks, *(StaticCheck(name, command) for name, command in static.items() if command)]


def missing_report_advice(settings: Settings) -> str | None:
    """How the user could get more out of these settings."""
    suite = build_command_suite(settings, Language(), lambda _: "user-tests")
    if suite is None or suite.has_report:
        return None
    return (
        "The test command leaves no report, so its exit 0 counts only as a clean run. "
        "To have its tests count, set `junit_path`, or put {junit} where the command takes the report's path."
    )


def _command_checks(settings: Settings, language: Language) -> Iterator[Check]:
    seen = Counter[str]()
    for check in settings.checks:
        name = check.name or " ".join(check.command.split())[:60]
        seen[name] += 1
        test = f"checks::{name}" if seen[name] == 1 else f"checks::{name} ({seen[name]})"
        only_reads = not check.is_example and is_static_command(check.command)
        yield StaticCheck(test, check.command) if only_reads else CommandCheck(test, check, language)


def _configured_http_example(given: RequestSettings) -> HttpExample:
    request = ExampleRequest(given.method.upper(), given.path, given.headers, _text(given.body) or "")
    return HttpExample(request, ExpectedResponse(given.status, given.reply_headers, _text(given.reply)))


def _text(value: JsonValue) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
