"""Turns a job's files into a checked list of paths and content hashes."""

import hashlib
from collections.abc import Mapping

from .files import File
from .protocol import MIB, Job, JobRefused
from .runner.wire import Entry


class Manifest:
    def __init__(self, job: Job, site: Mapping[str, File], capacity: int, previous: "Manifest | None") -> None:
        areas = {"work": job.files, "tools": job.tools, "site": site}
        size = sum(len(file.data) for files in areas.values() for file in files.values())
        if size > capacity:
            raise JobRefused(
                f"The files take {size / MIB:.0f} MiB and the sandbox has room for {capacity / MIB:.0f} MiB: "
                "raise its memory and disk limits, or ignore large files."
            )
        # A bytes object remembers its hash(), so finding unchanged content here does not read it again.
        known = previous._digests if previous else {}
        self._digests: dict[bytes, str] = {}
        self.entries: list[Entry] = []
        for area, files in areas.items():
            for path, file in files.items():
                _check(path, files)
                digest = self._digests[file.data] = known.get(file.data) or hashlib.sha256(file.data).hexdigest()
                self.entries.append(
                    Entry(
                        path=f"{area}/{path}",
                        digest=digest,
                        size=len(file.data),
                        executable=file.executable,
                        link=file.link,
                    )
                )
        self.contents = {digest: data for data, digest in self._digests.items()}


def is_inside(path: str) -> bool:
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/"))


def _check(path: str, files: Mapping[str, File]) -> None:
    if not is_inside(path):
        raise JobRefused(f"{path!r} is not a plain path inside the workspace: make it relative, without '..'.")
    parent = path
    while parent := parent.rpartition("/")[0]:
        if parent in files:
            what = "link" if files[parent].link else "file"
            raise JobRefused(f"{path!r} lies under the {what} {parent!r}: remove one of the two.")
