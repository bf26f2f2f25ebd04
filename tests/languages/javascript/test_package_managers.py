"""The install by npm, pnpm, Yarn or Bun: which tool, which files it gets, and what a candidate may change."""

import json
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest

from selfcorrect.config.schema import Settings
from selfcorrect.dependencies.environment import DependencyError
from selfcorrect.dependencies.indexes import IndexConfig
from selfcorrect.languages.javascript.dependencies.environment import resolve_node_environment
from selfcorrect.languages.javascript.dependencies.package_managers import BUN, PNPM, YARN_BERRY, YARN_CLASSIC
from selfcorrect.languages.javascript.dependencies.semver import satisfies
from selfcorrect.project.host_inputs import read_host_inputs
from selfcorrect.project.reader import read_project
from selfcorrect_sandboxes import GIB, File, Job, Limits

NEEDS_X = {"dependencies": {"x": "^1"}}
PNPM_LOCK = """\
lockfileVersion: '9.0'
importers:
  .:
    dependencies:
      x: {specifier: ^1, version: 1.0.0}
packages:
  x@1.0.0:
    resolution: {integrity: sha512-a}
"""
YARN_LOCK = (
    '# yarn lockfile v1\n\nx@^1:\n  version "1.0.0"\n  resolved "https://registry.yarnpkg.com/x/-/x-1.0.0.tgz#a"\n'
)
BERRY_LOCK = '__metadata:\n  version: 8\n\n"x@npm:^1":\n  version: 1.0.0\n  resolution: "x@npm:1.0.0"\n'
BUN_LOCK = '{"packages": {"x": ["x@1.0.0", "", {}, "sha512-a"],}}'
WORKSPACE = {
    "web/package.json": {"name": "top", "version": "1.0.0"},
    "web/pnpm-workspace.yaml": "packages: ['packages/*', '!packages/alone']\ncatalog: {x: 1.10}",
    "web/pnpm-lock.yaml": PNPM_LOCK,
    "web/packages/a/package.json": {"name": "a", "version": "1.2.0", "dependencies": {"x": "catalog:"}},
    "web/packages/b/package.json": {"name": "b", "version": "1.0.0", "dependencies": {"a": "workspace:^1.1.0"}},
    "web/packages/alone/package.json": NEEDS_X,
}


@pytest.fixture
def resolve(make_tree, make_request):
    def spec(files, change=None, **options):
        return resolve_node_environment(make_tree(files | (change or {})), make_request(make_tree(files), **options))

    return spec


def commands(spec):
    return [" ".join(step.command) for step in spec.environment.install.steps]


def written(spec):
    """The files of the install, as the last step that writes them leaves them."""
    return {path: text for step in spec.environment.install.steps for path, text in step.files}


@pytest.mark.parametrize(
    ("fields", "files", "package", "command"),
    [
        ({}, {"package-lock.json": {}}, None, "npm ci"),
        ({"packageManager": "npm@11.1.0"}, {}, "npm@11.1.0", "npm install"),
        ({}, {"pnpm-lock.yaml": PNPM_LOCK}, "pnpm@10", "--frozen-lockfile"),
        ({}, {"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm@8", "--frozen-lockfile"),
        ({"engines": {"pnpm": "^9"}}, {"pnpm-lock.yaml": PNPM_LOCK}, "pnpm@9", "--frozen-lockfile"),
        ({"packageManager": "pnpm@9.1.0"}, {"package-lock.json": {}}, "pnpm@9.1.0", "--lockfile-only"),
        ({"devEngines": {"packageManager": {"name": "pnpm", "version": "^11"}}}, {}, "pnpm@^11", "pnpm install"),
        ({}, {"yarn.lock": YARN_LOCK}, "yarn@1", "--frozen-lockfile"),
        ({"packageManager": "yarn@4.9.2"}, {"yarn.lock": BERRY_LOCK}, "@yarnpkg/cli-dist@>=4 <=4.9.2", "--immutable"),
        ({}, {".yarnrc.yml": "yarnPath: .yarn/yarn-3.6.4.cjs"}, "@yarnpkg/cli-dist@>=3 <=3.6.4", "--no-immutable"),
        ({}, {"bun.lock": BUN_LOCK}, "bun@1", "--frozen-lockfile"),
    ],
)
def test_the_projects_own_package_manager_installs(resolve, fields, files, package, command):
    steps = commands(resolve({"package.json": NEEDS_X | fields, **files}))
    assert steps[0].startswith(f"npm install {package} ") == bool(package)
    assert command in steps[bool(package)]


def test_members_of_a_workspace_share_an_environment(resolve):
    a, b, top, alone = (
        resolve(WORKSPACE, root=f"web{root}") for root in ("/packages/a", "/packages/b", "", "/packages/alone")
    )
    assert (a.environment, a.limits) == (b.environment, b.limits) == (top.environment, top.limits)
    assert a.environment.install.overlays == tuple(
        f"web{each}/node_modules" for each in ("", "/packages/a", "/packages/b")
    )
    assert json.loads(written(a)["web/pnpm-workspace.yaml"])["catalog"] == {"x": "1.10"}
    assert alone.environment.install.overlays == ("web/packages/alone/node_modules",)


def test_a_folder_that_the_test_script_enters_is_installed_too(resolve):
    files = {"package.json": {"scripts": {"test": "pnpm --dir app test"}}, "app/package.json": NEEDS_X}
    spec = resolve(files | {"app/pnpm-lock.yaml": "lockfileVersion: '6.0'"})
    assert commands(spec)[0].startswith("npm install pnpm@8 ")
    assert "app/node_modules" in spec.environment.install.overlays
    assert [step.folder for step in spec.environment.install.steps if step.files] == ["app"]


def test_a_release_does_not_install_again(resolve):
    def npm(version, **fields):
        lock = {"version": version, "lockfileVersion": 3, "packages": {"": {"version": version, **NEEDS_X}}}
        return {"package.json": {"version": version, **NEEDS_X, **fields}, "package-lock.json": lock}

    def member(version):
        path = "web/packages/a/package.json"
        return {path: WORKSPACE[path] | {"version": version}}

    released = npm("2.0.0", description="New", scripts={"prepare": "husky"})
    assert (
        resolve(npm("1.0.0")).environment
        == resolve(released).environment
        == resolve(npm("1.0.0"), released).environment
    )
    before = resolve(WORKSPACE, root="web").environment
    assert resolve(WORKSPACE | member("1.3.0"), root="web").environment == before
    assert resolve(WORKSPACE | member("2.0.0"), root="web").environment != before  # b no longer accepts it


@pytest.mark.parametrize("ignored", ["", ".npmrc"])
def test_a_withheld_npmrc_still_pins_its_scope_and_its_token_stays_in_the_relay(workdir, make_request, ignored):
    npmrc = "@my:registry=https://npm.example.invalid/\n//npm.example.invalid/:_authToken=hunter2hunter2\n"
    manifest = json.dumps({"dependencies": {"@my/x": "1"}})
    workdir.write({"web/package.json": manifest, "web/.npmrc": npmrc, ".gitignore": ignored})
    tree = read_project(workdir.root).tree
    assert "web/.npmrc" not in tree
    host = read_host_inputs(workdir.root, tree, Settings(), lambda _: None)
    request = make_request(tree, root="web", indexes=IndexConfig(project_files=host.registry_files))
    spec = resolve_node_environment(tree, request)
    assert written(spec)["web/.npmrc"] == "@my:registry=https://npm.example.invalid/\n"
    assert spec.environment.install.access.credentials == (("https://npm.example.invalid/", "Bearer hunter2hunter2"),)
    assert "hunter2" not in str(written(spec))


def test_byte_order_marks_and_crlf_change_nothing(make_tree, make_request):
    plain = make_tree(WORKSPACE | {".nvmrc": "v20.1.0\n", "web/.npmrc": "node-linker=hoisted\n"})
    saved = plain.with_files(
        {path: File(b"\xef\xbb\xbf" + file.data.replace(b"\n", b"\r\n")) for path, file in plain.items()}
    )
    first, second = (resolve_node_environment(tree, make_request(tree, root="web")) for tree in (plain, saved))
    assert first.environment == second.environment
    assert (first.environment.image, written(first)["web/.npmrc"]) == ("node:20-slim", "node-linker=hoisted\n")


def test_patches_and_build_rules_reach_pnpm_but_a_candidates_settings_do_not(resolve):
    settings = "onlyBuiltDependencies: [x]\nstoreDir: /mine\npatchedDependencies: {x: patches/x.patch}\n"
    files = {"package.json": NEEDS_X, "pnpm-workspace.yaml": settings, "patches/x.patch": "old", "other.patch": ""}
    change = {"pnpm-workspace.yaml": f"{settings}configDependencies: {{plugin: '1'}}", "patches/x.patch": "new"}
    spec = resolve(files, change)
    assert json.loads(written(spec)["pnpm-workspace.yaml"]).keys() == {
        "packages",
        "onlyBuiltDependencies",
        "patchedDependencies",
    }
    assert "other.patch" not in written(spec)
    patched = [
        (dict(step.files)["patches/x.patch"], "--ignore-scripts" in step.command)
        for step in spec.environment.install.steps
        if step.files
    ]
    assert patched == [("old", False), ("new", True)]


def test_only_the_packages_in_allow_scripts_are_rebuilt(resolve):
    spec = resolve({"package.json": NEEDS_X | {"allowScripts": {"x@1.0.0": True, "y": False}}})
    assert commands(spec)[1].endswith("npm rebuild --ignore-scripts=false --no-update-notifier x@1.0.0")
    assert "rebuild" not in str(commands(resolve({"package.json": NEEDS_X | {"allowScripts": {"y": False}}})))


def test_a_candidate_cannot_choose_the_package_managers_release(resolve):
    files = {"package.json": NEEDS_X | {"packageManager": "pnpm@10.1.0"}}
    for chosen, installed in {"pnpm@10.0.1": "pnpm@10.1.0", "pnpm@1.0.0": "pnpm@6"}.items():
        spec = resolve(files, {"package.json": NEEDS_X | {"packageManager": chosen}})
        assert commands(spec)[0].startswith(f"npm install {installed} ")


@pytest.mark.parametrize(
    ("name", "text", "old", "new"),
    [
        ("pnpm-lock.yaml", PNPM_LOCK, "sha512-a", "sha512-b, tarball: 'https://other.invalid/x/-/x-1.0.1.tgz'"),
        ("yarn.lock", YARN_LOCK, "registry.yarnpkg.com", "other.invalid"),
        ("yarn.lock", BERRY_LOCK, '1.0.1"', '1.0.1::__archiveUrl=https%3A%2F%2Fother.invalid%2Fx.tgz"'),
        ("bun.lock", BUN_LOCK, '""', '"https://other.invalid/x.tgz"'),
    ],
    ids=["pnpm", "yarn", "berry", "bun"],
)
def test_a_new_lock_entry_is_a_new_package_from_the_users_registry(resolve, name, text, old, new):
    files, change = {"package.json": NEEDS_X, name: text}, {name: text.replace("1.0.0", "1.0.1").replace(old, new)}
    spec = resolve(files, change)
    assert spec.notices == (f"A new package is asked for: x@1.0.1 ({name}).",)
    assert "1.0.1" in written(spec)[name]
    assert "other.invalid" not in written(spec)[name]
    with pytest.raises(DependencyError, match="is new and not allowed"):
        resolve(files, change, new_packages="deny")


@pytest.mark.parametrize(
    ("files", "change"),
    [
        ({"pnpm-lock.yaml": PNPM_LOCK}, {"pnpm-lock.yaml": PNPM_LOCK.replace("version: 1.0.0", "version: link:fake")}),
        ({"pnpm-lock.yaml": PNPM_LOCK}, {"pnpm-lock.yaml": PNPM_LOCK.replace("integrity: ", "type: git, repo: ")}),
        ({"yarn.lock": YARN_LOCK}, {"yarn.lock": YARN_LOCK.replace("/x/-/x-1.0.0.tgz", "/y/-/y-1.0.0.tgz")}),
        ({"yarn.lock": YARN_LOCK}, {"yarn.lock": f'{YARN_LOCK}  dependencies:\n    y "user/repo"\n'}),
        ({"yarn.lock": BERRY_LOCK}, {"yarn.lock": BERRY_LOCK.replace("x@npm:1.0.0", "x@portal:./fake")}),
        ({"bun.lock": BUN_LOCK}, {"bun.lock": BUN_LOCK.replace("x@1.0.0", "x@github:user/repo")}),
        ({}, {"package.json": NEEDS_X | {"resolutions": {"**/x": "link:./fake"}}}),
        ({}, {"pnpm-workspace.yaml": "overrides: {'y>x': user/repo}"}),
        ({}, {"package.json": {"dependencies": {"x": "catalog:"}}, "pnpm-workspace.yaml": "catalog: {x: user/repo}"}),
        ({}, {"package.json": {"dependencies": {"x": "workspace:fake@*"}}}),
        ({}, {"pnpm-workspace.yaml": "packages: [fake]", "fake/package.json": {"name": "x"}}),
    ],
)
def test_a_candidate_cannot_replace_a_package_by_another_source(resolve, files, change):
    with pytest.raises(DependencyError, match="does not come from your package index"):
        resolve({"package.json": NEEDS_X, **files}, change)


def test_a_new_member_and_its_links_are_no_new_packages(resolve):
    link = "  packages/c:\n    dependencies:\n      a: {specifier: 'workspace:*', version: 'link:../a'}\npackages:\n"
    change = {
        "web/packages/c/package.json": {"name": "c", "dependencies": {"a": "workspace:*", "x": "catalog:"}},
        "web/pnpm-lock.yaml": PNPM_LOCK.replace("packages:\n", link),
    }
    spec = resolve(WORKSPACE, change, root="web", new_packages="deny")
    assert "web/packages/c/node_modules" in spec.environment.install.overlays


def test_a_private_scope_stays_with_its_registry(resolve):
    settings = "npmScopes:\n  my: {npmRegistryServer: 'https://a.invalid/npm', npmAuthToken: hunter2}\n"
    settings += "  unset: {npmRegistryServer: '${SERVER}'}"
    spec = resolve({"package.json": NEEDS_X, "yarn.lock": BERRY_LOCK, ".yarnrc.yml": settings})
    scopes = json.loads(written(spec)[".yarnrc.yml"])["npmScopes"]
    assert scopes["my"]["npmRegistryServer"] == "https://a.invalid/npm"
    assert scopes["unset"]["npmRegistryServer"].endswith(".invalid")
    assert dict(spec.environment.install.access.credentials) == {"https://a.invalid/npm/": "Bearer hunter2"}
    assert "hunter2" not in str(spec.environment.install.steps)


def test_yarn_takes_a_scope_from_a_folder_above(resolve):
    settings = "npmScopes: {my: {npmRegistryServer: 'https://a.invalid'}}"
    spec = resolve({"web/package.json": NEEDS_X, "web/yarn.lock": BERRY_LOCK, ".yarnrc.yml": settings}, root="web")
    assert written(spec)["web/.npmrc"] == "@my:registry=https://a.invalid\n"


def test_a_main_registry_that_is_a_variable_is_not_replaced_by_the_public_one(resolve):
    files = {"package.json": NEEDS_X, ".npmrc": "registry=${COMPANY_REGISTRY}"}
    assert written(resolve(files))[".npmrc"] == "registry=https://registry-is-not-set.invalid/\n"
    own = IndexConfig(npm=(("registry", "https://a.invalid/"),))
    assert written(resolve(files, indexes=own))[".npmrc"] == "registry=https://a.invalid/\n"


def test_vitest_can_write_its_build_info_under_a_test_command(resolve, tmp_path):
    spec = resolve({"package.json": {"devDependencies": {"vitest": "4"}}}, test_command="vitest --typecheck")
    (folder := tmp_path / "node_modules/.pnpm/vitest@4/node_modules/vitest/dist").mkdir(parents=True)
    subprocess.run(spec.environment.install.steps[-1].command, cwd=tmp_path, check=True)
    assert (folder / "tsconfig.tmp.tsbuildinfo").is_char_device()


def test_a_failed_install_falls_back_to_updating_the_lock_or_to_the_full_image(resolve):
    spec = resolve({"package.json": NEEDS_X, "pnpm-lock.yaml": PNPM_LOCK})
    updating = spec.fallback(' ERR_PNPM_OUTDATED_LOCKFILE  Cannot install with "frozen-lockfile"')
    assert updating.notices == ("pnpm-lock.yaml does not match package.json: pnpm keeps the versions that still fit.",)
    assert "--lockfile-only" in commands(updating)[1]
    full = updating.fallback("gyp ERR! stack Error: not found: make")
    assert (full.environment.image, full.environment.install) == ("node:22", updating.environment.install)
    assert full.fallback("gyp ERR! build error") is None
    assert spec.fallback("ERR_PNPM_TARBALL_INTEGRITY") is None


@pytest.mark.parametrize(
    ("tool", "output", "reason"),
    [
        (PNPM, 'Got unexpected checksum for "http://h/@my/x/-/x-1.0.0.tgz". Wanted "sha512-o"', "@my/x does not match"),
        (PNPM, ".../@my+x@1.0.0/node_modules/@my/x postinstall: Failed", "the install script of @my/x failed"),
        (YARN_CLASSIC, 'error http://h/x.tgz: Integrity check failed for "@my/x" (computed', "@my/x does not match"),
        (YARN_CLASSIC, "error /deps/node_modules/@my/x: Command failed.", "the install script of @my/x failed"),
        (YARN_BERRY, "➤ YN0018: │ @my/x@npm:1.0.0: The remote archive doesn't match", "@my/x does not match"),
        (YARN_BERRY, "➤ YN0009: │ @my/x@npm:1.0.0 couldn't be built successfully", "the install script of @my/x"),
        (BUN, 'error: postinstall script from "@my/x" exited with 3', "the install script of @my/x failed"),
    ],
)
def test_a_failure_gives_the_tools_own_cause(tool, output, reason):
    assert tool.errors.explain(f"Progress\n{output}\nDone").reason.startswith(reason)


@pytest.mark.parametrize(
    ("fields", "files", "image"),
    [
        ({"engines": {"node": "^18.17 || >=20"}}, {}, "node:22-slim"),
        ({"engines": {"node": ">=22.12.0"}}, {".nvmrc": "lts/*"}, "node:22-slim"),
        ({"engines": {"node": ">=24"}}, {}, "node:24-slim"),
        ({"engines": {"node": ">=18 <21"}}, {}, "node:20-slim"),
        ({"engines": {"node": "23.1.0"}}, {}, "node:23-slim"),
        ({"engines": {"node": ">=18"}}, {".node-version": "24.1.0"}, "node:24-slim"),
        ({}, {".nvmrc": "# ours\nlts/iron"}, "node:20-slim"),
        ({}, {".tool-versions": "python 3.12\nnodejs 20.1.0"}, "node:20-slim"),
        ({}, {"binding.gyp": "{}"}, "node:22"),
        ({"dependencies": {"x": "github:user/repo"}}, {}, "node:22"),
        ({}, {"a.test.js": "execSync('git init')"}, "node:22"),
        ({}, {"scripts/release.js": "execSync('git tag')"}, "node:22-slim"),
    ],
)
def test_the_image_has_the_node_and_the_tools_that_the_project_needs(resolve, fields, files, image):
    spec = resolve({"package.json": fields, **files})
    assert (spec.environment.image, spec.notices) == (image, ())


def test_a_node_that_is_too_old_is_replaced_with_a_notice(resolve):
    spec = resolve({"package.json": {}, ".nvmrc": "12"})
    assert spec.environment.image == "node:18-slim"
    assert spec.notices[0].startswith(".nvmrc asks for Node 12, and the checks run on Node 18")


def test_version_ranges():
    inside = ["", "*", "1.x", "^1.1", "~1.2.0", "<=1.2", ">= 1.2.3 <2", "1.0 - 1.2", "2 || =1.2.3"]
    outside = ["^1.3", "~1.1", "^0.2", ">1.2", "<1.2.3", "1.0 - 1.1", "2.x"]
    assert [each for each in inside + outside if satisfies((1, 2, 3), each)] == inside


@pytest.mark.parametrize("backend", ["local"], indirect=True)
@pytest.mark.parametrize("manager", ["pnpm@10.12.1", "yarn@1.22.22", "yarn@4.9.2"])
def test_a_real_install_of_a_workspace_with_a_new_private_package(backend, npm, index, resolve, make_tree, manager):
    index.authorization = "Bearer hunter2"
    built = ["@my/old", "@my/new"]
    for name in built:
        index.add_node(name, scripts={"postinstall": 'cat "$HOME/.npmrc" > ran'})
    index.add_node("@my/plugin", files={"index.js": "module.exports = require('a')"}, peerDependencies={"a": "*"})
    user = (("@my:registry", index.url), (f"//{index.host}/:_authToken", "hunter2"))
    machine = IndexConfig.from_user_config()
    needs = {"@my/old": "1", "@my/plugin": "1", "a": "^1.0.0" if manager == "yarn@1.22.22" else "workspace:*"}
    scripts = {"test": "hello && node -p \"require('@my/plugin')\"", "postinstall": "false"}
    top = {"private": True, "packageManager": manager, "workspaces": ["a"], "scripts": scripts, "dependencies": needs}
    files = {
        "package.json": top,
        "pnpm-workspace.yaml": {"packages": ["a"], "verifyDepsBeforeRun": "install", "onlyBuiltDependencies": built},
        "a/package.json": {"name": "a", "version": "1.0.0", "bin": {"hello": "cli.js"}},
        "a/cli.js": "console.log('hello')",
        "a/index.js": "module.exports = 'base'",
    }
    change = {"package.json": top | {"dependencies": needs | {"@my/new": "1"}}, "a/index.js": "module.exports = 'mine'"}
    spec = resolve(files, change, sandbox="local", indexes=replace(machine, npm=(*machine.npm, *user)))
    command = f"{manager[:4]} test; cd node_modules/@my; ls */ran new/index.js; grep -l hunter2 old/ran /deps/.*rc*"
    with closing(backend.start(Limits(memory=GIB), spec.environment)) as sandbox:
        result = sandbox.run(Job(make_tree(files | change), ("sh", "-c", command), env=spec.variables))
    lines = [line for line in result.stdout.splitlines() if line and " " not in line]
    assert lines == ["hello", "mine", "new/index.js", "old/ran"], result.stderr
