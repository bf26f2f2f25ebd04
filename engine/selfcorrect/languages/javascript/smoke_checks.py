"""Checks that need no tests: that files parse, and that scripts run without an error."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding, Frame
from selfcorrect.execution.check import CheckOptions, CheckResult
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.script_check import ScriptResult, run_script, summarize_script_results
from selfcorrect.languages.javascript import modules
from selfcorrect.languages.javascript.failures import parse_failure
from selfcorrect.languages.javascript.frozen import frozen_files
from selfcorrect.languages.javascript.imports import find_specifiers, is_es_module
from selfcorrect.languages.javascript.outline import parse_outline
from selfcorrect.languages.javascript.package_json import declared_packages
from selfcorrect.languages.javascript.syntax import first_error_line, parse
from selfcorrect.languages.javascript.test_discovery import is_source, is_typescript
from selfcorrect.languages.javascript.test_job import NODE_VARIABLES
from selfcorrect.languages.source_helpers import find_changed_sources
from selfcorrect.languages.treesitter_nodes import walk
from selfcorrect_sandboxes import Job

_TOOLING_FILE = re.compile(r"^\.|\.config\.|\.d\.ts$|^(?:gulp|Grunt)file\.")


@dataclass(frozen=True)
class JavaScriptCompileCheck:
    """A check that the files changed since `base` parse, and that their new relative imports resolve."""

    base: Tree

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        changed = find_changed_sources(self.base, tree, is_source, frozen_files)
        return CheckResult(
            findings=tuple(finding for path in changed for finding in self._check_file(tree, sandboxes, path))
        )

    def _check_file(self, tree: Tree, sandboxes: SandboxManager, path: str) -> Iterator[Finding]:
        # A file that did not parse before either may be in a dialect that the project compiles.
        if (finding := _syntax_error(tree, sandboxes, path)) and not _syntax_error(self.base, sandboxes, path):
            yield finding
        before = find_specifiers(self.base.text(path))
        for name, line in find_specifiers(tree.text(path)).items():
            if (
                name not in before
                and modules.is_relative(name)
                and not modules.resolve_import(tree, path, name.split("?")[0])
            ):
                yield Finding("import", f"Cannot find module '{name}'", None, path, line, frames=(Frame(path, line),))


@dataclass(frozen=True)
class JavaScriptSmokeCheck:
    """A check that runs the changed files and `subjects` with Node. With no subjects, it also runs the scripts."""

    base: Tree
    subjects: tuple[str, ...]
    stdin: str

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        frozen = frozen_files(tree)
        targets = {*self.subjects, *find_changed_sources(self.base, tree, is_source, frozen_files)}
        results = {}
        for path in (
            path for path in tree if is_source(path) and path not in frozen and not _TOOLING_FILE.search(path)
        ):
            # A file that was a script on the base still counts as one: deleting its last lines must not make it pass.
            is_script = any(_is_script(version.text(path)) for version in (tree, self.base))
            if path in targets or (is_script and not self.subjects and path.rpartition("/")[0] in ("", "bin")):
                results[f"{path}::{'run' if is_script else 'import'}"] = self._run(tree, sandboxes, path)
        return summarize_script_results(results, is_new_work=bool(self.subjects))

    def _run(self, tree: Tree, sandboxes: SandboxManager, path: str) -> ScriptResult:
        program, *arguments = run_command(path)
        loader = ("--import", "tsx") if is_typescript(path) and "tsx" in declared_packages(tree) else ()
        job = Job(tree, (program, *loader, *arguments), stdin=self.stdin.encode(), env=NODE_VARIABLES)
        return run_script(job, tree, sandboxes, parse_failure)


def run_command(path: str) -> tuple[str, ...]:
    """Return the command that runs a file with Node."""
    return "node", f"./{path}" if path.startswith("-") else path


def _syntax_error(tree: Tree, sandboxes: SandboxManager, path: str) -> Finding | None:
    """Return a file's syntax error, if any. Node checks plain JavaScript; tree-sitter checks TypeScript and JSX."""
    if not (text := tree.text(path)):
        return None
    if path.endswith((".js", ".mjs", ".cjs")) and not any(node.type.startswith("jsx_") for node in walk(parse(text))):
        input_types = ("module",) if is_es_module(text) else ("module", "commonjs")
        for input_type in input_types:
            execution = sandboxes.run(
                Job({}, ("node", "--check", f"--input-type={input_type}"), stdin=text.encode(errors="replace"))
            )
            if execution.exit_code == 0:
                return None
        return parse_failure(execution.stderr.replace("[stdin]", path), tree)
    line = first_error_line(text)
    return Finding("syntax", "SyntaxError: invalid syntax", None, path, line) if line else None


def _is_script(text: str) -> bool:
    """Return whether the code does more than define things when it is loaded."""
    return any(
        statement.kind in ("main", "demo", "other") or statement.broken for statement in parse_outline(text).statements
    )
