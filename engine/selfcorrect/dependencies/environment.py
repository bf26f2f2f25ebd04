"""Types and rules for turning a project's manifests into a sandbox environment, shared by all languages.

Manifests are only read, never run.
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
    """The user's settings for installing a project's dependencies."""

    trusted: Tree
    """The user's base tree. A package that only a candidate lists is new."""
    sandbox: SandboxKind
    """The kind of sandbox, which decides the Python version that is available."""
    image: str | None = None
    extras: tuple[str, ...] | None = None
    """The extras to install. None selects those with the usual names for tests and development, as for `groups`."""
    groups: tuple[str, ...] | None = None
    packages: tuple[str, ...] = ()
    """Additional trusted packages, in the language's own notation."""
    new_packages: Literal["known", "allow", "deny"] | tuple[str, ...] = "allow"
    """A list holds names, or globs such as `@types/*`."""
    indexes: IndexConfig = field(default_factory=IndexConfig.from_user_config, repr=False)


@dataclass(frozen=True)
class EnvironmentSpec:
    """A sandbox environment, with notices about it for the user."""

    environment: Environment
    notices: tuple[str, ...] = ()


@dataclass(frozen=True, order=True)
class NewPackage:
    """A package that a candidate requires and the base does not."""

    name: str
    requirement: str
    """The requirement as written, such as `flask>=3` or `left-pad@1.3.0`."""
    file: str
    from_index: bool = True

    def __str__(self) -> str:
        return f"{self.requirement} ({self.file})"


def enforce_package_policy(
    packages: Iterable[NewPackage], request: EnvironmentRequest, normalise: Callable[[str], str] = str
) -> None:
    """Check new packages against the setting `new_packages` just before they are installed.

    `NewPackagePolicy` has already decided which packages are known, so "known" allows every name here.

    Args:
        normalise: Puts a pattern from the setting into the form that package names have.

    Raises:
        DependencyError: A package is not allowed, or does not come from the package index.
    """
    setting = request.new_packages
    if setting == "deny":
        patterns = []
    elif isinstance(setting, str) or "known" in setting:
        patterns = ["*"]
    else:
        patterns = [normalise(pattern) for pattern in setting]
    for package in packages:
        if not package.from_index:
            raise DependencyError(not_from_index_message(str(package)), package.file)
        if not any(fnmatchcase(package.name, pattern) for pattern in patterns):
            raise DependencyError(not_allowed_message(str(package), package.name), package.file)


def not_from_index_message(subject: str) -> str:
    """Return the message that rejects a new dependency on a URL, a repository or a path."""
    return f"{subject} is new and does not come from your package index: ask for a released version by name."


def not_allowed_message(subject: str, name: str) -> str:
    """Return the message that rejects a new package because `new_packages` does not list its `name`."""
    return f"{subject} is new and not allowed: do without it, or list {name} in the setting new_packages."


@contextmanager
def manifest_errors(file: str) -> Iterator[None]:
    """Turn the errors that a malformed manifest causes into a `DependencyError` that names the file."""
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError, SyntaxError, RecursionError, configparser.Error) as error:
        reason = strip_url_credentials(str(error))[:200]
        raise DependencyError(f"{file} cannot be read ({reason}): correct it.", file) from error


def build_environment_spec(
    environment: Environment, new: Iterable[NewPackage], notices: Iterable[str]
) -> EnvironmentSpec:
    """Pair an environment with the lines that tell the user about its new packages and what it leaves out."""
    return EnvironmentSpec(environment, (*(f"A new package is asked for: {package}." for package in new), *notices))
