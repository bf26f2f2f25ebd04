"""The user's settings reach an install, and their passwords reach only its relay."""

import json
import os
import ssl
import tomllib
from types import SimpleNamespace

import pytest

from selfcorrect.dependencies.environment import EnvironmentRequest
from selfcorrect.dependencies.indexes import IndexConfig, basic_auth_header
from selfcorrect.languages.python.dependencies.environment import resolve_python_environment
from selfcorrect_sandboxes import File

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
        return resolve_python_environment(tree, EnvironmentRequest(tree, "docker")).environment.install

    first = install("t@o")
    settings = tomllib.loads(json.loads(first.steps[0].files[-1][1])["uv_settings"])["tool"]["uv"]
    assert settings["index"] == [
        {"url": "https://b.invalid/simple"},
        {"url": "https://a.invalid/simple", "default": True},
    ]
    logins = {
        "https://a.invalid/": basic_auth_header("me", "one"),
        "https://b.invalid/": basic_auth_header("me", "t@o"),
    }
    assert dict(first.access.credentials) == logins
    assert dict(first.access.variables)["https_proxy"] == "http://proxy.invalid"
    assert CERTIFICATE in first.access.certificates
    assert "PRIVATE" not in first.access.certificates
    assert first == install("rotated")


def test_the_login_of_a_projects_named_index(home, monkeypatch, make_tree):
    monkeypatch.setenv("POETRY_HTTP_BASIC_MY_CORP_USERNAME", "me")
    source = "tool.poetry.source = [{name = 'my-corp', url = 'https://a.invalid/simple'}]"
    tree = make_tree({"pyproject.toml": source, "requirements.txt": "a"})
    install = resolve_python_environment(tree, EnvironmentRequest(tree, "docker")).environment.install
    assert dict(install.access.credentials) == {"https://a.invalid/": basic_auth_header("me", "")}


def test_a_python_without_certificates_uses_certifi(home, monkeypatch):
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: SimpleNamespace(cafile=None))
    assert IndexConfig.from_user_config().certificates.count("BEGIN CERTIFICATE") > 50


LOGIN = "https://me:hunter2@a.invalid"
PROJECT = "[project]\nname = 'p'\nversion = '1'\n"
BUILT = f"{PROJECT}scripts = {{p = 'p:main'}}\n"
WHEEL = f"{LOGIN}/x-1-py3-none-any.whl"
POETRY = "[tool.poetry]\npackage-mode = false\n"
LOCKED = "[[package]]\nname = 'x'\nversion = '1'\n"


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": f"{BUILT}[[tool.uv.index]]\nurl = '{LOGIN}/simple'"},
        {"pyproject.toml": f"{BUILT}[build-system]\nrequires = ['x @ {WHEEL}']"},
        {"pyproject.toml": BUILT, "requirements.txt": f"-i {LOGIN}/simple", "Pipfile": f'url = "{LOGIN}/simple"'},
        {"requirements.txt": "x\n-c constraints.txt", "constraints.txt": f"x @ {WHEEL}"},
        {"setup.py": f"from setuptools import setup\nsetup(name='p', install_requires=['x @ {WHEEL}'])"},
        {
            "pyproject.toml": f"{PROJECT}dependencies = ['x']",
            "uv.lock": f"{LOCKED}source = {{ registry = '{LOGIN}/simple' }}\nwheels = [{{ url = '{WHEEL}' }}]",
        },
        {
            "pyproject.toml": f"{POETRY}dependencies = {{x = {{url = '{WHEEL}'}}}}",
            "poetry.lock": f"{LOCKED}[package.source]\ntype = 'url'\nurl = '{WHEEL}'",
        },
    ],
    ids=["index", "build", "requirements", "constraint", "setup.py", "uv.lock", "poetry"],
)
def test_a_committed_password_reaches_only_the_relay(make_tree, make_request, files):
    tree = make_tree(files)
    install = resolve_python_environment(tree, make_request(tree)).environment.install
    assert "hunter2" not in str((install.steps, install.variables, install.inputs, install.unkeyed_inputs))
    assert dict(install.access.credentials) == {"https://a.invalid/": basic_auth_header("me", "hunter2")}


def test_the_source_that_a_backend_reads_keeps_all_but_its_credentials(make_tree, make_request):
    setup = "setup(name='p',url='https://p.invalid',author_email='me@p.invalid',scripts=['p'])"
    files = {"setup.py": setup, ".pypirc": "[pypi]\npassword = hunter2", "poetry.toml": "password = 'hunter2'"}
    tree = make_tree(files).with_files({"old.txt": File(f"-i {LOGIN}/simple".encode("utf-16"))})
    install = resolve_python_environment(tree, make_request(tree)).environment.install
    assert {path: file.data for path, file in install.unkeyed_inputs} == {
        "work/source/setup.py": setup.encode(),
        "work/source/old.txt": "-i https://a.invalid/simple".encode("utf-16"),
    }
