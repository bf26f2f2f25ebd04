"""The person's say in a run."""

from dataclasses import asdict, dataclass, field

from selfcorrect.core.budget import RunHalted
from selfcorrect.core.events import Decided, Emit, Notice
from selfcorrect.core.interaction import Decider, Decision, Journal
from selfcorrect.core.proposal import Proposal
from selfcorrect.dependencies.entries import DependencyEntry
from selfcorrect.validator.contract import Contract
from selfcorrect.validator.new_packages.policy import NewPackagePolicy
from selfcorrect_prompts import render


@dataclass
class Approvals:
    decider: Decider | None
    confirm_changes: bool
    journal: Journal
    emit: Emit
    hints: tuple[str, ...] = ()
    _packages: dict[str, bool] = field(default_factory=dict, init=False)

    def review_change(self, attempt: int) -> str | None:
        """Why the change that was just shown may not run, in words for its author."""
        if recorded := self.journal.lookup(question := f"confirm {attempt}"):
            decision = Decision(**recorded)
        else:
            decision = self.decider.confirm() if self.decider and self.confirm_changes else Decision("accept")
            if decision.action == "stop":
                raise RunHalted("interrupted", "Stopped, as you asked.")
            self.journal.record(question, asdict(decision))
        if self.confirm_changes or decision.action != "accept":
            self._apply_decision(attempt, decision)
        return None if decision.action == "accept" else render("refusals", reason="person")

    def review_new_packages(self, proposal: Proposal, contract: Contract) -> str | None:
        """Why the packages that a proposal adds are refused, in words for its author. It may ask the person."""
        request = "\n\n".join((contract.policy.goal, *self.hints))
        admission = NewPackagePolicy(
            contract.base, contract.policy.settings, request, trusts_locks=proposal.author_kind == "agent"
        )
        if not (refusals := admission.find_rejections(proposal.tree, self._allows_package)):
            return None
        reasons = " ".join(finding.message for finding in refusals)
        self.emit(Notice(f"The change is refused. {reasons}", warning=True))
        return reasons

    def _allows_package(self, package: DependencyEntry) -> bool:
        """Ask once a run for each package. That nobody could be asked is recorded too, so a resumed run repeats it."""
        if (question := f"package {package.ecosystem} {package.label}") in self._packages:
            return self._packages[question]
        if not (answer := self.journal.lookup(question)):
            action = self.decider.allow_package(package.label, package.file).action if self.decider else None
            if action == "stop":
                raise RunHalted("interrupted", "Stopped, as you asked.")
            self.journal.record(question, answer := {"asked": action is not None, "allowed": action == "accept"})
        if answer["asked"]:
            self._packages[question] = answer["allowed"]
            self.emit(Notice(f"You {'allowed' if answer['allowed'] else 'refused'} the package {package.label}."))
        return bool(answer["allowed"])

    def ask_for_hint(self, attempt: int, reason: str) -> bool:
        if recorded := self.journal.lookup(question := f"hint {attempt}"):
            decision = Decision(**recorded)
        elif self.decider and (hint := self.decider.hint(reason)):
            self.journal.record(question, asdict(decision := Decision("accept", hint)))
        else:
            return False
        self._apply_decision(attempt, decision, action="hint")
        return True

    def _apply_decision(self, attempt: int, decision: Decision, action: str | None = None) -> None:
        self.hints += (decision.hint,) if decision.hint else ()
        self.emit(Decided(attempt, action or decision.action, decision.hint))
