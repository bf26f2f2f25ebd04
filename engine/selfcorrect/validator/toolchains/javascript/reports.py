"""What the runners leave behind: Jest's JSON, and the journal that the drivers write."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from selfcorrect.core.verdict import Outcome
from selfcorrect.validator.parsers.junit import UnreadableReport

_JEST_OUTCOMES: dict[str, Outcome] = {"passed": "passed", "failed": "failed"}


@dataclass(frozen=True)
class Reported:
    file: str
    titles: tuple[str, ...]
    """Empty for an error of the file as a whole."""
    outcome: Outcome
    text: str = ""


@dataclass
class Journal:
    results: list[Reported] = field(default_factory=list)
    planned: list[str] = field(default_factory=list)
    running: list[str] = field(default_factory=list)
    """Files that began and did not end."""
    exits: dict[str, str] = field(default_factory=dict)
    """Files that `process.exit` ended, with the stack of the call."""
    calls: list[tuple[str, list[str], dict[str, list[str]]]] = field(default_factory=list)
    """A test's file and titles, and the functions that it called in each file."""
    finished: int = 0
    """How many runners came to their end."""


def parse_jest(data: bytes) -> list[Reported]:
    """The output of `jest --json`. The totals in it leave out files that did not load, and are not read."""
    results = []
    try:
        for file in json.loads(data)["testResults"]:
            tests = [
                Reported(
                    file["name"],
                    (*test["ancestorTitles"], test["title"]),
                    _JEST_OUTCOMES.get(test["status"], "skipped"),
                    "\n".join(test.get("failureMessages") or ()),
                )
                for test in file["assertionResults"]
            ]
            results += tests
            if file["status"] == "failed" and all(test.outcome != "failed" for test in tests):
                results.append(Reported(file["name"], (), "error", file["message"]))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UnreadableReport(f"it is not Jest's JSON ({error})") from None
    return results


def parse_journal(data: bytes, locate: Callable[[str], str]) -> Journal:
    """`locate` turns a path or URL of the sandbox into a path of the project."""
    journal = Journal()
    for line in data.splitlines():
        match _entry(line):
            case ["case", str(file), list(titles), "passed" | "failed" | "skipped" as outcome, str(text)]:
                journal.results.append(Reported(locate(file), tuple(map(str, titles)), outcome, text))
            case ["broken", str(file), str(text)]:
                journal.results.append(Reported(locate(file), (), "error", text))
            case ["planned", str(file)]:
                journal.planned.append(locate(file))
            case ["begin", str(file)]:
                journal.running.append(locate(file))
            case ["end", str(file)] if locate(file) in journal.running:
                journal.running.remove(locate(file))
            case ["exit", str(file), str(stack)]:
                journal.exits[locate(file)] = stack
            case ["called", str(file), list(titles), dict(called)]:
                journal.calls.append((locate(file), titles, {locate(url): names for url, names in called.items()}))
            case ["finished"]:
                journal.finished += 1
    return journal


def _entry(line: bytes) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):  # the last line may have been cut short
        return None
