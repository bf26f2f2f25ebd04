"""Checks that need no tests: that files parse, and that scripts run to a clean end."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding, Frame
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import Focus, Observation
from selfcorrect.validator.checks.scripts import ScriptRun, clean_runs, run_script
from selfcorrect.validator.toolchains.javascript import modules
from selfcorrect.validator.toolchains.javascript.bindings import is_module, specifiers
from selfcorrect.validator.toolchains.javascript.failures import parse_failure
from selfcorrect.validator.toolchains.javascript.freezing import frozen
from selfcorrect.validator.toolchains.javascript.launching import ENVIRONMENT
from selfcorrect.validator.toolchains.javascript.layout import is_source, is_typescript
from selfcorrect.validator.toolchains.javascript.manifest import declared_packages
from selfcorrect.validator.toolchains.javascript.outline import outline
from selfcorrect.validator.toolchains.javascript.syntax import first_error, parse, walk
from selfcorrect_sandboxes import Job

_TOOLING = re.compile(r"^\.|\.config\.|\.d\.ts$|^(?:gulp|Grunt)file\.")


@dataclass(frozen=True)
class Soundness:
    base: Tree

    def run(self, tree: Tree, bench: Bench, focus: Focus) -> Observation:
        changed = _changed_sources(self.base, tree)
        return Observation(findings=tuple(found for path in changed for found in self._faults(tree, bench, path)))

    def _faults(self, tree: Tree, bench: Bench, path: str) -> Iterator[Finding]:
        # A file that did not parse before either may be in a dialect that the project compiles.
        if (found := _syntax_error(tree, bench, path)) and not _syntax_error(self.base, bench, path):
            yield found
        before = specifiers(self.base.text(path))
        for name, line in specifiers(tree.text(path)).items():
            if name not in before and modules.is_relative(name) and not modules.resolve(tree, path, name.split("?")[0]):
                yield Finding("import", f"Cannot find module '{name}'", None, path, line, frames=(Frame(path, line),))


@dataclass(frozen=True)
class CleanRun:
    base: Tree
    subjects: tuple[str, ...]
    stdin: str

    def run(self, tree: Tree, bench: Bench, focus: Focus) -> Observation:
        fixed = frozen(tree)
        named = {*self.subjects, *_changed_sources(self.base, tree)}
        results = {}
        for path in (path for path in tree if is_source(path) and path not in fixed and not _TOOLING.search(path)):
            # Whatever was a script stays one: deleting its last lines must not make it pass.
            is_script = any(_acts(each.text(path)) for each in (tree, self.base))
            if path in named or (is_script and not self.subjects and path.rpartition("/")[0] in ("", "bin")):
                results[f"{path}::{'run' if is_script else 'import'}"] = self._run(tree, bench, path)
        return clean_runs(results, is_new_work=bool(self.subjects))

    def _run(self, tree: Tree, bench: Bench, path: str) -> ScriptRun:
        program, *arguments = run_command(path)
        loader = ("--import", "tsx") if is_typescript(path) and "tsx" in declared_packages(tree) else ()
        job = Job(tree, (program, *loader, *arguments), stdin=self.stdin.encode(), env=ENVIRONMENT)
        return run_script(job, tree, bench, parse_failure)


def run_command(path: str) -> tuple[str, ...]:
    return "node", f"./{path}" if path.startswith("-") else path


def _syntax_error(tree: Tree, bench: Bench, path: str) -> Finding | None:
    """Node has the last word on what it can read; tree-sitter on types and markup."""
    if not (text := tree.text(path)):
        return None
    if path.endswith((".js", ".mjs", ".cjs")) and not any(node.type.startswith("jsx_") for node in walk(parse(text))):
        for kind in ("module",) if is_module(text) else ("module", "commonjs"):
            checked = bench.run(
                Job({}, ("node", "--check", f"--input-type={kind}"), stdin=text.encode(errors="replace"))
            )
            if checked.exit_code == 0:
                return None
        return parse_failure(checked.stderr.replace("[stdin]", path), tree)
    line = first_error(text)
    return Finding("syntax", "SyntaxError: invalid syntax", None, path, line) if line else None


def _changed_sources(base: Tree, tree: Tree) -> list[str]:
    changed = [path for path in tree.changes_from(base) if is_source(path) and tree.is_text(path)]
    fixed = frozen(tree) if changed else {}
    return [path for path in changed if path not in fixed]


def _acts(text: str) -> bool:
    return any(each.kind in ("main", "demo", "other") or each.broken for each in outline(text).statements)
