"""The types for a Python project's requirements, and the reader of pip's requirements files."""

import json
import posixpath
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from selfcorrect.core.tree import Tree
from selfcorrect.dependencies.environment import DependencyError
from selfcorrect.dependencies.indexes import strip_url_credentials

PROJECT_ITSELF = "."
"""The name in a requirement for the project itself, as in `-e .[test]`."""
_REQUIREMENTS_FILE = re.compile(r"(?:tests?/)?(?:[\w.]+[-_])?requirements[^/]*\.txt|requirements/[^/]+\.txt")
_UNWANTED = re.compile(
    r"docs?|documentation|sphinx|rtd|readthedocs|build|release|publish|"  # for other work than testing
    r"min|minimum|oldest|constraints|"  # for another run of the tests, with other versions
    r"win|win32|windows|mac|macos|osx|darwin|gpu|cuda\d*|rocm"  # for another machine than the sandbox
)
_FOR_TESTS = frozenset({"test", "tests", "testing"})
_FOR_MAINTAINERS = frozenset({"dev", "develop", "development"})
OPTION_LINE = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_HASH = re.compile(r"\s--hash[\s=]+(\w+:\w+)")
_LONG_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
_INDEX_OPTIONS = ("--index-url", "--extra-index-url", "--find-links", "--trusted-host")


@dataclass(frozen=True, order=True)
class PythonRequirement:
    """One requirement. Two are equal if they would install the same thing, whichever file they are from."""

    name: str
    extras: tuple[str, ...] = ()
    specifier: str = ""
    url: str = ""
    marker: str = ""
    hashes: tuple[str, ...] = ()
    file: str = field(default="", compare=False)

    def __str__(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        source = f" @ {strip_url_credentials(self.url)}" if self.url else self.specifier
        text = f"{self.name}{extras}{source}" if self.name else strip_url_credentials(self.url)
        return text + (f" ; {self.marker}" if self.marker else "")

    @property
    def is_path(self) -> bool:
        """True if the package is a local file or folder."""
        return bool(self.url) and ("://" not in self.url or "file:" in self.url)


@dataclass
class PythonManifest:
    """Everything that a project's manifests declare. Each reader adds to it."""

    name: str = ""
    version: str = ""
    requires_python: str = ""
    entry_points: dict[str, dict[str, str]] = field(default_factory=dict)
    requirements: list[PythonRequirement] = field(default_factory=list)
    extras: dict[str, list[PythonRequirement]] = field(default_factory=dict)
    groups: dict[str, list[PythonRequirement]] = field(default_factory=dict)
    constraints: list[PythonRequirement] = field(default_factory=list)
    locked: list[PythonRequirement] = field(default_factory=list)
    indexes: list[tuple[str, str, str]] = field(default_factory=list)
    """Each index option of pip, as its name, its value and the file that sets it."""
    notices: list[str] = field(default_factory=list)
    """Messages for the user about what was ignored."""

    def all_requirements(self) -> set[PythonRequirement]:
        """Return every requirement, including the optional ones, the constraints and the locked versions."""
        optional = (
            requirement
            for requirements in (*self.extras.values(), *self.groups.values())
            for requirement in requirements
        )
        return {*self.requirements, *optional, *self.constraints, *self.locked}


@lru_cache(maxsize=8192)
def parse_requirement(text: str, file: str) -> PythonRequirement:
    """Parse a requirement such as `name[extra]>=1.0`, from the manifest `file`. Raise `DependencyError` if invalid."""
    try:
        if not text.strip().replace("\t", " ").isprintable():  # a line break would let it smuggle in pip's options
            raise InvalidRequirement
        requirement = Requirement(text)
    except InvalidRequirement:
        excerpt = strip_url_credentials(text)[:100]
        raise DependencyError(
            f"{file} holds {excerpt!r}, which is not a requirement: write it like `name>=1.0`.", file
        ) from None
    name, marker = canonicalize_name(requirement.name), str(requirement.marker or "")
    if requirement.name.endswith((".whl", ".zip", ".tar.gz")):  # pip takes such a name for a file
        return PythonRequirement(name, url=requirement.name, file=file)
    extras = tuple(sorted(map(canonicalize_name, requirement.extras)))
    return PythonRequirement(name, extras, str(requirement.specifier), requirement.url or "", marker, file=file)


def read_requirements_files(tree: Tree, declared: PythonManifest) -> None:
    """Add the requirements files that the tests need to `declared`. They are chosen by name."""
    files = {path: set(re.split(r"[\W_]", path.lower())) for path in filter(_REQUIREMENTS_FILE.fullmatch, tree)}
    files = {path: words for path, words in files.items() if not any(map(_UNWANTED.fullmatch, words))}
    files = {path: words for path, words in files.items() if not _is_variant(path, tree)}
    has_tests = any(words & _FOR_TESTS for words in files.values())
    for path, words in files.items():
        # A `dev` file beside a `test` one is pinned on its own, and its versions often clash.
        if words & _FOR_TESTS or not (has_tests and words & _FOR_MAINTAINERS):
            declared.requirements += parse_requirements_file(tree, path, declared)


def _is_variant(path: str, tree: Tree) -> bool:
    """Return whether `path` is a requirements file's variant for one Python version, such as `tests37.txt`."""
    plain = re.sub(r"[-_]?(?:py|python)?[23][._]?\d{1,2}(?=\.txt$)", "", path)
    return plain != path and plain in tree


def parse_requirements_file(tree: Tree, path: str, declared: PythonManifest) -> list[PythonRequirement]:
    """Return the requirements in a file and those it includes. Add its constraints and indexes to `declared`."""
    requirements: list[PythonRequirement] = []
    files = [(path, False)]
    for file, is_constraint in files:  # the list grows as files include others, once in each role
        for line in _lines(tree, file):
            option = OPTION_LINE.fullmatch(line)
            name, value = (_LONG_OPTIONS.get(option[1], option[1]), option[2].strip("\"'")) if option else ("", line)
            if name in ("", "--editable"):
                (declared.constraints if is_constraint else requirements).append(_parse_requirement_line(value, file))
            elif name in ("--requirement", "--constraint"):
                included = _resolve_include(tree, file, value), is_constraint or name == "--constraint"
                if included not in files:
                    files.append(included)
            elif name in _INDEX_OPTIONS:
                declared.indexes.append((name.removeprefix("--"), value, file))
            elif name != "--require-hashes":
                declared.notices.append(f"The option {name} in {file} is ignored.")
    return requirements


def _lines(tree: Tree, path: str) -> list[str]:
    file = tree[path]
    if file.link:
        return [f"-r {file.data.decode(errors='replace')}"]
    return logical_lines(file.data)


def logical_lines(data: bytes) -> list[str]:
    """Split a requirements file as pip does: at any line end, with continued lines joined and comments removed."""
    # `pip freeze >` writes UTF-16 in PowerShell. `detect_encoding` reads the byte order mark of any text.
    lines = data.decode(json.detect_encoding(data), errors="replace").splitlines()
    text = "".join("\n" if line.lstrip().startswith("#") else f"{line}\n" for line in lines).replace("\\\n", "")
    uncommented = (re.sub(r"(?:^|\s)#.*", "", line).strip() for line in text.splitlines())
    return [line for line in uncommented if line]


def _resolve_include(tree: Tree, path: str, name: str) -> str:
    target = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
    if target not in tree:
        raise DependencyError(
            f"{path} includes {strip_url_credentials(name)}, which is not in the project: add it.", path
        )
    return target


def _parse_requirement_line(line: str, path: str) -> PythonRequirement:
    hashes = tuple(sorted(_HASH.findall(line)))
    text = _HASH.sub("", line).strip()
    if itself := re.fullmatch(r"(?:file:)?\.{1,2}/?(?:\[(.*)\])?", text):
        extras = tuple(map(canonicalize_name, re.findall(r"[\w.-]+", itself[1] or "")))
        return PythonRequirement(PROJECT_ITSELF, extras, file=path)
    if re.match(r"[\w+]+://|file:|[./~$]|[\w.-]+/", text):
        egg = re.search(r"[#&]egg=([\w.-]+)", text)
        return PythonRequirement(canonicalize_name(egg[1]) if egg else "", url=text, hashes=hashes, file=path)
    return replace(parse_requirement(text, path), hashes=hashes)
