"""The scores, as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

from benchmarks.humaneval.replies import Cost
from benchmarks.product import print_heading, print_row


@dataclass(frozen=True)
class Score:
    """One arm's results and cost."""

    arm: str
    visible: frozenset[int]
    """The tasks whose visible test passes."""
    solved: frozenset[int]
    """The tasks whose hidden test passes."""
    cost: Cost


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a proportion."""
    z = NormalDist().inv_cdf(0.975)
    centre = successes + z * z / 2
    spread = z * (successes * (trials - successes) / trials + z * z / 4) ** 0.5
    return max(0, (centre - spread) / (trials + z * z)), (centre + spread) / (trials + z * z)


def print_table(scores: Sequence[Score], tasks: int) -> None:
    """Print a row for each arm.

    All arms get the same tasks, so the tasks on which two differ say more than the intervals do.
    """
    print_heading(
        *("Arm", "Visible test passes", "Solved", "95% interval", "Only it / only the first"),
        *("Requests", "Prompt tokens", "Reply tokens", "Model seconds", "Per solved task"),
    )
    first = scores[0].solved
    for score in scores:
        solved, cost = len(score.solved), score.cost
        print_row(
            score.arm,
            len(score.visible),
            f"{solved} of {tasks} ({solved / tasks:.0%})",
            "{:.0%} to {:.0%}".format(*wilson(solved, tasks)),
            "" if score is scores[0] else f"{len(score.solved - first)} / {len(first - score.solved)}",
            *(f"{count:,.0f}" for count in (cost.requests, cost.prompt_tokens, cost.reply_tokens, cost.seconds)),
            f"{cost.seconds / solved:.1f}" if solved else "",
        )
