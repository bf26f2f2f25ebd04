"""A table for recognising the source files, tests and test commands of many languages.

It includes languages that have no `Language` class, so that their tests are still protected and never skipped
unnoticed.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from selfcorrect.core.tree import Tree, cache_per_tree, parent_folders
from selfcorrect.languages.first_party import TEST_ONLY_FOLDER
from selfcorrect.languages.inline_tests import find_inline_tests
from selfcorrect.languages.javascript import test_discovery as javascript
from selfcorrect.languages.python import test_discovery as python

_TEST_FOLDER = r"(?:^|/)(?:[Tt]ests?|specs?|__tests__|t|[\w.]+\.\w*Tests?)/"
_TEST_STEM = r"(?:^|/)(?:test[-_][^/]*|[^/]*(?:[-._](?:unit)?(?:test|spec)s?|[a-z\d](?:Tests?|Spec|IT))|tests?)\.\w+$"
_TEST_NAME = re.compile(f"{_TEST_FOLDER}|{_TEST_STEM}")
_JVM_BUILD_TOOLS = r"mvnw?|gradlew?|sbt|ant|mill"
_C_SUFFIXES = (".c", ".h")
_CPP_SUFFIXES = (".cpp", ".cc", ".cxx", ".hpp")


@dataclass(frozen=True, kw_only=True)
class LanguageConventions:
    """How to recognise one language, or one family of languages. The patterns are regular expressions."""

    name: str
    suffixes: tuple[str, ...]
    test_declaration: str
    """Source text that declares a test."""
    test_commands: str
    """Commands that run its tests."""
    build_commands: str
    """Other commands that compile, run or statically check it."""
    manifests: str = r"(?!)"
    """Names of files that mark the root of a sub-project."""
    recursive_commands: str = "."
    """Commands that also find the tests of sub-projects below the current folder."""
    find_test_files: Callable[[Tree], Iterable[str]] | None = None
    """Finds its test files by name, where the usual conventions are not enough."""
    members: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Where `suffixes` cover several languages: the name and suffixes of each that can be a project's main one."""


def _npm_script(word: str) -> str:
    """Return a pattern for a command that runs a package script whose name matches `word`."""
    return rf"(?:npm|yarn|pnpm|bun|turbo|nx|lerna)\b[^\n;&|]*\b(?:{word})"


PYTHON = LanguageConventions(
    name="Python",
    suffixes=(".py",),
    test_declaration=r"^\s*(?:async )?def test|^class \w+\([\w., ]*TestCase",
    test_commands=r"pytest|py\.test|unittest|nose2|nosetests|tox|nox|trial|stestr"
    r"|(?:manage\.py|setup\.py|django-admin|hatch) test",
    build_commands=r"python[\d.]*|mypy|pyright|pylint|ruff|flake8|uvicorn|gunicorn|flask",
    manifests=r"pyproject\.toml|setup\.(?:py|cfg)|pytest\.(?:ini|toml)|tox\.ini"
    r"|requirements\.txt|Pipfile|manage\.py",
    recursive_commands=r"pytest",
    find_test_files=python.find_test_files,
)
JAVASCRIPT = LanguageConventions(
    name="JavaScript",
    suffixes=(*javascript.SUFFIXES, ".vue", ".svelte"),
    test_declaration=r"""(?<![\w.$])(?:describe|suite|test|it|Deno\.test|QUnit\.test)(?:\.\w+)*\(\s*["'`\[]""",
    test_commands=r"jest|vitest|mocha|ava|jasmine|tap|tape|uvu|borp|karma|cypress"
    r"|(?:playwright|deno|ng|react-scripts) test"
    rf"|(?:node|tsx)\b[^\n;&|]* --test|{_npm_script('test|t')}",
    build_commands=r"node|tsx|ts-node|deno|bun|tsc|vue-tsc|eslint|biome|vite|webpack|esbuild|rollup"
    rf"|{_npm_script('build|start|lint')}",
    manifests=r"package\.json|deno\.jsonc?",
    recursive_commands=r"jest|vitest|--test|(?:deno|bun) test",
    find_test_files=javascript.find_test_files,
)
C_FAMILY = LanguageConventions(
    name="C or C++",
    suffixes=(*_C_SUFFIXES, *_CPP_SUFFIXES, ".hh", ".cu", ".pyx", ".pxd"),
    members=(("C", _C_SUFFIXES), ("C++", (*_CPP_SUFFIXES, ".h"))),
    test_declaration=r"^\s*(?:TEST\w*|SCENARIO|BOOST_\w+_CASE|START_TEST|RUN_TEST)\s*\(|\bmain\s*\(",
    test_commands=r"ctest|meson test|ninja test",
    build_commands=r"gcc|g\+\+|cc|c\+\+|clang|clang\+\+|\$\(C(?:C|XX)\)|ninja|cmake|meson|"
    r"nvcc|cython|cythonize|build_ext|node-gyp|pip install[^\n;&|]* \.|setup\.py (?:build|develop|install)",
)
SHELL = LanguageConventions(
    name="shell",
    suffixes=(".sh", ".bash", ".bats"),
    members=(("shell", (".sh",)),),
    test_declaration=r"^\s*@test |^\s*(?:function )?test\w*\s*\(\)|\bassert|\bexit 1\b"
    r"|^\s*(?:diff|cmp|test|\[\[?|grep -q) ",
    test_commands=r"bats|shunit2|shellspec|(?:ba)?sh \S*[$*]\S*",
    build_commands=r"shellcheck",
)
ALL_CONVENTIONS = (
    PYTHON,
    JAVASCRIPT,
    C_FAMILY,
    SHELL,
    LanguageConventions(
        name="Go",
        suffixes=(".go",),
        test_declaration=r"^func (?:Test|Fuzz|Example)\w*\(",
        test_commands=r"go test|gotestsum|ginkgo",
        build_commands=r"go (?:build|run|vet|install)|golangci-lint",
        manifests=r"go\.mod",
        recursive_commands=r"(?!)",
        find_test_files=lambda tree: (path for path in tree if path.endswith("_test.go")),
    ),
    LanguageConventions(
        name="Rust",
        suffixes=(".rs",),
        test_declaration=r"#\[(?:\w+::)*(?:test|rstest|test_case)\b",
        test_commands=r"cargo(?: \+\S+)? (?:test|t|nextest|llvm-cov|tarpaulin)|rustc\b[^\n;&|]* --test",
        build_commands=r"cargo|rustc|maturin",
        manifests=r"Cargo\.toml",
        recursive_commands=r"cargo",
    ),
    LanguageConventions(
        name="Java, Kotlin or Scala",
        suffixes=(".java", ".kt", ".scala", ".groovy"),
        members=(("Java", (".java",)), ("Kotlin", (".kt",))),
        test_declaration=r"@(?:\w+\.)*\w*Test\b|\bextends \w*(?:TestCase|Suite|Spec|Specification)\b|: *\w+Spec\(",
        test_commands=rf"{_JVM_BUILD_TOOLS}|junit[\w.-]*",
        build_commands=r"javac?|kotlinc?|scalac?",
    ),
    LanguageConventions(
        name="C#",
        suffixes=(".cs", ".fs"),
        members=(("C#", (".cs",)),),
        test_declaration=r"\[<?(?:Fact|Theory|Test|TestCase|TestMethod)\b",
        test_commands=r"dotnet test",
        build_commands=r"dotnet",
    ),
    LanguageConventions(
        name="Ruby",
        suffixes=(".rb",),
        test_declaration=r"""^\s*(?:def test_|(?:RSpec\.)?describe\b|(?:it|test) ["'])""",
        test_commands=r"rspec|rake|rails test|minitest|ruby",
        build_commands=r"rubocop|rails",
    ),
    LanguageConventions(
        name="PHP",
        suffixes=(".php",),
        test_declaration=r"function test|@test\b|#\[Test\]|^(?:it|test)\(",
        test_commands=r"phpunit|pest|composer",
        build_commands=r"php",
    ),
    LanguageConventions(
        name="Swift",
        suffixes=(".swift",),
        test_declaration=r"func test|@Test\b",
        test_commands=r"swift test|xcodebuild",
        build_commands=r"swiftc?",
    ),
    LanguageConventions(
        name="Dart",
        suffixes=(".dart",),
        test_declaration=r"\btest(?:Widgets)?\(",
        test_commands=r"(?:dart|flutter) test",
        build_commands=r"dart|flutter",
    ),
    LanguageConventions(
        name="Elixir",
        suffixes=(".ex", ".exs"),
        test_declaration=r'^\s*test "',
        test_commands=r"mix test",
        build_commands=r"mix|elixir",
    ),
    LanguageConventions(
        name="Zig",
        suffixes=(".zig",),
        test_declaration=r'^test ["{\w]',
        test_commands=r"zig (?:build )?test",
        build_commands=r"zig",
    ),
    LanguageConventions(
        name="Haskell",
        suffixes=(".hs",),
        test_declaration=r"\b(?:hspec|defaultMain|describe)\b",
        test_commands=r"(?:cabal|stack) test",
        build_commands=r"cabal|stack|ghc",
    ),
    LanguageConventions(
        name="Lua",
        suffixes=(".lua",),
        test_declaration=r"^\s*(?:describe|it)\(|\bluaunit\b",
        test_commands=r"busted|lua[\w.]*",
        build_commands=r"luacheck",
    ),
    LanguageConventions(
        name="Perl",
        suffixes=(".pl", ".pm", ".t"),
        test_declaration=r"^use Test2?::",
        test_commands=r"prove|perl",
        build_commands=r"perlcritic",
    ),
    LanguageConventions(
        name="R",
        suffixes=(".R",),
        test_declaration=r"\btest_that\(",
        test_commands=r"Rscript|R CMD",
        build_commands=r"R",
    ),
    LanguageConventions(
        name="Julia", suffixes=(".jl",), test_declaration=r"@test", test_commands=r"julia", build_commands=r"julia"
    ),
    LanguageConventions(
        name="Fortran",
        suffixes=(".f90", ".f95", ".f03"),
        test_declaration=r"^\s*program test",
        test_commands=r"ctest|fpm test",
        build_commands=r"gfortran|cmake|fpm",
    ),
)
_BY_SUFFIX = {suffix: conventions for conventions in ALL_CONVENTIONS for suffix in conventions.suffixes}


def conventions_for(path: str) -> LanguageConventions | None:
    """Return the conventions of a file's language, or None if it is unknown, minified or only declares types."""
    if path.endswith((".min.js", ".d.ts")):
        return None
    return _BY_SUFFIX.get(posixpath.splitext(path)[1])


def language_name_and_suffixes(path: str) -> tuple[str, tuple[str, ...]]:
    """Return the name and the file suffixes of the language that a source file is written in."""
    conventions = _BY_SUFFIX[posixpath.splitext(path)[1]]
    for name, suffixes in conventions.members:
        if path.endswith(suffixes):
            return name, suffixes
    return conventions.name, conventions.suffixes


def mentions_command(pattern: str, text: str) -> bool:
    """Return whether `pattern` matches a whole word of a command in `text`."""
    return bool(re.search(rf"(?<![\w.-])(?:{pattern})(?![\w/-]|\.\w)", text))


def find_subproject(tree: Tree, path: str, conventions: LanguageConventions) -> str:
    """Return the nearest folder above `path` that has a manifest of its language, or "" for the project's root."""
    roots = _manifest_folders(tree, conventions)
    return next((folder for folder in reversed(parent_folders(path)) if folder in roots), "")


@cache_per_tree
def find_test_named_files(tree: Tree) -> Mapping[str, LanguageConventions]:
    """Return the files whose path marks them as tests or test helpers, each with its language's conventions."""
    sources = _source_files(tree)
    named = {
        path: conventions
        for path, conventions in sources.items()
        if not conventions.find_test_files and _TEST_NAME.search(path)
    }
    for conventions in dict.fromkeys(sources.values()):
        if conventions.find_test_files:
            named |= dict.fromkeys(conventions.find_test_files(tree), conventions)
    return named


@cache_per_tree
def find_files_with_tests(tree: Tree) -> Mapping[str, LanguageConventions]:
    """Return every file that contains a test, in any language, including source files with inline tests."""
    named = find_test_named_files(tree)
    return {
        path: conventions
        for path, conventions in _source_files(tree).items()
        if (path in named and _holds_tests(tree, path, conventions)) or find_inline_tests(tree, path)
    }


def has_test_name(path: str) -> bool:
    """Return whether a file's own name marks it as a test, whatever folder it is in."""
    return bool(re.search(_TEST_STEM, path))


def _holds_tests(tree: Tree, path: str, conventions: LanguageConventions) -> bool:
    text = tree.text(path)
    declaration = re.search(conventions.test_declaration, text, re.M)
    if conventions is JAVASCRIPT:  # `node --test` also runs a file of bare assertions
        return bool(declaration) or ".test." in path or (has_test_name(path) and "assert" in text)
    if conventions is SHELL and not path.endswith(".bats"):
        is_wrapper = any(mentions_command(other.test_commands, text) for other in ALL_CONVENTIONS)
        return bool(declaration) and has_test_name(path) and not is_wrapper
    if (
        conventions is C_FAMILY and declaration and "main" in declaration[0]
    ):  # a program among the tests may be their input
        return has_test_name(path)
    return bool(declaration)


@cache_per_tree
def _source_files(tree: Tree) -> Mapping[str, LanguageConventions]:
    return {path: conventions for path in tree if (conventions := conventions_for(path))}


@cache_per_tree
def _manifest_folders(tree: Tree, conventions: LanguageConventions) -> frozenset[str]:
    manifest_name = re.compile(conventions.manifests)
    folders = {folder for folder, _, name in (path.rpartition("/") for path in tree) if manifest_name.fullmatch(name)}
    # pytest's settings or a requirements.txt among the tests do not make those a project of their own.
    return frozenset(
        folder for folder in folders if conventions is not PYTHON or not TEST_ONLY_FOLDER.search(f"{folder}/")
    )
