"""What the model is shown for each kind of request."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from selfcorrect.authors.base import Task
from selfcorrect.authors.model.analysis import has_said_enough
from selfcorrect.authors.model.endings import has_code_for
from selfcorrect.authors.model.excerpts import Viewer, Views
from selfcorrect.authors.model.question import Question
from selfcorrect.core.assertion import Assertion
from selfcorrect.core.proposal import Diagnosis, History, Target
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding, definition_of
from selfcorrect.project.secrets import is_hidden_from_models
from selfcorrect.validator.checks.shell import is_fed_by_arguments
from selfcorrect.validator.parsers.transcripts import parse_transcripts
from selfcorrect_prompts import render

_MOST_FINDINGS = 3
_MOST_NEIGHBOURS = 6
_VARIED = 0.8
_DOCUMENTATION = re.compile(r"docstring|doctest|\bdocument|\bcomment", re.I)
_LITERALS = re.compile(r"""'[^']*'|"[^"]*"|\b(?:True|False|None|true|false|null)\b|\w+ ?[=:]""")


@dataclass(frozen=True)
class Briefs:
    task: Task
    tree: Tree
    history: History | None = None
    unseen: Sequence[Target] = ()
    """What earlier replies tried to change without having been shown it, the latest first."""
    objection: str = ""
    """Why parts of the last reply were left out."""

    def tests(self, path: str, objection: str | None) -> Question:
        planned = [file for file in self.task.contract.policy.planned if self.task.toolchain.is_source(file)]
        modules = [self.task.toolchain.import_name(file) for file in planned]
        facts = self._facts(
            path=path, modules=modules, framework=self.task.toolchain.test_framework(self.tree), objection=objection
        )
        facts["error"] = None
        known = [self._viewer.interface(file) for file in planned if file in self.tree]
        return Question(
            "tests", f"Writing tests first: {path}", facts, background=known, temperature=_VARIED if objection else 0
        )

    def draft(
        self,
        path: str,
        plan: Mapping[str, str],
        *,
        again: bool = False,
        diagnosis: Diagnosis | None = None,
        is_blind: bool = False,
    ) -> Question:
        """A blind one is told nothing of earlier failures."""
        exists, commands = path in self.tree and not again, self._commands_for(path)
        others = [file for file in (*plan, *self.task.toolchain.imports(self.tree, path)) if file != path]
        facts = self._facts(
            path=path,
            exists=exists,
            is_replaced=self._is_replaced(path),
            plan=plan,
            is_program=bool(commands),
            has_arguments=any(map(is_fed_by_arguments, commands)),
            diagnosis=None if is_blind else diagnosis,
            findings=self._findings if again and not is_blind else (),
        )
        question = Question(
            "draft",
            f"{'Redrafting' if again else 'Writing'} {path}",
            facts,
            subject=[self._viewer.whole(path)] if exists else [],
            background=[*self._tests_of(path), *self._interfaces(others)],
            temperature=_VARIED if again or facts["refusal"] else 0,
        )
        question = self._for_code(question, None if exists else Target(path), path)
        # Copying out the specification is slow, but a small model that has not done so often ignores it.
        return replace(question, needs_no_docstrings=False) if again else question

    def analysis(self, suspects: Sequence[Target], disputable: Sequence[Target]) -> Question:
        earlier = self.history.attempts[-3:] if self.history else ()
        facts = self._facts(findings=self._findings, options=suspects, disputable=disputable, earlier=earlier)
        subject, background = self._code(suspects[:1], suspects)
        return Question(
            "analyze", "Analysing the failure", facts, subject, background, for_analyzer=True, enough=has_said_enough
        )

    def referee(self, test: str, assertion: Assertion) -> Question:
        """Asks for an expression's value. It must not show the code, its result, or the test's name or value."""
        facts = self._facts(setup=assertion.setup, expression=assertion.expression)
        step = f"Checking the expected value of the model-written {test}"
        return Question("referee", step, facts, for_analyzer=True, enough=_has_answer_line)

    def broken_test(self, test: Target, error: str) -> Question:
        facts = self._facts(path=test.path, name=test.name, error=error, objection=None, modules=[], framework="")
        subject = [self._viewer.around(test.path, [test.name])]
        return Question("tests", f"Correcting the model-written {test}", facts, subject)

    def repair(self, targets: Sequence[Target], diagnosis: Diagnosis | None) -> Question:
        facts = self._facts(findings=self._findings, targets=targets, diagnosis=diagnosis)
        facts["is_replaced"] = self._is_replaced(targets[0].path)
        subject, background = self._code(targets[:1], targets)
        is_retry = self.history is not None and any(not attempt.improved for attempt in self.history.attempts[-1:])
        step = f"Repairing {', '.join(map(str, targets))}"
        question = Question("repair", step, facts, subject, background, temperature=_VARIED if is_retry else 0)
        return self._for_code(question, targets[0] if len(targets) == 1 else None, targets[0].path)

    def redraft(self, target: Target, diagnosis: Diagnosis | None) -> Question:
        name = target.name or ""
        signature = self._viewer.signature(target.path, name)
        facts = self._facts(findings=self._findings, target=target, signature=signature, diagnosis=diagnosis)
        rest = self._viewer.around(target.path, [name], hidden=[name])
        background = [*self._failing_tests(self._unclear), rest]
        question = Question("redraft", f"Redrafting {target}", facts, background=background, temperature=_VARIED)
        return self._for_code(question, target, target.path)

    def _for_code(self, question: Question, only: Target | None, path: str) -> Question:
        """`only` is all that the reply should hold, if that is known."""
        toolchain = self.task.toolchain
        requested = self._requested(path, only.name if only and question.template == "redraft" else None)
        complete = {views[0].path for views in requested if views[0].whole}
        if requested:
            only = None
        return replace(
            question,
            requested=requested,
            background=[views for views in question.background if views and views[0].path not in complete],
            enough=partial(has_code_for, only, toolchain) if only else None,
            needs_no_docstrings=toolchain.is_source(path) and not _DOCUMENTATION.search(question.facts["goal"]),
        )

    def _is_replaced(self, path: str) -> bool:
        """Whether a reply replaces the whole file, rather than single definitions."""
        return not (self.task.toolchain.is_source(path) and self.task.toolchain.has_outline)

    def _requested(self, subject: str, hidden: str | None) -> list[Views]:
        names: dict[str, list[str | None]] = {}
        for target in self.unseen:
            if target.path in self.tree and not is_hidden_from_models(target.path, self.tree[target.path].data):
                names.setdefault(target.path, []).append(target.name)
        requested = []
        for path, wanted in list(names.items())[:_MOST_NEIGHBOURS]:
            parts = self._viewer.around(path, wanted, hidden=[hidden] if hidden and path == subject else ())
            if path != subject:
                requested.append((*self._viewer.whole(path)[:1], *parts))
            elif not self._is_replaced(path):  # such a subject is already shown as far as it fits
                requested.append(parts)
        return [views for views in requested if views]

    def _commands_for(self, path: str) -> list[str]:
        """Those in the prompt's transcripts that start it."""
        commands = (shown.command for block in parse_transcripts(self.task.goal) for shown in block)
        name, suffix = map(re.escape, (PurePosixPath(path).stem, PurePosixPath(path).suffix))
        return [each for each in commands if re.search(rf"(?:^|[\s/]){name}(?:\s|$|{suffix}\b)", each)]

    @property
    def _viewer(self) -> Viewer:
        return Viewer(self.tree, self.task.toolchain)

    @property
    def _findings(self) -> list[Finding]:
        findings = self.history.best.verdict.faults if self.history else ()
        distinct: dict[tuple[str, str | None], Finding] = {}
        for found in findings:
            distinct.setdefault((found.message, found.call), found)
        return list(distinct.values())[:_MOST_FINDINGS]

    @property
    def _unclear(self) -> list[Finding]:
        """A call with plain values says all that its test would, and a small model copies any test that it sees."""
        return [found for found in self._findings if not (found.call and _is_plain_call(found.call))]

    def _facts(self, **facts: object) -> dict[str, Any]:
        last = self.history.attempts[-1] if self.history and self.history.attempts else None
        verdict = last.verdict if last else self.history.best.verdict if self.history else None
        reasons = [
            (last.proposal.refusal if last else None) or self.objection,
            *(each.reason for each in (verdict.violations[:3] if verdict else ())),
        ]
        reasons += (found.message for found in (last.verdict.findings if last else ()) if found.kind == "dependency")
        unfinished = self.history.best.verdict.findings if self.history else ()
        reasons += (found.sentence for found in unfinished[:_MOST_FINDINGS] if found.is_unfinished_work)
        toolchain = self.task.toolchain
        shared = {
            "goal": render("goal", goal=self.task.goal, hints=self.task.hints),
            "language": toolchain.name,
            "fence": toolchain.fences[0],
        }
        return {**shared, "refusal": " ".join(filter(None, reasons)), **facts}

    def _code(self, essential: Sequence[Target], targets: Sequence[Target]) -> tuple[list[Views], list[Views]]:
        names: dict[str, list[str | None]] = {}
        for target in targets:
            names.setdefault(target.path, []).append(target.name)
        views = {path: self._viewer.around(path, wanted) for path, wanted in names.items()}
        first = essential[0]
        # The other suspects in its file give way before the first one is cut.
        alone = self._viewer.around(first.path, [first.name])
        subject = (*(view for view in views.pop(first.path) if "characters cut" not in view.code), *alone)
        used = [file for file in self.task.toolchain.imports(self.tree, first.path) if file not in names]
        return [subject], [*views.values(), *self._failing_tests(self._unclear), *self._interfaces(used)]

    def _failing_tests(self, findings: Sequence[Finding]) -> list[Views]:
        names: dict[str, list[str | None]] = {}
        for finding in findings:
            path, name = definition_of(finding.test or "")
            if path in self.task.contract.frozen:
                names.setdefault(path, []).append(name or None)
        return [self._viewer.around(path, wanted) for path, wanted in names.items()]

    def _tests_of(self, path: str) -> list[Views]:
        """The files with tests that wait for this work; those that import the file come first."""
        files = {test.partition("::")[0] for test in self.task.contract.witnesses} & self.task.contract.frozen.keys()
        stem = self.task.toolchain.import_name(path).rpartition(".")[2]
        related = [file for file in sorted(files) if stem in self.tree.text(file)] or sorted(files)
        return [self._viewer.whole(file) for file in related[:_MOST_NEIGHBOURS] if self.task.toolchain.is_source(path)]

    def _interfaces(self, paths: Sequence[str]) -> list[Views]:
        known = [path for path in dict.fromkeys(paths) if path in self.tree]
        return [self._viewer.interface(path) for path in known[:_MOST_NEIGHBOURS]]


def _has_answer_line(reply: str) -> bool:
    return bool(re.search(r"^Answer: \S.*\n", reply, re.M))


def _is_plain_call(call: str) -> bool:
    name, _, arguments = call.partition("(")
    return "." not in name and not re.search(r"[A-Za-z_<]|\.\.\.", _LITERALS.sub("", arguments))
