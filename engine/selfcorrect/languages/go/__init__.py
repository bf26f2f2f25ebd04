"""Support for Go projects."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import count

from selfcorrect.config.schema import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Violation
from selfcorrect.execution.check import Check
from selfcorrect.languages.base import EvidenceLookup
from selfcorrect.languages.go import assertions, failures, imports, model_code, modules, smoke_checks, tampering
from selfcorrect.languages.go.environment import resolve_go_environment
from selfcorrect.languages.go.grammar import GRAMMAR
from selfcorrect.languages.go.probes import PROBES
from selfcorrect.languages.go.test_runner import GoSuiteCheck
from selfcorrect.languages.go.unbuilt_code import GoUnbuiltCodeCheck
from selfcorrect.languages.treesitter import TreeSitterLanguage
from selfcorrect.languages.treesitter_ast import find_fitted_code


class Go(TreeSitterLanguage):
    """The `Language` for Go projects."""

    name = "Go"
    suffixes = (".go",)
    fence_tags = ("go",)
    default_file = "main.go"
    manifests = (modules.GO_MOD, modules.GO_WORK)
    grammar = GRAMMAR
    probes = PROBES

    component_roots = staticmethod(modules.component_roots)
    find_test_files = staticmethod(modules.find_test_files)
    frozen_files = staticmethod(modules.frozen_files)
    imported_files = staticmethod(modules.imported_files)
    find_missing_files = staticmethod(modules.find_missing_files)
    resolve_environment = staticmethod(resolve_go_environment)
    run_command = staticmethod(smoke_checks.run_command)
    parse_failure = staticmethod(failures.parse_failure)
    refine_finding = staticmethod(failures.refine_finding)
    find_missing_target = staticmethod(failures.find_missing_target)
    find_failed_assertion = staticmethod(assertions.find_failed_assertion)
    find_missing_imports = staticmethod(imports.find_missing_imports)
    tidy_imports = staticmethod(imports.tidy_imports)

    def detection_score(self, tree: Tree, goal: str) -> tuple[int, ...]:
        files_in_goal, tests, sources, is_named = super().detection_score(tree, goal)
        is_named = is_named or bool(re.search(r"(?i:\bgolang\b)|\bgo (?:run|build|test) ", goal))
        return files_in_goal, tests, sources or modules.GO_MOD in tree, is_named

    def suite_check(self, origin: EvidenceLookup) -> Check:
        return GoSuiteCheck(self, origin)

    def compile_check(self, base: Tree) -> Check:
        return smoke_checks.GoCompileCheck(base)

    def unbuilt_code_check(self) -> Check:
        return GoUnbuiltCodeCheck(self)

    def smoke_check(self, base: Tree, subjects: Sequence[str], settings: Settings) -> Check:
        return smoke_checks.GoSmokeCheck(base, tuple(subjects), settings.stdin)

    def find_tampering(self, base: Tree, candidate: Tree, goal: str) -> list[Violation]:
        return [*tampering.find_tampering(base, candidate), *find_fitted_code(self, base, candidate, goal)]

    def starter_files(self, base: Tree, tree: Tree) -> Mapping[str, str]:
        def has_program(files: Tree) -> bool:
            return any(self.is_source(path) and not modules.is_test_file(path) for path in files)

        is_new = has_program(tree) and not has_program(base) and not modules.component_roots(tree)
        return {modules.GO_MOD: modules.NEW_GO_MOD} if is_new else {}

    def fit_to_file(self, code: str, path: str, tree: Tree) -> str:
        return model_code.fit_to_package(self, code, path, tree)

    def test_framework(self, tree: Tree) -> str:
        return "go test"

    def new_test_path(self, tree: Tree, subjects: Sequence[str]) -> str:
        subject = next(filter(self.is_source, subjects), self.default_file)
        stem = posixpath.splitext(subject)[0]
        suffixes = ("_goal" + (str(number) if number > 1 else "") if number else "" for number in count())
        return next(path for suffix in suffixes if (path := f"{stem}{suffix}_test.go") not in tree)

    def clean_model_tests(self, code: str, path: str, tree: Tree, subjects: Collection[str]) -> str | None:
        code = model_code.fit_tests_to_package(self, code, path, tree, subjects)
        tests = super().clean_model_tests(code, path, tree, subjects)
        return tests and model_code.with_needed_imports(tests, path, tree)
