"""A runner that is a child process, on the host's own Python.

Environments without images: the host's own programs, and a product in the user's cache folder.
"""

import os
import platform
import signal
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from . import bootstrap, cache
from .host_programs import HostProgram, find_bundled_commands, find_program
from .installation import InstallManager, install_limits
from .protocol import Environment, File, Install, Limits, Sandbox, SandboxKind, SandboxUnavailable
from .runner.deletion import remove_tree
from .runner.wire import RunnerSetup


@dataclass(frozen=True)
class HostSandboxContents:
    install_dir: Path | None = None
    installing: bool = False
    site: tuple[tuple[str, File], ...] = ()


class HostBackend(Protocol):
    @property
    def kind(self) -> SandboxKind: ...

    def mount_path(self, product: Path) -> str:
        """Where jobs see it."""

    def open(
        self, limits: Limits, python: Sequence[str], setup: RunnerSetup, contents: HostSandboxContents
    ) -> Sandbox: ...


def start_host_sandbox(
    host: HostBackend, installs: InstallManager, limits: Limits, environment: Environment
) -> Sandbox:
    if environment.image and not environment.programs:
        raise SandboxUnavailable(
            f"The {host.kind} sandbox cannot run the image {environment.image}: use Docker, or leave the image out."
        )
    programs = {name: _require(name, host.kind) for name in environment.programs}
    install, product, installed, setup = environment.install, None, None, bootstrap.build_runner_setup()
    if install:
        product = _installed(host, installs, install, programs)
        setup = bootstrap.build_runner_setup(install, host.mount_path(product))
        installed = install.python and f"{host.mount_path(product)}/{install.python}"
    open_sandbox = partial(host.open, limits, contents=HostSandboxContents(product, site=environment.site))
    return bootstrap.start_on_best_python(open_sandbox, [sys.executable], _offering(programs, setup), installed)


def _require(name: str, kind: SandboxKind) -> HostProgram:
    if program := find_program(name):
        return program
    raise SandboxUnavailable(f"The {kind} sandbox needs `{name}`, which is not on PATH: install it, or use Docker.")


def _offering(programs: dict[str, HostProgram], setup: RunnerSetup) -> RunnerSetup:
    paths = {name: path for program in programs.values() for name, path in find_bundled_commands(program).items()}
    return {**setup, "programs": paths | {name: program.path for name, program in programs.items()}}


def _installed(host: HostBackend, installs: InstallManager, install: Install, programs: dict[str, HostProgram]) -> Path:
    """Built in place, since a venv cannot be moved. It counts only once the mark beside it is there."""
    base = [os.path.realpath(sys.executable), sys.version, platform.machine(), *map(" ".join, programs.values())]
    key = cache.cache_key(install, host.kind, *base)
    folder = cache.environments_folder() / key
    product, ready = folder / "product", folder / "ready"

    def make() -> None:
        remove_tree(str(folder))  # what a run that was killed has left
        product.mkdir(parents=True)
        try:
            setup, contents = (
                _offering(programs, bootstrap.build_runner_setup()),
                HostSandboxContents(product, installing=True),
            )
            with closing(host.open(install_limits(install), [sys.executable], setup, contents)) as sandbox:
                installs.run(install, sandbox, host.mount_path(product))
            if host.kind == "unconfined":
                _write_protect(product)
            ready.write_text(f"{install.name}\n", encoding="utf-8")
        except BaseException:
            remove_tree(str(folder))
            raise

    try:
        installs.ensure_installed(install, key, ready.exists, make)
    except OSError as error:
        raise SandboxUnavailable(f"The cache cannot be written ({error}): make room, or set XDG_CACHE_HOME.") from error
    return product


def _write_protect(product: Path) -> None:
    """Against accidents, where there is no read-only mount. Folders stay writable, so that the cache can be deleted."""
    for folder, _, names in os.walk(product):
        for path in (Path(folder, name) for name in names):
            if not path.is_symlink():
                path.chmod(path.stat().st_mode & 0o555)


def user_site() -> str | None:
    """The folder of `pip install --user`, if this Python uses it."""
    return site.USER_SITE if site.USER_SITE in sys.path else None


class ProcessTransport:
    """The runner ends when its socket closes. A parent-death signal would fire when the starting *thread* ends."""

    def __init__(self, command: Sequence[str], folder: str | None = None) -> None:
        self.stderr_tail = ""
        self._folder = folder
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives until close()
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        environment = {**bootstrap.RUNNER_VARIABLES, "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"}
        if user_site():
            environment["PYTHONUSERBASE"] = site.getuserbase()
        with theirs:
            self._process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._log,
                cwd="/",
                env=environment,
                start_new_session=True,  # away from the user's terminal and its Ctrl-C
            )

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive(self, size: int) -> bytes:
        return self._socket.recv(size)

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        try:
            self._process.wait(timeout=1)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        if not self._log.closed:
            with self._log as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
                self.stderr_tail = log.read().decode(errors="replace")
        if self._folder:
            remove_tree(self._folder)  # a runner that was killed could not
