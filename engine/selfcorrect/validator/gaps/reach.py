"""Which tests and source files the checks reach, judged from their reports and from their commands."""

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from selfcorrect.core.tree import Tree, parents
from selfcorrect.core.verdict import Case, without_parameters
from selfcorrect.validator.checks.acceptance import is_acceptance
from selfcorrect.validator.checks.shell import programs
from selfcorrect.validator.checks.usage import steps_of
from selfcorrect.validator.contract import Policy
from selfcorrect.validator.gaps.commands import expanded
from selfcorrect.validator.languages import (
    JAVASCRIPT,
    LANGUAGES,
    PYTHON,
    Language,
    files_with_tests,
    language_of,
    mentions,
    sub_project,
)
from selfcorrect.validator.parsers.transcripts import parse_transcripts
from selfcorrect.validator.toolchains.javascript.plan import plan
from selfcorrect.validator.toolchains.javascript.syntax import first_error

_ANY_LANGUAGE = r"(?:bazel|bazelisk|buck2?|pants|plz) (?:test|coverage)"
_WORKSPACES = r"--workspaces?|-ws|--recursive|pnpm\b[^\n;&|]* -r|yarn workspaces|turbo|lerna|nx"
_STARTS_PROGRAMS = re.compile(r"\b(?:subprocess|child_process|execa|pexpect|os\.(?:system|popen|exec\w+)|os/exec)\b")
_PAGES = (".html", ".htm", ".j2", ".jinja", ".jinja2")


@dataclass(frozen=True)
class Reach:
    tree: Tree
    policy: Policy
    cases: Sequence[Case]
    collected: Collection[str] = ()
    """The ids of all tests that a runner found, whether it ran or deselected them."""

    def runs(self, path: str) -> bool:
        """Whether the tests in a file ran, or were left out on purpose by the settings of a runner that did run."""
        language = files_with_tests(self.tree)[path]
        part = sub_project(self.tree, path, language)
        if (language, part) in self._reported_parts:
            return True
        if self._is_behind_failure(language):
            return False
        if self._is_named(path) or mentions(_ANY_LANGUAGE, self.commands):
            return True
        is_reported = any(each is language for each, _ in self._reported_parts) or self._has_own_suite(language)
        is_assumed = language is self._main and self._is_command_unknown
        if not is_assumed and not mentions(language.runners, self.commands):
            return is_reported and not part
        places = self._places(language)
        if places.intersection(parents(path)) or any(f"{place}/".startswith(f"{part}/") for place in places):
            return True
        if not part:
            return is_reported or is_assumed or not places or any(_top(place) == _top(path) for place in places)
        is_recursive = not is_reported and not places and (is_assumed or re.search(language.recursive, self.commands))
        return bool(is_recursive) or mentions(_WORKSPACES, self.commands)

    def judges(self, path: str, *, is_new: bool) -> bool:
        """Whether some check compiles or runs a changed source file."""
        language = language_of(path)
        if not language or self.builds(language) or self._is_named(path) or mentions(_ANY_LANGUAGE, self.commands):
            return True
        if language is self._main:
            is_only_one = not any(mentions(other.runners, self.commands) for other in (PYTHON, JAVASCRIPT))
            return language in (PYTHON, JAVASCRIPT) or is_only_one
        return is_new and language is JAVASCRIPT and self._is_script_of_served_page(path)

    def builds(self, language: Language) -> bool:
        return mentions(f"{language.runners}|{language.builders}", self.commands)

    @cached_property
    def commands(self) -> str:
        settings, tree = self.policy.settings, self.tree
        given = [settings.test_command, settings.lint, settings.typecheck]
        given += [settings.server.command] if settings.server else []
        given += (check.command for check in settings.checks)
        given += (case.id.partition("::")[2] for case in self.cases if is_acceptance(case.id))
        given += (step.command for step in steps_of(parse_transcripts(self.policy.goal), self.policy.goal, ()))
        if self._has_own_suite(JAVASCRIPT):  # the other steps of the test script run as well
            given += (str(step) for step in plan(tree) if not step.runner)
        return expanded(filter(None, given), tree)

    @cached_property
    def _main(self) -> Language | None:
        return language_of(self.policy.toolchain.default_file)

    def _has_own_suite(self, language: Language) -> bool:
        return language is self._main and language in (PYTHON, JAVASCRIPT) and not self.policy.settings.test_command

    @cached_property
    def _is_command_unknown(self) -> bool:
        """The test command names no known runner, so all that can be assumed is that it tests the main language."""
        known = (language.runners for language in LANGUAGES)
        return bool(self.policy.settings.test_command) and not any(mentions(each, self.commands) for each in known)

    @cached_property
    def _reported_parts(self) -> set[tuple[Language, str]]:
        """Each language and sub-project of which a report lists some test."""
        tests = files_with_tests(self.tree)
        files = {test.partition("::")[0] for test in self.collected}
        # Many runners do not say which file a test is in. Its name tells then.
        unplaced = (test for test in self.collected if test.partition("::")[0] not in self.tree)
        names = {re.split(r"::| > ", without_parameters(test))[-1] for test in unplaced if "::" in test}
        names = {name for name in names if re.search(r"[Tt]est.| ", name)}
        return {
            (language, sub_project(self.tree, path, language))
            for path, language in tests.items()
            if path in files or (names and not names.isdisjoint(_test_names(self.tree.text(path))))
        }

    def _is_behind_failure(self, language: Language) -> bool:
        """In `pytest && npm test`, a failure in the first report keeps the second runner from starting."""
        command = self.policy.settings.test_command
        failed = {language_of(case.id.partition("::")[0]) for case in self.cases if case.outcome in ("failed", "error")}
        if not command or not (others := [each for each in failed if each and each is not language]):
            return False
        text = expanded([command], self.tree)
        before = re.split(rf"\b(?:{'|'.join(each.runners for each in others)})\b", text)[0]
        return mentions(language.runners, text) and not mentions(language.runners, before)

    def _places(self, language: Language) -> set[str]:
        """The folders and files with tests in this language that the commands name."""
        tests = [path for path, each in files_with_tests(self.tree).items() if each is language]
        return self._paths_in_commands.intersection(place for path in tests for place in (*parents(path), path))

    @cached_property
    def _paths_in_commands(self) -> set[str]:
        words = {re.split(r"[*?{]|/\.\.\.", word)[0] for word in re.findall(r"[^\s\"'=;&|()<>]+", self.commands)}
        # In `npm test` and `go test`, the word is no folder.
        words -= set() if re.search(r"(?:--test|mocha|cd) test\b", self.commands) else {"test"}
        words = {posixpath.normpath(word) for word in words if word}
        entered = [posixpath.normpath(folder) for folder in re.findall(r"\bcd +([\w./-]+)", self.commands)]
        return words | {posixpath.normpath(f"{folder}/{word}") for folder in entered for word in words}

    def _is_named(self, path: str) -> bool:
        """Whether a command names the file, or a passing test starts a program and names it."""
        name = posixpath.basename(path)
        if path in self._paths_in_commands or {name, name.rpartition(".")[0]} & self._programs:
            return True
        quoted = re.compile(rf"""(?m)^[^#\n]*["'/ ]{re.escape(name)}["' ]""")
        return any(name in text and quoted.search(text) for text in self._launching_code)

    @cached_property
    def _programs(self) -> set[str]:
        """The programs of the prompt's examples, where `$ greet` may stand for greet.sh."""
        steps = steps_of(parse_transcripts(self.policy.goal), self.policy.goal, ())
        return {posixpath.basename(program) for step in steps for program in programs(step.command)}

    @cached_property
    def _launching_code(self) -> list[str]:
        tree, toolchain = self.tree, self.policy.toolchain
        passing = {case.id.partition("::")[0] for case in self.cases if case.outcome == "passed"}.intersection(tree)
        files = {*passing, *(path for path in tree if posixpath.basename(path) == "conftest.py")}
        if toolchain.has_outline and len(files) <= 50:  # parsing a large suite again for each attempt is too slow
            files |= {imported for path in files for imported in toolchain.imports(tree, path)}
        return [text for text in map(tree.text, files) if _STARTS_PROGRAMS.search(text)]

    def _is_script_of_served_page(self, path: str) -> bool:
        """A new page's script counts as a part of the page, as it would inline, if it parses and examples pass."""
        tag = re.compile(rf"<script[^>]*[\"'/]{re.escape(posixpath.basename(path))}\b")
        pages = (page for page in self.tree if page.endswith(_PAGES) or language_of(page) is self._main)
        return (
            any(case.origin == "prompt-examples" and case.outcome == "passed" for case in self.cases)
            and any(tag.search(self.tree.text(page).replace('\\"', '"')) for page in pages)
            and not first_error(self.tree.text(path))
        )


def _test_names(text: str) -> set[str]:
    functions = re.findall(r"\b(?:def|func|fn|void|fun|function) (\w+)", text)
    return {*functions, *(title for _, title in re.findall(r"""\b(?:test|it)\(\s*(["'`])(.+?)\1""", text))}


def _top(path: str) -> str:
    return path.partition("/")[0]
