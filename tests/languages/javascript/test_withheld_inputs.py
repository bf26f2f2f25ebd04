"""What the sandbox withheld is noticed under each runner."""

from tests.validator.test_withheld_inputs import assert_names

CODE = """
const LEVEL = Number(process.env.FROM_SHELL ?? 0);
function file() {
  return fs.existsSync("local.cfg") ? 7 : 0;
}
function level() {
  return LEVEL;
}
function program() {
  return child.spawnSync("rate-tool").status;
}
function secret() {
  return process.env.FROM_DOTENV.length;
}
function add() {
  return 8;
}
"""
EXPECTED = {"file": "local.cfg", "level": "FROM_SHELL", "program": "rate-tool", "secret": ".env", "add": None}


def test_needs_are_named_and_bugs_stay_bugs(runner, monkeypatch):
    monkeypatch.setenv("FROM_SHELL", "7")
    load = 'import {} from "node:{}";' if runner.name == "vitest" else 'const {} = require("node:{}");'
    code = f"{load.format('fs', 'fs')}\n{load.format('child', 'child_process')}{CODE}"
    runner.write({".gitignore": ".env\n*.cfg\n", ".env": "FROM_DOTENV=1\n", "local.cfg": "7"})
    runner.write({"calc.js": runner.exporting(code, *EXPECTED)})
    tests = "".join(f'test("{name}", () => {{\n  same(calc.{name}(), 7);\n}});\n' for name in EXPECTED)
    deleting = 'test("deleted", () => {\n  delete process.env.FROM_DOTENV;\n  same(calc.secret(), 7);\n});\n'
    assert_names(runner.with_tests(tests + deleting).validate(), {**EXPECTED, "deleted": None})
