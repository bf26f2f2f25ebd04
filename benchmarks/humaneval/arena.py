"""The tasks, model and settings that all arms of the benchmark share."""

import os
from dataclasses import dataclass
from pathlib import Path

from benchmarks.humaneval.proxy import Proxy
from benchmarks.humaneval.replies import Account, digest
from benchmarks.humaneval.tasks import Task
from selfcorrect.core.tree import Tree
from selfcorrect_sandboxes import Sandbox


@dataclass(frozen=True)
class Answers:
    """What an arm produced."""

    trees: dict[int, Tree]
    """The files, by task number."""
    withheld: frozenset[int] = frozenset()
    """The tasks that the arm did not report as passed, even if their visible test passes."""


@dataclass(frozen=True)
class Arena:
    """The conditions under which every arm runs."""

    tasks: list[Task]
    proxy: Proxy
    model: str
    """The model's name on the server."""
    sandbox: Sandbox
    attempts: int
    seed: int
    work: Path

    def enter(self, arm: str, *details: object) -> Path:
        """Start charging requests to an arm, and return its working folder.

        The folder's name is a hash of the conditions and `details`, so results are reused only if none has changed.
        """
        conditions = [
            [vars(task) for task in self.tasks],
            self.proxy.model,
            self.attempts,
            self.seed,
            self.sandbox.kind,
        ]
        folder = self.work / "arms" / f"{arm}-{digest([conditions, details])[:10]}"
        folder.mkdir(parents=True, exist_ok=True)
        with self.proxy.turn:
            self.proxy.account = Account(folder / "account.jsonl", self.tasks)
        return folder


def own_environment(folder: Path) -> dict[str, str]:
    """Return the environment for an arm's process, without the user's own selfcorrect and aider settings."""
    settings = {name for name in os.environ if name.startswith(("SELFCORRECT_", "AIDER_"))}
    kept = {name: os.environ[name] for name in os.environ.keys() - (settings - {"SELFCORRECT_BUILD_NETWORK"})}
    return kept | {"XDG_CONFIG_HOME": str(folder / "config"), "XDG_STATE_HOME": str(folder / "state")}
