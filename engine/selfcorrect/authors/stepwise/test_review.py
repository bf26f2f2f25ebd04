"""Decides whether a test that the model wrote is wrong.

That the code fails a test says nothing about which of them is wrong, and a model asked to choose tends to blame the
test. So the model is asked for the expected value again, and sees neither the code, its result nor the test's value.
"""

import re
from collections import Counter
from collections.abc import Hashable

from selfcorrect.authors.base import Task
from selfcorrect.authors.stepwise.code_merge import merge_code
from selfcorrect.authors.stepwise.prompts import PromptBuilder
from selfcorrect.authors.stepwise.reply_parser import InvalidReply, parse_blocks, strip_reasoning
from selfcorrect.authors.stepwise.session import ModelSession
from selfcorrect.core.assertion import Assertion, ExpectedError, LiteralValue, approx_equal, parse_literal
from selfcorrect.core.proposal import AttemptHistory, Dispute, RepairTarget
from selfcorrect.core.text import truncate
from selfcorrect.core.verdict import Finding, split_test_id, strip_parameters

_ANSWER = re.compile(r"^.*\bAnswer\**:\**(.*)$", re.I | re.M)
_RAISES = re.compile(r"(?:raises?|throws?) (?:an? )?`?([A-Z]\w*)`?(?:\(.*\))?")
_BROKEN_TEST_ERROR = re.compile(
    r"(?:NameError|UnboundLocalError|ReferenceError)\b|AttributeError: module 'pytest' |.*\bfixture '\w+' not found"
)
_CHECK_LINE = re.compile(r"assert|expect|raises")
_EXPECTATION_TOKEN = re.compile(
    r"""'[^'\n]*'|"[^"\n]*"|-?\b\d[\w.]*|[=!<>]=|[<>!]|"""
    r"\b(?:True|False|None|true|false|null|not|or|assert\w*|expect|raises|to[A-Z]\w*|\w*[eE]qual|\w+Error)\b"
)
_BYPASS_TOKEN = re.compile(r"\b(?:def|class|lambda|function|try|if|return|skip\w*|xfail|todo|patch|mock)\b|=>")


class ModelTestReviewer:
    """Reviews the failing tests that the model wrote, and disputes those that are wrong."""

    def __init__(self, session: ModelSession) -> None:
        self._session = session
        self._suspected: set[str] = set()
        self._derived: dict[Hashable, LiteralValue | ExpectedError | None] = {}
        self._handled: set[Hashable] = set()

    def review(self, task: Task, history: AttemptHistory, blamed: str | None = None) -> Dispute | None:
        """Return a dispute of the first failing test that is found to be wrong, if there is one.

        A test is examined if it cannot run, if the diagnosis has `blamed` it, or if two drafts fail it in the same way.
        """
        for finding in _disputable_findings(task, history):
            test = strip_parameters(finding.test or "")
            if test == blamed or _drafts_agree(finding, history):
                self._suspected.add(test)
            if _is_broken(finding):
                dispute = self._rewrite_broken_test(task, finding)
            else:
                dispute = self._check_expected_value(task, finding) if test in self._suspected else None
            if dispute:
                return dispute
        return None

    def _check_expected_value(self, task: Task, finding: Finding) -> Dispute | None:
        test = strip_parameters(finding.test or "")
        assertion = task.language.find_failed_assertion(task.contract.base.text(split_test_id(test)[0]), finding)
        if not assertion or not task.goal.strip():
            return None
        key = assertion.setup, assertion.expression, task.hints
        if key not in self._derived:
            reply = self._session.ask(PromptBuilder(task, task.contract.base).for_expected_value(test, assertion))
            self._derived[key] = None if reply.cut_off else parse_expected_outcome(reply.text)
        derived = self._derived[key]
        if not derived or not assertion.contradicts(derived) or (test, key) in self._handled:
            return None
        # If the test, the new value and the code all differ, nothing says which of them is right.
        is_confirmed = _matches_code(derived, assertion, finding)
        if is_confirmed is False:
            return None
        self._handled.add((test, key))
        outcome = f"raises {derived.error}" if isinstance(derived, ExpectedError) else f"is {derived.data!r}"
        reason = truncate(f"Derived again from the request alone, `{assertion.expression}` {outcome}.", 300)
        corrected = assertion.with_expected(derived) if isinstance(derived, LiteralValue) else None
        return Dispute(test, reason, may_drop=bool(is_confirmed and assertion.is_only_assertion), corrected=corrected)

    def _rewrite_broken_test(self, task: Task, finding: Finding) -> Dispute | None:
        """Have a test that cannot run rewritten, once, if it keeps its expectations. Such a test is never dropped."""
        test = strip_parameters(finding.test or "")
        path, name = split_test_id(test)
        language = task.language.for_path(path)
        old = language.outline(task.contract.base.text(path))
        if test in self._handled or not (broken := old.definitions().get(name)):
            return None
        self._handled.add(test)
        reply = self._session.ask(
            PromptBuilder(task, task.contract.base).for_broken_test(RepairTarget(path, name), finding.message)
        )
        new = language.outline("\n".join(block.code for block in parse_blocks(reply.text) if block.closed))
        bound_names = {imported_name for statement in old.statements for imported_name in statement.names}
        wanted = (
            statement
            for statement in new.statements
            if (statement.kind == "import" and not bound_names & set(statement.names))
            or (statement.is_definition and (name == statement.names[0] or name.startswith(f"{statement.names[0]}.")))
        )
        others = [
            definition
            for key, definition in old.definitions().items()
            if definition is not broken and not definition.members
        ]
        try:
            text = merge_code(old, language.outline("\n".join(map(new.text, wanted))), unseen=others).text
        except InvalidReply:
            return None
        text = language.tidy_imports(text, task.contract.base.text(path))
        outline = language.outline(text)
        rewritten = outline.definitions().get(name)
        if not rewritten or rewritten.broken or not _keeps_expectations(old.text(broken), outline.text(rewritten)):
            return None
        return Dispute(test, f"It could not run: {truncate(finding.message, 200)}", may_drop=False, corrected=text)


def find_disputable_tests(task: Task, history: AttemptHistory) -> dict[RepairTarget, str]:
    """Return the tests that a diagnosis may blame, each with its id. The code must first have had two attempts."""
    findings = _disputable_findings(task, history) if len(history.attempts) > 1 else ()
    tests = (strip_parameters(finding.test or "") for finding in findings)
    return {RepairTarget(*split_test_id(test)): test for test in tests}


def parse_expected_outcome(reply: str) -> LiteralValue | ExpectedError | None:
    """Parse a line `Answer: VALUE`, or a reply that is only a value. Return None if there are different answers."""
    text = strip_reasoning(reply)
    answers = [answer.strip().removesuffix(".").strip("*` ") for answer in _ANSWER.findall(text) or [text]]
    if len(set(answers)) > 1:
        return None
    if raised := _RAISES.fullmatch(answers[0]):
        return ExpectedError(raised[1])
    return parse_literal(answers[0])


def _disputable_findings(task: Task, history: AttemptHistory) -> list[Finding]:
    findings = history.best.verdict.code_findings
    return [
        finding
        for finding in findings
        if finding.test and "::" in finding.test and task.contract.is_revisable(finding.test)
    ]


def _drafts_agree(finding: Finding, history: AttemptHistory) -> bool:
    """Return whether a redraft failed the test with the same message as an earlier attempt."""
    moves = [
        attempt.proposal.move
        for attempt in history.attempts
        if not attempt.proposal.refusal
        and any((other.test, other.message) == (finding.test, finding.message) for other in attempt.verdict.findings)
    ]
    return "redraft" in moves[1:]


def _is_broken(finding: Finding) -> bool:
    """Return whether the test's own code raised an error that no change to the program could prevent."""
    path = split_test_id(finding.test or "")[0]
    return bool(_BROKEN_TEST_ERROR.match(finding.message)) and all(frame.file == path for frame in finding.frames)


def _matches_code(derived: LiteralValue | ExpectedError, assertion: Assertion, finding: Finding) -> bool | None:
    """Return whether the code gave the derived outcome, or None if the failure does not say what it gave."""
    if isinstance(derived, ExpectedError):
        return finding.kind == "runtime" and derived.error in re.findall(r"\w+", finding.message.partition(":")[0])
    if finding.kind != "assertion":
        return False
    # A runner cannot always tell which side of a comparison is the expected one.
    sides = [parse_literal(side) if side and "..." not in side else None for side in (finding.actual, finding.expected)]
    if any(side and approx_equal(side.data, derived.data) for side in sides):
        return True
    return False if all(sides) and assertion.relation == "==" else None


def _keeps_expectations(old: str, new: str) -> bool:
    """Return whether every check is still there with its values and operators, and nothing new can bypass it."""
    before, after = (
        [_EXPECTATION_TOKEN.findall(line.replace('"', "'")) for line in text.split("\n") if _CHECK_LINE.search(line)]
        for text in (old, new)
    )
    remaining = iter(after)
    has_bypass = Counter(_BYPASS_TOKEN.findall(new)) - Counter(_BYPASS_TOKEN.findall(old))
    return not has_bypass and all(tokens in remaining for tokens in before)
