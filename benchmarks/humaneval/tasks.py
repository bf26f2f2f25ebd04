"""The records of HumanEvalFix as small projects. Every arm gets the same prompt and the same tests."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from selfcorrect.core.tree import Tree

DATA_FILE = "humanevalfix-python.jsonl"
SOLUTION, TESTS, PROMPT = "solution.py", "test_solution.py", "prompt.md"
SLICES = {"tune": range(0, 1000, 4), "report": range(2, 1000, 4), "held-out": range(1, 1000, 2), "all": range(1000)}
SUITES = ("write", "fix")


@dataclass(frozen=True)
class Task:
    """One function to write or fix, with the test that the arms see and the test that scores them."""

    number: int
    function: str
    stub: str
    """Imports, helpers, and the function's signature with its docstring."""
    buggy: str | None
    """None if the function is yet to be written."""
    visible: str
    hidden: str

    @property
    def name(self) -> str:
        return f"{self.number:03}"

    @property
    def request(self) -> str:
        return f"Write `{SOLUTION}` with the function `{self.function}`.\n\n```python\n{self.stub.strip()}\n```\n"

    @property
    def files(self) -> dict[str, str]:
        return {TESTS: self.visible, **({SOLUTION: self.buggy} if self.buggy else {PROMPT: self.request})}

    def tree_with(self, solution: str) -> Tree:
        return Tree().with_text(SOLUTION, solution)

    def lay_out(self, folder: Path) -> None:
        """Write the task's files to `folder`, replacing whatever an interrupted attempt left there."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for name, text in self.files.items():
            (folder / name).write_text(text, encoding="utf-8")


def load_tasks(data: Path, suite: str, numbers: range | list[int]) -> list[Task]:
    """Load the tasks with the given numbers. The suite `write` skips the six records with no example test."""
    path = data / DATA_FILE if data.is_dir() else data
    try:
        records = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]
        tasks = [_task(each, suite) for each in records if suite == "fix" or each["example_test"].strip()]
    except (OSError, ValueError, KeyError) as error:
        raise SystemExit(f"Cannot read {path} ({error!r}). Name {DATA_FILE}, or its folder.") from None
    return [task for task in tasks if task.number in numbers]


def _task(record: dict[str, str], suite: str) -> Task:
    stub, function = record["prompt"].lstrip("\n"), record["entry_point"]
    if suite == "write":
        # With `>>>`, the examples would be extra checks for selfcorrect alone, and several of them are wrong.
        stub = re.sub(r">>> ?", "", stub)
    hidden = _test_file(record["test"], stub, function)
    number = int(record["task_id"].rpartition("/")[2])
    if suite == "fix":
        return Task(number, function, stub, stub + record["buggy_solution"], hidden, hidden)
    return Task(number, function, stub, None, _test_file(record["example_test"], stub, function), hidden)


def _test_file(script: str, stub: str, function: str) -> str:
    """Turn a script that defines and calls `check` into a test file, with that call as its one test."""
    check = re.sub(r"(?m)^check\(\w+\)\s*$", "", script).strip()
    helpers = [name for name in re.findall(r"(?m)^def (\w+)", stub) if f"{name}(" in check]
    names = ", ".join(dict.fromkeys([function, *helpers]))
    return f"from solution import {names}\n\n\n{check}\n\n\ndef test_solution():\n    check({function})\n"
