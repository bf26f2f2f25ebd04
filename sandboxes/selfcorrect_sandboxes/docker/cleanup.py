"""Our containers and images. The label alone proves nothing: whatever a user builds on our image inherits it."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from docker import APIClient
from docker.errors import NotFound

from ..cache_entry import CacheEntry, CacheKind, RemovalFailed
from ..protocol import SandboxUnavailable
from . import labels
from .daemon import DAEMON_ERRORS, connect, describe_error

# In the order of removal: each may be built on the next.
_ROLES: Mapping[str, CacheKind] = {"environment": "environments", "base": "images", "runner": "images"}
_PODMAN = r"(?:localhost/|docker\.io/library/)?"  # it qualifies every name
_PACKING = "mkdir -p -m 1777 /mounts/"  # the last step of the stage that `foreign.adopt` leaves untagged

DockerObject = Mapping[str, Any]


def list_containers_and_images() -> list[CacheEntry]:
    daemon = connect()
    api = daemon.api
    try:
        stale = {container["Id"]: container for container in labels.find_orphans(daemon)}
        containers = api.containers(all=True, filters={"label": f"{labels.ROLE_LABEL}=sandbox"})
        # A run starts new containers as it goes, from any of its images.
        at_work = any(container["Id"] not in stale for container in containers)
        return [*(_container(api, each) for each in stale.values()), *_images(api, at_work)]
    except DAEMON_ERRORS as error:
        raise SandboxUnavailable(
            f"Docker at {daemon.endpoint} lists nothing ({describe_error(error)}): restart it."
        ) from None


def _container(api: APIClient, container: DockerObject) -> CacheEntry:
    name = next(iter(container.get("Names") or ()), container["Id"][:12]).lstrip("/")
    removal = partial(api.remove_container, container["Id"], force=True, v=True)
    return CacheEntry("containers", name, 0, partial(_remove, removal))


def _images(api: APIClient, at_work: bool) -> Iterator[CacheEntry]:
    every: dict[str, DockerObject] = {image["Id"]: image for image in api.images(all=True)}
    parents = {image.get("ParentId") for image in every.values()}
    for role, sort in _ROLES.items():
        marks = (role, "sandbox") if role == "environment" else (role,)  # Podman keeps the label of the container
        for image in (each for each in every.values() if (each.get("Labels") or {}).get(labels.ROLE_LABEL) in marks):
            tags = _tags(image)
            names = [tag for tag in tags if re.fullmatch(rf"{_PODMAN}selfcorrect-{role}:[0-9a-f]{{12,}}", tag)]
            if role == "base" and not tags and image["Id"] not in parents and _is_packing(api, image):
                names = [image["Id"].removeprefix("sha256:")[:12]]
            size = _own_size(image, every) if len(tags) <= 1 else 0
            # By name and without force: a tag of the user's keeps the image, and so does a container.
            yield from (
                CacheEntry(sort, n, size, partial(_remove, partial(api.remove_image, n)), at_work) for n in names
            )


def _tags(image: DockerObject) -> list[str]:
    return [tag for tag in image.get("RepoTags") or () if tag != "<none>:<none>"]


def _is_packing(api: APIClient, image: DockerObject) -> bool:
    return _PACKING in api.history(image["Id"])[0]["CreatedBy"]  # type: ignore[no-untyped-call]


def _own_size(image: DockerObject, every: Mapping[str, DockerObject]) -> int:
    """Without the layers of the named image that it is built on, where the daemon says which that is."""
    below = every.get(image.get("ParentId", ""))
    while below and not _tags(below) and below.get("ParentId") in every:
        below = every[below["ParentId"]]
    return int(image["Size"] - (below["Size"] if below else 0))


def _remove(removal: Callable[[], object]) -> None:
    try:
        removal()
    except NotFound:
        return
    except DAEMON_ERRORS as error:
        raise RemovalFailed(describe_error(error)) from None
