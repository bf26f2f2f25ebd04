"""What a goal adds to the validator's policy."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from selfcorrect.core.check_settings import CommandSettings
from selfcorrect.core.settings import Settings
from selfcorrect.core.tree import Tree, parents
from selfcorrect.core.verdict import Verdict, Violation, satisfies
from selfcorrect.gate import failures
from selfcorrect.operator.earlier import examples_of
from selfcorrect.operator.goals import Goal
from selfcorrect.validator import Bench, Policy
from selfcorrect.validator.check import Check, Focus, Observation
from selfcorrect.validator.checks.acceptance import Acceptance, code_of, scripts_of
from selfcorrect.validator.toolchains.fitted import FITTED_CODE
from selfcorrect_sandboxes import File

NO_CHANGE = Violation("no-change", "Nothing has changed, and no change is never a success.")

_MAY_CONFIGURE = re.compile(r"(?:^|/)\.|config|\.(?:ini|toml|cfg|pth)$|package\.json$", re.I)
_CHECKING = re.compile(r"(?:^|[/_.-])(?:checks?|verify|accept(?:ance)?|repro(?:duce)?|smoke|e2e|validate)[/_.-]", re.I)
_STAND_IN = re.compile(r"test_acceptance_command_\d+\.test\.\w+")
_ASSERTING = re.compile(r"^assert\b|\bgrep -q|^(?:diff|cmp|test|\[\[?) ", re.M)


@dataclass(frozen=True, kw_only=True)
class GoalPolicy(Policy):
    terms: Goal
    earlier: tuple[Goal, ...] = ()
    """They are reached, and must stay so: the last branch stands for all."""
    is_last: bool = True
    known: Verdict | None = None
    """Failures from before the goal that are not held against it. None until the baseline has run."""

    @property
    def awaits_tests(self) -> bool:
        return self.terms.type == "feature" and satisfies("model-tests", self.settings.require_evidence)

    @property
    def has_request(self) -> bool:
        return True  # a refactor too, although it is no new work

    @property
    def criteria(self) -> tuple[str, ...]:
        return self.terms.wishes

    def checks(self, base: Tree) -> tuple[Check, ...]:
        wanted = self.goal if self.terms.type == "feature" else None
        own = [Acceptance(command, self.toolchain, wanted) for command in self.commands]
        usual, known = super().checks(base), self.known
        examples = examples_of(self.earlier, self.settings, self.toolchain)
        return (*own, *(_Excusing(check, known) if known else check for check in usual), *examples)

    def frozen(self, tree: Tree) -> dict[str, object]:
        scripts = (path for command in self.commands for path in scripts_of(command, tree))
        checking = {path: tree[path] for path in scripts if _is_check(path, tree) and path not in self.goal}
        return {**self._with_commands.frozen(tree), **checking}

    def may_add(self, base: Tree, candidate: Tree) -> list[str]:
        """For a feature: test files, and data for tests. Nothing that could change how the others run."""
        if self.terms.type != "feature":
            return []
        tests, closed = set(self.toolchain.test_files(candidate)), candidate.matching(self.settings.frozen)

        def is_harmless(path: str) -> bool:
            if self.toolchain.is_source(path):
                return PurePosixPath(path).stem == "__init__" and not candidate[path].data.strip()
            return "/" in path and not _MAY_CONFIGURE.search(path)

        new = (path for path in self.toolchain.frozen(candidate) if path not in base and path not in closed)
        return [path for path in new if not candidate[path].link and (path in tests or is_harmless(path))]

    def objections(self, base: Tree, candidate: Tree) -> list[Violation]:
        if not (changed := candidate.changes_from(base)):
            return [NO_CHANGE]
        found = [*self._trespasses(changed, candidate), *self._with_commands.objections(base, candidate)]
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
        for found in self.toolchain.evasions(base.with_files(tests), candidate.with_files(tests), self.goal):
            if found.kind == FITTED_CODE:
                yield replace(found, reason=_STAND_IN.sub("an acceptance command", found.reason))

    def _trespasses(self, changed: list[str], candidate: Tree) -> Iterator[Violation]:
        allow = self.terms.allow
        allowed = Tree.of_empty(changed).matching(allow or ("*",))
        for path in changed:
            if allow and path not in allowed:
                yield Violation("outside-allow", f"{path} was changed, but only {', '.join(allow)} may be.", path)
            elif path in candidate and candidate[path].link and _leads_out(path, candidate):
                yield Violation("outside-allow", f"{path} is a link that leads out of the project.", path)

    @property
    def commands(self) -> list[str]:
        """The acceptance commands of this goal and of the earlier ones."""
        return list(dict.fromkeys(command for goal in (self.terms, *self.earlier) for command in goal.commands))

    @property
    def _with_commands(self) -> Policy:
        """What guards a configured command guards an acceptance command too."""
        checks = (*self.settings.checks, *(CommandSettings(command=command) for command in self.commands))
        settings: Settings = self.settings.model_copy(update={"checks": checks})
        return Policy(settings, self.toolchain, self.goal, self.prompt_file)


@dataclass(frozen=True)
class _Excusing:
    check: Check
    known: Verdict

    def run(self, tree: Tree, bench: Bench, focus: Focus) -> Observation:
        seen = self.check.run(tree, bench, focus)
        return (
            replace(seen, findings=tuple(failures.split(seen.findings, self.known, {})[0])) if seen.complete else seen
        )


def _is_check(script: str, tree: Tree) -> bool:
    """Whether a script that an acceptance command runs is a check, rather than the program to be changed."""
    return bool(_CHECKING.search(script) or _ASSERTING.search(tree.text(script)))


def _leads_out(path: str, tree: Tree) -> bool:
    """Through another link, `..` could be anywhere."""
    target = posixpath.join(posixpath.dirname(path), tree[path].data.decode(errors="surrogateescape"))
    steps = [posixpath.normpath(step) for step in (*parents(target), target)]
    through_link = any(step in tree and tree[step].link for step in steps[:-1])
    return target.startswith("/") or through_link or any(step.split("/")[0] in ("..", ".git") for step in steps)
