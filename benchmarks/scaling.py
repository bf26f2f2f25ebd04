"""`python -m benchmarks.scaling` prints the cost of a usual project, of one ten times its size, and their ratio."""

import argparse
from collections.abc import Callable

from benchmarks.manifest import Bug
from benchmarks.product import Finished, print_heading, print_row, selfcorrect, written_out
from benchmarks.scripted import ScriptedModel
from selfcorrect.core.tree import Tree
from selfcorrect_sandboxes import File

FUNCTIONS = 20
"""The number of functions in each module."""

_FUNCTION = """
def total_{number}(values):
    total = 0
    for value in values:
        if value > 0:
            total += scaled(value, {number})
    return total

"""
_TEST = """
def test_total_{number}():
    assert {module}.total_{number}([1, -2, 3]) == 4 * {number}

"""
_WRONG_RESULT = Bug(file="shop/part_0/module_0.py", line=16, search="+=", replace="-=")
_NOTHING_LOADS = Bug(file="shop/common.py", line=2, search="*", replace="* *")


def generated(modules: int) -> Tree:
    """Generate a project with this many modules, and a passing test for each function."""
    texts = {"shop/__init__.py": "", "shop/common.py": "def scaled(value, factor):\n    return value * factor\n"}
    for index in range(modules):
        part, module = f"part_{index // 10}", f"module_{index}"
        numbers = range(index * FUNCTIONS, (index + 1) * FUNCTIONS)
        code, tests = ("".join(each.format(number=n, module=module) for n in numbers) for each in (_FUNCTION, _TEST))
        texts[f"shop/{part}/__init__.py"] = ""
        texts[f"shop/{part}/{module}.py"] = f"from shop.common import scaled\n\n{code}"
        texts[f"tests/{part}/test_{module}.py"] = f"from shop.{part} import {module}\n\n{tests}"
    return Tree({path: File(text.encode()) for path, text in texts.items()})


def _validate(tree: Tree, settings: dict[str, object]) -> Finished:
    with written_out(tree) as folder:
        return selfcorrect("validate", folder, settings)


def _fixing(bug: Bug) -> Callable[[Tree, dict[str, object]], Finished]:
    def fix(tree: Tree, settings: dict[str, object]) -> Finished:
        with written_out(bug.planted_in(tree)) as folder, ScriptedModel(tree, bug) as model:
            return selfcorrect("fix", folder, settings, *model.flags)

    return fix


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modules", type=int, default=50, help="in the usual project")
    parser.add_argument("--sandbox", default="local", help="memory inside a container is not seen")
    args = parser.parse_args()
    settings = {"sandbox": args.sandbox, "timeout": 600}
    trees = generated(args.modules), generated(10 * args.modules)
    commands = {
        "`validate`": _validate,
        "`fix`, one test fails": _fixing(_WRONG_RESULT),
        "`fix`, no test file loads": _fixing(_NOTHING_LOADS),
    }
    print_heading("Command", "Seconds", "CPU seconds", "Peak MiB")
    for name, command in commands.items():
        usual, large = (command(tree, settings) for tree in trees)
        if failed := [each.result for each in (usual, large) if each.result["status"] != "passed"]:
            raise SystemExit(f"{name} did not pass: {failed[0]['message']}")
        pairs = zip(*((each.seconds, each.cpu_seconds, each.peak_mib) for each in (usual, large)), strict=True)
        print_row(name, *(f"{before:.1f} to {after:.1f} ({after / before:.1f}×)" for before, after in pairs))


if __name__ == "__main__":
    main()
