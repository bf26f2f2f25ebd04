"""`node_modules` for a JavaScript or TypeScript project.

The steps that make `node_modules`, and the settings that they run with.
"""

import base64
import json
import posixpath
import re
from dataclasses import replace

from selfcorrect.core.tree import Tree
from selfcorrect.dependencies.environment import (
    DependencyError,
    EnvironmentRequest,
    NewPackage,
    enforce_package_policy,
    manifest_errors,
)
from selfcorrect.dependencies.indexes import basic_auth_header, is_http_url, parse_npmrc, strip_url_credentials
from selfcorrect.languages.javascript.dependencies import manifests as pins
from selfcorrect.languages.javascript.dependencies import new_packages as novelty
from selfcorrect.languages.javascript.dependencies.manifests import (
    DEPENDENCY_SECTIONS,
    NpmManifests,
    NpmRequirement,
    PackageJson,
    package_json_path,
    package_requirements,
)
from selfcorrect.languages.javascript.dependencies.new_packages import new_lock_entries
from selfcorrect_sandboxes import Environment, Install, InstallStep

_OPTIONS = ("--ignore-scripts", "--include=dev", "--no-audit", "--no-fund", "--no-update-notifier")
_SHAPING = re.compile(r"(?:@[\w.-]+:)?registry|legacy-peer-deps|install-strategy")
_PASSED_ON = ("strict-ssl", "fetch-retries", "fetch-timeout", "noproxy")
_DEFAULT_REGISTRY = "https://registry.npmjs.org/"


def plan_npm_install(
    manifests: NpmManifests, trusted: NpmManifests, has_new: bool, request: EnvironmentRequest
) -> Install:
    user = dict(request.indexes.npm)
    # A project's file may not read the user's variables, which it could send to a registry of its choice.
    project = {name: value for name, value in parse_npmrc(request.trusted.text(".npmrc")).items() if "${" not in value}
    no_scripts = "true" in (user.get("ignore-scripts"), project.get("ignore-scripts"))
    rebuild = InstallStep(("npm", "rebuild", f"--ignore-scripts={str(no_scripts).lower()}", "--no-update-notifier"))
    if not has_new:
        command = "ci" if manifests.lock_file and manifests.lock_is_current() else "install"
        steps = [InstallStep(("npm", command, *_OPTIONS), _install_files(manifests.packages, manifests.lock)), rebuild]
    else:
        # What is trusted may run its scripts, so it goes first, before anything new is there to take part.
        known = {want for want, _ in trusted.external_requirements()} | _workspace_requirements(manifests)
        kept = {
            folder: _keep_known_requirements(known, package, trusted, folder)
            for folder, package in manifests.packages.items()
        }
        lock = _from_registry(manifests, trusted)
        steps = [InstallStep(("npm", "install", *_OPTIONS), _install_files(kept, trusted.lock)), rebuild]
        # npm builds a git dependency even when told to run no scripts.
        steps.append(
            InstallStep(("npm", "install", *_OPTIONS, "--git=false"), _install_files(manifests.packages, lock))
        )

    shaping = {name: value for name, value in (user | project).items() if _SHAPING.fullmatch(name)}
    shaping = {name: value for name, value in shaping.items() if "registry" not in name or is_http_url(value)}
    with manifest_errors(".npmrc"):
        registries = [
            value for name, value in ({"registry": _DEFAULT_REGISTRY} | shaping).items() if "registry" in name
        ]
        credentials = request.indexes.credentials(url for url in registries if "@" in url)
        credentials |= _credentials(user | project, registries)
    if any(prefix.startswith(_DEFAULT_REGISTRY) for prefix in credentials):
        shaping.setdefault("registry", _DEFAULT_REGISTRY)  # it can be sent through the relay only if it is named
    return Install(
        "Node packages",
        tuple(steps),
        variables=tuple(
            (f"npm_config_{name}", strip_url_credentials(value)) for name, value in sorted(shaping.items())
        ),
        path=("node_modules/.bin",),
        overlays=tuple(posixpath.join(folder, "node_modules") for folder in manifests.packages),
        access=request.indexes.network_access(
            credentials,
            {f"npm_config_{name}": user[name] for name in _PASSED_ON if name in user},
            next(filter(is_http_url, (user.get("https-proxy", ""), user.get("proxy", ""))), None),
        ),
    )


def _workspace_requirements(manifests: NpmManifests) -> set[NpmRequirement]:
    """References from one of the project's packages to another."""
    everything = {want for package in manifests.packages.values() for want in package_requirements(package)}
    return everything - {want for want, _ in manifests.external_requirements()}


def _keep_known_requirements(
    known: set[NpmRequirement], package: PackageJson, trusted: NpmManifests, folder: str
) -> PackageJson:
    sections = {
        key: dict(item for item in package.get(key, {}).items() if item in known) for key in DEPENDENCY_SECTIONS
    }
    return package | sections | {"overrides": trusted.packages.get(folder, {}).get("overrides", {})}


def _from_registry(manifests: NpmManifests, trusted: NpmManifests) -> PackageJson:
    """The lock, without the addresses that the candidate wrote."""
    entries = {
        path: {key: value for key, value in entry.items() if key != "resolved"}
        for path, entry in new_lock_entries(manifests, trusted)
    }
    if manifests.lock_text == trusted.lock_text or not manifests.lock_file:
        return manifests.lock
    return {"lockfileVersion": 3, "packages": manifests.lock["packages"] | entries}


def _install_files(packages: dict[str, PackageJson], lock: PackageJson) -> tuple[tuple[str, str], ...]:
    documents = {package_json_path(folder): package for folder, package in packages.items()}
    documents |= {"package-lock.json": lock} if lock else {}
    return tuple(
        (path, strip_url_credentials(json.dumps(document, sort_keys=True))) for path, document in documents.items()
    )


def _credentials(options: dict[str, str], registries: list[str]) -> dict[str, str]:
    """npm keeps them under the registry's address, as in `//host/path/:_authToken`."""
    found = {}
    for registry in map(strip_url_credentials, registries):
        scheme, _, host, *_ = registry.split("/")
        for place in {name.rpartition(":")[0] for name in options if re.match(rf"//{re.escape(host)}(/|:[_u])", name)}:
            token, login, user, password = (
                options.get(f"{place}:{key}") for key in ("_authToken", "_auth", "username", "_password")
            )
            if token or login:
                found[scheme + place] = f"Bearer {token}" if token else f"Basic {login}"
            elif user and password:
                found[scheme + place] = basic_auth_header(user, base64.b64decode(password).decode())
    return found


NODE_IMAGE = "node:22-slim"
_OTHER_LOCKS = ("bun.lock", "bun.lockb")


def build_node_environment(tree: Tree, request: EnvironmentRequest) -> Environment:
    """Raises `DependencyError`."""
    manifests, trusted = _read_manifests(tree, request)
    new = novelty.diff_npm_manifests(manifests, trusted)
    enforce_package_policy(new, request)
    base = Environment(request.image) if request.image else Environment(NODE_IMAGE, ("node",))
    if len(manifests.packages) <= 1 and not any(
        any(package_requirements(package)) for package in manifests.packages.values()
    ):
        return base
    return replace(base, install=plan_npm_install(manifests, trusted, bool(new), request))


def find_new_node_packages(tree: Tree, request: EnvironmentRequest) -> list[NewPackage]:
    return novelty.diff_npm_manifests(*_read_manifests(tree, request))


def node_install_notices(tree: Tree) -> list[str]:
    manifests = NpmManifests.from_tree(tree)
    if not manifests.lock_file:
        advice = "npm installs the newest versions that package.json allows. Add a package-lock.json to pin them"
        rest = "npm installs the newest versions that they allow. Add a package-lock.json to pin those too"
        partly = [
            f"{name} pins only the direct dependencies: {rest}."
            for name in pins.PNPM_AND_YARN_LOCK_FILES
            if name in tree
        ]
        return partly + [f"{name} is not read: {advice}." for name in _OTHER_LOCKS if name in tree]
    if "packages" in manifests.lock and not manifests.lock_is_current():
        return [f"{manifests.lock_file} does not match package.json: npm keeps the versions that still fit."]
    return []


def _read_manifests(tree: Tree, request: EnvironmentRequest) -> tuple[NpmManifests, NpmManifests]:
    try:
        trusted = NpmManifests.from_tree(request.trusted)
    except DependencyError:  # the candidate may be the one that mends it
        trusted = NpmManifests()
    return _with_packages(NpmManifests.from_tree(tree), request), _with_packages(trusted, request)


def _with_packages(manifests: NpmManifests, request: EnvironmentRequest) -> NpmManifests:
    """Those of the settings. The project's own version of one wins."""
    root = manifests.packages.get("", {})
    named = {want.name for want in package_requirements(root)}
    parts = ((text[:1], *text[1:].partition("@")) for text in request.packages)
    more = {first + rest: spec or "*" for first, rest, _, spec in parts if first + rest not in named}
    if not more:
        return manifests
    root = root | {"devDependencies": root.get("devDependencies", {}) | more}
    return replace(manifests, packages=manifests.packages | {"": root})
