"""A token in the path of an index's address is masked, wherever the address is set."""

import os

import pytest

from selfcorrect.core.redaction import redact
from selfcorrect.core.secrets import register_index_urls
from selfcorrect.dependencies.environment import EnvironmentRequest
from selfcorrect.languages.go.environment import read_download_settings
from selfcorrect.languages.java.user_settings import read_user_settings
from selfcorrect.languages.javascript.dependencies.environment import resolve_node_environment
from selfcorrect.languages.python.dependencies.environment import resolve_python_environment
from selfcorrect.languages.rust.registries import read_user_registries
from tests.support.made_up import made_up


@pytest.mark.parametrize(
    "form",
    [
        "https://dl.cloudsmith.io/{}/org/repo/python/simple/",
        "https://pypi.fury.io/{}/org/",
        "https://npm-proxy.fury.io/{}/org/",
        "https://packagecloud.io/priv/{}/org/repo/maven2",
        "https://conda.anaconda.org/t/{}/channel",
        "https://www.myget.org/F/feed/auth/{}/npm/",
    ],
)
def test_a_well_known_hosts_token_is_found_by_its_place(form):
    assert redact(form.format("kqzrwvbnmhgtPLxc")) == form.format("[redacted]")


@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "UV_INDEX", "npm_config_registry", "GOPROXY", "CONDA_CHANNELS"])
@pytest.mark.parametrize("token", ["xKqRzWvBnMhGtPLc", "3f2b8c1e-9d4a-4e6f-8a7b-1c2d3e4f5a6b", "k3x9_q7Zp-2mW8vR4tYb"])
def test_a_token_in_a_variable_is_masked(monkeypatch, variable, token):
    monkeypatch.setenv(variable, f"https://a.invalid/simple,https://b.invalid/dl/{token}/org/simple")
    assert redact(f"GET /dl/{token}/org/simple/x/: 404") == "GET /dl/[redacted]/org/simple/x/: 404"


@pytest.mark.parametrize(
    "url",
    [
        "https://a.invalid/repository/npm-proxy/",
        "https://a.invalid/artifactory/api/pypi/python311-packages-x86_64/simple/",
        "https://a.invalid/MyCompanyNpmFeed/_packaging/rocm6.2-py3.11-manylinux2014/2024-01-15/",
        "https://a.invalid/api/v4/projects/123456789012/packages/pypi/simple",
        "https://a.invalid/acme/log4j2-s3-appender/k8s-e2e-tests/b2b-i18n-core/AcmeB2BCoreLib",
        "https://dl.cloudsmith.io/public/organisation-name/repo/",
        "https://pypi.fury.io/organisation-name/package/",
        "https://forum.invalid/t/how-to-install-things/12",
    ],
)
def test_an_ordinary_path_stays_readable(url):
    register_index_urls([url])
    assert redact(url) == url


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("~/.config/pip/pip.conf", "[global]\nextra-index-url = https://a.invalid/simple URL"),
        ("~/.config/uv/uv.toml", "index = [{url = 'URL'}]"),
        ("~/.npmrc", "@my:registry=URL"),
        ("~/.yarnrc.yml", "npmRegistryServer: URL"),
        ("~/.config/go/env", "GOPROXY=URL|direct"),
        ("~/.cargo/config.toml", "source.mirror.registry = 'sparse+URL'"),
        ("~/.m2/settings.xml", "<settings><mirrors><mirror><url>URL</url></mirror></mirrors></settings>"),
        ("requirements.txt", "--index-url URL"),
        (".npmrc", "registry=URL"),
    ],
)
def test_a_token_in_a_settings_file_is_masked(tmp_path, monkeypatch, make_tree, path, text):
    for name in [name for name in os.environ if name.upper().startswith(("PIP_", "NPM_", "XDG_", "GO", "CARGO_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    url, files = f"https://a.invalid/{made_up()}/simple/", {"package.json": {"dependencies": {"x": "1"}}}
    if path.startswith("~/"):
        (tmp_path / path[2:]).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path[2:]).write_text(text.replace("URL", url))
    else:
        files[path] = text.replace("URL", url)
    request = EnvironmentRequest(make_tree(files), "docker")
    resolve_python_environment(request.trusted, request)
    resolve_node_environment(request.trusted, request)
    read_download_settings()
    read_user_registries(request.indexes)
    read_user_settings(request.indexes)
    assert redact(url) == "https://a.invalid/[redacted]/simple/"
