"""One job: recalled if it is finished, resumed if it was stopped, and else started."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from selfcorrect.api import Caller
from selfcorrect.batch.bookmarks import Bookmark, fingerprint, read_bookmark, write_bookmark
from selfcorrect.batch.jobs import Job, Report
from selfcorrect.core.config import load_settings
from selfcorrect.core.errors import EnvironmentFailure, SelfcorrectError, UsageError
from selfcorrect.core.events import Emit, Event, Notice, Started
from selfcorrect.core.redaction import Redactor
from selfcorrect.core.result import Result
from selfcorrect.core.text import read_document
from selfcorrect.correction import Solver
from selfcorrect.project.branches import Repository
from selfcorrect.project.reader import read_project
from selfcorrect.store.runs import open_store

MOST_LOSSES = 3


class WorkerLost(EnvironmentFailure):
    """The run can go on elsewhere."""


@dataclass
class Errand:
    job: Job
    flags: Mapping[str, Any]
    emit: Emit
    solver: Solver
    again: bool
    _fingerprint: str = ""
    _run: str | None = None

    def carry_out(self) -> Report:
        """Whatever goes wrong is this job's result, and the others go on."""
        try:
            return self._report()
        except KeyboardInterrupt:
            return Report.of(self.job, Result(status="interrupted", message="Interrupted.", run=self._run))
        except SelfcorrectError as error:
            return Report(self.job, Result(status="error", message=str(error), run=self._run), error.exit_code)
        except Exception as error:
            message = f"Unexpected {type(error).__name__}: {error}. Please report it."
            return Report(self.job, Result(status="error", message=message, run=self._run), SelfcorrectError.exit_code)

    def _report(self) -> Report:
        job = self.job
        goal = read_document(job.prompt, "prompt") if job.prompt else ""
        settings, before = load_settings(job.root, self.flags), read_project(job.root).tree
        self._fingerprint = fingerprint(goal, before, settings)
        bookmark = None if self.again else read_bookmark(job)
        if bookmark and bookmark.fingerprint != self._fingerprint:
            bookmark = None
        if bookmark and bookmark.result and self._is_delivered(bookmark.result):
            return Report.of(job, bookmark.result, recalled=True)
        result = self._persevere(bookmark.run if bookmark and not bookmark.result else None)
        after = read_project(job.root).tree
        # A result says nothing of files that were edited meanwhile.
        is_current = result.status != "conflict" and set(after.changes_from(before)) <= set(result.changed)
        may_clear_up = result.status == "interrupted" or result.failure in ("environment", "dependency")
        if result.run and is_current and not may_clear_up:
            kept = Result.from_dict(Redactor.for_user(self.flags.get("api_key")).data(result.to_dict()))
            self._keep(Bookmark(fingerprint(goal, after, settings), result.run, kept))
        return Report.of(job, result)

    def _is_delivered(self, result: Result) -> bool:
        if not result.branch:
            return True
        try:
            with open_store(self.job.root, create=False, lock=False) as store:
                return not store.has_lost_branch(store.find(result.run))
        except UsageError:  # `clean` has removed the run, and with it the record of its commit
            return Repository(self.job.root).tip(result.branch) is not None

    def _persevere(self, unfinished: str | None) -> Result:
        for _ in range(MOST_LOSSES):
            try:
                return self._go_on(unfinished)
            except WorkerLost:
                self.emit(Notice("Its worker was lost. It goes on from the model's last reply.", warning=True))
                unfinished = self._run
        raise EnvironmentFailure(f"Its worker was lost {MOST_LOSSES} times. See the workers' logs, and their memory.")

    def _go_on(self, unfinished: str | None) -> Result:
        job, caller = self.job, Caller(self.flags, self._hear, solver=self.solver)
        if unfinished:
            # It may have been undone or cleaned away. Any other fault shows again below.
            with suppress(UsageError):
                if not _has_passed(unfinished, job):
                    return caller.resume(unfinished, job.root)
        return caller.develop(job.prompt, job.root) if job.prompt else caller.fix(job.root)

    def _hear(self, event: Event) -> None:
        if isinstance(event, Started):
            self._run = event.run
            self._keep(Bookmark(self._fingerprint, event.run))
        self.emit(event)

    def _keep(self, bookmark: Bookmark) -> None:
        try:
            write_bookmark(self.job, bookmark)
        except OSError as error:
            self.emit(Notice(f"Cannot note the batch's progress ({error.strerror}), so it will not resume.", True))


def _has_passed(run: str, job: Job) -> bool:
    """Then `resume` would only repeat that, although the files are as they were before its work."""
    with open_store(job.root, create=False, lock=False) as store:
        return store.find(run).has_passed
