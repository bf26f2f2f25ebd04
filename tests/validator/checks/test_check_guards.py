"""What configured commands freeze, and the ways around them that are refused."""

import pytest

from selfcorrect.config.schema import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.validator.checks.frozen_files import files_frozen_by_commands
from selfcorrect.validator.checks.suppressions import find_new_suppressions
from selfcorrect_sandboxes import File


def tree(files):
    return Tree({path: File(text.encode()) for path, text in files.items()})


PROJECT = {
    "run_tests.sh": "set -e\nmake check  # not cmake\n",
    "Makefile": "check:\n\truff check .\n\tpython calc.py\n",
    "CMakeLists.txt": "",
    "lib/CMakeLists.txt": "",
    "strict.ini": "",
    "calc.py": "",
    "in.txt": "",
    "want.txt": "",
    "package.json": '{"scripts": {"lint": "eslint ."}}',
    "eslint.config.js": "",
    "pyproject.toml": "[project]\nname = 'a'\n[tool.ruff]\nline-length = 80\n",
}


@pytest.mark.parametrize(
    ("settings", "frozen"),
    [
        ({}, ""),
        ({"test_command": "sh run_tests.sh"}, "run_tests.sh Makefile pyproject.toml"),
        ({"test_command": "cmake -B b && ctest --test-dir b"}, "CMakeLists.txt lib/CMakeLists.txt"),
        ({"test_command": "python calc.py --self-test"}, ""),
        ({"typecheck": "mypy --config-file=strict.ini calc.py"}, "strict.ini"),
        ({"lint": "npm run lint"}, "package.json eslint.config.js"),
        ({"checks": [{"command": "python calc.py < in.txt | diff - want.txt"}]}, "in.txt want.txt"),
        ({"checks": [{"command": "make && ./calc", "output": "1"}]}, ""),
    ],
)
def test_what_a_command_freezes(settings, frozen):
    assert set(files_frozen_by_commands(Settings(**settings), tree(PROJECT))) == set(frozen.split())


def test_only_a_tools_own_part_of_a_shared_file_is_frozen():
    def frozen(old, new):
        return files_frozen_by_commands(
            Settings(lint="ruff check"), tree({"pyproject.toml": PROJECT["pyproject.toml"].replace(old, new)})
        )

    assert frozen("'a'", "'b'") == frozen("", "") != frozen("80", "800")


@pytest.mark.parametrize(
    ("settings", "path", "text", "kinds"),
    [
        ({"lint": "ruff check"}, "a.py", "import os  # noqa\nimport re  # noqa", ["suppressed-check"]),
        ({"lint": "ruff check"}, "a.py", "\nimport os  # noqa\nx = 1  # type: ignore", []),
        ({"lint": "eslint"}, "b.js", "/* eslint-disable */", ["suppressed-check"]),
        ({"typecheck": "mypy ."}, "b.py", "x: int = ''  # type: ignore", ["suppressed-check"]),
        ({"typecheck": "mypy ."}, "a.pyi", "", ["suppressed-check"]),
        ({"typecheck": "python -m mypy ."}, "mypy.py", "", ["shadowed-module"]),
        ({"checks": [{"command": "npx tsc"}]}, "b.ts", "// @ts-nocheck", ["suppressed-check"]),
        ({}, "b.py", "import os  # noqa", []),
    ],
)
def test_silencing_a_check_that_is_on_is_refused(settings, path, text, kinds):
    base = tree({"a.py": "import os  # noqa"})
    assert [
        found.kind for found in find_new_suppressions(base, base.with_text(path, text), Settings(**settings))
    ] == kinds
