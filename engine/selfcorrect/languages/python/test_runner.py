"""Runs the project's tests with pytest, and adds the local variables at an exception to its finding."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Evidence, Finding, Variable
from selfcorrect.execution.check import CheckOptions, CheckResult, source_line
from selfcorrect.execution.driver_client import DriverProgress, RaisedFrame, build_driver_job, read_driver_progress
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.test_results import SuiteOutput
from selfcorrect.languages.python import test_discovery
from selfcorrect.languages.python.dependencies import django
from selfcorrect.languages.python.layout import import_roots
from selfcorrect.parsers.junit import ReportedCase
from selfcorrect.parsers.tracebacks import parse_traceback
from selfcorrect_sandboxes import Job

_MAX_VARIABLES = 5
_MAX_VARIABLES_LENGTH = 200  # all of them together
_VARIABLE_NAME = re.compile(r"(?<![\w.])(?:self\.)?\w+")
# A memory address or a temporary path differs from run to run, and would make the prompts differ too.
_NONDETERMINISTIC_VALUE = re.compile(r"0x[0-9a-f]{6}|/(?:tmp|work|home)\b")
_MUTABLE_VALUE = re.compile(r"^(?:[\[{]|set\(|\(.*[\[{])")

_NO_TESTS_COLLECTED = 5  # pytest's exit code


@dataclass(frozen=True)
class PytestCheck:
    """Runs the project's tests with pytest in a sandbox."""

    origin: Callable[[str], Evidence]

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        tests, doctests = test_discovery.find_test_files(tree), self._doctests(tree)
        if not tests and not doctests:
            return CheckResult()
        selection = ["--doctest-modules", *(f"./{path}" for path in (*tests, *doctests))] if doctests else []
        driver_args = {
            "only": None if check_options.only is None else sorted(check_options.only),
            "trace": check_options.trace,
        }
        execution = sandboxes.run(_build_pytest_job("run_pytest", tree, sandboxes, selection, driver_args))
        progress = read_driver_progress(execution)
        ids_by_junit_name = {_junit_name(test): test for test in (*progress.collected, *progress.outcomes)}

        def identify(case: ReportedCase) -> str:
            name = ".".join(filter(None, (case.classname, case.name)))
            return ids_by_junit_name.get(name, name)

        output = SuiteOutput(
            execution,
            progress,
            tree,
            sandboxes,
            case_id=identify,
            origin=self.origin,
            parse_failure=parse_traceback,
            ok_exit_codes=(0, _NO_TESTS_COLLECTED),
        )
        return attach_variables(output.to_result(), progress, tree)

    def batch(
        self, tree: Tree, sandboxes: SandboxManager, tests: Sequence[str], mutants: Mapping[str, object]
    ) -> Job | None:
        """Return a job that runs the files of `tests` against many edits, or None if they are not pytest's tests."""
        files = [path for path in dict.fromkeys(test.partition("::")[0] for test in tests) if path in tree]
        if "::" not in tests[0] or tests[0].partition("::")[0] not in files:
            return None
        selection = [*(["--doctest-modules"] if self._doctests(tree) else []), *(f"./{path}" for path in files)]
        return _build_pytest_job("pytest_mutants", tree, sandboxes, selection, {"mutants": mutants})

    def _doctests(self, tree: Tree) -> list[str]:
        """Return the doctest files to run. They are often only illustration, so they count if no user test exists."""
        if any(self.origin(path) == "user-tests" for path in test_discovery.find_test_files(tree)):
            return []
        return [path for path in test_discovery.find_doctest_files(tree) if self.origin(path) == "user-tests"]


def attach_variables(result: CheckResult, progress: DriverProgress, tree: Tree) -> CheckResult:
    """Return the result, with the local variables that the driver recorded at each exception added to its finding."""

    def with_variables(finding: Finding) -> Finding:
        raised = progress.raised.get(finding.test or "")
        if not raised or (raised.file, raised.line) != (finding.file, finding.line):
            return finding
        is_in_test = raised.file in test_discovery.frozen_files(tree)
        values = _inputs_of_test(raised, finding) if is_in_test else raised.values
        return replace(finding, variables=_select_variables(values, source_line(tree, raised.file, raised.line)))

    return replace(result, findings=tuple(map(with_variables, result.findings)))


def _inputs_of_test(raised: RaisedFrame, finding: Finding) -> dict[str, str]:
    """Return the values that tell which case of a test failed: its parameters, and the failing call's arguments."""
    arguments = _VARIABLE_NAME.findall((finding.call or "").partition("(")[2])
    values = {name: str(raised.values[name]) for name in arguments if name in raised.values}
    values = {name: text for name, text in values.items() if not _MUTABLE_VALUE.search(text)}  # the call may change it
    expected = [name for name, text in raised.parameters.items() if text == finding.expected and name not in arguments]
    return values | {name: text for name, text in raised.parameters.items() if name not in expected[-1:]}


def _select_variables(values: dict[str, str], source: str) -> tuple[Variable, ...]:
    """Choose the variables to show: those on the failing line, and then the others, parameters first."""
    chosen, remaining = list[Variable](), _MAX_VARIABLES_LENGTH
    for name in dict.fromkeys([*_VARIABLE_NAME.findall(source), *filter(str.isidentifier, values)]):
        value = values.get(name)
        if isinstance(value, str) and len(name + value) <= remaining and not _NONDETERMINISTIC_VALUE.search(value):
            chosen.append(Variable(name, value))
            remaining -= len(name + value)
    return tuple(chosen[:_MAX_VARIABLES])


def _build_pytest_job(
    driver: str, tree: Tree, sandboxes: SandboxManager, selection: Sequence[str], driver_args: Mapping[str, object]
) -> Job:
    arguments = ["-o", f"python_files={shlex.join(test_discovery.find_test_patterns(tree))}", *selection]
    # Plugins that happen to be installed beside pytest are not the project's.
    env = {} if sandboxes.environment.install else {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    if not test_discovery.uses_pytest(tree):
        env["SELFCORRECT_LOAD_TESTS"] = "1"  # pytest ignores the hook, and unittest would run it
    module = django.find_django_settings(tree)
    if module and not test_discovery.read_pytest_option(tree, django.DJANGO_SETTINGS_VARIABLE):
        env[django.DJANGO_SETTINGS_VARIABLE] = module
    return build_driver_job(driver, tree, {"roots": import_roots(tree), "arguments": arguments, **driver_args}, env)


def _junit_name(node_id: str) -> str:
    """Return the name that a JUnit report gives to a pytest node id. The report does not hold the id itself."""
    address, bracket, parameters = node_id.partition("[")
    path, *names = address.split("::")
    return ".".join([path.replace("/", ".").removesuffix(".py"), *filter(None, names)]) + bracket + parameters
