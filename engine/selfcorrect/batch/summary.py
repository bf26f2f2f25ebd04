"""What a batch returns, and what `--json` prints."""

from collections import Counter
from dataclasses import astuple, dataclass
from typing import Any

from selfcorrect.batch.jobs import Report
from selfcorrect.core.result import Result, Status
from selfcorrect.core.text import plural
from selfcorrect.core.verdict import EVIDENCE, Counts

_STATUS_BY_EXIT_CODE: dict[int, Status] = {0: "passed", 1: "failed", 130: "interrupted"}


@dataclass(frozen=True)
class Summary:
    reports: tuple[Report, ...]
    seconds: float

    @property
    def exit_code(self) -> int:
        """The gravest of the jobs'."""
        return max((report.exit_code for report in self.reports), default=0)

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(report.result.status for report in self.reports))

    @property
    def total(self) -> Result:
        """Its evidence is the weakest that any pass rests on. Only what this batch spent is counted as spent."""
        results = [report.result for report in self.reports]
        spent = [report.result for report in self.reports if not report.recalled and report.result.tokens]
        evidence = [each.evidence for each in results if each.passed and each.evidence]
        sandboxes = {each.sandbox for each in results if each.sandbox}
        others = "".join(f", {count} {status}" for status, count in self.counts.items() if status != "passed")
        return Result(
            status=_STATUS_BY_EXIT_CODE.get(self.exit_code, "error"),
            message=f"{self.counts.get('passed', 0)} of {plural(len(results), 'job')} passed{others}.",
            evidence=max(evidence, key=EVIDENCE.index, default=None),
            sandbox=sandboxes.pop() if len(sandboxes) == 1 else None,
            failure=next((each.failure for each in results if each.failure), None),
            tests=Counts(*map(sum, zip(*(astuple(each.tests) for each in results), strict=True))),
            attempts=sum(each.attempts for each in results),
            changed=tuple(str(report.job.root / path) for report in self.reports for path in report.result.changed),
            new_packages=tuple(sorted({name for each in results for name in each.new_packages})),
            seconds=round(self.seconds, 1),
            tokens=sum(each.tokens for each in spent),
            cost=None if any(each.cost is None for each in spent) else sum(each.cost or 0 for each in spent),
        )

    def to_dict(self) -> dict[str, Any]:
        jobs = [
            {"path": each.job.name, "dir": str(each.job.root), "recalled": each.recalled, **each.result.to_dict()}
            for each in self.reports
        ]
        return {**self.total.to_dict(), "counts": self.counts, "jobs": jobs}
