"""Works out which tests and source files the checks reach, from their reports and the text of their commands."""

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.core.verdict import Case, strip_parameters
from selfcorrect.execution.shell import program_names
from selfcorrect.languages.components import Component, find_owner
from selfcorrect.languages.conventions import (
    ALL_CONVENTIONS,
    JAVASCRIPT,
    PYTHON,
    LanguageConventions,
    conventions_for,
    find_files_with_tests,
    find_subproject,
    mentions_command,
)
from selfcorrect.languages.javascript.syntax import first_error_line
from selfcorrect.languages.javascript.test_script import plan_test_steps
from selfcorrect.languages.python.dependencies.build import compiles_file
from selfcorrect.parsers.shell_examples import parse_shell_examples
from selfcorrect.validator.checks.command_text import expand_as_script, expand_commands
from selfcorrect.validator.checks.commands import is_acceptance_test
from selfcorrect.validator.checks.shell_examples import plan_shell_steps
from selfcorrect.validator.contract import ValidationPolicy

_ANY_LANGUAGE = r"(?:bazel|bazelisk|buck2?|pants|plz) (?:test|coverage)"
_WORKSPACES = r"--workspaces?|-ws|--recursive|pnpm\b[^\n;&|]* -r|yarn workspaces|turbo|lerna|nx"
_STARTS_PROGRAMS = re.compile(r"\b(?:subprocess|child_process|execa|pexpect|os\.(?:system|popen|exec\w+)|os/exec)\b")
_PAGES = (".html", ".htm", ".j2", ".jinja", ".jinja2")


@dataclass(frozen=True)
class CheckScope:
    """The tests and source files that one run of the checks reached."""

    tree: Tree
    policy: ValidationPolicy
    cases: Sequence[Case]
    collected: Collection[str] = ()
    """The ids of all tests that a runner found, whether it ran or deselected them."""
    imported_files: Collection[str] = ()

    def runs_tests_in(self, path: str) -> bool:
        """Return whether the tests in a file ran, or were left out on purpose by a runner that did run."""
        conventions = find_files_with_tests(self.tree)[path]
        subproject = find_subproject(self.tree, path, conventions)
        if (conventions, subproject) in self._reported_subprojects:
            return True
        owner = find_owner(self._own_suite_components, path)
        if owner and owner.test_command:
            return self._command_runs_tests_in(owner, path)
        if self._is_behind_failure(conventions):
            return False
        if self._is_named(path) or mentions_command(_ANY_LANGUAGE, self.command_text):
            return True
        is_reported = any(other is conventions for other, _ in self._reported_subprojects) or self._has_own_suite(
            conventions
        )
        is_assumed = conventions is self._main_conventions and self._is_command_unknown
        if not is_assumed and not mentions_command(conventions.test_commands, self.command_text):
            return is_reported and not subproject
        places = self._named_test_paths(conventions)
        if places.intersection(parent_folders(path)) or any(
            f"{place}/".startswith(f"{subproject}/") for place in places
        ):
            return True
        if not subproject:
            return (
                is_reported
                or is_assumed
                or not places
                or any(_top_folder(place) == _top_folder(path) for place in places)
            )
        is_recursive = (
            not is_reported
            and not places
            and (is_assumed or re.search(conventions.recursive_commands, self.command_text))
        )
        return bool(is_recursive) or mentions_command(_WORKSPACES, self.command_text)

    def covers(self, path: str, *, is_new: bool) -> bool:
        """Return whether some check compiles or runs a changed source file."""
        conventions = conventions_for(path)
        if (
            not conventions
            or self.builds(conventions)
            or self.is_built_as_extension(path)
            or self._is_named(path)
            or mentions_command(_ANY_LANGUAGE, self.command_text)
        ):
            return True
        if any(component.owns(path) for component in self._own_suite_components) or self._is_shared_code(path):
            return True
        is_left_to_command = self.policy.settings.test_command or not self._own_suite_components
        if conventions is self._main_conventions and is_left_to_command:
            is_only_one = not any(
                mentions_command(other.test_commands, self.command_text) for other in (PYTHON, JAVASCRIPT)
            )
            return conventions in (PYTHON, JAVASCRIPT) or is_only_one
        return is_new and conventions is JAVASCRIPT and self._is_script_of_served_page(path)

    def builds(self, conventions: LanguageConventions) -> bool:
        """Return whether a command builds or tests code in a language."""
        return mentions_command(f"{conventions.test_commands}|{conventions.build_commands}", self.command_text)

    def is_built_as_extension(self, path: str) -> bool:
        """Return whether the build of a Python component compiles a file."""
        roots = (each.root for each in self.policy.components if conventions_for(each.language.default_file) is PYTHON)
        return not path.endswith(".py") and any(compiles_file(self.tree, root, path) for root in roots)

    @cached_property
    def command_text(self) -> str:
        """The text of every command that the checks run, with the scripts that those commands call."""
        settings, tree = self.policy.settings, self.tree
        commands = [settings.test_command, settings.lint, settings.typecheck]
        commands += [settings.server.command] if settings.server else []
        commands += (check.command for check in settings.checks)
        commands += (case.id.partition("::")[2] for case in self.cases if is_acceptance_test(case.id))
        commands += (
            step.command for step in plan_shell_steps(parse_shell_examples(self.policy.goal), self.policy.goal, ())
        )
        for component in self._own_suite_components:
            if not component.test_command and conventions_for(component.language.default_file) is JAVASCRIPT:
                # The other steps of the test script run as well.
                commands += (str(step) for step in plan_test_steps(tree.subtree(component.root)) if not step.runner)
        return expand_as_script(filter(None, commands), tree)

    @cached_property
    def _main_conventions(self) -> LanguageConventions | None:
        return conventions_for(self.policy.language.default_file)

    @cached_property
    def _own_suite_components(self) -> list[Component]:
        """The components whose tests are run by their language's runner, or by their own `test_command`."""
        components = self.policy.components[1:] if self.policy.settings.test_command else self.policy.components
        return [each for each in components if each.test_command or each.language.suite_check(lambda _: "user-tests")]

    def _has_own_suite(self, conventions: LanguageConventions) -> bool:
        """Return whether the language's runner is the only one. If it finds no test, the run fails for that reason."""
        return conventions is self._main_conventions and list(self.policy.components) == self._own_suite_components[:1]

    def _command_runs_tests_in(self, component: Component, path: str) -> bool:
        """Return whether a component's `test_command` runs a file, as it would if the component were the project."""
        settings = self.policy.settings.model_copy(update={"test_command": component.test_command})
        policy = ValidationPolicy(settings, (Component("", component.language),))
        cases = [
            replace(case, id=component.own_path(case.id)) for case in self.cases if case.component == component.name
        ]
        scope = CheckScope(self.tree.subtree(component.root), policy, cases, [case.id for case in cases])
        return scope.runs_tests_in(component.own_path(path))

    def _is_shared_code(self, path: str) -> bool:
        """Return whether a file outside the components is checked all the same.

        That is so for a package that a component's manifest names, and for a loose script that is at least compiled.
        """
        for component in (each for each in self._own_suite_components if each.language.is_source(path)):
            names = component.language.manifests
            packages = [
                folder for folder in parent_folders(path) if any(f"{folder}/{name}" in self.tree for name in names)
            ]
            if not packages and component.language.runs_nested_tests:
                return True
            manifests = " ".join(self.tree.text(component.project_path(name)) for name in names)
            if packages and re.search(rf"(?<![\w-]){re.escape(posixpath.basename(packages[-1]))}(?![\w-])", manifests):
                return True
        return False

    @cached_property
    def _is_command_unknown(self) -> bool:
        """Whether the test command names no known runner. It is then assumed to test the main language."""
        known = (conventions.test_commands for conventions in ALL_CONVENTIONS)
        return bool(self.policy.settings.test_command) and not any(
            mentions_command(pattern, self.command_text) for pattern in known
        )

    @cached_property
    def _reported_subprojects(self) -> set[tuple[LanguageConventions, str]]:
        """The pairs of language and sub-project for which a report lists some test."""
        tests = find_files_with_tests(self.tree)
        files = {test.partition("::")[0] for test in self.collected}
        # Many runners do not report a test's file, so such tests are located by name.
        unplaced = (test for test in self.collected if test.partition("::")[0] not in self.tree)
        names = {re.split(r"::| > ", strip_parameters(test))[-1] for test in unplaced if "::" in test}
        names = {name for name in names if re.search(r"[Tt]est.| ", name)}
        return {
            (conventions, find_subproject(self.tree, path, conventions))
            for path, conventions in tests.items()
            if path in files or (names and not names.isdisjoint(_test_names(self.tree.text(path))))
        }

    def _is_behind_failure(self, conventions: LanguageConventions) -> bool:
        """Return whether an earlier runner's failure kept this language's from starting, as in `pytest && npm test`."""
        command = self.policy.settings.test_command
        failed = {
            conventions_for(case.id.partition("::")[0]) for case in self.cases if case.outcome in ("failed", "error")
        }
        if not command or not (others := [other for other in failed if other and other is not conventions]):
            return False
        text = expand_commands([command], self.tree)
        before = re.split(rf"\b(?:{'|'.join(other.test_commands for other in others)})\b", text)[0]
        return mentions_command(conventions.test_commands, text) and not mentions_command(
            conventions.test_commands, before
        )

    def _named_test_paths(self, conventions: LanguageConventions) -> set[str]:
        """Return the folders and files with tests in this language that the commands name."""
        tests = [path for path, other in find_files_with_tests(self.tree).items() if other is conventions]
        return self._paths_in_commands.intersection(place for path in tests for place in (*parent_folders(path), path))

    @cached_property
    def _paths_in_commands(self) -> set[str]:
        words = {re.split(r"[*?{]|/\.\.\.", word)[0] for word in re.findall(r"[^\s\"'=;&|()<>]+", self.command_text)}
        if not re.search(r"(?:--test|mocha|cd) test\b", self.command_text):
            words.discard("test")  # in `npm test` and `go test`, the word is not a folder
        words = {posixpath.normpath(word) for word in words if word}
        entered = [posixpath.normpath(folder) for folder in re.findall(r"\bcd +([\w./-]+)", self.command_text)]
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
        steps = plan_shell_steps(parse_shell_examples(self.policy.goal), self.policy.goal, ())
        return {posixpath.basename(program) for step in steps for program in program_names(step.command)}

    @cached_property
    def _launching_code(self) -> list[str]:
        tree, language = self.tree, self.policy.language
        passing = {case.id.partition("::")[0] for case in self.cases if case.outcome == "passed"}.intersection(tree)
        files = {*passing, *(path for path in tree if posixpath.basename(path) == "conftest.py")}
        if language.has_outline and len(files) <= 50:  # parsing a large suite again for each attempt is too slow
            files |= {imported for path in files for imported in language.imported_files(tree, path)}
        return [text for text in map(tree.text, files) if _STARTS_PROGRAMS.search(text)]

    def _is_script_of_served_page(self, path: str) -> bool:
        """Return whether a served page loads this script, the script parses, and some example passes.

        The script then counts as a part of the page, as it would if it were inline.
        """
        tag = re.compile(rf"<script[^>]*[\"'/]{re.escape(posixpath.basename(path))}\b")
        pages = (page for page in self.tree if page.endswith(_PAGES) or conventions_for(page) is self._main_conventions)
        return (
            any(case.origin == "prompt-examples" and case.outcome == "passed" for case in self.cases)
            and any(tag.search(self.tree.text(page).replace('\\"', '"')) for page in pages)
            and not first_error_line(self.tree.text(path))
        )


def _test_names(text: str) -> set[str]:
    functions = re.findall(r"\b(?:def|func|fn|void|fun|function) (\w+)", text)
    return {*functions, *(title for _, title in re.findall(r"""\b(?:test|it)\(\s*(["'`])(.+?)\1""", text))}


def _top_folder(path: str) -> str:
    return path.partition("/")[0]
