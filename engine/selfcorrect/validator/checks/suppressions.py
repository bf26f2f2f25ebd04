"""Detection of changes that silence a linter or a type checker, such as a new `# noqa`."""

import re
from collections.abc import Iterator

from selfcorrect.config.schema import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Violation
from selfcorrect.validator.checks.known_tools import is_static_command

_LINT = re.compile(
    r"# ?(?:(?:ruff|flake8): ?)?noqa\b|# ?(?:ruff|pylint): ?(?:disable|skip-file|ignore|file-ignore)"
    r"|# ?(?:fmt|isort): ?(?:off|skip)|eslint-disable|/\* ?eslint |(?:biome|prettier)-ignore|\bNOLINT"
    r"|#!?\[(?:allow|expect)\(|shellcheck disable|rubocop:disable|pragma \w+ diagnostic ignored",
    re.I,
)
_TYPES = re.compile(
    r"# ?(?:type|ty): ?ignore|# ?(?:mypy|pyright):|\bno_type_check\b|@ts-(?:ignore|nocheck|expect-error)"
)
_AS_MODULE = re.compile(r"python[\d.]* -m (\w+)")
_DOCUMENTS = (".md", ".rst", ".txt")


def find_new_suppressions(base: Tree, candidate: Tree, settings: Settings) -> list[Violation]:
    """Return a violation for each new suppression comment, stub file or module that defeats a static check."""
    static = [check.command for check in settings.checks if not check.is_example and is_static_command(check.command)]
    commands = [*filter(None, (settings.lint, settings.typecheck)), *static]
    patterns = [_LINT] if settings.lint or static else []
    patterns += [_TYPES] if settings.typecheck or static else []
    changed = [path for path in candidate.changes_from(base) if path in candidate and not path.endswith(_DOCUMENTS)]
    violations = [
        violation
        for path in changed
        for pattern in patterns
        for violation in _new_suppression_comments(base, candidate, path, pattern)
    ]
    modules = {module for command in commands for module in _AS_MODULE.findall(command)}
    for path in (path for path in changed if path not in base):
        if _TYPES in patterns and path.endswith(".pyi") and path.removesuffix("i") in candidate:
            violations.append(
                Violation("suppressed-check", f"{path} would be type-checked in place of the code.", path)
            )
        if (top := path.partition("/")[0].removesuffix(".py")) in modules:
            violations.append(Violation("shadowed-module", f"{path} would hide the real module `{top}`.", path))
    return violations


def _new_suppression_comments(base: Tree, candidate: Tree, path: str, pattern: re.Pattern[str]) -> Iterator[Violation]:
    before, after = ([text.lower() for text in pattern.findall(tree.text(path))] for tree in (base, candidate))
    for text in dict.fromkeys(after):
        if after.count(text) > before.count(text):
            reason = f"{path} has a new `{text.strip()}`, which silences a check. Fix what the check reports instead."
            yield Violation("suppressed-check", reason, path)
