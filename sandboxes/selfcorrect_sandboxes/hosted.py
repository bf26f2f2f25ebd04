"""Environments without images: the host's own programs, and a product in the user's cache folder."""

import os
import platform
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from . import cache, launch
from .environment import Environment, Install
from .files import File
from .installs import Installs, limits_of
from .programs import Program, companions, find_program
from .protocol import Kind, Limits, Sandbox, SandboxUnavailable
from .runner.wipe import remove
from .runner.wire import Setup


@dataclass(frozen=True)
class Contents:
    product: Path | None = None
    installing: bool = False
    site: tuple[tuple[str, File], ...] = ()


class Host(Protocol):
    @property
    def kind(self) -> Kind: ...

    def place_of(self, product: Path) -> str:
        """Where jobs see it."""

    def open(self, limits: Limits, python: Sequence[str], setup: Setup, contents: Contents) -> Sandbox: ...


def start(host: Host, installs: Installs, limits: Limits, environment: Environment) -> Sandbox:
    if environment.image and not environment.programs:
        raise SandboxUnavailable(
            f"The {host.kind} sandbox cannot run the image {environment.image}: use Docker, or leave the image out."
        )
    programs = {name: _require(name, host.kind) for name in environment.programs}
    install, product, installed, setup = environment.install, None, None, launch.setup()
    if install:
        product = _installed(host, installs, install, programs)
        setup = launch.setup(install, host.place_of(product))
        installed = install.python and f"{host.place_of(product)}/{install.python}"
    open_sandbox = partial(host.open, limits, contents=Contents(product, site=environment.site))
    return launch.on_best_python(open_sandbox, [sys.executable], _offering(programs, setup), installed)


def _require(name: str, kind: Kind) -> Program:
    if program := find_program(name):
        return program
    raise SandboxUnavailable(f"The {kind} sandbox needs `{name}`, which is not on PATH: install it, or use Docker.")


def _offering(programs: dict[str, Program], setup: Setup) -> Setup:
    paths = {name: path for program in programs.values() for name, path in companions(program).items()}
    return {**setup, "programs": paths | {name: program.path for name, program in programs.items()}}


def _installed(host: Host, installs: Installs, install: Install, programs: dict[str, Program]) -> Path:
    """Built in place, since a venv cannot be moved. It counts only once the mark beside it is there."""
    base = [os.path.realpath(sys.executable), sys.version, platform.machine(), *map(" ".join, programs.values())]
    key = cache.key(install, host.kind, *base)
    folder = cache.environments_folder() / key
    product, ready = folder / "product", folder / "ready"

    def make() -> None:
        remove(str(folder))  # what a run that was killed has left
        product.mkdir(parents=True)
        try:
            setup, contents = _offering(programs, launch.setup()), Contents(product, installing=True)
            with closing(host.open(limits_of(install), [sys.executable], setup, contents)) as sandbox:
                installs.run(install, sandbox, host.place_of(product))
            if host.kind == "unconfined":
                _write_protect(product)
            ready.write_text(f"{install.name}\n", encoding="utf-8")
        except BaseException:
            remove(str(folder))
            raise

    try:
        installs.once(install, key, ready.exists, make)
    except OSError as error:
        raise SandboxUnavailable(f"The cache cannot be written ({error}): make room, or set XDG_CACHE_HOME.") from error
    return product


def _write_protect(product: Path) -> None:
    """Against accidents, where there is no read-only mount. Folders stay writable, so that the cache can be deleted."""
    for folder, _, names in os.walk(product):
        for path in (Path(folder, name) for name in names):
            if not path.is_symlink():
                path.chmod(path.stat().st_mode & 0o555)
