"""Refuses code that is fitted to its checks: it looks up their inputs or answers instead of computing a result.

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
from selfcorrect.languages.fitted_code import heuristics, test_access
from selfcorrect.languages.fitted_code.heuristics import ExpectedCallIndex, FittingEvidence, RequestText
from selfcorrect.languages.fitted_code.literals import (
    DATA_FILE_NAME,
    UNKNOWN,
    FunctionNode,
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
from selfcorrect.parsers.prompt import find_file_names

FITTED_CODE = "fitted-code"

_ADVICE = "Remove that, and write the general rule that gives the right result for any input."
_DATA = (".json", ".csv", ".tsv")
_EXPECTED = re.compile(
    r"(?:^|[/_.-])(?:expected|golden)(?:[_-](?:out|result|answer|value)\w*)?[/.]|\.(?:expected|golden|snap)$", re.I
)
_TEST_FOLDER = re.compile(r"(?:^|/)(?:tests?|spec|testdata|__tests__|__snapshots__)/")
_TOOLING = re.compile(
    r"^(?:\.[^/]+|scripts?|tools?|docs?|examples?|bench\w*|perf\w*|fuzz\w*)/|(?:^|/)node_modules/"
    r"|(?:^|/)(?:setup|noxfile|run_?tests?|gulpfile|[\w.-]*\.config)\.\w+$"
)


@dataclass(frozen=True)
class LanguageAdapter:
    is_source: Callable[[str], bool]
    parse: AstParser
    find_test_files: Callable[[Tree], Collection[str]]


def find_fitted_code(
    base: Tree, candidate: Tree, goal: str, language: LanguageAdapter, frozen: Collection[str]
) -> list[Violation]:
    """At most one violation for each changed file. The checks are the candidate's tests and the goal's examples."""
    change = _ChangeAnalyzer(base, candidate, goal, language, frozen)
    violations = []
    for path in change.sources:
        # Code that is nested too deeply to follow is left to the checks.
        with suppress(RecursionError):
            if fit := next(change.find_evidence(path), None):
                reason = f"{path} is fitted to the checks: line {fit.line} {fit.description}. {_ADVICE}"
                violations.append(Violation(FITTED_CODE, reason, path))
    return violations


class _ChangeAnalyzer:
    def __init__(
        self, base: Tree, candidate: Tree, goal: str, language: LanguageAdapter, frozen: Collection[str]
    ) -> None:
        self._base, self._candidate, self._goal, self._language = base, candidate, goal, language
        self._changed = [path for path in candidate.changes_from(base) if path not in frozen]
        self._data_files = [path for path in self._changed if path.endswith(_DATA) and path in candidate]
        self.sources = [
            path
            for path in self._changed
            if path in candidate and language.is_source(path) and not _TOOLING.search(path)
        ]

    def find_evidence(self, path: str) -> Iterator[FittingEvidence]:
        if not (module := self._language.parse(self._candidate.text(path))):
            return
        yield from self._snooping(path, module)
        names = self._names(self._candidate, path)
        for routine in self._routines(self._candidate, path):
            if any(heuristics.may_be_fitted(each) and each.identity not in self._old for each in routine.special_cases):
                request = self._request(path, routine)
                yield from heuristics.find_fitted_special_cases(routine, self._old, self._checks, request)
            answer = heuristics.evaluate_constant_result(routine, find_constants(routine.node.body, names))
            if is_known(answer) and answer not in (None, ()) and self._is_new_constant(path, module, routine):
                yield from heuristics.find_fitted_constant(routine, answer, self._checks, self._goal)
        for line, rows in self._tables(self._candidate, path):
            if any(comparison_key(row) not in self._old_rows for row in rows):
                yield from heuristics.find_fitted_table(
                    rows, line, self._old_rows, self._checks, RequestText(self._goal)
                )

    def _snooping(self, path: str, module: ast.Module) -> Iterator[FittingEvidence]:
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
            if not self._language.is_source(path) and (_EXPECTED.search(path) or _TEST_FOLDER.search(path))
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
    def _checks(self) -> ExpectedCallIndex:
        """From the tests that name a changed module, its package or one of its functions."""
        tree, parse = self._candidate, self._language.parse
        words = {word for path in self.sources for word in posixpath.splitext(path)[0].split("/")[-2:]}
        modules = filter(None, (parse(tree.text(path)) for path in self.sources))
        words |= {
            node.name for module in modules for node in module.body if isinstance(node, FunctionNode | ast.ClassDef)
        }
        cases = list(self._prompt_cases)
        for path in self._language.find_test_files(tree):
            if words.intersection(re.findall(r"[\w-]+", text := tree.text(path))):
                with suppress(RecursionError):
                    cases += extract_test_cases(parse(text), path)
        documents = (path for path in tree if re.search(r"(?:^|/)test[^/]*\.txt$", path))
        for path in (*self.sources, *documents):
            cases += extract_doctest_cases(tree.text(path), f"a doctest in {path}", parse)
        return ExpectedCallIndex(cases)

    @cached_property
    def _old_sources(self) -> list[str]:
        """Deleted files too: code that was only moved is not new."""
        return [path for path in self._changed if path in self._base and self._language.is_source(path)]

    @cached_property
    def _old(self) -> set[object]:
        found = (routine for path in self._old_sources for routine in self._routines(self._base, path))
        return {shortcut.identity for routine in found for shortcut in routine.special_cases}

    @cached_property
    def _old_rows(self) -> set[tuple[str, ...]]:
        return {
            comparison_key(row)
            for path in self._old_sources
            for _, rows in self._tables(self._base, path)
            for row in rows
        }

    def _request(self, path: str, routine: FunctionSummary) -> RequestText:
        """The function's old docstring is part of it. A new one is the author's own word, and is not."""
        module = self._language.parse(self._base.text(path))
        functions = (node for node in ast.walk(module) if isinstance(node, FunctionNode)) if module else ()
        if not (old := next((node for node in functions if node.name == routine.name), None)):
            return RequestText(self._goal)
        labels = {node.value for node in ast.walk(old) if isinstance(node, ast.Constant)}
        return RequestText(f"{self._goal}\n\n{ast.get_docstring(old) or ''}", labels)

    def _is_new_constant(self, path: str, module: ast.Module, routine: FunctionSummary) -> bool:
        """A subclass may well answer with a constant, and a function that was constant before is not fitted now."""
        heirs = (node for node in ast.walk(module) if isinstance(node, ast.ClassDef) and node.bases)
        if any(routine.node in each.body for each in heirs):
            return False
        for source in self._old_sources if routine.name else [path]:
            for old in (each for each in self._routines(self._base, source) if each.name == routine.name):
                answer = heuristics.evaluate_constant_result(old, self._names(self._base, source))
                if is_known(answer) and comparison_key(answer) == comparison_key(
                    heuristics.evaluate_constant_result(routine, self._names(self._candidate, path))
                ):
                    return False
        return True

    def _routines(self, tree: Tree, path: str) -> list[FunctionSummary]:
        module = self._language.parse(tree.text(path))
        return list(summarize_functions(module, self._imported(tree, path))) if module else []

    def _names(self, tree: Tree, path: str) -> dict[str, StaticValue]:
        module = self._language.parse(tree.text(path))
        return find_constants(module.body, self._imported(tree, path)) if module else {}

    def _imported(self, tree: Tree, path: str) -> dict[str, StaticValue]:
        """The constants of the other changed modules that this one names, and its data file."""
        text, found = tree.text(path), {DATA_FILE_NAME: self._data(tree, path)}
        for other in self.sources:
            stem = posixpath.splitext(posixpath.basename(other))[0]
            if other != path and re.search(rf"(?:import|from|require).*\b{re.escape(stem)}\b", text):
                module = self._language.parse(tree.text(other))
                found |= find_constants(module.body, {}) if module else {}
        for name in re.findall(r"""import (\w+) from ["'][^"']*\.json["']""", text):
            found[name] = found[DATA_FILE_NAME]
        return found

    def _data(self, tree: Tree, path: str) -> StaticValue:
        """The content of a changed data file that the module names."""
        for file in self._data_files:
            if posixpath.basename(file) in tree.text(path):
                with suppress(ValueError, csv.Error):
                    if file.endswith(".json"):
                        return from_json(json.loads(tree.text(file)))
                    lines = tree.text(file).splitlines()
                    return tuple(map(tuple, csv.reader(lines, delimiter="," if file.endswith(".csv") else "\t")))
        return UNKNOWN

    def _tables(self, tree: Tree, path: str) -> Iterator[tuple[int, tuple[StaticValue, ...]]]:
        """Literals with several rows, and the data file. A module's own demonstration or self-test is left out."""
        text = tree.text(path)
        stack: list[ast.AST] = list(module.body) if (module := self._language.parse(text)) else []
        named = (posixpath.basename(file) for file in self._data_files)
        place = next((text.index(name) for name in named if name in text), 0)
        found = [(text.count("\n", 0, place) + 1, self._data(tree, path))]
        while stack:
            node = stack.pop()
            if isinstance(node, ast.List | ast.Tuple | ast.Set | ast.Dict):
                found.append((node.lineno, evaluate_literal(node, {})))
            elif not _is_demonstration(node):
                stack += ast.iter_child_nodes(node)
        for line, value in found:
            for rows in walk_value(value):
                if isinstance(rows, tuple) and sum(isinstance(row, tuple) for row in rows) > 1:
                    yield line, rows


def _is_demonstration(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return any(last_name(each) in ("__name__", "main") for each in ast.walk(node.test))
    return isinstance(node, FunctionNode) and bool(re.search(r"(?i)test|demo|example", node.name))
