"""A verdict on GitHub: a commit status, and one comment for each head."""

from collections.abc import Callable
from dataclasses import dataclass

from selfcorrect.core.result import Result
from selfcorrect.core.text import visible
from selfcorrect.gate.remote.github import GitHub
from selfcorrect.gate.remote.patience import Patience
from selfcorrect.report.markdown import pull_request_comment


@dataclass(frozen=True)
class Publisher:
    github: GitHub
    patience: Patience
    redact: Callable[[str], str]

    def status(self, head: str, result: Result) -> None:
        state = "success" if result.passed else "error" if is_inconclusive(result) else "failure"
        words = " ".join(visible(self.redact(f"{result.status}: {result.message}")).split())
        # GitHub refuses characters beyond the first plane here.
        self.github.set_status(head, state, "".join(each for each in words if ord(each) <= 0xFFFF))

    def comment(self, number: int, head: str, report: str, outcome: str) -> None:
        marker = f"<!-- selfcorrect:{head} -->"
        body = f"{marker}\n{self.redact(pull_request_comment(report, outcome))}"

        def attempt() -> None:
            marked = (each for each in self.github.comments(number) if (each.body or "").startswith(marker))
            ours = next(filter(self.github.has_written, marked), None)  # anyone can write the marker
            if ours and (ours.body or "").strip() == body.strip():
                return
            answer = self.github.edit_comment(ours, body) if ours else self.github.add_comment(number, body)
            if not answer.ok:  # as on a locked conversation
                self.patience.note("warning", f"GitHub takes no comment on #{number}: {answer.message}.")

        self.patience.retrying(attempt)


def is_inconclusive(result: Result) -> bool:
    """It did not pass, but the code may not be to blame."""
    kinds = {finding.kind for finding in result.findings}
    is_unsteady = bool(kinds) and kinds <= {"environment", "flaky"} and not result.violations
    return result.status in ("error", "budget") or is_unsteady
