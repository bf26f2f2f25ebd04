"""From a project's manifests to a sandbox's environment. Manifests are only ever read, never run.

What the user has said about dependencies, and what is refused in their name.
"""

import configparser
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

from selfcorrect.core.errors import SelfcorrectError
from selfcorrect.core.tree import Tree
from selfcorrect.dependencies.indexes import IndexConfig, strip_url_credentials
from selfcorrect_sandboxes import Environment, SandboxKind


class DependencyError(SelfcorrectError):
    """A manifest cannot be read, or asks for what may not be installed. The message is one line."""

    exit_code = 1

    def __init__(self, message: str, file: str | None = None) -> None:
        super().__init__(" ".join(message.split()))
        self.file = file


@dataclass(frozen=True)
class EnvironmentRequest:
    trusted: Tree
    """The user's own base. What only a candidate asks for is new."""
    sandbox: SandboxKind
    """Decides which Python is at hand."""
    image: str | None = None
    extras: tuple[str, ...] | None = None
    """None for those with the usual names for tests and development. The same goes for `groups`."""
    groups: tuple[str, ...] | None = None
    packages: tuple[str, ...] = ()
    """More to install, in the language's own notation. They are trusted."""
    new_packages: Literal["known", "allow", "deny"] | tuple[str, ...] = "allow"
    """A list holds names, or globs such as `@types/*`."""
    indexes: IndexConfig = field(default_factory=IndexConfig.from_user_config, repr=False)


@dataclass(frozen=True, order=True)
class NewPackage:
    name: str
    requirement: str
    """As it was asked for, such as `flask>=3` or `left-pad@1.3.0`."""
    file: str
    from_index: bool = True

    def __str__(self) -> str:
        return f"{self.requirement} ({self.file})"


def enforce_package_policy(
    packages: Iterable[NewPackage], request: EnvironmentRequest, normalise: Callable[[str], str] = str
) -> None:
    """Refuse what may not be installed. Whether a package is known has been settled before, by `Admission`."""
    given = (request.new_packages,) if isinstance(request.new_packages, str) else request.new_packages
    allows_all = "known" in given or request.new_packages == "allow"
    patterns = ["*"] if allows_all else [] if request.new_packages == "deny" else [*map(normalise, given)]
    for package in packages:
        if not package.from_index:
            raise DependencyError(
                f"{package} is new and does not come from your package index: ask for a released version by name.",
                package.file,
            )
        if not any(fnmatchcase(package.name, pattern) for pattern in patterns):
            raise DependencyError(
                f"{package} is new and not allowed: do without it, or list {package.name} in the setting new_packages.",
                package.file,
            )


@contextmanager
def manifest_errors(file: str) -> Iterator[None]:
    """A manifest may have any shape at all, and a wrong one is the project's mistake."""
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError, SyntaxError, RecursionError, configparser.Error) as error:
        reason = strip_url_credentials(str(error))[:200]
        raise DependencyError(f"{file} cannot be read ({reason}): correct it.", file) from error


@dataclass(frozen=True)
class EnvironmentSpec:
    environment: Environment
    notices: tuple[str, ...] = ()


def describe_environment(
    environment: Environment, new: Iterable[NewPackage], notices: Iterable[str]
) -> EnvironmentSpec:
    """Pair an environment with the lines that tell the user about its new packages and what it leaves out."""
    return EnvironmentSpec(environment, (*(f"A new package is asked for: {each}." for each in new), *notices))
