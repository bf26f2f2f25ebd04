"""What can be checked before a session is spent."""

from contextlib import suppress
from datetime import UTC, datetime

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.result import Result
from selfcorrect.core.text import plural
from selfcorrect.github.client import GitHubClient
from selfcorrect.workflows.iterate.state import StateStore

_EXPIRY_WARNING = 7 * 24 * 3600


def resolve_base_branch(github: GitHubClient, wanted: str | None) -> str:
    default = github.get_repository().default_branch
    if not github.get_branch_head(branch := wanted or default):
        advice = f"Correct --base, or leave it out for {default}" if branch != default else "Push a first commit"
        raise UsageError(f"{github.repo} has no branch {branch}. {advice}.")
    next(github.list_open_pulls(), None)  # a token can see the repository and not these
    return branch


def warn_about_merge_blockers(github: GitHubClient, base: str, state_store: StateStore) -> None:
    for rule in github.list_branch_rules(base):
        if rule.reviews or rule.type == "merge_queue":
            need = "a review" if rule.reviews else "the merge queue"
            state_store.log_event("warning", f"{base} requires {need}, so pull requests will be held for a person.")
    with suppress(ValueError):
        expiry = datetime.fromisoformat((github.token_expiry or "")[:19]).replace(tzinfo=UTC)
        if expiry.timestamp() < state_store.clock.now() + _EXPIRY_WARNING:
            state_store.log_event(
                "warning", f"GITHUB_TOKEN expires at {github.token_expiry}. The loop will pause then."
            )


def require_checks(found: Result, base: str, state_store: StateStore, *, allow_untested: bool) -> None:
    if found.verdict.gaps and found.verdict.passing_ids:
        problem = f"Every pull request would be held, since {base} cannot be verified. {' '.join(found.verdict.gaps)}"
        if not allow_untested:
            raise UsageError(problem)
        state_store.log_event("warning", problem)
    ran = [case for case in found.verdict.cases if case.origin != "ran-only" and case.outcome in ("passed", "failed")]
    why = next((finding.headline for finding in found.findings), "there is no test or example").rstrip(".")
    if ran:
        if found.findings:
            failures = plural(len(found.verdict.findings), "failure")
            state_store.log_event(
                "warning", f"{base} has {failures} already, which pull requests may leave as they are."
            )
    elif allow_untested:
        state_store.log_event(
            "warning", f"No check runs on {base} ({why}), so little stands between Jules and a merge."
        )
    elif found.failure == "environment":
        raise EnvironmentFailure(f"The checks of {base} cannot run here: {why}.")
    else:
        raise UsageError(f"No check runs on {base}: {why}. Add tests, or pass --allow-untested.")
