"""The validator's verdict on a tree, and the test cases, findings and violations in it."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from selfcorrect.core.text import plural

Evidence = Literal["user-tests", "prompt-examples", "model-tests", "ran-only"]
CaseOutcome = Literal["passed", "failed", "error", "skipped"]
# Ordered from the furthest from working to the nearest: the first kind present names a verdict's failure.
FailureKind = Literal[
    "environment", "dependency", "syntax", "import", "memory", "limit", "timeout", "no-tests", "runtime", "assertion",
    "flaky",
]  # fmt: skip

MODEL_TESTS_HEADER = "Tests written by a model for selfcorrect. They may be wrong."

CHANGED_BEHAVIOR = "changed-behavior"
"""The kind of violation for a test that expects something else than before, and is no weaker."""

EVIDENCE_LEVELS: tuple[Evidence, ...] = get_args(Evidence)  # the strongest first
FAILURE_KINDS: tuple[FailureKind, ...] = get_args(FailureKind)


def strongest_evidence(levels: Iterable[Evidence]) -> Evidence | None:
    """Return the strongest of the evidence levels, or None if there are none."""
    return min(levels, key=EVIDENCE_LEVELS.index, default=None)


def id_aliases(test: str) -> set[str]:
    """Return a test's id, and the id without parameters that stands for all of its cases."""
    return {test, strip_parameters(test)}


def strip_parameters(test: str) -> str:
    """Return a test id without its trailing `[parameters]`."""
    path, separator, name = test.partition("::")
    return path + separator + name.partition("[")[0] if test.endswith("]") and separator else test


def split_test_id(test: str) -> tuple[str, str]:
    """Split a test id into its file and its dotted name in that file's outline."""
    path, _, name = strip_parameters(test).partition("::")
    if name and path.endswith(".java"):  # the id leaves out the class that the file is named after
        stem = posixpath.basename(path).removesuffix(".java")
        name = f"{stem}::{name.removeprefix(f'{stem}::')}"
    return path, name.replace("::", ".").replace(" > ", ".")


def format_paths(paths: Sequence[str], most: int = 5) -> str:
    """Join the first `most` paths with commas, and say how many more there are."""
    return ", ".join(paths[:most]) + (f" and {len(paths) - most:,} more" if len(paths) > most else "")


def meets_evidence(evidence: Evidence, required: Evidence) -> bool:
    """Return whether `evidence` is at least as strong as `required`."""
    return EVIDENCE_LEVELS.index(evidence) <= EVIDENCE_LEVELS.index(required)


@dataclass(frozen=True)
class Frame:
    """One frame of a stack trace."""

    file: str
    line: int
    function: str | None = None


@dataclass(frozen=True)
class Variable:
    """A local variable's value at the point of a failure."""

    name: str
    value: str
    """The value as a literal, truncated if it is long."""


@dataclass(frozen=True)
class Finding:
    """One thing that went wrong, and where."""

    kind: FailureKind
    message: str
    test: str | None = None
    file: str | None = None
    line: int | None = None
    expected: str | None = None
    actual: str | None = None
    call: str | None = None
    """The expression that gave `actual`."""
    hint: str | None = None
    """A further explanation, where the message alone is not enough."""
    frames: tuple[Frame, ...] = ()
    """The stack within the project, innermost last."""
    detail: str = ""
    variables: tuple[Variable, ...] = ()
    """A few plain values: of the frame in which the project's code raised, or the inputs of a test that failed."""

    @property
    def location(self) -> str | None:
        """The place as `file:line`, or as much of that as is known."""
        return f"{self.file}:{self.line}" if self.file and self.line else self.file

    @property
    def is_unfinished_work(self) -> bool:
        """Whether it names a part of the request that is not done, although the checks are green."""
        return self.kind == "no-tests" and self.file is not None

    @property
    def sentence(self) -> str:
        """The message, with a capital letter and a full stop."""
        return f"{self.message[:1].upper()}{self.message[1:]}."

    @property
    def headline(self) -> str:
        """The expected and actual values if they are known, and otherwise the message."""
        if self.expected is None:
            return self.message
        comparison = f"expected {self.expected}, got {self.actual}"
        return f"{self.call}: {comparison}" if self.call else comparison

    def moved_into(self, folder: str) -> "Finding":
        """Return the finding with its paths, which are relative to `folder`, made relative to the project."""
        if not folder:
            return self
        return replace(
            self,
            test=self.test and f"{folder}/{self.test}",
            file=self.file and posixpath.normpath(f"{folder}/{self.file}"),
            frames=tuple(replace(frame, file=posixpath.normpath(f"{folder}/{frame.file}")) for frame in self.frames),
        )


@dataclass(frozen=True)
class Violation:
    """A broken rule, such as an edited test, that makes a change unacceptable even if its checks pass."""

    kind: str
    reason: str
    path: str | None = None


@dataclass(frozen=True)
class Counts:
    """The number of test cases with each outcome."""

    passed: int = 0
    failed: int = 0
    errors: int = 0
    skipped: int = 0

    @classmethod
    def from_outcomes(cls, outcomes: Iterable[CaseOutcome]) -> "Counts":
        counts = Counter(outcomes)
        return cls(counts["passed"], counts["failed"], counts["error"], counts["skipped"])

    def __str__(self) -> str:
        others = {
            "failed": self.failed,
            "error" if self.errors == 1 else "errors": self.errors,
            "skipped": self.skipped,
        }
        return ", ".join([f"{self.passed} passed", *(f"{count} {word}" for word, count in others.items() if count)])


@dataclass(frozen=True)
class ComponentName:
    """The root folder and the language of one part of a project. The root of the whole project is "."."""

    root: str
    language: str

    def __str__(self) -> str:
        return f"{self.root} ({self.language})"


@dataclass(frozen=True)
class ComponentCounts(ComponentName):
    """The outcomes of one component's tests."""

    tests: Counts

    def __str__(self) -> str:
        return f"{super().__str__()}: {self.tests}"


@dataclass(frozen=True)
class Case:
    """The outcome of one test, example or program run."""

    id: str
    outcome: CaseOutcome
    origin: Evidence
    component: ComponentName | None = field(default=None, compare=False)
    """The component whose suite holds the test."""


@dataclass(frozen=True)
class UnbuiltCode:
    """A file, or a part of one, that a build tag, a feature or another condition keeps out of every test run."""

    path: str
    lines: tuple[int, int] | None = None
    """Its first and its last line, or None for the whole file."""
    command: str | None = None
    """A command that is likely to build it."""
    tests: tuple[str, ...] = ()
    is_compiled: bool = False
    """Whether a command that runs no tests compiles it all the same."""


@dataclass(frozen=True)
class Verdict:
    """The result of validating one tree."""

    cases: tuple[Case, ...] = ()
    findings: tuple[Finding, ...] = ()
    violations: tuple[Violation, ...] = ()
    evidence: Evidence | None = None
    """The best check that shows, or would show, the requested work done."""
    unmet: int = 0
    """How many of the expected tests were not seen to pass."""
    gaps: tuple[str, ...] = ()
    """What the checks did not cover, such as tests that did not run: sentences that name the files and say what to do.

    A verdict that passed but has gaps is reported as `unverified`.
    """
    excluded: tuple[str, ...] = ()
    """The test files and changed source files that were not checked because the setting `exclude` names them."""
    behavior_changes: tuple[str, ...] = ()
    """For a pass that updates the user's tests: a sentence for each, with its old and its new expected value."""
    unbuilt: tuple[UnbuiltCode, ...] = ()
    is_partial: bool = False
    """Whether only some tests ran, because they already showed that the tree is no better than its base."""

    @property
    def passed(self) -> bool:
        """Whether some test passed, with no finding or violation. Other tests may not have run: see `gaps`."""
        return not self.findings and not self.violations and bool(self.passing_ids)

    @property
    def passing_ids(self) -> frozenset[str]:
        return frozenset(case.id for case in self.cases if case.outcome == "passed")

    @property
    def counts(self) -> Counts:
        return Counts.from_outcomes(case.outcome for case in self.cases)

    @property
    def unbuilt_tests(self) -> tuple[str, ...]:
        """The tests that did not run because the build leaves them out."""
        return tuple(dict.fromkeys(test for code in self.unbuilt for test in code.tests))

    @property
    def components(self) -> tuple[ComponentCounts, ...]:
        """The counts of each component whose tests ran."""
        outcomes = defaultdict[ComponentName, list[CaseOutcome]](list)
        for case in self.cases:
            if case.component:
                outcomes[case.component].append(case.outcome)
        return tuple(
            ComponentCounts(name.root, name.language, Counts.from_outcomes(outcomes[name])) for name in outcomes
        )

    @property
    def failure(self) -> FailureKind | None:
        """The most basic kind of failure among the findings, or None if there are no findings."""
        return min((finding.kind for finding in self.findings), key=FAILURE_KINDS.index, default=None)

    @property
    def code_findings(self) -> tuple[Finding, ...]:
        """The findings that the code is to blame for, the most basic first."""
        findings = (finding for finding in self.findings if finding.kind not in ("environment", "dependency", "flaky"))
        return tuple(sorted(findings, key=lambda finding: FAILURE_KINDS.index(finding.kind)))

    @property
    def summary(self) -> str:
        """The verdict in one sentence. More follow if tests were left out, or if tests exist but none ran."""
        left_out = f" Left out by `exclude`: {format_paths(self.excluded)}." if self.excluded else ""
        if files := list(dict.fromkeys(code.path for code in self.unbuilt if code.tests)):
            tests = plural(len(self.unbuilt_tests), "test")
            left_out += f" Not built, and so not run: {tests} in {format_paths(files)}."
        if self.passed:
            return f"{self.counts}.{left_out}"
        if self.failure == "no-tests":
            return " ".join((self.findings[0].sentence, *self.gaps)) + left_out
        if not self.cases and self.violations:
            return self.violations[0].reason
        counts = f"{self.counts} ({self.failure})." if self.failure else f"{self.counts}."
        return f"{counts} The other tests were not run." if self.is_partial else counts

    @property
    def score(self) -> tuple[bool, bool, int, int, int]:
        """A sort key for verdicts. A greater score is nearer to a pass."""
        nearness = FAILURE_KINDS.index(self.failure) if self.failure else len(FAILURE_KINDS)
        return self.passed, not self.violations, len(self.passing_ids), nearness, -len(self.findings)
