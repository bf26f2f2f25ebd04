"""What all arms share."""

import os
from dataclasses import dataclass
from pathlib import Path

from benchmarks.humaneval.proxy import Proxy
from benchmarks.humaneval.replies import Account, digest
from benchmarks.humaneval.tasks import Task
from selfcorrect.core.tree import Tree
from selfcorrect_sandboxes import Sandbox

Answers = dict[int, Tree]
"""What an arm has left for each task."""


@dataclass(frozen=True)
class Arena:
    tasks: list[Task]
    proxy: Proxy
    model: str
    """As the server knows it."""
    sandbox: Sandbox
    attempts: int
    seed: int
    work: Path

    def enter(self, arm: str, *details: object) -> Path:
        """The arm's folder, which is the same only while all that it depends on is. Charges now go to it."""
        terms = [[vars(task) for task in self.tasks], self.proxy.model, self.attempts, self.seed, self.sandbox.kind]
        folder = self.work / "arms" / f"{arm}-{digest([terms, details])[:10]}"
        folder.mkdir(parents=True, exist_ok=True)
        with self.proxy.turn:
            self.proxy.account = Account(folder / "account.jsonl")
        return folder


def own_environment(folder: Path) -> dict[str, str]:
    """Without the settings of whoever runs the benchmark."""
    settings = {name for name in os.environ if name.startswith(("SELFCORRECT_", "AIDER_"))}
    kept = {name: os.environ[name] for name in os.environ.keys() - (settings - {"SELFCORRECT_BUILD_NETWORK"})}
    return kept | {"XDG_CONFIG_HOME": str(folder / "config"), "XDG_STATE_HOME": str(folder / "state")}
