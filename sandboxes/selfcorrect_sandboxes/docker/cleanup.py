"""Listing selfcorrect's containers and images for removal.

An image must have both our label and our tag, because any image that a user builds on ours inherits the label.
"""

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
_PODMAN_PREFIX = r"(?:localhost/|docker\.io/library/)?"  # Podman prefixes every name
_PACKING_STEP = "mkdir -p -m 1777 /mounts/"  # the last step of the stage that `prepare_custom_image` leaves untagged

DockerObject = Mapping[str, Any]


def list_containers_and_images() -> list[CacheEntry]:
    """Return the orphaned containers, then the images in an order in which they can be removed."""
    daemon = connect()
    api = daemon.api
    try:
        orphans = {container["Id"]: container for container in labels.find_orphans(daemon)}
        containers = api.containers(all=True, filters={"label": f"{labels.ROLE_LABEL}=sandbox"})
        # A run starts new containers as it goes, from any of its images.
        in_use = any(container["Id"] not in orphans for container in containers)
        return [*(_container_entry(api, orphan) for orphan in orphans.values()), *_image_entries(api, in_use)]
    except DAEMON_ERRORS as error:
        raise SandboxUnavailable(
            f"Docker at {daemon.endpoint} lists nothing ({describe_error(error)}): restart it."
        ) from None


def _container_entry(api: APIClient, container: DockerObject) -> CacheEntry:
    name = next(iter(container.get("Names") or ()), container["Id"][:12]).lstrip("/")
    removal = partial(api.remove_container, container["Id"], force=True, v=True)
    return CacheEntry("containers", name, 0, partial(_remove, removal))


def _image_entries(api: APIClient, in_use: bool) -> Iterator[CacheEntry]:
    images: dict[str, DockerObject] = {image["Id"]: image for image in api.images(all=True)}
    parents = {image.get("ParentId") for image in images.values()}
    for role, kind in _ROLES.items():
        # In Podman, a committed image keeps the label of its container.
        label_values = (role, "sandbox") if role == "environment" else (role,)
        for image in images.values():
            if (image.get("Labels") or {}).get(labels.ROLE_LABEL) not in label_values:
                continue
            tags = _tags(image)
            names = [tag for tag in tags if re.fullmatch(rf"{_PODMAN_PREFIX}selfcorrect-{role}:[0-9a-f]{{12,}}", tag)]
            if role == "base" and not tags and image["Id"] not in parents and _is_packing_stage(api, image):
                names = [image["Id"].removeprefix("sha256:")[:12]]
            size = _own_size(image, images) if len(tags) <= 1 else 0
            for name in names:
                # By name and without force, so that the image stays if the user has tagged it or a container uses it.
                removal = partial(api.remove_image, name)
                yield CacheEntry(kind, name, size, partial(_remove, removal), in_use)


def _tags(image: DockerObject) -> list[str]:
    return [tag for tag in image.get("RepoTags") or () if tag != "<none>:<none>"]


def _is_packing_stage(api: APIClient, image: DockerObject) -> bool:
    return _PACKING_STEP in api.history(image["Id"])[0]["CreatedBy"]  # type: ignore[no-untyped-call]


def _own_size(image: DockerObject, images: Mapping[str, DockerObject]) -> int:
    """Return the size without the layers of the nearest tagged ancestor, if the daemon reports one."""
    ancestor = images.get(image.get("ParentId", ""))
    while ancestor and not _tags(ancestor) and ancestor.get("ParentId") in images:
        ancestor = images[ancestor["ParentId"]]
    return int(image["Size"] - (ancestor["Size"] if ancestor else 0))


def _remove(removal: Callable[[], object]) -> None:
    try:
        removal()
    except NotFound:
        return
    except DAEMON_ERRORS as error:
        raise RemovalFailed(describe_error(error)) from None
