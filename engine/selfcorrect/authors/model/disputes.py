"""When to doubt a test that the model wrote."""

import re

from selfcorrect.authors.base import Task
from selfcorrect.authors.model.briefs import Briefs
from selfcorrect.authors.model.replies import prose
from selfcorrect.authors.model.session import Session
from selfcorrect.core.proposal import Dispute, History, Target
from selfcorrect.core.verdict import Finding, definition_of, without_parameters


class Referee:
    """When code written afresh fails a model's test in the very same way, the test may be the one that is wrong."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._upheld: set[str] = set()

    def review(self, task: Task, history: History) -> Dispute | None:
        for test, finding in _disputable(task, history).items():
            if test not in self._upheld and _drafts_agree(finding, history):
                answer = prose(self._session.ask(Briefs(task, history.best.tree, history).referee(finding)).text)
                if _blames_test(answer):
                    return Dispute(test, " ".join(answer.split())[:300])
                self._upheld.add(test)
        return None


def doubted(task: Task, history: History) -> dict[Target, str]:
    """Tests that the analyser may blame. One failure is no ground for that: the code must have had a second chance."""
    tests = _disputable(task, history) if len(history.attempts) > 1 else ()
    return {Target(*definition_of(test)): test for test in tests}


def _disputable(task: Task, history: History) -> dict[str, Finding]:
    failing = {without_parameters(found.test or ""): found for found in history.best.verdict.faults}
    return {
        test: finding
        for test, finding in failing.items()
        if "::" in test and task.contract.is_revisable(test) and test not in history.disputed
    }


def _drafts_agree(finding: Finding, history: History) -> bool:
    alike = [
        attempt.proposal.move
        for attempt in history.attempts
        if not attempt.proposal.refusal
        and any((found.test, found.message) == (finding.test, finding.message) for found in attempt.verdict.findings)
    ]
    return "redraft" in alike[1:]


def _blames_test(answer: str) -> bool:
    verdict = re.search(r"\b(code|test)\b", answer.rpartition("Wrong:")[2], re.I)
    return verdict is not None and verdict[1].lower() == "test"
