"""The project's tests, run by Jest, Vitest or `node --test`."""

from dataclasses import dataclass

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import Focus, Observation
from selfcorrect.validator.toolchains.base import Origin
from selfcorrect.validator.toolchains.javascript.launching import suite_job
from selfcorrect.validator.toolchains.javascript.layout import holding_tests
from selfcorrect.validator.toolchains.javascript.observing import SuiteRun
from selfcorrect.validator.toolchains.javascript.plan import plan


@dataclass(frozen=True)
class Suite:
    origin: Origin

    def run(self, tree: Tree, bench: Bench, focus: Focus) -> Observation:
        if not holding_tests(tree):
            return Observation()
        steps = plan(tree)
        if not any(step.runner for step in steps):
            script = " && ".join(map(str, steps))
            message = f"`{script}` is not Jest, Vitest or node --test: set test_command and junit_path to run it"
            return Observation(findings=(Finding("no-tests", message),))
        return SuiteRun(steps, bench.run(suite_job(steps, tree, focus)), tree, bench, self.origin).observe()
