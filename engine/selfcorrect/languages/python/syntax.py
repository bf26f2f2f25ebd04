"""Parses Python with `ast`, even where the project's Python is newer than the one that runs selfcorrect."""

import ast
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache

_REPLACEMENT_FIELD = r"\{\{|\{(?:[^{}\n]|\{[^{}\n]{0,200}+\}){0,200}+\}"
# Comments and ordinary strings are matched too, so that nothing inside them is rewritten.
_NEWER_SYNTAX = re.compile(
    r"""\#.*|(?P<long>(?i:\b(?:t|tr|rt))(?=\"\"\"|\'\'\'))|(?s:\"\"\".*?\"\"\"|\'\'\'.*?\'\'\')"""
    rf"""|(?P<string>(?i:\b(?:[ft]r?|r[ft]))(?P<quote>["'])(?!(?P=quote){{2}})"""
    rf"""(?:{_REPLACEMENT_FIELD}|\\.|(?!(?P=quote))[^{{\\\n]){{0,2000}}+(?P=quote))"""
    r"""|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
    r"|\b(?P<head>(?:def|class) +\w+ *)(?P<parameters>\[.{1,500}?\])(?= *[(:])"
    r"|\btype +(?P<alias>\w+) *(?:\[.{1,500}?\])?(?= *=)"
    r"|\bexcept\*? [\w.]+(?P<errors>(?:, *[\w.]+)++)(?= *:)"
)


@lru_cache(maxsize=256)
def parse(text: str) -> ast.Module | None:
    """Return the syntax tree, or None if the text is not valid Python. The tree is cached, so do not modify it."""
    return _parse(text) or _parse(_NEWER_SYNTAX.sub(_downgrade, text))


def to_host_syntax(text: str) -> str:
    """Return the text as it is if this Python can parse it, and otherwise with its newer syntax rewritten."""
    return text if _parse(text) else _NEWER_SYNTAX.sub(_downgrade, text)


def walk_source(text: str) -> Iterator[ast.AST]:
    """Return an iterator over every node of the source, which is empty if the source does not parse."""
    module = parse(text)
    return ast.walk(module) if module else iter(())


def _parse(text: str) -> ast.Module | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def _downgrade(match: re.Match[str]) -> str:
    """Rewrite one piece of Python 3.12 to 3.14 syntax for 3.11. Its length in bytes stays, so positions still hold."""
    text, size = match[0], len(match[0].encode(errors="replace"))
    if match["long"]:
        return text.lower().replace("t", "f")
    if match["string"]:
        return 'u"' + re.sub(r"""["'\\]""", "_", text[2:-1]) + '"'
    if kept := match["head"] or match["alias"]:
        return kept + " " * (size - len(kept.encode(errors="replace")))
    return text.replace(",", "|") if match["errors"] else text
