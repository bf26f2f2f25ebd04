"""One search: an edit that makes the checks pass, or a few that each mend some of them."""

import time
from dataclasses import dataclass

from selfcorrect.authors.base import Task
from selfcorrect.authors.search.evidence import SEVERAL_EDITS, Doubt, doubts
from selfcorrect.authors.search.findings import Findings
from selfcorrect.authors.search.places import Places
from selfcorrect.authors.search.sifting import Sifting
from selfcorrect.core.edit import Edit
from selfcorrect.core.proposal import Candidate
from selfcorrect.validator import Bench

_MOST_FAULTS = 3
_MOST_DOUBTS = 2


@dataclass(frozen=True)
class Hunt:
    task: Task
    bench: Bench
    seconds: float
    give_up_after: float
    """Seconds, if no edit has passed by then."""

    def run(self, candidate: Candidate) -> Findings:
        started, made, tried, spent, rejection = time.monotonic(), list[Edit](), 0, 0.0, ""
        for _ in range(_MOST_FAULTS):
            places = Places(self.task, candidate)
            sifting = Sifting(places, self.bench, self.seconds - spent, min(self.seconds, self.give_up_after) - spent)
            options, step = sifting.run()
            tried, spent = tried + sifting.tried, spent + sifting.elapsed
            rejection = rejection or sifting.rejection
            if options or not step or spent >= min(self.seconds, self.give_up_after):
                break
            if step.candidate.verdict.failure == "no-tests":
                break  # nothing fails any more, and the rest of the request is not for a search to guess
            made.append(step.edit)
            candidate = step.candidate
        reasons: list[Doubt] = []
        if options:
            reasons = [SEVERAL_EDITS] if made else list(doubts(options, places, sifting.untried))
        return Findings(
            options=tuple((*made, each.edit) for each in options),
            doubts=tuple(each.reason for each in reasons[:_MOST_DOUBTS]),
            tried=tried,
            seconds=round(time.monotonic() - started, 2),
            is_complete=not sifting.untried,
            advice=reasons[0].advice if reasons else "",
            rejection=rejection,
        )
