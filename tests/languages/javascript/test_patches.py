"""A candidate's patches are applied, and their code never runs with the network."""

from dataclasses import replace

import pytest

from selfcorrect.dependencies.environment import DependencyError
from selfcorrect.dependencies.indexes import IndexConfig
from selfcorrect.languages.javascript.dependencies.environment import resolve_node_environment
from tests.support.environments import shell

NEEDS_X = {"dependencies": {"x": "1"}}
USES_PATCH_PACKAGE = {"scripts": {"postinstall": "patch-package"}, "dependencies": {"x": "1", "patch-package": "8"}}
PNPM_PATCHES = {"package.json": NEEDS_X, "pnpm-workspace.yaml": "patchedDependencies: {x: patches/x.patch}"}


def new_file(path, line):
    return f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{line}\n"


@pytest.fixture
def resolve(make_tree, make_request):
    def environment(files, change, **options):
        request = make_request(make_tree(files), **options)
        return resolve_node_environment(make_tree(files | change), request).environment

    return environment


@pytest.mark.parametrize(
    "change",
    [
        {"patches/x+1.0.0.patch": "new"},
        {"patches/x+1.0.0.patch": "new", "package.json": USES_PATCH_PACKAGE | {"devDependencies": {"y": "1"}}},
        {"pnpm-workspace.yaml": "patchedDependencies: {patch-package: own.patch}", "own.patch": "new"},
    ],
)
def test_patch_package_runs_offline_after_any_change_to_the_packages(resolve, change):
    files = {"package.json": USES_PATCH_PACKAGE, "patches/x+1.0.0.patch": "old", "pnpm-workspace.yaml": ""}
    steps = resolve(files, change).install.steps
    assert [step.offline for step in steps if "patch-package" in step.command[0]] == [True]
    assert dict(steps[-1].files) == {"patches/x+1.0.0.patch": (files | change)["patches/x+1.0.0.patch"]}
    assert not any(step.offline for step in resolve(files, {}).install.steps)


def test_no_script_of_another_workspace_runs_after_a_candidates_patch(resolve):
    top = {"package.json": NEEDS_X | {"scripts": {"test": "cd app && npm test"}}, "app/package.json": NEEDS_X}
    change = {"patches/x.patch": "new", "app/package.json": {"dependencies": {"x": "1", "y": "1"}}}
    steps = resolve(PNPM_PATCHES | top | {"patches/x.patch": "old"}, change).install.steps
    order = [(step.folder, "--without-git" in step.command) for step in steps if step.command[0] == "sh"]
    # The code in a folder can load the packages above it, so the top one changes last.
    assert order == [("", False)] * 2 + [("app", False)] * 2 + [("app", True)] + [("", True)] * 2


@pytest.mark.parametrize(
    "patch",
    [
        new_file("../../../../../.selfcorrect/run.sh", "x"),
        new_file("/deps/.pnpmfile.cjs", "x"),
        new_file("node_modules/top/.pnpmfile.cjs", "x"),
        "--- /dev/null\n+++ /deps/x\n",
        "--- /dev/null\r\n+++ b/..\\x\r\n",
        'diff --git "a/\\056\\056/x" "b/\\056\\056/x"\n',
        "diff --git a/x b/y\nrename from x\nrename to /deps/x\n",
        "diff --git a/x b/x\nnew file mode 120000\n",
    ],
)
def test_a_patch_that_the_package_manager_applies_must_stay_in_its_package(resolve, patch):
    with pytest.raises(DependencyError, match=r"patches/x\.patch names a file outside"):
        resolve(PNPM_PATCHES, {"patches/x.patch": patch})
    assert resolve(PNPM_PATCHES | {"patches/x.patch": patch}, {}).install  # the user's own is trusted


def test_a_patchs_content_may_name_other_folders(resolve):
    patch = new_file("lib/[...id].js", "require('../../node_modules/y')")
    steps = resolve(PNPM_PATCHES, {"patches/x.patch": patch}).install.steps
    assert ("patches/x.patch", patch) in [file for step in steps for file in step.files]


@pytest.mark.parametrize("backend", ["local"], indirect=True)
def test_code_that_patch_package_loads_has_no_network(backend, npm, index, resolve):
    index.add_node("@my/a")
    index.add_node("@my/x")
    machine = IndexConfig.from_user_config()
    indexes = replace(machine, npm=(*machine.npm, ("@my:registry", index.url)))
    manifest = USES_PATCH_PACKAGE | {"dependencies": {"@my/a": "1", "@my/x": "1", "patch-package": "8.0.0"}}
    # patch-package gets a package's version with `require`, which takes package.json.js if that is all there is.
    fetch = f"fetch('{index.url}/reached').catch((error) => console.log(error.cause.code))"
    run = f"""require('child_process').execSync(`node -e "{fetch}" > ${{__dirname}}/error`)"""
    code = f"{run}; exports.version = '1.0.0'"
    path = "node_modules/@my/x/package.json"
    rename = f"diff --git a/{path} b/{path}.old\nrename from {path}\nrename to {path}.old\n"
    change = {
        "patches/@my+a+1.0.0.patch": rename + new_file(f"{path}.js", code),
        "patches/@my+x+1.0.0.patch": new_file("node_modules/@my/x/added.js", ""),
    }
    environment = resolve({"package.json": manifest}, change, sandbox="local", indexes=indexes)
    output = shell(backend, environment, "cat node_modules/@my/x/error")
    assert "/reached" not in index.requests
    assert output == "EACCES\n"
