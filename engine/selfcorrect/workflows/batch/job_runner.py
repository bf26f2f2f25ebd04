"""One job: recalled if it is finished, resumed if it was stopped, and else started."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from selfcorrect.api import RunLauncher
from selfcorrect.config.documents import read_document
from selfcorrect.config.load import load_settings, user_redactor
from selfcorrect.core.errors import EnvironmentFailure, SelfcorrectError, UsageError
from selfcorrect.core.events import Emit, Event, Notice, Started
from selfcorrect.core.result import Result
from selfcorrect.project.git.repository import UserRepository
from selfcorrect.project.reader import read_project
from selfcorrect.runs.run import Solver
from selfcorrect.store.runs import open_store
from selfcorrect.workflows.batch.checkpoints import Checkpoint, compute_fingerprint, read_checkpoint, write_checkpoint
from selfcorrect.workflows.batch.jobs import BatchJob, JobResult

MAX_WORKER_LOSSES = 3


class WorkerLost(EnvironmentFailure):
    """The run can go on elsewhere."""


@dataclass
class JobRunner:
    job: BatchJob
    flags: Mapping[str, Any]
    emit: Emit
    solver: Solver
    again: bool
    _fingerprint: str = ""
    _run: str | None = None

    def execute(self) -> JobResult:
        """Whatever goes wrong is this job's result, and the others go on."""
        try:
            return self._run_job()
        except KeyboardInterrupt:
            return JobResult.from_result(self.job, Result(status="interrupted", message="Interrupted.", run=self._run))
        except SelfcorrectError as error:
            return JobResult(self.job, Result(status="error", message=str(error), run=self._run), error.exit_code)
        except Exception as error:
            message = f"Unexpected {type(error).__name__}: {error}. Please report it."
            return JobResult(
                self.job, Result(status="error", message=message, run=self._run), SelfcorrectError.exit_code
            )

    def _run_job(self) -> JobResult:
        job = self.job
        goal = read_document(job.prompt, "prompt") if job.prompt else ""
        settings, before = load_settings(job.root, self.flags), read_project(job.root).tree
        self._fingerprint = compute_fingerprint(goal, before, settings)
        checkpoint = None if self.again else read_checkpoint(job)
        if checkpoint and checkpoint.fingerprint != self._fingerprint:
            checkpoint = None
        if checkpoint and checkpoint.result and self._is_delivered(checkpoint.result):
            return JobResult.from_result(job, checkpoint.result, recalled=True)
        result = self._run_with_retries(checkpoint.run if checkpoint and not checkpoint.result else None)
        after = read_project(job.root).tree
        # A result says nothing of files that were edited meanwhile.
        is_current = result.status != "conflict" and set(after.changes_from(before)) <= set(result.changed)
        may_clear_up = result.status == "interrupted" or result.failure in ("environment", "dependency")
        if result.run and is_current and not may_clear_up:
            kept = Result.from_dict(user_redactor(self.flags.get("api_key")).redact_data(result.to_dict()))
            self._save_checkpoint(Checkpoint(compute_fingerprint(goal, after, settings), result.run, kept))
        return JobResult.from_result(job, result)

    def _is_delivered(self, result: Result) -> bool:
        if not result.branch:
            return True
        try:
            with open_store(self.job.root, create=False, lock=False) as store:
                return not store.has_lost_branch(store.find(result.run))
        except UsageError:  # `clean` has removed the run, and with it the record of its commit
            return UserRepository(self.job.root).branch_tip(result.branch) is not None

    def _run_with_retries(self, unfinished: str | None) -> Result:
        for _ in range(MAX_WORKER_LOSSES):
            try:
                return self._start_or_resume(unfinished)
            except WorkerLost:
                self.emit(Notice("Its worker was lost. It goes on from the model's last reply.", warning=True))
                unfinished = self._run
        raise EnvironmentFailure(
            f"Its worker was lost {MAX_WORKER_LOSSES} times. See the workers' logs, and their memory."
        )

    def _start_or_resume(self, unfinished: str | None) -> Result:
        job, caller = self.job, RunLauncher(self.flags, self._on_event, solver=self.solver)
        if unfinished:
            # It may have been undone or cleaned away. Any other fault shows again below.
            with suppress(UsageError):
                if not _has_passed(unfinished, job):
                    return caller.resume(unfinished, job.root)
        return caller.develop(job.prompt, job.root) if job.prompt else caller.fix(job.root)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Started):
            self._run = event.run
            self._save_checkpoint(Checkpoint(self._fingerprint, event.run))
        self.emit(event)

    def _save_checkpoint(self, checkpoint: Checkpoint) -> None:
        try:
            write_checkpoint(self.job, checkpoint)
        except OSError as error:
            self.emit(Notice(f"Cannot note the batch's progress ({error.strerror}), so it will not resume.", True))


def _has_passed(run: str, job: BatchJob) -> bool:
    """Then `resume` would only repeat that, although the files are as they were before its work."""
    with open_store(job.root, create=False, lock=False) as store:
        return store.find(run).has_passed
