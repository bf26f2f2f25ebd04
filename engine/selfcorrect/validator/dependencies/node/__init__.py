"""`node_modules` for a JavaScript or TypeScript project."""

from dataclasses import replace

from selfcorrect.core.tree import Tree
from selfcorrect_sandboxes import Environment

from ..request import DependencyError, NewPackage, Request, admit
from . import novelty, npm, pins
from .manifests import Manifests, wants_of

IMAGE = "node:22-slim"
_OTHER_LOCKS = ("bun.lock", "bun.lockb")


def node_environment(tree: Tree, request: Request) -> Environment:
    """Raises `DependencyError`."""
    manifests, trusted = _read(tree, request)
    new = novelty.new_packages(manifests, trusted)
    admit(new, request)
    base = Environment(request.image) if request.image else Environment(IMAGE, ("node",))
    if len(manifests.packages) <= 1 and not any(any(wants_of(package)) for package in manifests.packages.values()):
        return base
    return replace(base, install=npm.install(manifests, trusted, bool(new), request))


def new_packages(tree: Tree, request: Request) -> list[NewPackage]:
    return novelty.new_packages(*_read(tree, request))


def caveats(tree: Tree) -> list[str]:
    manifests = Manifests.of(tree)
    if not manifests.lock_file:
        advice = "npm installs the newest versions that package.json allows. Add a package-lock.json to pin them"
        rest = "npm installs the newest versions that they allow. Add a package-lock.json to pin those too"
        partly = [f"{name} pins only the direct dependencies: {rest}." for name in pins.LOCKS if name in tree]
        return partly + [f"{name} is not read: {advice}." for name in _OTHER_LOCKS if name in tree]
    if "packages" in manifests.lock and not manifests.is_locked():
        return [f"{manifests.lock_file} does not match package.json: npm keeps the versions that still fit."]
    return []


def _read(tree: Tree, request: Request) -> tuple[Manifests, Manifests]:
    try:
        trusted = Manifests.of(request.trusted)
    except DependencyError:  # the candidate may be the one that mends it
        trusted = Manifests()
    return _with_packages(Manifests.of(tree), request), _with_packages(trusted, request)


def _with_packages(manifests: Manifests, request: Request) -> Manifests:
    """Those of the settings. The project's own version of one wins."""
    root = manifests.packages.get("", {})
    named = {want.name for want in wants_of(root)}
    parts = ((text[:1], *text[1:].partition("@")) for text in request.packages)
    more = {first + rest: spec or "*" for first, rest, _, spec in parts if first + rest not in named}
    if not more:
        return manifests
    root = root | {"devDependencies": root.get("devDependencies", {}) | more}
    return replace(manifests, packages=manifests.packages | {"": root})
