"""From the functions that each test called to the lines that they hold.

What the runners leave behind: Jest's JSON, and the journal that the drivers write.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import CaseOutcome
from selfcorrect.execution.check import Coverage
from selfcorrect.languages.javascript.outline import parse_outline
from selfcorrect.languages.javascript.test_discovery import TestIdGenerator
from selfcorrect.parsers.junit import UnreadableReportError

_JEST_OUTCOMES: dict[str, CaseOutcome] = {"passed": "passed", "failed": "failed"}


@dataclass(frozen=True)
class JavaScriptTestResult:
    file: str
    titles: tuple[str, ...]
    """Empty for an error of the file as a whole."""
    outcome: CaseOutcome
    text: str = ""


@dataclass
class ReporterLog:
    results: list[JavaScriptTestResult] = field(default_factory=list)
    planned: list[str] = field(default_factory=list)
    running: list[str] = field(default_factory=list)
    """Files that began and did not end."""
    exits: dict[str, str] = field(default_factory=dict)
    """Files that `process.exit` ended, with the stack of the call."""
    calls: list[tuple[str, list[str], dict[str, list[str]]]] = field(default_factory=list)
    """A test's file and titles, and the functions that it called in each file."""
    finished: int = 0
    """How many runners came to their end."""


def parse_jest_report(data: bytes) -> list[JavaScriptTestResult]:
    """The output of `jest --json`. The totals in it leave out files that did not load, and are not read."""
    results = []
    try:
        for file in json.loads(data)["testResults"]:
            tests = [
                JavaScriptTestResult(
                    file["name"],
                    (*test["ancestorTitles"], test["title"]),
                    _JEST_OUTCOMES.get(test["status"], "skipped"),
                    "\n".join(test.get("failureMessages") or ()),
                )
                for test in file["assertionResults"]
            ]
            results += tests
            if file["status"] == "failed" and all(test.outcome != "failed" for test in tests):
                results.append(JavaScriptTestResult(file["name"], (), "error", file["message"]))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UnreadableReportError(f"it is not Jest's JSON ({error})") from None
    return results


def parse_reporter_log(data: bytes, locate: Callable[[str], str]) -> ReporterLog:
    """`locate` turns a path or URL of the sandbox into a path of the project."""
    journal = ReporterLog()
    for line in data.splitlines():
        match _entry(line):
            case ["case", str(file), list(titles), "passed" | "failed" | "skipped" as outcome, str(text)]:
                journal.results.append(JavaScriptTestResult(locate(file), tuple(map(str, titles)), outcome, text))
            case ["broken", str(file), str(text)]:
                journal.results.append(JavaScriptTestResult(locate(file), (), "error", text))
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


def compute_coverage(journal: ReporterLog, tree: Tree) -> Coverage:
    @cache
    def functions(path: str) -> dict[str, list[int]]:
        lines: dict[str, list[int]] = {}
        for name, found in parse_outline(tree.text(path)).definitions().items():
            if found.kind == "function":
                # V8 calls a constructor by the name of its class.
                key = _last_word(name.removesuffix(".constructor"))
                lines.setdefault(key, []).extend(range(found.head + 1, found.end + 1))
        return lines

    def lines_of(path: str, names: list[str]) -> set[int]:
        return {line for name in names for line in functions(path).get(_last_word(str(name)), ())}

    ids = TestIdGenerator()
    return {
        ids.next(file, titles): {path: lines_of(path, names) for path, names in called.items() if path in tree}
        for file, titles, called in journal.calls
    }


def _last_word(name: str) -> str:
    return re.split(r"[. ]", name)[-1]
