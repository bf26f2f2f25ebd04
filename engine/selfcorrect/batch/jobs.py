"""What a batch is made of."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Event
from selfcorrect.core.result import Result
from selfcorrect.project.locate import project_folder


@dataclass(frozen=True)
class Job:
    name: str = field(compare=False)
    """The path as it was typed."""
    root: Path
    prompt: Path | None
    """With one, the job is `develop`; without, `fix`."""

    def overlaps(self, other: "Job") -> bool:
        return self.root.is_relative_to(other.root) or other.root.is_relative_to(self.root)


@dataclass(frozen=True)
class Report:
    """How a job ended."""

    job: Job
    result: Result
    exit_code: int
    """What the job would have given as a command of its own."""
    recalled: bool = False
    """It ended in an earlier batch, and nothing has changed since."""

    @classmethod
    def of(cls, job: Job, result: Result, *, recalled: bool = False) -> "Report":
        return cls(job, result, {"passed": 0, "interrupted": 130}.get(result.status, 1), recalled)


Listener = Callable[[Job, Event | Report], None]


def jobs_for(paths: Iterable[Path], into: Path | None = None) -> list[Job]:
    """A file is a prompt, and a folder a project. With `into`, each prompt is built in a folder of its own there."""
    jobs = list(dict.fromkeys(_job(path, into) for path in paths))
    if into is not None:
        _check_apart([job for job in jobs if job.prompt])
    return jobs


def _job(given: Path, into: Path | None) -> Job:
    try:
        path = given.expanduser().absolute()
        if path.is_dir():
            return Job(str(given), project_folder(path), None)
        if not path.is_file():
            raise UsageError(f"{given} is neither a file nor a folder. Name prompt files and project folders.")
    except OSError as error:
        raise UsageError(f"Cannot read {given}: {error.strerror}. Name prompt files and project folders.") from None
    if into is not None:
        # Many prompts are called prompt.md, and it is their folder that names them.
        name = path.resolve().parent.name if path.stem.lower() == "prompt" else path.stem
        return Job(str(given), project_folder(into / (name.strip(".") or path.name), may_create=True), path.resolve())
    try:
        return Job(str(given), project_folder(path.parent), path.resolve())
    except UsageError:
        raise UsageError(f"The folder of {given} is not a project. Give each prompt its own with --into DIR.") from None


def _check_apart(jobs: list[Job]) -> None:
    owners: dict[Path, Job] = {}
    for job in jobs:
        if (owner := owners.setdefault(job.root, job)) is not job:
            raise UsageError(f"{owner.name} and {job.name} would both be built in {job.root}. Rename one of them.")
