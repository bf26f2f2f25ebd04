"""What the loop and an author say to each other."""

from dataclasses import dataclass, replace
from typing import Literal

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Verdict

Move = Literal["draft", "repair", "redraft", "agent", "search"]
AuthorKind = Literal["model", "search", "agent"]

_AUTHOR_KINDS: dict[Move, AuthorKind] = {"search": "search", "agent": "agent"}


@dataclass(frozen=True)
class RepairTarget:
    path: str
    name: str | None = None
    """A definition's dotted name; None for the file as a whole."""

    def __str__(self) -> str:
        return f"{self.path}::{self.name}" if self.name else self.path


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    targets: tuple[RepairTarget, ...]


@dataclass(frozen=True)
class Proposal:
    tree: Tree
    move: Move
    diagnosis: Diagnosis | None = None
    refusal: str | None = None
    """Why a reply could not be used, in words for whoever wrote it."""
    doubts: tuple[str, ...] = ()
    """Why the checks are too weak to show it right. With any, a pass ends as `unverified`."""

    @property
    def author_kind(self) -> AuthorKind:
        return _AUTHOR_KINDS.get(self.move, "model")


@dataclass(frozen=True)
class Dispute:
    """The author holds that a model-written test is wrong. Only the loop may act on that."""

    test: str
    reason: str
    may_drop: bool
    """The assertion that was found wrong is all that the test checks."""
    corrected: str | None
    """The test's file with only that mistake corrected."""


@dataclass(frozen=True)
class AuthorExhausted:
    reason: str


@dataclass(frozen=True)
class Candidate:
    tree: Tree
    verdict: Verdict
    attempt: int = 0


@dataclass(frozen=True)
class Attempt:
    proposal: Proposal
    verdict: Verdict
    improved: bool
    """It came nearer to a pass than anything before it."""


@dataclass(frozen=True)
class AttemptHistory:
    start: Candidate
    best: Candidate
    attempts: tuple[Attempt, ...] = ()
    disputed: frozenset[str] = frozenset()
    restart_index: int = 0
    """How many attempts came before the last hint or revision of a test. Their failing says little now."""
    suggestion: Proposal | None = None
    """An edit that passes on weak evidence. It becomes the `unverified` patch if nothing better is found."""

    @property
    def attempts_used(self) -> int:
        """The attempts that count against `max_attempts`. What a search finds is free."""
        return sum(attempt.proposal.move != "search" for attempt in self.attempts)

    @property
    def passing_proposal(self) -> Proposal | None:
        """The proposal that made the checks pass."""
        return self.attempts[self.best.attempt - 1].proposal if self.best.attempt and self.best.verdict.passed else None

    def has_tried(self, tree: Tree) -> bool:
        return tree.digest in (self.start.tree.digest, *(each.proposal.tree.digest for each in self.attempts))

    def cached_verdict(self, tree: Tree) -> Verdict | None:
        """If it has been judged by the checks as they now stand."""
        judged = (each for each in self.attempts[self.restart_index :] if each.proposal.tree.digest == tree.digest)
        return next((each.verdict for each in judged if each.verdict.code_findings), None)

    def with_attempt(self, proposal: Proposal, verdict: Verdict) -> "AttemptHistory":
        attempt = Attempt(proposal, verdict, improved=verdict.score > self.best.verdict.score)
        keep = attempt.improved or self._is_first_draft(proposal, verdict) or self._is_sideways_move(proposal, verdict)
        # A check that now gets as far as something that the sandbox lacks ends the run: no author may work around it.
        keep |= not verdict.violations and any(found.kind == "environment" and found.test for found in verdict.findings)
        is_new = proposal.tree is not self.best.tree
        best = Candidate(proposal.tree, verdict, len(self.attempts) + 1) if keep and is_new else self.best
        return replace(self, best=best, attempts=(*self.attempts, attempt))

    def _is_sideways_move(self, proposal: Proposal, verdict: Verdict) -> bool:
        """Mending one of two faults may not move a single test. An edit that changes no failure is mere clutter."""
        before, after = (
            [(found.test, found.message) for found in each.findings] for each in (self.best.verdict, verdict)
        )
        return verdict.score == self.best.verdict.score and (before != after or proposal.move == "draft")

    def _is_first_draft(self, proposal: Proposal, verdict: Verdict) -> bool:
        """Code with a fault is worth more than no code, unless it breaks what worked."""
        adds_files = any(path not in self.best.tree for path in proposal.tree)
        harmless = (
            not verdict.violations
            and verdict.failure != "dependency"
            and self.best.verdict.passing_ids <= verdict.passing_ids
        )
        return proposal.move == "draft" and adds_files and harmless
