"""Adds common programs, such as `make` or `less`, to the sandbox once the user's tests turn out to need them.

A developer's machine and a CI runner have these programs, so projects do not declare them. A slim image lacks them.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from selfcorrect.dependencies.environment import EnvironmentSpec
from selfcorrect.dependencies.indexes import IndexConfig
from selfcorrect_sandboxes import Environment, SystemPackages, cache_key, environments_folder

DEBIAN_PACKAGES = {
    **{name: name for name in (
        "bc", "bzip2", "curl", "file", "gawk", "git", "jq", "less", "lsof", "make", "openssl", "patch", "rsync",
        "sqlite3", "unzip", "wget", "zip", "zstd",
    )},
    "gpg": "gnupg", "pgrep": "procps", "pkill": "procps", "ps": "procps", "ssh": "openssh-client",
    "ssh-keygen": "openssh-client", "xz": "xz-utils",
}  # fmt: skip
"""The programs that may be added, each with its package."""


@dataclass
class SystemPrograms:
    """The programs that one run found missing, and the packages that it adds for them."""

    can_install: bool
    indexes: IndexConfig
    missing: set[str] = field(default_factory=set)
    """The programs that failing checks have looked for."""
    _packages: set[str] = field(default_factory=set)

    def add_missing(self) -> list[str]:
        """Add the packages of the missing programs to later environments. Return those that are new."""
        wanted = {DEBIAN_PACKAGES[name] for name in self.missing if name in DEBIAN_PACKAGES}
        new = sorted(wanted - self._packages) if self.can_install else []
        self._packages.update(new)
        return new

    def extend(self, spec: EnvironmentSpec) -> EnvironmentSpec:
        """Return `spec` with the added packages, and with those that earlier runs added to the same environment."""
        record = _record_path(spec.environment)
        if self.can_install and record and record.exists():
            self._packages.update(set(record.read_text(encoding="utf-8").split()) & set(DEBIAN_PACKAGES.values()))
        if not self._packages:
            return spec
        own = spec.environment.system_packages
        names = tuple(sorted({*self._packages, *(own.names if own else ())}))
        packages = SystemPackages(names, self.indexes.network_access({}, {}, None))
        return replace(
            spec,
            environment=replace(spec.environment, system_packages=packages),
            fallback=lambda output: (fallback := spec.fallback(output)) and self.extend(fallback),
        )

    def remember(self, environment: Environment) -> None:
        """Record the added packages for an environment that has started, so that later runs begin with them."""
        if self._packages and (record := _record_path(environment)):
            text = " ".join(sorted(self._packages))
            with suppress(OSError):  # without the record, the next run only takes longer
                if record.with_name("ready").exists() and record.read_text(encoding="utf-8") == text:
                    return
                record.parent.mkdir(parents=True, exist_ok=True)
                record.write_text(text, encoding="utf-8")
                record.with_name("ready").touch()  # for `clean`, which lists it with the environments


def _record_path(environment: Environment) -> Path | None:
    if not environment.install:
        return None
    return environments_folder() / cache_key(environment.install, "programs", environment.image or "") / "packages"
