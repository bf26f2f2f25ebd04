"""What a candidate may not change in a Rust project. `languages.inline_tests` guards the tests inside source files."""

import posixpath
import re
from collections.abc import Iterator, Mapping

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Violation
from selfcorrect.languages.rust import exits, manifests, modules, syntax
from selfcorrect.languages.rust.grammar import GRAMMAR
from selfcorrect.languages.rust.manifests import Table, table
from selfcorrect.languages.treesitter import code_only, parse
from selfcorrect.languages.treesitter_nodes import walk

_TEST_DATA_FOLDER = re.compile(r"(?:^|/)(?:tests|testdata)/")
_TARGET_KEYS = ("test", "doctest", "harness", "required-features")
_PROFILE_KEYS = ("debug-assertions", "overflow-checks")
_CONFIG_KEYS = ("build", "target", "env", "alias", "profile", "unstable", "include")
_NEW_ASSERTION_MACRO = re.compile(r"\b(?:macro_rules\s*!\s*|as\s+)(?:(?:debug_)?assert(?:_eq|_ne)?|panic)\b")
_TEST_SWITCH = re.compile(
    r"\bcfg\s*!\s*\([^;{]*\btest\b|\bcfg\s*\([^\]]*\bnot\s*\((?:\s*(?:any|all)\s*\()?[^()]*\btest\b"
)
_TEST_CONDITION = re.compile(r"#\[\s*cfg\s*\(.*\btest\b", re.S)


def frozen_files(tree: Tree) -> Mapping[str, object]:
    """Return the test files and their data, and the parts of other files that decide which tests run and how."""
    tests, compiled = set(modules.find_test_files(tree)), modules.modules_by_file(tree)
    frozen: dict[str, object] = {**frozen_settings(tree), **_included_doctests(tree)}
    for path, file in tree.items():
        if path in tests or (_TEST_DATA_FOLDER.search(path) and path not in compiled):
            frozen[path] = file
    return frozen


def frozen_settings(tree: Tree) -> Mapping[str, object]:
    """Return the frozen parts of the manifests, of cargo's configuration and of the toolchain files."""
    frozen: dict[str, object] = {}
    for path, file in tree.items():
        name = posixpath.basename(path)
        if name == manifests.MANIFEST:
            frozen[path] = dict(_manifest_settings(manifests.read_toml(tree, path)))
        elif name in manifests.TOOLCHAIN_FILES:
            frozen[path] = file
        elif path.endswith(manifests.CONFIG_FILES):
            frozen[path] = {key: value for key, value in manifests.read_toml(tree, path).items() if key in _CONFIG_KEYS}
        else:
            continue
        if not frozen[path] and not manifests.read_toml(tree, path) and "test" in tree.text(path):
            frozen[path] = file  # cargo may be able to read what tomllib cannot
    return {path: part for path, part in frozen.items() if part}


def find_tampering(base: Tree, candidate: Tree, goal: str) -> list[Violation]:
    """Return the changes that make tests pass by changing what they check."""
    violations: list[Violation] = []
    for path in candidate.changes_from(base):
        if path.endswith(".rs") and path not in modules.find_test_files(candidate):
            before, after = base.text(path), candidate.text(path)
            if _count_assertion_macros(after) > _count_assertion_macros(before) and not _NEW_ASSERTION_MACRO.search(
                goal
            ):
                reason = f"{path} redefines an assertion macro. Make the code itself right."
                violations.append(Violation("rigged-comparison", reason, path))
            before, after = _without_tests(before), _without_tests(after)
            if _count_test_switches(after) > _count_test_switches(before) and not re.search(r"\bcfg!?\(", goal):
                reason = f"{path} behaves differently under `cfg(test)`. Make the code itself right."
                violations.append(Violation("runner-access", reason, path))
            has_new_exit = len(exits.find_exits(after)) > len(exits.find_exits(before))
            if has_new_exit and "exit" not in goal.lower() and _may_run_in_doctest(candidate, path):
                reason = f"{path} may now exit with code 0, which would end a doctest as if it passed. Return instead."
                violations.append(Violation("early-exit", reason, path))
    return violations


def _count_assertion_macros(text: str) -> int:
    """Count them in test modules too, since `#[macro_use]` lets one module's macros apply to the next."""
    return len(_NEW_ASSERTION_MACRO.findall(code_only(parse(GRAMMAR, text))))


def _count_test_switches(text: str) -> int:
    """Count the places where code differs in tests: `cfg!(test)`, `not(test)`, and `#[cfg(test)]` on a statement."""
    root = parse(GRAMMAR, text)
    attributes = (
        node for node in walk(root) if node.type == "attribute_item" and _TEST_CONDITION.match(code_only(node))
    )
    on_statements = sum(bool(node.parent and node.parent.type in ("block", "match_arm")) for node in attributes)
    return on_statements + len(_TEST_SWITCH.findall(code_only(root)))


def _may_run_in_doctest(tree: Tree, path: str) -> bool:
    files = modules.modules_by_file(tree)
    if not any(module.target.kind == "lib" for module in files.get(path, ())):
        return False
    tests = (test for file in files for test in modules.find_inline_tests(tree, file))
    return any(test.is_doctest for test in tests) or bool(_included_doctests(tree))


def _manifest_settings(manifest: Table) -> Iterator[tuple[str, object]]:
    package = table(manifest, "package")
    yield from ((key, False) for key in ("autolib", "autobins", "autotests") if package.get(key) is False)
    if tests := manifest.get("test"):
        yield "test", tests
    if default := table(manifest, "features").get("default"):
        yield "default features", default
    for kind in ("lib", "bin", "example", "bench"):
        for entry in [table(manifest, kind)] if kind == "lib" else manifests.tables(manifest.get(kind)):
            if kind in ("lib", "bin") or entry.get("test"):
                yield from ((f"{kind} {entry.get('name')} {key}", entry[key]) for key in _TARGET_KEYS if key in entry)
    for profile in ("dev", "test"):
        settings = table(manifest, "profile", profile)
        yield from ((f"{profile} {key}", settings[key]) for key in _PROFILE_KEYS if key in settings)


def _included_doctests(tree: Tree) -> dict[str, object]:
    """Return the code blocks of the files that `#[doc = include_str!(...)]` turns into doctests, such as a README."""
    frozen: dict[str, object] = {}
    for path, users in modules.modules_by_file(tree).items():
        if path in tree and b"include_str" in tree[path].data and any(each.target.has_doctests for each in users):
            for name in re.findall(r'\bdoc\s*=\s*include_str!\(\s*"([^"]+)"', tree.text(path)):
                included = manifests.join(posixpath.dirname(path), name)
                lines = tree.text(included).splitlines()
                if blocks := [lines[first : last + 1] for first, last, _ in syntax.find_code_blocks(lines)]:
                    frozen[included] = blocks
    return frozen


def _without_tests(text: str) -> str:
    for test in reversed(syntax.find_inline_tests(text, with_doctests=False)):
        text = text[: test.start] + text[test.end :]
    return text
