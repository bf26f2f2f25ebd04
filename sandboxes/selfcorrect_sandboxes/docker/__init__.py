"""The preferred sandbox: a hardened container on Docker, or on Podman's Docker-compatible socket."""

from .backend import DockerBackend
from .daemon import DockerUnavailable

__all__ = ["DockerBackend", "DockerUnavailable"]
