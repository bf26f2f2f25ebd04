"""Runs a check in one component of the project."""

import posixpath
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from selfcorrect.core.tree import Tree, is_inside
from selfcorrect.core.verdict import Case
from selfcorrect.execution.check import BatchableCheck, Check, CheckOptions, CheckResult
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.shell import commands_within
from selfcorrect.languages.components import Component
from selfcorrect.validator.checks.command_text import expand_as_script
from selfcorrect_sandboxes import Job

_PROMPT_EXAMPLE = "prompt::"


@dataclass(frozen=True)
class ComponentCheck:
    """A wrapper that shows a check only its component, and turns its result into paths from the top of the project."""

    check: Check
    component: Component
    sandbox_name: str
    """The component's name in the `SandboxManager`."""
    nested: tuple[Component, ...] = ()
    """The components below this one whose tests its runner would otherwise collect."""
    is_suite: bool = False

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        component = self.component
        options = self._own_options(check_options)
        if component.test_command:
            command = expand_as_script([component.test_command], tree.subtree(component.root))
            options = replace(options, commands=f"{options.commands}\n{command}")
        if component.root and options.only is not None and not options.only:
            return CheckResult()
        own_files = self._without_nested_tests(tree).subtree(component.root)
        patience = sandboxes.first_suite_run() if self.is_suite and options.is_baseline else nullcontext()
        with patience, sandboxes.in_component(self.sandbox_name, component.root, tree):
            result = self.check.run(own_files, sandboxes, options)
        if self.is_suite:
            result = replace(result, cases=tuple(replace(case, component=component.name) for case in result.cases))
        return self._as_project_result(result) if component.root else result

    def batch(
        self, tree: Tree, sandboxes: SandboxManager, tests: Sequence[str], mutants: Mapping[str, object]
    ) -> Job | None:
        """Return the wrapped check's job for the edit search, which must run it in this component."""
        component = self.component
        is_own = is_inside(tests[0], component.root) or tests[0].startswith(_PROMPT_EXAMPLE)
        if not is_own or not isinstance(self.check, BatchableCheck):
            return None
        own_files = self._without_nested_tests(tree).subtree(component.root)
        return self.check.batch(own_files, sandboxes, list(map(component.own_path, tests)), mutants)

    def _without_nested_tests(self, tree: Tree) -> Tree:
        hidden = [
            nested.project_path(path)
            for nested in self.nested
            for path in nested.language.frozen_files(tree.subtree(nested.root))
            if nested.language.is_source(path)
        ]
        return tree.without(hidden) if hidden else tree

    def _own_options(self, options: CheckOptions) -> CheckOptions:
        component = self.component
        imported = (component.own_path(path) for path in options.imported_files if is_inside(path, component.root))
        commands = commands_within(options.commands, component.root)
        options = replace(options, imported_files=frozenset(imported), commands=commands)
        if options.only is None:
            return options
        tests = (test for test in options.only if is_inside(test, component.root) or test.startswith(_PROMPT_EXAMPLE))
        return replace(options, only=set(map(component.own_path, tests)))

    def _as_project_result(self, result: CheckResult) -> CheckResult:
        def project_id(test: str) -> str:
            return test if test.startswith(_PROMPT_EXAMPLE) else self.component.project_path(test)

        def project_path(path: str) -> str:
            return posixpath.normpath(self.component.project_path(path))

        def project_cases(cases: Sequence[Case]) -> tuple[Case, ...]:
            return tuple(replace(case, id=project_id(case.id)) for case in cases)

        return replace(
            result,
            cases=project_cases(result.cases),
            not_run=project_cases(result.not_run),
            findings=tuple(
                replace(finding.moved_into(self.component.root), test=finding.test and project_id(finding.test))
                for finding in result.findings
            ),
            violations=tuple(replace(each, path=each.path and project_path(each.path)) for each in result.violations),
            deselected=frozenset(map(project_id, result.deselected)),
            unbuilt=tuple(
                replace(code, path=project_path(code.path), tests=tuple(map(project_id, code.tests)))
                for code in result.unbuilt
            ),
            coverage={
                project_id(test): {project_path(path): lines for path, lines in files.items()}
                for test, files in result.coverage.items()
            },
            imported_files=frozenset(map(project_path, result.imported_files)),
        )
