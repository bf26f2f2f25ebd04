"""Finds the packages that a candidate's manifests and lock need and the trusted ones do not."""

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
_PLACEMENT_KEYS = ("dev", "optional", "devOptional", "peer")  # say why a package is installed, not which one it is


def diff_npm_manifests(manifests: NpmManifests, trusted: NpmManifests) -> list[NewPackage]:
    """Return the packages that are new in `manifests`, including local folders that would replace a package."""
    known = {requirement for requirement, _ in trusted.external_requirements()}
    new = {
        _from_requirement(requirement, file)
        for requirement, file in manifests.external_requirements()
        if requirement not in known
    }
    new |= {_from_lock_entry(path, entry, manifests) for path, entry in new_lock_entries(manifests, trusted)}
    return sorted({*new, *_shadowing_folders(manifests, trusted)})


def _shadowing_folders(manifests: NpmManifests, trusted: NpmManifests) -> Iterator[NewPackage]:
    """Yield the folders that would be installed in place of a package, such as the test runner."""
    known = {requirement for package in trusted.packages.values() for requirement in package_requirements(package)}
    taken = {requirement.name for requirement, _ in trusted.external_requirements()} | {
        *map(_installed_name, trusted.lock.get("packages", ()))
    }
    taken -= {package.get("name") for package in trusted.packages.values()}
    for folder, package in manifests.packages.items():
        for requirement in {*package_requirements(package)} - known:
            if link_target(folder, requirement.spec) is not None:
                yield NewPackage(requirement.name, "@".join(requirement), package_json_path(folder), from_index=False)
        if folder and (name := package.get("name", folder.rpartition("/")[2])) in taken:
            yield NewPackage(name, f"The workspace {name}", package_json_path(folder), from_index=False)


def new_lock_entries(manifests: NpmManifests, trusted: NpmManifests) -> Iterator[tuple[str, PackageJson]]:
    """Yield the path and content of each lock entry that is not in the trusted lock.

    Raises:
        DependencyError: The lock has changed and is in the version 1 format.
    """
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
        is_own = path in manifests.packages or member.get("name") == _installed_name(path)
        if not is_own and _identity(path, entry) not in known:
            yield path, entry


def _identity(path: str, entry: PackageJson) -> str:
    facts = {key: value for key, value in entry.items() if key not in _PLACEMENT_KEYS}
    return json.dumps([_installed_name(path), facts], sort_keys=True)


def _installed_name(path: str) -> str:
    return path.rpartition("node_modules/")[2]


def _from_requirement(requirement: NpmRequirement, file: str) -> NewPackage:
    alias = NPM_ALIAS.fullmatch(requirement.spec)
    name, spec = (alias[1], alias[2] or "") if alias else requirement
    from_index = bool(
        re.fullmatch(NPM_NAME, name)
        and NPM_RANGE.fullmatch(spec)
        and NPM_RANGE.fullmatch(requirement.name.split("/")[-1])
    )
    return NewPackage(name, f"{requirement.name}@{strip_url_credentials(requirement.spec)}", file, from_index)


def _from_lock_entry(path: str, entry: PackageJson, manifests: NpmManifests) -> NewPackage:
    name, version, address = (
        entry.get("name") or _installed_name(path),
        entry.get("version", ""),
        entry.get("resolved", ""),
    )
    # The host does not matter: the address is dropped, and the package is fetched from the user's registry.
    is_release = not address or address.endswith(f"/{name}/-/{name.rpartition('/')[2]}-{version}.tgz")
    from_index = bool(
        is_release
        and re.fullmatch(rf"(?:.+/)?node_modules/{NPM_NAME}", path)
        and ".." not in path.split("/")
        and re.fullmatch(NPM_NAME, name)
        and _VERSION.fullmatch(version)
        and not entry.get("link")
        and all(_from_requirement(requirement, "").from_index for requirement in package_requirements(entry))
    )
    return NewPackage(
        name, f"{name}@{version if is_release else strip_url_credentials(address)}", manifests.lock_file, from_index
    )
