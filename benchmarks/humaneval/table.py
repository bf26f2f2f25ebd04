"""The scores, as Markdown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

from benchmarks.humaneval.replies import Cost
from benchmarks.product import print_heading, print_row


@dataclass(frozen=True)
class Score:
    """One arm's results and cost."""

    arm: str
    passed: frozenset[int]
    """The tasks whose visible test passes, and that the arm reports as passed."""
    solved: frozenset[int]
    """The tasks whose hidden test passes, whatever the arm reports."""
    cost: Cost
    seconds: Mapping[int, float]
    """The model time of each task."""


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a proportion."""
    z = NormalDist().inv_cdf(0.975)
    centre = successes + z * z / 2
    spread = z * (successes * (trials - successes) / trials + z * z / 4) ** 0.5
    return max(0, (centre - spread) / (trials + z * z)), (centre + spread) / (trials + z * z)


def paired_interval(only_first: int, only_second: int, trials: int) -> tuple[float, float]:
    """Return Agresti and Min's 95% interval for the difference of two proportions that were measured on one sample."""
    wins, losses, count = only_first + 0.5, only_second + 0.5, trials + 2
    spread = NormalDist().inv_cdf(0.975) * (wins + losses - (wins - losses) ** 2 / count) ** 0.5
    return (wins - losses - spread) / count, (wins - losses + spread) / count


def print_table(scores: Sequence[Score], tasks: int) -> None:
    """Print a row for each arm.

    All arms get the same tasks, so the tasks on which two differ say more than the intervals do.
    """
    print_heading(
        *("Arm", "Passes", "Solved", "95% interval", "Wrong passes"),
        *("Only the first / only it", "The first's lead, 95% interval"),
        *("Requests", "Prompt tokens", "Reply tokens", "Model seconds", "Per solved task"),
    )
    first = scores[0].solved
    for score in scores:
        solved, cost, wrong = len(score.solved), score.cost, len(score.passed - score.solved)
        pair = len(first - score.solved), len(score.solved - first)
        print_row(
            score.arm,
            len(score.passed),
            f"{solved} of {tasks} ({solved / tasks:.0%})",
            "{:.0%} to {:.0%}".format(*wilson(solved, tasks)),
            f"{wrong} ({wrong / len(score.passed):.0%})" if score.passed else "",
            "" if score is scores[0] else "{} / {}".format(*pair),
            "" if score is scores[0] else "{:+.0%} to {:+.0%}".format(*paired_interval(*pair, tasks)),
            *(f"{count:,.0f}" for count in (cost.requests, cost.prompt_tokens, cost.reply_tokens, cost.seconds)),
            f"{cost.seconds / solved:.1f}" if solved else "",
        )
