"""Ids for the cases of any runner's report: `file::name`, wherever the file can be told."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from selfcorrect.validator.parsers.junit import ReportedCase


class Namer:
    """It knows only test files. Those are frozen, so no author can change what a test is called."""

    def __init__(self, test_files: Iterable[str], workdir: str) -> None:
        self._workdir = f"{workdir}/"
        self._files: defaultdict[str, set[str]] = defaultdict(set)
        for path in test_files:
            parts = PurePosixPath(path).with_suffix("").parts
            for start in range(len(parts)):
                self._files[".".join(parts[start:])].add(path)
            self._files[path].add(path)

    def __call__(self, case: ReportedCase) -> str:
        group, name = case.group.strip(), case.name.strip()
        group = "" if group == name else group.removeprefix(self._workdir)
        if not group and (file := self._file(name)):
            # pytest reports a file that it could not load under its module's name.
            return file if case.outcome != "passed" and not case.group else f"{file}::{name}"
        parts = group.split(".")[:30]
        for end in range(len(parts), 0, -1):
            if file := self._file(".".join(parts[:end])):
                return "::".join([file, *parts[end:], name])
        stated = (case.file or "").removeprefix(self._workdir).removeprefix("./")
        return "::".join(filter(None, (stated, group, name)))

    def _file(self, dotted: str) -> str | None:
        found = self._files.get(dotted, set())
        nearest = [path for path in found if path.count("/") == dotted.count(".")] if len(found) > 1 else found
        return next(iter(nearest)) if len(nearest) == 1 else None
