"""How to recognise the source files, tests and test runners of any language, including those with no toolchain."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from selfcorrect.core.tree import Tree, parents, per_tree
from selfcorrect.validator.inline_tests import inline_tests
from selfcorrect.validator.toolchains.javascript import layout as javascript
from selfcorrect.validator.toolchains.python import layout as python

_TEST_FOLDER = r"(?:^|/)(?:[Tt]ests?|specs?|__tests__|t|[\w.]+\.\w*Tests?)/"
_TEST_STEM = r"(?:^|/)(?:test[-_][^/]*|[^/]*(?:[-._](?:unit)?(?:test|spec)s?|[a-z\d](?:Tests?|Spec|IT))|tests?)\.\w+$"
_TEST_NAME = re.compile(f"{_TEST_FOLDER}|{_TEST_STEM}")
_ONLY_FOR_TESTS = re.compile(r"(?:^|/)(?:tests?|testing|__tests__)/")


@dataclass(frozen=True)
class Language:
    """The patterns are regular expressions."""

    name: str
    suffixes: tuple[str, ...]
    declares: str
    """Source text that declares a test."""
    runners: str
    """Commands that run its tests."""
    builders: str
    """Other commands that compile, run or statically check it."""
    manifests: str = r"(?!)"
    """Names of files that mark the root of a sub-project."""
    recursive: str = "."
    """Commands that also find the tests of sub-projects below the current folder."""
    named_like_tests: Callable[[Tree], Iterable[str]] | None = None
    """Finds its test files by name, where the usual conventions are not enough."""


def _script(word: str) -> str:
    return rf"(?:npm|yarn|pnpm|bun|turbo|nx|lerna)\b[^\n;&|]*\b(?:{word})"


_JVM = r"mvnw?|gradlew?|sbt|ant|mill"
PYTHON = Language(
    "Python",
    (".py",),
    r"^\s*(?:async )?def test|^class \w+\([\w., ]*TestCase",
    r"pytest|py\.test|unittest|nose2|nosetests|tox|nox|trial|stestr|(?:manage\.py|setup\.py|django-admin|hatch) test",
    r"python[\d.]*|mypy|pyright|pylint|ruff|flake8|uvicorn|gunicorn|flask",
    r"pyproject\.toml|setup\.(?:py|cfg)|pytest\.(?:ini|toml)|tox\.ini|requirements\.txt|Pipfile|manage\.py",
    r"pytest",
    python.test_files,
)
JAVASCRIPT = Language(
    "JavaScript",
    (*javascript.SUFFIXES, ".vue", ".svelte"),
    r"""(?<![\w.$])(?:describe|suite|test|it|Deno\.test|QUnit\.test)(?:\.\w+)*\(\s*["'`\[]""",
    r"jest|vitest|mocha|ava|jasmine|tap|tape|uvu|borp|karma|cypress|(?:playwright|deno|ng|react-scripts) test"
    rf"|(?:node|tsx)\b[^\n;&|]* --test|{_script('test|t')}",
    rf"node|tsx|ts-node|deno|bun|tsc|vue-tsc|eslint|biome|vite|webpack|esbuild|rollup|{_script('build|start|lint')}",
    r"package\.json|deno\.jsonc?",
    r"jest|vitest|--test|(?:deno|bun) test",
    javascript.test_files,
)
NATIVE = Language(
    "C or C++",
    (".c", ".h", ".cpp", ".cc", ".cxx", ".hpp", ".hh", ".cu", ".pyx", ".pxd"),
    r"^\s*(?:TEST\w*|SCENARIO|BOOST_\w+_CASE|START_TEST|RUN_TEST)\s*\(|\bmain\s*\(",
    r"ctest|meson test|ninja test",
    r"gcc|g\+\+|cc|c\+\+|clang|clang\+\+|\$\(C(?:C|XX)\)|ninja|cmake|meson|"
    r"nvcc|cython|cythonize|build_ext|node-gyp|pip install[^\n;&|]* \.|setup\.py (?:build|develop|install)",
)
SHELL = Language(
    "shell",
    (".sh", ".bash", ".bats"),
    r"^\s*@test |^\s*(?:function )?test\w*\s*\(\)|\bassert|\bexit 1\b|^\s*(?:diff|cmp|test|\[\[?|grep -q) ",
    r"bats|shunit2|shellspec|(?:ba)?sh \S*[$*]\S*",
    r"shellcheck",
)
LANGUAGES = (
    PYTHON,
    JAVASCRIPT,
    NATIVE,
    SHELL,
    Language(
        "Go",
        (".go",),
        r"^func (?:Test|Fuzz|Example)\w*\(",
        r"go test|gotestsum|ginkgo",
        r"go (?:build|run|vet|install)|golangci-lint",
        r"go\.mod",
        r"(?!)",
        lambda tree: (path for path in tree if path.endswith("_test.go")),
    ),
    Language(
        "Rust",
        (".rs",),
        r"#\[(?:\w+::)*(?:test|rstest|test_case)\b",
        r"cargo(?: \+\S+)? (?:test|t|nextest|llvm-cov|tarpaulin)|rustc\b[^\n;&|]* --test",
        r"cargo|rustc|maturin",
        r"Cargo\.toml",
        r"cargo",
    ),
    Language(
        "Java, Kotlin or Scala",
        (".java", ".kt", ".scala", ".groovy"),
        r"@(?:\w+\.)*\w*Test\b|\bextends \w*(?:TestCase|Suite|Spec|Specification)\b|: *\w+Spec\(",
        rf"{_JVM}|junit[\w.-]*",
        r"javac?|kotlinc?|scalac?",
    ),
    Language("C#", (".cs", ".fs"), r"\[<?(?:Fact|Theory|Test|TestCase|TestMethod)\b", r"dotnet test", r"dotnet"),
    Language(
        "Ruby",
        (".rb",),
        r"""^\s*(?:def test_|(?:RSpec\.)?describe\b|(?:it|test) ["'])""",
        r"rspec|rake|rails test|minitest|ruby",
        r"rubocop|rails",
    ),
    Language("PHP", (".php",), r"function test|@test\b|#\[Test\]|^(?:it|test)\(", r"phpunit|pest|composer", r"php"),
    Language("Swift", (".swift",), r"func test|@Test\b", r"swift test|xcodebuild", r"swiftc?"),
    Language("Dart", (".dart",), r"\btest(?:Widgets)?\(", r"(?:dart|flutter) test", r"dart|flutter"),
    Language("Elixir", (".ex", ".exs"), r'^\s*test "', r"mix test", r"mix|elixir"),
    Language("Zig", (".zig",), r'^test ["{\w]', r"zig (?:build )?test", r"zig"),
    Language("Haskell", (".hs",), r"\b(?:hspec|defaultMain|describe)\b", r"(?:cabal|stack) test", r"cabal|stack|ghc"),
    Language("Lua", (".lua",), r"^\s*(?:describe|it)\(|\bluaunit\b", r"busted|lua[\w.]*", r"luacheck"),
    Language("Perl", (".pl", ".pm", ".t"), r"^use Test2?::", r"prove|perl", r"perlcritic"),
    Language("R", (".R",), r"\btest_that\(", r"Rscript|R CMD", r"R"),
    Language("Julia", (".jl",), r"@test", r"julia", r"julia"),
    Language("Fortran", (".f90", ".f95", ".f03"), r"^\s*program test", r"ctest|fpm test", r"gfortran|cmake|fpm"),
)
_BY_SUFFIX = {suffix: language for language in LANGUAGES for suffix in language.suffixes}


def language_of(path: str) -> Language | None:
    return None if path.endswith((".min.js", ".d.ts")) else _BY_SUFFIX.get(posixpath.splitext(path)[1])


def mentions(pattern: str, text: str) -> bool:
    """Whether `text` has a match that is a whole word of a command."""
    return bool(re.search(rf"(?<![\w.-])(?:{pattern})(?![\w/-]|\.\w)", text))


def sub_project(tree: Tree, path: str, language: Language) -> str:
    """The nearest folder above `path` that has a manifest of its language. Empty for the project's root."""
    roots = _manifest_folders(tree, language)
    return next((folder for folder in reversed(parents(path)) if folder in roots), "")


@per_tree
def named_like_tests(tree: Tree) -> Mapping[str, Language]:
    """The files that the conventions of their language would take for tests or test helpers."""
    sources = _sources(tree)
    found = {
        path: language
        for path, language in sources.items()
        if not language.named_like_tests and _TEST_NAME.search(path)
    }
    for language in dict.fromkeys(sources.values()):
        found |= dict.fromkeys(language.named_like_tests(tree), language) if language.named_like_tests else {}
    return found


@per_tree
def files_with_tests(tree: Tree) -> Mapping[str, Language]:
    """Every file that holds a test, in any language. That includes source files with inline tests."""
    named = named_like_tests(tree)
    return {
        path: language
        for path, language in _sources(tree).items()
        if (path in named and _holds_tests(tree, path, language)) or inline_tests(tree, path)
    }


def is_named_as_test(path: str) -> bool:
    """Whether the file's own name, whatever its folder, says that it is a test."""
    return bool(re.search(_TEST_STEM, path))


def _holds_tests(tree: Tree, path: str, language: Language) -> bool:
    text = tree.text(path)
    declared = re.search(language.declares, text, re.M)
    if language is JAVASCRIPT:  # `node --test` also runs a file of bare assertions
        return bool(declared) or ".test." in path or (is_named_as_test(path) and "assert" in text)
    if language is SHELL and not path.endswith(".bats"):
        is_wrapper = any(mentions(other.runners, text) for other in LANGUAGES)
        return bool(declared) and is_named_as_test(path) and not is_wrapper
    if language is NATIVE and declared and "main" in declared[0]:  # a program among the tests may be their input
        return is_named_as_test(path)
    return bool(declared)


@per_tree
def _sources(tree: Tree) -> Mapping[str, Language]:
    return {path: language for path in tree if (language := language_of(path))}


@per_tree
def _manifest_folders(tree: Tree, language: Language) -> frozenset[str]:
    shape = re.compile(language.manifests)
    folders = {folder for folder, _, name in (path.rpartition("/") for path in tree) if shape.fullmatch(name)}
    # pytest's settings or a requirements.txt among the tests do not make those a project of their own.
    return frozenset(each for each in folders if language is not PYTHON or not _ONLY_FOR_TESTS.search(f"{each}/"))
