"""`python -m benchmarks.serving MODEL.gguf` prints what each choice of the built-in server does to its speed."""

import argparse
import os
import secrets
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.product import print_heading, print_row
from selfcorrect.llm.embedded import child
from selfcorrect.llm.embedded.server import EMBEDDED_WINDOW
from selfcorrect.llm.hardware import usable_cores

TOKENS = 64
REPAIR = """```python
def total(items, tax):
    result = 0
    for index in range(len(items) - 1):
        price, count = items[index]
        result += price * count
    if result > 100:
        result = result * 0.9
    return round(result * (1 + tax), 2)
```
It ignores the last item. Reply with the corrected function in one code block."""
DRAFT = (
    "Write `merge(intervals)` in Python, which joins the (start, end) pairs that overlap. Reply with one code block."
)


@dataclass(frozen=True)
class Variant:
    """One configuration of the built-in server."""

    title: str
    threads: int = usable_cores()
    speculates: bool = True
    spins: str = child.OPENMP_SPIN_COUNT
    drafts: int = 1


VARIANTS = (
    Variant("As it is"),
    Variant("No speculation", speculates=False),
    Variant("Four replies at once, no speculation", speculates=False, drafts=4),
    Variant("Half the threads", threads=max(1, usable_cores() // 2)),
    Variant("Twice the threads", threads=usable_cores() * 2),
    Variant("OpenMP's own spin count", spins="300000"),
)


def _speeds(path: Path, variant: Variant) -> list[float]:
    """Return the tokens per second of a repair and a draft, without prompt processing. Call it in a new process."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.environ["GOMP_SPINCOUNT"] = variant.spins
    import xllamacpp  # type: ignore[import-untyped]

    key = secrets.token_hex()
    params = child.build_parameters(
        xllamacpp, {"path": str(path), "window": EMBEDDED_WINDOW, "threads": variant.threads, "key": key}
    )
    params.n_parallel = variant.drafts
    if not variant.speculates:
        params.speculative.types = [xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NONE]
    server = xllamacpp.Server(params)

    def seconds(prompt: str, tokens: int) -> float:
        messages = [{"role": "user", "content": prompt}]
        body = {"messages": messages, "max_tokens": tokens, "ignore_eos": True, "temperature": 0, "n": variant.drafts}
        url, started = f"{server.listening_address}/v1/chat/completions", time.monotonic()
        headers = {"Authorization": f"Bearer {key}"}
        httpx.post(url, json=body, headers=headers, timeout=600, trust_env=False).raise_for_status()
        return time.monotonic() - started

    def speed(prompt: str) -> float:
        seconds(prompt, 1)
        return variant.drafts * TOKENS / seconds(prompt, TOKENS)

    return [speed(REPAIR), speed(DRAFT)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    path = parser.parse_args().model
    if not path.is_file():
        parser.error(f"there is no file {path}")
    print_heading("Server", "A repair, tokens a second", "A draft, tokens a second")
    first: list[float] = []
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for variant in VARIANTS:
            speeds = pool.submit(_speeds, path, variant).result()
            first = first or speeds
            print_row(variant.title, *(f"{a:.1f} ({a / b:.2f}×)" for a, b in zip(speeds, first, strict=True)))


if __name__ == "__main__":
    main()
