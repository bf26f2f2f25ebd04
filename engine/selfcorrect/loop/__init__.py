"""The iteration manager: propose, judge, keep the best, stop."""

from selfcorrect.loop.briefing import Briefing
from selfcorrect.loop.holdout import held_to
from selfcorrect.loop.iteration import Loop, Outcome
from selfcorrect.loop.person import Person
from selfcorrect.loop.workshop import Workshop

__all__ = ["Briefing", "Loop", "Outcome", "Person", "Workshop", "held_to"]
