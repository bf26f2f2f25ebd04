"""What passes between the host and a worker."""

import io
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import cloudpickle  # type: ignore[import-untyped]
from pydantic import SecretStr

from selfcorrect.core.host import Host
from selfcorrect.core.settings import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.store.orders import Orders
from selfcorrect.store.runs import EarlierRun
from selfcorrect.validator import Policy

Method = Literal["emit", "recall", "note", "remember", "solved", "failed"]
"""What a worker may ask of the host. Either of the last two ends its work."""

STOP = "stop"
"""The answer for a worker whose work is no longer wanted. Every other answer is bytes."""


@dataclass(frozen=True)
class Parcel:
    """All that a job needs, so that no folder has to be shared."""

    tree: Tree
    orders: Orders
    settings: Settings
    policy: Policy
    earlier: EarlierRun | None
    templates: Mapping[str, bytes]
    host: Host


def pack(value: object, known: Tree) -> bytes:
    """Files of `known`, which both sides have, go by name. Keys never go."""
    paths = {id(file): path for path, file in known.items()}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> str | None:
            return paths.get(id(value))

        def reducer_override(self, value: object) -> Any:
            if isinstance(value, Tree):
                return Tree, (dict(value),)  # without the facts that it has gathered
            return (type(None), ()) if isinstance(value, SecretStr) else super().reducer_override(value)

    Pickler(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


def unpack(data: bytes, known: Tree) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, path: str) -> object:
            return known[path]

    return Unpickler(io.BytesIO(data)).load()
