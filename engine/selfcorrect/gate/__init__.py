"""The branch gate: merge a branch onto its base, away from the user's checkout, and judge the merge."""

from selfcorrect.gate.judgement import judge
from selfcorrect.gate.merging import Conflict, Merge, merge

__all__ = ["Conflict", "Merge", "judge", "merge"]
