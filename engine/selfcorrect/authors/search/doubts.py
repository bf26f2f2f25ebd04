"""Whether the checks are strong enough to show an edit right. Of thousands of edits, some pass weak checks by luck."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from selfcorrect.authors.search.places import Places
from selfcorrect.core.edit import Edit
from selfcorrect.core.proposal import Candidate
from selfcorrect.core.text import clip, plural
from selfcorrect.validator.trials import Trial

_LEAST_SHARED = 5
_USUAL = 0.5
_LEAST_INPUTS = 2
_LEAST_INPUTS_IF_UNUSUAL = 4


@dataclass(frozen=True)
class Passing:
    edit: Edit
    trial: Trial
    candidate: Candidate

    @property
    def rank(self) -> tuple[bool, float]:
        """The least is the best."""
        return self.edit.removes, -self.edit.promise

    def agrees_with(self, edit: Edit, trial: Trial) -> bool:
        shared = self.trial.answers.keys() & trial.answers.keys()
        is_same_place = (self.edit.path, self.edit.function) == (edit.path, edit.function)
        return is_same_place and len(shared) >= _LEAST_SHARED and not self.difference(trial)

    def difference(self, other: Trial) -> str | None:
        """The shortest call that tells the two apart."""
        calls = (call for call, answer in self.trial.answers.items() if other.answers.get(call, answer) != answer)
        return min(calls, key=len, default=None)


def distinct(passing: Sequence[Passing]) -> list[Passing]:
    kept: list[Passing] = []
    for each in passing:
        if not any(other.agrees_with(each.edit, each.trial) for other in kept):
            kept.append(each)
    return kept


def doubts(options: Sequence[Passing], places: Places) -> Iterator[str]:
    best, *rivals = options
    edit, trial = best.edit, best.trial
    if rivals:
        yield _ambiguity(best, rivals)
    # The rarer the slip, the more inputs it takes to believe in it.
    least = _LEAST_INPUTS if edit.odds >= _USUAL and not edit.removes else _LEAST_INPUTS_IF_UNUSUAL
    if trial.calls is None:
        if len(places.runners(edit.path, edit.line) or best.candidate.verdict.green) < _LEAST_INPUTS:
            yield "only one of them runs the edited line"
    elif trial.calls < least:
        yield f"they try the edited function with only {plural(trial.calls, 'input')}"
    before, after = (each.tree.text(edit.path) for each in (places.candidate, best.candidate))
    dead = [line for line in trial.missed if places.runners(edit.path, line)]
    if dead and before.count("\n") == after.count("\n"):
        yield f"with the edit, none of them reaches {edit.path}:{dead[0]} any more"


def _ambiguity(best: Passing, rivals: Sequence[Passing]) -> str:
    for rival in rivals:
        if call := best.difference(rival.trial):
            one, other = (clip(each.trial.answers[call], 80) for each in (best, rival))
            return f"different edits pass them: {clip(call, 160)} gives {one} with one, and {other} with another"
    lines = dict.fromkeys(f"{each.edit.path}:{each.edit.line}" for each in (best, *rivals))
    return f"different edits pass them, at {', '.join(lines)}"
