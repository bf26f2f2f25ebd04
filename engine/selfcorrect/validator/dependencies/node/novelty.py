"""What a candidate's manifests and lock ask for that the trusted ones do not."""

import json
import re
from collections.abc import Iterator

from ..request import DependencyError, NewPackage
from ..sources import without_login
from .manifests import Json, Manifests, Want, link_target, manifest_of, wants_of

NAME = r"(?:@\w[\w.-]*/)?\w[\w.-]*"
# A range, a tag or an override's `$reference`. A slash or a colon would make it an address, and `.tgz` a file.
RANGE = re.compile(rf"(?!\.|.*\.(?i:tgz|tar|tar\.gz)$)[\w\s.*^~<>=|+-]*|\${NAME}")
ALIAS = re.compile(rf"npm:({NAME})(?:@(.*))?")
_VERSION = re.compile(r"\d+\.\d+\.\d+[\w.+-]*")
_PLACEMENT = ("dev", "optional", "devOptional", "peer")  # these follow from who needs a package, not from what it is


def new_packages(manifests: Manifests, trusted: Manifests) -> list[NewPackage]:
    known = {want for want, _ in trusted.wants()}
    found = {_asked(want, file) for want, file in manifests.wants() if want not in known}
    found |= {_locked(path, entry, manifests) for path, entry in new_entries(manifests, trusted)}
    return sorted({*found, *_stand_ins(manifests, trusted)})


def _stand_ins(manifests: Manifests, trusted: Manifests) -> Iterator[NewPackage]:
    """Folders that would take a package's place, such as the test runner's."""
    known = {want for package in trusted.packages.values() for want in wants_of(package)}
    taken = {want.name for want, _ in trusted.wants()} | {*map(_name, trusted.lock.get("packages", ()))}
    taken -= {package.get("name") for package in trusted.packages.values()}
    for folder, package in manifests.packages.items():
        for want in {*wants_of(package)} - known:
            if link_target(folder, want.spec) is not None:
                yield NewPackage(want.name, "@".join(want), manifest_of(folder), from_index=False)
        if folder and (name := package.get("name", folder.rpartition("/")[2])) in taken:
            yield NewPackage(name, f"The workspace {name}", manifest_of(folder), from_index=False)


def new_entries(manifests: Manifests, trusted: Manifests) -> Iterator[tuple[str, Json]]:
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


def _identity(path: str, entry: Json) -> str:
    facts = {key: value for key, value in entry.items() if key not in _PLACEMENT}
    return json.dumps([_name(path), facts], sort_keys=True)


def _name(path: str) -> str:
    return path.rpartition("node_modules/")[2]


def _asked(want: Want, file: str) -> NewPackage:
    alias = ALIAS.fullmatch(want.spec)
    name, spec = (alias[1], alias[2] or "") if alias else want
    is_plain = bool(re.fullmatch(NAME, name) and RANGE.fullmatch(spec) and RANGE.fullmatch(want.name.split("/")[-1]))
    return NewPackage(name, f"{want.name}@{without_login(want.spec)}", file, is_plain)


def _locked(path: str, entry: Json, manifests: Manifests) -> NewPackage:
    name, version, address = entry.get("name") or _name(path), entry.get("version", ""), entry.get("resolved", "")
    # Its host does not matter: the address is dropped, and the package is fetched from the user's registry.
    is_release = not address or address.endswith(f"/{name}/-/{name.rpartition('/')[2]}-{version}.tgz")
    is_plain = bool(
        is_release
        and re.fullmatch(rf"(?:.+/)?node_modules/{NAME}", path)
        and ".." not in path.split("/")
        and re.fullmatch(NAME, name)
        and _VERSION.fullmatch(version)
        and not entry.get("link")
        and all(_asked(want, "").from_index for want in wants_of(entry))
    )
    return NewPackage(
        name, f"{name}@{version if is_release else without_login(address)}", manifests.lock_file, is_plain
    )
