"""The `batch` command: many prompts and projects at once.

Each job is an ordinary run in its own project, solved on a thread here or on a Dask worker.
"""

from selfcorrect.workflows.batch.jobs import BatchJob, BatchListener, BatchSummary, JobResult, plan_jobs
from selfcorrect.workflows.batch.pool import run_batch

__all__ = ["BatchJob", "BatchListener", "BatchSummary", "JobResult", "plan_jobs", "run_batch"]
