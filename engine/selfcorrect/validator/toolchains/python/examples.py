"""The `>>>` examples of a prompt, as a check."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from selfcorrect.core.errors import UsageError
from selfcorrect.core.tree import Tree
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import Focus, Observation
from selfcorrect.validator.drivers.claims import claim_in
from selfcorrect.validator.driving import driver_job, read_journal
from selfcorrect.validator.parsers.prompt import Example, named_files, parse_examples
from selfcorrect.validator.parsers.tracebacks import parse_traceback
from selfcorrect.validator.reported import SuiteRun
from selfcorrect.validator.toolchains.python import layout, modules
from selfcorrect.validator.toolchains.python.syntax import parse
from selfcorrect.validator.toolchains.python.variables import with_variables
from selfcorrect_sandboxes import Job


@dataclass(frozen=True)
class Examples:
    examples: tuple[Example, ...]
    named: tuple[str, ...]

    def run(self, tree: Tree, bench: Bench, focus: Focus) -> Observation:
        execution = bench.run(driver_job("sessions", tree, {**self._orders(tree), "trace": focus.trace}))
        run = SuiteRun(
            execution,
            read_journal(execution),
            tree,
            bench,
            lambda case: case.name,
            lambda _: "prompt-examples",
            parse_traceback,
        )
        return with_variables(run.observe(), run.journal, tree)

    def batch(self, tree: Tree, bench: Bench, tests: Sequence[str], trials: Mapping[str, object]) -> Job | None:
        if tests[0] not in (example.id for example in self.examples):
            return None
        return driver_job("session_trials", tree, {**self._orders(tree), "trials": trials})

    def _orders(self, tree: Tree) -> dict[str, object]:
        free = modules.free_names("\n".join(example.source for example in self.examples))
        imports = "\n".join(self._imports(tree, free))
        listed = [
            {"id": example.id, "source": example.source, "want": example.want, "imports": imports}
            for example in self.examples
        ]
        return {"roots": modules.ROOTS, "examples": listed}

    def _imports(self, tree: Tree, names: set[str]) -> list[str]:
        """People leave the imports out of examples. Take each name from the module that defines it."""
        frozen = layout.frozen(tree)
        lines = []
        for name in sorted(names):
            homes = (path for path in modules.defining(tree, name) if path not in frozen)
            home = min(homes, key=lambda path: (not path.endswith(self.named), path.count("/")), default=None)
            if home:
                lines.append(f"from {modules.module_name(home)} import {name}")
            elif modules.is_local(tree, name) or name in modules.STANDARD:
                lines.append(f"import {name}")
        return lines


def find_examples(goal: str) -> Examples | None:
    examples = parse_examples(goal)
    for example in examples:
        if example.looks_like_code and parse(example.source) is None:
            raise UsageError(
                f"The example on line {example.line} of the prompt is not valid Python. Correct that line."
            )
    valid = tuple(example for example in examples if parse(example.source))
    return Examples(valid, tuple(named_files(goal))) if any(map(_makes_a_claim, valid)) else None


def _makes_a_claim(example: Example) -> bool:
    is_prose = not re.search(r"==|\(", example.source)  # `>>> this is important` is a comparison too
    return bool(example.want or re.match(r"assert\b", example.source) or (claim_in(example.source) and not is_prose))
