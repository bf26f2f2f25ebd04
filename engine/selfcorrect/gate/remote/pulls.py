"""The gate for one pull request: judge its exact merge, say so, and merge it if that is wanted and allowed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from selfcorrect.core.config import PROJECT_FILE
from selfcorrect.core.errors import UsageError
from selfcorrect.core.result import Result
from selfcorrect.core.text import clip
from selfcorrect.gate import merging, scope
from selfcorrect.gate.failures import label
from selfcorrect.gate.judgement import Judge
from selfcorrect.gate.merging import Conflict, Merge
from selfcorrect.gate.remote.decision import Clearance, Decision
from selfcorrect.gate.remote.github import GitHub
from selfcorrect.gate.remote.landing import Landing, is_same
from selfcorrect.gate.remote.mirror import Mirror
from selfcorrect.gate.remote.patience import Patience
from selfcorrect.gate.remote.publishing import Publisher, is_inconclusive
from selfcorrect.gate.remote.records import Pull
from selfcorrect.gate.remote.terms import Terms
from selfcorrect.report.markdown import markdown_report

_MOST_ROUNDS = 8


@dataclass(frozen=True)
class PullGate:
    github: GitHub
    mirror: Mirror
    judge: Judge
    terms: Terms
    patience: Patience
    redact: Callable[[str], str]

    def decide(
        self,
        number: int,
        base: str,
        cleared: Clearance | None = None,
        remember: Callable[[Clearance], None] = lambda _: None,
    ) -> Decision:
        """`remember` is told before a merge is sent. After a crash, what it was told comes back as `cleared`."""
        passed: Decision | None = None
        for round in range(_MOST_ROUNDS):
            if not (pull := self.github.pull(number)):
                return Decision("closed", "It does not exist.")
            if cleared and (landed := self._landing.landed(pull, cleared)):
                return self._commented(pull, cleared.head, cleared.report, _after(passed, landed))
            if refusal := self._refusal(pull, base):
                return refusal
            if not (decision := self._review(pull)):
                self.patience.note("revalidating", f"Pull request #{number} or its base has moved.")
                self.patience.sleep(self.patience.delay(round + 1))
                continue
            assert decision.result
            report, merge = self.redact(markdown_report(decision.result)), decision.merge
            if self.terms.publishes:
                self._publisher.status(pull.head, decision.result)
            if decision.fate != "passed" or not self.terms.method or not merge:
                return self._commented(pull, pull.head, report, decision)
            passed, cleared = decision, Clearance(merge.head, merge.base, merge.tree_id, report)
            remember(cleared)
            # The comment comes last, because Jules may answer one with a push.
            if landed := self._landing.land(pull, cleared):
                return self._commented(pull, pull.head, report, _after(passed, landed))
            self.patience.note("revalidating", f"Pull request #{number} or its base moved before the merge.")
        return Decision("held", f"It or its base moved during each of {_MOST_ROUNDS} validations.")

    @cached_property
    def _landing(self) -> Landing:
        return Landing(self.github, self.mirror, self.terms, self.patience)

    @cached_property
    def _publisher(self) -> Publisher:
        return Publisher(self.github, self.patience, self.redact)

    def _refusal(self, pull: Pull, base: str) -> Decision | None:
        if not pull.is_open:
            return Decision("closed", f"Someone else has {'merged' if pull.merged else 'closed'} it.")
        if pull.base != base:
            return Decision("held", f"It is aimed at {pull.base}, not at {base}.")
        if self.terms.method and not pull.is_from(self.github.repo):
            return Decision("held", "It comes from a fork.")
        self.github.require_branch(base)
        return None

    def _review(self, pull: Pull) -> Decision | None:
        """None if the verdict is out of date by the time that there is one."""
        tip, head = self.mirror.fetch(pull.base, pull.number)
        if head != pull.head:
            return None
        self.patience.note("validating", f"Validating #{pull.number}: {head[:12]} onto {tip[:12]}.")
        try:
            decision = self._weigh(merging.merge(self.mirror.folder, tip, head))
        except UsageError as error:
            result = Result(status="error", message=str(error), base=tip, head=head)
            decision = Decision("held", f"It cannot be judged: {error}", result)
        now = self.github.pull(pull.number)
        return decision if now and is_same(now, pull) and self.github.tip(pull.base) == tip else None

    def _weigh(self, merge: Merge | Conflict) -> Decision:
        if isinstance(merge, Conflict):
            return Decision("conflict", f"It conflicts with its base: {_some(merge.paths)}.", merge.result)
        result = self.judge(merge)
        if result.status == "failed" and is_inconclusive(result):
            self.patience.note("revalidating", f"The checks were not conclusive: {result.message}")
            result = self.judge(merge)
        if paths := self._protected(merge):
            return Decision("held", f"It touches protected paths: {_some(paths)}.", result, merge)
        if is_inconclusive(result):
            return Decision("held", f"The checks were not conclusive: {result.message}", result, merge)
        if result.status == "unverified":  # no revision of the branch could make its tests run
            return Decision("held", result.message, result, merge)
        faults = [*map(label, result.findings), *(violation.reason for violation in result.violations)]
        reason = f"{result.message} {_some(faults)}" if faults and result.failure != "no-tests" else result.message
        return Decision("passed" if result.passed else "failed", reason, result, merge)

    def _protected(self, merge: Merge) -> list[str]:
        # The trees leave some files out, and the branch's own changes miss what a renamed folder carries along.
        paths = [*self.mirror.changed_paths(merge.base, merge.head), *merge.after.tree.changes_from(merge.before.tree)]
        settings = (violation.path or PROJECT_FILE for violation in scope.settings_change(merge))
        return sorted({*self.terms.protected_among(paths), *settings})

    def _commented(self, pull: Pull, head: str, report: str, decision: Decision) -> Decision:
        if self.terms.comment:
            is_told = decision.fate in ("passed", "failed")
            outcome = "" if is_told else f"{'Held for a person. ' if decision.fate == 'held' else ''}{decision.reason}"
            self._publisher.comment(pull.number, head, report, outcome)
        return decision


def _after(passed: Decision | None, landed: Decision) -> Decision:
    return replace(landed, result=passed.result) if passed else landed


def _some(items: Iterable[str]) -> str:
    return clip(", ".join(dict.fromkeys(items)), 300)
