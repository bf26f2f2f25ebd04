"""`validate --repo --pr`: one pull request through the gate.

The gate for one pull request: judge its exact merge, say so, and merge it if that is wanted and allowed.

A verdict on GitHub: a commit status, and one comment for each head.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from selfcorrect.config.load import PROJECT_FILE, load_user_settings
from selfcorrect.config.schema import Settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Notice
from selfcorrect.core.result import Result, Status
from selfcorrect.core.text import make_printable, truncate
from selfcorrect.gate import merge as merging
from selfcorrect.gate import merge_rules
from selfcorrect.gate.decision import ApprovedMerge, PullDecision, PullResult, PullStatus
from selfcorrect.gate.failures import failure_label
from selfcorrect.gate.merge import Merge, MergeConflict
from selfcorrect.gate.pull_merger import MergeOptions, PullMerger, choose_merge_method, is_pull_unchanged
from selfcorrect.gate.validate import MergeValidator
from selfcorrect.github.auth import GitHubAccess
from selfcorrect.github.client import GitHubClient, PullRequest
from selfcorrect.github.mirror import RepositoryMirror
from selfcorrect.github.retry import Clock, RetryPolicy
from selfcorrect.report.markdown import render_pull_request_comment, render_result_markdown


@dataclass(frozen=True)
class ResultPublisher:
    github: GitHubClient
    retry: RetryPolicy
    redact: Callable[[str], str]

    def post_status(self, head: str, result: Result) -> None:
        state = "success" if result.passed else "error" if is_inconclusive(result) else "failure"
        words = " ".join(make_printable(self.redact(f"{result.status}: {result.message}")).split())
        # GitHub refuses characters beyond the first plane here.
        self.github.set_status(head, state, "".join(each for each in words if ord(each) <= 0xFFFF))

    def post_comment(self, number: int, head: str, report: str, outcome: str) -> None:
        marker = f"<!-- selfcorrect:{head} -->"
        body = f"{marker}\n{self.redact(render_pull_request_comment(report, outcome))}"

        def attempt() -> None:
            marked = (each for each in self.github.list_comments(number) if (each.body or "").startswith(marker))
            ours = next(filter(self.github.is_own_comment, marked), None)  # anyone can write the marker
            if ours and (ours.body or "").strip() == body.strip():
                return
            answer = self.github.edit_comment(ours, body) if ours else self.github.add_comment(number, body)
            if not answer.ok:  # as on a locked conversation
                self.retry.log("warning", f"GitHub takes no comment on #{number}: {answer.message}.")

        self.retry.call(attempt)


def is_inconclusive(result: Result) -> bool:
    """It did not pass, but the code may not be to blame."""
    kinds = {finding.kind for finding in result.findings}
    is_unsteady = bool(kinds) and kinds <= {"environment", "flaky"} and not result.violations
    return result.status in ("error", "budget") or is_unsteady


_MOST_ROUNDS = 8


@dataclass(frozen=True)
class PullRequestGate:
    github: GitHubClient
    mirror: RepositoryMirror
    validator: MergeValidator
    options: MergeOptions
    retry: RetryPolicy
    redact: Callable[[str], str]

    def decide(
        self,
        number: int,
        base: str,
        cleared: ApprovedMerge | None = None,
        remember: Callable[[ApprovedMerge], None] = lambda _: None,
    ) -> PullDecision:
        """`remember` is told before a merge is sent. After a crash, what it was told comes back as `cleared`."""
        passed: PullDecision | None = None
        for round in range(_MOST_ROUNDS):
            if not (pull := self.github.get_pull(number)):
                return PullDecision("closed", "It does not exist.")
            if cleared and (landed := self._merger.find_completed_merge(pull, cleared)):
                return self._post_comment(pull, cleared.head, cleared.report, _after(passed, landed))
            if refusal := self._refusal(pull, base):
                return refusal
            if not (decision := self._review(pull)):
                self.retry.log("revalidating", f"Pull request #{number} or its base has moved.")
                self.retry.sleep(self.retry.backoff_delay(round + 1))
                continue
            assert decision.result
            report, merge = self.redact(render_result_markdown(decision.result)), decision.merge
            if self.options.should_publish:
                self._publisher.post_status(pull.head, decision.result)
            if decision.status != "passed" or not self.options.method or not merge:
                return self._post_comment(pull, pull.head, report, decision)
            passed, cleared = decision, ApprovedMerge(merge.head, merge.base, merge.tree_id, report)
            remember(cleared)
            # The comment comes last, because Jules may answer one with a push.
            if landed := self._merger.merge(pull, cleared):
                return self._post_comment(pull, pull.head, report, _after(passed, landed))
            self.retry.log("revalidating", f"Pull request #{number} or its base moved before the merge.")
        return PullDecision("held", f"It or its base moved during each of {_MOST_ROUNDS} validations.")

    @cached_property
    def _merger(self) -> PullMerger:
        return PullMerger(self.github, self.mirror, self.options, self.retry)

    @cached_property
    def _publisher(self) -> ResultPublisher:
        return ResultPublisher(self.github, self.retry, self.redact)

    def _refusal(self, pull: PullRequest, base: str) -> PullDecision | None:
        if not pull.is_open:
            return PullDecision("closed", f"Someone else has {'merged' if pull.merged else 'closed'} it.")
        if pull.base != base:
            return PullDecision("held", f"It is aimed at {pull.base}, not at {base}.")
        if self.options.method and not pull.is_from(self.github.repo):
            return PullDecision("held", "It comes from a fork.")
        self.github.require_branch(base)
        return None

    def _review(self, pull: PullRequest) -> PullDecision | None:
        """None if the verdict is out of date by the time that there is one."""
        tip, head = self.mirror.fetch(pull.base, pull.number)
        if head != pull.head:
            return None
        self.retry.log("validating", f"Validating #{pull.number}: {head[:12]} onto {tip[:12]}.")
        try:
            decision = self._decide_merge(merging.merge_refs(self.mirror.folder, tip, head))
        except UsageError as error:
            result = Result(status="error", message=str(error), base=tip, head=head)
            decision = PullDecision("held", f"It cannot be judged: {error}", result)
        now = self.github.get_pull(pull.number)
        return (
            decision if now and is_pull_unchanged(now, pull) and self.github.get_branch_head(pull.base) == tip else None
        )

    def _decide_merge(self, merge: Merge | MergeConflict) -> PullDecision:
        if isinstance(merge, MergeConflict):
            return PullDecision("conflict", f"It conflicts with its base: {_join_unique(merge.paths)}.", merge.result)
        result = self.validator(merge)
        if result.status == "failed" and is_inconclusive(result):
            self.retry.log("revalidating", f"The checks were not conclusive: {result.message}")
            result = self.validator(merge)
        if paths := self._protected(merge):
            return PullDecision("held", f"It touches protected paths: {_join_unique(paths)}.", result, merge)
        if is_inconclusive(result):
            return PullDecision("held", f"The checks were not conclusive: {result.message}", result, merge)
        if result.status == "unverified":  # no revision of the branch could make its tests run
            return PullDecision("held", result.message, result, merge)
        faults = [*map(failure_label, result.findings), *(violation.reason for violation in result.violations)]
        reason = (
            f"{result.message} {_join_unique(faults)}" if faults and result.failure != "no-tests" else result.message
        )
        return PullDecision("passed" if result.passed else "failed", reason, result, merge)

    def _protected(self, merge: Merge) -> list[str]:
        # The trees leave some files out, and the branch's own changes miss what a renamed folder carries along.
        paths = [*self.mirror.changed_paths(merge.base, merge.head), *merge.after.tree.changes_from(merge.before.tree)]
        settings = (violation.path or PROJECT_FILE for violation in merge_rules.find_settings_changes(merge))
        return sorted({*self.options.find_protected(paths), *settings})

    def _post_comment(self, pull: PullRequest, head: str, report: str, decision: PullDecision) -> PullDecision:
        if self.options.comment:
            is_told = decision.status in ("passed", "failed")
            outcome = (
                "" if is_told else f"{'Held for a person. ' if decision.status == 'held' else ''}{decision.reason}"
            )
            self._publisher.post_comment(pull.number, head, report, outcome)
        return decision


def _after(passed: PullDecision | None, landed: PullDecision) -> PullDecision:
    return replace(landed, result=passed.result) if passed else landed


def _join_unique(items: Iterable[str]) -> str:
    return truncate(", ".join(dict.fromkeys(items)), 300)


_MERGE_WAIT = 30  # someone is waiting at the terminal
_UNMERGED: Mapping[PullStatus, Status] = {"conflict": "conflict", "mismatch": "failed"}


def validate_pull_request(
    number: int,
    jules_flags: Mapping[str, object],
    flags: Mapping[str, object],
    judge_in: Callable[[Path, Settings, Mapping[str, object], Emit], MergeValidator],
    emit: Emit,
    *,
    comment: bool,
) -> PullResult:
    settings = load_user_settings(flags, jules_flags)
    table = settings.jules
    access = GitHubAccess.from_settings(table, to_write=comment or table.merge)
    redact = access.make_redactor()
    patience = RetryPolicy(Clock(), table.retries, table.backoff, lambda _, text: emit(Notice(redact(text))))
    with closing(GitHubClient(access, patience)) as github, TemporaryDirectory(prefix="selfcorrect-pull-") as folder:
        pull = _open_pull(github, number, to_merge=table.merge)
        method = choose_merge_method(github, pull.base, table.merge_method) if table.merge else None
        terms = MergeOptions(method, comment, table.merge_wait or _MERGE_WAIT, table)
        mirror, judge = RepositoryMirror(Path(folder), access, patience), judge_in(Path(folder), settings, flags, emit)
        decision = PullRequestGate(github, mirror, judge, terms, patience, redact).decide(number, pull.base)
    result = _result(decision, to_merge=table.merge)
    if result.status == "error":
        raise UsageError(result.message)
    values = {field.name: getattr(result, field.name) for field in fields(result)}
    return PullResult(**values, repo=access.repo, pr=number, merged=bool(decision.commit), merge_commit=decision.commit)


def _open_pull(github: GitHubClient, number: int, *, to_merge: bool) -> PullRequest:
    if not (pull := github.get_pull(number)):
        raise UsageError(f"{github.repo} has no pull request #{number}. Check the number.")
    if not pull.is_open:
        raise UsageError(f"Pull request #{number} is {'merged' if pull.merged else 'closed'}. Name an open one.")
    if to_merge and not pull.is_from(github.repo):
        raise UsageError(f"Pull request #{number} comes from a fork. Leave out --merge, and merge it after a review.")
    return pull


def _result(decision: PullDecision, *, to_merge: bool) -> Result:
    """With --merge, a pass means that it is merged."""
    result = decision.result or Result(status="rejected", message=decision.reason)
    if decision.status in ("passed", "failed") or decision.reason == result.message or result.status == "conflict":
        return result
    if decision.status == "merged" or not to_merge or not result.passed:
        return replace(result, notes=(*result.notes, decision.reason))
    message = decision.reason if decision.commit else f"Not merged. {decision.reason}"
    return replace(result, status=_UNMERGED.get(decision.status, "rejected"), message=message)
