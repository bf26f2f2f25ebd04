"""The plot of tasks solved against model time."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.humaneval.table import Score


def solved_over_time(score: Score) -> list[tuple[float, int]]:
    """Return the model's total seconds and the tasks solved, had each task been stopped at the same, growing, limit."""
    limits = sorted({0, *score.seconds.values()})
    return [
        (
            sum(min(seconds, limit) for seconds in score.seconds.values()),
            sum(score.seconds[task] <= limit for task in score.solved),
        )
        for limit in limits
    ]


def draw_plot(scores: Sequence[Score], title: str, path: Path) -> None:
    """Save a plot with a line for each arm, in the format that the file's suffix names."""
    try:
        from matplotlib import rc_context
        from matplotlib.figure import Figure
    except ImportError:
        raise SystemExit("--plot needs matplotlib. Install it, and run the same command again.") from None
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for score in scores:
        axes.step(*zip(*solved_over_time(score), strict=True), where="post", label=score.arm)
    axes.set(title=title, xlabel="Model seconds, all tasks together", ylabel="Tasks right on the hidden tests")
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.legend(loc="lower right")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
