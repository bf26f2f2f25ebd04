"""The sandbox of choice: one locked-down container, on Docker or on Podman's socket."""

from .backend import DockerBackend
from .daemon import DockerUnavailable

__all__ = ["DockerBackend", "DockerUnavailable"]
