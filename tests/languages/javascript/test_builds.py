"""A Node project is built when its tests load what a script makes, and only then."""

import json
import re

import pytest

from selfcorrect.languages.javascript.dependencies.environment import resolve_node_environment
from tests.support.project import Script, block

BUILDS = {"name": "lib", "main": "dist/index.js", "scripts": {"build": "tsc", "test": "jest", "prepare": "husky"}}
SOURCE_CONDITION = {"exports": {".": {"my-source": "./src/index.ts", "default": "./dist/index.js"}}}


def scripts(**more):
    return {"scripts": BUILDS["scripts"] | more}


@pytest.fixture
def plan(make_tree, make_request):
    def build(files, **options):
        tree = make_tree(files)
        return resolve_node_environment(tree, make_request(tree, **options)).build

    return build


def steps(build):
    return re.findall(r"\(cd \./(\S*) && \w+ (?:run|exec) (.*) 2>&1\)", build.command[-1]) if build else []


@pytest.mark.parametrize(
    ("fields", "test", "files", "script"),
    [
        ({}, "import a from './dist/a.js'", {}, "build"),
        ({}, "const lib = require('./')", {}, "build"),
        ({}, "import {\n  a,\n} from 'lib'", {}, "build"),
        (SOURCE_CONDITION, "import a from 'lib'", {}, "build"),
        ({"exports": {"./*": "./esm/*.js"}}, "import a from 'lib/a'", {}, "build"),
        ({}, "import a from './dist/a.js'", {"dist/a.js": "// committed"}, "build"),
        ({}, "import a from './lib/a'", {"tsconfig.json": '{"compilerOptions": {\n"outDir": "./lib"}}'}, "build"),
        ({"bin": "dist/cli.js"}, "spawn('node', [join(root, 'dist', 'cli.js')])", {}, "build"),
        (scripts(test="node --test dist/"), "", {}, "build"),
        (scripts(test="tsc --noEmit && jest"), "import a from 'lib'", {}, "build"),
        ({"scripts": {"prepare": "husky && tsc"}}, "import a from 'lib'", {}, "prepare"),
        (
            scripts(codegen="pegjs"),
            "require('./a')",
            {"a.js": "require('./parser')", ".gitignore": "parser.js"},
            "codegen",
        ),
        ({}, "", {"binding.gyp": "{}"}, "--offline -c 'node-gyp rebuild'"),
        ({}, "if (!existsSync(out)) throw new Error(`No bundle. Run \\`npm run build\\` first.`)", {}, "build"),
        (scripts(**{"build:css": "sass"}), "// run yarn build:css before these tests", {}, "build:css"),
        ({}, "expect(help).toContain('npm run build')", {}, None),
        ({}, "// run npm run compile first", {}, None),
        ({}, "import a from './src/index.js'", {}, None),
        ({}, "import a from './src/not-yet-written.js'", {}, None),
        ({}, "import type { A } from 'lib'\n// import a from 'lib'", {}, None),
        ({}, "import a from './build/script.js'", {"build/script.js": ""}, None),
        ({"jest": {"moduleNameMapper": {"^lib$": "<rootDir>/src"}}}, "import a from 'lib'", {}, None),
        ({}, "import a from 'lib'", {"vitest.config.ts": "alias: { lib: './src' }"}, None),
        (SOURCE_CONDITION, "import a from 'lib'", {"vitest.config.ts": "conditions: ['my-source']"}, None),
        (scripts(pretest="npm run build"), "import a from 'lib'", {}, None),
        (scripts(test="tsc -p . && jest"), "import a from 'lib'", {}, None),
        ({"scripts": {"prepare": "husky install"}}, "import a from 'lib'", {}, None),
    ],
)
def test_a_build_is_planned_only_if_the_tests_need_one(plan, fields, test, files, script):
    build = plan({"package.json": BUILDS | fields, "a.test.js": test, "src/index.ts": "", **files})
    assert steps(build) == ([("", script)] if script else [])


def test_a_test_command_that_builds_or_an_image_of_ones_own_gets_no_build(plan):
    files = {"package.json": BUILDS, "a.test.js": "import a from 'lib'"}
    assert plan(files, test_command="jest")
    assert not plan(files, test_command="npm run build && jest")
    assert not plan(files, test_command="jest", image="mine")


def test_tests_that_run_from_the_output_are_given_to_the_build(plan):
    def inputs(fields, **options):
        return plan({"package.json": BUILDS | fields, "a.test.ts": "import a from 'lib'"}, **options).inputs

    assert "a.test.ts" in inputs(scripts(test="npm run unit", unit="node --test dist/"))
    assert "a.test.ts" in inputs({}, test_command="node --test dist/")
    assert "a.test.ts" not in inputs({})


def test_a_members_test_can_ask_for_the_roots_build(plan):
    files = {"package.json": {"scripts": {"build": "pnpm -r build", "test": "vitest"}}, "lib/package.json": BUILDS}
    files |= {"pnpm-workspace.yaml": "packages: ['*']", "size/package.json": {"name": "size"}}
    assert steps(plan(files | {"size/a.test.js": "throw Error('Run `pnpm build` first')"})) == [("", "build")]


def test_members_are_built_after_those_that_they_depend_on(plan):
    def member(name, *needs):
        return {f"{name}/package.json": BUILDS | {"name": name, "dependencies": dict.fromkeys(needs, "workspace:*")}}

    files = member("app", "b") | member("b", "core") | member("core") | member("unused")
    files |= {"pnpm-workspace.yaml": "packages: ['*']", "app/a.test.js": "require('./a')", "app/a.js": "require('b')"}
    build = plan(files | {"core/a.ts": ""}, root="app")
    assert steps(build) == [("core", "build"), ("b", "build")]
    assert "app/a.test.js" in build.protected - build.inputs.keys()
    [error] = build.parse_errors("Building in core\na.ts(3,1): error TS2304: Cannot find name 'x'.", build.inputs)
    assert (error.file, error.line) == ("core/a.ts", 3)


@pytest.mark.no_search
def test_a_fix_in_a_sibling_package_is_built_before_the_tests_run(node):
    copy = "mkdir -p dist && cp src/add.js dist/add.js"
    manifests = {
        "package.json": {"workspaces": ["app", "lib"], "scripts": {"test": "node --test app/add.test.js"}},
        "app/package.json": {"name": "app", "dependencies": {"lib": "*"}},
        "lib/package.json": {"name": "lib", "main": "dist/add.js", "scripts": {"build": copy}},
    }
    node.write({path: json.dumps(manifest) for path, manifest in manifests.items()})
    node.write({
        "lib/src/add.js": "exports.add = (a, b) => a - b;\n",
        "app/add.test.js": """
            const test = require("node:test");
            test("adds", () => require("node:assert").equal(require("lib").add(2, 3), 5));
            """,
    })  # fmt: skip
    reply = block("exports.add = (a, b) => a + b;", "lib/src/add.js", "javascript")
    result = node.fix(Script(reply), "Fix add in lib/src/add.js.")
    assert (result.status, result.changed) == ("passed", ("lib/src/add.js",)), result.message
    assert "lib/dist/add.js" not in node.files()
