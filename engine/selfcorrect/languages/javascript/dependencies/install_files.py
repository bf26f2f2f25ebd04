"""The files that a package manager gets: the manifests, reduced to what affects an install, the lock and the settings.

Scripts are left out, so none of the project's own runs. Versions are normalised, so a release does not install again.
"""

import json
import posixpath
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from selfcorrect.dependencies.environment import manifest_errors
from selfcorrect.dependencies.indexes import strip_url_credentials
from selfcorrect.languages.javascript.dependencies.manifests import (
    PNPM_WORKSPACE,
    YARN_SETTINGS,
    NpmManifests,
    PackageJson,
    link_target,
    package_json_path,
    package_requirements,
)
from selfcorrect.languages.javascript.dependencies.package_managers import (
    BUN,
    NPM,
    PNPM,
    YARN_BERRY,
    YARN_CLASSIC,
    PackageManager,
)
from selfcorrect.languages.javascript.dependencies.patches import check_changed_patches, find_named_patches, is_patch
from selfcorrect.languages.javascript.dependencies.registries import DEFAULT_REGISTRY, YARN_REGISTRY, Registries
from selfcorrect.languages.javascript.dependencies.semver import satisfies, versions_in
from selfcorrect.languages.javascript.package_json import DEPENDENCY_SECTIONS

# A candidate may change which packages are installed. All other settings are the user's: some of them run code.
_REQUIREMENT_KEYS = ("packages", "catalog", "catalogs", "overrides", "patchedDependencies")
_MANIFEST_KEYS = (
    *("name", "private", "workspaces", "resolutions", "peerDependenciesMeta", "dependenciesMeta"),
    *("installConfig", "allowScripts", "trustedDependencies", *_REQUIREMENT_KEYS[1:], *DEPENDENCY_SECTIONS),
)
# Settings for the user's own machine or account. Catalogs and overrides are nested, and are not matched.
_MACHINE_SETTING = re.compile(
    r"(?!peer).*(?:Dir|Folder|Path|Proxy|Shell|Filename)|npm(?:Auth|Always|Registr|Scopes|Publish).*|.*[nN]odeVersion"
    r"|enable(?:Global\w+|Network|OfflineMode|Immutable\w+|HardenedMode)|engineStrict|offline|executionEnv|ca(?:file)?"
    r"|supportedArchitectures|networkSettings|injectEnvironmentFiles|nodeOptions|checksumBehavior"
)


def install_files(
    manifests: NpmManifests, trusted: NpmManifests, lock: str, manager: PackageManager, registries: Registries
) -> dict[str, str]:
    """Return the texts to write before the package manager runs, by path.

    Args:
        lock: The text of the lock of `manifests`, after it was checked.
    """
    tool, lock_file = manager.tool, manager.lock_file(manifests)
    npm_lock = None
    if tool is NPM and lock:
        with manifest_errors(manifests.path(lock_file)):
            npm_lock = json.loads(lock)
            needed = _required_by_others(npm_lock)
    else:
        needed = set(re.findall(r'^    "?([^\s"]+?)"?:? ', lock, re.M)) if tool is YARN_CLASSIC else set()
    # Without a lock, nothing tells whether a package from the registry needs a member at some version.
    needed |= set() if lock else manifests.folders_by_name().keys() - {manifests.root_package.get("name")}
    versions = {folder: _normalised_version(manifests, folder, needed) for folder in manifests.packages}

    documents = {
        package_json_path(folder): _reduce(package, trusted.packages.get(folder, {}))
        | {"version": versions[folder], "selfcorrectFolder": folder}  # by which link_project.cjs knows a copy
        for folder, package in manifests.packages.items()
    }
    if tool is PNPM and (manifests.text(PNPM_WORKSPACE) or trusted.text(PNPM_WORKSPACE)):
        settings = _merge_settings(manifests.settings(PNPM_WORKSPACE), trusted.settings(PNPM_WORKSPACE))
        documents[manifests.path(PNPM_WORKSPACE)] = {"packages": []} | settings
    if tool is YARN_BERRY:
        settings = _merge_settings(manifests.settings(YARN_SETTINGS), trusted.settings(YARN_SETTINGS))
        documents[manifests.path(YARN_SETTINGS)] = settings | registries.yarn_settings() | {"enableGlobalCache": True}
    files = {path: json.dumps(document, default=str) for path, document in documents.items()}
    patches = find_named_patches(manifests, "".join(files.values()))
    check_changed_patches(patches, manifests.tree, trusted.tree)
    files |= patches

    if npm_lock is not None:
        lock = json.dumps(_with_versions(npm_lock, manifests, versions), sort_keys=True)
    elif tool is YARN_CLASSIC:  # it downloads from the address in the lock, whatever the registry is
        public = rf"(?:{re.escape(YARN_REGISTRY)}|{re.escape(DEFAULT_REGISTRY)})(?=([^/\s]+))"
        lock = re.sub(public, lambda match: f"{registries.url_for(match[1])}/", lock)
    elif tool is BUN:  # it records the members' versions, and does not check them
        lock = re.sub(r'^      "version": ".*",\n', "", lock, flags=re.M)
    if lock:
        files[manifests.path(NPM.lock_files[-1] if tool is NPM else lock_file)] = lock
    files[manifests.path(".npmrc")] = registries.npmrc() + ("always-auth=true\n" if tool is YARN_CLASSIC else "")
    if tool is YARN_CLASSIC:
        files[manifests.path(".yarnrc")] = f'registry "{registries.url_for("")}"\n'
    if tool is BUN and (linker := re.search(r"^linker *=.*", trusted.text("bunfig.toml"), re.M)):
        files[manifests.path("bunfig.toml")] = f"[install]\n{linker[0]}\n"
    return {path: text if is_patch(path) else strip_url_credentials(text) for path, text in sorted(files.items())}


def _reduce(package: PackageJson, trusted: PackageJson) -> PackageJson:
    reduced = {key: package[key] for key in _MANIFEST_KEYS if key in package}
    if "bin" in trusted:  # a candidate's command could take the place of the test runner
        reduced["bin"] = trusted["bin"]
    if pnpm := _merge_settings(package.get("pnpm", {}), trusted.get("pnpm", {})):
        reduced["pnpm"] = pnpm
    if isinstance(publish := package.get("publishConfig"), dict) and "directory" in publish:  # pnpm links to it
        reduced["publishConfig"] = {key: publish[key] for key in ("directory", "linkDirectory") if key in publish}
    return reduced


def _merge_settings(candidate: dict[str, Any], trusted: dict[str, Any]) -> dict[str, Any]:
    """Return the candidate's requirements with the trusted settings."""
    settings = {
        key: value
        for key, value in trusted.items()
        if key not in _REQUIREMENT_KEYS and not _MACHINE_SETTING.fullmatch(str(key)) and "${" not in str(value)
        if (key, value) != ("nodeLinker", "pnp")
    }
    return settings | {key: candidate[key] for key in _REQUIREMENT_KEYS if candidate.get(key)}


def _required_by_others(lock: PackageJson) -> set[str]:
    """Return the names that the packages from the registry in an npm lock depend on."""
    entries = (entry for path, entry in lock.get("packages", {}).items() if "node_modules/" in path)
    return {name for entry in entries for name, _ in package_requirements(entry)}


def _normalised_version(manifests: NpmManifests, folder: str, needed: Collection[str]) -> str:
    """Return the lowest version that the workspace's ranges treat as they treat the package's real version.

    Args:
        needed: The packages that must keep their real versions.
    """
    package = manifests.packages[folder]
    name, real = package.get("name"), str(package.get("version", "0.0.0"))
    is_member_of_need = name in needed and folder != manifests.root
    specs = [
        spec for (other, spec), where in manifests.requirements if other == name and link_target(where, spec) is None
    ]
    ranges = [spec.removeprefix("workspace:") for spec in specs if re.search(r"\d", spec)]
    if is_member_of_need or (ranges and not re.fullmatch(r"\d+\.\d+\.\d+", real)) or "-" in "".join(ranges):
        return real
    options = sorted({(0, 0, 0), *(version for each in ranges for version in versions_in(each))})
    for option in options:
        if all(satisfies(option, each) == satisfies(versions_in(real)[0], each) for each in ranges):
            return ".".join(map(str, option))
    return real


def _with_versions(lock: PackageJson, manifests: NpmManifests, versions: dict[str, str]) -> PackageJson:
    """Give the workspace's own packages in an npm lock their normalised versions."""
    lock.pop("version", None)
    if "packages" in lock:
        lock.pop("dependencies", None)  # a copy of `packages` for npm 6, which `check_lock` does not read
        lock["lockfileVersion"] = 3
    for folder, version in versions.items():
        key = posixpath.relpath(folder or ".", manifests.root or ".")
        with suppress(KeyError):
            lock["packages"]["" if key == "." else key]["version"] = version
    return lock
