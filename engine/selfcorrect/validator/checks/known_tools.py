"""A table of common tools: where they keep their settings, and which of them only read code."""

import re

from selfcorrect.execution.shell import SHELL_UTILITIES, split_commands

_NODE = ("package.json:scripts",)
_CMAKE = ("CMakeLists.txt", "*.cmake", "CMake*Presets.json")
_GRADLE = ("*.gradle", "*.gradle.kts", "gradle.properties", "gradlew")

# Names of files in any folder; `file:key` is one table or section of a file that others share.
_STATIC_TOOLS: dict[str, tuple[str, ...]] = {
    "ruff": ("ruff.toml", ".ruff.toml", ".ignore", "pyproject.toml:tool.ruff"),
    "flake8": (".flake8", "setup.cfg:flake8", "tox.ini:flake8"),
    "pylint": ("pylintrc", ".pylintrc", "pylintrc.toml", "pyproject.toml:tool.pylint", "setup.cfg:pylint"),
    "black": ("pyproject.toml:tool.black",),
    "isort": (".isort.cfg", "pyproject.toml:tool.isort", "setup.cfg:isort"),
    "mypy": ("mypy.ini", ".mypy.ini", "pyproject.toml:tool.mypy", "setup.cfg:mypy"),
    "pyright": ("pyrightconfig.json", "pyproject.toml:tool.pyright"),
    "eslint": ("eslint.config.*", ".eslintrc*", ".eslintignore", "package.json:eslintConfig"),
    "prettier": (".prettierrc*", "prettier.config.*", ".prettierignore", "package.json:prettier"),
    "biome": ("biome.json", "biome.jsonc"),
    "tsc": ("tsconfig*.json",),
    "clippy": ("clippy.toml", ".clippy.toml", "Cargo.toml:lints", "Cargo.toml:workspace.lints"),
    "golangci-lint": (".golangci.*",),
    "clang-tidy": (".clang-tidy",),
    "shellcheck": (".shellcheckrc",),
    "rubocop": (".rubocop*.yml",),
}
TOOL_SETTINGS_FILES: dict[str, tuple[str, ...]] = {
    **_STATIC_TOOLS,
    "make": ("[Mm]akefile", "GNUmakefile", "*.mk"),
    "cmake": _CMAKE,
    "ctest": _CMAKE,
    "meson": ("meson.build",),
    "just": ("[Jj]ustfile",),
    "tox": ("tox.ini", "tox.toml", "pyproject.toml:tool.tox"),
    "nox": ("noxfile.py",),
    "npm": _NODE,
    "yarn": _NODE,
    "pnpm": _NODE,
    "cargo": ("nextest.toml", "Cargo.toml:test", "Cargo.toml:lib", "Cargo.toml:package.autotests"),
    "mvn": ("pom.xml",),
    "gradle": _GRADLE,
    "gradlew": _GRADLE,
    "rake": ("Rakefile",),
    "rspec": (".rspec",),
    "phpunit": ("phpunit.xml*",),
}
_WORD = re.compile(r"(?<![\w.-])[a-z][a-z0-9-]*(?![\w./])")


def find_tools(command: str) -> set[str]:
    """Return the known tools that a command mentions outside comments."""
    return TOOL_SETTINGS_FILES.keys() & set(_WORD.findall(re.sub(r"(?m)(?:^|\s)#.*", "", command)))


def is_static_command(command: str) -> bool:
    """Return whether a command only reads code, as a linter or a type checker does."""
    parts = [words for words in split_commands(command) if words[0] not in SHELL_UTILITIES]
    return bool(parts) and all(_STATIC_TOOLS.keys() & words[:3] or words[:2] == ["go", "vet"] for words in parts)
