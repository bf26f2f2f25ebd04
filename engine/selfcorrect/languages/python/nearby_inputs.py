"""Generates calls like those in a function's checks, runs them, and writes a test for one of them."""

import ast
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from selfcorrect.core.tree import Tree
from selfcorrect.execution.driver_client import build_driver_job
from selfcorrect.execution.drivers.calls import RecordedCall, format_value, nearby_calls
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.languages.python import modules, test_discovery
from selfcorrect.languages.python.layout import import_roots
from selfcorrect.languages.python.syntax import parse
from selfcorrect.parsers.prompt import parse_examples

_NOT_A_LITERAL = (ValueError, TypeError, SyntaxError, MemoryError, RecursionError)
_MAX_CALL_LENGTH = 500
_BUILT_IN_ERRORS = re.compile(r"(?:Value|Type|Key|Index|ZeroDivision|Overflow|Assertion|Runtime|NotImplemented)Error")


def find_literal_calls(tree: Tree, goal: str, name: str) -> list[RecordedCall]:
    """Return the distinct calls of the function `name` with literal arguments, in the tests and the goal's examples."""
    texts = [*map(tree.text, test_discovery.find_test_files(tree)), *(each.source for each in parse_examples(goal))]
    calls = {}
    for module in filter(None, (parse(text) for text in texts if name in text)):
        for node in ast.walk(module):
            if isinstance(node, ast.Call) and getattr(node.func, "id", getattr(node.func, "attr", "")) == name:
                arguments = [*enumerate(node.args), *((each.arg, each.value) for each in node.keywords)]
                with suppress(*_NOT_A_LITERAL):
                    values = {str(key): ast.literal_eval(value) for key, value in arguments}
                    calls[_format_call(name, RecordedCall(0, values))] = RecordedCall(0, values)
    return list(calls.values())


def generate_calls(name: str, examples: Sequence[RecordedCall], count: int) -> list[str]:
    """Return up to `count` calls of `name` that differ a little from `examples`, as code, the shortest first."""
    known = {_format_call(name, call) for call in examples}
    calls = {_format_call(name, call) for call in nearby_calls(examples, count)} - known
    return sorted((call for call in calls if len(call) <= _MAX_CALL_LENGTH), key=lambda call: (len(call), call))


def run_calls(tree: Tree, path: str, calls: Sequence[str], sandboxes: SandboxManager) -> dict[str, str]:
    """Return what each call of a function in `path` does, such as "returns 5". Those that are unknown are left out."""
    args = {"roots": import_roots(tree), "module": modules.module_name(path, tree), "calls": list(calls)}
    with sandboxes.warm_mode():
        execution = sandboxes.run(build_driver_job("run_calls", tree, args))
    try:
        behaviours = TypeAdapter(list[str]).validate_json(execution.artifacts.get("calls.json", b"[]"))
    except ValidationError:
        return {}
    return {call: behaviour for call, behaviour in zip(calls, behaviours, strict=False) if behaviour}


def write_test(tree: Tree, path: str, call: str, behaviour: str) -> str | None:
    """Return a test file which asserts that `call` has `behaviour`, or None if that is no plain value or error."""
    name, (verb, _, text) = call.partition("(")[0], behaviour.partition(" ")
    if verb == "raises" and _BUILT_IN_ERRORS.fullmatch(text):
        body = f"with pytest.raises({text}):\n        {call}"
    elif verb == "returns" and (expected := _expected_value(text)):
        body = f"assert {call} {expected}"
    else:
        return None
    imports = f"from {modules.module_name(path, tree)} import {name}"
    if body.startswith(("with ", f"assert {call} == pytest.")):
        imports = f"import pytest\n\n{imports}"
    return f"{imports}\n\n\ndef test_{name}():\n    {body}\n"


def find_changed_functions(before: str, after: str) -> Collection[str]:
    """Return the names of the top-level functions of a file that are new, or have other code."""
    old, new = _dump_functions(before), _dump_functions(after)
    return sorted(name for name in new if new[name] != old.get(name))


def _dump_functions(text: str) -> dict[str, str]:
    module = parse(text)
    return {node.name: ast.dump(node) for node in (module.body if module else ()) if isinstance(node, ast.FunctionDef)}


def _expected_value(text: str) -> str | None:
    """Return the rest of an assertion that a result is the literal `text`. The text may come from a model's code."""
    try:
        value = ast.literal_eval(text)
        code = format_value(value)
        ast.literal_eval(code)
    except _NOT_A_LITERAL:
        return None
    if value is None or isinstance(value, bool):
        return f"is {code}"
    items = value if isinstance(value, list | tuple) else [value]
    kinds = set(map(type, items))
    return f"== pytest.approx({code})" if float in kinds and kinds <= {int, float} else f"== {code}"


def _format_call(name: str, call: RecordedCall) -> str:
    parts = (f"{'' if key.isdigit() else f'{key}='}{value!r}" for key, value in call.arguments.items())
    return f"{name}({', '.join(parts)})"
