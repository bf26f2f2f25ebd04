"""The steps that make `node_modules`, and the settings that they run with."""

import base64
import json
import posixpath
import re

from selfcorrect_sandboxes import Install, Step

from ..request import Request, reading
from ..sources import basic, is_remote, parse_npmrc, without_login
from .manifests import SECTIONS, Json, Manifests, Want, manifest_of, wants_of
from .novelty import new_entries

_OPTIONS = ("--ignore-scripts", "--include=dev", "--no-audit", "--no-fund", "--no-update-notifier")
_SHAPING = re.compile(r"(?:@[\w.-]+:)?registry|legacy-peer-deps|install-strategy")
_PASSED_ON = ("strict-ssl", "fetch-retries", "fetch-timeout", "noproxy")
_DEFAULT_REGISTRY = "https://registry.npmjs.org/"


def install(manifests: Manifests, trusted: Manifests, has_new: bool, request: Request) -> Install:
    user = dict(request.sources.npm)
    # A project's file may not read the user's variables, which it could send to a registry of its choice.
    project = {name: value for name, value in parse_npmrc(request.trusted.text(".npmrc")).items() if "${" not in value}
    no_scripts = "true" in (user.get("ignore-scripts"), project.get("ignore-scripts"))
    rebuild = Step(("npm", "rebuild", f"--ignore-scripts={str(no_scripts).lower()}", "--no-update-notifier"))
    if not has_new:
        command = "ci" if manifests.lock_file and manifests.is_locked() else "install"
        steps = [Step(("npm", command, *_OPTIONS), _files(manifests.packages, manifests.lock)), rebuild]
    else:
        # What is trusted may run its scripts, so it goes first, before anything new is there to take part.
        known = {want for want, _ in trusted.wants()} | _own(manifests)
        kept = {folder: _only(known, package, trusted, folder) for folder, package in manifests.packages.items()}
        lock = _from_registry(manifests, trusted)
        steps = [Step(("npm", "install", *_OPTIONS), _files(kept, trusted.lock)), rebuild]
        # npm builds a git dependency even when told to run no scripts.
        steps.append(Step(("npm", "install", *_OPTIONS, "--git=false"), _files(manifests.packages, lock)))

    shaping = {name: value for name, value in (user | project).items() if _SHAPING.fullmatch(name)}
    shaping = {name: value for name, value in shaping.items() if "registry" not in name or is_remote(value)}
    with reading(".npmrc"):
        registries = [
            value for name, value in ({"registry": _DEFAULT_REGISTRY} | shaping).items() if "registry" in name
        ]
        credentials = request.sources.credentials(url for url in registries if "@" in url)
        credentials |= _credentials(user | project, registries)
    if any(prefix.startswith(_DEFAULT_REGISTRY) for prefix in credentials):
        shaping.setdefault("registry", _DEFAULT_REGISTRY)  # it can be sent through the relay only if it is named
    return Install(
        "Node packages",
        tuple(steps),
        variables=tuple((f"npm_config_{name}", without_login(value)) for name, value in sorted(shaping.items())),
        path=("node_modules/.bin",),
        overlays=tuple(posixpath.join(folder, "node_modules") for folder in manifests.packages),
        access=request.sources.access(
            credentials,
            {f"npm_config_{name}": user[name] for name in _PASSED_ON if name in user},
            next(filter(is_remote, (user.get("https-proxy", ""), user.get("proxy", ""))), None),
        ),
    )


def _own(manifests: Manifests) -> set[Want]:
    """References from one of the project's packages to another."""
    everything = {want for package in manifests.packages.values() for want in wants_of(package)}
    return everything - {want for want, _ in manifests.wants()}


def _only(known: set[Want], package: Json, trusted: Manifests, folder: str) -> Json:
    sections = {key: dict(item for item in package.get(key, {}).items() if item in known) for key in SECTIONS}
    return package | sections | {"overrides": trusted.packages.get(folder, {}).get("overrides", {})}


def _from_registry(manifests: Manifests, trusted: Manifests) -> Json:
    """The lock, without the addresses that the candidate wrote."""
    entries = {
        path: {key: value for key, value in entry.items() if key != "resolved"}
        for path, entry in new_entries(manifests, trusted)
    }
    if manifests.lock_text == trusted.lock_text or not manifests.lock_file:
        return manifests.lock
    return {"lockfileVersion": 3, "packages": manifests.lock["packages"] | entries}


def _files(packages: dict[str, Json], lock: Json) -> tuple[tuple[str, str], ...]:
    documents = {manifest_of(folder): package for folder, package in packages.items()}
    documents |= {"package-lock.json": lock} if lock else {}
    return tuple((path, without_login(json.dumps(document, sort_keys=True))) for path, document in documents.items())


def _credentials(options: dict[str, str], registries: list[str]) -> dict[str, str]:
    """npm keeps them under the registry's address, as in `//host/path/:_authToken`."""
    found = {}
    for registry in map(without_login, registries):
        scheme, _, host, *_ = registry.split("/")
        for place in {name.rpartition(":")[0] for name in options if re.match(rf"//{re.escape(host)}(/|:[_u])", name)}:
            token, login, user, password = (
                options.get(f"{place}:{key}") for key in ("_authToken", "_auth", "username", "_password")
            )
            if token or login:
                found[scheme + place] = f"Bearer {token}" if token else f"Basic {login}"
            elif user and password:
                found[scheme + place] = basic(user, base64.b64decode(password).decode())
    return found
