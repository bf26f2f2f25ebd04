"""Finds the files that build constraints keep out of the checks, by asking `go list`."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from selfcorrect.core.tree import Tree, is_inside
from selfcorrect.core.verdict import UnbuiltCode
from selfcorrect.execution.check import CheckOptions, CheckResult
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.shell import find_invocations, option_values
from selfcorrect.languages.go import modules
from selfcorrect.languages.treesitter import TreeSitterLanguage
from selfcorrect_sandboxes import OUT, Execution, Job

_PACKAGE_FORMAT = '{{.ImportPath}}\t{{.Dir}}\t{{join .IgnoredGoFiles "/"}}'
_CONSTRAINT = re.compile(r"^//(?:go:build| \+build) (.*)", re.M)
_BUILD_VARIABLES = ("GOOS", "GOARCH", "GOFLAGS", "GOEXPERIMENT", "CGO_ENABLED")
_TEST_PROGRAMS = ("gotestsum", "ginkgo", "richgo")
# These only choose the command that a message suggests.
_SYSTEMS = re.compile(r"aix|android|darwin|dragonfly|\w+bsd|illumos|ios|js|linux|plan9|solaris|wasip1|windows|zos")
_ARCHITECTURES = re.compile(r"386|amd64|arm(?:64)?|loong64|mips\w*|ppc64(?:le)?|riscv64|s390x|wasm")


@dataclass(frozen=True)
class _Build:
    """What one command sets that decides which files are compiled."""

    variables: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    runs_tests: bool = True
    packages: tuple[str, ...] = ()
    """The relative package patterns that it names, if any."""

    def reaches(self, tree: Tree, path: str) -> bool:
        """Return False for a tagged test in a package that it does not name. Any other file may be imported."""
        if not self.packages or not modules.is_test_file(path) or not _CONSTRAINT.search(tree.text(path)):
            return True
        return any(
            is_inside(path, modules.join_folder("", pattern.removesuffix("...")))
            if pattern.endswith("...")
            else modules.join_folder("", pattern) in (posixpath.dirname(path), path)
            for pattern in self.packages
        )


@dataclass(frozen=True)
class GoUnbuiltCodeCheck:
    """A check that lists the files which the user's commands do not compile."""

    language: TreeSitterLanguage

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        if check_options.only is not None or check_options.trace:
            return CheckResult()
        return CheckResult(unbuilt=find_unbuilt_files(self.language, tree, sandboxes, check_options.commands))


def listing_command(patterns: Collection[str], options: Collection[str] = ()) -> str:
    """Return the shell command whose output `read_listing` reads."""
    return shlex.join(("go", "list", "-e", "-find", *options, "-f", _PACKAGE_FORMAT, *patterns))


def read_listing(tree: Tree, execution: Execution, name: str) -> Iterator[tuple[str, str, list[str]]]:
    """Yield the import path and the folder of each package, and its files that are part of the build."""
    listing = execution.artifacts.get(name, b"").decode(errors="replace")
    for import_path, directory, ignored in re.findall(r"^(.+)\t(.+)\t(.*)$", listing, re.M):
        folder = f"{directory}/".removeprefix(f"{execution.workdir}/").rstrip("/")
        paths = {posixpath.basename(path): path for path in modules.files_by_folder(tree).get(folder, ())}
        built = (name for name in paths if not name.startswith(("_", ".")) and name not in ignored.split("/"))
        yield import_path, folder, [paths[name] for name in built]


def find_unbuilt_files(
    language: TreeSitterLanguage,
    tree: Tree,
    sandboxes: SandboxManager,
    commands: str,
    in_suite: Collection[str] | None = None,
) -> tuple[UnbuiltCode, ...]:
    """Return the files that no run of the tests compiles.

    Args:
        commands: The text of the user's commands. Each may build with other tags, or for another platform.
        in_suite: The files that the built-in `go test` compiled, or None if a `test_command` runs in its place.
    """
    sources = [path for path in modules.own_files(tree) if path not in (in_suite or ())]
    builds = list(dict.fromkeys(_find_builds(commands)))
    if in_suite is None and not any(build.runs_tests for build in builds):
        builds.append(_Build())
    listings = _list_files(tree, sandboxes, builds) if sources and builds else {}
    if in_suite is None and not listings:  # the command does not build with `go`
        return ()
    tested = {path for build, files in listings.items() if build.runs_tests for path in files}
    return tuple(
        UnbuiltCode(
            path,
            command=_suggest_command(tree, path),
            tests=tuple(_find_tests(language, tree, path)),
            is_compiled=any(path in files for files in listings.values()) or path in commands,
        )
        for path in sources
        if path not in tested
    )


def _find_builds(commands: str) -> Iterator[_Build]:
    for variables, (program, *words) in find_invocations(commands, ("go", "golangci-lint", *_TEST_PROGRAMS)):
        if program == "go" and {"test", "vet", "build", "run", "install"}.isdisjoint(words):
            continue
        tags = option_values(words, "-tags", "--tags", "--build-tags")
        yield _Build(
            variables=tuple(f"{name}={variables[name]}" for name in _BUILD_VARIABLES if name in variables),
            options=(*(f"-tags={each}" for each in tags), *(word for word in words if word == "-race")),
            runs_tests=program in _TEST_PROGRAMS or ("test" in words and "-c" not in words),
            packages=tuple(word for word in words if word == "." or word.startswith("./")) if tags else (),
        )


def _list_files(tree: Tree, sandboxes: SandboxManager, builds: Collection[_Build]) -> dict[_Build, set[str]]:
    """Map each build that `go list` accepts to the files that it compiles."""
    patterns = modules.package_patterns(tree)
    script = "\n".join(
        f'{shlex.join(("env", *build.variables))} {listing_command(patterns, build.options)} >"{OUT}/{number}"'
        f' || rm "{OUT}/{number}"'
        for number, build in enumerate(builds)
    )
    execution = sandboxes.run(Job(modules.with_go_mod(tree), ("sh", "-c", script), runs_code=False))
    return {
        build: {
            path
            for _, _, files in read_listing(tree, execution, str(number))
            for path in files
            if build.reaches(tree, path)
        }
        for number, build in enumerate(builds)
        if str(number) in execution.artifacts
    }


def _find_tests(language: TreeSitterLanguage, tree: Tree, path: str) -> Iterator[str]:
    if modules.is_test_file(path):
        yield from (f"{path}::{test.name}" for test in language.tests(tree.text(path)))


def _suggest_command(tree: Tree, path: str) -> str | None:
    """Return a command that is likely to build a file, or None if its constraint only rules things out."""
    if modules.is_never_built(tree.text(path)):
        return f"go vet {path}"
    constraint = _CONSTRAINT.search(tree.text(path))
    first_choice = re.sub(r"!\([^)]*\)|![\w.]+", "", constraint[1] if constraint else "").partition("||")[0]
    names = re.findall(r"[\w.]+", first_choice)
    suffixes = posixpath.basename(path).removesuffix(".go").removesuffix("_test").split("_")[1:][-2:]
    system = next(filter(_SYSTEMS.fullmatch, (*suffixes, *names)), "linux")
    architecture = next(filter(_ARCHITECTURES.fullmatch, (*suffixes, *names)), None)
    tags = [
        name
        for name in names
        if not re.fullmatch(rf"{_SYSTEMS.pattern}|{_ARCHITECTURES.pattern}|unix|cgo|gc|go1\.\d+", name)
    ]
    architecture = "wasm" if system in ("js", "wasip1") else architecture
    platform = f"GOOS={system} " * (system != "linux") + f"GOARCH={architecture} " * bool(architecture)
    option = f"-tags {','.join(tags)} " if tags else ""
    return f"{platform}go {'vet' if platform else 'test'} {option}./..." if platform or option else None
