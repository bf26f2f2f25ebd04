"""Python as `ast` sees it, also where the project's is newer than ours. The text is only ever parsed, never run."""

import ast
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache

_FIELD = r"\{\{|\{(?:[^{}\n]|\{[^{}\n]{0,200}+\}){0,200}+\}"
_NEWER = re.compile(
    r"""\#.*|(?P<long>(?i:\b(?:t|tr|rt))(?=\"\"\"|\'\'\'))|(?s:\"\"\".*?\"\"\"|\'\'\'.*?\'\'\')"""
    rf"""|(?P<string>(?i:\b(?:[ft]r?|r[ft]))(?P<quote>["'])(?!(?P=quote){{2}})"""
    rf"""(?:{_FIELD}|\\.|(?!(?P=quote))[^{{\\\n]){{0,2000}}+(?P=quote))"""
    r"""|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
    r"|\b(?P<head>(?:def|class) +\w+ *)(?P<parameters>\[.{1,500}?\])(?= *[(:])"
    r"|\btype +(?P<alias>\w+) *(?:\[.{1,500}?\])?(?= *=)"
    r"|\bexcept\*? [\w.]+(?P<errors>(?:, *[\w.]+)++)(?= *:)"
)


@lru_cache(maxsize=256)
def parse(text: str) -> ast.Module | None:
    return _parse(text) or _parse(_NEWER.sub(_as_older, text))


def walk_source(text: str) -> Iterator[ast.AST]:
    module = parse(text)
    return ast.walk(module) if module else iter(())


def _parse(text: str) -> ast.Module | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def _as_older(found: re.Match[str]) -> str:
    """Syntax of Python 3.12 to 3.14, put so that 3.11 takes it. It keeps its bytes, so that positions still hold."""
    text, size = found[0], len(found[0].encode(errors="replace"))
    if found["long"]:
        return text.lower().replace("t", "f")
    if found["string"]:
        return 'u"' + re.sub(r"""["'\\]""", "_", text[2:-1]) + '"'
    if kept := found["head"] or found["alias"]:
        return kept + " " * (size - len(kept.encode(errors="replace")))
    return text.replace(",", "|") if found["errors"] else text
