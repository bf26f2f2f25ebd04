"""Finds the new statements of a change that no test runs.

Python's are watched during the run that gives the verdict. Those of other languages need a run of their own, on a copy
of the code with probes in it.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import count, groupby
from typing import NamedTuple, TypeVar

from selfcorrect.core.tree import Tree, cache_per_tree
from selfcorrect.core.verdict import Verdict
from selfcorrect.execution.statement_recorder import StatementRecorder
from selfcorrect.gate.failures import is_single_test
from selfcorrect.gate.test_diff import TestDiff
from selfcorrect.languages.components import find_owner
from selfcorrect.languages.probes import ProbeSite, ProbeSyntax
from selfcorrect.languages.python.statements import PythonStatement, find_statements
from selfcorrect.languages.test_syntax.nodes import parse_syntax
from selfcorrect.validator.checks.command_suite import is_whole_suite
from selfcorrect.validator.gaps.detection import filter_project_sources
from selfcorrect.validator.gaps.import_graph import imported_files

_TOOL_SCRIPT = re.compile(
    r"""(?:^|/)(?:
        (?:setup|noxfile|manage|conf)\.py|build\.rs|benches/.*\.rs
        |(?:[\w.-]+\.(?:conf|config|bench|stories)|[gG](?:ulp|runt)file)\.\w+|\.\w+rc\.\w+
    )$""",
    re.X,
)
_GENERATED_HEADER = re.compile(r"^\W*(?:Code generated .*DO NOT EDIT|@generated\b)", re.M)

_Statement = TypeVar("_Statement", PythonStatement, ProbeSite)


@dataclass(frozen=True)
class ChangeCoverage:
    """How much of the changed code the tests run."""

    untested_lines: tuple[str, ...] = ()
    """As `path:line` or `path:first-last`."""
    unmeasured_files: tuple[str, ...] = ()
    """The files with changed code for which that is not known."""


class ProbeRun(NamedTuple):
    """A run of the checks on code with probes in it."""

    verdict: Verdict
    log: Collection[str]


class ChangedCode:
    """The code under test that a change adds or edits. Code that is only moved, laid out or commented is not new."""

    def __init__(self, diff: TestDiff) -> None:
        self._before, self._after = before, after = diff.before.tree, diff.after.tree
        self._changed = [
            path for path in after.changes_from(before) if diff.before.is_code(path) or diff.after.is_code(path)
        ]
        own = [path for path in filter_project_sources(after, diff.policy, self._changed) if path in after]
        self._own = [path for path in own if _needs_tests(diff, path) and not _is_same(before, after, path)]
        self._policy = diff.policy
        self.is_empty = not self._own

        self._python = self._find_new(lambda tree, path: find_statements(tree.text(path)) if _is_python(path) else None)
        places = {path: [each.place for each in statements] for path, statements in self._python.items()}
        self.recorder = StatementRecorder(after, places)
        """Has to watch the run that gives the verdict, before `coverage` is called."""

        numbers = count()
        self._probes = {
            path: {next(numbers): site for site in sites} for path, sites in self._find_new(self._find_sites).items()
        }

    def with_probes(self) -> Tree | None:
        """Return the changed tree with probes in it, or None if no statement needs one."""
        tree = self._after
        for path, sites in self._probes.items():
            if syntax := self._probe_syntax(path):
                tree = tree.with_text(path, syntax.add_probes(tree.text(path), sites))
        return tree if self._probes else None

    def coverage(self, merged: Verdict, probed: ProbeRun | None) -> ChangeCoverage:
        """Return what the tests left out. If no test ran, that is everything.

        Args:
            merged: The verdict of the run that `recorder` has watched.
            probed: The run on the tree from `with_probes`, if there was one.
        """
        untested, unmeasured = list[str](), list[str]()
        for path in self._own:
            if not _is_python(path) and self._find_sites(self._after, path) is None:
                (unmeasured if has_passing_tests(merged) else untested).append(path)
            elif (unrun := self._find_unrun(path, merged, probed)) is None:
                unmeasured.append(path)
            else:
                untested += (f"{path}:{span}" for span in _spans(line for lines in unrun for line in lines))
        return ChangeCoverage(tuple(untested), tuple(sorted(unmeasured)))

    def _find_unrun(self, path: str, merged: Verdict, probed: ProbeRun | None) -> list[range] | None:
        """Return the lines of each new statement of a file that did not run, or None if that is not known."""
        statements, sites = self._python.get(path, []), self._probes.get(path, {})
        if not has_passing_tests(merged):
            return [each.lines for each in statements] + [each.lines for each in sites.values()]
        if statements:
            places = self.recorder.find_unrun(path)
            return None if places is None else [each.lines for each in statements if each.place in places]
        unrun = [site.lines for number, site in sites.items() if not probed or str(number) not in probed.log]
        # A probe that was logged has run, even if the probes made a test fail.
        return unrun if not unrun or (probed and self._could_measure(path, merged, probed.verdict)) else None

    def _could_measure(self, path: str, merged: Verdict, probed: Verdict) -> bool:
        """Return whether a file is built, and the tests of its component ran and passed with the probes too."""
        component = find_owner(self._policy.components, path)
        if not component or any(code.path == path and not code.lines for code in merged.unbuilt):
            return False
        own = (
            case.id for case in merged.cases if case.outcome == "passed" and case.component in (None, component.name)
        )
        # Other checks do not count: a linter may well refuse the probes.
        if tests := {test for test in own if is_single_test(test) or is_whole_suite(test)}:
            return tests <= probed.passing_ids
        return not any(map(component.owns, self._policy.language.find_test_files(self._after)))

    def _probe_syntax(self, path: str) -> ProbeSyntax | None:
        language = self._policy.language.for_path(path)
        return language.probes if language.is_source(path) else None

    def _find_sites(self, tree: Tree, path: str) -> list[ProbeSite] | None:
        syntax = self._probe_syntax(path)
        return _find_sites(tree, path, syntax) if syntax else None

    def _find_new(self, find: Callable[[Tree, str], Sequence[_Statement] | None]) -> dict[str, list[_Statement]]:
        """Return, for each of the project's own files, the statements that no changed file had before."""
        old, added = Counter[tuple[str, str]](), list[tuple[str, _Statement]]()
        # Match by position first, then within a function, then anywhere. So it is the new `return None` that is left
        # over, and not an old one.
        for path in self._changed:
            before, after = (find(tree, path) or () for tree in (self._before, self._after))
            old_keys, new_keys = ([(each.owner, each.code) for each in statements] for statements in (before, after))
            for tag, old_start, old_end, start, end in SequenceMatcher(None, old_keys, new_keys).get_opcodes():
                if tag != "equal":
                    old.update(old_keys[old_start:old_end])
                    added += ((path, statement) for statement in after[start:end])
        unmatched = []
        for path, statement in added:
            old[statement.owner, statement.code] -= 1
            if old[statement.owner, statement.code] < 0:
                unmatched.append((path, statement))
        moved = Counter(code for _, code in old.elements())
        new = defaultdict(list)
        for path, statement in unmatched:
            moved[statement.code] -= 1
            if moved[statement.code] < 0 and path in self._own:
                new[path].append(statement)
        return dict(new)


def has_passing_tests(verdict: Verdict) -> bool:
    """Return whether a real test passed, and not only a run of a script."""
    return any(case.outcome == "passed" and case.origin != "ran-only" for case in verdict.cases)


@cache_per_tree
def _find_sites(tree: Tree, path: str, syntax: ProbeSyntax) -> list[ProbeSite] | None:
    return syntax.find_sites(tree.text(path))


def _needs_tests(diff: TestDiff, path: str) -> bool:
    """Return whether a file is neither generated nor a tool's script. A branch's word for that is not enough."""
    before, after = diff.before.tree, diff.after.tree
    if _is_generated(after, path):
        folder = posixpath.dirname(path)
        peers = [path] if path in before else [other for other in before if posixpath.dirname(other) == folder]
        return not any(_is_generated(before, peer) for peer in peers)
    if not _TOOL_SCRIPT.search(path):
        return True
    name = posixpath.splitext(posixpath.basename(path))[0]
    code = (other for other in after if diff.after.is_code(other) and not _TOOL_SCRIPT.search(other))
    importers = (other for other in code if name in after.text(other))
    # Cargo alone decides what is a build script or a benchmark.
    return not path.endswith(".rs") and any(path in imported_files(after, other) for other in importers)


def _is_generated(tree: Tree, path: str) -> bool:
    return tree.is_text(path) and bool(_GENERATED_HEADER.search(tree.text(path)[:2000]))


def _is_python(path: str) -> bool:
    return path.endswith(".py")


def _is_same(before: Tree, after: Tree, path: str) -> bool:
    old, new = (parse_syntax(path, tree.text(path)) for tree in (before, after))
    return old is not None and old == new


def _spans(lines: Iterable[int]) -> Iterator[str]:
    for _, run in groupby(enumerate(sorted(set(lines))), lambda item: item[1] - item[0]):
        first, *rest = (line for _, line in run)
        yield f"{first}-{rest[-1]}" if rest else str(first)
