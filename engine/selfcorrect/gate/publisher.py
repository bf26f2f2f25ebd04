"""Publishes a validation result on GitHub, as a commit status and as one comment for each head commit."""

from collections.abc import Callable
from dataclasses import dataclass

from selfcorrect.core.result import Result
from selfcorrect.core.text import make_printable
from selfcorrect.gate.decision import is_inconclusive
from selfcorrect.github.client import GitHubClient, IssueComment
from selfcorrect.github.retry import RetryPolicy
from selfcorrect.report.markdown import render_pull_request_comment


@dataclass(frozen=True)
class ResultPublisher:
    """Posts statuses and comments, with secrets redacted."""

    github: GitHubClient
    retry: RetryPolicy
    redact: Callable[[str], str]

    def post_status(self, head: str, result: Result) -> None:
        """Set the commit status of `head` from `result`."""
        if result.passed:
            state = "success"
        elif is_inconclusive(result):
            state = "error"
        else:
            state = "failure"
        description = " ".join(make_printable(self.redact(f"{result.status}: {result.message}")).split())
        # GitHub rejects a description with characters outside Unicode's Basic Multilingual Plane.
        self.github.set_status(head, state, "".join(char for char in description if ord(char) <= 0xFFFF))

    def post_comment(self, number: int, head: str, report: str, outcome: str) -> None:
        """Add the comment about commit `head` to pull request `number`, or update it if it exists.

        Args:
            number: The pull request.
            head: The commit that was validated.
            report: The validation result in Markdown.
            outcome: What became of the pull request, or an empty string.
        """
        marker = f"<!-- selfcorrect:{head} -->"
        body = f"{marker}\n{self.redact(render_pull_request_comment(report, outcome))}"

        def attempt() -> None:
            existing = self._find_comment(number, marker)
            if existing and (existing.body or "").strip() == body.strip():
                return
            response = self.github.edit_comment(existing, body) if existing else self.github.add_comment(number, body)
            if not response.ok:  # for example, the conversation is locked
                self.retry.log("warning", f"GitHub takes no comment on #{number}: {response.message}.")

        self.retry.call(attempt)

    def _find_comment(self, number: int, marker: str) -> IssueComment | None:
        for comment in self.github.list_comments(number):
            # Check the author too, because anyone can write the marker.
            if (comment.body or "").startswith(marker) and self.github.is_own_comment(comment):
                return comment
        return None
