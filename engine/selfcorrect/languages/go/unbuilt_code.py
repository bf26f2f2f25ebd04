"""Finds the files that build constraints keep out of the checks, by asking `go list`."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import UnbuiltCode
from selfcorrect.execution.check import CheckOptions, CheckResult
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.shell import find_invocations, option_values
from selfcorrect.languages.go import modules
from selfcorrect.languages.treesitter import TreeSitterLanguage
from selfcorrect_sandboxes import OUT, Execution, Job

_PACKAGE_FORMAT = '{{.ImportPath}}\t{{.Dir}}\t{{join .IgnoredGoFiles "/"}}'
_FILES_FORMAT = '{{if not .Standard}}{{.Dir}}\t{{join .GoFiles "\\t"}}\t{{join .CgoFiles "\\t"}}{{end}}'
_TAKES_VALUE = re.compile(
    r"--?(?:o|p|config|coverpkg|\w+(?:file|flags)|overlay|exec|outputdir|vettool|run|skip|tags|timeout|count|parallel)"
    r"|\d?[<>]+"
)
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
    compiles_tests: bool = True
    packages: tuple[str, ...] = ()
    """The packages or files that it names, as patterns from the component's root. Empty stands for all packages."""


@dataclass(frozen=True)
class GoUnbuiltCodeCheck:
    """A check that lists the files which the user's commands do not compile."""

    language: TreeSitterLanguage

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        if check_options.only is not None or check_options.trace:
            return CheckResult()
        return CheckResult(unbuilt=find_unbuilt_files(self.language, tree, sandboxes, check_options.commands))


def listing_command(patterns: Collection[str]) -> str:
    """Return the shell command whose output `read_listing` reads."""
    return shlex.join(("go", "list", "-e", "-find", "-f", _PACKAGE_FORMAT, *patterns))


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
    builds = list(dict.fromkeys(_find_builds(tree, commands)))
    # Which packages a `test_command` has to test is not decided here, so only its constraints leave a file out.
    widened = [replace(build, packages=()) for build in builds if build.runs_tests] if in_suite is None else []
    queries = dict.fromkeys((*builds, *widened, *([_Build()] if in_suite is None else [])))
    listings = _list_files(tree, sandboxes, queries) if sources and queries else {}
    if in_suite is None and not listings:  # the sandbox has no working `go`
        return ()
    accepted = [build for build in builds if build in listings]
    tested = {path for build in accepted if build.runs_tests for path in listings[build]}
    usual = listings.get(_Build(), set()) if in_suite is None else set()
    tested.update(*([usual & listings[build] for build in widened if build in listings] or [usual]))
    return tuple(
        UnbuiltCode(
            path,
            command=_suggest_command(tree, path),
            tests=tuple(_find_tests(language, tree, path)),
            is_compiled=any(path in listings[build] for build in accepted),
        )
        for path in sources
        if path not in tested
    )


def _find_builds(tree: Tree, commands: str) -> Iterator[_Build]:
    own_modules = ("", *modules.workspace_members(tree, ""))
    for call in find_invocations(commands, ("go", "golangci-lint", *_TEST_PROGRAMS)):
        (program, *words), folder = call.words, call.folder or ""
        action = "test" if program in _TEST_PROGRAMS else "vet" if program != "go" else "".join(words[:1])
        if action == "tool" and not {"golangci-lint", *_TEST_PROGRAMS}.isdisjoint(words[1:2]):
            program, action = words[1], "test" if words[1] in _TEST_PROGRAMS else "vet"
        if action not in ("test", "vet", "build", "run", "install"):
            continue
        if modules.module_of(tree, posixpath.join(folder, "_")) not in own_modules:
            continue
        packages = _named_packages(tree, folder, words[1:] if program == "go" else words)
        if action == "run":  # the words after the program are its arguments
            packages = [each for each in packages if each.endswith(".go")] or packages[:1]
        if not packages and action in ("run", "install") and any(re.match(r"\w+\.\w+/", word) for word in words):
            continue  # a tool from another module
        is_recursive = program != "go" and (program != "ginkgo" or "-r" in words)
        tags = option_values(words, "-tags", "--tags", "--build-tags")
        yield _Build(
            variables=tuple(f"{name}={call.variables[name]}" for name in _BUILD_VARIABLES if name in call.variables),
            options=(*(f"-tags={each}" for each in tags), *(word for word in words if word == "-race")),
            runs_tests=action == "test" and "-c" not in words,
            compiles_tests=action in ("test", "vet"),
            packages=tuple(packages or [modules.package_pattern(folder) + "/..." * is_recursive]),
        )


def _named_packages(tree: Tree, folder: str, words: Sequence[str]) -> list[str]:
    """Return the project's packages and files among the arguments of a command that runs in `folder`."""
    patterns = []
    for previous, word in zip(("", *words), words, strict=False):
        if word.startswith("-") or _TAKES_VALUE.fullmatch(previous):
            continue
        if word == "all" or "$" in word:  # a computed list is taken to hold every package
            patterns += [f"./{folder}/..."] if folder else modules.package_patterns(tree)
            continue
        name = word.removesuffix("/...")
        is_relative = name.startswith(".") or name.endswith(".go")
        path = modules.join_folder(folder, name) if is_relative else modules.folder_of_import(tree, name)
        if path is not None:
            patterns.append(modules.package_pattern(path) + word.removeprefix(name))
    return patterns


def _list_files(tree: Tree, sandboxes: SandboxManager, builds: Collection[_Build]) -> dict[_Build, set[str]]:
    """Map each build that `go list` accepts to the files that it compiles, in its packages and all that they import."""
    lines = []
    for number, build in enumerate(builds):
        options = ("-e", "-deps", *(["-test"] if build.compiles_tests else []), *build.options, "-f", _FILES_FORMAT)
        words = ("env", *build.variables, "go", "list", *options, *(build.packages or modules.package_patterns(tree)))
        lines.append(f'{shlex.join(words)} >"{OUT}/{number}" || rm "{OUT}/{number}"')
    execution = sandboxes.run(Job(modules.with_go_mod(tree), ("sh", "-c", "\n".join(lines)), runs_code=False))
    return {
        build: {
            posixpath.normpath(posixpath.join(directory, name)).removeprefix(f"{execution.workdir}/")
            for directory, *names in (line.split("\t") for line in listing.decode(errors="replace").splitlines())
            for name in names
        }
        for number, build in enumerate(builds)
        if (listing := execution.artifacts.get(str(number))) is not None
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
