"""The `>>>` examples of a prompt, as a check."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from selfcorrect.core.errors import UsageError
from selfcorrect.core.tree import Tree
from selfcorrect.execution.check import CheckOptions, CheckResult
from selfcorrect.execution.driver_client import build_driver_job, read_driver_progress
from selfcorrect.execution.drivers.example_assertions import parse_implicit_assertion
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.test_results import SuiteOutput
from selfcorrect.languages.python import modules, test_discovery
from selfcorrect.languages.python.syntax import parse
from selfcorrect.languages.python.test_runner import attach_variables
from selfcorrect.parsers.prompt import PromptExample, find_file_names, parse_examples
from selfcorrect.parsers.tracebacks import parse_traceback
from selfcorrect_sandboxes import Job


@dataclass(frozen=True)
class PythonExamplesCheck:
    examples: tuple[PromptExample, ...]
    named_files: tuple[str, ...]

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        execution = sandboxes.run(
            build_driver_job("run_examples", tree, {**self._orders(tree), "trace": check_options.trace})
        )
        run = SuiteOutput(
            execution,
            read_driver_progress(execution),
            tree,
            sandboxes,
            lambda case: case.name,
            lambda _: "prompt-examples",
            parse_traceback,
        )
        return attach_variables(run.to_result(), run.progress, tree)

    def batch(
        self, tree: Tree, sandboxes: SandboxManager, tests: Sequence[str], trials: Mapping[str, object]
    ) -> Job | None:
        if tests[0] not in (example.id for example in self.examples):
            return None
        return build_driver_job("example_mutants", tree, {**self._orders(tree), "trials": trials})

    def _orders(self, tree: Tree) -> dict[str, object]:
        free = modules.free_names("\n".join(example.source for example in self.examples))
        imports = "\n".join(self._imports(tree, free))
        listed = [
            {"id": example.id, "source": example.source, "want": example.want, "imports": imports}
            for example in self.examples
        ]
        return {"roots": modules.IMPORT_ROOTS, "examples": listed}

    def _imports(self, tree: Tree, names: set[str]) -> list[str]:
        """People leave the imports out of examples. Take each name from the module that defines it."""
        frozen = test_discovery.frozen_files(tree)
        lines = []
        for name in sorted(names):
            homes = (path for path in modules.find_defining_modules(tree, name) if path not in frozen)
            home = min(homes, key=lambda path: (not path.endswith(self.named_files), path.count("/")), default=None)
            if home:
                lines.append(f"from {modules.module_name(home)} import {name}")
            elif modules.is_local(tree, name) or name in modules.STDLIB_MODULES:
                lines.append(f"import {name}")
        return lines


def build_examples_check(goal: str) -> PythonExamplesCheck | None:
    examples = parse_examples(goal)
    for example in examples:
        if example.looks_like_code and parse(example.source) is None:
            raise UsageError(
                f"The example on line {example.line} of the prompt is not valid Python. Correct that line."
            )
    valid = tuple(example for example in examples if parse(example.source))
    return PythonExamplesCheck(valid, tuple(find_file_names(goal))) if any(map(_makes_a_claim, valid)) else None


def _makes_a_claim(example: PromptExample) -> bool:
    is_prose = not re.search(r"==|\(", example.source)  # `>>> this is important` is a comparison too
    return bool(
        example.want
        or re.match(r"assert\b", example.source)
        or (parse_implicit_assertion(example.source) and not is_prose)
    )
