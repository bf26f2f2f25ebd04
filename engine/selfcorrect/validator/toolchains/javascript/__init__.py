"""JavaScript and TypeScript, with Jest, Vitest or `node --test` as their test runner."""

import re
from collections.abc import Sequence

from selfcorrect.core.settings import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.validator.check import Check
from selfcorrect.validator.dependencies import Provisions, Request, provide
from selfcorrect.validator.parsers.prompt import named_files
from selfcorrect.validator.toolchains.base import Origin, Toolchain
from selfcorrect.validator.toolchains.javascript import (
    assertions,
    defined,
    edits,
    evasions,
    failures,
    freezing,
    layout,
    modules,
    outline,
    plan,
    running,
    style,
    tidying,
    vetting,
)
from selfcorrect.validator.toolchains.javascript.examples import find_examples
from selfcorrect.validator.toolchains.javascript.suite import Suite

_FRAMEWORKS = {"jest": "Jest", "vitest": "Vitest", "node": "node:test and node:assert", None: None}
_SPOKEN_OF = re.compile(r"\b(?:(?i:javascript|typescript|node\.?js)|Jest|Vitest)\b")
_OTHER_LANGUAGE = re.compile(r"\b(?:Python|Flask|Django|FastAPI)\b")


class JavaScript(Toolchain):
    name = "JavaScript"
    suffixes = layout.SUFFIXES
    fences: tuple[str, ...] = ("javascript", "typescript", "jsx", "tsx", "cjs", "node")
    default_file = "main.js"
    has_outline = True

    is_source = staticmethod(layout.is_source)
    outline = staticmethod(outline.outline)
    imports = staticmethod(modules.imported_files)
    import_name = staticmethod(modules.import_name)
    wanted_files = staticmethod(modules.wanted_files)
    test_files = staticmethod(layout.test_files)
    defined_tests = staticmethod(defined.defined_tests)
    frozen = staticmethod(freezing.frozen)
    evasions = staticmethod(evasions.evasions)
    examples = staticmethod(find_examples)
    run_command = staticmethod(running.run_command)
    parse_failure = staticmethod(failures.parse_failure)
    refine = staticmethod(modules.refine)
    missing = staticmethod(modules.missing)
    small_edits = staticmethod(edits.small_edits)
    tidy = staticmethod(tidying.tidy)
    failed_assertion = staticmethod(assertions.failed_assertion)
    vet_tests = staticmethod(vetting.vet_tests)

    def claim(self, tree: Tree, goal: str) -> tuple[int, ...]:
        """Both dialects read all the same files, so only the one that suits the project makes a claim."""
        named, tests, sources, _ = super().claim(tree, goal)
        if _is_typed(tree, goal) != isinstance(self, TypeScript):
            return 0, 0, 0, False
        if _OTHER_LANGUAGE.search(goal):  # whose pages may well have scripts
            return 0, tests, sources, False
        return named, tests, sources, bool(_SPOKEN_OF.search(goal))

    def test_framework(self, tree: Tree) -> str | None:
        return _FRAMEWORKS[plan.runner_of(tree)]

    def provide(self, tree: Tree, request: Request) -> Provisions:
        return provide(tree, request, "node")

    def suite(self, origin: Origin) -> Check:
        return Suite(origin)

    def soundness(self, base: Tree) -> Check:
        return running.Soundness(base)

    def clean_run(self, base: Tree, subjects: Sequence[str], settings: Settings) -> Check:
        return running.CleanRun(base, tuple(subjects), settings.stdin)

    def new_test_file(self, tree: Tree, subjects: Sequence[str]) -> str | None:
        return style.new_test_file(tree, subjects, self.default_file) if plan.runner_of(tree) else None


class TypeScript(JavaScript):
    name = "TypeScript"
    fences = ("typescript", "javascript", "jsx", "tsx", "cjs", "node")
    default_file = "main.ts"


def _is_typed(tree: Tree, goal: str) -> bool:
    files = list(filter(layout.is_source, named_files(goal))) or list(filter(layout.is_source, tree))
    return 2 * sum(map(layout.is_typescript, files)) >= len(files) if files else "typescript" in goal.lower()


TOOLCHAINS = (JavaScript(), TypeScript())
