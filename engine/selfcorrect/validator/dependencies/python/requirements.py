"""pip's requirements files."""

import posixpath
import re
from dataclasses import replace

from packaging.utils import canonicalize_name

from selfcorrect.core.tree import Tree

from ..request import DependencyError
from ..sources import without_login
from .declared import SELF, Declared, Need, parse_need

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


def read(tree: Tree, declared: Declared) -> None:
    files = {path: set(re.split(r"[\W_]", path.lower())) for path in filter(_FILE.fullmatch, tree)}
    files = {path: words for path, words in files.items() if not any(map(_UNWANTED.fullmatch, words))}
    files = {path: words for path, words in files.items() if not _is_variant(path, tree)}
    has_tests = any(words & _FOR_TESTS for words in files.values())
    for path, words in files.items():
        # A `dev` file beside a `test` one is pinned on its own, and its versions often clash.
        if words & _FOR_TESTS or not (has_tests and words & _FOR_MAINTAINERS):
            declared.needs += needs_in(tree, path, declared)


def _is_variant(path: str, tree: Tree) -> bool:
    """`tests37.txt` beside `tests.txt` is the same list, pinned for another Python."""
    plain = re.sub(r"[-_]?(?:py|python)?[23][._]?\d{1,2}(?=\.txt$)", "", path)
    return plain != path and plain in tree


def needs_in(tree: Tree, path: str, declared: Declared) -> list[Need]:
    """Constraints and indexes go straight to `declared`."""
    needs: list[Need] = []
    files = [(path, False)]
    for file, constrains in files:  # it grows as files include others, once in each role
        for line in _lines(tree, file):
            option = _OPTION.fullmatch(line)
            name, value = (_SHORT.get(option[1], option[1]), option[2].strip("\"'")) if option else ("", line)
            if name in ("", "--editable"):
                (declared.constraints if constrains else needs).append(_need(value, file))
            elif name in ("--requirement", "--constraint"):
                included = _beside(tree, file, value), constrains or name == "--constraint"
                files += [] if included in files else [included]
            elif name in _INDEXES:
                declared.indexes.append((name.removeprefix("--"), value, file))
            elif name != "--require-hashes":
                declared.caveats.append(f"The option {name} in {file} is ignored.")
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


def _beside(tree: Tree, path: str, name: str) -> str:
    target = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
    if target not in tree:
        raise DependencyError(f"{path} includes {without_login(name)}, which is not in the project: add it.", path)
    return target


def _need(line: str, path: str) -> Need:
    hashes = tuple(sorted(_HASH.findall(line)))
    text = _HASH.sub("", line).strip()
    if itself := re.fullmatch(r"(?:file:)?\.{1,2}/?(?:\[(.*)\])?", text):
        return Need(SELF, tuple(map(canonicalize_name, re.findall(r"[\w.-]+", itself[1] or ""))), file=path)
    if re.match(r"[\w+]+://|file:|[./~$]|[\w.-]+/", text):
        egg = re.search(r"[#&]egg=([\w.-]+)", text)
        return Need(canonicalize_name(egg[1]) if egg else "", url=text, hashes=hashes, file=path)
    return replace(parse_need(text, path), hashes=hashes)
