"""JavaScript and TypeScript, with Jest, Vitest or `node --test` as their test runner."""

import re
from collections.abc import Sequence

from selfcorrect.config.schema import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.dependencies.environment import EnvironmentRequest, EnvironmentSpec, describe_environment
from selfcorrect.execution.check import Check
from selfcorrect.languages.base import EvidenceLookup, Language
from selfcorrect.languages.javascript import (
    assertions,
    failures,
    frozen,
    model_output,
    modules,
    outline,
    smoke_checks,
    tampering,
    test_discovery,
    test_script,
)
from selfcorrect.languages.javascript.dependencies.environment import (
    build_node_environment,
    find_new_node_packages,
    node_install_notices,
)
from selfcorrect.languages.javascript.examples import build_examples_check
from selfcorrect.languages.javascript.test_runner import JavaScriptSuiteCheck
from selfcorrect.parsers.prompt import find_file_names

_FRAMEWORKS = {"jest": "Jest", "vitest": "Vitest", "node": "node:test and node:assert", None: None}
_MENTIONED = re.compile(r"\b(?:(?i:javascript|typescript|node\.?js)|Jest|Vitest)\b")
_OTHER_LANGUAGE = re.compile(r"\b(?:Python|Flask|Django|FastAPI)\b")


class JavaScript(Language):
    name = "JavaScript"
    suffixes = test_discovery.SUFFIXES
    fence_tags: tuple[str, ...] = ("javascript", "typescript", "jsx", "tsx", "cjs", "node")
    default_file = "main.js"
    has_outline = True

    is_source = staticmethod(test_discovery.is_source)
    outline = staticmethod(outline.parse_outline)
    imported_files = staticmethod(modules.imported_files)
    import_name = staticmethod(modules.import_name)
    find_missing_files = staticmethod(modules.find_missing_files)
    find_test_files = staticmethod(test_discovery.find_test_files)
    find_defined_tests = staticmethod(test_discovery.find_defined_tests)
    frozen_files = staticmethod(frozen.frozen_files)
    find_tampering = staticmethod(tampering.find_tampering)
    examples_check = staticmethod(build_examples_check)
    run_command = staticmethod(smoke_checks.run_command)
    parse_failure = staticmethod(failures.parse_failure)
    refine_finding = staticmethod(modules.refine_finding)
    find_missing_target = staticmethod(modules.find_missing_target)
    clean_model_code = staticmethod(model_output.clean_model_code)
    find_failed_assertion = staticmethod(assertions.find_failed_assertion)
    clean_model_tests = staticmethod(model_output.clean_model_tests)

    def detection_score(self, tree: Tree, goal: str) -> tuple[int, ...]:
        """Both dialects read all the same files, so only the one that suits the project makes a claim."""
        named, tests, sources, _ = super().detection_score(tree, goal)
        if _is_typed(tree, goal) != isinstance(self, TypeScript):
            return 0, 0, 0, False
        if _OTHER_LANGUAGE.search(goal):  # whose pages may well have scripts
            return 0, tests, sources, False
        return named, tests, sources, bool(_MENTIONED.search(goal))

    def test_framework(self, tree: Tree) -> str | None:
        return _FRAMEWORKS[test_script.detect_test_runner(tree)]

    def resolve_environment(self, tree: Tree, request: EnvironmentRequest) -> EnvironmentSpec:
        environment = build_node_environment(tree, request)
        return describe_environment(environment, find_new_node_packages(tree, request), node_install_notices(tree))

    def suite_check(self, origin: EvidenceLookup) -> Check:
        return JavaScriptSuiteCheck(origin)

    def compile_check(self, base: Tree) -> Check:
        return smoke_checks.JavaScriptCompileCheck(base)

    def smoke_check(self, base: Tree, subjects: Sequence[str], settings: Settings) -> Check:
        return smoke_checks.JavaScriptSmokeCheck(base, tuple(subjects), settings.stdin)

    def new_test_path(self, tree: Tree, subjects: Sequence[str]) -> str | None:
        return (
            model_output.new_test_path(tree, subjects, self.default_file)
            if test_script.detect_test_runner(tree)
            else None
        )


class TypeScript(JavaScript):
    name = "TypeScript"
    fence_tags = ("typescript", "javascript", "jsx", "tsx", "cjs", "node")
    default_file = "main.ts"


def _is_typed(tree: Tree, goal: str) -> bool:
    files = list(filter(test_discovery.is_source, find_file_names(goal))) or list(
        filter(test_discovery.is_source, tree)
    )
    return 2 * sum(map(test_discovery.is_typescript, files)) >= len(files) if files else "typescript" in goal.lower()


SUPPORTED_LANGUAGES = (JavaScript(), TypeScript())
