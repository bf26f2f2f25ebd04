"""Checks that hold for any language."""

import json
from collections import Counter
from collections.abc import Iterator

from pydantic import JsonValue

from selfcorrect.core.check_settings import RequestSettings
from selfcorrect.core.settings import Settings
from selfcorrect.validator.check import Check
from selfcorrect.validator.checks.commands import Custom, Static
from selfcorrect.validator.checks.freezing import frozen_by
from selfcorrect.validator.checks.launchers import Launchers
from selfcorrect.validator.checks.prompted import in_prompt
from selfcorrect.validator.checks.server import Server
from selfcorrect.validator.checks.suite import WHOLE_SUITE, CommandSuite
from selfcorrect.validator.checks.suppressions import evasions
from selfcorrect.validator.checks.tools import is_static
from selfcorrect.validator.parsers.exchanges import Exchange, Reply, Request
from selfcorrect.validator.toolchains.base import Origin, Toolchain

__all__ = ["WHOLE_SUITE", "advice", "command_suite", "configured", "evasions", "frozen_by", "in_prompt"]


def command_suite(settings: Settings, toolchain: Toolchain, origin: Origin) -> CommandSuite | None:
    command = settings.test_command
    return CommandSuite(command, settings.junit_path, toolchain, origin) if command else None


def configured(settings: Settings, toolchain: Toolchain) -> list[Check]:
    checks = list(_custom(settings, toolchain))
    if server := settings.server:
        tests = {f"server::request {number}": _exchange(each) for number, each in enumerate(server.requests, 1)}
        checks.append(Server(server.command, server.port, server.health, tests, "user-tests", Launchers(toolchain)))
    static = {"lint": settings.lint, "typecheck": settings.typecheck}
    return [*checks, *(Static(name, command) for name, command in static.items() if command)]


def advice(settings: Settings) -> str | None:
    """How the user could get more out of these settings."""
    suite = command_suite(settings, Toolchain(), lambda _: "user-tests")
    if suite is None or suite.has_report:
        return None
    return (
        "The test command leaves no report, so its exit 0 counts only as a clean run. "
        "To have its tests count, set `junit_path`, or put {junit} where the command takes the report's path."
    )


def _custom(settings: Settings, toolchain: Toolchain) -> Iterator[Check]:
    seen = Counter[str]()
    for check in settings.checks:
        name = check.name or " ".join(check.command.split())[:60]
        seen[name] += 1
        test = f"checks::{name}" if seen[name] == 1 else f"checks::{name} ({seen[name]})"
        only_reads = not check.is_example and is_static(check.command)
        yield Static(test, check.command) if only_reads else Custom(test, check, toolchain)


def _exchange(given: RequestSettings) -> Exchange:
    request = Request(given.method.upper(), given.path, given.headers, _text(given.body) or "")
    return Exchange(request, Reply(given.status, given.reply_headers, _text(given.reply)))


def _text(value: JsonValue) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
