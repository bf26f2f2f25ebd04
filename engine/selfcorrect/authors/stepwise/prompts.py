"""The prompt for each kind of request, and how a prompt is fitted into a model's context window."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from pathlib import PurePosixPath
from typing import Any

from selfcorrect.authors.base import Task
from selfcorrect.authors.guidance import find_guidance
from selfcorrect.authors.localize import FaultRanking, is_diagnostic
from selfcorrect.authors.stepwise.code_selection import MAX_FAILURES_FOR_SMALL_MODELS, CodeSelector
from selfcorrect.authors.stepwise.diagnosis import is_diagnosis_complete
from selfcorrect.authors.stepwise.excerpts import Excerpt, Passage, join_passages
from selfcorrect.authors.stepwise.stop_conditions import cut_after_function, is_code_complete
from selfcorrect.authors.stepwise.stubs import find_stub
from selfcorrect.core.assertion import Assertion
from selfcorrect.core.errors import UsageError
from selfcorrect.core.proposal import Attempt, Diagnosis, RepairTarget
from selfcorrect.core.redaction import redact
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding, Verdict, split_test_id, strip_parameters
from selfcorrect.execution.shell import takes_input_from_arguments
from selfcorrect.llm import Model
from selfcorrect.parsers.request import parse_request
from selfcorrect.parsers.shell_examples import parse_shell_examples
from selfcorrect_prompts import render

_SMALL_MODEL_RELATED_TOKENS = 4000
"""A laptop reads only some tens of tokens a second, however large the model's window is."""
_SMALL_MODEL_GUIDANCE_TOKENS = 400
_MAX_FILLED_TOKENS = 32_000
"""Code that is not essential fills a prompt up to this size. More costs money and rarely holds the fault."""

_MAX_TEST_FAILURES = 12
_MAX_CASES_PER_TEST = 3
_MAX_DIAGNOSTICS = 200
_MAX_DIAGNOSTICS_FOR_SMALL_MODELS = 10
_SUSPECTS_IN_FIRST_PROMPT = 3
_RETRY_TEMPERATURE = 0.8
_FUNCTION_TOKENS = 400
"""A small model that writes more for one function is nearly always in a loop. Its next try has no such limit."""
_DOCUMENTATION = re.compile(r"docstring|doctest|\bdocument|\bcomment|\bTODO|\bFIXME", re.I)
_LIST_ITEM = re.compile(r"^ *(?:[-*+]|\d+[.)]) ", re.M)


@dataclass(frozen=True)
class Prompt:
    """A request to a model, before it is rendered. Its excerpts are chosen to fit the model's window."""

    template: str
    description: str
    """The step that the user sees while the model works."""
    variables: dict[str, Any]
    _: KW_ONLY
    passages: Sequence[Passage] = ()
    """The code to show as far as there is room, the most important first."""
    subject: Sequence[str] = ()
    """The files that the request is about. Templates get their excerpts as `subject`, and the rest as `background`."""
    small_model_variables: Mapping[str, Any] = field(default_factory=dict)
    """Values that replace those of `variables` for a small model."""
    guidance: Mapping[str, str] = field(default_factory=dict)
    """The text of each AGENTS.md that applies, the outermost first."""
    required_files: Sequence[str] = ()
    """The files of `--file` that are shown whole if there is room."""
    max_filled_tokens: int = _MAX_FILLED_TOKENS
    temperature: float = 0.0
    for_analyzer: bool = False
    """Whether to ask the analyzer model rather than the model that writes code."""
    should_stop: Callable[[str], bool] | None = None
    """Takes the reply so far, and returns whether it already holds what was asked for."""
    omit_docstrings: bool = False
    """Whether to suppress docstrings, which would be half of a small model's reply."""
    reply_start: str = ""
    """What a small model's reply is made to start with, where the server allows it."""
    cut_short: Callable[[str], str | None] = lambda reply: None
    """Takes a small model's reply so far. If it has gone on to what is not needed, returns it without that."""
    small_model_reply_tokens: int | None = None
    """The length at which a small model's reply is given up."""
    is_repeated: bool = False
    """Whether the same request is likely to follow many times, so that several replies may be asked for at once."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """What the request is about, apart from any wording: usually each target with the text of its file."""

    @property
    def journal_key(self) -> str:
        """The kind of request and a hash of its inputs. Rewording a template or a step does not change it."""
        digest = hashlib.sha256(json.dumps(dict(self.inputs), sort_keys=True).encode()).hexdigest()
        return f"{self.template} {digest}"

    def without_background(self) -> "Prompt":
        """Return the same request with only the code of its subject."""
        return replace(self, passages=[passage for passage in self.passages if passage.file.path in self.subject])


@dataclass(frozen=True)
class PromptBuilder:
    """Builds the prompt for each step from the task, the current code and the attempts so far."""

    task: Task
    tree: Tree
    _: KW_ONLY
    verdict: Verdict = field(default_factory=Verdict)
    """The verdict on the best code so far."""
    ranking: FaultRanking = field(default_factory=FaultRanking)
    attempts: Sequence[Attempt] = ()
    unseen: Sequence[RepairTarget] = ()
    """What earlier replies tried to change without having been shown it, the latest first."""
    objection: str = ""
    """Why parts of the last reply were left out."""

    def for_plan(self, files: Sequence[str], should_stop: Callable[[str], bool]) -> Prompt:
        """Ask which files the goal needs. `files` are those that exist, the likeliest to change first."""
        language = self.task.language
        passages = self._selector.for_plan(files)
        variables = {"goal": self.task.goal, "language": language.name}
        prompt = Prompt(
            "plan",
            "Planning the files",
            {**variables, "suffix": PurePosixPath(language.default_file).suffix},
            passages=passages,
            subject=[passage.file.path for passage in passages if passage.file.path],
            should_stop=should_stop,
            inputs={"goal": self.task.goal},
        )
        return self._with_project_context(prompt, ())

    def for_tests(self, path: str, objection: str | None) -> Prompt:
        """Ask for a test file for the goal. `objection` says what was wrong with the last one."""
        planned = [file for file in self.task.contract.policy.planned_files if self.task.language.is_source(file)]
        variables = self._variables(
            path,
            path=path,
            modules=[self.task.language.import_name(file) for file in planned],
            framework=self.task.language.test_framework(self.tree),
            objection=objection,
            error=None,
            names=parse_request(self.task.goal).required_names,
            asks_for_several=_asks_for_several_things(self.task.goal),
        )
        prompt = Prompt(
            "tests",
            f"Writing tests first: {path}",
            variables,
            passages=self._selector.for_tests(planned),
            temperature=_RETRY_TEMPERATURE if objection else 0,
            inputs=self._inputs(RepairTarget(path)),
        )
        return self._with_project_context(prompt, [path, *planned])

    def for_draft(
        self,
        path: str,
        plan: Mapping[str, str],
        *,
        again: bool = False,
        diagnosis: Diagnosis | None = None,
        is_blind: bool = False,
    ) -> Prompt:
        """Ask for the whole file `path`.

        Args:
            path: The file to write.
            plan: Each planned file with its purpose.
            again: Whether this replaces a draft that failed. That draft is not shown.
            diagnosis: Why the last draft failed.
            is_blind: Whether to leave out the diagnosis and the earlier failures.
        """
        exists = path in self.tree and not again
        commands = self._commands_for(path)
        variables = self._variables(
            path,
            path=path,
            exists=exists,
            is_replaced=self._is_replaced(path),
            plan=plan,
            is_program=bool(commands),
            has_arguments=any(map(takes_input_from_arguments, commands)),
            diagnosis=None if is_blind else diagnosis,
            findings=self._findings if again and not is_blind else (),
        )
        prompt = Prompt(
            "draft",
            f"{'Redrafting' if again else 'Writing'} {path}",
            variables,
            passages=self._selector.for_draft(path, plan, shows_file=exists),
            subject=[path],
            temperature=_RETRY_TEMPERATURE if again or variables["refusal"] else 0,
            inputs=self._inputs(RepairTarget(path)),
        )
        prompt = self._as_code_request(prompt, None if exists else RepairTarget(path), path)
        if not exists and not commands and (stub := find_stub(self.task, path)):
            prompt = self._starting_with(prompt, stub)
        # Copying out the specification is slow, but a small model that has not done so often ignores it.
        return replace(prompt, omit_docstrings=False) if again else prompt

    def for_diagnosis(self, suspects: Sequence[RepairTarget], disputable: Sequence[RepairTarget]) -> Prompt:
        """Ask why the checks fail, and which of the `suspects` or `disputable` tests is at fault."""
        earlier = self.attempts[-3:]
        variables = self._variables(
            suspects[0].path, findings=self._findings, options=suspects, disputable=disputable, earlier=earlier
        )
        prompt = Prompt(
            "analyze",
            "Analysing the failure",
            variables,
            passages=self._selector.for_failure(suspects, self._findings),
            subject=[suspects[0].path],
            for_analyzer=True,
            should_stop=is_diagnosis_complete,
            inputs=self._inputs(*suspects[:1]),
        )
        return self._with_project_context(prompt, [suspect.path for suspect in suspects])

    def for_briefing(self) -> Prompt:
        """Give any author its start: the goal, the guidance, the failures and the likeliest code. Ask for nothing."""
        planned = self.task.contract.policy.planned_files
        suspects = self.ranking.suspects[:_SUSPECTS_IN_FIRST_PROMPT]
        paths = [suspect.path for suspect in suspects] or list(planned) or [self.task.language.default_file]
        if suspects:
            passages = self._selector.for_failure(suspects, self._findings)
        else:
            passages = self._selector.for_draft(paths[0], planned, shows_file=True)
        # Unfinished work is no failing check, and the refusal names it.
        findings = [finding for finding in self._findings if finding.hint or not finding.is_unfinished_work]
        variables = self._variables(paths[0], findings=findings, suspects=suspects, planned=planned)
        prompt = Prompt("briefing", "Reading the task", variables, passages=passages, subject=paths[:1])
        return self._with_project_context(prompt, [*paths, *planned])

    def for_expected_value(self, test: str, assertion: Assertion) -> Prompt:
        """Ask for the value of an assertion's expression, showing neither the code, its result nor the test."""
        variables = self._variables(split_test_id(test)[0], setup=assertion.setup, expression=assertion.expression)
        description = f"Checking the expected value of the model-written {test}"
        inputs = {"test": test, "expression": assertion.expression}
        return Prompt("referee", description, variables, for_analyzer=True, should_stop=_has_answer_line, inputs=inputs)

    def for_broken_test(self, test: RepairTarget, error: str) -> Prompt:
        """Ask for a corrected version of a model-written test whose own code raised `error`."""
        variables = self._variables(
            test.path, path=test.path, name=test.name, error=error, objection=None, modules=[], framework=""
        )
        return Prompt(
            "tests",
            f"Correcting the model-written {test}",
            variables,
            passages=self._selector.for_definition(test),
            subject=[test.path],
            inputs=self._inputs(test),
        )

    def for_repair(self, targets: Sequence[RepairTarget], diagnosis: Diagnosis | None) -> Prompt:
        """Ask for a change to the `targets` that fixes the failures."""
        variables = self._variables(targets[0].path, findings=self._findings, targets=targets, diagnosis=diagnosis)
        variables["is_replaced"] = self._is_replaced(targets[0].path)
        is_retry = bool(self.attempts) and not self.attempts[-1].improved
        description = f"Repairing {', '.join(map(str, targets))}"
        prompt = Prompt(
            "repair",
            description,
            variables,
            passages=self._selector.for_failure(targets, self._findings),
            subject=[targets[0].path],
            temperature=_RETRY_TEMPERATURE if is_retry else 0,
            inputs=self._inputs(*targets),
        )
        return self._as_code_request(prompt, targets[0] if len(targets) == 1 else None, targets[0].path)

    def for_redraft(self, target: RepairTarget, diagnosis: Diagnosis | None) -> Prompt:
        """Ask for a new version of one definition, without showing the old one."""
        outline = self.task.language.outline_file(self.tree, target.path)
        old = outline.definitions().get(target.name or "")
        signature = "".join(outline.lines[old.start : old.body]) if old and not old.broken else ""
        variables = self._variables(
            target.path, findings=self._findings, target=target, signature=signature, diagnosis=diagnosis
        )
        prompt = Prompt(
            "redraft",
            f"Redrafting {target}",
            variables,
            passages=self._selector.for_redraft(target, self._findings),
            temperature=_RETRY_TEMPERATURE,
            inputs=self._inputs(target),
        )
        return self._as_code_request(prompt, target, target.path)

    def _starting_with(self, prompt: Prompt, stub: str) -> Prompt:
        """Have a small model's reply start with `stub`, and end with the function that it leaves open."""
        start = f"```{prompt.variables['fence']}\n{stub}"
        tests = self.task.language.find_test_files(self.tree)
        shown = {passage.file for passage in prompt.passages if passage.file.path in tests}
        return replace(
            prompt,
            reply_start=start,
            cut_short=partial(
                cut_after_function, start, [name for file in shown for name in file.outline.definitions()]
            ),
            small_model_reply_tokens=None if prompt.variables["refusal"] else _FUNCTION_TOKENS,
        )

    def _as_code_request(self, prompt: Prompt, sole_target: RepairTarget | None, path: str) -> Prompt:
        """Add what every request for code needs. `sole_target` is all that the reply should hold, if known."""
        language = self.task.language
        prompt = self._with_project_context(
            prompt, [path, *(target.path for target in prompt.variables.get("targets", ()))]
        )
        wants_docs = _DOCUMENTATION.search(prompt.variables["goal"]) or "docstring" in "".join(prompt.guidance.values())
        return replace(
            prompt,
            should_stop=partial(is_code_complete, sole_target, language) if sole_target and not self.unseen else None,
            omit_docstrings=language.is_source(path) and not wants_docs,
        )

    def _with_project_context(self, prompt: Prompt, paths: Sequence[str]) -> Prompt:
        """Add the guidance for the files `paths`, the limit on the prompt's size, and a small model's failures."""
        settings = self.task.contract.policy.settings
        # Two requests an attempt must not use up a token budget with code that is only there to fill the window.
        affordable = (settings.token_budget or 0) // (4 * settings.max_attempts) or _MAX_FILLED_TOKENS
        findings = prompt.variables.get("findings")
        whole = (each.file for each in prompt.passages if len(each.lines) == len(each.file.outline.lines))
        offered = {file.path for file in whole if any(map(str.strip, file.outline.lines))}
        return replace(
            prompt,
            # From the base, so that a model cannot write its own instructions.
            guidance=find_guidance(self.task.contract.base, paths),
            required_files=[path for path in settings.file if path in offered],
            max_filled_tokens=min(affordable, _MAX_FILLED_TOKENS),
            small_model_variables={"findings": _findings_for_small_model(findings, paths[0])} if findings else {},
        )

    def _inputs(self, *targets: RepairTarget) -> dict[str, str]:
        """Map each target to the text of its file, which is empty for a file that does not exist yet."""
        return {str(target): self.tree.text(target.path) if target.path in self.tree else "" for target in targets}

    def _is_replaced(self, path: str) -> bool:
        """Return whether a reply replaces the whole file, rather than single definitions."""
        return not (self.task.language.is_source(path) and self.task.language.for_path(path).has_outline)

    def _commands_for(self, path: str) -> list[str]:
        """Return the commands in the goal's shell examples that run the file `path`."""
        commands = (example.command for block in parse_shell_examples(self.task.goal) for example in block)
        name, suffix = map(re.escape, (PurePosixPath(path).stem, PurePosixPath(path).suffix))
        return [command for command in commands if re.search(rf"(?:^|[\s/]){name}(?:\s|$|{suffix}\b)", command)]

    @cached_property
    def _selector(self) -> CodeSelector:
        return CodeSelector(self.task, self.tree, self.ranking, self.unseen)

    @cached_property
    def _findings(self) -> list[Finding]:
        """The distinct failures of the code. One message from two places is two failures."""
        distinct: dict[tuple[object, ...], Finding] = {}
        for finding in self.verdict.code_findings:
            distinct.setdefault((finding.message, finding.call or finding.location), finding)
        failures = [finding for finding in distinct.values() if not is_diagnostic(finding)]
        # The many cases of one parametrized test must not crowd out the other tests.
        cases = Counter[str]()
        kept: set[Finding] = set()
        for finding in failures:
            cases[test := strip_parameters(finding.test or "")] += 1
            if len(kept) < _MAX_TEST_FAILURES and (cases[test] <= _MAX_CASES_PER_TEST or "::" not in test):
                kept.add(finding)
        return [finding for finding in distinct.values() if finding in kept or is_diagnostic(finding)][
            :_MAX_DIAGNOSTICS
        ]

    def _variables(self, subject: str, /, **extra: object) -> dict[str, Any]:
        """Return the variables that every template takes for a request about the file `subject`, and `extra`."""
        language = self.task.language.for_path(subject)
        return {
            "goal": render("goal", goal=self.task.goal, hints=self.task.hints),
            "language": language.name,
            "fence": language.fence_tags[0],
            "refusal": self._refusal(),
            "test_rule": self.task.contract.test_edit_rule,
            "may_edit_tests": bool(self.task.contract.editable_tests),
            **extra,
        }

    def _refusal(self) -> str:
        """Return why the last attempt was not accepted, apart from failing checks."""
        if self.attempts:
            last = self.attempts[-1]
            reasons = [last.proposal.refusal or self.objection]
            reasons += (violation.reason for violation in last.verdict.violations[:3])
            reasons += (finding.message for finding in last.verdict.findings if finding.kind == "dependency")
        else:
            reasons = [self.objection, *(violation.reason for violation in self.verdict.violations[:3])]
        if self.attempts or not self.task.contract.policy.settings.refactor:  # a refactor starts out as unfinished
            reasons += (finding.sentence for finding in self.verdict.findings[:10] if finding.is_unfinished_work)
        return " ".join(dict.fromkeys(filter(None, reasons)))


def render_to_fit(prompt: Prompt, model: Model, max_tokens: int) -> str:
    """Render `prompt` with as many of its passages as fit in `max_tokens`.

    Raises:
        UsageError: The prompt does not fit even in its shortest form.
    """
    variables = {**prompt.variables, **(prompt.small_model_variables if model.is_small else {})}
    variables |= {"small": model.is_small, "terse": False}
    if "findings" in variables:
        variables["findings"] = redact_output(variables["findings"])

    def render_with(passages: Iterable[Passage]) -> str:
        excerpts = join_passages(passages)
        subject = [excerpt for excerpt in excerpts if excerpt.path in prompt.subject]
        background = [excerpt for excerpt in excerpts if excerpt.path not in prompt.subject]
        return render(prompt.template, subject=subject, background=background, **variables)

    def size(passages: Iterable[Passage] = ()) -> int:
        return model.count_tokens(render_with(passages))

    while len(variables.get("findings", ())) > MAX_FAILURES_FOR_SMALL_MODELS and size() > max_tokens // 2:
        variables["findings"] = variables["findings"][: max(len(variables["findings"]) * 3 // 4, 3)]
    if prompt.guidance:
        room = min(_SMALL_MODEL_GUIDANCE_TOKENS if model.is_small else max_tokens, (max_tokens - size()) // 4)
        variables["goal"] = f"{variables['goal']}\n\n{_render_guidance(prompt.guidance, model, room)}".strip()
    own = [each for each in prompt.passages if each.priority == "essential" and each.file.path in prompt.subject]
    shortest = sorted((each for each in own[:4] if each.lines), key=lambda each: sum(map(len, each.runs())))[:1]
    variables["terse"] = size(shortest) > max_tokens
    if (needed := size(shortest)) > max_tokens:
        raise UsageError(
            f"The prompt needs about {needed:,} tokens, and {model.name} has room for {max_tokens:,} beside its reply. "
            "Shorten it, or raise --context-window."
        )

    # The same reserve for a diagnosis and its repair makes both show the same code, which the server has then cached.
    reserve = max(size(), model.count_tokens(variables["goal"]) + max_tokens // 12)
    room_for_optional = min(max_tokens, prompt.max_filled_tokens) - reserve
    chosen = _choose_passages(prompt.passages, model, max_tokens - size(), room_for_optional)
    while size(chosen) > max_tokens:  # the sum of the passages' sizes is only close to the size of the whole
        chosen.pop()
    return render_with(chosen)


def redact_output(findings: Iterable[Finding]) -> list[Finding]:
    """Mask the secrets in the findings' output. Templates cut it, and part of a secret could not be found later."""
    return [replace(finding, detail=redact(finding.detail)) for finding in findings]


def _choose_passages(passages: Sequence[Passage], model: Model, room: int, room_for_optional: int) -> list[Passage]:
    """Take each passage that still fits. Those that are not essential must also fit in `room_for_optional`."""
    chosen: list[Passage] = []
    shown = defaultdict[str, set[int]](set)
    used = related = 0
    for passage in passages:
        is_essential, file = passage.priority == "essential", passage.file
        if passage.priority == "extra" and model.is_small:  # it reads slowly, and unrelated code misleads it
            continue
        left = (room if is_essential else room_for_optional) - used
        if model.is_small and not is_essential:
            left = min(left, _SMALL_MODEL_RELATED_TOKENS - related)
        text = "".join(file.outline.lines[line] for line in sorted(passage.lines - shown[file.path]))
        if not text or len(text) > 10 * left:  # no token is that long, and counting takes time
            continue
        frame = "" if shown[file.path] else f"{file.path} (in part)\n```{file.language}\n```\n\n"
        cost = model.count_tokens(frame + text + ("[... 100 lines cut ...]\n" if passage.is_fragment else ""))
        if cost <= left:
            chosen.append(passage)
            shown[file.path] |= passage.lines
            used += cost
            related += 0 if is_essential else cost
    return chosen


def _render_guidance(guidance: Mapping[str, str], model: Model, max_tokens: int) -> str:
    """Render the AGENTS.md files in about `max_tokens`. The longest loses its last lines first."""
    files = {path: text.splitlines() for path, text in guidance.items()}
    while True:
        texts = {path: "\n".join(lines) for path, lines in files.items() if lines}
        rendered = render("guidance", files=texts) if texts else ""
        if not texts or model.count_tokens(rendered) <= max_tokens:
            return rendered
        longest = max(texts, key=lambda path: len(texts[path]))
        files[longest] = files[longest][: len(files[longest]) * 9 // 10]


def find_shown_excerpts(text: str, prompt: Prompt) -> tuple[Excerpt, ...]:
    """Return the code of `prompt` that occurs in its rendered `text`.

    Searching the text also works for stored prompts and for users' own templates.
    """
    files = {passage.file for passage in prompt.passages if passage.file.path in text}
    with_secrets = {file for file in files if redact(code := "".join(file.outline.lines)) != code}

    def is_shown(passage: Passage) -> bool:
        runs = (run.strip("\n").rstrip() for run in passage.runs())
        return all(run in text or (passage.file in with_secrets and redact(run) in text) for run in runs)

    return tuple(join_passages(passage for passage in prompt.passages if passage.file in files and is_shown(passage)))


def _findings_for_small_model(findings: Sequence[Finding], path: str) -> list[Finding]:
    """Return the first few failures, and the diagnostics about the file `path`, which one reply can all correct."""
    diagnostics = [finding for finding in findings if is_diagnostic(finding) and finding.file == path]
    kept = dict.fromkeys([*findings[:MAX_FAILURES_FOR_SMALL_MODELS], *diagnostics])
    return list(kept)[:_MAX_DIAGNOSTICS_FOR_SMALL_MODELS]


def _asks_for_several_things(goal: str) -> bool:
    """Return whether a goal names several functions to write, or else has several instructions or list items."""
    request = parse_request(goal)
    return (len(request.required_names) or max(len(request.instructions), len(_LIST_ITEM.findall(request.prose)))) > 1


def _has_answer_line(reply: str) -> bool:
    return bool(re.search(r"^Answer: \S.*\n", reply, re.M))
