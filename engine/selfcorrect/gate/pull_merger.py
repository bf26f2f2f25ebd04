"""Merging on GitHub: only the commits that passed, only as its rules allow, and never twice.

What the user lets the gate do to a pull request.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from selfcorrect.config.schema import JulesSettings, MergeMethod
from selfcorrect.core.errors import UsageError
from selfcorrect.core.tree import Tree
from selfcorrect.gate.decision import ApprovedMerge, PullDecision
from selfcorrect.github.client import GitHubClient, PullRequest
from selfcorrect.github.mirror import RepositoryMirror
from selfcorrect.github.retry import RetryPolicy, UserActionRequired

# They say how the project is checked or who must review it, or they run with the repository's secrets.
PROTECTED_PATHS = (
    "/.github/", "/.ci/", "/.circleci/", "/.buildkite/", "/.gitlab-ci.yml", "/.travis.yml", "/azure-pipelines.yml",
    "Jenkinsfile", "CODEOWNERS", "/.gitmodules", ".gitattributes", "/selfcorrect.toml",
)  # fmt: skip


@dataclass(frozen=True)
class MergeOptions:
    method: MergeMethod | None
    """None leaves a pull request that passes unmerged."""
    comment: bool
    wait_seconds: float
    """Seconds for GitHub's own checks and reviews."""
    settings: JulesSettings

    @property
    def should_publish(self) -> bool:
        return self.comment or self.method is not None

    def find_protected(self, paths: Sequence[str]) -> list[str]:
        return list(Tree.from_paths(paths).matching((*PROTECTED_PATHS, *self.settings.protected)))


def choose_merge_method(github: GitHubClient, branch: str, wanted: MergeMethod | None) -> MergeMethod:
    """The wanted one, or else the first that the repository and its rules allow."""
    repository, rules = github.get_repository(), github.list_branch_rules(branch)
    if repository.archived or repository.disabled:
        raise UserActionRequired(
            "repository", f"{github.repo} is archived or disabled, so nothing can be merged. Restore it."
        )
    if not repository.may_push and github.login:  # of an app, GitHub always says that it may not
        raise UserActionRequired("credentials", f"GITHUB_TOKEN may not write to {github.repo}. Use a token that may.")
    allowed = [method for method in repository.merge_methods if all(rule.allows(method) for rule in rules)]
    if not allowed or (wanted and wanted not in allowed):
        advice = f"Give --merge-method {' or '.join(allowed)}" if allowed else "Allow one in its settings"
        raise UsageError(f"{github.repo} does not allow {f'the method {wanted}' if wanted else 'any merge'}. {advice}.")
    return wanted or allowed[0]


_MIN_POLLS = 5
_MAX_POLL_INTERVAL = 30
_WAITS = {
    "blocked": "a rule of the branch is not met, such as a required review or check",
    "unstable": "another check on it is failing or has not finished",
}
_FINAL = re.compile(r"approving review|merge queue|is failing|rule violations(?!.*(?:expected|in progress))", re.I)


@dataclass(frozen=True)
class _NotYet:
    reason: str


@dataclass(frozen=True)
class PullMerger:
    github: GitHubClient
    mirror: RepositoryMirror
    options: MergeOptions
    retry: RetryPolicy

    def merge(self, judged: PullRequest, cleared: ApprovedMerge) -> PullDecision | None:
        """None if the pull request or its base has changed, so that the clearance no longer holds."""
        deadline, looks = self.retry.now() + self.options.wait_seconds, count(1)
        while isinstance(step := self.retry.call(lambda: self._attempt(judged, cleared)), _NotYet):
            look = next(looks)
            if look >= _MIN_POLLS and self.retry.now() >= deadline:
                return _held(step.reason)
            if look == _MIN_POLLS:
                self.retry.log("merge_waiting", f"Pull request #{judged.number} waits: {step.reason}.")
            self.retry.sleep(min(self.retry.backoff_delay(look), _MAX_POLL_INTERVAL))
        return step

    def find_completed_merge(self, pull: PullRequest, cleared: ApprovedMerge) -> PullDecision | None:
        """A merge can be on the branch while its pull request still reads as open."""
        if pull.merged and pull.head == cleared.head and pull.merge_commit_sha:
            return self._compared(pull.merge_commit_sha, cleared)
        if self.github.get_branch_head(pull.base) in (cleared.base, None):
            return None
        commit = self.mirror.find_commit_by_tree(cleared.tree, pull.base, since=cleared.base)
        return self._compared(commit, cleared) if commit else None

    def _attempt(self, judged: PullRequest, cleared: ApprovedMerge) -> PullDecision | _NotYet | None:
        """Looks before it sends, so it can follow one whose answer was lost."""
        self.github.throttle_writes()  # now, because any wait between the look and the merge lets the base move unseen
        if not (pull := self.github.get_pull(judged.number)):
            return None
        if not is_pull_unchanged(pull, judged) or self.github.get_branch_head(pull.base) != cleared.base:
            return self.find_completed_merge(pull, cleared)
        if obstacle := self._obstacle(pull):
            return obstacle
        answer = self.github.merge_pull(pull.number, cleared.head, self.options.method or "")
        if answer.ok and (commit := answer.data.get("sha")):
            return self._compared(commit, cleared)
        if "not allowed" in answer.message.lower():
            raise UserActionRequired("settings", f"GitHub says: {answer.message}. Give another --merge-method.")
        said = f"GitHub says: {answer.message}"
        return _held(said) if answer.status == 422 or _FINAL.search(answer.message) else _NotYet(said)

    def _obstacle(self, pull: PullRequest) -> PullDecision | _NotYet | None:
        """An administrator's token could merge past the rules, so nothing is sent while one is unmet."""
        state = pull.mergeable_state
        if pull.mergeable is False or state == "dirty":
            return PullDecision("conflict", "GitHub finds that it conflicts with its base.")
        if pull.draft:
            refusal = self.github.mark_ready(pull)
            return _NotYet(f"it is a draft that cannot be marked as ready ({refusal or 'no reason given'})")
        if state == "behind":
            return _held("the base requires branches to be up to date, and this one is not")
        ready = ("clean", "has_hooks", *(["unstable"] if self.options.settings.other_checks == "ignore" else []))
        if pull.mergeable and state in ready:
            return None
        return _NotYet(_WAITS.get(state, "GitHub has not worked out whether it can be merged"))

    def _compared(self, commit: str, cleared: ApprovedMerge) -> PullDecision:
        """GitHub can pin the head of a merge but not its base, so a push at the last moment shows only here."""
        if self.github.get_tree_id(commit) == cleared.tree:
            return PullDecision("merged", f"Merged as {commit[:12]}.", commit=commit)
        reason = (
            f"Merged as {commit[:12]}, but that is not the tree that passed: the base moved at the last moment. "
            "Check the branch, and revert the merge if it is broken."
        )
        return PullDecision("mismatch", reason, commit=commit)


def is_pull_unchanged(now: PullRequest, before: PullRequest) -> bool:
    return now.is_open and (now.head, now.head_repo, now.base) == (before.head, before.head_repo, before.base)


def _held(reason: str) -> PullDecision:
    return PullDecision("held", f"It passed, but {reason}.")
