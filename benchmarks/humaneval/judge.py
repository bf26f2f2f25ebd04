"""Running an arm's solution in a sandbox. As a program, it runs pytest on the current folder in a sandbox."""

import re
import secrets
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.humaneval.tasks import TESTS
from selfcorrect.core.tree import Tree
from selfcorrect.project.reader import read_project
from selfcorrect_sandboxes import PYTHON, Job, Limits, Sandbox, choose_backend

TIMEOUT = 10


def open_sandbox(kind: Any) -> "closing[Sandbox]":
    """Start a sandbox of the given kind, as a context manager."""
    return closing(choose_backend(kind, notify=lambda _: None).start(Limits()))


def passes(tree: Tree, tests: str, sandbox: Sandbox) -> bool:
    """Return whether a solution passes `tests`. The test must return, so an early exit does not count."""
    mark = secrets.token_hex(8)
    program = f"import test_solution; test_solution.test_solution(); print('{mark}')"
    return mark in sandbox.run(Job(tree.with_text(TESTS, tests), (PYTHON, "-c", program), TIMEOUT)).stdout


def main() -> int:
    with open_sandbox(sys.argv[1]) as sandbox:
        job = Job(read_project(Path.cwd()).tree, ("python", "-m", "pytest", "-q", "--tb=short"), TIMEOUT)
        execution = sandbox.run(job)
    ending = f"Stopped at the {execution.exceeded} limit." if execution.exceeded else execution.stderr
    # This output goes into prompts. Timings and addresses would make every request miss the cache.
    print(re.sub(r" in \d+\.\d+s| at 0x[0-9a-f]+", "", execution.stdout + ending))
    return int(execution.exit_code != 0)


if __name__ == "__main__":
    sys.exit(main())
