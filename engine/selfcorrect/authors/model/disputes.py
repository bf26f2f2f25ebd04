"""Decides whether a test that the model wrote is wrong.

That the code fails a test says nothing about which of them is wrong, and a model asked to choose tends to blame the
test. So the model is asked for the expected value again, and sees neither the code, its result nor the test's value.
"""

import re
from collections import Counter
from collections.abc import Hashable

from selfcorrect.authors.base import Task
from selfcorrect.authors.model.briefs import Briefs
from selfcorrect.authors.model.refusal import Refusal
from selfcorrect.authors.model.replies import parse_blocks, without_reasoning
from selfcorrect.authors.model.session import Session
from selfcorrect.authors.model.splice import splice
from selfcorrect.core.assertion import Assertion, Raises, Value, are_alike, parse_value
from selfcorrect.core.proposal import Dispute, History, Target
from selfcorrect.core.text import clip
from selfcorrect.core.verdict import Finding, definition_of, without_parameters

_ANSWER = re.compile(r"^.*\bAnswer\**:\**(.*)$", re.I | re.M)
_RAISES = re.compile(r"(?:raises?|throws?) (?:an? )?`?([A-Z]\w*)`?(?:\(.*\))?")
_BROKEN = re.compile(r"(?:NameError|UnboundLocalError|ReferenceError)\b|.*\bfixture '\w+' not found")
_CHECK = re.compile(r"assert|expect|raises")
_CLAIMS = re.compile(
    r"""'[^'\n]*'|"[^"\n]*"|-?\b\d[\w.]*|[=!<>]=|[<>!]|"""
    r"\b(?:True|False|None|true|false|null|not|or|assert\w*|expect|raises|to[A-Z]\w*|\w*[eE]qual|\w+Error)\b"
)
_ESCAPES = re.compile(r"\b(?:def|class|lambda|function|try|if|return|skip\w*|xfail|todo|patch|mock)\b|=>")


class Referee:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._suspected: set[str] = set()
        self._derived: dict[Hashable, Value | Raises | None] = {}
        self._handled: set[Hashable] = set()

    def review(self, task: Task, history: History, blamed: str | None = None) -> Dispute | None:
        """Checks the failing tests that are broken, that the analyser has `blamed`, or that two drafts fail alike."""
        for finding in _disputable(task, history):
            test = without_parameters(finding.test or "")
            if test == blamed or _drafts_agree(finding, history):
                self._suspected.add(test)
            if _is_broken(finding):
                dispute = self._mended(task, finding)
            else:
                dispute = self._contradicted(task, finding) if test in self._suspected else None
            if dispute:
                return dispute
        return None

    def _contradicted(self, task: Task, finding: Finding) -> Dispute | None:
        test = without_parameters(finding.test or "")
        assertion = task.toolchain.failed_assertion(task.contract.base.text(definition_of(test)[0]), finding)
        if not assertion or not task.goal.strip():
            return None
        key = assertion.setup, assertion.expression, task.hints
        if key not in self._derived:
            reply = self._session.ask(Briefs(task, task.contract.base).referee(test, assertion))
            self._derived[key] = None if reply.cut_off else parse_outcome(reply.text)
        derived = self._derived[key]
        if not derived or not assertion.contradicts(derived) or (test, key) in self._handled:
            return None
        # If the test, the new value and the code all differ, nothing says which of them is right.
        if (is_confirmed := _matches_code(derived, assertion, finding)) is False:
            return None
        self._handled.add((test, key))
        outcome = f"raises {derived.error}" if isinstance(derived, Raises) else f"is {derived.data!r}"
        reason = clip(f"Derived again from the request alone, `{assertion.expression}` {outcome}.", 300)
        corrected = assertion.corrected(derived) if isinstance(derived, Value) else None
        return Dispute(test, reason, bool(is_confirmed and assertion.is_alone), corrected)

    def _mended(self, task: Task, finding: Finding) -> Dispute | None:
        """A test that cannot run is never dropped. It may be rewritten, once, if it still expects all that it did."""
        test, toolchain = without_parameters(finding.test or ""), task.toolchain
        path, name = definition_of(test)
        old = toolchain.outline(task.contract.base.text(path))
        if test in self._handled or not (broken := old.definitions().get(name)):
            return None
        self._handled.add(test)
        reply = self._session.ask(Briefs(task, task.contract.base).broken_test(Target(path, name), finding.message))
        new = toolchain.outline("\n".join(block.code for block in parse_blocks(reply.text) if block.closed))
        imported = {each for statement in old.statements for each in statement.names}
        wanted = (
            each
            for each in new.statements
            if (each.kind == "import" and not imported & set(each.names))
            or (each.is_definition and (name == each.names[0] or name.startswith(f"{each.names[0]}.")))
        )
        others = [each for key, each in old.definitions().items() if each is not broken and not each.members]
        try:
            text = splice(old, toolchain.outline("\n".join(map(new.text, wanted))), unseen=others).text
        except Refusal:
            return None
        mended = (outline := toolchain.outline(text)).definitions().get(name)
        if not mended or mended.broken or not _expects_the_same(old.text(broken), outline.text(mended)):
            return None
        return Dispute(test, f"It could not run: {clip(finding.message, 200)}", False, text)


def doubted(task: Task, history: History) -> dict[Target, str]:
    """Tests that the analyser may blame. One failure is no ground for that: the code must have had a second chance."""
    findings = _disputable(task, history) if len(history.attempts) > 1 else ()
    tests = (without_parameters(found.test or "") for found in findings)
    return {Target(*definition_of(test)): test for test in tests}


def parse_outcome(reply: str) -> Value | Raises | None:
    """Reads a line `Answer: VALUE`, or a reply that is only a value. Two different answers are none."""
    text = without_reasoning(reply)
    written = [each.strip().removesuffix(".").strip("*` ") for each in _ANSWER.findall(text) or [text]]
    if len(set(written)) > 1:
        return None
    return Raises(raised[1]) if (raised := _RAISES.fullmatch(written[0])) else parse_value(written[0])


def _disputable(task: Task, history: History) -> list[Finding]:
    faults = history.best.verdict.faults
    return [found for found in faults if found.test and "::" in found.test and task.contract.is_revisable(found.test)]


def _drafts_agree(finding: Finding, history: History) -> bool:
    alike = [
        attempt.proposal.move
        for attempt in history.attempts
        if not attempt.proposal.refusal
        and any((found.test, found.message) == (finding.test, finding.message) for found in attempt.verdict.findings)
    ]
    return "redraft" in alike[1:]


def _is_broken(finding: Finding) -> bool:
    """Whether the test's own code raised an error that no change to the program could prevent."""
    path = definition_of(finding.test or "")[0]
    return bool(_BROKEN.match(finding.message)) and all(frame.file == path for frame in finding.frames)


def _matches_code(derived: Value | Raises, assertion: Assertion, finding: Finding) -> bool | None:
    """Whether the code gave the derived outcome. None if the failure does not say what the code gave."""
    if isinstance(derived, Raises):
        return finding.kind == "runtime" and derived.error in re.findall(r"\w+", finding.message.partition(":")[0])
    if finding.kind != "assertion":
        return False
    # A runner cannot always tell which side of a comparison is the expected one.
    sides = [parse_value(side) if side and "..." not in side else None for side in (finding.actual, finding.expected)]
    if any(side and are_alike(side.data, derived.data) for side in sides):
        return True
    return False if all(sides) and assertion.relation == "==" else None


def _expects_the_same(old: str, new: str) -> bool:
    """Whether every check is still there with its values and operators, and nothing can skip it or stand in for it."""
    before, after = (
        [_CLAIMS.findall(line.replace('"', "'")) for line in text.split("\n") if _CHECK.search(line)]
        for text in (old, new)
    )
    remaining = iter(after)
    has_escape = Counter(_ESCAPES.findall(new)) - Counter(_ESCAPES.findall(old))
    return not has_escape and all(claims in remaining for claims in before)
