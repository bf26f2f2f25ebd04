"""What a candidate's manifests and lock ask for that the trusted ones do not."""

import json
import re
from collections.abc import Iterator

from selfcorrect.dependencies.environment import DependencyError, NewPackage
from selfcorrect.dependencies.indexes import strip_url_credentials
from selfcorrect.languages.javascript.dependencies.manifests import (
    NpmManifests,
    NpmRequirement,
    PackageJson,
    link_target,
    package_json_path,
    package_requirements,
)

NPM_NAME = r"(?:@\w[\w.-]*/)?\w[\w.-]*"
# A range, a tag or an override's `$reference`. A slash or a colon would make it an address, and `.tgz` a file.
NPM_RANGE = re.compile(rf"(?!\.|.*\.(?i:tgz|tar|tar\.gz)$)[\w\s.*^~<>=|+-]*|\${NPM_NAME}")
NPM_ALIAS = re.compile(rf"npm:({NPM_NAME})(?:@(.*))?")
_VERSION = re.compile(r"\d+\.\d+\.\d+[\w.+-]*")
_PLACEMENT = ("dev", "optional", "devOptional", "peer")  # these follow from who needs a package, not from what it is


def diff_npm_manifests(manifests: NpmManifests, trusted: NpmManifests) -> list[NewPackage]:
    known = {want for want, _ in trusted.external_requirements()}
    found = {_from_requirement(want, file) for want, file in manifests.external_requirements() if want not in known}
    found |= {_from_lock_entry(path, entry, manifests) for path, entry in new_lock_entries(manifests, trusted)}
    return sorted({*found, *_shadowing_folders(manifests, trusted)})


def _shadowing_folders(manifests: NpmManifests, trusted: NpmManifests) -> Iterator[NewPackage]:
    """Folders that would take a package's place, such as the test runner's."""
    known = {want for package in trusted.packages.values() for want in package_requirements(package)}
    taken = {want.name for want, _ in trusted.external_requirements()} | {*map(_name, trusted.lock.get("packages", ()))}
    taken -= {package.get("name") for package in trusted.packages.values()}
    for folder, package in manifests.packages.items():
        for want in {*package_requirements(package)} - known:
            if link_target(folder, want.spec) is not None:
                yield NewPackage(want.name, "@".join(want), package_json_path(folder), from_index=False)
        if folder and (name := package.get("name", folder.rpartition("/")[2])) in taken:
            yield NewPackage(name, f"The workspace {name}", package_json_path(folder), from_index=False)


def new_lock_entries(manifests: NpmManifests, trusted: NpmManifests) -> Iterator[tuple[str, PackageJson]]:
    if manifests.lock_text == trusted.lock_text or not manifests.lock_file:
        return
    if "packages" not in manifests.lock:
        file = manifests.lock_file
        raise DependencyError(
            f"{file} has changed, in a format too old to check: rewrite it with npm 7 or later.", file
        )
    known = {_identity(path, entry) for path, entry in trusted.lock.get("packages", {}).items()}
    for path, entry in manifests.lock["packages"].items():
        member = manifests.packages.get(entry.get("resolved") or "/", {}) if entry.get("link") else {}
        is_own = path in manifests.packages or member.get("name") == _name(path)
        if not is_own and _identity(path, entry) not in known:
            yield path, entry


def _identity(path: str, entry: PackageJson) -> str:
    facts = {key: value for key, value in entry.items() if key not in _PLACEMENT}
    return json.dumps([_name(path), facts], sort_keys=True)


def _name(path: str) -> str:
    return path.rpartition("node_modules/")[2]


def _from_requirement(want: NpmRequirement, file: str) -> NewPackage:
    alias = NPM_ALIAS.fullmatch(want.spec)
    name, spec = (alias[1], alias[2] or "") if alias else want
    is_plain = bool(
        re.fullmatch(NPM_NAME, name) and NPM_RANGE.fullmatch(spec) and NPM_RANGE.fullmatch(want.name.split("/")[-1])
    )
    return NewPackage(name, f"{want.name}@{strip_url_credentials(want.spec)}", file, is_plain)


def _from_lock_entry(path: str, entry: PackageJson, manifests: NpmManifests) -> NewPackage:
    name, version, address = entry.get("name") or _name(path), entry.get("version", ""), entry.get("resolved", "")
    # Its host does not matter: the address is dropped, and the package is fetched from the user's registry.
    is_release = not address or address.endswith(f"/{name}/-/{name.rpartition('/')[2]}-{version}.tgz")
    is_plain = bool(
        is_release
        and re.fullmatch(rf"(?:.+/)?node_modules/{NPM_NAME}", path)
        and ".." not in path.split("/")
        and re.fullmatch(NPM_NAME, name)
        and _VERSION.fullmatch(version)
        and not entry.get("link")
        and all(_from_requirement(want, "").from_index for want in package_requirements(entry))
    )
    return NewPackage(
        name, f"{name}@{version if is_release else strip_url_credentials(address)}", manifests.lock_file, is_plain
    )
