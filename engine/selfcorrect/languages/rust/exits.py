"""Finds the calls that end the process in Rust source, and traces which of them a test program reaches.

A doctest and a target with `harness = false` are judged by their exit code, so `exit(0)` in the code under test would
look like a pass.
"""

import re
from collections.abc import Collection

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Frame
from selfcorrect.languages.rust import modules
from selfcorrect.languages.rust.grammar import GRAMMAR
from selfcorrect.languages.treesitter import is_literal, parse
from selfcorrect.languages.treesitter_nodes import is_comment, walk

_EXIT = r"(?:::)?(?:\w+::)*(?:process|libc)::_?exit\b"
_FAILURE_CODE = re.compile(rb"\s*\(\s*[1-9]\d?\s*\)")
_TRACE_LINE = re.compile(r"selfcorrect: exit at (\d+):(\d+)$", re.M)
# Only test programs lie in `deps`. A program that a test starts may exit as it likes.
_TRACED_EXIT = (
    "(|code: i32| -> ! {{ if code % 256 == 0 && ::std::env::current_exe().unwrap().parent().unwrap()"
    '.ends_with("deps") {{ ::std::eprintln!("selfcorrect: exit at {file}:{line}"); }} {function}(code) }})'
)


def find_exits(text: str) -> list[tuple[int, int]]:
    """Return the byte span of each use of `exit` that may claim success, also in a macro or by an imported name."""
    if "exit" not in text:
        return []
    code, patterns = bytearray(text.encode(errors="replace")), [_EXIT]
    for node in walk(parse(GRAMMAR, text)):
        if is_comment(node) or is_literal(node) or node.type == "use_declaration":
            code[node.start_byte : node.end_byte] = b" " * (node.end_byte - node.start_byte)
        for each in GRAMMAR.read_import(node) if node.type == "use_declaration" else ():
            if re.fullmatch(_EXIT, each.target) or each.target.endswith("process::*"):
                patterns.append(rf"{re.escape(each.name or 'exit')}(?=\s*\()")
            elif each.target.endswith("std::process"):
                patterns.append(rf"{re.escape(each.name)}::exit\b")
    uses = re.finditer(rf"(?<![\w.:$])(?<!fn )(?<!use )(?:{'|'.join(patterns)})".encode(), code)
    return [use.span() for use in uses if not _FAILURE_CODE.match(code, use.end())]


def trace_exits(tree: Tree, programs: Collection[str]) -> Tree:
    """Return the tree with each exit in the code under test made to print its place. Line numbers stay the same.

    Args:
        programs: The root files of the test programs, whose own exits are their verdict.
    """
    own = {*programs, *modules.find_test_files(tree)}
    traced = tree
    for number, (path, users) in enumerate(modules.modules_by_file(tree).items()):
        is_linked = any(each.target.kind == "lib" or each.target.path in programs for each in users)
        if is_linked and path not in own and (spans := find_exits(tree.text(path))):
            data = tree.text(path).encode(errors="replace")
            for start, end in reversed(spans):
                line, function = data.count(b"\n", 0, start) + 1, data[start:end].decode()
                data = (
                    data[:start] + _TRACED_EXIT.format(file=number, line=line, function=function).encode() + data[end:]
                )
            traced = traced.with_text(path, data.decode())
    return traced


def find_traced_exit(output: str, tree: Tree) -> Frame | None:
    """Return the place where a test program of `trace_exits(tree, ...)` exited, or None if it was in no traced one."""
    match = _TRACE_LINE.search(output)
    paths = dict(enumerate(modules.modules_by_file(tree)))
    return Frame(paths[int(match[1])], int(match[2])) if match and int(match[1]) in paths else None
