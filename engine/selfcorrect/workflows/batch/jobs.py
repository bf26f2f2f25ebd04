"""The jobs of a batch, their results, and the summary that `--json` prints."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Event
from selfcorrect.core.result import Result, Status
from selfcorrect.core.text import plural
from selfcorrect.core.verdict import EVIDENCE_LEVELS, Counts
from selfcorrect.project.reader import resolve_project_root

_STATUS_BY_EXIT_CODE: dict[int, Status] = {0: "passed", 1: "failed", 130: "interrupted"}


@dataclass(frozen=True)
class BatchJob:
    """One prompt to build or one project to fix."""

    name: str = field(compare=False)
    """The path as it was typed."""
    root: Path
    prompt: Path | None
    """The prompt file of a `develop` job, or None for a `fix` job."""

    def overlaps(self, other: "BatchJob") -> bool:
        """Return whether one job's folder contains the other's."""
        return self.root.is_relative_to(other.root) or other.root.is_relative_to(self.root)


@dataclass(frozen=True)
class JobResult:
    """How a job ended."""

    job: BatchJob
    result: Result
    exit_code: int
    """The exit code that the job would have had as a command of its own."""
    recalled: bool = False
    """Whether the result is reused from an earlier batch, because nothing has changed since."""

    @classmethod
    def from_result(cls, job: BatchJob, result: Result, *, recalled: bool = False) -> "JobResult":
        """Return a job result whose exit code follows from the status of `result`."""
        return cls(job, result, {"passed": 0, "interrupted": 130}.get(result.status, 1), recalled)


BatchListener = Callable[[BatchJob, Event | JobResult], None]


def plan_jobs(paths: Iterable[Path], into: Path | None = None) -> list[BatchJob]:
    """Return a job for each path: `develop` for a prompt file, and `fix` for a folder.

    With `into`, each prompt is built in a folder of its own there, rather than in the prompt's folder.
    """
    jobs = list(dict.fromkeys(_plan_job(path, into) for path in paths))
    if into is not None:
        _check_distinct_folders([job for job in jobs if job.prompt])
    return jobs


def _plan_job(argument: Path, into: Path | None) -> BatchJob:
    try:
        path = argument.expanduser().absolute()
        if path.is_dir():
            return BatchJob(str(argument), resolve_project_root(path), None)
        if not path.is_file():
            raise UsageError(f"{argument} is neither a file nor a folder. Name prompt files and project folders.")
    except OSError as error:
        raise UsageError(f"Cannot read {argument}: {error.strerror}. Name prompt files and project folders.") from None
    if into is not None:
        # Many prompts are called prompt.md, so those take the name of their folder.
        name = path.resolve().parent.name if path.stem.lower() == "prompt" else path.stem
        root = resolve_project_root(into / (name.strip(".") or path.name), may_create=True)
        return BatchJob(str(argument), root, path.resolve())
    try:
        return BatchJob(str(argument), resolve_project_root(path.parent), path.resolve())
    except UsageError:
        raise UsageError(
            f"The folder of {argument} is not a project. Give each prompt its own with --into DIR."
        ) from None


def _check_distinct_folders(jobs: list[BatchJob]) -> None:
    owners: dict[Path, BatchJob] = {}
    for job in jobs:
        owner = owners.setdefault(job.root, job)
        if owner is not job:
            raise UsageError(f"{owner.name} and {job.name} would both be built in {job.root}. Rename one of them.")


@dataclass(frozen=True)
class BatchSummary:
    """The results of all the jobs of a batch."""

    job_results: tuple[JobResult, ...]
    seconds: float

    @property
    def exit_code(self) -> int:
        """The highest exit code of any job."""
        return max((entry.exit_code for entry in self.job_results), default=0)

    @property
    def counts(self) -> dict[str, int]:
        """The number of jobs with each status."""
        return dict(Counter(entry.result.status for entry in self.job_results))

    @property
    def total(self) -> Result:
        """One result for the whole batch, with the weakest evidence of any pass. Reused results add no cost."""
        results = [entry.result for entry in self.job_results]
        spent = [entry.result for entry in self.job_results if not entry.recalled and entry.result.tokens]
        evidence = [result.evidence for result in results if result.passed and result.evidence]
        sandboxes = {result.sandbox for result in results if result.sandbox}
        others = "".join(f", {count} {status}" for status, count in self.counts.items() if status != "passed")
        return Result(
            status=_STATUS_BY_EXIT_CODE.get(self.exit_code, "error"),
            message=f"{self.counts.get('passed', 0)} of {plural(len(results), 'job')} passed{others}.",
            evidence=max(evidence, key=EVIDENCE_LEVELS.index, default=None),
            sandbox=sandboxes.pop() if len(sandboxes) == 1 else None,
            failure=next((result.failure for result in results if result.failure), None),
            tests=Counts(*map(sum, zip(*(astuple(result.tests) for result in results), strict=True))),
            attempts=sum(result.attempts for result in results),
            changed=tuple(str(entry.job.root / path) for entry in self.job_results for path in entry.result.changed),
            new_packages=tuple(sorted({name for result in results for name in result.new_packages})),
            seconds=round(self.seconds, 1),
            tokens=sum(result.tokens for result in spent),
            cost=None if any(result.cost is None for result in spent) else sum(result.cost or 0 for result in spent),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as `--json` prints it."""
        jobs = [
            {"path": entry.job.name, "dir": str(entry.job.root), "recalled": entry.recalled, **entry.result.to_dict()}
            for entry in self.job_results
        ]
        return {**self.total.to_dict(), "counts": self.counts, "jobs": jobs}
