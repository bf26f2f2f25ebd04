"""`validate --repo --pr`: one pull request through the gate."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Notice
from selfcorrect.core.result import Result, Status
from selfcorrect.core.settings import Settings
from selfcorrect.gate.judgement import Judge
from selfcorrect.gate.remote.access import Access, own_settings
from selfcorrect.gate.remote.decision import Decision, Fate, PullResult
from selfcorrect.gate.remote.github import GitHub
from selfcorrect.gate.remote.mirror import Mirror
from selfcorrect.gate.remote.patience import Clock, Patience
from selfcorrect.gate.remote.pulls import PullGate
from selfcorrect.gate.remote.records import Pull
from selfcorrect.gate.remote.terms import Terms, merge_method

_MERGE_WAIT = 30  # someone is waiting at the terminal
_UNMERGED: Mapping[Fate, Status] = {"conflict": "conflict", "mismatch": "failed"}


def validate_pull(
    number: int,
    table_flags: Mapping[str, object],
    flags: Mapping[str, object],
    judge_in: Callable[[Path, Settings, Mapping[str, object], Emit], Judge],
    emit: Emit,
    *,
    comment: bool,
) -> PullResult:
    settings = own_settings(flags, table_flags)
    table = settings.jules
    access = Access.of(table, to_write=comment or table.merge)
    redact = access.redactor()
    patience = Patience(Clock(), table.retries, table.backoff, lambda _, text: emit(Notice(redact(text))))
    with closing(GitHub(access, patience)) as github, TemporaryDirectory(prefix="selfcorrect-pull-") as folder:
        pull = _open_pull(github, number, to_merge=table.merge)
        method = merge_method(github, pull.base, table.merge_method) if table.merge else None
        terms = Terms(method, comment, table.merge_wait or _MERGE_WAIT, table)
        mirror, judge = Mirror(Path(folder), access, patience), judge_in(Path(folder), settings, flags, emit)
        decision = PullGate(github, mirror, judge, terms, patience, redact).decide(number, pull.base)
    result = _result(decision, to_merge=table.merge)
    if result.status == "error":
        raise UsageError(result.message)
    values = {field.name: getattr(result, field.name) for field in fields(result)}
    return PullResult(**values, repo=access.repo, pr=number, merged=bool(decision.commit), merge_commit=decision.commit)


def _open_pull(github: GitHub, number: int, *, to_merge: bool) -> Pull:
    if not (pull := github.pull(number)):
        raise UsageError(f"{github.repo} has no pull request #{number}. Check the number.")
    if not pull.is_open:
        raise UsageError(f"Pull request #{number} is {'merged' if pull.merged else 'closed'}. Name an open one.")
    if to_merge and not pull.is_from(github.repo):
        raise UsageError(f"Pull request #{number} comes from a fork. Leave out --merge, and merge it after a review.")
    return pull


def _result(decision: Decision, *, to_merge: bool) -> Result:
    """With --merge, a pass means that it is merged."""
    result = decision.result or Result(status="rejected", message=decision.reason)
    if decision.fate in ("passed", "failed") or decision.reason == result.message or result.status == "conflict":
        return result
    if decision.fate == "merged" or not to_merge or not result.passed:
        return replace(result, notes=(*result.notes, decision.reason))
    message = decision.reason if decision.commit else f"Not merged. {decision.reason}"
    return replace(result, status=_UNMERGED.get(decision.fate, "rejected"), message=message)
