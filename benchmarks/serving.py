"""`python -m benchmarks.serving MODEL.gguf` prints the built-in server's speed, beside variants and other servers."""

import argparse
import os
import secrets
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import chain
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
    has_flash_attention: bool = True


VARIANTS = (
    Variant("As it is"),
    Variant("No speculation", speculates=False),
    Variant("Four replies at once, no speculation", speculates=False, drafts=4),
    Variant("No flash attention", has_flash_attention=False),
    Variant("Half the threads", threads=max(1, usable_cores() // 2)),
    Variant("Twice the threads", threads=usable_cores() * 2),
    Variant("OpenMP's own spin count", spins="300000"),
)


def _speeds(url: str, key: str, model: str, drafts: int = 1) -> list[float]:
    """Return the tokens per second of reading a prompt, and of writing a repair and a draft once theirs is read."""

    def ask(prompt: str, tokens: int, count: int) -> tuple[dict[str, int], float]:
        messages = [{"role": "user", "content": prompt}]
        body = {"model": model, "messages": messages, "max_tokens": tokens, "temperature": 0, "n": count}
        headers, started = {"Authorization": f"Bearer {key}"}, time.monotonic()
        reply = httpx.post(f"{url}/chat/completions", json=body, headers=headers, timeout=600, trust_env=False)
        return reply.raise_for_status().json()["usage"], time.monotonic() - started

    def writing(prompt: str) -> float:
        ask(prompt, 1, drafts)
        usage, seconds = ask(prompt, TOKENS, drafts)
        return (drafts * TOKENS if drafts > 1 else usage["completion_tokens"]) / seconds

    written = [writing(REPAIR), writing(DRAFT)]
    usage, seconds = ask(f"{secrets.token_hex(4)} {REPAIR * 4}", 1, 1)  # no server has this in its cache
    return [usage["prompt_tokens"] / seconds, *written]


def _built_in_speeds(path: Path, variant: Variant) -> list[float]:
    """Start the built-in server, and measure it. Call this in a new process."""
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
    if not variant.has_flash_attention:
        params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    server = xllamacpp.Server(params)
    return _speeds(f"{server.listening_address}/v1", key, "embedded", variant.drafts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument(
        "--against",
        nargs=2,
        action="append",
        default=[],
        metavar=("URL", "NAME"),
        help="another server that has the same file, such as http://127.0.0.1:11434/v1, and its name for the model",
    )
    args = parser.parse_args()
    if not args.model.is_file():
        parser.error(f"there is no file {args.model}")
    print_heading("Server", "Reading, tokens a second", "A repair", "A draft")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = chain(
            ((each.title, pool.submit(_built_in_speeds, args.model, each).result()) for each in VARIANTS),
            ((url, _speeds(url, "none", name)) for url, name in args.against),
        )
        first: list[float] = []
        for title, speeds in rows:
            first = first or speeds
            print_row(title, *(f"{a:.1f} ({a / b:.2f}×)" for a, b in zip(speeds, first, strict=True)))


if __name__ == "__main__":
    main()
