"""The arm that runs aider with `--auto-test`. Its test command runs pytest in our sandbox."""

import shlex
import sys

from benchmarks import aider
from benchmarks.humaneval.arena import Answers, Arena
from benchmarks.humaneval.ours import CHECKOUT
from benchmarks.humaneval.tasks import SOLUTION, TESTS
from selfcorrect.project.reader import read_project


def run_aider(arena: Arena) -> Answers:
    """Run aider on each task that has no log yet, and return the solutions of all tasks."""
    folder = arena.enter("aider", aider.VERSION)
    peer = aider.Aider(aider.install(), folder / "home", arena.model, arena.proxy.url, arena.proxy.key)
    # -P keeps the model's files off the import path of this process, which is outside the sandbox.
    judge = ["env", f"PYTHONPATH={CHECKOUT}", sys.executable, "-P", "-m", "benchmarks.humaneval.judge"]
    # aider shows the model the command, which must therefore be short, and the same wherever this runs.
    script = folder / "test"
    script.write_text(f"#!/bin/sh\nexec {shlex.join([*judge, arena.sandbox.kind])}\n")
    script.chmod(0o755)
    for task in arena.tasks:
        if not (log := folder / f"{task.name}.log").exists():
            task.lay_out(project := folder / task.name)
            message = f"Fix the bug in `{task.function}`, so that the test passes." if task.buggy else task.request
            asked = arena.proxy.answered
            output = peer.run(project, message, [SOLUTION, "--read", TESTS], "../test", arena.attempts)
            if arena.proxy.answered == asked:
                raise SystemExit(f"aider got no reply for task {task.number}:\n{output[-2000:]}")
            log.write_text(output, encoding="utf-8")
            print(f"  {task.name}: {arena.proxy.answered - asked} replies", file=sys.stderr)
    return Answers({task.number: read_project(folder / task.name).tree for task in arena.tasks})
