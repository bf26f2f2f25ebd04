"""Checks that run before the loop starts, so that no session is wasted on a setup that cannot work."""

from contextlib import suppress
from datetime import UTC, datetime

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.result import Result
from selfcorrect.core.text import plural
from selfcorrect.github.client import GitHubClient
from selfcorrect.workflows.iterate.state import StateStore

_EXPIRY_WARNING_SECONDS = 7 * 24 * 3600


def resolve_base_branch(github: GitHubClient, wanted: str | None) -> str:
    """Return the `wanted` branch or else the default one, after checking that it exists."""
    default = github.get_repository().default_branch
    branch = wanted or default
    if not github.get_branch_head(branch):
        advice = f"Correct --base, or leave it out for {default}" if branch != default else "Push a first commit"
        raise UsageError(f"{github.repo} has no branch {branch}. {advice}.")
    next(github.list_open_pulls(), None)  # fails early if the token may not read pull requests
    return branch


def warn_about_merge_blockers(github: GitHubClient, base: str, store: StateStore) -> None:
    """Log a warning if branch rules will block merges, or if the token expires soon."""
    for rule in github.list_branch_rules(base):
        if rule.reviews or rule.type == "merge_queue":
            need = "a review" if rule.reviews else "the merge queue"
            store.log_event("warning", f"{base} requires {need}, so pull requests will be held for a person.")
    with suppress(ValueError):
        expiry = datetime.fromisoformat((github.token_expiry or "")[:19]).replace(tzinfo=UTC)
        if expiry.timestamp() < store.clock.now() + _EXPIRY_WARNING_SECONDS:
            store.log_event("warning", f"GITHUB_TOKEN expires at {github.token_expiry}. The loop will pause then.")


def require_checks(result: Result, base: str, store: StateStore, *, allow_untested: bool) -> None:
    """Raise unless the base branch has checks that can validate a pull request.

    Args:
        result: The result of validating the base branch.
        base: The name of that branch.
        store: Where warnings are logged.
        allow_untested: Whether to log a warning instead of raising.
    """
    if result.verdict.gaps and result.verdict.passing_ids:
        problem = f"Every pull request would be held, since {base} cannot be verified. {' '.join(result.verdict.gaps)}"
        if not allow_untested:
            raise UsageError(problem)
        store.log_event("warning", problem)
    executed = [
        case for case in result.verdict.cases if case.origin != "ran-only" and case.outcome in ("passed", "failed")
    ]
    reason = next((finding.headline for finding in result.findings), "there is no test or example").rstrip(".")
    if executed:
        if result.findings:
            failures = plural(len(result.verdict.findings), "failure")
            store.log_event("warning", f"{base} has {failures} already, which pull requests may leave as they are.")
    elif allow_untested:
        store.log_event("warning", f"No check runs on {base} ({reason}), so pull requests may be merged untested.")
    elif result.failure == "environment":
        raise EnvironmentFailure(f"The checks of {base} cannot run here: {reason}.")
    else:
        raise UsageError(f"No check runs on {base}: {reason}. Add tests, or pass --allow-untested.")
