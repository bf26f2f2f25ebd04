"""Parses what `cargo test --message-format=json` prints: JSON messages for the build, then each test program's text."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from selfcorrect.core.verdict import CaseOutcome

Message = Mapping[str, Any]

# Tests and their child processes write to the same stream, so these are not tied to the start of a line.
_HEADING = re.compile(r" {5}Running (?:unittests )?.*\((?P<program>[^()\n]+)\)$| {3}Doc-tests (?P<library>\S+)$", re.M)
_ANNOUNCEMENT = re.compile(r"^running (\d+) tests?$", re.M)
_SUMMARY = re.compile(r"test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored; (\d+) measured")
_RESULT = re.compile(
    r"test (?P<name>[^\n]+? \(line \d+\)|(?:\[\S+\] +)?\S+)(?: - (?:should panic|compile fail|compile))? +\.\.\. "
    r"(?P<word>ok|FAILED|ignored)?"
)
_FAILURE_LIST = re.compile(r"^failures:\n((?: {4}.+\n)+)\ntest result:", re.M)
_CAPTURED = re.compile(r"^---- (.+?)(?: stdout)? ----\n(.*?)(?=^---- .+? ----$|^failures:$|\Z)", re.M | re.S)
_PROGRAM_FAILED = re.compile(r"error: (?:doc)?test failed, to rerun pass")
_EXIT = re.compile(r"process didn't exit successfully: .*\((?:exit status: (\d+)|signal: \d+, (\w+).*)\)$", re.M)
_OUTCOMES: dict[str | None, CaseOutcome] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}


@dataclass(frozen=True)
class TestProgram:
    """The output of one test executable, or of one library's doctests."""

    root_file: str
    """The path, in the sandbox, of its crate's root."""
    is_doctests: bool
    text: str
    outcomes: dict[str, CaseOutcome] = field(default_factory=dict)
    """By the names that it printed."""
    is_finished: bool = False
    """Whether it reported on as many tests as it announced."""
    running: str | None = None
    """The test that had begun and not ended. It is known only if tests ran one at a time."""

    @property
    def has_started(self) -> bool:
        """Whether it announced its tests, as every program with the standard harness does."""
        return bool(_ANNOUNCEMENT.search(self.text))

    @property
    def has_failed(self) -> bool:
        """Whether cargo saw it exit with an error."""
        return bool(_PROGRAM_FAILED.search(self.text))

    @property
    def exit_description(self) -> str:
        """How it ended, as a phrase."""
        if not (match := _EXIT.search(self.text)):
            return f"exited with code {101 if self.has_failed else 0}"
        return f"exited with code {match[1]}" if match[1] else f"was killed by {match[2]}"

    @property
    def listed_tests(self) -> list[str]:
        """The names that it printed for `--list`, in the order in which they run."""
        return re.findall(r"^(.+): test$", self.text, re.M)

    def captured_output(self) -> dict[str, str]:
        """Return what each failed test printed."""
        return {name: text.strip() for name, text in _CAPTURED.findall(self.text)}


@dataclass(frozen=True)
class CargoOutput:
    """The output of one cargo command."""

    is_built: bool
    errors: tuple[Message, ...]
    """The `compiler-message` of each error."""
    build_text: str
    """What cargo printed during the build, besides JSON."""
    programs: tuple[TestProgram, ...]
    has_run_all: bool
    """Whether every test executable that was built was started."""
    script_options: Mapping[str, list[str]]
    """The `cfg` options that each build script set, by its source file."""


def parse_cargo_output(text: str) -> CargoOutput:
    """Parse the standard output and error of a cargo command, which were written to one stream."""
    end = re.search(r'^\{"reason":"build-finished","success":(\w+)\}\n', text, re.M)
    build, rest = (text[: end.start()], text[end.end() :]) if end else (text, "")
    is_built = bool(end and end[1] == "true")
    messages = list(_messages(build))
    errors = (each for each in messages if each["reason"] == "compiler-message")
    artifacts = [each for each in messages if each["reason"] == "compiler-artifact"]
    executables = {
        each["executable"].rpartition("/")[2]: each["target"]["src_path"]
        for each in artifacts
        if each.get("executable") and each["profile"]["test"]
    }
    # A registry may have a crate with the same name as one of the workspace's, so those come last.
    libraries = {
        each["target"]["name"].replace("-", "_"): each["target"]["src_path"]
        for each in sorted(artifacts, key=lambda each: "path+file:" in each["package_id"])
        if each["target"].get("doctest")
    }
    scripts = {
        each["package_id"]: each["target"]["src_path"]
        for each in artifacts
        if "custom-build" in each["target"].get("kind", ())
    }
    starts = []
    for heading in _HEADING.finditer(rest):  # a test that runs cargo prints headings too
        known = executables if heading["program"] else libraries
        name = heading["program"].rpartition("/")[2] if heading["program"] else heading["library"].replace("-", "_")
        if root_file := known.pop(name, None):
            starts.append((heading, root_file))
    ends = [*(heading.start() for heading, _ in starts[1:]), len(rest)]
    return CargoOutput(
        is_built=is_built,
        errors=tuple(each for each in errors if each["message"]["level"].startswith("error")),
        build_text=re.sub(r'(?m)^\{"reason":.*\n', "", build) + ("" if is_built else rest),
        programs=tuple(
            _parse_program(root_file, bool(heading["library"]), rest[heading.end() : stop])
            for (heading, root_file), stop in zip(starts, ends, strict=False)
        ),
        has_run_all=not executables,
        script_options={
            scripts[each["package_id"]]: each.get("cfgs", [])
            for each in messages
            if each["reason"] == "build-script-executed" and each["package_id"] in scripts
        },
    )


def _messages(text: str) -> Iterator[Message]:
    for line in text.split("\n"):
        if line.startswith(('{"reason":"compiler-', '{"reason":"build-script-executed"')):
            try:
                message = json.loads(line)
            except (ValueError, RecursionError):  # cut short by a limit, or printed by a macro
                continue
            if "target" in message or {"cfgs", "package_id"} <= message.keys():
                yield message


def _parse_program(root_file: str, is_doctests: bool, text: str) -> TestProgram:
    outcomes: dict[str, CaseOutcome] = {}
    position, is_finished, running = 0, False, None
    # Since the 2024 edition, doctests come in several batches.
    while announcement := _ANNOUNCEMENT.search(text, position):
        total = int(announcement[1])
        summaries = [
            each for each in _SUMMARY.finditer(text, announcement.end()) if sum(map(int, each.groups())) == total
        ]
        # A test may print the summary of a program that it started, before the real one.
        summary = (summaries[0] if is_doctests else summaries[-1]) if summaries else None
        batch = text[announcement.end() : summary.end() if summary else None]
        words = {each["name"]: each["word"] for each in _RESULT.finditer(batch.partition("\nfailures:\n")[0])}
        if not summary:
            outcomes |= {name: _OUTCOMES[word] for name, word in words.items() if word}
            is_finished, running = False, next((name for name in reversed(words) if not words[name]), None)
            break
        # Other output can come between a name and its result, so the final list decides what failed.
        lists = _FAILURE_LIST.findall(batch) if int(summary[2]) else []
        failed = [line.strip() for line in lists[-1].splitlines()] if lists else []
        passing = {name: word for name, word in words.items() if word != "FAILED" or not lists}
        results = {name: _OUTCOMES[word or "ok"] for name, word in passing.items()}
        results |= dict.fromkeys(failed, _OUTCOMES["FAILED"])
        outcomes |= results
        position, is_finished = summary.end(), len(results) >= total
        if not is_doctests or not is_finished:
            break
    return TestProgram(root_file, is_doctests, text, outcomes, is_finished, running)
