"""An immutable set of files: what authors propose and the validator judges."""

import difflib
import hashlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, wraps
from typing import TypeVar, cast

from pathspec import GitIgnoreSpec

from selfcorrect.core import source
from selfcorrect.core.text import split_lines_keepends
from selfcorrect_sandboxes import File

Fact = TypeVar("Fact", bound=Callable[..., object])


class Tree(Mapping[str, File]):
    """Keys are relative paths with forward slashes, in sorted order."""

    def __init__(self, files: Mapping[str, File] | None = None) -> None:
        self._files = dict(sorted((files or {}).items()))
        self._known: dict[Hashable, object] = {}

    @classmethod
    def from_paths(cls, paths: Iterable[str]) -> "Tree":
        return cls(dict.fromkeys(paths, File(b"")))

    def __getitem__(self, path: str) -> File:
        return self._files[path]

    def __contains__(self, path: object) -> bool:
        return path in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    @cached_property
    def folders(self) -> frozenset[str]:
        return frozenset(folder for path in self for folder in parent_folders(path))

    @cached_property
    def digest(self) -> str:
        total = hashlib.sha256()
        for path, file in self.items():
            total.update(f"{path!a} {file.executable} {file.link} {len(file.data)}\0".encode())
            total.update(file.data)
        return total.hexdigest()

    def is_text(self, path: str) -> bool:
        return path in self and not self[path].link and not source.is_binary(self[path].data)

    def text(self, path: str) -> str:
        """Empty for what is missing, binary or a link."""
        return source.decode(self[path].data) if self.is_text(path) else ""

    def with_text(self, path: str, text: str) -> "Tree":
        """An existing file keeps its mode, encoding and line ends."""
        old = self.get(path)
        new = replace(old, data=source.encode_like(old.data, text)) if old else File(text.encode())
        return self.with_files({path: new})

    def with_files(self, files: Mapping[str, File]) -> "Tree":
        return Tree({**self._files, **files})

    def without(self, paths: Iterable[str]) -> "Tree":
        gone = set(paths)
        return Tree({path: file for path, file in self.items() if path not in gone})

    def matching(self, globs: Iterable[str]) -> "Tree":
        """Globs are read as in a .gitignore."""
        spec = GitIgnoreSpec.from_lines(globs)
        return Tree({path: self[path] for path in spec.match_files(self)} if spec else {})

    def changes_from(self, before: "Tree") -> list[str]:
        return sorted(path for path in {*self, *before} if self.get(path) != before.get(path))

    def diff_from(self, before: "Tree") -> str:
        """A unified diff, in the form that `git apply` takes."""
        return "".join(_diff(path, before.get(path), self.get(path)) for path in self.changes_from(before))


def cache_per_tree(function: Fact) -> Fact:
    """Works out a fact about a whole tree once, and keeps it as long as the tree. Callers must not change it."""

    @wraps(function)
    def remembered(tree: Tree, *arguments: Hashable) -> object:
        if (key := (function, arguments)) not in tree._known:
            tree._known[key] = function(tree, *arguments)
        return tree._known[key]

    return cast(Fact, remembered)


def parent_folders(path: str) -> list[str]:
    """`a/b/c` has `a` and `a/b`."""
    return [path[:index] for index, character in enumerate(path) if character == "/"]


def _diff(path: str, old: File | None, new: File | None) -> str:
    names = f"a/{path}" if old else "/dev/null", f"b/{path}" if new else "/dev/null"
    before, after = old.data if old else b"", new.data if new else b""
    if b"\0" in before or b"\0" in after:
        return f"Binary files {names[0]} and {names[1]} differ\n"
    old_lines, new_lines = (split_lines_keepends(data.decode(errors="surrogateescape")) for data in (before, after))
    lines = difflib.unified_diff(old_lines, new_lines, *names)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
