"""pip's requirements files.

What a Python project's manifests say, whichever of them says it.
"""

import posixpath
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from selfcorrect.core.tree import Tree
from selfcorrect.dependencies.environment import DependencyError
from selfcorrect.dependencies.indexes import strip_url_credentials


@dataclass(frozen=True, order=True)
class PythonRequirement:
    """One requirement. Two are equal if they would install the same."""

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
        return bool(self.url) and ("://" not in self.url or "file:" in self.url)


@dataclass
class PythonManifest:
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
    """One of pip's options, its value, and the file that gives it."""
    notices: list[str] = field(default_factory=list)

    def all_requirements(self) -> set[PythonRequirement]:
        optional = (need for needs in (*self.extras.values(), *self.groups.values()) for need in needs)
        return {*self.requirements, *optional, *self.constraints, *self.locked}


PROJECT_ITSELF = "."
"""The name in a requirement for the project itself, as in `-e .[test]`."""


@lru_cache(maxsize=8192)
def parse_requirement(text: str, file: str) -> PythonRequirement:
    try:
        if not text.strip().replace("\t", " ").isprintable():  # a line break would let it smuggle in pip's options
            raise InvalidRequirement
        requirement = Requirement(text)
    except InvalidRequirement:
        raise DependencyError(
            f"{file} holds {strip_url_credentials(text)[:100]!r}, which is not a requirement: write it like `name>=1.0`.",
            file,
        ) from None
    name, marker = canonicalize_name(requirement.name), str(requirement.marker or "")
    if requirement.name.endswith((".whl", ".zip", ".tar.gz")):  # pip takes such a name for a file
        return PythonRequirement(name, url=requirement.name, file=file)
    extras = tuple(sorted(map(canonicalize_name, requirement.extras)))
    return PythonRequirement(name, extras, str(requirement.specifier), requirement.url or "", marker, file=file)


_FILE = re.compile(r"(?:tests?/)?(?:[\w.]+[-_])?requirements[^/]*\.txt|requirements/[^/]+\.txt")
_UNWANTED = re.compile(
    r"docs?|documentation|sphinx|rtd|readthedocs|build|release|publish|"  # for other work than testing
    r"min|minimum|oldest|constraints|"  # for another run of the tests, with other versions
    r"win|win32|windows|mac|macos|osx|darwin|gpu|cuda\d*|rocm"  # for another machine than the sandbox
)
_FOR_TESTS = frozenset({"test", "tests", "testing"})
_FOR_MAINTAINERS = frozenset({"dev", "develop", "development"})
_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_HASH = re.compile(r"\s--hash[\s=]+(\w+:\w+)")
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_INDEXES = ("--index-url", "--extra-index-url", "--find-links", "--trusted-host")


def read_requirements_files(tree: Tree, declared: PythonManifest) -> None:
    files = {path: set(re.split(r"[\W_]", path.lower())) for path in filter(_FILE.fullmatch, tree)}
    files = {path: words for path, words in files.items() if not any(map(_UNWANTED.fullmatch, words))}
    files = {path: words for path, words in files.items() if not _is_variant(path, tree)}
    has_tests = any(words & _FOR_TESTS for words in files.values())
    for path, words in files.items():
        # A `dev` file beside a `test` one is pinned on its own, and its versions often clash.
        if words & _FOR_TESTS or not (has_tests and words & _FOR_MAINTAINERS):
            declared.requirements += parse_requirements_file(tree, path, declared)


def _is_variant(path: str, tree: Tree) -> bool:
    """`tests37.txt` beside `tests.txt` is the same list, pinned for another Python."""
    plain = re.sub(r"[-_]?(?:py|python)?[23][._]?\d{1,2}(?=\.txt$)", "", path)
    return plain != path and plain in tree


def parse_requirements_file(tree: Tree, path: str, declared: PythonManifest) -> list[PythonRequirement]:
    """Constraints and indexes go straight to `declared`."""
    needs: list[PythonRequirement] = []
    files = [(path, False)]
    for file, constrains in files:  # it grows as files include others, once in each role
        for line in _lines(tree, file):
            option = _OPTION.fullmatch(line)
            name, value = (_SHORT.get(option[1], option[1]), option[2].strip("\"'")) if option else ("", line)
            if name in ("", "--editable"):
                (declared.constraints if constrains else needs).append(_parse_requirement_line(value, file))
            elif name in ("--requirement", "--constraint"):
                included = _resolve_include(tree, file, value), constrains or name == "--constraint"
                files += [] if included in files else [included]
            elif name in _INDEXES:
                declared.indexes.append((name.removeprefix("--"), value, file))
            elif name != "--require-hashes":
                declared.notices.append(f"The option {name} in {file} is ignored.")
    return needs


def _lines(tree: Tree, path: str) -> list[str]:
    file = tree[path]
    if file.link:
        return [f"-r {file.data.decode(errors='replace')}"]
    return logical_lines(file.data)


def logical_lines(data: bytes) -> list[str]:
    """Split a requirements file as pip does: at any line end, with continued lines joined and comments removed."""
    is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))  # as `pip freeze >` writes it in PowerShell
    lines = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace").splitlines()
    text = "".join("\n" if line.lstrip().startswith("#") else f"{line}\n" for line in lines).replace("\\\n", "")
    return [kept for line in text.splitlines() if (kept := re.sub(r"(?:^|\s)#.*", "", line).strip())]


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
        return PythonRequirement(
            PROJECT_ITSELF, tuple(map(canonicalize_name, re.findall(r"[\w.-]+", itself[1] or ""))), file=path
        )
    if re.match(r"[\w+]+://|file:|[./~$]|[\w.-]+/", text):
        egg = re.search(r"[#&]egg=([\w.-]+)", text)
        return PythonRequirement(canonicalize_name(egg[1]) if egg else "", url=text, hashes=hashes, file=path)
    return replace(parse_requirement(text, path), hashes=hashes)
