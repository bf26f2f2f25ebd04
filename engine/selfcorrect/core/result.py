"""What a command returns, and what `--json` prints."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from pydantic import TypeAdapter

from selfcorrect.core.proposal import AttemptHistory, AuthorKind
from selfcorrect.core.verdict import (
    CHANGED_BEHAVIOR,
    ComponentCounts,
    Counts,
    Evidence,
    FailureKind,
    Finding,
    Verdict,
    Violation,
)

Status = Literal["passed", "unverified", "failed", "stuck", "budget", "rejected", "conflict", "error", "interrupted"]

_MAX_FINDINGS = 100


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of a command. Its fields, apart from `verdict`, are the keys that `--json` prints."""

    schema: int = 1
    status: Status
    message: str
    evidence: Evidence | None = None
    sandbox: str | None = None
    failure: FailureKind | None = None
    tests: Counts = field(default_factory=Counts)
    components: tuple[ComponentCounts, ...] = ()
    """The tests of each part of the project."""
    unbuilt_tests: tuple[str, ...] = ()
    """The tests that did not run because a build tag, a feature or another condition leaves them out."""
    findings: tuple[Finding, ...] = ()
    violations: tuple[Violation, ...] = ()
    attempts: int = 0
    fixed_by: AuthorKind | None = None
    """Who made the change that passed."""
    weak_checks: bool = False
    """The change may be wrong although it passes, so the status is `unverified`. `message` says why."""
    changed: tuple[str, ...] = ()
    new_packages: tuple[str, ...] = ()
    """Packages that the change adds to the project's manifests."""
    dropped_tests: tuple[str, ...] = ()
    rewritten_tests: tuple[str, ...] = ()
    patch: str | None = None
    """A file with the changes that were found but not written."""
    model: str | None = None
    run: str | None = None
    diagnosis: str | None = None
    """The model's latest diagnosis of the root cause."""
    branch: str | None = None
    seconds: float | None = None
    tokens: int = 0
    cost: float | None = None
    """In US dollars. None where it is unknown."""
    base: str | None = None
    head: str | None = None
    """With `base`, the commits whose merge was judged."""
    merged_tree: str | None = None
    """Git's id for the files of that merge."""
    conflicts: tuple[str, ...] = ()
    preexisting_failures: tuple[str, ...] = ()
    """Checks that fail on the base too, and so are not held against the branch."""
    behavior_changes: tuple[str, ...] = ()
    """A sentence with the old and the new value for each test that now expects something else, allowed or not."""
    untested_lines: tuple[str, ...] = ()
    """The new code that no test runs, as `path:line` or `path:first-last`, or as `path` if there is no test at all."""
    unmeasured_files: tuple[str, ...] = ()
    """Changed source files for which it is not known which lines the tests run."""
    tests_notice_undo: bool | None = None
    """Whether a test fails if the change to the code is undone. None if that was not tried."""
    notes: tuple[str, ...] = ()
    """Remarks that qualify the status."""
    verdict: Verdict = field(default=Verdict(), repr=False, compare=False)
    """Every case and every finding, for reports. It grows with the project, so the JSON leaves it out."""

    @classmethod
    def from_verdict(cls, verdict: Verdict) -> "Result":
        """Build the result of one validation."""
        gaps = verdict.gaps if verdict.passed else ()
        status: Status
        if verdict.passed:
            status = "unverified" if gaps else "passed"
        else:
            status = "failed" if verdict.findings else "rejected"
        return cls(
            status=status,
            message=" ".join((verdict.summary, *gaps)),
            evidence=verdict.evidence,
            failure=verdict.failure,
            tests=verdict.counts,
            components=verdict.components,
            unbuilt_tests=verdict.unbuilt_tests,
            findings=verdict.findings[:_MAX_FINDINGS],
            violations=verdict.violations[:_MAX_FINDINGS],
            verdict=verdict,
        )

    @classmethod
    def from_history(cls, history: AttemptHistory) -> "Result":
        """Build the result of a run from its best attempt."""
        result = replace(cls.from_verdict(history.best.verdict), attempts=history.attempts_used)
        fix = history.passing_proposal
        if not fix:
            return result
        return replace(result, fixed_by=fix.author_kind, weak_checks=bool(fix.doubts))

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Result":
        """Rebuild a result from the output of `to_dict`."""
        return TypeAdapter(cls).validate_python(values)

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def only_changes_behavior(self) -> bool:
        """Whether the only objection is that tests now expect something else, which is for a person to decide."""
        return self.status == "rejected" and {violation.kind for violation in self.violations} == {CHANGED_BEHAVIOR}

    @property
    def component_lines(self) -> list[str]:
        """A line for each component, unless the whole project is one."""
        is_whole = [component.root for component in self.components] == ["."]
        return [] if is_whole else list(map(str, self.components))

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-compatible data, without `verdict`."""
        values = asdict(replace(self, verdict=Verdict()))
        return {key: _as_json(value) for key, value in values.items() if key != "verdict"}


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    return [_as_json(item) for item in value] if isinstance(value, tuple) else value
