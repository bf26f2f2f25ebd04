"""The event stream as JSON lines."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.events import Event, name_of
from selfcorrect.core.result import Result


@contextmanager
def event_log(path: Path | None) -> Iterator[Callable[[Event | Result], None]]:
    if path is None:
        yield lambda event: None
        return
    try:
        stream = path.open("wb", buffering=0)
    except OSError as error:
        raise UsageError(
            f"Cannot write the events to {path}: {error.strerror}. Name a file that you can write."
        ) from None

    def log(event: Event | Result) -> None:
        name, data = ("result", event.to_dict()) if isinstance(event, Result) else (name_of(event), asdict(event))
        try:
            stream.write(json.dumps({"event": name, "time": round(time.time(), 3), **data}).encode() + b"\n")
        except OSError as error:
            raise EnvironmentFailure(
                f"Cannot write the events to {path}: {error.strerror}. Mend that, and resume."
            ) from None

    with stream:
        yield log
