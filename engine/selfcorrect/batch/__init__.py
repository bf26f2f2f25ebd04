"""Many prompts and projects at once. Each job is an ordinary run in its own project, solved here or on a cluster."""

import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from selfcorrect.batch.jobs import Job, Listener, Report, jobs_for
from selfcorrect.batch.pool import Pool, Threads, Workforce
from selfcorrect.batch.summary import Summary
from selfcorrect.core.config import NO_PROJECT, load_settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.settings import Settings
from selfcorrect.core.templates import check_templates
from selfcorrect.llm import check_models, keeping_servers

__all__ = ["Job", "Listener", "Report", "Summary", "jobs_for", "run_batch"]


def run_batch(
    jobs: Iterable[Job],
    flags: Mapping[str, Any],
    listener: Listener,
    *,
    threads: int | None = None,
    cluster: str | None = None,
    again: bool = False,
) -> Summary:
    """Ctrl-C is a result too. `listener` is called from many threads."""
    if threads is not None and cluster is not None:
        raise UsageError("Give --jobs or --cluster, not both. A cluster runs as many jobs as its workers have threads.")
    _check(load_settings(NO_PROJECT, flags), is_local=cluster is None)
    started = time.monotonic()
    with ExitStack() as stack:
        stack.enter_context(keeping_servers())
        workforce = Threads(threads) if cluster is None else _cluster(cluster, stack)
        reports = Pool(workforce, flags, listener, again).run(list(jobs))
    return Summary(reports, time.monotonic() - started)


def _check(settings: Settings, *, is_local: bool) -> None:
    """What would be wrong with every job is said once."""
    if settings.autonomy == "confirm":
        raise UsageError("A batch cannot ask about each change. Use --autonomy auto or report.")
    check_templates(settings)
    if is_local:
        check_models(settings)


def _cluster(address: str, stack: ExitStack) -> Workforce:
    try:
        from selfcorrect.batch.cluster import connect
    except ImportError as error:
        raise UsageError(f"--cluster needs Dask ({error}). Run `pip install 'selfcorrect[cluster]'`.") from None
    return stack.enter_context(connect(address))
