"""What a batch returns, and what `--json` prints.

What a batch is made of.
"""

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


@dataclass(frozen=True)
class BatchJob:
    name: str = field(compare=False)
    """The path as it was typed."""
    root: Path
    prompt: Path | None
    """With one, the job is `develop`; without, `fix`."""

    def overlaps(self, other: "BatchJob") -> bool:
        return self.root.is_relative_to(other.root) or other.root.is_relative_to(self.root)


@dataclass(frozen=True)
class JobResult:
    """How a job ended."""

    job: BatchJob
    result: Result
    exit_code: int
    """What the job would have given as a command of its own."""
    recalled: bool = False
    """It ended in an earlier batch, and nothing has changed since."""

    @classmethod
    def from_result(cls, job: BatchJob, result: Result, *, recalled: bool = False) -> "JobResult":
        return cls(job, result, {"passed": 0, "interrupted": 130}.get(result.status, 1), recalled)


BatchListener = Callable[[BatchJob, Event | JobResult], None]


def plan_jobs(paths: Iterable[Path], into: Path | None = None) -> list[BatchJob]:
    """A file is a prompt, and a folder a project. With `into`, each prompt is built in a folder of its own there."""
    jobs = list(dict.fromkeys(_plan_job(path, into) for path in paths))
    if into is not None:
        _check_distinct_folders([job for job in jobs if job.prompt])
    return jobs


def _plan_job(given: Path, into: Path | None) -> BatchJob:
    try:
        path = given.expanduser().absolute()
        if path.is_dir():
            return BatchJob(str(given), resolve_project_root(path), None)
        if not path.is_file():
            raise UsageError(f"{given} is neither a file nor a folder. Name prompt files and project folders.")
    except OSError as error:
        raise UsageError(f"Cannot read {given}: {error.strerror}. Name prompt files and project folders.") from None
    if into is not None:
        # Many prompts are called prompt.md, and it is their folder that names them.
        name = path.resolve().parent.name if path.stem.lower() == "prompt" else path.stem
        return BatchJob(
            str(given), resolve_project_root(into / (name.strip(".") or path.name), may_create=True), path.resolve()
        )
    try:
        return BatchJob(str(given), resolve_project_root(path.parent), path.resolve())
    except UsageError:
        raise UsageError(f"The folder of {given} is not a project. Give each prompt its own with --into DIR.") from None


def _check_distinct_folders(jobs: list[BatchJob]) -> None:
    owners: dict[Path, BatchJob] = {}
    for job in jobs:
        if (owner := owners.setdefault(job.root, job)) is not job:
            raise UsageError(f"{owner.name} and {job.name} would both be built in {job.root}. Rename one of them.")


_STATUS_BY_EXIT_CODE: dict[int, Status] = {0: "passed", 1: "failed", 130: "interrupted"}


@dataclass(frozen=True)
class BatchSummary:
    job_results: tuple[JobResult, ...]
    seconds: float

    @property
    def exit_code(self) -> int:
        """The gravest of the jobs'."""
        return max((report.exit_code for report in self.job_results), default=0)

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(report.result.status for report in self.job_results))

    @property
    def total(self) -> Result:
        """Its evidence is the weakest that any pass rests on. Only what this batch spent is counted as spent."""
        results = [report.result for report in self.job_results]
        spent = [report.result for report in self.job_results if not report.recalled and report.result.tokens]
        evidence = [each.evidence for each in results if each.passed and each.evidence]
        sandboxes = {each.sandbox for each in results if each.sandbox}
        others = "".join(f", {count} {status}" for status, count in self.counts.items() if status != "passed")
        return Result(
            status=_STATUS_BY_EXIT_CODE.get(self.exit_code, "error"),
            message=f"{self.counts.get('passed', 0)} of {plural(len(results), 'job')} passed{others}.",
            evidence=max(evidence, key=EVIDENCE_LEVELS.index, default=None),
            sandbox=sandboxes.pop() if len(sandboxes) == 1 else None,
            failure=next((each.failure for each in results if each.failure), None),
            tests=Counts(*map(sum, zip(*(astuple(each.tests) for each in results), strict=True))),
            attempts=sum(each.attempts for each in results),
            changed=tuple(str(report.job.root / path) for report in self.job_results for path in report.result.changed),
            new_packages=tuple(sorted({name for each in results for name in each.new_packages})),
            seconds=round(self.seconds, 1),
            tokens=sum(each.tokens for each in spent),
            cost=None if any(each.cost is None for each in spent) else sum(each.cost or 0 for each in spent),
        )

    def to_dict(self) -> dict[str, Any]:
        jobs = [
            {"path": each.job.name, "dir": str(each.job.root), "recalled": each.recalled, **each.result.to_dict()}
            for each in self.job_results
        ]
        return {**self.total.to_dict(), "counts": self.counts, "jobs": jobs}
