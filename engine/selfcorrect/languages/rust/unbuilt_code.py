"""Finds the code and the tests that features and other `cfg` options keep out of the checks.

Cargo tells which features and options each build has. The conditions in the source are evaluated for those.
"""

import json
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice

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

# One `cargo test` compiles a library as it is, and with its unit tests.
_MODES = ((), ("test",))
# It also has rustdoc look for doctests, with these options. rustdoc does not check the bodies of functions.
_RUSTDOC = frozenset({"doctest", "doc"})
_MAX_FEATURE_SETS = 64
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
        if (options := self.options.get(module.target.package)) is None:
            return False
        return any(
            all(holds(each, options.union(mode, _rustdoc_options(each))) for each in conditions) for mode in _MODES
        )

    def runs_doctests(self, module: Module, conditions: Sequence[str]) -> bool:
        options = self.options.get(module.target.package)
        return self.runs_tests and options is not None and all(holds(each, options | _RUSTDOC) for each in conditions)


def _rustdoc_options(condition: str) -> Collection[str]:
    """Return rustdoc's options if a condition names no others and holds with them. Only rustdoc reads such code."""
    return _RUSTDOC if _RUSTDOC.issuperset(named_options(condition)) and holds(condition, _RUSTDOC) else ()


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
    requests = list(dict.fromkeys(_find_requests(tree, commands, parts)))
    run = suite or _run_build_scripts(tree, sandboxes, parts)
    builds = list(_describe_builds(tree, sandboxes, requests, run)) if requests else []
    if suite or not any(build.runs_tests for build in builds):  # cargo may have rejected the user's command
        selection = tuple(word for word in cargo_command(tree, "test") if word in _SWITCHES)
        is_whole = suite and suite.is_built and suite.tree == tree
        default = _Request(selection, read_files=suite.compiled_files if suite and is_whole else None)
        builds += _describe_builds(tree, sandboxes, [default], run)
    if not suite and not builds:  # the sandbox has no working cargo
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
        regions = (each for each in find_regions(tree.text(path), wrappers) if not each.is_attribute)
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
            own += (region.condition,) if region and region.is_attribute else ()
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


def _find_requests(tree: Tree, commands: str, parts: Collection[_Part]) -> Iterator[_Request]:
    for call in find_invocations(commands, ("cargo", "cross", "cargo-hack")):
        arguments = call.words[1 : call.words.index("--") if "--" in call.words else None]
        words = [re.sub(r"^(-[Fp])(?=[^=])", r"\1=", word) for word in arguments]
        words = [each for word in words for each in re.split(r"(?<=\w)-(?=all-features$)", word)]
        if _BUILD_COMMANDS.isdisjoint(words):
            continue
        named = {"--features": ("-F",), "--package": ("-p",), "--exclude": ()}
        selection = [
            *(switch for switch in _SWITCHES if switch in words or (switch == "--workspace" and "--all" in words)),
            *(f"{name}={value}" for name, short in named.items() for value in option_values(words, name, *short)),
        ]
        if package := call.folder and manifests.package_of(tree, posixpath.join(call.folder, "Cargo.toml")):
            selection.append(f"--manifest-path={package}/Cargo.toml")
        elif "all-features" in words and not any(word.startswith(("--workspace", "--package")) for word in selection):
            selection.append("--workspace")
        request = _Request(
            target=tuple(f"--target={target}" for target in option_values(words, "--target")[:1]),
            rustflags=call.variables.get("RUSTFLAGS"),
            is_release="--release" in words or "-r" in words,
            runs_tests=not _TEST_COMMANDS.isdisjoint(words) and "--no-run" not in words,
        )
        for features in islice(_feature_sets(tree, words, parts), _MAX_FEATURE_SETS):
            yield replace(request, selection=(*selection, *features))


def _feature_sets(tree: Tree, words: Sequence[str], parts: Collection[_Part]) -> Iterator[tuple[str, ...]]:
    """Yield the options that each build of a command adds. cargo-hack and cargo-all-features make several builds.

    Of their combinations of features, only those are yielded that the conditions of one part name.
    """
    if {"--each-feature", "--feature-powerset", "all-features"}.isdisjoint(words):
        yield ()
        return
    skipped = set(re.findall(r"[^\s,]+", " ".join(option_values(words, "--skip", "--exclude-features"))))
    included = set(re.findall(r"[^\s,]+", " ".join(option_values(words, "--include-features"))))
    for package in manifests.workspace_members(tree) if "all-features" in words else ():
        settings = manifests.read_manifest(tree, package)
        for key in ("package", "metadata", "cargo-all-features"):
            settings = manifests.table(settings, key)
        skipped.update(map(str, denied) if isinstance(denied := settings.get("denylist"), list) else ())
    if "--exclude-no-default-features" not in words:
        yield ("--no-default-features",)
    if not included and "default" not in skipped:
        yield ()
    if not included and not skipped and "--exclude-all-features" not in words:
        yield ("--all-features",)
    groups = dict.fromkeys(
        tuple(name.split('"')[1] for name in _settings_in(conditions) if name.startswith('feature="'))[:12]
        for part in parts
        for _, conditions in part.uses
    )
    depth = next((int(value) for value in option_values(words, "--depth") if value.isdigit()), 3)
    for size in range(1, 2 if "--each-feature" in words else min(depth, 12) + 1):
        for names in dict.fromkeys(each for group in groups for each in combinations(group, size)):
            if skipped.isdisjoint(names) and (not included or included.issuperset(names)):
                yield "--no-default-features", f"--features={','.join(names)}"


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
    doctests_ran = any(build.runs_doctests(*use) for build in builds for use in part.uses)
    tests = syntax.find_test_places(text, with_doctests=not doctests_ran and any(each.has_doctests for each in targets))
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
