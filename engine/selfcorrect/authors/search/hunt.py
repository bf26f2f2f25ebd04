"""One search: an edit that makes the checks pass, or a few that each mend some of them."""

import time
from dataclasses import dataclass, field

from selfcorrect.authors.base import Task
from selfcorrect.authors.search.doubts import Passing, doubts
from selfcorrect.authors.search.findings import Findings
from selfcorrect.authors.search.places import Places
from selfcorrect.authors.search.sifting import Sifting
from selfcorrect.core.edit import Edit
from selfcorrect.core.proposal import Candidate
from selfcorrect.validator import Bench

_MOST_FAULTS = 3


@dataclass
class Hunt:
    task: Task
    bench: Bench
    seconds: float
    _tried: int = 0
    _is_complete: bool = True
    _made: list[Edit] = field(default_factory=list)

    def run(self, candidate: Candidate) -> Findings:
        started, options, reasons = time.monotonic(), list[Passing](), list[str]()
        for _ in range(_MOST_FAULTS):
            places = Places(self.task, candidate)
            edits = places.edits()
            sifting = Sifting(self.task, self.bench, candidate, places, edits, self.seconds)
            options, step = sifting.run()
            tried = sum(trial.outcome != "unfit" for trial in sifting.trials.values())
            self._tried, self._is_complete = self._tried + tried, tried == len(edits)
            self.seconds = sifting.seconds_left
            if options:
                reasons += doubts(options, places)
            if options or not step or self.seconds <= 0:
                break
            self._made.append(step.edit)
            reasons += doubts([step], places)
            candidate = step.candidate
        if options and self._made:
            reasons.append("it took several edits, each chosen for the tests that it mends")
        return Findings(
            options=tuple((*self._made, each.edit) for each in options),
            doubts=tuple(dict.fromkeys(reasons)) if options else (),
            tried=self._tried,
            seconds=round(time.monotonic() - started, 2),
            is_complete=self._is_complete,
        )
