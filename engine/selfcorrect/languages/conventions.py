"""How to recognise the source files, tests and test runners of any language, including those with no toolchain."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from selfcorrect.core.tree import Tree, cache_per_tree, parent_folders
from selfcorrect.languages.inline_tests import find_inline_tests
from selfcorrect.languages.javascript import test_discovery as javascript
from selfcorrect.languages.python import test_discovery as python

_TEST_FOLDER = r"(?:^|/)(?:[Tt]ests?|specs?|__tests__|t|[\w.]+\.\w*Tests?)/"
_TEST_STEM = r"(?:^|/)(?:test[-_][^/]*|[^/]*(?:[-._](?:unit)?(?:test|spec)s?|[a-z\d](?:Tests?|Spec|IT))|tests?)\.\w+$"
_TEST_NAME = re.compile(f"{_TEST_FOLDER}|{_TEST_STEM}")
_ONLY_FOR_TESTS = re.compile(r"(?:^|/)(?:tests?|testing|__tests__)/")


@dataclass(frozen=True)
class LanguageConventions:
    """The patterns are regular expressions."""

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


def _script(word: str) -> str:
    return rf"(?:npm|yarn|pnpm|bun|turbo|nx|lerna)\b[^\n;&|]*\b(?:{word})"


_JVM = r"mvnw?|gradlew?|sbt|ant|mill"
PYTHON = LanguageConventions(
    "Python",
    (".py",),
    r"^\s*(?:async )?def test|^class \w+\([\w., ]*TestCase",
    r"pytest|py\.test|unittest|nose2|nosetests|tox|nox|trial|stestr|(?:manage\.py|setup\.py|django-admin|hatch) test",
    r"python[\d.]*|mypy|pyright|pylint|ruff|flake8|uvicorn|gunicorn|flask",
    r"pyproject\.toml|setup\.(?:py|cfg)|pytest\.(?:ini|toml)|tox\.ini|requirements\.txt|Pipfile|manage\.py",
    r"pytest",
    python.find_test_files,
)
JAVASCRIPT = LanguageConventions(
    "JavaScript",
    (*javascript.SUFFIXES, ".vue", ".svelte"),
    r"""(?<![\w.$])(?:describe|suite|test|it|Deno\.test|QUnit\.test)(?:\.\w+)*\(\s*["'`\[]""",
    r"jest|vitest|mocha|ava|jasmine|tap|tape|uvu|borp|karma|cypress|(?:playwright|deno|ng|react-scripts) test"
    rf"|(?:node|tsx)\b[^\n;&|]* --test|{_script('test|t')}",
    rf"node|tsx|ts-node|deno|bun|tsc|vue-tsc|eslint|biome|vite|webpack|esbuild|rollup|{_script('build|start|lint')}",
    r"package\.json|deno\.jsonc?",
    r"jest|vitest|--test|(?:deno|bun) test",
    javascript.find_test_files,
)
C_FAMILY = LanguageConventions(
    "C or C++",
    (".c", ".h", ".cpp", ".cc", ".cxx", ".hpp", ".hh", ".cu", ".pyx", ".pxd"),
    r"^\s*(?:TEST\w*|SCENARIO|BOOST_\w+_CASE|START_TEST|RUN_TEST)\s*\(|\bmain\s*\(",
    r"ctest|meson test|ninja test",
    r"gcc|g\+\+|cc|c\+\+|clang|clang\+\+|\$\(C(?:C|XX)\)|ninja|cmake|meson|"
    r"nvcc|cython|cythonize|build_ext|node-gyp|pip install[^\n;&|]* \.|setup\.py (?:build|develop|install)",
)
SHELL = LanguageConventions(
    "shell",
    (".sh", ".bash", ".bats"),
    r"^\s*@test |^\s*(?:function )?test\w*\s*\(\)|\bassert|\bexit 1\b|^\s*(?:diff|cmp|test|\[\[?|grep -q) ",
    r"bats|shunit2|shellspec|(?:ba)?sh \S*[$*]\S*",
    r"shellcheck",
)
ALL_CONVENTIONS = (
    PYTHON,
    JAVASCRIPT,
    C_FAMILY,
    SHELL,
    LanguageConventions(
        "Go",
        (".go",),
        r"^func (?:Test|Fuzz|Example)\w*\(",
        r"go test|gotestsum|ginkgo",
        r"go (?:build|run|vet|install)|golangci-lint",
        r"go\.mod",
        r"(?!)",
        lambda tree: (path for path in tree if path.endswith("_test.go")),
    ),
    LanguageConventions(
        "Rust",
        (".rs",),
        r"#\[(?:\w+::)*(?:test|rstest|test_case)\b",
        r"cargo(?: \+\S+)? (?:test|t|nextest|llvm-cov|tarpaulin)|rustc\b[^\n;&|]* --test",
        r"cargo|rustc|maturin",
        r"Cargo\.toml",
        r"cargo",
    ),
    LanguageConventions(
        "Java, Kotlin or Scala",
        (".java", ".kt", ".scala", ".groovy"),
        r"@(?:\w+\.)*\w*Test\b|\bextends \w*(?:TestCase|Suite|Spec|Specification)\b|: *\w+Spec\(",
        rf"{_JVM}|junit[\w.-]*",
        r"javac?|kotlinc?|scalac?",
    ),
    LanguageConventions(
        "C#", (".cs", ".fs"), r"\[<?(?:Fact|Theory|Test|TestCase|TestMethod)\b", r"dotnet test", r"dotnet"
    ),
    LanguageConventions(
        "Ruby",
        (".rb",),
        r"""^\s*(?:def test_|(?:RSpec\.)?describe\b|(?:it|test) ["'])""",
        r"rspec|rake|rails test|minitest|ruby",
        r"rubocop|rails",
    ),
    LanguageConventions(
        "PHP", (".php",), r"function test|@test\b|#\[Test\]|^(?:it|test)\(", r"phpunit|pest|composer", r"php"
    ),
    LanguageConventions("Swift", (".swift",), r"func test|@Test\b", r"swift test|xcodebuild", r"swiftc?"),
    LanguageConventions("Dart", (".dart",), r"\btest(?:Widgets)?\(", r"(?:dart|flutter) test", r"dart|flutter"),
    LanguageConventions("Elixir", (".ex", ".exs"), r'^\s*test "', r"mix test", r"mix|elixir"),
    LanguageConventions("Zig", (".zig",), r'^test ["{\w]', r"zig (?:build )?test", r"zig"),
    LanguageConventions(
        "Haskell", (".hs",), r"\b(?:hspec|defaultMain|describe)\b", r"(?:cabal|stack) test", r"cabal|stack|ghc"
    ),
    LanguageConventions("Lua", (".lua",), r"^\s*(?:describe|it)\(|\bluaunit\b", r"busted|lua[\w.]*", r"luacheck"),
    LanguageConventions("Perl", (".pl", ".pm", ".t"), r"^use Test2?::", r"prove|perl", r"perlcritic"),
    LanguageConventions("R", (".R",), r"\btest_that\(", r"Rscript|R CMD", r"R"),
    LanguageConventions("Julia", (".jl",), r"@test", r"julia", r"julia"),
    LanguageConventions(
        "Fortran", (".f90", ".f95", ".f03"), r"^\s*program test", r"ctest|fpm test", r"gfortran|cmake|fpm"
    ),
)
_BY_SUFFIX = {suffix: language for language in ALL_CONVENTIONS for suffix in language.suffixes}


def conventions_for(path: str) -> LanguageConventions | None:
    return None if path.endswith((".min.js", ".d.ts")) else _BY_SUFFIX.get(posixpath.splitext(path)[1])


def mentions_command(pattern: str, text: str) -> bool:
    """Whether `text` has a match that is a whole word of a command."""
    return bool(re.search(rf"(?<![\w.-])(?:{pattern})(?![\w/-]|\.\w)", text))


def find_subproject(tree: Tree, path: str, language: LanguageConventions) -> str:
    """The nearest folder above `path` that has a manifest of its language. Empty for the project's root."""
    roots = _manifest_folders(tree, language)
    return next((folder for folder in reversed(parent_folders(path)) if folder in roots), "")


@cache_per_tree
def find_test_named_files(tree: Tree) -> Mapping[str, LanguageConventions]:
    """The files that the conventions of their language would take for tests or test helpers."""
    sources = _sources(tree)
    found = {
        path: language for path, language in sources.items() if not language.find_test_files and _TEST_NAME.search(path)
    }
    for language in dict.fromkeys(sources.values()):
        found |= dict.fromkeys(language.find_test_files(tree), language) if language.find_test_files else {}
    return found


@cache_per_tree
def find_files_with_tests(tree: Tree) -> Mapping[str, LanguageConventions]:
    """Every file that holds a test, in any language. That includes source files with inline tests."""
    named = find_test_named_files(tree)
    return {
        path: language
        for path, language in _sources(tree).items()
        if (path in named and _holds_tests(tree, path, language)) or find_inline_tests(tree, path)
    }


def has_test_name(path: str) -> bool:
    """Whether the file's own name, whatever its folder, says that it is a test."""
    return bool(re.search(_TEST_STEM, path))


def _holds_tests(tree: Tree, path: str, language: LanguageConventions) -> bool:
    text = tree.text(path)
    declared = re.search(language.test_declaration, text, re.M)
    if language is JAVASCRIPT:  # `node --test` also runs a file of bare assertions
        return bool(declared) or ".test." in path or (has_test_name(path) and "assert" in text)
    if language is SHELL and not path.endswith(".bats"):
        is_wrapper = any(mentions_command(other.test_commands, text) for other in ALL_CONVENTIONS)
        return bool(declared) and has_test_name(path) and not is_wrapper
    if language is C_FAMILY and declared and "main" in declared[0]:  # a program among the tests may be their input
        return has_test_name(path)
    return bool(declared)


@cache_per_tree
def _sources(tree: Tree) -> Mapping[str, LanguageConventions]:
    return {path: language for path in tree if (language := conventions_for(path))}


@cache_per_tree
def _manifest_folders(tree: Tree, language: LanguageConventions) -> frozenset[str]:
    shape = re.compile(language.manifests)
    folders = {folder for folder, _, name in (path.rpartition("/") for path in tree) if shape.fullmatch(name)}
    # pytest's settings or a requirements.txt among the tests do not make those a project of their own.
    return frozenset(each for each in folders if language is not PYTHON or not _ONLY_FOR_TESTS.search(f"{each}/"))
