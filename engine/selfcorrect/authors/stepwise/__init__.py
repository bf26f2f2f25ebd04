"""The author that leads a model through fixed steps: plan, draft, diagnose, and then repair or redraft.

`author` runs the steps, and `strategy` chooses the next one. `prompts` builds each request, with the code that
`code_selection` chooses. `session` sends it, and `edits` applies the reply.
`resampling` simply asks a small model again, and `batching` says how many such requests go out at once.
`analyzer` diagnoses a failure outside a run.
"""

from selfcorrect.authors.stepwise.analyzer import diagnose_failure
from selfcorrect.authors.stepwise.author import StepwiseAuthor
from selfcorrect.authors.stepwise.session import ModelSession

__all__ = ["ModelSession", "StepwiseAuthor", "diagnose_failure"]
