"""The branch gate: merge a branch onto its base, away from the user's checkout, and judge the merge."""

from selfcorrect.gate.merge import Merge, MergeConflict, merge_refs, read_commit
from selfcorrect.gate.validate import MergeValidator, validate_merge

__all__ = ["Merge", "MergeConflict", "MergeValidator", "merge_refs", "read_commit", "validate_merge"]
