"""The user's settings reach an install, and their passwords reach only its relay."""

import os

import pytest

from selfcorrect.dependencies.environment import EnvironmentRequest
from selfcorrect.dependencies.indexes import basic_auth_header
from selfcorrect.languages.javascript.dependencies.environment import build_node_environment
from selfcorrect.languages.python.dependencies.environment import build_python_environment

CERTIFICATE = "-----BEGIN CERTIFICATE-----\nbWluZQ==\n-----END CERTIFICATE-----"


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "UV_", "NPM_", "XDG_", "NETRC")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".config/pip").mkdir(parents=True)
    return tmp_path


def test_pips_and_uvs_settings(home, monkeypatch, make_tree):
    (home / "ca.pem").write_text(f"-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n{CERTIFICATE}")
    (home / ".config/pip/pip.conf").write_text(f"[global]\nindex_url = https://a.invalid/simple\ncert = {home}/ca.pem")
    (home / ".netrc").write_text("machine a.invalid login me password one\nmachine c.invalid login me password unused")
    monkeypatch.setenv("UV_INDEX", "corp=https://b.invalid/simple")
    monkeypatch.setenv("UV_INDEX_CORP_USERNAME", "me")
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.invalid")
    tree = make_tree({"requirements.txt": "a"})

    def install(password):
        monkeypatch.setenv("UV_INDEX_CORP_PASSWORD", password)
        return build_python_environment(tree, EnvironmentRequest(tree, "docker")).install

    first = install("t@o")
    assert dict(first.variables)["PIP_INDEX_URL"] == "https://a.invalid/simple"
    assert "https://b.invalid/simple" in dict(first.variables)["PIP_EXTRA_INDEX_URL"].split()
    logins = {
        "https://a.invalid/": basic_auth_header("me", "one"),
        "https://b.invalid/": basic_auth_header("me", "t@o"),
    }
    assert dict(first.access.credentials) == logins
    assert dict(first.access.variables)["https_proxy"] == "http://proxy.invalid"
    assert CERTIFICATE in first.access.certificates
    assert "PRIVATE" not in first.access.certificates
    assert first == install("rotated")


def test_only_the_users_npmrc_reads_variables_and_a_candidates_is_ignored(home, monkeypatch, make_tree):
    monkeypatch.setenv("TOKEN", "hunter2")
    (home / ".npmrc").write_text("@my:registry=https://a.invalid/npm/\n//a.invalid/npm/:_authToken=${TOKEN}")
    npmrc = "registry=https://b.invalid/\n//b.invalid/:_authToken=${TOKEN}\nscript-shell=./mine"
    base = make_tree({"package.json": {"dependencies": {"x": "1"}}, ".npmrc": npmrc})
    install = build_node_environment(
        base.with_text(".npmrc", "registry=https://c.invalid/"), EnvironmentRequest(base, "docker")
    ).install
    registries = {"npm_config_@my:registry": "https://a.invalid/npm/", "npm_config_registry": "https://b.invalid/"}
    assert dict(install.variables) == registries
    assert dict(install.access.credentials) == {"https://a.invalid/npm/": "Bearer hunter2"}
