"""The project's tests, run by pytest."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Evidence
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import Focus, Observation
from selfcorrect.validator.dependencies.python import django
from selfcorrect.validator.driving import driver_job, read_journal
from selfcorrect.validator.parsers.junit import ReportedCase
from selfcorrect.validator.parsers.tracebacks import parse_traceback
from selfcorrect.validator.reported import SuiteRun
from selfcorrect.validator.toolchains.python import layout, modules
from selfcorrect.validator.toolchains.python.variables import with_variables
from selfcorrect_sandboxes import Job

_NO_TESTS_COLLECTED = 5


@dataclass(frozen=True)
class Pytest:
    origin: Callable[[str], Evidence]

    def run(self, tree: Tree, bench: Bench, focus: Focus) -> Observation:
        tests, doctests = layout.test_files(tree), self._doctests(tree)
        if not tests and not doctests:
            return Observation()
        chosen = ["--doctest-modules", *(f"./{path}" for path in (*tests, *doctests))] if doctests else []
        orders = {"only": None if focus.only is None else sorted(focus.only), "trace": focus.trace}
        execution = bench.run(_job("suite", tree, bench, chosen, orders))
        journal = read_journal(execution)
        known = {_junit_name(test): test for test in (*journal.found, *journal.outcomes)}

        def identify(case: ReportedCase) -> str:
            name = ".".join(filter(None, (case.group, case.name)))
            return known.get(name, name)

        run = SuiteRun(
            execution, journal, tree, bench, identify, self.origin, parse_traceback, (0, _NO_TESTS_COLLECTED)
        )
        return with_variables(run.observe(), journal, tree)

    def batch(self, tree: Tree, bench: Bench, tests: Sequence[str], trials: Mapping[str, object]) -> Job | None:
        files = [path for path in dict.fromkeys(test.partition("::")[0] for test in tests) if path in tree]
        if "::" not in tests[0] or tests[0].partition("::")[0] not in files:
            return None
        chosen = [*(["--doctest-modules"] if self._doctests(tree) else []), *(f"./{path}" for path in files)]
        return _job("suite_trials", tree, bench, chosen, {"trials": trials})

    def _doctests(self, tree: Tree) -> list[str]:
        """Examples in docstrings are often mere illustration. They count where the user has written no other test."""
        has_own = any(self.origin(path) == "user-tests" for path in layout.test_files(tree))
        return [] if has_own else [path for path in layout.doctest_files(tree) if self.origin(path) == "user-tests"]


def _job(driver: str, tree: Tree, bench: Bench, chosen: Sequence[str], orders: Mapping[str, object]) -> Job:
    arguments = ["-o", f"python_files={shlex.join(layout.file_patterns(tree))}", *chosen]
    # Plugins that happen to be installed beside pytest are not the project's.
    env = {} if bench.environment.install else {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    if (module := django.settings_module(tree)) and not layout.pytest_option(tree, django.VARIABLE):
        env[django.VARIABLE] = module
    return driver_job(driver, tree, {"roots": modules.ROOTS, "arguments": arguments, **orders}, env)


def _junit_name(node_id: str) -> str:
    """JUnit has no place for pytest's own ids, which are the ones that people know."""
    address, bracket, parameters = node_id.partition("[")
    path, *names = address.split("::")
    return ".".join([path.replace("/", ".").removesuffix(".py"), *filter(None, names)]) + bracket + parameters
