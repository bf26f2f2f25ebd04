"""The checks that a prompt holds for any language: commands with their output, and requests with their replies."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from selfcorrect.core.check_settings import ServerSettings
from selfcorrect.core.settings import Settings
from selfcorrect.validator.check import Check
from selfcorrect.validator.checks.launchers import Launchers
from selfcorrect.validator.checks.server import Server
from selfcorrect.validator.checks.session import Session
from selfcorrect.validator.checks.shell import UTILITIES, programs
from selfcorrect.validator.checks.usage import is_instruction, steps_of, tool_name
from selfcorrect.validator.parsers.curl import is_curl, parse_curl
from selfcorrect.validator.parsers.exchanges import Exchange, Reply, parse_exchanges
from selfcorrect.validator.parsers.prompt import named_files
from selfcorrect.validator.parsers.transcripts import Shown, parse_transcripts
from selfcorrect.validator.toolchains.base import Toolchain

_ASKS_FOR_CLIENT = re.compile(r"\b(?:client|scraper|wrapper|parser|SDK)\b", re.I)
_ASKS_FOR_SERVER = re.compile(r"\b(?:server|service|serves?|listen)", re.I)
_STARTER = re.compile(
    r"(?:\w+=\S+ )*(?:(?:python[\d.]*|node|deno|bun|tsx|uvicorn|gunicorn|flask|ruby|php|go run) \S"
    r"|cargo run|npm (?:start|run (?:start|dev|serve))|\./\w)"
)
_BANNER = re.compile(r"listen|serving|running|start|localhost|127\.0\.0\.1|\bport\b", re.I)
_PORT = re.compile(r"(?:\bport[ =:`]{1,3}|localhost:|127\.0\.0\.1:)(\d{4,5})\b", re.I)
_INLINE_CODE = re.compile(r"`([^`\n]{1,200})`")


def in_prompt(goal: str, settings: Settings, toolchain: Toolchain) -> list[Check]:
    transcripts = parse_transcripts(goal)
    launchers = Launchers(toolchain, tuple(filter(toolchain.is_source, named_files(goal))))
    checks: list[Check] = []
    if exchanges := _exchanges(goal, transcripts):
        start = _start(transcripts)
        transcripts = [[shown for shown in block if shown is not start] for block in transcripts]
        given = settings.server or ServerSettings()
        command = given.command or (start.command.rstrip("& ") if start else _inline_start(goal))
        tests = {f"prompt::line {exchange.line}": exchange for exchange in exchanges}
        port = given.port or _port(goal, exchanges)
        checks.append(Server(command, port, given.health, tests, "prompt-examples", launchers))
    if steps := steps_of(transcripts, goal, own={PurePosixPath(path).stem for path in launchers.named}):
        checks.append(Session(tuple(steps), replace(launchers, tool=tool_name(steps))))
    return checks


def _exchanges(goal: str, transcripts: Sequence[Sequence[Shown]]) -> list[Exchange]:
    opening = goal.strip()[:300]
    client, server = _ASKS_FOR_CLIENT.search(opening), _ASKS_FOR_SERVER.search(opening)
    if client and not (server and server.start() < client.start()):
        return []  # they show the server that it is to talk to
    found = parse_exchanges(goal)
    for block in transcripts:
        curls = [shown for shown in block if is_curl(shown)]
        found += (each for shown in curls for each in parse_curl(shown)) if any(c.output for c in curls) else ()
    return sorted(found, key=lambda exchange: exchange.line) if any(each.reply != Reply() for each in found) else []


def _start(transcripts: Sequence[Sequence[Shown]]) -> Shown | None:
    """A command that is put in the background, or that shows nothing but a server's greeting."""
    commands = [shown for block in transcripts for shown in block if not is_instruction(shown.command)]
    quiet = [shown for shown in commands if not shown.output or _BANNER.search(shown.output)]
    likeliest_first = (
        *(shown for shown in commands if shown.command.endswith("&")),
        *(shown for shown in quiet if _STARTER.match(shown.command)),
        *(shown for shown in quiet if shown.output and not UTILITIES.issuperset(programs(shown.command))),
    )
    return next(iter(likeliest_first), None)


def _inline_start(goal: str) -> str | None:
    spans = (span.removeprefix("$ ") for span in _INLINE_CODE.findall(goal))
    return next((span for span in spans if _STARTER.match(span) and not is_instruction(span)), None)


def _port(goal: str, exchanges: Sequence[Exchange]) -> int | None:
    ports = (*(exchange.port for exchange in exchanges), *map(int, _PORT.findall(goal)))
    return next((port for port in ports if port and 1024 <= port <= 65535), None)
