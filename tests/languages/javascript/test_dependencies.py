"""A Node project's manifests, and real installs with npm from a stand-in registry."""

import os

import pytest

from selfcorrect.core.errors import UsageError
from selfcorrect.dependencies.environment import DependencyError, EnvironmentRequest
from selfcorrect.dependencies.indexes import IndexConfig
from selfcorrect.languages.javascript.dependencies.environment import resolve_node_environment
from selfcorrect_sandboxes import Environment, InstallFailed, Limits
from tests.support.environments import NODE_IMAGE, require_node, shell

SCRIPT = {"postinstall": 'cat /proc/*/environ "$HOME/.npmrc" > ran; true'}


def build_node_environment(tree, request):
    return resolve_node_environment(tree, request).environment


def locked(dependencies, entries):
    packages = {"": {"dependencies": dependencies}} | {f"node_modules/{name}": it for name, it in entries.items()}
    lock = {"lockfileVersion": 3, "packages": packages}
    return {"package.json": {"dependencies": dependencies}, "package-lock.json": lock}


@pytest.fixture
def environment(backend, index, make_tree, make_request):
    require_node(backend)

    def of(files, trusted=None, npm=()):
        indexes = IndexConfig(npm=(("registry", index.url), *npm))
        base = make_tree(trusted or files)
        return build_node_environment(make_tree(files), make_request(base, backend.kind, indexes=indexes))

    return of


def test_packages_resolve_from_the_workspace_through_a_private_registry(backend, index, environment, make_tree):
    index.authorization = "Bearer hunter2"
    tool = {"cli.js": "#!/usr/bin/env node\nconsole.log('tool')"}
    entry = index.add_node("@my/tiny", files=tool, bin={"tool": "cli.js"}, scripts=SCRIPT)
    index.add_node("@my/tiny", "1.1.0")
    files = locked({"@my/tiny": "^1"}, {"@my/tiny": entry | {"hasInstallScript": True, "bin": {"tool": "cli.js"}}})
    files["package.json"]["scripts"] = {"prepare": "false", "postinstall": "false"}
    files["main.mjs"] = "import version from '@my/tiny'; console.log(version)"
    made = environment(files, npm=[(f"//{index.host}/:_authToken", "hunter2")])
    command = """node -p "require('@my/tiny')"; node main.mjs; tool; mkdir node_modules/.vite-temp
        ls node_modules/@my/tiny | grep ran; grep -rl hunter2 /deps"""
    assert shell(backend, made, command, make_tree(files)).split() == ["1.0.0", "1.0.0", "tool", "ran"]


@pytest.mark.parametrize("backend", ["local"], indirect=True)
def test_a_new_package_runs_no_script_and_comes_from_the_users_registry(backend, index, environment):
    old, new = (index.add_node(name, scripts=SCRIPT) | {"hasInstallScript": True} for name in ("old", "new"))
    new["resolved"] = f"{index.url}/elsewhere/new/-/new-1.0.0.tgz"
    made = environment(locked({"old": "1", "new": "1"}, {"old": old, "new": new}), locked({"old": "1"}, {"old": old}))
    output = shell(backend, made, "cd node_modules; ls */ran */index.js")
    assert output.split() == ["new/index.js", "old/index.js", "old/ran"]
    assert not [path for path in index.requests if "elsewhere" in path]


@pytest.mark.parametrize("backend", ["local"], indirect=True)
def test_a_workspace_is_the_jobs_own_copy(backend, index, environment, make_tree):
    index.add_node("tiny")
    files = {
        "package.json": {"workspaces": ["packages/*"]},
        "packages/a/package.json": {"name": "@my/a", "version": "1.0.0", "dependencies": {"tiny": "1"}},
        "packages/a/index.js": "module.exports = 'a' + require('tiny')",
    }
    assert shell(backend, environment(files), "node -p \"require('@my/a')\"", make_tree(files)) == "a1.0.0\n"


@pytest.mark.parametrize("backend", ["local"], indirect=True)
def test_an_invented_package_is_named(backend, environment):
    with pytest.raises(InstallFailed, match="invented@1 is not in the registry"):
        backend.start(Limits(), environment({"package.json": {"dependencies": {"invented": "1"}}}))


def test_without_dependencies_there_is_only_node(make_tree, make_request):
    tree = make_tree({"package.json": {"scripts": {"test": "node --test"}}})
    assert build_node_environment(tree, make_request(tree)) == Environment(NODE_IMAGE, ("node",))
    assert build_node_environment(tree, make_request(tree, image="mine")) == Environment("mine")
    assert build_node_environment(tree, make_request(tree, packages=("@my/lint@2",), new_packages="deny")).install


@pytest.mark.parametrize("spec", ["user/repo", "git+https://example.invalid/x", "x.tgz", "npm:x@user/repo"])
@pytest.mark.parametrize("section", ["dependencies", "overrides"])
def test_a_candidate_cannot_name_a_source(make_tree, make_request, section, spec):
    with pytest.raises(DependencyError, match="does not come from your package index"):
        build_node_environment(make_tree({"package.json": {section: {"x": spec}}}), make_request(make_tree({})))


@pytest.mark.parametrize(
    "change",
    [
        {"resolved": "git+https://example.invalid/x"},
        {"version": "https://example.invalid/x.tgz"},
        {"dependencies": {"y": "user/repo"}},
        {"link": True, "resolved": "/etc"},
    ],
)
def test_a_candidates_lock_cannot_name_a_source(make_tree, make_request, change):
    base, tree = (make_tree(locked({"x": "1"}, {"x": {"version": "1.0.0"} | more})) for more in ({}, change))
    with pytest.raises(DependencyError, match="does not come from your package index"):
        build_node_environment(tree, make_request(base))


@pytest.mark.parametrize(
    "change", [{"dependencies": {"jest": "file:fake"}}, {"dependencies": {"jest": "1"}, "workspaces": ["fake"]}]
)
def test_a_folder_cannot_stand_in_for_a_package(make_tree, make_request, change):
    base = make_tree({"package.json": {"dependencies": {"jest": "1"}}})
    tree = make_tree({"package.json": change, "fake/package.json": {"name": "jest", "version": "1.0.0"}})
    with pytest.raises(DependencyError, match="does not come from your package index"):
        build_node_environment(tree, make_request(base))


def test_the_policy_sees_through_aliases_and_into_the_lock(make_tree, make_request):
    base = make_tree(locked({"x": "1"}, {"x": {"version": "1.0.0"}}))
    tree = make_tree(locked({"x": "1", "nice": "npm:other@2"}, {"x": {"version": "1.0.1"}}))
    assert resolve_node_environment(tree, make_request(base)).notices == (
        "A new package is asked for: nice@npm:other@2 (package.json).",
        "A new package is asked for: x@1.0.1 (package-lock.json).",
    )
    with pytest.raises(DependencyError, match="list other in the setting"):
        build_node_environment(tree, make_request(base, new_packages=("nice", "x")))


@pytest.mark.parametrize("text", ["{", "[]", '{"dependencies": ["x"]}', '{"dependencies": {"x": 1}}'])
def test_an_unreadable_manifest_is_one_line(make_tree, make_request, text):
    with pytest.raises(DependencyError, match=r"^package.json cannot be read[^\n]*$"):
        build_node_environment(make_tree({"package.json": text}), make_request(make_tree({})))


def test_only_the_users_npmrc_reads_variables_and_a_candidates_is_ignored(tmp_path, monkeypatch, make_tree):
    for name in [name for name in os.environ if name.upper().startswith("NPM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TOKEN", "hunter2")
    (tmp_path / ".npmrc").write_text("@my:registry=https://a.invalid/npm/\n//a.invalid/npm/:_authToken=${TOKEN}")
    npmrc = "registry=https://b.invalid/\n//b.invalid/:_authToken=${TOKEN}\nscript-shell=./mine"
    base = make_tree({"package.json": {"dependencies": {"x": "1"}}, ".npmrc": npmrc})
    install = build_node_environment(
        base.with_text(".npmrc", "registry=https://c.invalid/"), EnvironmentRequest(base, "docker")
    ).install
    registries = {"npm_config_@my:registry": "https://a.invalid/npm/", "npm_config_registry": "https://b.invalid/"}
    assert {name: url for name, url in install.variables if "registry" in name} == registries
    assert "script-shell" not in str(install.steps)
    assert dict(install.access.credentials) == {"https://a.invalid/npm/": "Bearer hunter2"}


@pytest.fixture
def install_with_home(tmp_path, monkeypatch, make_tree):
    """Returns the registries and the credentials of a project's install, given the files in the user's home."""
    for name in [name for name in os.environ if name.upper().startswith(("NPM_", "YARN_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TOKEN", "hunter2")

    def install(home, files=None):
        for name, text in home.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        tree = make_tree({"package.json": {"dependencies": {"@my/x": "1"}}, **(files or {})})
        made = build_node_environment(tree, EnvironmentRequest(tree, "docker")).install
        assert "hunter2" not in str((made.steps, made.variables))
        urls = {name.removeprefix("npm_config_"): url for name, url in made.variables if "registry" in name}
        return urls, dict(made.access.credentials)

    return install


MY_SCOPE = "npmScopes:\n  my:\n    npmRegistryServer: https://a.invalid/npm\n"


@pytest.mark.parametrize(
    ("home", "header"),
    [
        ({".yarnrc.yml": f"{MY_SCOPE}    npmAuthToken: ${{TOKEN}}"}, "Bearer hunter2"),
        (
            {".yarnrc.yml": f"\ufeff{MY_SCOPE}    npmAuthToken: ${{UNSET:-hunter2}}".replace("\n", "\r\n")},
            "Bearer hunter2",
        ),
        ({".yarnrc.yml": f"{MY_SCOPE}npmRegistries:\n  //a.invalid/npm: {{npmAuthIdent: 'me:x'}}"}, "Basic bWU6eA=="),
        ({".yarnrc": '"@my:registry" "https://a.invalid/npm"', ".npmrc": "//a.invalid/npm/:_auth=eA=="}, "Basic eA=="),
        ({".bunfig.toml": "install.scopes.my = {url = 'https://a.invalid/npm', token = '$TOKEN'}"}, "Bearer hunter2"),
        (
            {".config/pnpm/rc": "@my:registry=https://a.invalid/npm\n//a.invalid/npm/:_authToken=${TOKEN}"},
            "Bearer hunter2",
        ),
    ],
)
def test_a_scope_in_the_users_settings_of_any_tool_stays_private(install_with_home, home, header):
    assert install_with_home(home) == ({"@my:registry": "https://a.invalid/npm"}, {"https://a.invalid/npm/": header})


def test_the_users_settings_for_the_projects_own_tool_come_first(install_with_home, monkeypatch):
    home = {".npmrc": "registry=https://npm.invalid", ".yarnrc.yml": "npmRegistryServer: https://yarn.invalid"}
    assert install_with_home(home)[0] == {"registry": "https://npm.invalid"}
    assert install_with_home(home, {".yarnrc.yml": "{}"})[0] == {"registry": "https://yarn.invalid"}
    monkeypatch.setenv("YARN_NPM_REGISTRY_SERVER", "https://set.invalid")
    monkeypatch.setenv("YARN_NPM_AUTH_TOKEN", "hunter2")
    expected = {"registry": "https://set.invalid"}, {"https://set.invalid/": "Bearer hunter2"}
    assert install_with_home(home, {".yarnrc.yml": "{}"}) == expected


def test_the_users_yarn_token_goes_only_where_their_own_settings_send_it(install_with_home):
    home = {".yarnrc.yml": "npmScopes: {my: {npmAuthToken: hunter2}}"}
    assert install_with_home(home, {".yarnrc.yml": MY_SCOPE})[1] == {}
    assert install_with_home(home)[1] == {"https://registry.npmjs.org/": "Bearer hunter2"}
    home = {".yarnrc.yml": "npmRegistries: {'https://a.invalid/npm/': {npmAuthToken: hunter2}}"}
    assert install_with_home(home, {".yarnrc.yml": MY_SCOPE})[1] == {"https://a.invalid/npm/": "Bearer hunter2"}


def test_scopes_on_one_registry_keep_their_own_tokens(install_with_home):
    other = "  other: {npmRegistryServer: 'https://a.invalid/npm', npmAuthToken: two}"
    _, credentials = install_with_home({".yarnrc.yml": f"{MY_SCOPE}    npmAuthToken: one\n{other}"})
    assert credentials == {"https://a.invalid/npm/": "Bearer one", "https://a.invalid/npm/@other": "Bearer two"}


def test_unusable_yarn_settings_never_lead_to_the_public_registry(install_with_home):
    urls, _ = install_with_home({".yarnrc.yml": "npmScopes: {my: {npmRegistryServer: '${UNSET}'}}"})
    assert urls == {"@my:registry": "https://registry-is-not-set.invalid/"}
    with pytest.raises(UsageError, match=r"\.yarnrc\.yml cannot be read") as error:
        install_with_home({".yarnrc.yml": "npmAuthToken: [hunter2"})
    assert "hunter2" not in str(error.value)
