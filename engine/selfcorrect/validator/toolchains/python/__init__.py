"""Python, with pytest as its test runner."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import count
from pathlib import PurePosixPath

from selfcorrect.core.settings import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.validator.check import Check
from selfcorrect.validator.dependencies import Provisions, Request, provide
from selfcorrect.validator.parsers.tracebacks import parse_traceback
from selfcorrect.validator.toolchains.base import Origin, Toolchain
from selfcorrect.validator.toolchains.python import (
    assertions,
    defined,
    edits,
    evasions,
    layout,
    modules,
    packages,
    tidying,
    vetting,
    wanted,
)
from selfcorrect.validator.toolchains.python.examples import find_examples
from selfcorrect.validator.toolchains.python.outline import outline
from selfcorrect.validator.toolchains.python.running import CleanRun, Soundness
from selfcorrect.validator.toolchains.python.suite import Pytest


class Python(Toolchain):
    name = "Python"
    suffixes = (".py",)
    fences = ("python",)
    default_file = "main.py"
    comment = "#"
    has_outline = True

    outline = staticmethod(outline)
    imports = staticmethod(modules.imported_files)
    import_name = staticmethod(modules.module_name)
    wanted_files = staticmethod(wanted.wanted_files)
    test_files = staticmethod(layout.test_files)
    defined_tests = staticmethod(defined.defined_tests)
    frozen = staticmethod(layout.frozen)
    evasions = staticmethod(evasions.evasions)
    examples = staticmethod(find_examples)
    refine = staticmethod(packages.refine)
    missing = staticmethod(wanted.missing)
    forgotten_imports = staticmethod(wanted.forgotten_imports)
    small_edits = staticmethod(edits.small_edits)
    tidy = staticmethod(tidying.tidy)
    failed_assertion = staticmethod(assertions.failed_assertion)

    def test_framework(self, tree: Tree) -> str:
        return "pytest"

    def provide(self, tree: Tree, request: Request) -> Provisions:
        return provide(tree, request, "python")

    def suite(self, origin: Origin) -> Check:
        return Pytest(origin)

    def soundness(self, base: Tree) -> Check:
        return Soundness(base)

    def clean_run(self, base: Tree, subjects: Sequence[str], settings: Settings) -> Check:
        return CleanRun(base, tuple(subjects), settings.stdin)

    def run_command(self, path: str) -> tuple[str, ...]:
        return modules.run_command(path)

    def parse_failure(self, text: str, tree: Tree) -> Finding | None:
        return parse_traceback(text, tree)

    def vet_tests(self, code: str, path: str, tree: Tree, subjects: Collection[str]) -> str | None:
        return vetting.vet_tests(code, tree, subjects)

    def new_test_file(self, tree: Tree, subjects: Sequence[str]) -> str:
        places = Counter(str(PurePosixPath(path).parent) for path in layout.test_files(tree))
        default = next(iter(layout.pytest_option(tree, "testpaths")), "tests" if "tests" in tree.folders else ".")
        folder = max(places, key=places.__getitem__, default=default)
        source = next((path for path in subjects if self.is_source(path)), self.default_file)
        stem = modules.module_name(source).rpartition(".")[2].replace("-", "_")
        pattern = next((each for each in layout.file_patterns(tree) if each.count("*") == 1), "test_*.py")
        # pytest cannot hold two test modules of one name, wherever they lie.
        taken = {PurePosixPath(path).name for path in tree}
        names = (pattern.replace("*", stem if number == 1 else f"{stem}_{number}") for number in count(1))
        return str(PurePosixPath(folder, next(name for name in names if name not in taken)))


TOOLCHAINS = (Python(),)
