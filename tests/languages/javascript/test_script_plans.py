"""How a test script is expanded into steps, and which folders are components. Nothing is run."""

from types import SimpleNamespace

import pytest

from selfcorrect.core.verdict import MODEL_TESTS_HEADER
from selfcorrect.execution.check import CheckOptions
from selfcorrect.languages.components import detect_components
from selfcorrect.languages.javascript import JavaScript
from selfcorrect.languages.javascript.dependencies.manifests import NpmManifests
from selfcorrect.languages.javascript.runner_options import kept_arguments
from selfcorrect.languages.javascript.test_job import select_steps, suite_variables
from selfcorrect.languages.javascript.test_runner import JavaScriptSuiteRun
from selfcorrect.languages.javascript.test_script import plan_test_steps
from selfcorrect.languages.javascript.workspaces import workspace_members
from selfcorrect_sandboxes import Execution, Limits
from tests.languages.javascript.test_static_analysis import tree

JS = JavaScript()
TEST = 'test("a", () => {});'
MEMBERS = {
    "packages/app/package.json": {"name": "@x/app", "scripts": {"test": "jest"}, "dependencies": {"lib": "*"}},
    "packages/app/a.test.js": TEST,
    "packages/lib/package.json": {"name": "lib", "scripts": {"test": "mocha", "build": "tsc"}},
    "packages/lib/test/a.js": TEST,
    "packages/types/package.json": {"name": "types"},
    "packages/types/a.test-d.ts": TEST,
}
WEB = {"web/package.json": {"scripts": {"test": "ava"}}, "web/test.js": TEST}
APP, LIB = "packages/app", "packages/lib"


def project(test, files=None, **scripts):
    manifest = {"scripts": {"test": test, **scripts} if test else {}, "workspaces": ["packages/*"]}
    return tree({"package.json": manifest, **(files or {})})


@pytest.mark.parametrize(
    ("script", "steps"),
    [
        ("xo && c8 ava && tsd", [("xo", None), ("c8 ava", "ava"), ("tsd", None)]),
        ("cross-env X=1 nyc --reporter=text mocha -R dot", [("X=1 nyc --reporter=text mocha -R dot", "mocha")]),
        ("nyc --100 npm run unit", [("nyc --100 tape test/*.js", "tape")]),
        ("istanbul cover node_modules/mocha/bin/_mocha", [("istanbul cover node_modules/mocha/bin/_mocha", "mocha")]),
        ("npm run --silent unit | tap-spec", [("tape test/*.js", "tape")]),
        ("yarn unit --x", [("tape test/*.js --x", "tape")]),
        ("./node_modules/.bin/c8 tap && tap report", [("./node_modules/.bin/c8 tap", "tap"), ("tap report", None)]),
        ("pnpm tap --100", [("tap --100", "tap")]),
        ("npm-run-all --serial lint 'un* -- -x'", [("eslint .", None), ("tape test/*.js -x", "tape")]),
        ("concurrently npm:lint 'npx -y ava'", [("eslint .", None), ("ava", "ava")]),
        ("npm install && node test", [("node test", "tape")]),
        ("npm run absent", [("npm run absent", None)]),
        ("mocha\nava \\\n -x |\n cat", [("mocha", "mocha"), ("ava -x", "ava")]),
        ("npm run unit & npm run lint", [("sh -c 'npm run unit & npm run lint'", None)]),
        ("run-p --max-parallel 2 lint unit", [("eslint .", None), ("tape test/*.js", "tape")]),
        ("run-s lint '{unit,e2e}'", [("run-s lint '{unit,e2e}'", None)]),
        ("concurrently npm:lint 'npm:un*(!e2e)'", [("concurrently npm:lint 'npm:un*(!e2e)'", None)]),
        ("pnpm run '/^un/'", [("pnpm run '/^un/'", None)]),
        ("lab -r lcov | coveralls", [("lab -r lcov", None)]),
        ("for f in a b; do node $f; done", [("sh -c 'for f in a b; do node $f; done'", None)]),
        ("a || (b && c)", [("sh -c 'a || (b && c)'", None)]),
    ],
)
def test_chains_and_wrappers(script, steps):
    files = project(script, {"test/index.js": 'require("tape");'}, unit="tape test/*.js", lint="eslint .")

    assert [(str(step), step.runner) for step in plan_test_steps(files)] == steps


@pytest.mark.parametrize(
    ("script", "folders"),
    [
        ("npm test --workspaces --if-present", [LIB, APP]),
        ("npm run test -w packages/app", [APP]),
        ("npm --prefix packages/lib test", [LIB]),
        ("pnpm -r test", [LIB, APP]),
        ("pnpm --dir packages/app test", [APP]),
        ("pnpm --filter '!lib' run test", [APP]),
        ("pnpm --filter=./packages/** test", [LIB, APP]),
        ("yarn workspaces foreach -Apt --exclude lib run test", [APP]),
        ("yarn workspaces run test", [LIB, APP]),
        ("yarn workspace @x/app test", [APP]),
        ("yarn workspace @x/app jest", [APP]),
        ("pnpm --filter lib vitest run", [LIB]),
        ("bun run --filter lib test", [LIB]),
        ("turbo run build test --concurrency 2", [LIB, LIB, APP]),
        ("lerna run test --stream --scope '@x/*'", [APP]),
        ("nx run-many -t test", [LIB, APP]),
        ("cd packages/app && npm test && cd ../lib && npm t", [APP, LIB]),
        ("(cd packages/app && npm test) && ava", [APP, ""]),
    ],
)
def test_a_script_is_followed_into_other_folders(script, folders):
    steps = plan_test_steps(project(script, MEMBERS))

    assert [step.folder for step in steps] == folders
    assert steps[-1].runner


@pytest.mark.parametrize(
    ("script", "needs"),
    [
        ("npm audit --production", "the network"),
        ("npx npm@'>= 10.2' audit --production", "the network"),
        ("pnpm audit", "the network"),
        ("cat lcov.info | coveralls", "the network"),
        ("bunx playwright test", "a browser"),
        ("karma start --single-run", "a browser"),
        ("node scripts/audit.js", None),
        ("tap | coveralls", None),
        ("node test.js | coveralls", None),
        ("nyc report --reporter=text-lcov | coveralls", "the network"),
    ],
)
def test_what_a_step_needs(script, needs):
    assert [step.needs for step in plan_test_steps(project(script))] == [needs]


@pytest.mark.parametrize(
    ("script", "files", "roots"),
    [
        pytest.param("pnpm -r test", {}, [APP, LIB], id="fans-out"),
        pytest.param(None, {}, [APP, LIB], id="no-script"),
        pytest.param("eslint . && pnpm -r test", {}, [""], id="has-steps-of-its-own"),
        pytest.param("vitest run", {}, [""], id="searches-everywhere"),
        pytest.param(None, {"vitest.config.ts": 'test: { projects: ["packages/*"] }'}, [""], id="projects"),
        pytest.param("mocha 'packages/*/**/*.js'", {}, [""], id="pattern"),
        pytest.param("mocha", {"test/a.js": TEST}, ["", APP, LIB], id="own-folder"),
        pytest.param("jest", {"jest.config.js": 'roots: ["<rootDir>/src"]', "src/a.test.js": TEST}, ["", APP, LIB]),
        pytest.param("jest", {"esm/package.json": {"type": "module"}, "esm/a.test.js": TEST}, [""], id="type-only"),
        pytest.param("jest", WEB, ["", "web"]),
        pytest.param("pnpm --dir web test && pnpm -r test", WEB, ["", "web"], id="outside-the-workspace"),
        pytest.param("pnpm --dir web test -x && pnpm -r test", WEB, [""], id="with-arguments"),
        pytest.param(None, {"pnpm-workspace.yaml": "\ufeffpackages:\r\n  - 'packages/**'\r\n"}, [APP, LIB], id="pnpm"),
    ],
)
def test_the_components_of_a_workspace(script, files, roots):
    files = project(script, MEMBERS | files)

    assert sorted(component.root for component in detect_components(files)) == roots


def test_lerna_packages_that_are_installed_apart_are_components():
    files = tree({"package.json": {"scripts": {"test": "xo && lerna run test"}}, "lerna.json": {}, **MEMBERS})

    assert [each.root for each in detect_components(files)] == [APP, LIB]


def test_type_tests_and_benchmarks_make_no_component():
    others = {"packages/types/test/a.test-d.ts": TEST, "packages/types/bench/test-speed.js": TEST}

    assert [each.root for each in detect_components(project("pnpm -r test", MEMBERS | others))] == [APP, LIB]


@pytest.mark.parametrize(
    ("script", "steps"),
    [
        ("node test", ["node test", "node test/new.test.js"]),
        ("tape test/index.js", ["tape test/index.js test/new.test.js"]),
        ("tape 'test/**/*.js'", ["tape 'test/**/*.js'"]),
    ],
)
def test_a_models_test_file_is_added_to_a_script_that_would_miss_it(script, steps):
    files = project(script, {"test/index.js": 'require("tape");', "test/new.test.js": f"// {MODEL_TESTS_HEADER}"})

    assert list(map(str, select_steps(files, CheckOptions()))) == steps


def test_a_run_of_selected_tests_leaves_out_the_other_members():
    files = project("pnpm -r build && xo && pnpm -r test", MEMBERS)

    assert list(map(str, select_steps(files, CheckOptions(only={f"{APP}/a.test.js::a"})))) == ["tsc", "jest"]


@pytest.mark.parametrize(
    ("files", "path"),
    [
        ({".mocharc.yml": "require:\n  - ./boot.js\n"}, "boot.js"),
        ({"test/mocha.opts": "--require lib/boot\n"}, "lib/boot.js"),
        ({"package.json": {"ava": {"require": ["./boot"]}}}, "boot.js"),
        ({".taprc": "before: scripts/boot.js\n"}, "scripts/boot.js"),
        ({"package.json": {"scripts": {"test": "mocha --file lib/boot"}}}, "lib/boot.js"),
        ({}, "ava.config.mjs"),
        ({}, "tap-snapshots/test/a.js.test.cjs"),
        ({}, "test.js"),
    ],
)
def test_the_settings_of_mocha_ava_and_tap_are_frozen(files, path):
    assert path in JS.frozen_files(tree({**files, path: ""}))


def test_the_entry_points_of_a_package_are_not_frozen():
    files = tree({"package.json": {"exports": {"require": "./index.js"}, "ava": {}}, "index.js": ""})

    assert "index.js" not in JS.frozen_files(files)


def test_colour_is_turned_off_unless_the_tests_control_it():
    assert suite_variables(tree({"a.test.js": TEST}))["NO_COLOR"] == "1"
    controlling = suite_variables(tree({"a.test.js": f"process.env.FORCE_COLOR = '1'; {TEST}"}))
    assert controlling.keys().isdisjoint({"NO_COLOR", "FORCE_COLOR"})


def test_a_call_in_the_members_is_never_dropped():
    with_root = project("npm run unit --workspaces --if-present --include-workspace-root", MEMBERS, unit="ava")
    assert [(step.folder, step.runner) for step in plan_test_steps(with_root)] == [("", "ava")]
    for call in ("pnpm -r run '/^test/'", "npm run absent --workspaces"):
        assert list(map(str, plan_test_steps(project(f"ava && {call}", MEMBERS)))) == ["ava", call]


def test_a_script_that_starts_nodes_runner_itself_is_not_run_as_a_test_file():
    files = project("node all.js", {"all.js": 'import { run } from "node:test";'})

    assert list(map(str, plan_test_steps(files))) == ["node all.js"]


@pytest.mark.parametrize(
    ("patterns", "members"),
    [(["a/**"], ["a", "a/b", "a/b/test"]), (["./a/*/"], ["a/b"]), (["**", "!a/*", "!**/test/**"], ["a"])],
)
def test_the_tests_and_the_install_have_the_same_members(patterns, members):
    manifests = {f"{folder}/package.json": {} for folder in ("a", "a/b", "a/b/test")}
    files = tree({"package.json": {"workspaces": patterns}, **manifests})

    assert sorted(workspace_members(files)) == members
    assert sorted(NpmManifests.from_tree(files).packages) == ["", *members]


@pytest.mark.parametrize(
    ("step", "output", "needs_git"),
    [
        ("template-oss-check", '"repository" is expected to be removed', True),
        ("git diff --exit-code", "warning: Not a git repository. Use --no-index", True),
        ("lint-staged", "Current directory is not a git directory!", True),
        ("eslint .", "1 problem", False),
    ],
)
def test_a_step_that_fails_without_the_repository_is_a_gap(step, output, needs_git):
    files = project("tap", {"a.test.js": TEST}, posttest=step)
    artifacts = {"step-0": b"ok 1 - a\n1..1\n", "step-1": output.encode(), "step-1-failed": b"1\n"}
    execution = Execution(0, "", "", 0, "/work", artifacts=artifacts)
    sandboxes = SimpleNamespace(limits=Limits())

    result = JavaScriptSuiteRun(plan_test_steps(files), execution, files, sandboxes, lambda _: "user-tests").to_result()

    gap = f"`{step}` in the test script did not run: it needs the project's git repository"
    assert [each.startswith(gap) for each in result.gaps] == ([True] if needs_git else [])
    assert len(result.findings) == (0 if needs_git else 1)


@pytest.mark.parametrize(
    ("script", "kept"),
    [
        ("vitest -w src/a", "src/a"),
        ("vitest -u src/a --bail 1 --reporter dot --outputFile.json out.json src/b", "src/a src/b"),
        ("vitest --update all --watch false --max-workers 2 src/a", "src/a"),
        ("vitest --watch run src/a", "src/a"),
        ("vitest related --coverage --run src/a", "related src/a --coverage"),
        ("jest -w 2 src/a", "src/a"),
        ("jest -w2 --max-workers=50% --run-in-band -iu src/a", "src/a"),
        ("jest --bail src/a -b 3 --watchAll false", "src/a"),
        ("jest src/a --reporters default jest-junit -t name", "src/a -t name"),
        ("jest --testPathIgnorePatterns e2e --ci src/a", "src/a --testPathIgnorePatterns e2e"),
        ("node --test --test-reporter spec --watch-path lib --import tsx --watch a.js", "--import tsx a.js"),
        ("mocha -w test/a -b true -R dot -u tdd -i -g slow", "test/a -u tdd -i -g slow"),
        ("ava -w test/a -t test/b --fail-fast false", "test/a test/b"),
        ("tap run -Rdot -j 4 -b test/a -t 60", "test/a -t 60"),
    ],
)
def test_a_dropped_option_takes_its_own_value_along_and_no_other_word(script, kept):
    (step,) = plan_test_steps(project(script))
    assert " ".join(kept_arguments(step)) == kept
