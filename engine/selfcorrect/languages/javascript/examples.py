"""The `>>>` examples of a prompt for JavaScript or TypeScript, as a check."""

import json
import re
from dataclasses import dataclass, replace
from importlib import resources

from pydantic import TypeAdapter, ValidationError

from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Finding
from selfcorrect.execution.check import CheckOptions, CheckResult, explain_exit, relativize_paths
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.languages.javascript.failures import parse_failure
from selfcorrect.languages.javascript.frozen import frozen_files
from selfcorrect.languages.javascript.package_json import declared_packages
from selfcorrect.languages.javascript.syntax import first_error_line
from selfcorrect.languages.javascript.test_discovery import is_source, is_typescript
from selfcorrect.languages.javascript.test_runner import NODE_VARIABLES
from selfcorrect.parsers.prompt import PromptExample, find_file_names, parse_examples
from selfcorrect_sandboxes import OUT, TOOLS, Execution, File, Job

_CLAIM = re.compile(r"^(?!(?:const|let|var) )[^=]*\(.*(?:[=!]==?)", re.S)
_CALLED = re.compile(r"(?<![\w$.])[A-Za-z_$][\w$]*(?=[(.]|$)")
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_DEFINITION = r"^(?:export |default |async )*(?:function\*? *|class |const |let |var |(?:module\.)?exports\.)"
_REPORT = TypeAdapter(list[dict[str, str] | None])


@dataclass(frozen=True)
class JavaScriptExamplesCheck:
    examples: tuple[PromptExample, ...]
    named_files: tuple[str, ...]

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        if check_options.trace:
            return CheckResult()
        ran = sandboxes.run(self._job(tree))
        try:
            problems = _REPORT.validate_json(ran.artifacts.get("examples.json", b""))
            pairs = zip(self.examples, problems, strict=True)
            findings = [_finding(example, problem, ran, tree) for example, problem in pairs if problem]
        except (ValidationError, ValueError):  # the process ended before its report
            ended = explain_exit(ran, tree, sandboxes, parse_failure)
            findings = [replace(ended, test=example.id) for example in self.examples]
        failed = {finding.test for finding in findings}
        cases = (
            Case(each.id, "failed" if each.id in failed else "passed", "prompt-examples") for each in self.examples
        )
        return CheckResult(tuple(cases), tuple(findings))

    def _job(self, tree: Tree) -> Job:
        imports = self._imports(tree)
        examples = [
            {"source": each.source, "want": each.want, "claim": bool(_CLAIM.match(each.source))}
            for each in self.examples
        ]
        tools = {
            "examples.mjs": File(resources.files(__package__).joinpath("drivers/examples.mjs").read_bytes()),
            "orders.json": File(json.dumps({"imports": imports, "examples": examples}).encode()),
        }
        needs_tsx = any(map(is_typescript, imports.values())) and "tsx" in declared_packages(tree)
        loader = ("--import", "tsx") if needs_tsx else ()
        command = ("node", *loader, f"{TOOLS}/examples.mjs", f"{TOOLS}/orders.json", f"{OUT}/examples.json")
        return Job(tree, command, env=NODE_VARIABLES, tools=tools)

    def _imports(self, tree: Tree) -> dict[str, str]:
        """Map each name that the examples use, and do not declare, to the file that defines it."""
        code = _STRING.sub("''", "\n".join(example.source for example in self.examples))
        declared = " ".join(re.findall(r"\b(?:const|let|var) ([^=]*)=", code))
        tests = frozen_files(tree)
        sources = [path for path in tree if is_source(path) and path not in tests]
        sources.sort(key=lambda path: (not path.endswith(self.named_files), path.count("/")))
        imports = {}
        for name in sorted(set(_CALLED.findall(code)) - set(re.findall(r"[\w$]+", declared))):
            definition = re.compile(rf"{_DEFINITION}{re.escape(name)}\b", re.M)
            if home := next((path for path in sources if definition.search(tree.text(path))), None):
                imports[name] = home
        return imports


def build_examples_check(goal: str) -> JavaScriptExamplesCheck | None:
    examples = parse_examples(goal)
    for example in examples:
        if example.looks_like_code and first_error_line(example.source):
            raise UsageError(
                f"The example on line {example.line} of the prompt is not valid JavaScript. Correct that line."
            )
    valid = tuple(example for example in examples if not first_error_line(example.source))
    makes_claims = any(example.want or _CLAIM.match(example.source) for example in valid)
    return JavaScriptExamplesCheck(valid, tuple(find_file_names(goal))) if makes_claims else None


def _finding(example: PromptExample, problem: dict[str, str], ran: Execution, tree: Tree) -> Finding:
    if "error" in problem:
        text = relativize_paths(problem["error"], ran)
        found = parse_failure(text, tree) or Finding("runtime", truncate(text, 500))
        return replace(found, test=example.id, call=example.source)
    expected, actual = example.want or "true", truncate(problem.get("actual", ""), 2000)
    message = f"{example.source}: expected {expected}, got {actual}"
    return Finding("assertion", message, example.id, expected=expected, actual=actual, call=example.source)
