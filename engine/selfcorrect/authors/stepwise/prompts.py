"""What the model is shown for each kind of request.

A question for a model, and fitting it to the model's window.
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from selfcorrect.authors.base import Task
from selfcorrect.authors.stepwise.diagnosis import is_diagnosis_complete
from selfcorrect.authors.stepwise.excerpts import Excerpt, ExcerptBuilder, ExcerptOptions
from selfcorrect.authors.stepwise.stop_conditions import is_code_complete
from selfcorrect.core.assertion import Assertion
from selfcorrect.core.errors import UsageError
from selfcorrect.core.proposal import AttemptHistory, Diagnosis, RepairTarget
from selfcorrect.core.redaction import redact
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding, split_test_id
from selfcorrect.execution.shell import takes_input_from_arguments
from selfcorrect.llm import Model
from selfcorrect.parsers.shell_examples import parse_shell_examples
from selfcorrect.project.credentials import is_hidden_from_models
from selfcorrect_prompts import render

_MAX_BACKGROUND_TOKENS = 4000
"""Tokens. A laptop reads some tens of them a second, however large the window is."""


@dataclass(frozen=True)
class Prompt:
    template: str
    description: str
    """What the user sees meanwhile."""
    variables: dict[str, Any]
    subject: Sequence[ExcerptOptions] = ()
    """Shown at least in its shortest form."""
    background: Sequence[ExcerptOptions] = ()
    """Shown as far as there is room, the most useful first."""
    temperature: float = 0.0
    for_analyzer: bool = False
    should_stop: Callable[[str], bool] | None = None
    """Given the reply so far, says that it holds what was asked for."""
    omit_docstrings: bool = False
    """Docstrings would be half of a small model's reply, and nobody has asked for them."""
    requested: Sequence[ExcerptOptions] = ()
    """What an earlier reply tried to change unseen. It comes before the background, and may fill the window."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """What the request is about, apart from any wording: usually each target with the text of its file."""

    @property
    def journal_key(self) -> str:
        """The kind of request and a hash of its inputs. Rewording a template or a step does not change it."""
        digest = hashlib.sha256(json.dumps(dict(self.inputs), sort_keys=True).encode()).hexdigest()
        return f"{self.template} {digest}"


def find_shown_excerpts(prompt: str, question: Prompt) -> tuple[Excerpt, ...]:
    """Returns the excerpts that a prompt holds. Reading its text also works for stored prompts and users' templates."""
    offered = (view for views in (*question.subject, *question.requested, *question.background) for view in views)
    return tuple(view for view in offered if view.code.rstrip() in prompt or redact(view.code.rstrip()) in prompt)


def render_to_fit(question: Prompt, model: Model, room: int) -> str:
    background = question.background
    if model.is_small:  # it is slow to read, and easily led astray
        background = [tuple(view for view in views if not view.has_unrelated_code) for views in background]
    wanted = [views for views in (*question.subject, *question.requested, *background) if views]
    essential = sum(map(bool, question.subject))
    shown: list[Excerpt | None] = [views[-1] if index < essential else None for index, views in enumerate(wanted)]

    def prompt(terse: bool) -> str:
        subject, background = (list(filter(None, part)) for part in (shown[:essential], shown[essential:]))
        return render(question.template, subject=subject, background=background, terse=terse, **question.variables)

    terse = model.count_tokens(prompt(terse=False)) > room
    if (needed := model.count_tokens(prompt(terse))) > room:
        raise UsageError(
            f"The prompt needs about {needed:,} tokens, and {model.name} has room for {room:,} beside its reply. "
            "Shorten it, or raise --context-window."
        )
    for index, views in enumerate(wanted):
        if index == essential + sum(map(bool, question.requested)):
            room = min(room, model.count_tokens(prompt(terse)) + _MAX_BACKGROUND_TOKENS)
        fallback = shown[index]
        for shown[index] in views:
            if model.count_tokens(prompt(terse)) <= room:
                break
        else:
            shown[index] = fallback
    return prompt(terse)


_MOST_FINDINGS = 3
_MOST_NEIGHBOURS = 6
_RETRY_TEMPERATURE = 0.8
_DOCUMENTATION = re.compile(r"docstring|doctest|\bdocument|\bcomment", re.I)
_LITERALS = re.compile(r"""'[^']*'|"[^"]*"|\b(?:True|False|None|true|false|null)\b|\w+ ?[=:]""")


@dataclass(frozen=True)
class PromptBuilder:
    task: Task
    tree: Tree
    history: AttemptHistory | None = None
    unseen: Sequence[RepairTarget] = ()
    """What earlier replies tried to change without having been shown it, the latest first."""
    objection: str = ""
    """Why parts of the last reply were left out."""

    def for_tests(self, path: str, objection: str | None) -> Prompt:
        planned = [file for file in self.task.contract.policy.planned_files if self.task.language.is_source(file)]
        modules = [self.task.language.import_name(file) for file in planned]
        facts = self._variables(
            path=path, modules=modules, framework=self.task.language.test_framework(self.tree), objection=objection
        )
        facts["error"] = None
        known = [self._excerpt_builder.interface(file) for file in planned if file in self.tree]
        return Prompt(
            "tests",
            f"Writing tests first: {path}",
            facts,
            background=known,
            temperature=_RETRY_TEMPERATURE if objection else 0,
            inputs=self._inputs(RepairTarget(path)),
        )

    def for_draft(
        self,
        path: str,
        plan: Mapping[str, str],
        *,
        again: bool = False,
        diagnosis: Diagnosis | None = None,
        is_blind: bool = False,
    ) -> Prompt:
        """A blind one is told nothing of earlier failures."""
        exists, commands = path in self.tree and not again, self._commands_for(path)
        others = [file for file in (*plan, *self.task.language.imported_files(self.tree, path)) if file != path]
        facts = self._variables(
            path=path,
            exists=exists,
            is_replaced=self._is_replaced(path),
            plan=plan,
            is_program=bool(commands),
            has_arguments=any(map(takes_input_from_arguments, commands)),
            diagnosis=None if is_blind else diagnosis,
            findings=self._findings if again and not is_blind else (),
        )
        question = Prompt(
            "draft",
            f"{'Redrafting' if again else 'Writing'} {path}",
            facts,
            subject=[self._excerpt_builder.whole_file(path)] if exists else [],
            background=[*self._tests_of(path), *self._interfaces(others)],
            temperature=_RETRY_TEMPERATURE if again or facts["refusal"] else 0,
            inputs=self._inputs(RepairTarget(path)),
        )
        question = self._for_code(question, None if exists else RepairTarget(path), path)
        # Copying out the specification is slow, but a small model that has not done so often ignores it.
        return replace(question, omit_docstrings=False) if again else question

    def for_diagnosis(self, suspects: Sequence[RepairTarget], disputable: Sequence[RepairTarget]) -> Prompt:
        earlier = self.history.attempts[-3:] if self.history else ()
        facts = self._variables(findings=self._findings, options=suspects, disputable=disputable, earlier=earlier)
        subject, background = self._code(suspects[:1], suspects)
        return Prompt(
            "analyze",
            "Analysing the failure",
            facts,
            subject,
            background,
            for_analyzer=True,
            should_stop=is_diagnosis_complete,
            inputs=self._inputs(*suspects[:1]),
        )

    def for_expected_value(self, test: str, assertion: Assertion) -> Prompt:
        """Asks for an expression's value. It must not show the code, its result, or the test's name or value."""
        facts = self._variables(setup=assertion.setup, expression=assertion.expression)
        step = f"Checking the expected value of the model-written {test}"
        inputs = {"test": test, "expression": assertion.expression}
        return Prompt("referee", step, facts, for_analyzer=True, should_stop=_has_answer_line, inputs=inputs)

    def for_broken_test(self, test: RepairTarget, error: str) -> Prompt:
        facts = self._variables(path=test.path, name=test.name, error=error, objection=None, modules=[], framework="")
        subject = [self._excerpt_builder.definitions(test.path, [test.name])]
        return Prompt("tests", f"Correcting the model-written {test}", facts, subject, inputs=self._inputs(test))

    def for_repair(self, targets: Sequence[RepairTarget], diagnosis: Diagnosis | None) -> Prompt:
        facts = self._variables(findings=self._findings, targets=targets, diagnosis=diagnosis)
        facts["is_replaced"] = self._is_replaced(targets[0].path)
        subject, background = self._code(targets[:1], targets)
        is_retry = self.history is not None and any(not attempt.improved for attempt in self.history.attempts[-1:])
        step = f"Repairing {', '.join(map(str, targets))}"
        question = Prompt(
            "repair",
            step,
            facts,
            subject,
            background,
            temperature=_RETRY_TEMPERATURE if is_retry else 0,
            inputs=self._inputs(*targets),
        )
        return self._for_code(question, targets[0] if len(targets) == 1 else None, targets[0].path)

    def for_redraft(self, target: RepairTarget, diagnosis: Diagnosis | None) -> Prompt:
        name = target.name or ""
        signature = self._excerpt_builder.signature(target.path, name)
        facts = self._variables(findings=self._findings, target=target, signature=signature, diagnosis=diagnosis)
        rest = self._excerpt_builder.definitions(target.path, [name], hidden=[name])
        background = [*self._failing_tests(self._unclear), rest]
        question = Prompt(
            "redraft",
            f"Redrafting {target}",
            facts,
            background=background,
            temperature=_RETRY_TEMPERATURE,
            inputs=self._inputs(target),
        )
        return self._for_code(question, target, target.path)

    def _for_code(self, question: Prompt, only: RepairTarget | None, path: str) -> Prompt:
        """`only` is all that the reply should hold, if that is known."""
        language = self.task.language
        requested = self._requested(path, only.name if only and question.template == "redraft" else None)
        complete = {views[0].path for views in requested if views[0].whole}
        if requested:
            only = None
        return replace(
            question,
            requested=requested,
            background=[views for views in question.background if views and views[0].path not in complete],
            should_stop=partial(is_code_complete, only, language) if only else None,
            omit_docstrings=language.is_source(path) and not _DOCUMENTATION.search(question.variables["goal"]),
        )

    def _inputs(self, *targets: RepairTarget) -> dict[str, str]:
        """Map each target to the text of its file, which is empty for a file that does not exist yet."""
        return {str(target): self.tree.text(target.path) if target.path in self.tree else "" for target in targets}

    def _is_replaced(self, path: str) -> bool:
        """Whether a reply replaces the whole file, rather than single definitions."""
        return not (self.task.language.is_source(path) and self.task.language.has_outline)

    def _requested(self, subject: str, hidden: str | None) -> list[ExcerptOptions]:
        names: dict[str, list[str | None]] = {}
        for target in self.unseen:
            if target.path in self.tree and not is_hidden_from_models(target.path, self.tree[target.path].data):
                names.setdefault(target.path, []).append(target.name)
        requested = []
        for path, wanted in list(names.items())[:_MOST_NEIGHBOURS]:
            parts = self._excerpt_builder.definitions(
                path, wanted, hidden=[hidden] if hidden and path == subject else ()
            )
            if path != subject:
                requested.append((*self._excerpt_builder.whole_file(path)[:1], *parts))
            elif not self._is_replaced(path):  # such a subject is already shown as far as it fits
                requested.append(parts)
        return [views for views in requested if views]

    def _commands_for(self, path: str) -> list[str]:
        """Those in the prompt's transcripts that start it."""
        commands = (shown.command for block in parse_shell_examples(self.task.goal) for shown in block)
        name, suffix = map(re.escape, (PurePosixPath(path).stem, PurePosixPath(path).suffix))
        return [each for each in commands if re.search(rf"(?:^|[\s/]){name}(?:\s|$|{suffix}\b)", each)]

    @property
    def _excerpt_builder(self) -> ExcerptBuilder:
        return ExcerptBuilder(self.tree, self.task.language)

    @property
    def _findings(self) -> list[Finding]:
        findings = self.history.best.verdict.code_findings if self.history else ()
        distinct: dict[tuple[str, str | None], Finding] = {}
        for found in findings:
            distinct.setdefault((found.message, found.call), found)
        return list(distinct.values())[:_MOST_FINDINGS]

    @property
    def _unclear(self) -> list[Finding]:
        """A call with plain values says all that its test would, and a small model copies any test that it sees."""
        return [found for found in self._findings if not (found.call and _is_plain_call(found.call))]

    def _variables(self, **facts: object) -> dict[str, Any]:
        last = self.history.attempts[-1] if self.history and self.history.attempts else None
        verdict = last.verdict if last else self.history.best.verdict if self.history else None
        reasons = [
            (last.proposal.refusal if last else None) or self.objection,
            *(each.reason for each in (verdict.violations[:3] if verdict else ())),
        ]
        reasons += (found.message for found in (last.verdict.findings if last else ()) if found.kind == "dependency")
        unfinished = self.history.best.verdict.findings if self.history else ()
        reasons += (found.sentence for found in unfinished[:_MOST_FINDINGS] if found.is_unfinished_work)
        language = self.task.language
        shared = {
            "goal": render("goal", goal=self.task.goal, hints=self.task.hints),
            "language": language.name,
            "fence": language.fence_tags[0],
        }
        return {**shared, "refusal": " ".join(filter(None, reasons)), **facts}

    def _code(
        self, essential: Sequence[RepairTarget], targets: Sequence[RepairTarget]
    ) -> tuple[list[ExcerptOptions], list[ExcerptOptions]]:
        names: dict[str, list[str | None]] = {}
        for target in targets:
            names.setdefault(target.path, []).append(target.name)
        views = {path: self._excerpt_builder.definitions(path, wanted) for path, wanted in names.items()}
        first = essential[0]
        # The other suspects in its file give way before the first one is cut.
        alone = self._excerpt_builder.definitions(first.path, [first.name])
        subject = (*(view for view in views.pop(first.path) if "characters cut" not in view.code), *alone)
        used = [file for file in self.task.language.imported_files(self.tree, first.path) if file not in names]
        return [subject], [*views.values(), *self._failing_tests(self._unclear), *self._interfaces(used)]

    def _failing_tests(self, findings: Sequence[Finding]) -> list[ExcerptOptions]:
        names: dict[str, list[str | None]] = {}
        for finding in findings:
            path, name = split_test_id(finding.test or "")
            if path in self.task.contract.frozen_files:
                names.setdefault(path, []).append(name or None)
        return [self._excerpt_builder.definitions(path, wanted) for path, wanted in names.items()]

    def _tests_of(self, path: str) -> list[ExcerptOptions]:
        """The files with tests that wait for this work; those that import the file come first."""
        files = {
            test.partition("::")[0] for test in self.task.contract.fail_to_pass
        } & self.task.contract.frozen_files.keys()
        stem = self.task.language.import_name(path).rpartition(".")[2]
        related = [file for file in sorted(files) if stem in self.tree.text(file)] or sorted(files)
        return [
            self._excerpt_builder.whole_file(file)
            for file in related[:_MOST_NEIGHBOURS]
            if self.task.language.is_source(path)
        ]

    def _interfaces(self, paths: Sequence[str]) -> list[ExcerptOptions]:
        known = [path for path in dict.fromkeys(paths) if path in self.tree]
        return [self._excerpt_builder.interface(path) for path in known[:_MOST_NEIGHBOURS]]


def _has_answer_line(reply: str) -> bool:
    return bool(re.search(r"^Answer: \S.*\n", reply, re.M))


def _is_plain_call(call: str) -> bool:
    name, _, arguments = call.partition("(")
    return "." not in name and not re.search(r"[A-Za-z_<]|\.\.\.", _LITERALS.sub("", arguments))
