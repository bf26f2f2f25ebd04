"""Extraction of the package names that a request asks for.

Most short English words are also the name of some package, so a word counts only where the text around it says that it
is one.
"""

import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from selfcorrect.languages.package_inventory import INSTALL_COMMAND

_NAME = r"@?\w(?:[\w./:-]*\w)?"
_VERSION = r"(?:\[[\w,-]+\])?(?:\s?[=<>~!]=\s?|@[\^~]?| v?)\d[\w.*]*(?<!\.)"
_ITEM = rf"[`\"'*]*{_NAME}(?:{_VERSION})?[`\"'*]*"
_ITEMS = rf"(?P<items>{_ITEM}(?:(?:,? and |,? or |, ){_ITEM}){{0,20}})"
_ECOSYSTEM = r"(?:(?:python|pypi|pip|npm|node|go|rust|ruby|third-party|external|dev) )?"
_NOUN = r"(?:packages?|librar(?:y|ies)|dependenc(?:y|ies)|frameworks?|crates?|gems?|plugins?|sdk)\b"
_MANIFEST = r"(?:[\w/-]*requirements|package\.json|pyproject|setup\.(?:py|cfg)|pipfile|go\.mod|cargo\.toml|gemfile)"
_END = r"(?=\s*(?:$|[.,;:!)](?:\s|$))| \(| (?:to|for|and|or|in|from|when|as|so|which|instead|if|with|that|version)\b)"

# In these phrases, any word is a package name.
_CERTAIN = [
    rf"\b(?:the|use|using|add|install) {_ITEMS} {_ECOSYSTEM}{_NOUN}",
    rf"\b(?:the|use|using|add|install) {_ECOSYSTEM}{_NOUN} (?:called |named )?{_ITEMS}{_END}",
    rf"\b{_NOUN}\**:\** {_ITEMS}{_END}",
    rf"\b(?:add|list|put|pin|declare) {_ITEMS} (?:to|in|as) (?:the |an? |our )?`?(?:{_MANIFEST}|{_ECOSYSTEM}{_NOUN})",
    rf"(?<![\w-]){_ITEMS} \(?(?:from|on) (?:pypi|npm)\b",
]
# In these, the word must also look like a package name: `use recursion` and `a parsing library` name no package.
_LIKELY = [
    rf"\b(?:use|uses|using|install|depends? on|built on|based on|requires?|switch to|migrate to) {_ITEMS}{_END}",
    rf"\b(?:with|via) {_ITEMS} {_ECOSYSTEM}{_NOUN}",
    rf"\b{_NOUN} (?:called |named )?{_ITEMS}{_END}",
]
_PINNED = re.compile(rf"({_NAME})(?:\[[\w,-]+\])?(?:[=>~]=\d+\.\d+\.\d|~=\d|@[\^~]?\d+(?:\.[\dx]+)*(?![\w-]|\.\w))")
_LIST = re.compile(
    rf"^[#* ]*(?:\w+ )?(?:{_NOUN}|{_MANIFEST}\.txt)[*: ]*\n\s*"
    r"(?:```\w*\n(?P<block>[^`]*)|(?P<bullets>(?:\s*[-*] .*\n?)+))",
    re.I | re.M,
)
_LOOKS_LIKE_PACKAGE = re.compile(r"^[`@]|[a-z][-/.][a-z]|^py[a-z]{3}|[a-z]{2}(?:py|js|lib)$", re.I)
# The clause rules the package out, or asks for it to be written.
_NOT_REQUESTED = re.compile(
    r"(?:\b(?:not|never|no|without|avoid|stop|instead of|rather than|remove|drop|uninstall)|n['’]t)\b"
    r"(?:(?!\bbut\b|, (?:use|add|install)\b).)*$"
    r"|\b(?:write|create|build|implement|make|publish|rename|fix|replace|like|in) (?:an? |the |new |python |npm )*"
    rf"(?:{_NOUN} (?:called |named )?)?$",
    re.I,
)
_NOT_NAMES = re.compile(
    r"standard|same|new|old|existing|whole|entire|main|core|right|best|latest|following|usual|other|own|any|no|a|an|the|"
    r"this|that|these|some|only|none|it|all|python|node|npm|pip|external|third-party|built-in|required|necessary|needed"
)


def find_requested_packages(request: str) -> set[str]:
    """Return the normalized names of the packages that `request` asks for."""
    names = set(_package_names(request))
    # `slugify(text)` is a function to write, even where the text says to use it.
    functions = {name for name in names if re.search(rf"(?<![\w.-]){re.escape(name)}\(", request)}
    certain = {*_package_names(request, certain_only=True)}
    return {canonicalize_name(name) for name in certain | (names - functions) if not _NOT_NAMES.fullmatch(name.lower())}


def _package_names(request: str, certain_only: bool = False) -> Iterator[str]:
    for match in _LIST.finditer(request):
        lines = match["block"] or match["bullets"] or ""
        yield from re.findall(rf"^[-*\s`]*({_NAME})(?=[`*]*(?:\s*$|\s*[=<>~@\[(:]| (?:for|to|-) ))", lines, re.M)
    # A line break within a sentence is a space.
    text = re.sub(r"(?<=[a-z,`])[ \t]*\n(?=[a-z`])", " ", request)
    for clause in re.split(r"(?<=[.;!?])\s+|\n", text):
        clause = " ".join(clause.split())[:2000]
        for start, name in _package_names_in_clause(clause, certain_only):
            if not _NOT_REQUESTED.search(clause[:start]):
                yield name


def _package_names_in_clause(clause: str, certain_only: bool) -> Iterator[tuple[int, str]]:
    """Yield each package name in a clause, after the position of the list that it is in."""
    for command in INSTALL_COMMAND.finditer(clause):
        arguments = re.split(r",| (?:to|for|and|first|then|before|if|so|in)\b", command["arguments"])[0]
        yield from ((command.start(), name) for name in re.findall(rf"(?:^|\s)[\"']?({_NAME})", arguments))
    yield from ((pin.start(), pin[1]) for pin in _PINNED.finditer(clause))
    for pattern in _CERTAIN if certain_only else _LIKELY:
        for match in re.finditer(pattern, clause, re.I):
            for item in re.split(r",? and |,? or |, ", match["items"]):
                name = re.search(_NAME, item)
                if name and (certain_only or _LOOKS_LIKE_PACKAGE.search(item)):
                    yield match.start("items"), name[0]
