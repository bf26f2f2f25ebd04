"""Recognises the failures that a sandbox without a C compiler causes.

Go then turns cgo off by itself, and silently leaves out the files that need it.
"""

import posixpath
import re
from collections.abc import Collection
from dataclasses import replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.languages.go import modules

_HINT = (
    "It needs cgo, which works only with a C compiler in the sandbox and without CGO_ENABLED=0. "
    'Set `system_packages = ["gcc", "libc6-dev"]`, or an `image` that has one. For the local sandbox, install one.'
)
_NEEDS_CGO = re.compile(
    r"""-(?:race|msan|asan) requires cgo|C compiler "[^"]+" not found|CGO_ENABLED=0.*requires cgo"""
)


def names_cgo_as_cause(finding: Finding) -> bool:
    """Return whether Go or a library says that it failed for lack of cgo."""
    return bool(_NEEDS_CGO.search(f"{finding.message}\n{finding.detail}"))


def find_cgo_flag(test_source: str) -> str | None:
    """Return a flag that needs cgo, if the test passes one to a program. Such a test may discard Go's own error."""
    match = re.search(r'"(-(?:race|msan|asan))"', test_source)
    return match[1] if match and "exec.Command" in test_source else None


def is_caused_by_omitted_files(error: Finding, tree: Tree, omitted: Collection[str]) -> bool:
    """Return whether a build error comes from cgo being off, which left out the project's files `omitted`."""
    if empty := re.search(r"build constraints exclude all Go files in (.+)", f"{error.detail}\n{error.message}"):
        return empty[1].startswith("/") or empty[1] in map(posixpath.dirname, omitted)
    if not (undefined := re.search(r"(?:undefined:|has no field or method) (?:\w+\.)?(\w+)", error.message)):
        return False
    # An error without a file is in a dependency.
    return not error.file or any(undefined[1] in modules.declared_names(tree, path) for path in omitted)


def as_environment_failure(finding: Finding) -> Finding:
    """Return the finding as one that is not the code's fault, with the setting that supplies a C compiler."""
    return replace(finding, kind="environment", hint=_HINT)
