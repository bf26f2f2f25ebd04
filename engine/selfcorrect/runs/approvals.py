"""Asking the user to approve changes, new packages and updated tests, for hints, and what a call should do."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from selfcorrect.core.budget import RunHalted
from selfcorrect.core.events import Decided, Emit, Notice
from selfcorrect.core.interaction import AnswerDecider, BehaviorDecider, Decider, Decision, Journal
from selfcorrect.core.proposal import Proposal
from selfcorrect.dependencies.entries import DependencyEntry
from selfcorrect.parsers.issue import is_issue, without_evidence
from selfcorrect.validator.contract import Contract
from selfcorrect.validator.new_packages.policy import NewPackagePolicy
from selfcorrect_prompts import render


@dataclass(kw_only=True)
class Approvals:
    """Asks the user a run's questions, and records the answers in the journal so that a resumed run reuses them."""

    decider: Decider | None
    confirm_changes: bool
    journal: Journal
    emit: Emit
    hints: tuple[str, ...] = ()
    """The hints that the user has given so far."""
    _package_answers: dict[str, bool] = field(default_factory=dict, init=False)
    _behavior_answers: dict[str, bool] = field(default_factory=dict, init=False)

    def review_change(self, attempt: int) -> str | None:
        """Return None if the change that was just shown may run, or else the refusal, worded for its author.

        Raises:
            RunHalted: The user asked to stop.
        """
        question = f"confirm {attempt}"
        if recorded := self.journal.lookup(question):
            decision = Decision(**recorded)
        else:
            decision = self.decider.confirm() if self.decider and self.confirm_changes else Decision("accept")
            if decision.action == "stop":
                raise RunHalted("interrupted", "Stopped, as you asked.")
            self.journal.record(question, asdict(decision))
        if self.confirm_changes or decision.action != "accept":
            self._apply_decision(attempt, decision.action, decision.hint)
        return None if decision.action == "accept" else render("refusals", reason="person")

    def review_new_packages(self, proposal: Proposal, contract: Contract) -> str | None:
        """Return None if the packages that `proposal` adds are allowed, or else the refusal. May ask the user."""
        goal = contract.policy.goal
        # An issue may list all that its reporter has installed, which asks for none of it.
        request = "\n\n".join((without_evidence(goal) if is_issue(goal) else goal, *self.hints))
        package_policy = NewPackagePolicy(
            contract.base, contract.policy.settings, request, trusts_locks=proposal.author_kind == "agent"
        )
        rejections = package_policy.find_rejections(proposal.tree, self._allows_package)
        if not rejections:
            return None
        reasons = " ".join(finding.message for finding in rejections)
        self.emit(Notice(f"The change is refused. {reasons}", warning=True))
        return reasons

    def allows_behavior_changes(self, attempt: int, changes: Sequence[str]) -> bool:
        """Return whether the user lets their tests be updated as `changes` say. They are asked once for each set.

        Raises:
            RunHalted: The user asked to stop.
        """
        question = f"behavior {hashlib.sha256(ascii(sorted(changes)).encode()).hexdigest()}"
        if question not in self._behavior_answers:
            if recorded := self.journal.lookup(question):
                decision = Decision(**recorded)
            else:
                decision = Decision("reject")
                if isinstance(self.decider, BehaviorDecider):
                    decision = self.decider.allow_behavior_change(changes)
                if decision.action == "stop":
                    raise RunHalted("interrupted", "Stopped, as you asked.")
                self.journal.record(question, asdict(decision))
            self._apply_decision(attempt, decision.action, decision.hint)
            self._behavior_answers[question] = decision.action == "accept"
        return self._behavior_answers[question]

    def ask_for_hint(self, attempt: int, reason: str) -> bool:
        """Ask the user for a hint because the loop is stuck for `reason`, and return whether they gave one."""
        question = f"hint {attempt}"
        if recorded := self.journal.lookup(question):
            decision = Decision(**recorded)
        else:
            hint = self.decider.hint(reason) if self.decider else None
            if not hint:
                return False
            decision = Decision("accept", hint)
            self.journal.record(question, asdict(decision))
        self._apply_decision(attempt, "hint", decision.hint)
        return True

    def ask_for_behavior(self, call: str, options: Sequence[str]) -> str | None:
        """Return what the user says that `call` should do, or None if they leave it open or cannot be asked."""
        question = f"call {call}"
        if not (answer := self.journal.lookup(question)):
            decider = self.decider
            answer = {
                "behaviour": decider.choose_behavior(call, options) if isinstance(decider, AnswerDecider) else None
            }
            self.journal.record(question, answer)
        return str(answer["behaviour"]) if answer["behaviour"] else None

    def _allows_package(self, package: DependencyEntry) -> bool:
        """Ask about a package once in a run. If there is no one to ask, that is recorded too, for a resumed run."""
        question = f"package {package.ecosystem} {package.label}"
        if question in self._package_answers:
            return self._package_answers[question]
        answer = self.journal.lookup(question)
        if not answer:
            action = self.decider.allow_package(package.label, package.file).action if self.decider else None
            if action == "stop":
                raise RunHalted("interrupted", "Stopped, as you asked.")
            answer = {"asked": action is not None, "allowed": action == "accept"}
            self.journal.record(question, answer)
        if answer["asked"]:
            self._package_answers[question] = answer["allowed"]
            self.emit(Notice(f"You {'allowed' if answer['allowed'] else 'refused'} the package {package.label}."))
        return bool(answer["allowed"])

    def _apply_decision(self, attempt: int, action: str, hint: str | None) -> None:
        if hint:
            self.hints += (hint,)
        self.emit(Decided(attempt, action, hint))
