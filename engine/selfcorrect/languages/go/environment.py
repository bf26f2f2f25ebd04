"""Plans the sandbox environment of a Go component: the image, its modules and a precompiled build cache."""

import os
import posixpath
import re
import sys
from contextlib import suppress
from functools import cache
from importlib import resources
from pathlib import Path

from selfcorrect.core.secrets import register_index_urls
from selfcorrect.core.tree import Tree, is_inside
from selfcorrect.dependencies.environment import DefaultLimits, EnvironmentRequest, EnvironmentSpec
from selfcorrect.dependencies.indexes import IndexConfig, is_http_url, strip_url_credentials
from selfcorrect.dependencies.install_errors import InstallErrorPatterns
from selfcorrect.languages.go import modules
from selfcorrect.languages.go.modules import GO_MOD, GO_WORK
from selfcorrect_sandboxes import CACHE, DEPS, PYTHON, Environment, File, IndexAccess, Install, InstallStep
from selfcorrect_sandboxes.protocol import GIB, MIB

GO_IMAGE = "golang:1"
GO_LIMITS = DefaultLimits(timeout=120, memory=4 * GIB, disk=3 * GIB, processes=2048)

_HOME = "selfcorrect-go"  # in the install folder
_MANIFESTS = (GO_MOD, "go.sum", GO_WORK, "go.work.sum", "vendor/modules.txt")
_DOWNLOAD_SETTINGS = ("GOPROXY", "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOSUMDB", "GOINSECURE", "GOVCS")
_MODULE = r"[\w.~/-]+@[\w.+-]+"
_GO_ERRORS = InstallErrorPatterns(
    unreachable=r"dial tcp.*|proxyconnect .*|\btls: .*|x509: .*|: (?:40[137]|5\d\d) [A-Z].*|terminal prompts disabled"
    r"|module lookup disabled by GOPROXY=off",
    packages={
        rf"verifying ({_MODULE})(?:/go\.mod)?: checksum mismatch": "{} does not match its hash in go.sum",
        rf"({_MODULE}): (?:reading .*: 4(?:04|10)|invalid version|unrecognized import path)": "{} was not found",
        r"go: download (go[\w.]+) for .*: toolchain not available": "{} is not a release of Go",
    },
    error_line=r"^(?:go: (?!downloading)|`go` cannot).*(?:\n\S*go\.(?:mod|work):.*)?",
)
# Compiled with the project, so that one with no code yet has the usual packages in its cache too.
_COMMON_PACKAGES = b"""package common

import (
	_ "bufio"
	_ "encoding/json"
	_ "log"
	_ "testing"
)
"""


def resolve_go_environment(project: Tree, request: EnvironmentRequest) -> EnvironmentSpec:
    """Return the environment of the Go component at `request.root`."""
    if request.image and request.test_command:  # the user's image holds everything, perhaps its own module cache
        return EnvironmentSpec(Environment(request.image), limits=GO_LIMITS)
    # Below a workspace, `go` refuses a module that the workspace does not use.
    is_alone = modules.find_workspace(project, request.root) is None
    shared = {"GOMODCACHE": f"{DEPS}/{_HOME}/modules"} | ({"GOWORK": "off"} if is_alone else {})
    install = _plan_install(project, request, shared)
    programs = () if request.image else ("go",)
    environment = Environment(request.image or GO_IMAGE, programs, install, keeps_cache=True)
    variables = shared | {"GOCACHE": f"{CACHE}/go-build", "GOPATH": "", "GOPROXY": "off", "GOTOOLCHAIN": "local"}
    notices = ("The setting `packages` does not apply to Go: list modules in go.mod.",) if request.packages else ()
    return EnvironmentSpec(environment, notices, variables, limits=GO_LIMITS)


def _plan_install(project: Tree, request: EnvironmentRequest, variables: dict[str, str]) -> Install:
    """Return the install, whose key is the manifests. It compiles the user's own sources, and runs none of them."""
    root, folders = request.root, _needed_folders(project, request.root)
    component = modules.with_go_mod(project.subtree(root))
    manifest_paths = {posixpath.join(folder, name) for folder in folders for name in _MANIFESTS}
    manifests = {path: project[path] for path in manifest_paths if path in project}
    if GO_MOD in component:
        manifests[posixpath.join(root, GO_MOD)] = component[GO_MOD]
    sources = {
        path: file
        for path, file in request.trusted.items()
        if path not in manifest_paths and len(file.data) < 4 * MIB and "testdata" not in path.split("/")
        if any(is_inside(path, folder) for folder in folders)
    }
    patterns = modules.package_patterns(component)
    first_module = modules.join_folder(root, patterns[0].removesuffix("..."))
    sources[posixpath.join(first_module, "selfcorrect-common/common_test.go")] = File(_COMMON_PACKAGES)
    driver = f"{_HOME}/install.py"
    return Install(
        "Go modules",
        (InstallStep((PYTHON, "-I", f"{DEPS}/{driver}", root or ".", *patterns), ((driver, _driver_source()),)),),
        variables=tuple(variables.items()),
        inputs=tuple(sorted(manifests.items())),
        unkeyed_inputs=tuple(sources.items()),
        path=(f"{_HOME}/bin",),
        access=_download_access(request.indexes),
        explain=_GO_ERRORS.explain,
    )


def _needed_folders(project: Tree, root: str) -> list[str]:
    """Return the component's root, its workspace with all members, and the folders that their `replace` lines name."""
    workspace = modules.find_workspace(project, root)
    folders = [root] if workspace is None else [root, workspace, *modules.workspace_members(project, workspace)]
    for folder in list(folders):
        manifests = "\n".join(project.text(posixpath.join(folder, name)) for name in (GO_MOD, GO_WORK))
        targets = (line.partition("=>")[2].strip() for line in modules.read_directive(manifests, "replace"))
        folders += (modules.join_folder(folder, target) for target in targets if target.startswith("."))
    return list(dict.fromkeys(folders))


def _download_access(indexes: IndexConfig) -> IndexAccess:
    settings = read_download_settings()
    proxies = filter(is_http_url, re.split(r"[,|]", settings.get("GOPROXY", "")))
    variables = {name: strip_url_credentials(value) for name, value in settings.items()}
    return indexes.network_access(indexes.credentials(proxies), variables, None)


def read_download_settings() -> dict[str, str]:
    """Return the user's `GOPROXY`, `GOPRIVATE` and the like, from the environment or else from `go env -w`."""
    default = "Library/Application Support" if sys.platform == "darwin" else ".config"
    folder = os.environ.get("XDG_CONFIG_HOME") or os.environ.get("APPDATA") or Path.home() / default
    saved: dict[str, str] = {}
    with suppress(OSError):
        text = Path(os.environ.get("GOENV") or Path(folder, "go/env")).read_text(encoding="utf-8", errors="replace")
        saved = dict(re.findall(r"^(\w+)=(.*)", text, re.M))
    register_index_urls(saved.values())
    return {name: value for name in _DOWNLOAD_SETTINGS if (value := os.environ.get(name) or saved.get(name))}


@cache
def _driver_source() -> str:
    return resources.files("selfcorrect.languages.go.drivers").joinpath("install.py").read_text(encoding="utf-8")
