"""The event stream as JSON lines."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from selfcorrect.config.load import user_redactor
from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.events import Event, Replied, Step, Streamed, event_name
from selfcorrect.core.redaction import redactable_length
from selfcorrect.core.result import Result


@contextmanager
def open_event_log(path: Path | None) -> Iterator[Callable[[Event | Result], None]]:
    if path is None:
        yield lambda event: None
        return
    try:
        stream = path.open("wb", buffering=0)
    except OSError as error:
        raise UsageError(
            f"Cannot write the events to {path}: {error.strerror}. Name a file that you can write."
        ) from None

    redactor, held = user_redactor(), ""

    def log(event: Event | Result) -> None:
        """The pieces of a reply may split a secret, so they go out as whole lines."""
        nonlocal held
        match event:
            case Streamed(text):
                held += text
                if "\n" in text and (length := redactable_length(held)):
                    write(Streamed(held[:length]))
                    held = held[length:]
                return
            case Replied() if held:
                write(Streamed(held))
                held = ""
            case Step():
                held = ""  # the end of a reply that broke off
        write(event)

    def write(event: Event | Result) -> None:
        name, data = ("result", event.to_dict()) if isinstance(event, Result) else (event_name(event), asdict(event))
        line = json.dumps({"event": name, "time": round(time.time(), 3), **redactor.redact_data(data)})
        try:
            stream.write(f"{line}\n".encode())
        except OSError as error:
            raise EnvironmentFailure(
                f"Cannot write the events to {path}: {error.strerror}. Mend that, and resume."
            ) from None

    with stream:
        yield log
