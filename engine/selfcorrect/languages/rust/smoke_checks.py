"""Checks that need no tests: that changed files are compiled, and that programs run without an error."""

from dataclasses import dataclass, replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.execution.check import CheckOptions, CheckResult
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.script_check import ScriptResult, run_script, summarize_script_results
from selfcorrect.languages.first_party import is_first_party
from selfcorrect.languages.rust import manifests, modules, syntax
from selfcorrect.languages.rust.cargo import cargo_command, run_cargo
from selfcorrect.languages.rust.environment import DRIVER
from selfcorrect.languages.rust.failures import compile_error, parse_failure
from selfcorrect.languages.rust.new_project import with_manifest
from selfcorrect.languages.rust.unbuilt_code import find_conditional_files
from selfcorrect.languages.treesitter_nodes import node_text
from selfcorrect_sandboxes import Job


@dataclass(frozen=True)
class CargoCompileCheck:
    """A check that the files changed since `base` compile, with all features if the default ones leave them out.

    A changed file that no crate includes is reported as deselected, which the validator shows as a gap. For code
    whose condition is off, `unbuilt_code` gives the gap, and this check only adds the errors that can be found.
    """

    base: Tree

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        tree = with_manifest(tree)
        # There is no cache with a `test_command`, which decides how the project is built.
        is_wanted = check_options.only is None and not check_options.trace and sandboxes.environment.keeps_cache
        changed = self._changed_files(tree) if is_wanted and manifests.workspace_targets(tree) else []
        compiled = check_options.imported_files
        if not compiled.issuperset(changed):
            run = run_cargo(tree, sandboxes, [cargo_command(tree, "test", "--no-run")])
            if not run.is_built:
                return CheckResult(findings=tuple(run.build_errors()))
            compiled = run.compiled_files
        left_out = [path for path in changed if path not in compiled and is_first_party(tree, path)]
        gated = [path for path in changed if _feature_gated_code(tree, path) - _feature_gated_code(self.base, path)]
        if not left_out and not gated:
            return CheckResult()
        errors, compiled = _check_everything(tree, sandboxes)
        if errors:  # some features need another toolchain, or exclude each other
            known = {(error.file, error.message) for error in _check_everything(with_manifest(self.base), sandboxes)[0]}
            errors = [error for error in errors if (error.file, error.message) not in known]
        hint = "It shows with `cargo check --all-features --all-targets`."
        return CheckResult(
            findings=tuple(replace(error, hint=hint) for error in errors),
            deselected=frozenset(() if errors else set(left_out) - compiled - find_conditional_files(tree)),
        )

    def _changed_files(self, tree: Tree) -> list[str]:
        """Return the changed sources, except those of a package with tests of its own, which is another component."""
        members, tests = manifests.workspace_members(tree), modules.find_test_files(tree)

        def is_ours(package: str | None) -> bool:
            if package is None or package in members:
                return True
            other = tree.subtree(manifests.workspace_root(tree, package))
            return not any(modules.find_inline_tests(other, path) for path in modules.modules_by_file(other))

        changed = (path for path in tree.changes_from(self.base) if path.endswith(".rs") and path in tree)
        return [path for path in changed if path not in tests and is_ours(manifests.package_of(tree, path))]


@dataclass(frozen=True)
class CargoSmokeCheck:
    """A check that builds the workspace's libraries, and runs its programs."""

    subjects: tuple[str, ...]
    stdin: str

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        tree = with_manifest(tree)
        targets = [target for target in manifests.workspace_targets(tree) if target.is_tested]
        programs = [target.path for target in targets if target.kind == "bin"]
        results = {}
        if targets:
            build = run_cargo(tree, sandboxes, [cargo_command(tree, "build")])
            outcome = ScriptResult(None if build.is_built else build.build_errors()[0])
            results = {f"{target.path}::build": outcome for target in targets if target.kind == "lib"}
            if not build.is_built:
                results |= {f"{path}::run": outcome for path in programs}
        for path in (path for path in programs if f"{path}::run" not in results):
            job = Job(tree, run_command(path), stdin=self.stdin.encode())
            results[f"{path}::run"] = run_script(job, tree, sandboxes, parse_failure)
        return summarize_script_results(results, is_new_work=bool(self.subjects))


def run_command(path: str) -> tuple[str, ...]:
    """Return the command that builds and runs the program whose root is `path`. It also works without a manifest."""
    return DRIVER, "run", path


def _check_everything(tree: Tree, sandboxes: SandboxManager) -> tuple[list[Finding], frozenset[str]]:
    """Return the errors in the project's files and the files that compile, with all features and targets."""
    options = ("--all-features", "--all-targets", "--keep-going")
    run = run_cargo(tree, sandboxes, [cargo_command(tree, "check", *options)])
    errors = dict.fromkeys(compile_error(error, tree) for error in run.outputs[0].errors)
    return [error for error in errors if error.line], run.compiled_files


def _feature_gated_code(tree: Tree, path: str) -> set[str]:
    """Return the text of each item in a file that has a `#[cfg]` with a feature, on it or in it."""
    text = tree.text(path)
    items = syntax.find_items(text)[1:] if "feature" in text else ()
    return {
        node_text(item.node)
        for item in items
        if any(each.startswith("cfg(") and "feature" in each for each in item.attributes)
        or (item.node.type == "function_item" and "cfg(feature" in node_text(item.node))
    }
