import json
import shutil
import subprocess
from functools import cache

import pytest

from tests.support.needs import missing

# One set for every test, so that it is installed once.
PACKAGES = {"jest": "^29.7", "ts-jest": "^29", "typescript": "^5", "@types/jest": "^29", "vitest": "^3.2", "tsx": "^4"}
SCRIPTS = {"node": "node --test", "jest": "jest", "vitest": "vitest"}
HEADINGS = {
    "node": """const { test, describe, after: afterAll } = require("node:test");
               const same = require("node:assert").deepStrictEqual;""",
    "jest": "const same = (actual, expected) => expect(actual).toEqual(expected);",
    "vitest": """import { test, describe, afterAll, expect } from "vitest";
                 const same = (actual, expected) => expect(actual).toEqual(expected);""",
}


@cache
def _registry_answers():
    asked = ["npm", "view", "jest@29.7.0", "version", "--fetch-retries=0", "--fetch-timeout=20000"]
    return bool(shutil.which("npm")) and subprocess.run(asked, capture_output=True).returncode == 0


@pytest.fixture
def node(project):
    if not shutil.which("node"):
        missing("Node is not installed")
    return project


@pytest.fixture
def npm(node):
    """Gives the project a package.json with the runners in it."""
    if not _registry_answers():
        missing("the npm registry does not answer")

    def declare(test, **rest):
        scripts = {"test": test, **rest.pop("scripts", {})}
        return node.write({"package.json": json.dumps({"scripts": scripts, "devDependencies": PACKAGES, **rest})})

    return declare


@pytest.fixture(params=SCRIPTS)
def runner(request, node):
    """A project for each runner. `with_tests` writes calc.test.js, in which `calc` and `same` are at hand."""
    name = request.param
    if name == "node":
        node.write({"package.json": json.dumps({"scripts": {"test": SCRIPTS[name]}})})
    else:
        request.getfixturevalue("npm")(SCRIPTS[name])

    def with_tests(body, path="calc.test.js", module="./calc.js"):
        load = f'import * as calc from "{module}";' if name == "vitest" else f'const calc = require("{module}");'
        return node.write({path: f"{' '.join(HEADINGS[name].split())} {load}\n{body}\n"})

    def exporting(code, *names):
        listed = f"{{ {', '.join(names)} }};\n"
        return f"{code}\n{'export' if name == 'vitest' else 'module.exports ='} {listed}"

    node.name, node.with_tests, node.exporting = name, with_tests, exporting
    return node
