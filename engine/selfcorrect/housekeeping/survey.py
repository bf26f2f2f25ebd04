"""What a project's files say about how it is checked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from selfcorrect.core.settings import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.validator.checks import frozen_by
from selfcorrect.validator.toolchains import detect


@dataclass(frozen=True)
class Recipe:
    """How tests are usually run where there is no built-in way."""

    test_command: str
    image: str | None = None
    junit_path: str | None = None


@dataclass(frozen=True)
class Survey:
    language: str | None
    """None if there is no source file yet."""
    runner: str | None
    test_files: int
    recipe: Recipe | None
    linters: Mapping[str, str]
    """The command of each that the project has settings for."""
    type_checkers: Mapping[str, str]
    packages: tuple[str, ...]
    """What to install for these tools."""


_CMAKE = "cmake -B build && cmake --build build && ctest --test-dir build --output-junit {junit}"
_RECIPES = {
    "go.mod": Recipe("go test ./...", "golang:1"),
    "Cargo.toml": Recipe("cargo test --offline", "rust:1"),
    "pom.xml": Recipe("mvn --offline --quiet test", "maven:3", "target/surefire-reports"),
    "*.gradle*": Recipe("gradle --offline test", "gradle:jdk21", "build/test-results/test"),
    "CMakeLists.txt": Recipe(_CMAKE),
    "meson.build": Recipe("meson setup build && meson test -C build", junit_path="build/meson-logs/testlog.junit.xml"),
    "Package.swift": Recipe("swift test --parallel --xunit-output {junit}", "swift:6"),
    "phpunit.xml*": Recipe("phpunit --log-junit {junit}"),
    ".rspec": Recipe("rspec"),
    "Rakefile": Recipe("rake test", "ruby:3"),
    "*.sln": Recipe("dotnet test --no-restore"),
    "*.csproj": Recipe("dotnet test --no-restore"),
    "package.json": Recipe("npm test"),
    "[Mm]akefile": Recipe("make test", "gcc:14"),
}
_PACKAGED_LINTERS = {
    "ruff": "ruff check .",
    "flake8": "flake8",
    "pylint": "pylint --recursive=y .",
    "black": "black --check .",
    "isort": "isort --check-only .",
    "eslint": "eslint .",
    "biome": "biome check .",
    "prettier": "prettier --check .",
}
_OTHER_LINTERS = {"clippy": "cargo clippy --offline", "golangci-lint": "golangci-lint run", "rubocop": "rubocop"}
_TYPE_CHECKERS = {"mypy": "mypy .", "pyright": "pyright", "tsc": "tsc --noEmit"}
_PACKAGES = {"biome": "@biomejs/biome", "tsc": "typescript", "pyright": "pyright[nodejs]"}
_NODE_TOOLS = frozenset({"eslint", "biome", "prettier", "tsc"})


def survey(tree: Tree) -> Survey:
    chain = detect(tree, "".join(tree.text(path) for path in tree if path.lower() == "prompt.md"))
    top = tree.without(path for path in tree if "/" in path or path == ".ignore")  # many tools read that one
    runner = chain.test_framework(tree)
    is_node = chain.name in ("JavaScript", "TypeScript")

    def configured(tools: Mapping[str, str]) -> dict[str, str]:
        """Only one language's packages are installed, so another's tools could not run."""
        usable = (tool for tool in tools if tool in _OTHER_LINTERS or (tool in _NODE_TOOLS) == is_node)
        return {tool: tools[tool] for tool in usable if frozen_by(Settings(lint=tool), top)}

    linters, type_checkers = configured(_PACKAGED_LINTERS | _OTHER_LINTERS), configured(_TYPE_CHECKERS)
    packages = (_PACKAGES.get(tool, tool) for tool in (*linters, *type_checkers) if tool not in _OTHER_LINTERS)
    declared = set(re.findall(r'"([@\w/-]+)"\s*:\s*"', tree.text("package.json"))) if is_node else set()
    return Survey(
        chain.name if any(map(chain.is_source, tree)) else None,
        runner,
        len(chain.test_files(tree)),
        None if runner else next((recipe for glob, recipe in _RECIPES.items() if top.matching([glob])), None),
        linters,
        type_checkers,
        tuple(package for package in packages if package not in declared),
    )
