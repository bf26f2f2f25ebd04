"""The cache of model replies, and the accounting of what each arm uses."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any

from benchmarks.humaneval.tasks import Task
from selfcorrect.llm.tokens import estimate_tokens

FORMAT = 1

Line = tuple[float, str]
"""A line of a reply's body, with the seconds since the request."""


@dataclass(frozen=True)
class Cost:
    """The requests, tokens and model time that were used."""

    requests: int = 0
    prompt_tokens: int = 0
    reply_tokens: int = 0
    seconds: float = 0

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.reply_tokens

    @classmethod
    def of(cls, request: Mapping[str, Any], lines: list[Line]) -> "Cost":
        """Measure one request from the lines of its reply.

        A reply that was not read to its end has no `usage`. Then llama.cpp's running counts are used, or an estimate.
        """
        chunks = [chunk_of(text) for _, text in lines]
        if usage := next((chunk["usage"] for chunk in reversed(chunks) if chunk.get("usage")), None):
            tokens = usage["prompt_tokens"], usage["completion_tokens"]
        elif timings := next((chunk["timings"] for chunk in reversed(chunks) if chunk.get("timings")), None):
            tokens = timings["prompt_n"] + timings.get("cache_n", 0), timings["predicted_n"]
        else:
            prompt = "".join(str(message["content"]) for message in request["messages"])
            tokens = estimate_tokens(prompt), sum(bool(text_of(chunk)) for chunk in chunks)
        return cls(1, tokens[0], tokens[1], lines[-1][0] if lines else 0)


def chunk_of(line: str) -> dict[str, Any]:
    """Parse one line of a reply as a JSON object. Return an empty one if it is anything else."""
    try:
        chunk = json.loads(line.removeprefix("data:"))
    except ValueError:
        return {}
    return chunk if isinstance(chunk, dict) else {}


def text_of(chunk: Mapping[str, Any]) -> str:
    """Return the text that a streamed chunk adds to the reply."""
    return "".join(choice.get("delta", {}).get("content") or "" for choice in chunk.get("choices") or ())


def digest(value: object) -> str:
    """Return a stable hash of a JSON-compatible value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Reply:
    """A cached reply."""

    lines: list[Line]
    is_whole: bool
    """False if the client hung up first."""


class Cache:
    """A cache of replies on disk, with one file for each request."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def get(self, key: str) -> Reply | None:
        try:
            entry = json.loads((self._folder / f"{key}.json").read_bytes())
        except (OSError, ValueError):
            return None
        return Reply(entry["lines"], entry["is_whole"]) if entry["format"] == FORMAT else None

    def put(self, key: str, request: Mapping[str, Any], reply: Reply) -> None:
        cost, text = Cost.of(request, reply.lines), "".join(text_of(chunk_of(line)) for _, line in reply.lines)
        staged = self._folder / f"{key}.{os.getpid()}.tmp"
        staged.write_text(
            json.dumps({"format": FORMAT, "request": request, "text": text, **asdict(cost), **vars(reply)})
        )
        staged.replace(self._folder / f"{key}.json")

    def forget(self, key: str) -> None:
        (self._folder / f"{key}.json").unlink(missing_ok=True)


class Account:
    """What an arm has used, cached or not. A request that is repeated after a restart counts once."""

    def __init__(self, path: Path, tasks: Sequence[Task] = ()) -> None:
        self._path, self._tasks = path, tasks
        rows = map(chunk_of, path.read_text().splitlines()) if path.exists() else ()
        self._costs = {row["key"]: (row["task"], Cost(*row["cost"])) for row in rows if "task" in row}

    def charge(self, key: str, request: Mapping[str, Any], cost: Cost) -> None:
        prompt = "".join(str(message["content"]) for message in request["messages"])
        task = next((task.number for task in self._tasks if task.stub.strip() in prompt), None)
        self._costs[key] = task, cost
        with self._path.open("a") as stream:
            stream.write("\n" + json.dumps({"key": key, "task": task, "cost": astuple(cost)}))

    @property
    def total(self) -> Cost:
        return _sum(cost for _, cost in list(self._costs.values()))

    def seconds_by_task(self) -> dict[int, float]:
        """Return the model time of each task. A request is a task's if it shows that task's signature and docstring."""
        costs = list(self._costs.values())
        return {task.number: sum(cost.seconds for each, cost in costs if each == task.number) for task in self._tasks}


def _sum(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*map(astuple, costs), strict=True)))
