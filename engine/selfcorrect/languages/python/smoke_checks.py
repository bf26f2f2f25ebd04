"""Checks that need no tests: that files load, and that scripts run to a clean end."""

import ast
from dataclasses import dataclass, replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding, Frame
from selfcorrect.execution.check import CheckOptions, CheckResult, explain_exit
from selfcorrect.execution.driver_client import build_driver_job, read_driver_progress
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.script_check import ScriptResult, run_script, summarize_script_results
from selfcorrect.languages.python import modules, test_discovery
from selfcorrect.languages.python.outline import parse_outline
from selfcorrect.languages.python.syntax import parse, walk_source
from selfcorrect.parsers.tracebacks import parse_traceback
from selfcorrect_sandboxes import WORK, Job

_TOOLING = frozenset({"setup.py", "noxfile.py", "manage.py", "conf.py"})


@dataclass(frozen=True)
class PythonCompileCheck:
    base: Tree

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        changed = _changed_sources(self.base, tree)
        untried = [path for path in changed if path not in check_options.imported_files]
        # An existing module may need set-up to be imported, and importing a bare script would run it.
        new = [path for path in untried if path not in self.base and modules.is_importable(path)]
        safe = [path for path in new if not _runs_on_import(tree.text(path)) and not path.endswith("__main__.py")]
        finding = _load(tree, sandboxes, untried, safe) if untried else None
        undefined = [found for path in changed for found in self._undefined(tree, path)]
        return CheckResult(findings=(finding,) if finding else tuple(undefined))

    def _undefined(self, tree: Tree, path: str) -> list[Finding]:
        text = tree.text(path)
        names = modules.undefined_names(text) - modules.undefined_names(self.base.text(path))
        uses = sorted(
            ((node.lineno, node.id) for node in walk_source(text) if isinstance(node, ast.Name)), reverse=True
        )
        first_use = {name: line for line, name in uses if name in names}
        return [
            Finding(
                "runtime", f"NameError: name '{name}' is not defined", None, path, line, frames=(Frame(path, line),)
            )
            for name, line in first_use.items()
        ]


@dataclass(frozen=True)
class PythonSmokeCheck:
    base: Tree
    subjects: tuple[str, ...]
    stdin: str

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        frozen = test_discovery.frozen_files(tree)
        named = {*self.subjects, *_changed_sources(self.base, tree)}
        results = {}
        for path in (path for path in tree if path not in frozen and (path in named or not self.subjects)):
            # Whatever was a script stays one: deleting its main block must not make it pass.
            if any(_is_script(each, path, anywhere=path in named) for each in (tree, self.base)):
                results[f"{path}::run"] = self._run(tree, sandboxes, path)
            elif path in named and modules.is_importable(path):
                results[f"{path}::import"] = ScriptResult(_load(tree, sandboxes, [], [path]))
        return summarize_script_results(results, is_new_work=bool(self.subjects))

    def _run(self, tree: Tree, sandboxes: SandboxManager, path: str) -> ScriptResult:
        command = modules.run_command(path)
        roots = ":".join(f"{WORK}/{root}" for root in modules.IMPORT_ROOTS)
        job = Job(tree, command, stdin=self.stdin.encode(), env={"PYTHONPATH": roots})
        return run_script(job, tree, sandboxes, parse_traceback)


def _load(tree: Tree, sandboxes: SandboxManager, to_compile: list[str], to_import: list[str]) -> Finding | None:
    orders = {"roots": modules.IMPORT_ROOTS, "compile": to_compile, "import": list(map(modules.module_name, to_import))}
    execution = sandboxes.run(build_driver_job("import_modules", tree, orders))
    if execution.exit_code == 0 and read_driver_progress(execution).running is None:
        return None
    finding = explain_exit(execution, tree, sandboxes, parse_traceback)
    return replace(finding, message="it exited while it was being imported") if execution.exit_code == 0 else finding


def _changed_sources(base: Tree, tree: Tree) -> list[str]:
    changed = [path for path in tree.changes_from(base) if path.endswith(".py") and tree.is_text(path)]
    frozen = test_discovery.frozen_files(tree) if changed else {}
    return [path for path in changed if path not in frozen]


def _is_script(tree: Tree, path: str, *, anywhere: bool) -> bool:
    folder, _, name = path.removeprefix("src/").rpartition("/")
    if not path.endswith(".py") or name in _TOOLING or not tree.is_text(path):
        return False
    if folder and not anywhere:
        return name == "__main__.py"
    text = tree.text(path)
    return (
        parse(text) is None
        or _runs_on_import(text)
        or any(each.kind == "main" for each in parse_outline(text).statements)
    )


def _runs_on_import(text: str) -> bool:
    module = parse(text)
    return any(map(_acts, module.body)) if module else False


def _acts(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(ast.Call()) | ast.For() | ast.While() | ast.With() | ast.Raise():
            return True
        case ast.If(test=ast.Compare(left=ast.Name("__name__"))):
            return False
        case ast.If(body=body) | ast.Try(body=body):
            return any(map(_acts, body))
        case ast.Assign(value=value):
            return any(getattr(part, "id", getattr(part, "attr", "")) in ("input", "argv") for part in ast.walk(value))
    return False
