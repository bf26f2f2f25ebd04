"""The messages between a batch's host and a Dask worker, and their serialization."""

import io
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import cloudpickle  # type: ignore[import-untyped]
from pydantic import SecretStr

from selfcorrect.config.schema import Settings
from selfcorrect.core.host_inputs import HostInputs
from selfcorrect.core.tree import Tree
from selfcorrect.runs.strategy import RunStrategy
from selfcorrect.store.request import RunRequest
from selfcorrect.store.runs import EarlierRun
from selfcorrect.validator.contract import ValidationPolicy

HostMethod = Literal["emit", "lookup", "record", "save_tree", "solved", "failed"]
"""The calls that a worker can make to the host. `solved` and `failed` end the job."""

STOP = "stop"
"""The answer that tells a worker to abandon its job. Every other answer is bytes."""


@dataclass(frozen=True, kw_only=True)
class JobPayload:
    """Everything that a worker needs to solve a job, so that no folder has to be shared."""

    tree: Tree
    request: RunRequest
    settings: Settings
    policy: ValidationPolicy
    strategy: RunStrategy
    earlier_run: EarlierRun | None
    templates: Mapping[str, bytes]
    host: HostInputs


def serialize(value: object, base: Tree) -> bytes:
    """Pickle `value` without its API keys. Files of `base`, which both sides have, are sent by path."""
    paths = {id(file): path for path, file in base.items()}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> str | None:
            return paths.get(id(value))

        def reducer_override(self, value: object) -> Any:
            if isinstance(value, Tree):
                return Tree, (dict(value),)  # without its cache
            if isinstance(value, SecretStr):
                return type(None), ()
            return super().reducer_override(value)

    stream = io.BytesIO()
    Pickler(stream).dump(value)
    return stream.getvalue()


def deserialize(data: bytes, base: Tree) -> Any:
    """Unpickle what `serialize` made with the same `base`."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, path: str) -> object:
            return base[path]

    return Unpickler(io.BytesIO(data)).load()
