"""Reading safetensors. The format's own library cannot give bfloat16 to numpy."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    kind: str
    path: Path
    offset: int

    def rows(self, start: int, stop: int) -> NDArray[np.float32]:
        stored, width = np.dtype(_STORED_AS[self.kind]), math.prod(self.shape[1:])
        count = min(stop, self.shape[0]) - start
        raw = np.fromfile(self.path, stored, count * width, offset=self.offset + start * width * stored.itemsize)
        # A bfloat16 is the upper half of a float32.
        values = (raw.astype(np.uint32) << 16).view(np.float32) if self.kind == "BF16" else raw.astype(np.float32)
        return values.reshape(count, *self.shape[1:])


def read_tensors(path: Path) -> list[Tensor]:
    with path.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        if length > path.stat().st_size:
            raise ValueError("not safetensors")
        header = json.loads(stream.read(length))
    header.pop("__metadata__", None)
    return [
        Tensor(name, tuple(entry["shape"]), entry["dtype"], path, 8 + length + entry["data_offsets"][0])
        for name, entry in header.items()
    ]
