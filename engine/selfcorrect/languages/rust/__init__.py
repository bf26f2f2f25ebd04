"""Rust support, with cargo as the installer, the build tool and the test runner.

The `Rust` class below is the index of this package: it names the module behind each `Language` method. `drivers/` holds
the scripts that run inside the sandbox.
"""

from collections.abc import Collection, Sequence

from selfcorrect.config.schema import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Violation
from selfcorrect.execution.check import Check
from selfcorrect.languages.base import EvidenceLookup
from selfcorrect.languages.rust import assertions, environment, failures, frozen, model_code, modules, smoke_checks
from selfcorrect.languages.rust.grammar import GRAMMAR
from selfcorrect.languages.rust.manifests import MANIFEST, component_roots
from selfcorrect.languages.rust.new_project import starter_files
from selfcorrect.languages.rust.probes import PROBES
from selfcorrect.languages.rust.test_runner import CargoSuiteCheck
from selfcorrect.languages.rust.unbuilt_code import CargoUnbuiltCodeCheck
from selfcorrect.languages.treesitter import TreeSitterLanguage
from selfcorrect.languages.treesitter_ast import find_fitted_code


class Rust(TreeSitterLanguage):
    """The `Language` for Cargo projects."""

    name = "Rust"
    suffixes = (".rs",)
    fence_tags = ("rust",)
    default_file = "src/main.rs"
    manifests = (MANIFEST,)
    grammar = GRAMMAR
    probes = PROBES

    component_roots = staticmethod(component_roots)
    find_test_files = staticmethod(modules.find_test_files)
    find_defined_tests = staticmethod(modules.find_defined_tests)
    imported_files = staticmethod(modules.imported_files)
    find_missing_files = staticmethod(modules.find_missing_files)
    resolve_environment = staticmethod(environment.resolve_environment)
    run_command = staticmethod(smoke_checks.run_command)
    frozen_files = staticmethod(frozen.frozen_files)
    parse_failure = staticmethod(failures.parse_failure)
    find_missing_target = staticmethod(failures.find_missing_target)
    find_failed_assertion = staticmethod(assertions.find_failed_assertion)
    import_name = staticmethod(model_code.import_name)
    clean_model_code = staticmethod(model_code.clean_model_code)
    starter_files = staticmethod(starter_files)
    new_test_path = staticmethod(model_code.new_test_path)

    def detection_score(self, tree: Tree, goal: str) -> tuple[int, ...]:
        """Return how strongly the project and the goal point to Rust. Files with inline tests count as test files."""
        files_in_goal, tests, sources, is_named = super().detection_score(tree, goal)
        inline = sum(b"#[cfg(test)]" in tree[path].data for path in tree if self.is_source(path))
        return files_in_goal, tests + inline, sources + (MANIFEST in tree), is_named

    def suite_check(self, origin: EvidenceLookup) -> Check:
        return CargoSuiteCheck(origin)

    def compile_check(self, base: Tree) -> Check:
        return smoke_checks.CargoCompileCheck(base)

    def unbuilt_code_check(self) -> Check:
        return CargoUnbuiltCodeCheck()

    def smoke_check(self, base: Tree, subjects: Sequence[str], settings: Settings) -> Check:
        return smoke_checks.CargoSmokeCheck(tuple(subjects), settings.stdin)

    def find_tampering(self, base: Tree, candidate: Tree, goal: str) -> list[Violation]:
        return [*frozen.find_tampering(base, candidate, goal), *find_fitted_code(self, base, candidate, goal)]

    def test_framework(self, tree: Tree) -> str:
        return "cargo test"

    def clean_model_tests(self, code: str, path: str, tree: Tree, subjects: Collection[str]) -> str | None:
        return super().clean_model_tests(model_code.as_integration_test(code, path, tree), path, tree, subjects)
