"""Checks that need no tests: that changed packages compile, and that programs run without an error."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass

from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.execution.check import CheckOptions, CheckResult, explain_exit, relativize_paths
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.script_check import ScriptResult, run_script, summarize_script_results
from selfcorrect.languages.first_party import is_first_party
from selfcorrect.languages.go import failures, modules
from selfcorrect.languages.source_helpers import find_changed_sources
from selfcorrect_sandboxes import OUT, Job

# `go run` would print its own line after a failure, and exit with 1 whatever the program's code was. The compiler names
# files from the working directory, so that is changed only for a file outside it.
_RUN = """file=$1; shift; program=$(mktemp -d)/$(basename "$file" .go); package=$(dirname "${file#"$PWD"/}")
(case $package in /*) cd "$package" && package=.;; *) package=./$package;; esac
GO111MODULE=auto go build -o "$program" "$package") && exec "$program" "$@"
"""
_MAIN_FUNCTION = re.compile(r"^func main\(\)", re.M)
# A package has no export file if it or one of its imports does not compile.
_COMPILED_FORMAT = (
    "{{if not .Standard}}{{if .Export}}{{range .GoFiles}}{{$.Dir}}/{{.}}\n{{end}}"
    "{{range .CgoFiles}}{{$.Dir}}/{{.}}\n{{end}}{{else}}{{range .GoFiles}}failed {{$.Dir}}/{{.}}\n{{end}}{{end}}"
    "{{with .Error}}{{.}}\n{{end}}{{end}}"
)


def run_command(path: str) -> tuple[str, ...]:
    """Return the command that builds the package of a file and runs it."""
    return "sh", "-c", _RUN, "sh", path


@dataclass(frozen=True)
class GoCompileCheck:
    """A check that the packages with files changed since `base` compile, and that the change breaks no other package.

    A changed file that is not reached, as in a nested module, is listed as deselected, which makes it a gap.
    """

    base: Tree

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        changed = find_changed_sources(self.base, tree, lambda path: path.endswith(".go"), modules.frozen_files)
        # A nested module with tests is a component of its own.
        own_modules = {"", *modules.workspace_members(tree, "")}
        others = {modules.module_of(tree, path) for path in modules.find_test_files(tree)} - own_modules
        changed = [
            path
            for path in changed
            if path not in check_options.imported_files and modules.module_of(tree, path) not in others
        ]
        # With no install, the user's image and command decide how the project is built.
        if not changed or check_options.only is not None or check_options.trace or not sandboxes.environment.install:
            return CheckResult()
        compiled, errors = _compile(tree, sandboxes)
        folders = {posixpath.dirname(path) for path in changed}
        if elsewhere := [error for error in errors if error.file and posixpath.dirname(error.file) not in folders]:
            known = {(error.file, error.message) for error in _compile(self.base, sandboxes)[1]}
            errors = [error for error in errors if error not in elsewhere or (error.file, error.message) not in known]
        # `unbuilt_code` reports the component's own files that a build constraint leaves out.
        own = (path for path in modules.own_files(tree) if f"failed {path}" not in compiled)
        left_out = frozenset(() if errors else set(changed).difference(compiled, own))
        return CheckResult(findings=tuple(errors), deselected=left_out)


def _compile(tree: Tree, sandboxes: SandboxManager) -> tuple[Collection[str], list[Finding]]:
    """Compile all packages without linking. Return the files that are part of the build, and the errors."""
    command = ("go", "list", "-e", "-export", "-deps", "-f", _COMPILED_FORMAT, *modules.package_patterns(tree))
    to_file = ("sh", "-c", f'exec "$@" >"{OUT}/list"', "sh")
    execution = sandboxes.run(Job(modules.with_go_mod(tree), (*to_file, *command), runs_code=False))
    listing = execution.artifacts.get("list", b"").decode(errors="replace")
    output = relativize_paths(f"{listing}\n{execution.stderr}", execution)
    errors = failures.parse_build_errors(output, tree)
    if problem := re.search(r"^(?:found packages |(?:package .*: )?import cycle not allowed).*", output, re.M):
        errors.append(Finding("syntax", truncate(problem[0], 500)))
    if execution.exceeded or (execution.exit_code and not errors):
        errors.append(explain_exit(execution, tree, sandboxes, failures.parse_failure))
    return set(output.split("\n")), errors


@dataclass(frozen=True)
class GoSmokeCheck:
    """A check that runs the programs among the changed files and `subjects`, and builds the other packages there.

    With no subjects, it also runs the programs at the top and in `cmd`.
    """

    base: Tree
    subjects: tuple[str, ...]
    stdin: str

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        frozen = modules.frozen_files(tree)
        targets = {*self.subjects, *tree.changes_from(self.base)}
        results: dict[str, ScriptResult] = {}
        for folder in modules.files_by_folder(tree):
            files = [
                path
                for path in modules.source_files(tree, folder)
                if path not in frozen and not modules.is_never_built(tree.text(path))
                if is_first_party(tree, path) or path in self.subjects
            ]
            # A file that held `main` on the base still counts: deleting the function must not make the program pass.
            mains = [
                path for path in files if any(_MAIN_FUNCTION.search(each.text(path)) for each in (tree, self.base))
            ]
            chosen = [path for path in files if path in targets]
            is_usual_place = not self.subjects and folder.partition("/")[0] in ("", "cmd")
            if mains and (chosen or is_usual_place):
                job = Job(modules.with_go_mod(tree), run_command(mains[0]), stdin=self.stdin.encode())
                results[f"{mains[0]}::run"] = run_script(job, tree, sandboxes, failures.parse_failure)
            elif chosen:
                job = Job(modules.with_go_mod(tree), ("go", "list", "-export", modules.package_pattern(folder)))
                result = run_script(job, tree, sandboxes, failures.parse_failure)
                results |= {f"{path}::import": result for path in chosen}
        return summarize_script_results(results, is_new_work=bool(self.subjects))
