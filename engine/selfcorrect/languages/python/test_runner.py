"""The project's tests, run by pytest.

Which of the values that a driver saw at an exception go with its finding.
"""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Evidence, Finding, Variable
from selfcorrect.execution.check import CheckOptions, CheckResult, source_line
from selfcorrect.execution.driver_client import DriverProgress, build_driver_job, read_driver_progress
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.test_results import SuiteOutput
from selfcorrect.languages.python import modules, test_discovery
from selfcorrect.languages.python.dependencies import django
from selfcorrect.parsers.junit import ReportedCase
from selfcorrect.parsers.tracebacks import parse_traceback
from selfcorrect_sandboxes import Job

_MAX_VARIABLES = 5
_MAX_VARIABLES_LENGTH = 200  # all of them together
_VARIABLE_NAME = re.compile(r"(?<![\w.])(?:self\.)?\w+")
# An address or a temporary path differs from run to run, and so would every prompt that held it.
_NONDETERMINISTIC_VALUE = re.compile(r"0x[0-9a-f]{6}|/(?:tmp|work|home)\b")


def attach_variables(seen: CheckResult, journal: DriverProgress, tree: Tree) -> CheckResult:
    def completed(finding: Finding) -> Finding:
        raised = journal.raised.get(finding.test or "")
        if not raised or (raised.file, raised.line) != (finding.file, finding.line):
            return finding
        if raised.file in test_discovery.frozen_files(tree):
            return finding  # a test's values are in its source
        return replace(finding, variables=_select_variables(raised.values, source_line(tree, raised.file, raised.line)))

    return replace(seen, findings=tuple(map(completed, seen.findings)))


def _select_variables(values: dict[str, str], source: str) -> tuple[Variable, ...]:
    """Those that the failing line names, and then the others, parameters first."""
    chosen, room = list[Variable](), _MAX_VARIABLES_LENGTH
    for name in dict.fromkeys([*_VARIABLE_NAME.findall(source), *filter(str.isidentifier, values)]):
        value = values.get(name)
        if isinstance(value, str) and len(name + value) <= room and not _NONDETERMINISTIC_VALUE.search(value):
            chosen.append(Variable(name, value))
            room -= len(name + value)
    return tuple(chosen[:_MAX_VARIABLES])


_NO_TESTS_COLLECTED = 5


@dataclass(frozen=True)
class PytestCheck:
    origin: Callable[[str], Evidence]

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        tests, doctests = test_discovery.find_test_files(tree), self._doctests(tree)
        if not tests and not doctests:
            return CheckResult()
        chosen = ["--doctest-modules", *(f"./{path}" for path in (*tests, *doctests))] if doctests else []
        orders = {
            "only": None if check_options.only is None else sorted(check_options.only),
            "trace": check_options.trace,
        }
        execution = sandboxes.run(_job("run_pytest", tree, sandboxes, chosen, orders))
        journal = read_driver_progress(execution)
        known = {_junit_name(test): test for test in (*journal.collected, *journal.outcomes)}

        def identify(case: ReportedCase) -> str:
            name = ".".join(filter(None, (case.classname, case.name)))
            return known.get(name, name)

        run = SuiteOutput(
            execution, journal, tree, sandboxes, identify, self.origin, parse_traceback, (0, _NO_TESTS_COLLECTED)
        )
        return attach_variables(run.to_result(), journal, tree)

    def batch(
        self, tree: Tree, sandboxes: SandboxManager, tests: Sequence[str], trials: Mapping[str, object]
    ) -> Job | None:
        files = [path for path in dict.fromkeys(test.partition("::")[0] for test in tests) if path in tree]
        if "::" not in tests[0] or tests[0].partition("::")[0] not in files:
            return None
        chosen = [*(["--doctest-modules"] if self._doctests(tree) else []), *(f"./{path}" for path in files)]
        return _job("pytest_mutants", tree, sandboxes, chosen, {"trials": trials})

    def _doctests(self, tree: Tree) -> list[str]:
        """Examples in docstrings are often mere illustration. They count where the user has written no other test."""
        has_own = any(self.origin(path) == "user-tests" for path in test_discovery.find_test_files(tree))
        return (
            []
            if has_own
            else [path for path in test_discovery.find_doctest_files(tree) if self.origin(path) == "user-tests"]
        )


def _job(
    driver: str, tree: Tree, sandboxes: SandboxManager, chosen: Sequence[str], orders: Mapping[str, object]
) -> Job:
    arguments = ["-o", f"python_files={shlex.join(test_discovery.find_test_patterns(tree))}", *chosen]
    # Plugins that happen to be installed beside pytest are not the project's.
    env = {} if sandboxes.environment.install else {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    if (module := django.find_django_settings(tree)) and not test_discovery.read_pytest_option(
        tree, django.DJANGO_SETTINGS_VARIABLE
    ):
        env[django.DJANGO_SETTINGS_VARIABLE] = module
    return build_driver_job(driver, tree, {"roots": modules.IMPORT_ROOTS, "arguments": arguments, **orders}, env)


def _junit_name(node_id: str) -> str:
    """JUnit has no place for pytest's own ids, which are the ones that people know."""
    address, bracket, parameters = node_id.partition("[")
    path, *names = address.split("::")
    return ".".join([path.replace("/", ".").removesuffix(".py"), *filter(None, names)]) + bracket + parameters
