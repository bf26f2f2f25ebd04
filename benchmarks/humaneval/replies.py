"""Replies that were paid for once, and what each arm is charged for them."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any

from selfcorrect.llm.tokens import estimate_tokens

FORMAT = 1

Line = tuple[float, str]
"""A line of a reply's body, with the seconds since the request."""


@dataclass(frozen=True)
class Cost:
    requests: int = 0
    prompt_tokens: int = 0
    reply_tokens: int = 0
    seconds: float = 0

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.reply_tokens

    @classmethod
    def of(cls, request: Mapping[str, Any], lines: list[Line]) -> "Cost":
        """A reply that was not read to its end has no `usage`. llama.cpp counts as it goes; else it is estimated."""
        chunks = [chunk_of(text) for _, text in lines]
        if usage := next((each["usage"] for each in reversed(chunks) if each.get("usage")), None):
            tokens = usage["prompt_tokens"], usage["completion_tokens"]
        elif timings := next((each["timings"] for each in reversed(chunks) if each.get("timings")), None):
            tokens = timings["prompt_n"] + timings.get("cache_n", 0), timings["predicted_n"]
        else:
            prompt = "".join(str(message["content"]) for message in request["messages"])
            tokens = estimate_tokens(prompt), sum(bool(text_of(each)) for each in chunks)
        return cls(1, tokens[0], tokens[1], lines[-1][0] if lines else 0)


def chunk_of(line: str) -> dict[str, Any]:
    try:
        chunk = json.loads(line.removeprefix("data:"))
    except ValueError:
        return {}
    return chunk if isinstance(chunk, dict) else {}


def text_of(chunk: Mapping[str, Any]) -> str:
    return "".join(choice.get("delta", {}).get("content") or "" for choice in chunk.get("choices") or ())


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Reply:
    lines: list[Line]
    is_whole: bool
    """False if the client hung up first."""


class Cache:
    """A file for each request."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def get(self, key: str) -> Reply | None:
        try:
            kept = json.loads((self._folder / f"{key}.json").read_bytes())
        except (OSError, ValueError):
            return None
        return Reply(kept["lines"], kept["is_whole"]) if kept["format"] == FORMAT else None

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
    """What an arm has used, cached or not. A request that it makes again after a stop counts once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        rows = map(chunk_of, path.read_text().splitlines()) if path.exists() else ()
        self._costs = {row["key"]: Cost(*row["cost"]) for row in rows if row.get("format") == FORMAT}

    def charge(self, key: str, cost: Cost) -> None:
        self._costs[key] = cost
        with self._path.open("a") as stream:
            stream.write("\n" + json.dumps({"format": FORMAT, "key": key, "cost": astuple(cost)}))

    @property
    def total(self) -> Cost:
        return _sum(list(self._costs.values()))


def _sum(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*map(astuple, costs), strict=True)))
