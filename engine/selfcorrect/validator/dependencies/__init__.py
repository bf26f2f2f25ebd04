"""From a project's manifests to a sandbox's environment. Manifests are only ever read, never run."""

from dataclasses import dataclass
from typing import Literal

from selfcorrect.core.tree import Tree
from selfcorrect_sandboxes import Environment

from . import node, python
from .additions import Admission, Entry, added_packages
from .node import node_environment
from .python import python_environment
from .request import DependencyError, NewPackage, Request
from .sources import Sources

__all__ = [
    "Admission",
    "DependencyError",
    "Entry",
    "NewPackage",
    "Provisions",
    "Request",
    "Sources",
    "added_packages",
    "caveats",
    "new_packages",
    "node_environment",
    "provide",
    "python_environment",
]

Language = Literal["python", "node"]


@dataclass(frozen=True)
class Provisions:
    environment: Environment
    notices: tuple[str, ...] = ()


def provide(tree: Tree, request: Request, language: Language) -> Provisions:
    environment = (python_environment if language == "python" else node_environment)(tree, request)
    new = (f"A new package is asked for: {each}." for each in new_packages(tree, request, language))
    return Provisions(environment, (*new, *caveats(tree, request, language)))


def new_packages(tree: Tree, request: Request, language: Language) -> list[NewPackage]:
    """What `tree` asks for and the trusted tree does not, whatever the policy makes of it."""
    return python.new_packages(tree, request) if language == "python" else node.new_packages(tree, request)


def caveats(tree: Tree, request: Request, language: Language) -> list[str]:
    """A line for each thing in the manifests that the install leaves out."""
    return python.caveats(tree, request) if language == "python" else node.caveats(tree)
