"""The gate: merges a branch into its base outside the user's checkout, and validates the merge.

`validate` is the entry point for a merge, and `merge_rules` holds the rules that it must satisfy.
`pull_request` does the same for a pull request on GitHub, and can merge it there.
"""

from selfcorrect.gate.merge import Merge, MergeConflict, merge_refs, read_commit
from selfcorrect.gate.validate import MergeValidator, validate_merge

__all__ = ["Merge", "MergeConflict", "MergeValidator", "merge_refs", "read_commit", "validate_merge"]
