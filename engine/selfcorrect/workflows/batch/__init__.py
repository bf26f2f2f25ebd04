"""Many prompts and projects at once. Each job is an ordinary run in its own project, solved here or on a cluster."""

import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from selfcorrect.config.load import NO_PROJECT, load_settings
from selfcorrect.config.schema import Settings
from selfcorrect.config.templates import check_templates
from selfcorrect.core.errors import UsageError
from selfcorrect.llm import shared_server_scope, validate_model_settings
from selfcorrect.workflows.batch.jobs import BatchJob, BatchListener, BatchSummary, JobResult, plan_jobs
from selfcorrect.workflows.batch.pool import JobExecutor, JobPool, ThreadExecutor

__all__ = ["BatchJob", "BatchListener", "BatchSummary", "JobResult", "plan_jobs", "run_batch"]


def run_batch(
    jobs: Iterable[BatchJob],
    flags: Mapping[str, Any],
    listener: BatchListener,
    *,
    threads: int | None = None,
    cluster: str | None = None,
    again: bool = False,
) -> BatchSummary:
    """Ctrl-C is a result too. `listener` is called from many threads."""
    if threads is not None and cluster is not None:
        raise UsageError("Give --jobs or --cluster, not both. A cluster runs as many jobs as its workers have threads.")
    _check_settings(load_settings(NO_PROJECT, flags), is_local=cluster is None)
    started = time.monotonic()
    with ExitStack() as stack:
        stack.enter_context(shared_server_scope())
        executor = ThreadExecutor(threads) if cluster is None else _connect_cluster(cluster, stack)
        reports = JobPool(executor, flags, listener, again).run(list(jobs))
    return BatchSummary(reports, time.monotonic() - started)


def _check_settings(settings: Settings, *, is_local: bool) -> None:
    """What would be wrong with every job is said once."""
    if settings.autonomy == "confirm":
        raise UsageError("A batch cannot ask about each change. Use --autonomy auto or report.")
    check_templates(settings)
    if is_local:
        validate_model_settings(settings)


def _connect_cluster(address: str, stack: ExitStack) -> JobExecutor:
    try:
        from selfcorrect.workflows.batch.cluster import connect_cluster
    except ImportError as error:
        raise UsageError(f"--cluster needs Dask ({error}). Run `pip install 'selfcorrect[cluster]'`.") from None
    return stack.enter_context(connect_cluster(address))
