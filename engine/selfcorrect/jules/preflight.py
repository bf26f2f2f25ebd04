"""What can be checked before a session is spent."""

from contextlib import suppress
from datetime import UTC, datetime

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.result import Result
from selfcorrect.core.text import plural
from selfcorrect.gate.remote.github import GitHub
from selfcorrect.jules.books import Books

_EXPIRY_WARNING = 7 * 24 * 3600


def checked_branch(github: GitHub, wanted: str | None) -> str:
    default = github.repository().default_branch
    if not github.tip(branch := wanted or default):
        advice = f"Correct --base, or leave it out for {default}" if branch != default else "Push a first commit"
        raise UsageError(f"{github.repo} has no branch {branch}. {advice}.")
    next(github.open_pulls(), None)  # a token can see the repository and not these
    return branch


def warn_of_obstacles(github: GitHub, base: str, books: Books) -> None:
    for rule in github.rules(base):
        if rule.reviews or rule.type == "merge_queue":
            need = "a review" if rule.reviews else "the merge queue"
            books.note("warning", f"{base} requires {need}, so pull requests will be held for a person.")
    with suppress(ValueError):
        expiry = datetime.fromisoformat((github.token_expiry or "")[:19]).replace(tzinfo=UTC)
        if expiry.timestamp() < books.clock.now() + _EXPIRY_WARNING:
            books.note("warning", f"GITHUB_TOKEN expires at {github.token_expiry}. The loop will pause then.")


def require_checks(found: Result, base: str, books: Books, *, allow_untested: bool) -> None:
    if found.verdict.gaps and found.verdict.green:
        problem = f"Every pull request would be held, since {base} cannot be verified. {' '.join(found.verdict.gaps)}"
        if not allow_untested:
            raise UsageError(problem)
        books.note("warning", problem)
    ran = [case for case in found.verdict.cases if case.origin != "ran-only" and case.outcome in ("passed", "failed")]
    why = next((finding.headline for finding in found.findings), "there is no test or example").rstrip(".")
    if ran:
        if found.findings:
            failures = plural(len(found.verdict.findings), "failure")
            books.note("warning", f"{base} has {failures} already, which pull requests may leave as they are.")
    elif allow_untested:
        books.note("warning", f"No check runs on {base} ({why}), so little stands between Jules and a merge.")
    elif found.failure == "environment":
        raise EnvironmentFailure(f"The checks of {base} cannot run here: {why}.")
    else:
        raise UsageError(f"No check runs on {base}: {why}. Add tests, or pass --allow-untested.")
