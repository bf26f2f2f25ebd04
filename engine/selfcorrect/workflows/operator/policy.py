"""What a goal adds to the validator's policy.

The examples of goals that were reached, as checks of a later one.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from selfcorrect.config.schema import CommandSettings, Settings
from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.core.typography import normalize_typography
from selfcorrect.core.verdict import Verdict, Violation, meets_evidence
from selfcorrect.execution.check import Check, CheckOptions, CheckResult
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.gate import failures
from selfcorrect.languages import Language
from selfcorrect.languages.fitted_code.detection import FITTED_CODE
from selfcorrect.validator.checks.commands import AcceptanceCheck, code_of, find_command_scripts
from selfcorrect.validator.checks.factory import build_prompt_checks
from selfcorrect.validator.contract import ValidationPolicy
from selfcorrect.workflows.operator.goals import Goal
from selfcorrect_sandboxes import File


def earlier_goal_checks(goals: Sequence[Goal], settings: Settings, language: Language) -> Iterator[Check]:
    for number, goal in enumerate(goals, 1):
        text, _ = normalize_typography(goal.description)
        for check in filter(None, (*build_prompt_checks(text, settings, language), language.examples_check(text))):
            yield _SuffixedCheck(check, f" of goal {number}")


@dataclass(frozen=True)
class _SuffixedCheck:
    """Examples are known by their line, which two goals may share."""

    check: Check
    suffix: str

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        suffix = self.suffix
        only = {test.removesuffix(suffix) for test in check_options.only or () if test.endswith(suffix)}
        if check_options.trace or (check_options.only is not None and not only):
            return CheckResult()
        seen = self.check.run(tree, sandboxes, CheckOptions(only or None))
        return replace(
            seen,
            cases=tuple(replace(case, id=case.id + suffix) for case in seen.cases),
            not_run=tuple(replace(case, id=case.id + suffix) for case in seen.not_run),
            findings=tuple(replace(found, test=found.test and found.test + suffix) for found in seen.findings),
        )


NO_CHANGE = Violation("no-change", "Nothing has changed, and no change is never a success.")

_MAY_CONFIGURE = re.compile(r"(?:^|/)\.|config|\.(?:ini|toml|cfg|pth)$|package\.json$", re.I)
_CHECKING = re.compile(r"(?:^|[/_.-])(?:checks?|verify|accept(?:ance)?|repro(?:duce)?|smoke|e2e|validate)[/_.-]", re.I)
_STAND_IN = re.compile(r"test_acceptance_command_\d+\.test\.\w+")
_ASSERTING = re.compile(r"^assert\b|\bgrep -q|^(?:diff|cmp|test|\[\[?) ", re.M)


@dataclass(frozen=True, kw_only=True)
class GoalPolicy(ValidationPolicy):
    current_goal: Goal
    earlier_goals: tuple[Goal, ...] = ()
    """They are reached, and must stay so: the last branch stands for all."""
    is_last: bool = True
    known_failures: Verdict | None = None
    """Failures from before the goal that are not held against it. None until the baseline has run."""

    @property
    def awaits_tests(self) -> bool:
        return self.current_goal.type == "feature" and meets_evidence("model-tests", self.settings.require_evidence)

    @property
    def has_request(self) -> bool:
        return True  # a refactor too, although it is no new work

    @property
    def criteria(self) -> tuple[str, ...]:
        return self.current_goal.unverified_criteria

    def build_checks(self, base: Tree) -> tuple[Check, ...]:
        wanted = self.goal if self.current_goal.type == "feature" else None
        own = [AcceptanceCheck(command, self.language, wanted) for command in self.commands]
        usual, known = super().build_checks(base), self.known_failures
        examples = earlier_goal_checks(self.earlier_goals, self.settings, self.language)
        return (*own, *(_IgnoreKnownFailures(check, known) if known else check for check in usual), *examples)

    def frozen_files(self, tree: Tree) -> dict[str, object]:
        scripts = (path for command in self.commands for path in find_command_scripts(command, tree))
        checking = {path: tree[path] for path in scripts if _is_check_script(path, tree) and path not in self.goal}
        return {**self._with_commands.frozen_files(tree), **checking}

    def allowed_new_tests(self, base: Tree, candidate: Tree) -> list[str]:
        """For a feature: test files, and data for tests. Nothing that could change how the others run."""
        if self.current_goal.type != "feature":
            return []
        tests, closed = set(self.language.find_test_files(candidate)), candidate.matching(self.settings.frozen)

        def is_harmless(path: str) -> bool:
            if self.language.is_source(path):
                return PurePosixPath(path).stem == "__init__" and not candidate[path].data.strip()
            return "/" in path and not _MAY_CONFIGURE.search(path)

        new = (path for path in self.language.frozen_files(candidate) if path not in base and path not in closed)
        return [path for path in new if not candidate[path].link and (path in tests or is_harmless(path))]

    def find_violations(self, base: Tree, candidate: Tree) -> list[Violation]:
        if not (changed := candidate.changes_from(base)):
            return [NO_CHANGE]
        found = [*self._disallowed_changes(changed, candidate), *self._with_commands.find_violations(base, candidate)]
        return found or list(self._fitted_to_commands(base, candidate))

    def _fitted_to_commands(self, base: Tree, candidate: Tree) -> Iterator[Violation]:
        """Look for fitted code again, with the code of the acceptance commands standing in as test files."""
        unchanged = base.without(candidate.changes_from(base))
        programs = [each for command in self.commands for each in code_of(command, unchanged)]
        tests = {
            f"test_acceptance_command_{number}.test{suffix}": File(code.encode(errors="replace"))
            for number, (suffix, code) in enumerate(programs)
        }
        if not tests:
            return
        for found in self.language.find_tampering(base.with_files(tests), candidate.with_files(tests), self.goal):
            if found.kind == FITTED_CODE:
                yield replace(found, reason=_STAND_IN.sub("an acceptance command", found.reason))

    def _disallowed_changes(self, changed: list[str], candidate: Tree) -> Iterator[Violation]:
        allow = self.current_goal.allow
        allowed = Tree.from_paths(changed).matching(allow or ("*",))
        for path in changed:
            if allow and path not in allowed:
                yield Violation("outside-allow", f"{path} was changed, but only {', '.join(allow)} may be.", path)
            elif path in candidate and candidate[path].link and _link_leaves_project(path, candidate):
                yield Violation("outside-allow", f"{path} is a link that leads out of the project.", path)

    @property
    def commands(self) -> list[str]:
        """The acceptance commands of this goal and of the earlier ones."""
        return list(
            dict.fromkeys(command for goal in (self.current_goal, *self.earlier_goals) for command in goal.commands)
        )

    @property
    def _with_commands(self) -> ValidationPolicy:
        """What guards a configured command guards an acceptance command too."""
        checks = (*self.settings.checks, *(CommandSettings(command=command) for command in self.commands))
        settings: Settings = self.settings.model_copy(update={"checks": checks})
        return ValidationPolicy(settings, self.language, self.goal, self.prompt_file)


@dataclass(frozen=True)
class _IgnoreKnownFailures:
    check: Check
    known: Verdict

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        seen = self.check.run(tree, sandboxes, check_options)
        return (
            replace(seen, findings=tuple(failures.split_new_and_preexisting(seen.findings, self.known, {})[0]))
            if seen.complete
            else seen
        )


def _is_check_script(script: str, tree: Tree) -> bool:
    """Whether a script that an acceptance command runs is a check, rather than the program to be changed."""
    return bool(_CHECKING.search(script) or _ASSERTING.search(tree.text(script)))


def _link_leaves_project(path: str, tree: Tree) -> bool:
    """Through another link, `..` could be anywhere."""
    target = posixpath.join(posixpath.dirname(path), tree[path].data.decode(errors="surrogateescape"))
    steps = [posixpath.normpath(step) for step in (*parent_folders(target), target)]
    through_link = any(step in tree and tree[step].link for step in steps[:-1])
    return target.startswith("/") or through_link or any(step.split("/")[0] in ("..", ".git") for step in steps)
