"""`python -m benchmarks.parsers` finds each parser's worst repetitive input, and prints how its time grows with it."""

import time
from contextlib import suppress
from itertools import product

from benchmarks.product import print_heading, print_row
from tests.support.parsers import PARSERS, Parser

SIZE = 2000


def _seconds(parser: Parser, shape: tuple[str, str], size: int) -> float:
    lead, piece = shape
    text = lead + piece * (size // len(piece))
    start = time.process_time()
    with suppress(*parser.refusals):
        parser.read(text)
    return time.process_time() - start


def main() -> None:
    print_heading("Parser", "Slowest input", f"Seconds for {SIZE * 16:,} characters", "Growth from a quarter of that")
    for name, parser in PARSERS.items():
        shapes = [*product([""], parser.pieces), *product(parser.own_pieces, (" ", "a", "\n", "1"))]
        slowest = sorted(shapes, key=lambda shape: -_seconds(parser, shape, SIZE))[:5]
        large, (lead, piece) = max((_seconds(parser, shape, SIZE * 16), shape) for shape in slowest)
        growth = large / _seconds(parser, (lead, piece), SIZE * 4)
        print_row(name, f"`{lead!r} + {piece!r} * n`", f"{large:.3f}", f"{growth:.1f}×")


if __name__ == "__main__":
    main()
