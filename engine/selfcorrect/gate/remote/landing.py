"""Merging on GitHub: only the commits that passed, only as its rules allow, and never twice."""

import re
from dataclasses import dataclass
from itertools import count

from selfcorrect.gate.remote.decision import Clearance, Decision
from selfcorrect.gate.remote.errors import NeedsPerson
from selfcorrect.gate.remote.github import GitHub
from selfcorrect.gate.remote.mirror import Mirror
from selfcorrect.gate.remote.patience import Patience
from selfcorrect.gate.remote.records import Pull
from selfcorrect.gate.remote.terms import Terms

_FEWEST_LOOKS = 5
_LONGEST_GAP = 30
_WAITS = {
    "blocked": "a rule of the branch is not met, such as a required review or check",
    "unstable": "another check on it is failing or has not finished",
}
_FINAL = re.compile(r"approving review|merge queue|is failing|rule violations(?!.*(?:expected|in progress))", re.I)


@dataclass(frozen=True)
class _NotYet:
    reason: str


@dataclass(frozen=True)
class Landing:
    github: GitHub
    mirror: Mirror
    terms: Terms
    patience: Patience

    def land(self, judged: Pull, cleared: Clearance) -> Decision | None:
        """None if the pull request or its base has changed, so that the clearance no longer holds."""
        deadline, looks = self.patience.now() + self.terms.wait, count(1)
        while isinstance(step := self.patience.retrying(lambda: self._attempt(judged, cleared)), _NotYet):
            look = next(looks)
            if look >= _FEWEST_LOOKS and self.patience.now() >= deadline:
                return _held(step.reason)
            if look == _FEWEST_LOOKS:
                self.patience.note("merge_waiting", f"Pull request #{judged.number} waits: {step.reason}.")
            self.patience.sleep(min(self.patience.delay(look), _LONGEST_GAP))
        return step

    def landed(self, pull: Pull, cleared: Clearance) -> Decision | None:
        """A merge can be on the branch while its pull request still reads as open."""
        if pull.merged and pull.head == cleared.head and pull.merge_commit_sha:
            return self._compared(pull.merge_commit_sha, cleared)
        if self.github.tip(pull.base) in (cleared.base, None):
            return None
        commit = self.mirror.commit_with(cleared.tree, pull.base, since=cleared.base)
        return self._compared(commit, cleared) if commit else None

    def _attempt(self, judged: Pull, cleared: Clearance) -> Decision | _NotYet | None:
        """Looks before it sends, so it can follow one whose answer was lost."""
        self.github.pace()  # now, because any wait between the look and the merge lets the base move unseen
        if not (pull := self.github.pull(judged.number)):
            return None
        if not is_same(pull, judged) or self.github.tip(pull.base) != cleared.base:
            return self.landed(pull, cleared)
        if obstacle := self._obstacle(pull):
            return obstacle
        answer = self.github.merge(pull.number, cleared.head, self.terms.method or "")
        if answer.ok and (commit := answer.data.get("sha")):
            return self._compared(commit, cleared)
        if "not allowed" in answer.message.lower():
            raise NeedsPerson("settings", f"GitHub says: {answer.message}. Give another --merge-method.")
        said = f"GitHub says: {answer.message}"
        return _held(said) if answer.status == 422 or _FINAL.search(answer.message) else _NotYet(said)

    def _obstacle(self, pull: Pull) -> Decision | _NotYet | None:
        """An administrator's token could merge past the rules, so nothing is sent while one is unmet."""
        state = pull.mergeable_state
        if pull.mergeable is False or state == "dirty":
            return Decision("conflict", "GitHub finds that it conflicts with its base.")
        if pull.draft:
            refusal = self.github.mark_ready(pull)
            return _NotYet(f"it is a draft that cannot be marked as ready ({refusal or 'no reason given'})")
        if state == "behind":
            return _held("the base requires branches to be up to date, and this one is not")
        ready = ("clean", "has_hooks", *(["unstable"] if self.terms.table.other_checks == "ignore" else []))
        if pull.mergeable and state in ready:
            return None
        return _NotYet(_WAITS.get(state, "GitHub has not worked out whether it can be merged"))

    def _compared(self, commit: str, cleared: Clearance) -> Decision:
        """GitHub can pin the head of a merge but not its base, so a push at the last moment shows only here."""
        if self.github.tree_of(commit) == cleared.tree:
            return Decision("merged", f"Merged as {commit[:12]}.", commit=commit)
        reason = (
            f"Merged as {commit[:12]}, but that is not the tree that passed: the base moved at the last moment. "
            "Check the branch, and revert the merge if it is broken."
        )
        return Decision("mismatch", reason, commit=commit)


def is_same(now: Pull, before: Pull) -> bool:
    return now.is_open and (now.head, now.head_repo, now.base) == (before.head, before.head_repo, before.base)


def _held(reason: str) -> Decision:
    return Decision("held", f"It passed, but {reason}.")
