"""Finds the code and the tests that features and other `cfg` options keep out of the checks.

Cargo tells which features and options each build has. The conditions in the source are evaluated for those.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from selfcorrect.core.tree import Tree, cache_per_tree
from selfcorrect.core.verdict import UnbuiltCode
from selfcorrect.execution.check import CheckOptions, CheckResult
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.shell import find_invocations, option_values
from selfcorrect.languages.rust import manifests, modules, syntax
from selfcorrect.languages.rust.cargo import CargoRun, cargo_command, run_cargo
from selfcorrect.languages.rust.conditions import Region, find_regions, find_wrapper_macros, holds, named_options
from selfcorrect.languages.rust.environment import DRIVER
from selfcorrect.languages.rust.modules import Module
from selfcorrect_sandboxes import Job

# One `cargo test` compiles a library as it is, with its unit tests, and for its doctests.
_MODES = ((), ("test",), ("doctest", "doc"))
_TEST_COMMANDS = frozenset({"test", "t", "nextest", "llvm-cov", "tarpaulin"})
_BUILD_COMMANDS = frozenset({"build", "b", "check", "c", "clippy", "run", "r", "bench", *_TEST_COMMANDS})
_SWITCHES = ("--all-features", "--no-default-features", "--workspace")
_PLATFORM = re.compile(r"unix|windows|target_.*")
_SET_BY_CARGO = re.compile(rf"{_PLATFORM.pattern}|(?:feature|panic)=.*|test|doc|doctest|docsrs|miri|debug_assertions")
_PACKAGE_LINE = re.compile(r"^(\S+) v[^|\n]*\(/[^|\n]*\|(\S*)", re.M)


@dataclass(frozen=True)
class _Request:
    """What one cargo command sets that decides which code is compiled."""

    selection: tuple[str, ...] = ()
    """The options that choose packages and features."""
    target: tuple[str, ...] = ()
    rustflags: str | None = None
    is_release: bool = False
    runs_tests: bool = True
    read_files: frozenset[str] | None = None


@dataclass(frozen=True)
class _Build:
    """The `cfg` options of one cargo command, by the folder of each package that it compiles."""

    options: Mapping[str, frozenset[str]]
    runs_tests: bool
    read_files: Collection[str] | None = None
    """The files that rustc read, if the build has run. They also tell of modules that a macro leaves out."""

    def compiles(self, module: Module, conditions: Sequence[str]) -> bool:
        options = self.options.get(module.target.package)
        modes = () if options is None else (options.union(mode) for mode in _MODES)
        return any(all(holds(condition, mode) for condition in conditions) for mode in modes)


@dataclass(frozen=True)
class _Part:
    """A file or a region of one that is conditional, with all its conditions in each module that the file is."""

    path: str
    region: Region | None
    uses: tuple[tuple[Module, tuple[str, ...]], ...]
    has_own_condition: bool
    """Whether the file starts with `#![cfg]`, so that rustc reads it even if it is off."""

    def is_compiled_by(self, build: _Build) -> bool:
        if (
            build.read_files is not None
            and not self.region
            and all(each.target.kind != "bench" for each, _ in self.uses)
        ):
            is_read = self.path in build.read_files
            if not is_read or not self.has_own_condition:
                return is_read
        return any(build.compiles(module, conditions) for module, conditions in self.uses)

    def contains(self, offset: int) -> bool:
        return not self.region or self.region.start <= offset < self.region.end


@dataclass(frozen=True)
class CargoUnbuiltCodeCheck:
    """A check that lists the code which the user's commands do not compile."""

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        if check_options.only is not None or check_options.trace:
            return CheckResult()
        return CheckResult(unbuilt=find_unbuilt_code(tree, sandboxes, check_options.commands))


def find_unbuilt_code(
    tree: Tree, sandboxes: SandboxManager, commands: str, suite: CargoRun | None = None
) -> tuple[UnbuiltCode, ...]:
    """Return the conditional code that no run of the tests compiles.

    Args:
        commands: The text of the user's commands. Each may build with other features, or for another target.
        suite: The built-in `cargo test`, or None if a `test_command` runs in its place.
    """
    if not (parts := _conditional_parts(tree)):
        return ()
    requests = list(dict.fromkeys(_find_requests(commands)))
    if suite or not any(request.runs_tests for request in requests):
        selection = tuple(word for word in cargo_command(tree, "test") if word in _SWITCHES)
        is_whole = suite and suite.is_built and suite.tree == tree
        requests.append(_Request(selection, read_files=suite.compiled_files if suite and is_whole else None))
    builds = list(_describe_builds(tree, sandboxes, requests, suite or _run_build_scripts(tree, sandboxes, parts)))
    if not suite and not builds:  # the command does not build with cargo
        return ()
    unbuilt: list[tuple[_Part, bool]] = []
    for part in parts:
        if any(part.is_compiled_by(build) for build in builds if build.runs_tests):
            continue
        is_compiled = any(map(part.is_compiled_by, builds))
        start = part.region.start if part.region else 0
        outer = (compiled for other, compiled in unbuilt if other.path == part.path and other.contains(start))
        if is_compiled not in outer:
            unbuilt.append((part, is_compiled))
    return tuple(_describe(tree, part, builds, is_compiled=is_compiled) for part, is_compiled in unbuilt)


def find_conditional_files(tree: Tree) -> set[str]:
    """Return the files that are compiled only if a condition holds. `find_unbuilt_code` tells whether it does."""
    return {part.path for part in _conditional_parts(tree) if not part.region}


@cache_per_tree
def _conditional_parts(tree: Tree) -> tuple[_Part, ...]:
    """Return the workspace's parts that depend on more than whether tests are built, each before those inside it."""
    members = manifests.workspace_members(tree)
    files = {
        path: in_workspace
        for path, users in modules.modules_by_file(tree).items()
        if path in tree and (in_workspace := [each for each in users if each.target.package in members])
    }
    wrappers = tuple(pair for path in files for pair in find_wrapper_macros(tree.text(path)).items())

    def conditions_at(path: str, offset: int) -> tuple[str, ...]:
        regions = find_regions(tree.text(path), wrappers)
        return tuple(each.condition for each in regions if each.is_whole_file or each.start <= offset < each.end)

    def conditions_of(module: Module) -> tuple[str, ...]:
        conditions = [f'feature="{name}"' for name in module.target.required_features if "/" not in name]
        while module.parent:
            places = (conditions_at(module.parent.path, offset) for offset in module.declared_at)
            conditions.append(f"any({','.join('all(' + ','.join(place) + ')' for place in places)})")
            module = module.parent
        return tuple(conditions)

    parts = []
    for path, users in files.items():
        outer = [(module, conditions_of(module)) for module in users]
        for region in (None, *(each for each in find_regions(tree.text(path), wrappers) if not each.is_whole_file)):
            own = conditions_at(path, region.start if region else -1)
            parts.append(_Part(path, region, tuple((module, (*above, *own)) for module, above in outer), bool(own)))
    return tuple(
        part
        for part in parts
        if all(
            _settings_in(conditions) or (module.is_conditional and not part.region) for module, conditions in part.uses
        )
    )


def _settings_in(conditions: Collection[str]) -> list[str]:
    names = dict.fromkeys(name for condition in conditions for name in named_options(condition))
    return [name for name in names if (name,) not in _MODES]


def _find_requests(commands: str) -> Iterator[_Request]:
    for variables, (_, *arguments) in find_invocations(commands, ("cargo", "cross")):
        words = arguments[: arguments.index("--")] if "--" in arguments else arguments
        if _BUILD_COMMANDS.isdisjoint(words):
            continue
        named = {"--features": ("-F",), "--package": ("-p",), "--exclude": (), "--manifest-path": ()}
        selection = [
            *(switch for switch in _SWITCHES if switch in words or (switch == "--workspace" and "--all" in words)),
            *(f"{name}={value}" for name, short in named.items() for value in option_values(words, name, *short)),
        ]
        yield _Request(
            selection=tuple(selection),
            target=tuple(f"--target={target}" for target in option_values(words, "--target")[:1]),
            rustflags=variables.get("RUSTFLAGS"),
            is_release="--release" in words or "-r" in words,
            runs_tests=not _TEST_COMMANDS.isdisjoint(words) and "--no-run" not in words,
        )


def _run_build_scripts(tree: Tree, sandboxes: SandboxManager, parts: Collection[_Part]) -> CargoRun | None:
    """Check the workspace if a condition may depend on a build script, since only a build tells what that sets."""
    uses = (use for part in parts for use in part.uses if manifests.build_script(tree, use[0].target.package))
    is_needed = any(not _SET_BY_CARGO.fullmatch(name) for _, conditions in uses for name in _settings_in(conditions))
    return run_cargo(tree, sandboxes, [cargo_command(tree, "check")]) if is_needed else None


def _describe_builds(
    tree: Tree, sandboxes: SandboxManager, requests: Sequence[_Request], run: CargoRun | None
) -> Iterator[_Build]:
    """Yield the build for each request that cargo accepts. `run` tells what the build scripts set."""
    queries = [[request.selection, request.target, request.rustflags] for request in requests]
    execution = sandboxes.run(Job(tree, (DRIVER, "describe", json.dumps(queries)), runs_code=False))
    folders = {manifests.package_name(tree, folder): folder for folder in manifests.workspace_members(tree)}
    from_scripts = run.outputs[0].script_options if run else {}
    for number, request in enumerate(requests):
        shared, packages = (
            execution.artifacts.get(f"{name}-{number}", b"").decode(errors="replace") for name in ("cfg", "features")
        )
        options: dict[str, frozenset[str]] = {}
        for name, features in _PACKAGE_LINE.findall(packages):
            if (folder := folders.get(name)) is not None:
                own = (
                    *(option for option in shared.split() if option != "debug_assertions" or not request.is_release),
                    *(f'feature="{feature}"' for feature in features.split(",")),
                    *from_scripts.get(manifests.build_script(tree, folder) or "", ()),
                )
                options[folder] = options.get(folder, frozenset()).union(own)
        if shared and options:
            yield _Build(options, request.runs_tests, request.read_files)


def _describe(tree: Tree, part: _Part, builds: Sequence[_Build], *, is_compiled: bool) -> UnbuiltCode:
    text, region = tree.text(part.path), part.region
    data = text.encode(errors="replace")
    targets = [module.target for module, _ in part.uses]
    tests = syntax.find_test_places(text, with_doctests=any(target.has_doctests for target in targets))
    has_tests = any(target.kind not in ("example", "bench") for target in targets)
    return UnbuiltCode(
        part.path,
        lines=(data.count(b"\n", 0, region.start) + 1, data.count(b"\n", 0, region.end - 1) + 1) if region else None,
        command=_suggest_command(tree, part, builds),
        tests=tuple(f"{part.path}::{name}" for name, offset in tests if has_tests and part.contains(offset)),
        is_compiled=is_compiled,
    )


def _suggest_command(tree: Tree, part: _Part, builds: Sequence[_Build]) -> str | None:
    """Return the simplest command found that would build a part, or None if none is."""
    module, conditions = part.uses[0]
    package = module.target.package
    usual = next((build.options[package] for build in reversed(builds) if package in build.options), frozenset[str]())
    names = _settings_in(conditions)[:12]
    declared = manifests.table(manifests.read_manifest(tree, package), "features")
    settable = [name for name in names if not _SET_BY_CARGO.fullmatch(name) or name.startswith("feature=")]
    selection = [f"-p {manifests.package_name(tree, package)}"] if package else []
    for added in (each for size in range(4) for each in combinations(settable, size)):
        for switch in ("", "--no-default-features") if "default" in declared else ("",):
            kept = (name for name in usual if not (switch and name.startswith("feature=")))
            if _Build({package: frozenset((*kept, *added))}, runs_tests=True).compiles(module, conditions):
                features = ",".join(name.split('"')[1] for name in added if name.startswith('feature="'))
                flags = " ".join(f"--cfg {name}" for name in added if not name.startswith("feature="))
                words = (flags and f"RUSTFLAGS='{flags}'", "cargo test", *selection, switch)
                return " ".join(filter(None, (*words, features and f"--features {features}")))
    if any(map(_PLATFORM.fullmatch, names)):
        return "cargo check --all-targets --target TARGET"
    return "cargo test --release" if "debug_assertions" in names else None
