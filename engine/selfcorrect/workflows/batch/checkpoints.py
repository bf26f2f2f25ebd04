"""How far each job has come.

This is kept with the user's own state and not in the project, which could arrive with a pass of somebody's making.
"""

import hashlib
import json
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from selfcorrect.config.load import user_state_dir
from selfcorrect.config.schema import Settings
from selfcorrect.core.result import Result
from selfcorrect.core.tree import Tree
from selfcorrect.workflows.batch.jobs import BatchJob

CHECKPOINT_FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    fingerprint: str
    """It stands only for as long as this does."""
    run: str
    result: Result | None = None
    """None while the run is unfinished."""


def compute_fingerprint(goal: str, tree: Tree, settings: Settings) -> str:
    """A new key, or a named model's new address, is often what it takes to go on."""
    means = {"api_key", "model_timeout", "build_network", *(["api_base"] if settings.model else [])}
    given = settings.model_dump(mode="json", exclude=means, exclude_defaults=True)
    return _digest(goal, tree.digest, json.dumps(given, sort_keys=True))


def read_checkpoint(job: BatchJob) -> Checkpoint | None:
    """One that cannot be read costs only the work of doing the job again."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        values = json.loads(_path(job).read_bytes())
        if values["format"] == CHECKPOINT_FORMAT:
            result = values["result"] and Result.from_dict(values["result"])
            return Checkpoint(values["fingerprint"], values["run"], result)
    return None


def write_checkpoint(job: BatchJob, checkpoint: Checkpoint) -> None:
    result = checkpoint.result and checkpoint.result.to_dict()
    values = {
        "format": CHECKPOINT_FORMAT,
        "fingerprint": checkpoint.fingerprint,
        "run": checkpoint.run,
        "result": result,
    }
    path = _path(job)
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    staged = path.with_suffix(f".{secrets.token_hex(4)}.tmp")
    staged.write_text(json.dumps(values))
    os.replace(staged, path)


def _path(job: BatchJob) -> Path:
    folder = user_state_dir() / "batch"
    return folder / f"{_digest(str(job.root), str(job.prompt))}.json"


def _digest(*texts: str) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()
