"""Detects JavaScript changes that get around the tests without changing a frozen file."""

import re

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Violation
from selfcorrect.languages.fitted_code.detection import LanguageAdapter, find_fitted_code
from selfcorrect.languages.javascript.frozen import frozen_files
from selfcorrect.languages.javascript.imports import find_specifiers, parse_imports
from selfcorrect.languages.javascript.package_json import (
    PACKAGE_JSON,
    declared_packages,
    read_package_json,
    read_section,
)
from selfcorrect.languages.javascript.python_ast import to_python_ast
from selfcorrect.languages.javascript.syntax import named_children, parse
from selfcorrect.languages.javascript.test_discovery import find_files_with_tests, is_source
from selfcorrect.languages.treesitter_nodes import child_field, node_text, walk

_RUNNERS = re.compile(
    r"(?:node:test|vitest|jest|expect|chai|mocha|ava|tape?|libtap)(?:/.*)?|@(?:jest|vitest|tapjs)/.*|jest-circus.*"
)
_GLOBALS = frozenset({"expect", "jest", "vi", "test", "it", "describe", "beforeEach", "afterEach", "afterAll"})
_RUNNER_MARKERS = re.compile(
    r"(?:JEST|MOCHA)_WORKER_ID|TAP_CHILD_ID|\bVITEST\w*|NODE_TEST_CONTEXT|SANDBOX_OUT|SELFCORRECT_\w+|__vitest\w*|\$\$jest"
)
_THROUGH_GLOBAL = re.compile(rf"""global(?:This)?(?:\.|\[["'])({"|".join(sorted(_GLOBALS))}|assert)\b""")
_ASSERT = re.compile(r"(?:node:)?assert(?:/strict)?")
_PATCHERS = re.compile(r"(?:Object|Reflect)\.(?:assign|set|definePropert\w+|setPrototypeOf)")
_DECLARING_TYPES = frozenset({
    "variable_declarator", "function_declaration", "import_specifier", "import_clause", "required_parameter",
    "optional_parameter", "formal_parameters", "arrow_function", "for_in_statement", "array_pattern",
})  # fmt: skip
_JAVASCRIPT = LanguageAdapter(is_source, to_python_ast, find_files_with_tests)


def find_tampering(base: Tree, candidate: Tree, goal: str) -> list[Violation]:
    """Return the violations in `candidate`: shadowed packages, changed in-source tests, runner access, fitted code."""
    frozen = frozen_files(candidate)
    violations = []
    for path in (path for path in candidate.changes_from(base) if path not in frozen):
        before, after = base.text(path), candidate.text(path)
        if path in candidate and "node_modules" in path.split("/"):
            violations.append(Violation("shadowed-module", f"{path} would hide an installed package.", path))
        elif path.rpartition("/")[2] == PACKAGE_JSON and (name := _shadowed_package(base, candidate, path)):
            violations.append(Violation("shadowed-module", f"{path} would hide the real package `{name}`.", path))
        elif not is_source(path):
            continue
        elif _in_source_tests(before) != _in_source_tests(after):
            violations.append(Violation("frozen-file", f"The tests inside {path} were changed.", path))
        elif accesses := _runner_accesses(after) - _runner_accesses(before):
            reason = f"{path} is not a test, but accesses the test runner or its assertions ({min(accesses)})."
            violations.append(Violation("runner-access", reason, path))
    return [*violations, *find_fitted_code(base, candidate, goal, _JAVASCRIPT, frozen)]


def _shadowed_package(base: Tree, candidate: Tree, path: str) -> str | None:
    """Return the package that a changed `package.json` would replace, or None.

    A package can import itself by its own name, and a dependency can point at any code.
    """
    name = read_package_json(candidate, path).get("name")
    is_renamed = isinstance(name, str) and name != read_package_json(base, path).get("name")
    if is_renamed and (name in declared_packages(base) or _RUNNERS.fullmatch(str(name))):
        return name
    for section in ("dependencies", "devDependencies", "overrides"):
        for package, version in read_section(candidate, section).items() - read_section(base, section).items():
            if _RUNNERS.fullmatch(package) and re.search("[:/]", version):
                return package
    return None


def _in_source_tests(text: str) -> list[str]:
    return [
        node_text(node)
        for node in named_children(parse(text))
        if "import.meta.vitest" in node_text(child_field(node, "condition"))
    ]


def _runner_accesses(text: str) -> set[str]:
    """Return the names through which the code detects, imports or changes the test runner or its assertions."""
    return {
        *filter(_RUNNERS.fullmatch, find_specifiers(text)),
        *_RUNNER_MARKERS.findall(text),
        *_THROUGH_GLOBAL.findall(text),
        *_free_globals(text),
        *_patched_asserts(text),
    }


def _free_globals(text: str) -> set[str]:
    """Return the runner's globals that the code uses without declaring. `it` and `test` are also ordinary names."""
    uses = [node for node in walk(parse(text)) if node.type.endswith(("identifier", "identifier_pattern"))]
    uses = [node for node in uses if node.type != "property_identifier" and node_text(node) in _GLOBALS]
    declared = {
        node_text(node)
        for node in uses
        if node.type.endswith("pattern")
        or (node.parent and node.parent.type in _DECLARING_TYPES and node != child_field(node.parent, "value"))
    }
    return set(map(node_text, uses)) - declared


def _patched_asserts(text: str) -> set[str]:
    """Return the parts of `assert` that the code overwrites. Merely calling `assert` is allowed."""
    names = [
        "assert",
        *(binding.local for binding in parse_imports(text) if _ASSERT.fullmatch(binding.module) and binding.local),
    ]
    assert_pattern = rf"""(?:{"|".join(map(re.escape, names))}|require\(["']{_ASSERT.pattern}["']\))"""
    patched = set()
    for node in walk(parse(text)):
        if node.type == "assignment_expression" and re.match(
            rf"{assert_pattern}[.\[]", node_text(child_field(node, "left"))
        ):
            patched.add(node_text(child_field(node, "left")))
        elif node.type == "call_expression" and _PATCHERS.fullmatch(node_text(child_field(node, "function"))):
            patched.update(re.findall(rf"^\(\s*({assert_pattern})[.,]", node_text(child_field(node, "arguments"))))
    return patched
