"""Repairs the tests that a model wrote, and chooses a path and a module style for them that match the project.

A valid file stays as it is written. Small models put the solution in the test file, import it from the wrong place, mix
up the runners and write tests that check nothing.
"""

from __future__ import annotations

import json
import posixpath
import re
import textwrap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from selfcorrect.core.tree import Tree
from selfcorrect.languages.javascript import modules
from selfcorrect.languages.javascript.imports import (
    DEFAULT_IMPORT,
    ImportBinding,
    find_specifiers,
    is_es_module,
    parse_import_statement,
    parse_imports,
    render_imports,
)
from selfcorrect.languages.javascript.outline import classify_statement, parse_outline
from selfcorrect.languages.javascript.package_json import declared_packages, read_package_json
from selfcorrect.languages.javascript.syntax import TestCall, named_children, parse
from selfcorrect.languages.javascript.test_discovery import find_test_files, is_source, is_typescript
from selfcorrect.languages.javascript.test_script import RunnerName, detect_test_runner
from selfcorrect.languages.treesitter_nodes import child_field, node_text, walk

if TYPE_CHECKING:
    from tree_sitter import Node

_TEST_SUFFIX = re.compile(r"[-._](?:test|spec)\.\w+$")

_FRAMEWORKS = re.compile(r"node:test|test|vitest|jest|@jest/globals|mocha|chai|ava|tape?|(?:node:)?assert(?:/strict)?")
_BUILT_IN = re.compile(r"node:.*|(?:fs|path|os|util|url|child_process|http|events|stream|crypto)(?:/\w+)?")
_RUNNER_FUNCTIONS = ("test", "it", "describe", "before", "after", "beforeAll", "afterAll", "beforeEach", "afterEach")
_HOOK = re.compile(r"(?:before|after)(?:Each|All)?\(")
_SET_UP = re.compile(r"(?:jest|vi)\.\w+\(|[\w$]+(?:\.[\w$]+|\[.*?\])+ *=(?!=)")
_GLOBAL_NAME = re.compile(
    r"test|it|describe|suite|expect|assert|require|(?:before|after)\w*|parse(?:Int|Float)|is(?:NaN|Finite)|fetch|"
    r"(?:set|clear)(?:Timeout|Interval|Immediate)|structuredClone|\w*(?:Error|Array)|(?:Weak)?(?:Map|Set)|"
    r"Date|Promise|RegExp|String|Number|Boolean|Object|Symbol|BigInt|URL\w*|Buffer|Text(?:En|De)coder|"
    r"Abort\w+|Request|Response|Headers|FormData|Blob|Proxy|Event\w*|(?:en|de)codeURI\w*|atob|btoa|queueMicrotask"
)
_ASSERTION = re.compile(r"(?<!console\.)\b(?:assert[.(]|expect\()")
_MATCHER = re.compile(
    r"^([ \t]*)expect\((.+)\)\.(?:toBe|toEqual|toStrictEqual|to(?:\.be|\.deep)?\.equal|to\.eql)\((.+)\);?$", re.M
)
_RUNNERS_WITH_EXPECT = ("jest", "vitest")

# In these runners a test asserts through its parameter `t`. Each maps the usual names of assertions to its own.
_T_ASSERTIONS: dict[RunnerName, dict[str, str]] = {
    "ava": {"equal": "is", "strictEqual": "is", "deepStrictEqual": "deepEqual", "same": "deepEqual", "ok": "truthy",
            "notEqual": "not", "notStrictEqual": "not", "notOk": "falsy", "rejects": "throwsAsync", "match": "regex"},
    "tap": {"is": "equal", "strictEqual": "equal", "deepEqual": "strictSame", "deepStrictEqual": "strictSame",
            "true": "ok", "false": "notOk", "notEqual": "not", "notStrictEqual": "not"},
    "tape": {"deepStrictEqual": "deepEqual", "strictSame": "deepEqual"},
}  # fmt: skip
_T_ASSERTION = re.compile(r"\bt\.(?!(?:end|plan|pass|log|comment|teardown|timeout|test)\b)\w+\(")


def clean_model_tests(code: str, path: str, tree: Tree, subjects: Collection[str]) -> str | None:
    """Return the test file `path` with corrected imports, and only the tests that check the code in `subjects`.

    Returns None if no test is left, or if the project's runner is not supported.
    """
    subject_files = [subject for subject in subjects if is_source(subject)]
    runner = detect_test_runner(tree)
    if not subject_files or not runner:
        return None
    imports = _ImportResolver(path, tree, subject_files, runner)
    if _is_valid(code, path, tree, imports, runner):
        return code
    code = re.sub(r"\b(test|it|describe)\.only\b", r"\1", code)
    if runner not in _RUNNERS_WITH_EXPECT:
        code = _MATCHER.sub(r"\1assert.deepStrictEqual(\2, \3);", code)
    outline = parse_outline(code)
    sources = [outline.text(statement) for statement in outline.statements if not statement.broken]
    nodes = [node for source in sources for node in named_children(parse(source))]

    written = [binding for node in nodes for binding in parse_import_statement(node)]
    bindings = [corrected for binding in written for corrected in imports.corrected(binding, written)]
    bound = {binding.local for binding in bindings}
    has_subject = any(map(imports.is_project, bindings))
    support = [node_text(node) for node in nodes if _is_support(node, bound, has_subject=has_subject)]
    tests = list(dict.fromkeys(test for node in nodes for test in _extract_tests(node)))
    if runner in _T_ASSERTIONS:
        tests = list(filter(None, (_with_t_parameter(test, runner) for test in tests)))
        support = [text for text in support if not _HOOK.match(text)]
    elif runner == "mocha":
        tests = [_for_mocha_interface(test, tree) for test in tests if not re.match(r"\w+\.each\b", test)]
    bindings += imports.for_calls("\n".join((*support, *tests)), bound)

    subject_names = _names_reaching_subject(bindings, support, imports)
    assertion = _T_ASSERTION if runner in _T_ASSERTIONS else _ASSERTION
    checks = _names_of_checks(bindings, support, assertion)
    tests = [test for test in tests if _is_useful(test, assertion, checks, subject_names)]
    tests = [test for test in tests if runner in _RUNNERS_WITH_EXPECT or "expect(" not in test]
    body = "\n\n".join((*support, *tests))
    heading = render_imports(
        [*imports.for_runner(_identifiers(body)), *bindings], as_module=uses_es_modules(tree, path)
    )
    return f"{heading}\n{body}\n" if tests else None


def _is_valid(code: str, path: str, tree: Tree, imports: _ImportResolver, runner: RunnerName) -> bool:
    """Return whether a test file runs as it is, and each of its tests checks the project's code."""
    root, bindings = parse(code), parse_imports(code)
    if root.has_error or not all(imports.works(binding, bindings) for binding in bindings):
        return False
    if is_es_module(code) != uses_es_modules(tree, path):
        return False
    bound = {binding.local for binding in bindings}
    statements = list(_flatten_suites(named_children(root)))
    calls = {node: call for node in statements if (call := TestCall.from_statement(node))}
    tests = [node_text(node) for node in calls]
    others = [node for node in statements if node not in calls and not parse_import_statement(node)]
    if any(
        call.modifiers & {"only", "skip", "todo"} or re.search("skip|todo", call.options) for call in calls.values()
    ):
        return False
    if any(bound & set(classify_statement(node).names) or classify_statement(node).kind == "demo" for node in others):
        return False
    needed = {binding.local for binding in imports.for_runner(_called_names(code))}
    if runner not in _RUNNERS_WITH_EXPECT:
        needed |= _called_names(code) & {"expect"}
    if needed - bound or imports.for_calls(code, bound):
        return False
    if runner == "mocha" and _for_mocha_interface(code, tree) != code:
        return False
    if runner in _T_ASSERTIONS and re.search(rf"\bt\.(?:{'|'.join(_T_ASSERTIONS[runner])})\(", code):
        return False
    if runner == "tape" and not all(re.search(r"\bt\.(?:end|plan)\(|\basync\b", test) for test in tests):
        return False
    support = list(map(node_text, others))
    assertion = _T_ASSERTION if runner in _T_ASSERTIONS else _ASSERTION
    checks = _names_of_checks(bindings, support, assertion)
    subject_names = _names_reaching_subject(bindings, support, imports)
    return bool(tests) and all(_is_useful(test, assertion, checks, subject_names) for test in tests)


def _flatten_suites(statements: list[Node]) -> Iterator[Node]:
    """Yield the statements, with the contents of each suite that runs in place of that suite."""
    for node in statements:
        call = TestCall.from_statement(node)
        if call and call.is_suite and not call.modifiers and not call.options:
            yield from _flatten_suites(call.statements)
        else:
            yield node


def _is_useful(test: str, assertion: re.Pattern[str], checks: set[str], subject_names: set[str]) -> bool:
    """Return whether a test checks something, and runs the project's code."""
    names = _identifiers(test)
    loads_subject = any(specifier.startswith(".") for specifier in find_specifiers(test))
    return bool(assertion.search(test) or names & checks) and bool(names & subject_names or loads_subject)


def _names_of_checks(bindings: list[ImportBinding], support: list[str], assertion: re.Pattern[str]) -> set[str]:
    """Return the names of the imported assertions, and of the helpers that assert."""
    names = {binding.local for binding in bindings if re.fullmatch(r"(?:node:)?assert(?:/strict)?", binding.module)}
    for text in support:
        if assertion.search(text) or _identifiers(text) & names:
            names.update(classify_statement(named_children(parse(text))[0]).names)
    return names


def uses_es_modules(tree: Tree, path: str) -> bool:
    """Return whether a new test file should use `import` rather than `require`."""
    if path.endswith(".cjs"):
        return False
    if path.endswith(".mjs") or is_typescript(path) or read_package_json(tree).get("type") == "module":
        return True
    if detect_test_runner(tree) == "vitest":
        return True
    test_files = find_test_files(tree)
    return bool(test_files) and is_es_module(tree.text(test_files[0]))


def new_test_path(tree: Tree, subjects: Sequence[str], default: str) -> str:
    """Return an unused path for a test file about the first source file in `subjects`, or else about `default`.

    The file goes beside an existing test and is named like it, since the runner is known to find that one.
    """
    subject = next(filter(is_source, subjects), default)
    folder, name = posixpath.split(subject)
    stem, suffix = posixpath.splitext(name)
    ending = f".test{suffix}"
    examples = find_test_files(tree)
    if detect_test_runner(tree) == "mocha":  # it does not search subfolders unless asked to
        depth = min((path.count("/") for path in examples), default=0)
        examples = [path for path in examples if path.count("/") == depth]
    for example in examples:
        if match := _TEST_SUFFIX.search(example):
            folder, ending = posixpath.dirname(example), match[0]
            break
    else:
        folder = next((candidate for candidate in ("test", "tests", "__tests__") if candidate in tree.folders), folder)
    path, number = posixpath.join(folder, stem + ending), 1
    while path in tree:
        number += 1
        path = posixpath.join(folder, f"{stem}-{number}{ending}")
    return path


def _with_t_parameter(test: str, runner: RunnerName) -> str | None:
    """Rewrite a test for AVA, tap or tape, in which it asserts through `t`. Return None if it cannot be rewritten."""
    call = TestCall.from_statement(named_children(parse(test))[0])
    body = child_field(call.function, "body") if call else None
    if not call or not body or call.is_suite or call.modifiers or call.title is None:
        return None
    names = _T_ASSERTIONS[runner]
    is_block = body.type == "statement_block"
    code = node_text(body)[1:-1].strip("\n").rstrip() if is_block else f"  {node_text(body)};"
    code = re.sub(r"\bassert\(", "assert.ok(", code)
    code = re.sub(r"\b(?:assert|t)\.(\w+)\(", lambda match: f"t.{names.get(match[1], match[1])}(", code)
    if runner == "ava":
        code = re.sub(r"\s*\bt\.end\(\);?", "", code)
        code = re.sub(r"(?m)(t\.throws(?:Async)?\(.*, )(\w*Error)\)(;?)$", r"\1{ instanceOf: \2 })\3", code)
    is_async = node_text(call.function).startswith("async")
    if runner != "ava" and not is_async and not re.search(r"\bt\.(?:end|plan)\(", code):
        code += "\n  t.end();"
    return f"test({json.dumps(call.title, ensure_ascii=False)}, {'async ' * is_async}(t) => {{\n{code}\n}});"


def _for_mocha_interface(test: str, tree: Tree) -> str:
    """Rename the calls that declare tests to those of the project's interface: `suite` and `test`, or the default."""
    is_tdd = any(re.search(r"^suite\(", tree.text(path), re.M) for path in find_test_files(tree))
    names = {"it": "test", "describe": "suite"} if is_tdd else {"test": "it", "suite": "describe"}
    return re.sub(r"(?m)^(\s*)(\w+)(?=\()", lambda match: match[1] + names.get(match[2], match[2]), test)


def _names_reaching_subject(bindings: list[ImportBinding], support: list[str], imports: _ImportResolver) -> set[str]:
    """Return the names through which a test can reach the project: imports, and the helpers and hooks that use them."""
    names = {
        binding.local
        for binding in bindings
        if imports.is_project(binding) or re.fullmatch(r"(?:node:)?(?:child_process|fs(?:/promises)?)", binding.module)
    }
    for text in (*support, *support):  # twice, since a helper may use one that is defined below it
        if _identifiers(text) & names or any(specifier.startswith(".") for specifier in find_specifiers(text)):
            names.update(classify_statement(named_children(parse(text))[0]).names)
            names.update(re.findall(r"([\w$]+) *=(?![=>])", text) if _HOOK.match(text) else ())
    return names


class _ImportResolver:
    """Works out the imports that a new test file needs."""

    def __init__(self, path: str, tree: Tree, subject_files: list[str], runner: RunnerName) -> None:
        self._path, self._tree, self._subject_files, self._runner = path, tree, subject_files, runner
        self._planned_tree = Tree.from_paths(subject_files).with_files(tree)

    def for_runner(self, words: set[str]) -> Iterator[ImportBinding]:
        """Yield the imports of the runner's functions and of `assert`, for those that are among `words`."""
        module = {"node": "node:test", "vitest": "vitest", "jest": "@jest/globals"}.get(self._runner)
        if self._runner in _T_ASSERTIONS:
            yield ImportBinding(self._runner, "test" if self._runner == "tap" else DEFAULT_IMPORT, "test")
        elif module and (self._runner != "jest" or is_typescript(self._path)):
            yield from (
                ImportBinding(module, name, name) for name in (*_RUNNER_FUNCTIONS, "expect", "vi") if name in words
            )
        if "assert" in words:
            yield ImportBinding("node:assert/strict", DEFAULT_IMPORT, "assert")

    def is_project(self, binding: ImportBinding) -> bool:
        """Return whether a binding is from a file of the project, or from a file under test that is yet to come."""
        return binding.module.startswith(".") or self._resolve(binding.module) is not None

    def works(self, binding: ImportBinding, written: list[ImportBinding]) -> bool:
        """Return whether an import will load as it is. `written` holds all the imports of its file."""
        module = binding.module
        package = "/".join(module.split("/")[: 2 if module.startswith("@") else 1])
        if _FRAMEWORKS.fullmatch(module):
            own = {"node": "node:test", "jest": "@jest/globals"}.get(self._runner, self._runner)
            is_installed = module == "chai" and module in declared_packages(self._tree)
            return module == own or "assert" in module or is_installed
        if _BUILT_IN.fullmatch(module) or package in declared_packages(self._tree):
            return True
        if file := self._resolve(module):
            # Node itself guesses no suffix for an ES module.
            needs_suffix = self._runner not in _RUNNERS_WITH_EXPECT and uses_es_modules(self._tree, self._path)
            is_exact = module in (self._specifier(file), f"{self._specifier(file)}.js") or not module.startswith(".")
            return file not in self._subject_files or is_exact or not (needs_suffix or posixpath.splitext(module)[1])
        # It may be a package that is yet to be installed, if the tests have another way to the code.
        return not module.startswith(".") and any(self._resolve(other.module) for other in written)

    def corrected(self, binding: ImportBinding, written: list[ImportBinding]) -> Iterator[ImportBinding]:
        """Yield the binding, redirected to a file under test if its module is invented. Drop a framework's import."""
        if _FRAMEWORKS.fullmatch(binding.module):
            if "assert" in binding.module and binding.local != "assert":
                yield binding
            return
        if self.works(binding, written):
            yield binding
            return
        stem = posixpath.basename(modules.import_name(binding.module))
        same_stem = (file for file in self._subject_files if posixpath.basename(modules.import_name(file)) == stem)
        yield replace(binding, module=self._specifier(next(same_stem, self._subject_files[0])))

    def for_calls(self, text: str, bound: set[str]) -> list[ImportBinding]:
        """Return imports for the names that are called but neither imported (`bound`) nor declared."""
        called, declared = set(), set()
        for node in walk(parse(text)):
            is_pattern = node.parent is not None and node.parent.type in ("array_pattern", "pair_pattern")
            if is_pattern or node.type == "shorthand_property_identifier_pattern":
                declared.add(node_text(node))
            if node.type != "identifier":
                continue
            if any(node == child_field(node.parent, field) for field in ("function", "constructor")):
                called.add(node_text(node))
            if any(node == child_field(node.parent, field) for field in ("name", "pattern", "parameter")):
                declared.add(node_text(node))
        unbound = sorted(name for name in called - declared - bound if not _GLOBAL_NAME.fullmatch(name))
        return [ImportBinding(self._specifier(self._defining_file(name)), name, name) for name in unbound]

    def _resolve(self, specifier: str) -> str | None:
        return modules.resolve_import(self._planned_tree, self._path, specifier)

    def _defining_file(self, name: str) -> str:
        defining = (file for file in self._subject_files if name in parse_outline(self._tree.text(file)).definitions())
        return next(defining, self._subject_files[0])

    def _specifier(self, file: str) -> str:
        # Node needs the suffix of a TypeScript file, but the TypeScript compiler rejects it.
        name = posixpath.splitext(file)[0] if is_typescript(file) and self._runner != "node" else file
        relative = posixpath.relpath(f"/{name}", f"/{posixpath.dirname(self._path)}")
        return relative if relative.startswith("../") else f"./{relative}"


def _is_support(node: Node, imported: set[str], *, has_subject: bool) -> bool:
    """Return whether a statement is a constant, a hook, set-up or a helper.

    Unless the file imports the code under test, a definition that uses no import is taken for a copy of that code.
    """
    info, text = classify_statement(node), node_text(node)
    if TestCall.from_statement(node) or imported & set(info.names) or re.match(r"(?:module\.)?exports?\b", text):
        return False
    is_helper = info.kind in ("function", "class") and (has_subject or bool(_identifiers(text) & imported))
    return info.kind == "assignment" or is_helper or bool(_HOOK.match(text) or _SET_UP.match(text))


def _extract_tests(node: Node) -> Iterator[str]:
    """Yield the source of the tests in a statement, wrapping a bare assertion in a test.

    A suite that holds only tests is flattened, so that a wrong test can be dropped alone.
    """
    call = TestCall.from_statement(node)
    if not call:
        if _ASSERTION.match(node_text(node)):
            yield f"test({json.dumps(node_text(node).rstrip(';')[:60])}, () => {{\n  {node_text(node)}\n}});"
    elif call.is_suite and not call.modifiers and all(map(TestCall.from_statement, call.statements)):
        yield from (test for statement in call.statements for test in _extract_tests(statement))
    elif call.modifiers <= {"each"} and not re.search("skip|todo", call.options):
        yield textwrap.dedent(" " * node.start_point[1] + node_text(node))


def _called_names(text: str) -> set[str]:
    """Return the names that are called, or whose methods are, as `test` and `assert` are."""
    callees = (child_field(node, "function") for node in walk(parse(text)) if node.type == "call_expression")
    return {node_text(callee).partition(".")[0] for callee in callees}


def _identifiers(text: str) -> set[str]:
    return {node_text(node) for node in walk(parse(text)) if node.type == "identifier"}
