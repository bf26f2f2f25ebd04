"""The branch gate: merge a branch onto its base, away from the user's checkout, and judge the merge."""

from selfcorrect.gate.judgement import Judge, judge
from selfcorrect.gate.merging import Conflict, Merge, contents, merge

__all__ = ["Conflict", "Judge", "Merge", "contents", "judge", "merge"]
