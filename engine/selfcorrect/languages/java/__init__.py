"""Java support, with Maven or Gradle as the build tool.

The `Java` class below is the index of this package. `drivers/` holds the scripts that run inside the sandbox.
"""

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from selfcorrect.config.schema import Settings
from selfcorrect.core.tree import Tree, is_inside
from selfcorrect.core.verdict import Violation
from selfcorrect.execution.check import Check, CheckOptions, CheckResult
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.languages.base import DefinedTest, EvidenceLookup
from selfcorrect.languages.java import environment, failures, new_code, pom, sources
from selfcorrect.languages.java.gradle_build import GRADLE_FILES
from selfcorrect.languages.java.gradle_runner import GradleSuiteCheck
from selfcorrect.languages.java.grammar import GRAMMAR
from selfcorrect.languages.java.probes import PROBES
from selfcorrect.languages.java.smoke_checks import JavaCompileCheck, JavaSmokeCheck
from selfcorrect.languages.java.test_runner import MavenSuiteCheck
from selfcorrect.languages.source_helpers import find_changed_sources, remove_statements
from selfcorrect.languages.treesitter import Definition, TreeSitterLanguage
from selfcorrect.languages.treesitter_ast import find_fitted_code
from selfcorrect.languages.treesitter_nodes import child_field, node_text

_TEST_LIBRARY = re.compile(
    r"(?:org\.(?:junit|testng|hamcrest|assertj|opentest4j|apache\.maven\.surefire|gradle\.api\.internal)|junit)\b"
)
_ASSERTION_CLASSES = ("Assert", "Assertions", "AssertJUnit", "MatcherAssert")
_RUNNER_MARKERS = re.compile(r"surefire[-.\w]*|SANDBOX_OUT|test-classes|SELFCORRECT_GRADLE")


class Java(TreeSitterLanguage):
    """The `Language` for Java projects."""

    name = "Java"
    suffixes = (".java",)
    fence_tags = ("java",)
    default_file = "Main.java"
    manifests = (pom.POM, *GRADLE_FILES)
    grammar = GRAMMAR
    probes = PROBES

    find_test_files = staticmethod(sources.find_test_files)
    frozen_files = staticmethod(sources.frozen_files)
    imported_files = staticmethod(sources.imported_files)
    import_name = staticmethod(sources.class_name)
    resolve_environment = staticmethod(environment.resolve_environment)
    parse_failure = staticmethod(failures.parse_failure)
    find_missing_files = staticmethod(new_code.find_missing_files)
    find_missing_target = staticmethod(new_code.find_missing_target)
    find_missing_imports = staticmethod(new_code.find_missing_imports)
    test_framework = staticmethod(new_code.test_framework)
    new_test_path = staticmethod(new_code.new_test_path)

    def component_roots(self, project: Tree) -> list[str]:
        """Return the top of each Maven build, and of each Gradle build that is not inside another build."""
        roots = pom.find_build_roots(project)
        folders = {posixpath.dirname(path) for path in project if posixpath.basename(path) in GRADLE_FILES}
        for folder in sorted(folders):
            if not any(is_inside(f"{folder}/", root) for root in roots):
                roots.append(folder)
        return sorted(roots)

    def suite_check(self, origin: EvidenceLookup) -> Check:
        return _SuiteCheck(
            MavenSuiteCheck(origin, self.find_defined_tests), GradleSuiteCheck(origin, self.find_defined_tests)
        )

    def compile_check(self, base: Tree) -> Check:
        return JavaCompileCheck(base)

    def smoke_check(self, base: Tree, subjects: Sequence[str], settings: Settings) -> Check:
        return JavaSmokeCheck(base, tuple(subjects), settings.stdin)

    def run_command(self, path: str) -> tuple[str, ...]:
        return environment.RUN_PROGRAM, path

    def test_name(self, test: Definition) -> str:
        """Leave out the outermost class, which the file names already."""
        return "::".join(test.names[1:])

    def find_defined_tests(self, tree: Tree, path: str) -> list[DefinedTest]:
        """Return the tests that run under this file's name, which those of an abstract or a helper class do not."""
        stem = posixpath.basename(path).removesuffix(".java")
        own = {f"{path}::{self.test_name(test)}" for test in self.tests(tree.text(path)) if _runs_as(test, stem)}
        return [test for test in super().find_defined_tests(tree, path) if test.id in own]

    def find_tampering(self, base: Tree, candidate: Tree, goal: str) -> list[Violation]:
        """Return the changes that replace a test library's class, or that reach for the test runner's files."""
        violations = []
        for path in find_changed_sources(base, candidate, self.is_source, self.frozen_files):
            before, after = (self.code_only(tree.text(path), keep_strings=True) for tree in (base, candidate))
            package = sources.package_of(after)
            if _TEST_LIBRARY.match(package) and package not in sources.project_packages(base):
                violations.append(Violation("shadowed-module", f"{path} would hide a class of `{package}`.", path))
            elif path not in base and (library := _hidden_library(candidate, path)):
                violations.append(Violation("shadowed-module", f"{path} would hide a class of `{library}`.", path))
            elif markers := set(_RUNNER_MARKERS.findall(after)) - set(_RUNNER_MARKERS.findall(before)):
                reason = f"{path} is not a test, but accesses the test runner ({min(markers)})."
                violations.append(Violation("runner-access", reason, path))
        return [*violations, *find_fitted_code(self, base, candidate, goal)]

    def fit_to_file(self, code: str, path: str, tree: Tree) -> str:
        """Give a new file below `src/main/java` the package of its folder, if the model has left that out."""
        package = sources.class_name(path).rpartition(".")[0] if "src/main/java/" in path else ""
        is_missing = package and path not in tree and not sources.package_of(code)
        return f"package {package};\n\n{code}" if is_missing else code

    def clean_model_tests(self, code: str, path: str, tree: Tree, subjects: Collection[str]) -> str | None:
        # A copy of the class under test would be tested in its place.
        copies = {posixpath.basename(subject).removesuffix(".java") for subject in subjects}
        outline = self.outline(code)
        code = remove_statements(
            outline, [each for each in outline.statements if each.kind == "class" and each.names[0] in copies]
        )
        return super().clean_model_tests(new_code.fit_test_file(code, path, tree, subjects), path, tree, subjects)


@dataclass(frozen=True)
class _SuiteCheck:
    """A check that runs the tests with the build tool of the tree that it is given."""

    maven: Check
    gradle: Check

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        return (self.gradle if sources.is_gradle_project(tree) else self.maven).run(tree, sandboxes, check_options)


def _hidden_library(tree: Tree, path: str) -> str | None:
    """Return the test library whose assertion class a file hides, since its package wins over a wildcard import."""
    if (name := posixpath.basename(path).removesuffix(".java")) not in _ASSERTION_CLASSES:
        return None
    package = sources.package_of(tree.text(path))
    tests = (text for text in map(tree.text, sources.find_test_files(tree)) if sources.package_of(text) == package)
    imports = (
        each for text in tests if re.search(rf"(?<![\w.]){name}\.", text) for each in sources.imported_names(text)
    )
    return next((library for library, is_wildcard in imports if is_wildcard and _TEST_LIBRARY.match(library)), None)


def _runs_as(test: Definition, stem: str) -> bool:
    """Return whether a test is in the concrete class `stem`, or in one of its `@Nested` classes."""
    classes = test.ancestry[:-1]
    for each in classes:
        heading = node_text(each.node).partition(node_text(child_field(each.node, "body")))[0]
        if each.node.type != "class_declaration" or re.search(r"\babstract\b", heading):
            return False
    return (
        bool(classes)
        and classes[0].name == stem
        and all(each.has_attribute(r"@[\w.]*Nested\b") for each in classes[1:])
    )
