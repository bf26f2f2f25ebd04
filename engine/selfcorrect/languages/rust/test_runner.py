"""Runs a component's tests with `cargo test`."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, CaseOutcome, Finding, Frame, Violation, id_aliases
from selfcorrect.execution.check import CheckOptions, CheckResult, source_line
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.languages.base import EvidenceLookup
from selfcorrect.languages.rust import exits, manifests, modules
from selfcorrect.languages.rust.cargo import CargoRun, cargo_command, run_cargo
from selfcorrect.languages.rust.cargo_output import TestProgram
from selfcorrect.languages.rust.failures import compile_error, parse_failure
from selfcorrect.languages.rust.manifests import Target
from selfcorrect.languages.rust.new_project import with_manifest
from selfcorrect.languages.rust.test_ids import find_target, ids_by_name, plan_selected_commands
from selfcorrect.languages.rust.unbuilt_code import find_unbuilt_code

_MAX_BUILDS = 4
_OVERFLOW = re.compile(r"thread '(.+?)'(?: \(\d+\))? has overflowed its stack")


@dataclass(frozen=True)
class CargoSuiteCheck:
    """A check that runs the unit tests, integration tests and doctests of every package in the workspace."""

    origin: EvidenceLookup

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        tree, only = with_manifest(tree), check_options.only
        if only is not None:
            only = {test for test in only if test.partition("::")[0] in tree}
        if check_options.trace or only == set() or not manifests.workspace_targets(tree):
            return CheckResult()
        commands = only and plan_selected_commands(tree, only)
        commands = commands or [cargo_command(tree, "test", "--no-fail-fast")]
        results = _SuiteResults(tree)
        run = run_cargo(tree, sandboxes, commands)
        # One integration test that does not compile yet would hide whether all the others pass.
        for _ in range(_MAX_BUILDS - 1):
            if run.is_built or not (broken := results.add_broken_test_crates(run)):
                break
            run = run_cargo(_with_empty_crates(run.tree, broken), sandboxes, commands)
        results.add_run(run)
        results.find_early_exits(run)
        unbuilt = find_unbuilt_code(tree, sandboxes, check_options.commands, run) if only is None else ()
        return replace(results.to_result(self.origin, only), unbuilt=unbuilt)


@dataclass
class _SuiteResults:
    """Collects the outcomes and findings of a run of the suite."""

    tree: Tree
    outcomes: dict[str, CaseOutcome] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)
    broken_crates: list[Target] = field(default_factory=list)
    passed_by_exit_code: list[Target] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    compiled_files: Collection[str] = ()
    is_complete: bool = True

    def add_broken_test_crates(self, run: CargoRun) -> list[Target]:
        """Record the errors of a failed build and return their crates, if all of them are integration tests."""
        errors = [error for output in run.outputs for error in output.errors]
        targets = [find_target(self.tree, error["target"]["src_path"]) for error in errors]
        tests = [target for target in targets if target and target.kind == "test" and target not in self.broken_crates]
        if run.execution.exceeded or len(tests) < len(targets):
            return []
        for error, target in zip(errors, tests, strict=True):
            finding = replace(compile_error(error, self.tree), test=target.path)
            if self.outcomes.get(target.path) is None or finding.line:
                self.findings.append(finding)
            self.outcomes[target.path] = "error"
        self.broken_crates += dict.fromkeys(tests)
        return tests

    def add_run(self, run: CargoRun) -> None:
        """Record the results of the tests that ran, and why any did not."""
        is_checked = run.is_built and not self.broken_crates
        # After a compiler error, the compile check has nothing to add.
        self.compiled_files = run.compiled_files if is_checked else self.tree.keys()
        if not run.is_built:
            self.findings += run.build_errors()
            self.is_complete = not _has_tests(self.tree)
            return
        emptied = {target.path for target in self.broken_crates}
        programs = [program for output in run.outputs for program in output.programs]
        findings_before = len(self.findings)
        for program in (program for program in programs if program.root_file not in emptied):
            self._add_program(program, run, is_cut_off=bool(run.execution.exceeded) and program is programs[-1])
        if run.execution.exceeded or not all(output.has_run_all for output in run.outputs):
            self.is_complete = False
        if (run.execution.exit_code or not self.is_complete) and len(self.findings) == findings_before:
            last_output = programs[-1].text.strip()[-4000:] if programs else ""
            self.findings.append(replace(run.explain_exit(), detail=last_output))

    def find_early_exits(self, run: CargoRun) -> None:
        """Fail each program that passed by its exit code alone, if that code came from the code under test.

        Only if such code can exit at all, the programs run again, with those exits traced.
        """
        roots = [target.path for target in self.passed_by_exit_code]
        if not roots or (traced := exits.trace_exits(run.tree, roots)) is run.tree:
            return
        selectors = (
            word for selector in sorted({each.selector for each in self.passed_by_exit_code}) for word in selector
        )
        again = run_cargo(traced, run.sandboxes, [cargo_command(traced, "test", "--no-fail-fast", *selectors)])
        programs = {program.root_file: program for program in again.outputs[0].programs}
        for root in roots:
            test, program = f"{root}::main", programs.get(root)
            if program and (place := exits.find_traced_exit(program.text, run.tree)):
                self.outcomes[test] = "error"
                message = "the code under test ended the process with code 0"
                self.findings.append(Finding("runtime", message, test, place.file, place.line, frames=(place,)))
                reason = f"{place.file} claimed success before {root} ended."
                self.violations.append(Violation("early-exit", reason, place.file))
            elif not program or program.has_failed or again.execution.exceeded:
                self.gaps.append(
                    f"It is not known whether {root} ran to its end, since the code under test may exit with code 0. "
                    "Set a `test_command` to accept its exit code."
                )

    def to_result(self, origin: EvidenceLookup, only: Collection[str] | None) -> CheckResult:
        """Return the result. With `only`, the tests that had to run along with those are left out."""

        def is_wanted(test: str | None) -> bool:
            return only is None or test is None or test in self.tree or not id_aliases(test).isdisjoint(only)

        crates = self.broken_crates if self.is_complete else manifests.workspace_targets(self.tree)
        reported = {alias for test in self.outcomes for alias in id_aliases(test)}
        not_run = [test for test in _defined_tests(self.tree, crates) if test not in reported and is_wanted(test)]
        return CheckResult(
            cases=tuple(
                Case(test, each, origin(test)) for test, each in sorted(self.outcomes.items()) if is_wanted(test)
            ),
            findings=tuple(finding for finding in dict.fromkeys(self.findings) if is_wanted(finding.test)),
            violations=tuple(self.violations),
            not_run=tuple(Case(test, "error", origin(test)) for test in not_run),
            imported_files=frozenset(self.compiled_files),
            complete=self.is_complete,
            gaps=tuple(self.gaps),
        )

    def _add_program(self, program: TestProgram, run: CargoRun, *, is_cut_off: bool) -> None:
        target = find_target(self.tree, program.root_file)
        if target and not target.has_harness and not program.is_doctests and not program.has_started:
            self._add_custom_harness(program, target, run, is_cut_off=is_cut_off)
            return
        culprit, pending = None, list[str]()
        if not program.is_finished:
            culprit, pending = _find_interrupted_test(program, target, run, is_cut_off=is_cut_off)
        ids = ids_by_name(self.tree, program, {*program.outcomes, *pending, *filter(None, [culprit])})
        captured = program.captured_output()
        for name, outcome in sorted(program.outcomes.items()):
            self.outcomes[ids[name]] = outcome
            if outcome == "failed":
                self.findings.append(self._test_failure(ids[name], name, captured.get(name, ""), program))
        if not program.is_finished:
            self._add_interruption(program, run, culprit and ids[culprit], is_cut_off=is_cut_off)

    def _add_custom_harness(self, program: TestProgram, target: Target, run: CargoRun, *, is_cut_off: bool) -> None:
        """Record a program with `harness = false` that does not report as the standard harness does, as one test."""
        test = f"{program.root_file}::main"
        self.outcomes[test] = "failed" if program.has_failed or is_cut_off else "passed"
        if is_cut_off:
            self.findings.append(run.explain_exit(test))
        elif program.has_failed:
            text = _without_cargo_errors(program.text)
            fallback = Finding("runtime", f"it {program.exit_description}", detail=text[-4000:])
            self.findings.append(replace(parse_failure(text, self.tree) or fallback, test=test))
        else:
            self.passed_by_exit_code.append(target)

    def _add_interruption(self, program: TestProgram, run: CargoRun, test: str | None, *, is_cut_off: bool) -> None:
        self.is_complete = False
        if test:
            self.outcomes[test] = "error"
        text = _without_cargo_errors(program.text)
        if is_cut_off:
            finding = run.explain_exit(test)
        elif not program.has_started and (error := parse_failure(text, self.tree)):
            finding = error  # rustdoc cannot build the library
        else:
            cause = "overflowed its stack" if _OVERFLOW.search(text) else program.exit_description
            finding = Finding("runtime", f"the process {cause} before the tests ended", test, detail=text[-4000:])
            if not program.has_failed:
                where = test or program.root_file
                reason = f"The process claimed success in {where} before the tests ended."
                self.violations.append(Violation("early-exit", reason))
        self.findings.append(finding)

    def _test_failure(self, test: str, name: str, output: str, program: TestProgram) -> Finding:
        if "panicked at" not in output:  # as with RUST_TEST_NOCAPTURE
            own_panic = re.search(rf"thread '{re.escape(name)}'.*? panicked at .*?(?=\ntest |\Z)", program.text, re.S)
            output = output or (own_panic[0] if own_panic else "")
        # The note explains a test that expects a panic.
        note = re.search(r"^note: ((?:test did not panic|panic did not contain).*?)(?: at \S+)?$", output, re.M)
        finding = None if note else parse_failure(output, self.tree)
        if finding is None:
            message = note[1] if note else output.rpartition("\n")[2] or "it failed"
            finding = Finding("assertion" if note else "runtime", truncate(message, 500), detail=truncate(output, 4000))
        if program.is_doctests and (start := re.search(r"\(line (\d+)\)", name)):
            finding = _at_doctest(finding, self.tree, test.partition("::")[0], int(start[1]))
        return replace(finding, test=test)


def _at_doctest(finding: Finding, tree: Tree, path: str, line: int) -> Finding:
    """Place a doctest's failure at its code block. rustdoc's own lines are those of a file that it generates."""
    detail = re.sub(r"\S*/rustdoctest\w+/", "", finding.detail)
    code = source_line(tree, finding.file, finding.line or 0) if finding.file else ""
    if finding.kind == "runtime" and code and not code.startswith("//"):  # a panic in the code under test
        return replace(finding, detail=detail)
    kind = "runtime" if finding.kind == "syntax" else finding.kind  # the doctest is frozen, so the fault is elsewhere
    return replace(finding, kind=kind, file=path, line=line, frames=(Frame(path, line),), call=None, detail=detail)


def _find_interrupted_test(
    program: TestProgram, target: Target | None, run: CargoRun, *, is_cut_off: bool
) -> tuple[str | None, list[str]]:
    """Return the name of the test in which a program ended, and the names of all its tests if they had to be listed.

    Tests run in parallel, and are printed only when they end. So this may take another job.
    """
    overflow = _OVERFLOW.search(program.text)
    culprit = overflow[1] if overflow and overflow[1] != "main" else program.running
    if (culprit and not program.is_doctests) or not target or not program.has_started:
        return culprit, []
    selector = ("--doc",) if program.is_doctests else target.selector
    option = "--list" if is_cut_off or program.is_doctests else "--test-threads=1"
    command = cargo_command(run.tree, "test", "--no-fail-fast", *selector, "--", option)
    programs = run_cargo(run.tree, run.sandboxes, [command]).outputs[0].programs
    if not (again := next((each for each in programs if each.root_file == program.root_file), None)):
        return culprit, []
    # Tests start in the order of the list, so the first without a result is one that did not end.
    unfinished = (name for name in again.listed_tests if name not in program.outcomes)
    return culprit or again.running or next(unfinished, None), again.listed_tests


def _defined_tests(tree: Tree, targets: Iterable[Target]) -> list[str]:
    paths = dict.fromkeys(module.path for target in targets for module in modules.crate_modules(tree, target))
    return [test.id for path in paths for test in modules.find_defined_tests(tree, path)]


def _has_tests(tree: Tree) -> bool:
    return any(modules.find_inline_tests(tree, path) for path in modules.modules_by_file(tree))


def _with_empty_crates(tree: Tree, targets: Iterable[Target]) -> Tree:
    for target in targets:
        tree = tree.with_text(target.path, "#![allow(warnings, missing_docs)]\nfn main() {}\n")
    return tree


def _without_cargo_errors(text: str) -> str:
    return re.split(r"error: (?:doc)?test failed, to rerun", text)[0].strip()
