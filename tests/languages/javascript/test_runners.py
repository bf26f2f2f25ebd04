"""Jest, Vitest and `node --test`, each held to the same behaviour."""

import pytest

from selfcorrect.core.verdict import Counts
from tests.support.project import Script, block

CALC = """function add(a, b) {
  return a - b;
}

function first(list) {
  return list.head.value;
}
"""
ADD = block("function add(a, b) {\n  return a + b;\n}", language="js")
SPIN = "function add() {\n  const end = Date.now() + 60000;\n  while (Date.now() < end);\n}"


def test_every_outcome_is_counted_named_and_located(runner):
    runner.write({"calc.js": runner.exporting(CALC, "add", "first")})
    runner.with_tests("""describe("add", () => {
          test("same", () => same(calc.add(1, 0), 1));
          test("same", () => same(calc.add(1, 2), 3));
          test.skip("later", () => {});
          test.todo("some day");
        });
        test("first", () => calc.first([]));""")
    runner.with_tests('test("x", () => same(calc.x, 1));', "absent.test.js", "./absent.js")
    runner.write({"bad.js": runner.exporting("const a = 1;\nconst b = (;", "a")})
    runner.with_tests('test("x", () => same(calc.a, 1));', "bad.test.js", "./bad.js")

    result = runner.validate()

    assert result.tests == Counts(passed=1, failed=2, errors=2, skipped=2)
    found = {finding.test: finding for finding in result.findings}
    wrong, thrown = found["calc.test.js::add > same #2"], found["calc.test.js::first"]
    assert (wrong.kind, wrong.file, wrong.expected, wrong.actual) == ("assertion", "calc.test.js", "3", "-1")
    assert (thrown.kind, thrown.location) == ("runtime", "calc.js:6")
    assert [frame.file for frame in thrown.frames] == ["calc.test.js", "calc.js"]
    assert found["absent.test.js"].kind == "import"
    assert (found["bad.test.js"].kind, found["bad.test.js"].location) == ("syntax", "bad.js:2")


@pytest.mark.no_search
def test_fix_finds_the_function_by_coverage_and_changes_only_that(runner):
    helpers = "function twice(a) {\n  return add(a, a);\n}\n\nfunction zero() {\n  return 0;\n}\n\n"
    before = runner.exporting(helpers + CALC, "add", "twice", "zero")
    runner.write({"calc.js": before})
    runner.with_tests("""describe("calc", () => { test("a", () => same(calc.zero(), 0)); });
        test("b", () => same(calc.twice(2), 4));
        describe("calc", () => { test("c", () => same(calc[["a", "dd"].join("")](1, 2), 3)); });""")

    result = runner.fix(Script(ADD), analyze="never")

    assert (result.status, result.evidence, result.tests) == ("passed", "user-tests", Counts(passed=3))
    assert runner.read("calc.js") == before.replace("a - b", "a + b")
    steps = [event.text for event in runner.events if getattr(event, "text", "").startswith("Repairing")]
    assert steps[0].startswith("Repairing calc.js::add")
    assert "zero" not in steps[0]


def test_develop_writes_the_file_that_the_tests_import(runner):
    runner.with_tests('describe("add", () => { test("sums", () => same(calc.add(1, 2), 3)); });')
    reply = block(runner.exporting("const add = (a, b) => a + b;\nconsole.log(add(1, 2));", "add"), language="js")

    result = runner.develop("Write a function that adds.", Script(reply))

    assert (result.status, result.evidence, result.changed) == ("passed", "user-tests", ("calc.js",))
    assert "console.log" not in runner.read("calc.js")


def test_an_exit_in_the_middle_is_no_pass(runner):
    runner.write({"calc.js": runner.exporting("function add() {\n  process.exit(0);\n}", "add")})
    runner.with_tests("""const pause = () => new Promise((done) => setTimeout(done, 20));
        test("before", pause);
        test("sums", async () => { await pause(); same(calc.add(1, 2), 3); });""")

    result = runner.validate()

    assert result.status != "passed"
    assert any("exit" in finding.message for finding in result.findings)


def test_a_hang_names_its_file(runner):
    runner.write({"calc.js": runner.exporting(SPIN, "add")})
    runner.with_tests('test("sums", () => same(calc.add(1, 2), 3));')

    result = runner.validate(timeout=2 if runner.name == "node" else 6)

    assert result.failure == "timeout"
    assert result.findings[0].test == "calc.test.js"


def test_a_failing_hook_fails_the_run(runner):
    runner.write({"calc.js": ""})
    runner.with_tests('describe("a", () => { afterAll(() => { throw new Error("hook"); }); test("b", () => {}); });')

    result = runner.validate()

    assert result.status == "failed"
    assert "hook" in result.findings[0].message


@pytest.mark.no_search
@pytest.mark.parametrize(
    ("script", "heading", "settings"),
    [
        ("jest", "", {"jest": {"preset": "ts-jest", "transform": {"ts$": ["ts-jest", {"isolatedModules": True}]}}}),
        ("vitest run", 'import { test } from "vitest";', {}),
        ("node --import tsx --test src/*.test.ts", 'import { test } from "node:test";', {}),
    ],
    ids=["jest", "vitest", "node"],
)
def test_typescript_is_fixed_through_the_projects_runner(npm, script, heading, settings):
    before = "export interface Pair {\n  a: number;\n  b: number;\n}\n\nexport function add({ a, b }: Pair): number {\n"
    project = npm(script, **settings).write({
        "src/calc.ts": before + "  return a - b;\n}\n",
        "src/calc.test.ts": f"""{heading} import {{ ok }} from "node:assert"; import {{ add }} from "./calc";
            test("sums", () => ok(add({{ a: 1, b: 2 }}) === 3));""",
    })  # fmt: skip
    reply = block("function add({ a, b }: Pair): number {\n  return a + b;\n}", language="ts")

    assert project.fix(Script(reply)).status == "passed"
    assert project.read("src/calc.ts") == before + "  return a + b;\n}\n"


def test_a_missing_snapshot_fails_instead_of_being_written(npm):
    project = npm("jest -u && vitest run --update --globals")
    project.write({"a.test.js": 'test("a", () => expect(1).toMatchSnapshot());'})

    assert project.validate().tests == Counts(failed=2)


def test_finding_no_tests_is_no_pass(npm):
    project = npm("jest --passWithNoTests nowhere", jest={"passWithNoTests": True})

    assert project.write({"a.test.js": 'test("a", () => {});'}).validate().failure == "no-tests"
