"""Edit search alone: `python -m benchmarks.search HUMANEVALFIX.jsonl` runs `fix` on each bug, with no model available.

With `--checks example_test` the run sees only a task's examples, and each written edit is judged by its full tests.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import selfcorrect
from benchmarks.product import print_heading, print_row, written_out
from selfcorrect.core.events import Event, Proposed, Searched
from selfcorrect.core.tree import Tree
from selfcorrect_sandboxes import File

Task = Mapping[str, str]

_TIMEOUT = 10
NO_MODEL = {"model": "hf:none/none", "offline": True}
"""Settings for a model that does not exist. `offline` prevents any attempt to download it."""


@dataclass(frozen=True)
class Outcome:
    """What the edit search did on one task."""

    task: str
    fails: bool
    """The checks notice the bug."""
    status: str
    """`passed` if an edit was written, `unverified` if one was only suggested, and otherwise empty."""
    right: bool
    message: str
    tried: int
    seconds: float
    diff: str


def _files(task: Task, checks: str) -> dict[str, str]:
    """Return a task's solution file and test file. The assertions form one test, as they do in the data."""
    code = task["prompt"] + task["buggy_solution"]
    if task["task_id"].startswith("JavaScript"):
        names = f"{{ {task['entry_point']} }}"
        opening = f"const {names} = require('./solution.js')\nconsole.assert = require('node:assert').ok\n"
        return {
            "solution.js": f"{code}\nmodule.exports = {names}\n",
            "solution.test.js": f"{opening}require('node:test')('solution', () => {{\n{task[checks]}\n}})\n",
        }
    definitions, _, call = task[checks].strip().rpartition("\n")
    test = f"from solution import *\n\n{definitions}\n\n\ndef test_solution():\n    {call}\n"
    return {"solution.py": code, "test_solution.py": test}


def _run(task: Task, checks: str, settings: Mapping[str, object]) -> Outcome:
    events: list[Event] = []
    tree = Tree({path: File(text.encode()) for path, text in _files(task, checks).items()})
    with written_out(tree) as folder:
        try:
            result = selfcorrect.fix(folder, on_event=events.append, **settings)  # type: ignore[arg-type]
        except selfcorrect.UsageError as error:
            if str(NO_MODEL["model"]) not in str(error):
                raise
            result = None
        status = result.status if result and result.fixed_by == "search" else ""
        if (right := status == "passed") and checks != "test":
            path, text = list(_files(task, "test").items())[-1]
            (folder / path).write_text(text)
            right = selfcorrect.validate(folder, **settings).passed  # type: ignore[arg-type]
    searches = [event for event in events if isinstance(event, Searched)]
    return Outcome(
        task["task_id"],
        fails=result is None or bool(result.changed) or not result.passed,
        status=status,
        right=right,
        message=result.message if result else "",
        tried=sum(search.tried for search in searches),
        seconds=sum(search.seconds for search in searches),
        diff="".join(event.diff for event in events if isinstance(event, Proposed)),
    )


def _report(outcomes: list[Outcome]) -> None:
    passes = [outcome for outcome in outcomes if outcome.status]
    written = [outcome for outcome in passes if outcome.status == "passed"]
    print_heading("Bugs", "Noticed", "Edit written", "Written and wrong", "Edit only suggested")
    noticed, wrong = sum(outcome.fails for outcome in outcomes), sum(not outcome.right for outcome in written)
    print_row(len(outcomes), noticed, len(written), wrong, len(passes) - len(written))
    for title, group in (
        ("a pass", passes),
        ("none", [outcome for outcome in outcomes if outcome.fails and not outcome.status]),
    ):
        if group:
            seconds, tried = (
                statistics.median(getattr(outcome, key) for outcome in group) for key in ("seconds", "tried")
            )
            print(f"Median search that finds {title}: {tried:.0f} edits, {seconds:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="humanevalfix-python.jsonl or humanevalfix-js.jsonl")
    parser.add_argument("--checks", choices=("test", "example_test"), default="test")
    parser.add_argument("--slice", type=int, nargs="+", default=range(4), help="task numbers modulo 4; default: all")
    parser.add_argument("--sandbox", default="auto")
    parser.add_argument("--search-time")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--log", type=Path, help="gets a line of JSON for each task; those in it are not run again")
    args = parser.parse_args()
    tasks = [json.loads(line) for line in args.data.read_text(encoding="utf-8").splitlines()]
    tasks = [task for task in tasks if int(task["task_id"].rpartition("/")[2]) % 4 in args.slice and task[args.checks]]
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(args.jobs) as pool:
        log = args.log or Path(scratch, "log.jsonl")
        log.touch()
        done = {each.task: each for each in (Outcome(**json.loads(line)) for line in log.read_text().splitlines())}
        settings = {**NO_MODEL, "timeout": _TIMEOUT}
        settings |= {"sandbox": args.sandbox, "search_time": args.search_time}
        waiting = [task for task in tasks if task["task_id"] not in done]
        for outcome in pool.map(partial(_run, checks=args.checks, settings=settings), waiting):
            done[outcome.task] = outcome
            with log.open("a") as stream:
                print(json.dumps(asdict(outcome)), file=stream)
    _report([done[task["task_id"]] for task in tasks])


if __name__ == "__main__":
    main()
