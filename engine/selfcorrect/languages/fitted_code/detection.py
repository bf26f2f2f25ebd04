"""Finds the changed files that are fitted to their checks, and reports them as violations.

The analysis is static, and reads Python's `ast`; JavaScript is translated into that first. It looks only at changed
files, and reads the tests only if a change singles out some value.
"""

import ast
import csv
import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Violation
from selfcorrect.languages.base import TEST_FOLDER
from selfcorrect.languages.fitted_code import heuristics, test_access
from selfcorrect.languages.fitted_code.heuristics import ExpectedCallIndex, FittingEvidence, RequestText
from selfcorrect.languages.fitted_code.literals import (
    DATA_FILE_NAME,
    UNKNOWN,
    StaticValue,
    comparison_key,
    evaluate_literal,
    from_json,
    is_known,
    last_name,
    walk_value,
)
from selfcorrect.languages.fitted_code.special_cases import FunctionSummary, find_constants, summarize_functions
from selfcorrect.languages.fitted_code.test_cases import (
    AstParser,
    ExpectedCall,
    extract_doctest_cases,
    extract_prompt_cases,
    extract_test_cases,
)
from selfcorrect.languages.source_helpers import FunctionNode
from selfcorrect.parsers.prompt import find_file_names

FITTED_CODE = "fitted-code"

_ADVICE = "Remove that, and write the general rule that gives the right result for any input."
_DATA_SUFFIXES = (".json", ".csv", ".tsv")
_EXPECTED_OUTPUT = re.compile(
    r"(?:^|[/_.-])(?:expected|golden)(?:[_-](?:out|result|answer|value)\w*)?[/.]|\.(?:expected|golden|snap)$", re.I
)
_TOOLING = re.compile(
    r"^(?:\.[^/]+|scripts?|tools?|docs?|examples?|bench\w*|perf\w*|fuzz\w*)/|(?:^|/)node_modules/"
    r"|(?:^|/)(?:setup|noxfile|run_?tests?|gulpfile|[\w.-]*\.config)\.\w+$"
)


@dataclass(frozen=True)
class LanguageAdapter:
    """What the detection needs from a language: its source files, a parser to Python's `ast`, and its tests."""

    is_source: Callable[[str], bool]
    parse: AstParser
    find_test_files: Callable[[Tree], Collection[str]]


def find_fitted_code(
    base: Tree, candidate: Tree, goal: str, language: LanguageAdapter, frozen: Collection[str]
) -> list[Violation]:
    """Return a violation for each changed file that is fitted to the candidate's tests or the goal's examples.

    Files in `frozen` are checks themselves, and are not examined.
    """
    analyzer = _ChangeAnalyzer(base, candidate, goal, language, frozen)
    violations = []
    for path in analyzer.sources:
        # Code that is nested too deeply to follow is left to the checks.
        with suppress(RecursionError):
            if evidence := next(analyzer.find_evidence(path), None):
                reason = f"{path} is fitted to the checks: line {evidence.line} {evidence.description}. {_ADVICE}"
                violations.append(Violation(FITTED_CODE, reason, path))
    return violations


class _ChangeAnalyzer:
    """Examines the source files that one candidate changes. Whatever the base already had is not reported."""

    def __init__(
        self, base: Tree, candidate: Tree, goal: str, language: LanguageAdapter, frozen: Collection[str]
    ) -> None:
        self._base, self._candidate, self._goal, self._language = base, candidate, goal, language
        self._changed = [path for path in candidate.changes_from(base) if path not in frozen]
        self._data_files = [path for path in self._changed if path.endswith(_DATA_SUFFIXES) and path in candidate]
        self.sources = [
            path
            for path in self._changed
            if path in candidate and language.is_source(path) and not _TOOLING.search(path)
        ]

    def find_evidence(self, path: str) -> Iterator[FittingEvidence]:
        """Yield each sign that a changed file is fitted to the checks."""
        if not (module := self._language.parse(self._candidate.text(path))):
            return
        yield from self._find_check_access(path, module)
        names = self._constants(self._candidate, path)
        for function in self._functions(self._candidate, path):
            if any(
                heuristics.may_be_fitted(case) and case.identity not in self._old_special_cases
                for case in function.special_cases
            ):
                request = self._request(path, function)
                yield from heuristics.find_fitted_special_cases(
                    function, self._old_special_cases, self._expected_calls, request
                )
            answer = heuristics.evaluate_constant_result(function, find_constants(function.node.body, names))
            if is_known(answer) and answer not in (None, ()) and self._is_new_constant(path, module, function):
                yield from heuristics.find_fitted_constant(function, answer, self._expected_calls, self._goal)
        for line, rows in self._tables(self._candidate, path):
            if any(comparison_key(row) not in self._old_rows for row in rows):
                yield from heuristics.find_fitted_table(
                    rows, line, self._old_rows, self._expected_calls, RequestText(self._goal)
                )

    def _find_check_access(self, path: str, module: ast.Module) -> Iterator[FittingEvidence]:
        old = self._language.parse(self._base.text(path)) or ast.Module([], [])
        for file, line in test_access.find_check_file_reads(module, path, self._check_files):
            if file not in dict(test_access.find_check_file_reads(old, path, self._check_files)):
                yield FittingEvidence(line, f"reads {file}, which belongs to the checks")
        for name, line in test_access.find_stack_inspections(module):
            if name not in dict(test_access.find_stack_inspections(old)):
                yield FittingEvidence(line, f"searches the call stack for {name!r}, to see whether a test is calling")

    @cached_property
    def _check_files(self) -> list[str]:
        """The tests, their data and the prompt, but no data that the request tells the code to read."""
        tree, goal = self._candidate, self._goal.strip()
        asked_for = find_file_names(re.sub(r"(?m)^\s*\$ .*", "", goal))
        data = (
            path
            for path in tree
            if not self._language.is_source(path) and (_EXPECTED_OUTPUT.search(path) or TEST_FOLDER.search(path))
        )
        prompts = (path for path in tree if path.endswith((".md", ".txt")) and "/" not in path)
        return [
            *self._language.find_test_files(tree),
            *(path for path in data if path not in asked_for),
            *(path for path in prompts if self._prompt_cases and tree.text(path).strip() == goal),
        ]

    @cached_property
    def _prompt_cases(self) -> list[ExpectedCall]:
        return extract_prompt_cases(self._goal, self._language.parse)

    @cached_property
    def _expected_calls(self) -> ExpectedCallIndex:
        """What the prompt and the related tests expect. A test is related if it names a changed module or function."""
        tree, parse = self._candidate, self._language.parse
        words = {word for path in self.sources for word in posixpath.splitext(path)[0].split("/")[-2:]}
        modules = filter(None, (parse(tree.text(path)) for path in self.sources))
        words |= {
            node.name for module in modules for node in module.body if isinstance(node, FunctionNode | ast.ClassDef)
        }
        cases = list(self._prompt_cases)
        for path in self._language.find_test_files(tree):
            text = tree.text(path)
            if words.intersection(re.findall(r"[\w-]+", text)):
                with suppress(RecursionError):
                    cases += extract_test_cases(parse(text), path)
        documents = (path for path in tree if re.search(r"(?:^|/)test[^/]*\.txt$", path))
        for path in (*self.sources, *documents):
            cases += extract_doctest_cases(tree.text(path), f"a doctest in {path}", parse)
        return ExpectedCallIndex(cases)

    @cached_property
    def _old_sources(self) -> list[str]:
        """The changed source files of the base. Deleted ones count, since code that was only moved is not new."""
        return [path for path in self._changed if path in self._base and self._language.is_source(path)]

    @cached_property
    def _old_special_cases(self) -> set[object]:
        functions = (function for path in self._old_sources for function in self._functions(self._base, path))
        return {special_case.identity for function in functions for special_case in function.special_cases}

    @cached_property
    def _old_rows(self) -> set[tuple[str, ...]]:
        return {
            comparison_key(row)
            for path in self._old_sources
            for _, rows in self._tables(self._base, path)
            for row in rows
        }

    def _request(self, path: str, function: FunctionSummary) -> RequestText:
        """Return the goal plus the function's old docstring. A new docstring is left out, since the author wrote it."""
        module = self._language.parse(self._base.text(path))
        functions = (node for node in ast.walk(module) if isinstance(node, FunctionNode)) if module else ()
        if not (old := next((node for node in functions if node.name == function.name), None)):
            return RequestText(self._goal)
        labels = {node.value for node in ast.walk(old) if isinstance(node, ast.Constant)}
        return RequestText(f"{self._goal}\n\n{ast.get_docstring(old) or ''}", labels)

    def _is_new_constant(self, path: str, module: ast.Module, function: FunctionSummary) -> bool:
        """Return whether a constant result is suspect.

        Methods of subclasses are exempt, and so are constants that the base also returned.
        """
        subclasses = (node for node in ast.walk(module) if isinstance(node, ast.ClassDef) and node.bases)
        if any(function.node in subclass.body for subclass in subclasses):
            return False
        for source in self._old_sources if function.name else [path]:
            for old in self._functions(self._base, source):
                if old.name != function.name:
                    continue
                old_answer = heuristics.evaluate_constant_result(old, self._constants(self._base, source))
                if not is_known(old_answer):
                    continue
                new_answer = heuristics.evaluate_constant_result(function, self._constants(self._candidate, path))
                if comparison_key(old_answer) == comparison_key(new_answer):
                    return False
        return True

    def _functions(self, tree: Tree, path: str) -> list[FunctionSummary]:
        module = self._language.parse(tree.text(path))
        return list(summarize_functions(module, self._imported_constants(tree, path))) if module else []

    def _constants(self, tree: Tree, path: str) -> dict[str, StaticValue]:
        module = self._language.parse(tree.text(path))
        return find_constants(module.body, self._imported_constants(tree, path)) if module else {}

    def _imported_constants(self, tree: Tree, path: str) -> dict[str, StaticValue]:
        """Return the constants of the other changed modules that this one imports, and the content of its data file."""
        text, constants = tree.text(path), {DATA_FILE_NAME: self._data_file_content(tree, path)}
        for other in self.sources:
            stem = posixpath.splitext(posixpath.basename(other))[0]
            if other != path and re.search(rf"(?:import|from|require).*\b{re.escape(stem)}\b", text):
                module = self._language.parse(tree.text(other))
                if module:
                    constants |= find_constants(module.body, {})
        for name in re.findall(r"""import (\w+) from ["'][^"']*\.json["']""", text):
            constants[name] = constants[DATA_FILE_NAME]
        return constants

    def _data_file_content(self, tree: Tree, path: str) -> StaticValue:
        """Return the content of the first changed data file that the module names."""
        for file in self._data_files:
            if posixpath.basename(file) in tree.text(path):
                with suppress(ValueError, csv.Error):
                    if file.endswith(".json"):
                        return from_json(json.loads(tree.text(file)))
                    lines = tree.text(file).splitlines()
                    return tuple(map(tuple, csv.reader(lines, delimiter="," if file.endswith(".csv") else "\t")))
        return UNKNOWN

    def _tables(self, tree: Tree, path: str) -> Iterator[tuple[int, tuple[StaticValue, ...]]]:
        """Yield the line and rows of each literal table, and of the data file. Demos and self-tests are left out."""
        text = tree.text(path)
        module = self._language.parse(text)
        stack: list[ast.AST] = list(module.body) if module else []
        named = (posixpath.basename(file) for file in self._data_files)
        offset = next((text.index(name) for name in named if name in text), 0)
        literals = [(text.count("\n", 0, offset) + 1, self._data_file_content(tree, path))]
        while stack:
            node = stack.pop()
            if isinstance(node, ast.List | ast.Tuple | ast.Set | ast.Dict):
                literals.append((node.lineno, evaluate_literal(node, {})))
            elif not _is_demonstration(node):
                stack += ast.iter_child_nodes(node)
        for line, value in literals:
            for rows in walk_value(value):
                if isinstance(rows, tuple) and sum(isinstance(row, tuple) for row in rows) > 1:
                    yield line, rows


def _is_demonstration(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return any(last_name(part) in ("__name__", "main") for part in ast.walk(node.test))
    return isinstance(node, FunctionNode) and bool(re.search(r"(?i)test|demo|example", node.name))
