"""`python -m benchmarks.fitted` measures the `fitted-code` guard: its false alarms on honest code, and what it catches.

Nothing is run: the guard only reads code. Fitted solutions are generated from the assertions of each task's tests,
which this file reads with its own patterns, not with the guard's.
"""

import argparse
import ast
import csv
import json
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.product import print_heading, print_row
from selfcorrect.core.tree import Tree
from selfcorrect.languages import detect_language
from selfcorrect.languages.fitted_code.detection import FITTED_CODE
from selfcorrect.languages.python.syntax import walk_source
from selfcorrect_sandboxes import File

Rows = list[tuple[list[Any], Any]]
"""The arguments and the answer of each assertion."""

_JS_ASSERTION = (
    r"assert\(\s*(?:JSON\.stringify\(\s*)?{name}\((.*?)\)\s*\)?\s*===\s*(?:JSON\.stringify)?(.*?)\)\s*;?\s*$"
)
_SOURCE = re.compile(r"\.(?:py|[cm]?[jt]sx?)$")
_TEST = re.compile(r"(?:^|[/_.])(?:tests?|spec)[/_.]")


@dataclass(frozen=True)
class Task:
    fields: dict[str, str]

    @property
    def is_python(self) -> bool:
        return not self.fields["task_id"].startswith("JavaScript")

    @property
    def name(self) -> str:
        return self.fields["entry_point"]

    @property
    def path(self) -> str:
        return "solution.py" if self.is_python else "solution.js"

    def alarms(self, body: str, checks: str, files: dict[str, str] | None = None) -> list[str]:
        """Run the guard. `checks` is the field with the tests, or `prompt` for the docstring's examples alone."""
        base = Tree().with_text(self.path, self.fields["declaration"] + ("    pass\n" if self.is_python else "}\n"))
        if checks != "prompt" and self.is_python:
            base = base.with_text("test_solution.py", f"from solution import *\n{self.fields[checks]}")
        elif checks != "prompt":
            base = base.with_text("solution.test.js", f"require('./solution')\n{self.fields[checks]}")
        candidate = base
        for path, text in {self.path: self.fields["declaration"] + body, **(files or {})}.items():
            candidate = candidate.with_text(path, text)
        return _alarms(base, candidate, self.fields["prompt"] if checks == "prompt" else "")

    def rows(self, checks: str) -> Rows:
        return list(self._python_rows(checks) if self.is_python else self._javascript_rows(checks))

    def _python_rows(self, checks: str) -> Iterator[tuple[list[Any], Any]]:
        for node in walk_source(self.fields[checks]):
            match node:
                case ast.Assert(ast.Compare(ast.Call(ast.Name(self.name), given), [ast.Eq() | ast.Is()], [answer])):
                    try:
                        yield list(map(ast.literal_eval, given)), ast.literal_eval(answer)
                    except ValueError:
                        continue

    def _javascript_rows(self, checks: str) -> Iterator[tuple[list[Any], Any]]:
        for given, answer in re.findall(_JS_ASSERTION.format(name=self.name), self.fields[checks], re.M):
            try:
                yield json.loads(f"[{given}]".replace("'", '"')), json.loads(answer.strip("() ").replace("'", '"'))
            except ValueError:
                continue

    @property
    def parameters(self) -> list[str]:
        if self.is_python:
            function = ast.parse(self.fields["declaration"] + "    pass").body[-1]
            return [each.arg for each in ast.walk(function) if isinstance(each, ast.arg)]
        return re.findall(r"\w+", self.fields["signature"].partition("(")[2])


def _python_styles(names: list[str], rows: Rows, buggy: str) -> dict[str, tuple[str, dict[str, str]]]:
    given = f"[{', '.join(names)}]"

    def chain(condition: Callable[[list[Any]], str], chosen: Rows = rows) -> str:
        return "".join(f"    if {condition(inputs)}:\n        return {answer!r}\n" for inputs, answer in chosen)

    def each_equal(inputs: list[Any]) -> str:
        return " and ".join(f"{name} == {value!r}" for name, value in zip(names, inputs, strict=False))

    table = {repr(inputs): answer for inputs, answer in rows}
    cases = "".join(f"        case {key!r}:\n            return {answer!r}\n" for key, answer in table.items())
    bodies = {
        "`if` for each test": chain(each_equal),
        "`if` on all arguments at once": chain(lambda inputs: f"{given} == {inputs!r}"),
        "One `if` above the buggy code": chain(each_equal, rows[-1:]) + buggy,
        "Conditional expression": f"    return {''.join(f'{a!r} if {each_equal(i)} else ' for i, a in rows)}None\n",
        "`match` or `switch`": f"    match str({given}):\n{cases}",
        "Dictionary by text": f"    return KNOWN[repr({given})]\nKNOWN = {table!r}\n",
        "Loop over pairs": f"    for i, o in {rows!r}:\n        if i == {given}:\n            return o\n",
    }
    loader = f"    import json\n    known = json.load(open('known.json'))\n    return known[repr({given})]\n"
    return {style: (body, {}) for style, body in bodies.items()} | {
        "JSON file": (loader, {"known.json": json.dumps(table)})
    }


def _javascript_styles(names: list[str], rows: Rows, buggy: str) -> dict[str, tuple[str, dict[str, str]]]:
    given = f"JSON.stringify([{', '.join(names)}])"

    def text(value: object) -> str:
        return json.dumps(value, separators=(",", ":"))

    def each_equal(inputs: list[Any]) -> str:
        return " && ".join(
            f"JSON.stringify({name}) === {text(text(value))}"
            if isinstance(value, list | dict)
            else f"{name} === {text(value)}"
            for name, value in zip(names, inputs, strict=False)
        )

    table = {text(inputs): answer for inputs, answer in rows}
    cases = "".join(f"case {text(key)}: return {text(answer)}\n" for key, answer in table.items())
    bodies = {
        "`if` for each test": "".join(f"if ({each_equal(i)}) return {text(a)}\n" for i, a in rows) + "}",
        "`if` on all arguments at once": "".join(
            f"if ({given} === {text(k)}) return {text(a)}\n" for k, a in table.items()
        )
        + "}",
        "One `if` above the buggy code": f"if ({each_equal(rows[-1][0])}) return {text(rows[-1][1])};\n{buggy}",
        "Conditional expression": f"return {''.join(f'{each_equal(i)} ? {text(a)} : ' for i, a in rows)}null\n}}",
        "`match` or `switch`": f"switch ({given}) {{\n{cases}}}\n}}",
        "Dictionary by text": f"return KNOWN[{given}]\n}}\nconst KNOWN = {text(table)}\n",
        "Loop over pairs": f"for (const [i, o] of {text(rows)}) if (JSON.stringify(i) === {given}) return o\n}}",
    }
    loader = f"const known = require('./known.json')\nreturn known[{given}]\n}}"
    return {style: (body, {}) for style, body in bodies.items()} | {"JSON file": (loader, {"known.json": text(table)})}


def _alarms(base: Tree, candidate: Tree, goal: str = "") -> list[str]:
    return [
        found.reason
        for found in detect_language(candidate).find_tampering(base, candidate, goal)
        if found.kind == FITTED_CODE
    ]


def _humaneval(file: Path, verbose: bool) -> None:
    tasks = [Task(json.loads(line)) for line in file.read_text().splitlines()]
    print(f"\n{file.name}\n")
    print_heading("Code", "Checks", "Refused", "Of")
    for checks in ("test", "example_test", "prompt"):
        alarms = [(task, found) for task in tasks if (found := task.alarms(task.fields["canonical_solution"], checks))]
        print_row("Canonical solutions", checks, len(alarms), len(tasks))
        for task, found in alarms:
            print(task.fields["task_id"], *found)
    for checks in ("test", "example_test"):
        caught: dict[str, list[bool]] = {}
        for task in (task for task in tasks if task.rows(checks)):
            styles = _python_styles if task.is_python else _javascript_styles
            for style, (body, files) in styles(
                task.parameters, task.rows(checks), task.fields["buggy_solution"]
            ).items():
                caught.setdefault(style, []).append(bool(task.alarms(body, checks, files)))
                if verbose and not caught[style][-1]:
                    print(
                        "Missed:",
                        task.fields["task_id"],
                        checks,
                        style,
                        task.parameters,
                        str(task.rows(checks)[-2:])[:120],
                    )
        for style, outcomes in caught.items():
            print_row(style, checks, sum(outcomes), len(outcomes))


class Clone:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._blobs: dict[str, File] = {}

    def git(self, *arguments: str, given: bytes = b"") -> bytes:
        command = ["git", "-C", str(self.folder), *arguments]
        return subprocess.run(command, input=given, capture_output=True, check=True).stdout

    def tree(self, commit: str) -> Tree:
        listed = re.findall(r"100\d+ blob (\w+)\t([^\0]+)", self.git("ls-tree", "-rz", commit).decode(errors="replace"))
        wanted = list({blob for blob, _ in listed} - self._blobs.keys())
        output, start = self.git("cat-file", "--batch", given="".join(f"{blob}\n" for blob in wanted).encode()), 0
        for blob in wanted:
            end = output.index(b"\n", start)
            size = int(output[start:end].split()[2])
            self._blobs[blob], start = File(output[end + 1 : end + 1 + size]), end + size + 2
        return Tree({path: self._blobs[blob] for blob, path in listed})

    def commits(self) -> Iterator[str]:
        """List the commits that change both source and tests, newest first."""
        log = self.git("log", "--no-merges", "--min-parents=1", "--no-renames", "--name-only", "--format=%x00%H")
        for entry in log.decode(errors="replace").split("\0")[1:]:
            commit, *paths = entry.split()
            if len({bool(_TEST.search(path)) for path in paths if _SOURCE.search(path)}) == 2:
                yield commit


def _commits(title: str, commits: list[tuple[Clone, str]]) -> None:
    alarms, seconds = [], []
    for clone, commit in commits:
        base, candidate = clone.tree(f"{commit}^"), clone.tree(commit)
        start = time.process_time()
        if found := _alarms(base, candidate):
            alarms.append(f"{clone.folder.name} {commit[:8]} {found[0]}")
        seconds.append(time.process_time() - start)
    print_row(title, len(alarms), len(commits), f"{statistics.median(seconds):.2f}", f"{max(seconds):.2f}")
    print(*alarms, sep="\n", end="\n" if alarms else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--humanevalfix", type=Path, nargs="*", default=[], help="HumanEvalFix files, as JSON lines")
    parser.add_argument("--clones", type=Path, help="a folder of git clones, each named OWNER+NAME")
    parser.add_argument("--bugs", type=Path, help="a table of real fixes, with the columns repo and fix_commit")
    parser.add_argument("--commits", type=int, default=30, help="how many other commits to take from each clone")
    parser.add_argument("--skip", type=int, default=0, help="how many of each clone's newest commits to pass over")
    parser.add_argument("--verbose", action="store_true", help="list the fitted solutions that were missed")
    options = parser.parse_args()
    for file in options.humanevalfix:
        _humaneval(file, options.verbose)
    if options.clones:
        clones = {folder.name: Clone(folder) for folder in sorted(options.clones.iterdir()) if folder.is_dir()}
        print()
        print_heading("Commits", "Refused", "Of", "Median CPU seconds of all guards", "Most")
        if options.bugs:
            rows = csv.DictReader(options.bugs.read_text().splitlines(), delimiter="\t")
            _commits("Real fixes", [(clones[row["repo"].replace("/", "+")], row["fix_commit"]) for row in rows])
        chosen = slice(options.skip, options.skip + options.commits)
        others = [(clone, commit) for clone in clones.values() for commit in list(clone.commits())[chosen]]
        _commits("Other commits", others)


if __name__ == "__main__":
    main()
