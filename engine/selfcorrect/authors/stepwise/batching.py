"""Requests several drafts at once, for as long as the server then writes more tokens a second."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import TypeVar

from selfcorrect.llm import ModelReply

T = TypeVar("T")

_BATCH_SIZE = 4
_MIN_TOKENS_PER_SECOND = 30
"""A slower server is not tried: each of its slots would first have to read the prompt, which takes it too long."""
_TRIAL_BATCHES = 2
"""The first batch is slowed by that reading, so its speed does not count."""
_MIN_GAIN = 1.15


@dataclass
class BatchSizer:
    """Chooses how many replies to request at once, from the speed of earlier ones."""

    _single_speed: float = 0
    _batch_speeds: list[float] = field(default_factory=list)

    @property
    def size(self) -> int:
        is_on_trial = len(self._batch_speeds) < _TRIAL_BATCHES and self._single_speed >= _MIN_TOKENS_PER_SECOND
        after_first = self._batch_speeds[1:]
        has_gained = sum(after_first) > len(after_first) * _MIN_GAIN * self._single_speed
        return _BATCH_SIZE if is_on_trial or has_gained else 1

    def record(self, replies: Sequence[ModelReply]) -> None:
        """Note the speed of replies that were requested together."""
        speed = sum(each.reply_tokens for each in replies) / max(*(each.seconds for each in replies), 1e-3)
        if len(replies) > 1:
            self._batch_speeds.append(speed)
        else:
            self._single_speed = speed


def call_together(call: Callable[[int], T], count: int) -> list[T]:
    """Return `call(0)` to `call(count - 1)`, made at the same time. The first is made on this thread."""
    pool = ThreadPoolExecutor(count)
    try:
        others = [pool.submit(copy_context().run, call, number) for number in range(1, count)]
        return [call(0), *(other.result() for other in others)]
    finally:
        pool.shutdown(wait=False)  # after Ctrl-C, the others end with the model's connection
