"""Which tests and source files the checks reach, judged from their reports and from their commands.

The text of the commands that checks run, followed into the scripts and build files that they call.
"""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.core.verdict import Case, strip_parameters
from selfcorrect.execution.shell import INTERPRETER, program_names, split_commands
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
from selfcorrect.languages.javascript.package_json import read_package_json
from selfcorrect.languages.javascript.syntax import first_error_line
from selfcorrect.languages.javascript.test_script import plan_test_steps
from selfcorrect.parsers.shell_examples import parse_shell_examples
from selfcorrect.validator.checks.commands import is_acceptance_test
from selfcorrect.validator.checks.known_tools import find_tools
from selfcorrect.validator.checks.shell_examples import plan_shell_steps
from selfcorrect.validator.contract import ValidationPolicy

_COMMENT = re.compile(r"(?m)(?:^|\s)#.*")
_RULE = re.compile(r"^(?P<targets>[^\s:=#][^:=#\n]*)::?(?!=)(?P<needs>.*)(?P<recipe>(?:\n+[\t ].*)*)", re.M)
_VARIABLE = re.compile(r"\$[({](\w+)[)}]")
_RULE_FILES = {"make": ("GNUmakefile", "makefile", "Makefile"), "just": ("justfile", "Justfile")}
_WHOLE_FILES = {"tox": "tox.ini", "nox": "noxfile.py", "ctest": "CMakeLists.txt", "rake": "Rakefile"}
_MAX_COMMANDS = 200


def expand_commands(commands: Iterable[str], tree: Tree) -> str:
    """For recognising the tools and paths that the commands use. It is never run."""
    texts = list(commands)
    for text in texts:  # it grows as it is walked
        called = (_COMMENT.sub("", each) for each in _called_scripts(text, tree))
        texts += [each for each in dict.fromkeys(called) if each not in texts][: _MAX_COMMANDS - len(texts)]
    return "\n".join(texts)


def _called_scripts(command: str, tree: Tree) -> Iterator[str]:
    calls = split_commands(command)
    folders = ["", *(word for words in calls for word in map(posixpath.normpath, words) if word in tree.folders)]
    yield from (tree.text(_WHOLE_FILES[tool]) for tool in sorted(find_tools(command) & _WHOLE_FILES.keys()))
    for program, *arguments in calls:
        words = [word for word in arguments if not word.startswith("-")]
        script = words[0] if words and (INTERPRETER.fullmatch(program) or program in (".", "source")) else program
        for folder in folders:
            path = posixpath.normpath(posixpath.join(folder, script))
            if path.endswith(".sh") or re.match(r"#!.*sh\b", tree.text(path)):
                yield tree.text(path)
            for name in _RULE_FILES.get(program, ()):
                goals = [word for word in words if word not in folders and "=" not in word and not word.isdigit()]
                yield from _recipes(tree.text(posixpath.join(folder, name)), goals)
            scripts = read_package_json(tree, posixpath.join(folder, "package.json")).get("scripts")
            if program in ("npm", "yarn", "pnpm", "bun", "run-s", "run-p") and isinstance(scripts, dict):
                yield from (str(scripts[word]) for word in words if word in scripts)


def _recipes(makefile: str, goals: list[str]) -> Iterator[str]:
    """The recipes of the goals and of their prerequisites. Other targets may run tests that these do not."""
    values = {"MAKE": "make", **dict(re.findall(r"^(\w+)\s*[:?]?=\s*(.*)", makefile, re.M))}
    text = _VARIABLE.sub(lambda found: values.get(found[1], found[0]), makefile.replace("\\\n", " "))
    rules = [rule for rule in _RULE.finditer(text) if not rule["targets"].startswith(".")]
    wanted = goals or [rule["targets"].split()[0] for rule in rules[:1]]
    for goal in wanted:  # it grows as it is walked
        for rule in (rule for rule in rules if goal in rule["targets"].split()):
            wanted += [name for name in rule["needs"].split() if name not in wanted]
            yield re.sub(r"(?m)^\s+[@+-]*", "", rule["recipe"]) + f"\n: {rule['needs']}"


_ANY_LANGUAGE = r"(?:bazel|bazelisk|buck2?|pants|plz) (?:test|coverage)"
_WORKSPACES = r"--workspaces?|-ws|--recursive|pnpm\b[^\n;&|]* -r|yarn workspaces|turbo|lerna|nx"
_STARTS_PROGRAMS = re.compile(r"\b(?:subprocess|child_process|execa|pexpect|os\.(?:system|popen|exec\w+)|os/exec)\b")
_PAGES = (".html", ".htm", ".j2", ".jinja", ".jinja2")


@dataclass(frozen=True)
class CheckScope:
    tree: Tree
    policy: ValidationPolicy
    cases: Sequence[Case]
    collected: Collection[str] = ()
    """The ids of all tests that a runner found, whether it ran or deselected them."""

    def runs_tests_in(self, path: str) -> bool:
        """Whether the tests in a file ran, or were left out on purpose by the settings of a runner that did run."""
        language = find_files_with_tests(self.tree)[path]
        part = find_subproject(self.tree, path, language)
        if (language, part) in self._reported_parts:
            return True
        if self._is_behind_failure(language):
            return False
        if self._is_named(path) or mentions_command(_ANY_LANGUAGE, self.command_text):
            return True
        is_reported = any(each is language for each, _ in self._reported_parts) or self._has_own_suite(language)
        is_assumed = language is self._main and self._is_command_unknown
        if not is_assumed and not mentions_command(language.test_commands, self.command_text):
            return is_reported and not part
        places = self._places(language)
        if places.intersection(parent_folders(path)) or any(f"{place}/".startswith(f"{part}/") for place in places):
            return True
        if not part:
            return is_reported or is_assumed or not places or any(_top(place) == _top(path) for place in places)
        is_recursive = (
            not is_reported and not places and (is_assumed or re.search(language.recursive_commands, self.command_text))
        )
        return bool(is_recursive) or mentions_command(_WORKSPACES, self.command_text)

    def covers(self, path: str, *, is_new: bool) -> bool:
        """Whether some check compiles or runs a changed source file."""
        language = conventions_for(path)
        if (
            not language
            or self.builds(language)
            or self._is_named(path)
            or mentions_command(_ANY_LANGUAGE, self.command_text)
        ):
            return True
        if language is self._main:
            is_only_one = not any(
                mentions_command(other.test_commands, self.command_text) for other in (PYTHON, JAVASCRIPT)
            )
            return language in (PYTHON, JAVASCRIPT) or is_only_one
        return is_new and language is JAVASCRIPT and self._is_script_of_served_page(path)

    def builds(self, language: LanguageConventions) -> bool:
        return mentions_command(f"{language.test_commands}|{language.build_commands}", self.command_text)

    @cached_property
    def command_text(self) -> str:
        settings, tree = self.policy.settings, self.tree
        given = [settings.test_command, settings.lint, settings.typecheck]
        given += [settings.server.command] if settings.server else []
        given += (check.command for check in settings.checks)
        given += (case.id.partition("::")[2] for case in self.cases if is_acceptance_test(case.id))
        given += (
            step.command for step in plan_shell_steps(parse_shell_examples(self.policy.goal), self.policy.goal, ())
        )
        if self._has_own_suite(JAVASCRIPT):  # the other steps of the test script run as well
            given += (str(step) for step in plan_test_steps(tree) if not step.runner)
        return expand_commands(filter(None, given), tree)

    @cached_property
    def _main(self) -> LanguageConventions | None:
        return conventions_for(self.policy.language.default_file)

    def _has_own_suite(self, language: LanguageConventions) -> bool:
        return language is self._main and language in (PYTHON, JAVASCRIPT) and not self.policy.settings.test_command

    @cached_property
    def _is_command_unknown(self) -> bool:
        """The test command names no known runner, so all that can be assumed is that it tests the main language."""
        known = (language.test_commands for language in ALL_CONVENTIONS)
        return bool(self.policy.settings.test_command) and not any(
            mentions_command(each, self.command_text) for each in known
        )

    @cached_property
    def _reported_parts(self) -> set[tuple[LanguageConventions, str]]:
        """Each language and sub-project of which a report lists some test."""
        tests = find_files_with_tests(self.tree)
        files = {test.partition("::")[0] for test in self.collected}
        # Many runners do not say which file a test is in. Its name tells then.
        unplaced = (test for test in self.collected if test.partition("::")[0] not in self.tree)
        names = {re.split(r"::| > ", strip_parameters(test))[-1] for test in unplaced if "::" in test}
        names = {name for name in names if re.search(r"[Tt]est.| ", name)}
        return {
            (language, find_subproject(self.tree, path, language))
            for path, language in tests.items()
            if path in files or (names and not names.isdisjoint(_test_names(self.tree.text(path))))
        }

    def _is_behind_failure(self, language: LanguageConventions) -> bool:
        """In `pytest && npm test`, a failure in the first report keeps the second runner from starting."""
        command = self.policy.settings.test_command
        failed = {
            conventions_for(case.id.partition("::")[0]) for case in self.cases if case.outcome in ("failed", "error")
        }
        if not command or not (others := [each for each in failed if each and each is not language]):
            return False
        text = expand_commands([command], self.tree)
        before = re.split(rf"\b(?:{'|'.join(each.test_commands for each in others)})\b", text)[0]
        return mentions_command(language.test_commands, text) and not mentions_command(language.test_commands, before)

    def _places(self, language: LanguageConventions) -> set[str]:
        """The folders and files with tests in this language that the commands name."""
        tests = [path for path, each in find_files_with_tests(self.tree).items() if each is language]
        return self._paths_in_commands.intersection(place for path in tests for place in (*parent_folders(path), path))

    @cached_property
    def _paths_in_commands(self) -> set[str]:
        words = {re.split(r"[*?{]|/\.\.\.", word)[0] for word in re.findall(r"[^\s\"'=;&|()<>]+", self.command_text)}
        # In `npm test` and `go test`, the word is no folder.
        words -= set() if re.search(r"(?:--test|mocha|cd) test\b", self.command_text) else {"test"}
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
        """A new page's script counts as a part of the page, as it would inline, if it parses and examples pass."""
        tag = re.compile(rf"<script[^>]*[\"'/]{re.escape(posixpath.basename(path))}\b")
        pages = (page for page in self.tree if page.endswith(_PAGES) or conventions_for(page) is self._main)
        return (
            any(case.origin == "prompt-examples" and case.outcome == "passed" for case in self.cases)
            and any(tag.search(self.tree.text(page).replace('\\"', '"')) for page in pages)
            and not first_error_line(self.tree.text(path))
        )


def _test_names(text: str) -> set[str]:
    functions = re.findall(r"\b(?:def|func|fn|void|fun|function) (\w+)", text)
    return {*functions, *(title for _, title in re.findall(r"""\b(?:test|it)\(\s*(["'`])(.+?)\1""", text))}


def _top(path: str) -> str:
    return path.partition("/")[0]
