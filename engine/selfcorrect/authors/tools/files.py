"""The tools that list, search, read and change the files of the workspace. None of them touches a disk."""

import difflib
import posixpath
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from selfcorrect.authors.stepwise.file_replacement import find_placeholder
from selfcorrect.authors.stepwise.reply_parser import ReplyBlock
from selfcorrect.authors.tools.calls import DeleteFile, EditFile, ListFiles, ReadFile, Search, ToolError, WriteFile
from selfcorrect.authors.tools.conversation import REMOVED, SeenLines, ToolResult
from selfcorrect.authors.tools.workspace import Workspace
from selfcorrect.config.field_types import is_glob
from selfcorrect.core.text import plural, truncate, unix_newlines
from selfcorrect.core.tree import Tree, is_inside
from selfcorrect_prompts import render

_MAX_LISTED_FILES = 200
_MAX_LINE = 2000  # characters
_MAX_MATCH_LINE = 200
_MAX_ECHOED_LINES = 20
_SEARCH_SECONDS = 10
_SANDBOX_FOLDER = "/sandbox/work"


@dataclass(frozen=True)
class FileTools:
    """Carries out the calls of one reply. Each method raises `ToolError` if its call cannot be."""

    workspace: Workspace
    seen: SeenLines
    """What the model had in its window when it wrote the reply."""
    mask: Callable[[str], str]
    """Masks secrets. A file is masked whole, since some lines of a key could not be recognised alone."""
    max_bytes: int

    def list_files(self, call: ListFiles) -> ToolResult:
        """List the files. If there are many, each subfolder is given with the number of its files."""
        paths, folder = self._select(call.path), _normalize(call.path)
        lines = paths
        if len(paths) > _MAX_LISTED_FILES:
            prefix = f"{folder}/" if folder in self.workspace.tree.folders else ""
            entries = Counter(prefix + "".join(path.removeprefix(prefix).partition("/")[:2]) for path in paths)
            lines = [
                f"{name} ({plural(count, 'file')})" if name[-1] == "/" else name for name, count in entries.items()
            ]
        return ToolResult(self._report(f"{plural(len(paths), 'file')} in {folder or 'the project'}", lines))

    def search(self, call: Search) -> ToolResult:
        """List the matching lines. A pattern that is invalid or matches nothing is tried as plain text too."""
        paths = self._select(call.path)
        matches = list(self._find(call.pattern, paths)) or list(self._find(re.escape(call.pattern), paths))
        files = plural(len({path for path, _, _ in matches}), "file")
        lines = [f"{path}:{number}:{truncate(line, _MAX_MATCH_LINE)}" for path, number, line in matches]
        found = f"{plural(len(lines), 'line')} in {files}" if lines else "No line"
        return ToolResult(self._report(f"{found} with {truncate(call.pattern, 100)}", lines))

    def read_file(self, call: ReadFile) -> ToolResult:
        path = self._existing_text(call.path)
        count = len(_split(self.workspace.tree.text(path)))
        start, end = max(call.start_line, 1), min(call.end_line if call.end_line > 0 else count, count)
        if start > end:
            if count:
                raise ToolError(f"{path} has {plural(count, 'line')}. Ask for a range within them.")
            return ToolResult(f"{path} is empty.")
        lines, seen = self._numbered_lines(path, start, end)
        last = start + len(lines) - 1
        more = [f"To go on, read from start_line {last + 1}."] if last < end else []
        return ToolResult("\n".join([f"{path}, lines {start}-{last} of {count}:", *lines, *more]), seen={path: seen})

    def edit_file(self, call: EditFile) -> ToolResult:
        """Replace text that the call quotes exactly, so that nothing is replaced which the model does not know."""
        path = self._existing_text(call.path)
        self._check_not_frozen(path)
        before, old, new = self.workspace.tree.text(path), unix_newlines(call.old_text), unix_newlines(call.new_text)
        if old == new or (not old and before):
            raise ToolError("`old_text` must quote the text to replace, and `new_text` must differ from it.")
        count = before.count(old)
        if not count:
            raise ToolError(f"`old_text` does not occur in {path}, so nothing was changed.{self._closest(path, old)}")
        numbers = [before.count("\n", 0, match.start()) + 1 for match in re.finditer(re.escape(old), before)]
        if count > 1 and not call.replace_all:
            places = ", ".join(map(str, numbers[:10]))
            raise ToolError(f"`old_text` occurs {count} times in {path}, at lines {places}. Quote more around it.")
        self._check_complete(old, new)
        warning = self._write(path, before.replace(old, new))
        if count > 1 or new.count("\n") > _MAX_ECHOED_LINES:
            return ToolResult(f"Edited {path} in {plural(count, 'place')}.{warning}", seen={path: _split(new)})
        lines, seen = self._numbered_lines(path, max(numbers[0] - 1, 1), numbers[0] + new.count("\n") + 1)
        return ToolResult("\n".join([f"Edited {path}.{warning}", *lines]), seen={path: seen})

    def write_file(self, call: WriteFile) -> ToolResult:
        path, content, tree = _normalize(call.path), unix_newlines(call.content), self.workspace.visible
        if path in tree:
            self._check_not_frozen(self._existing_text(path))
            self._check_seen(path, "Use edit_file, or read the rest first.")
        self._check_complete(tree.text(path), content)
        warning = self._write(path, content if content.endswith("\n") or not content else f"{content}\n")
        verb, lines = "Replaced" if path in tree else "Created", _split(content)
        return ToolResult(f"{verb} {path}, with {plural(len(lines), 'line')}.{warning}", seen={path: lines})

    def delete_file(self, call: DeleteFile) -> ToolResult:
        path = self._existing_text(call.path)
        self._check_not_frozen(path)
        self._check_seen(path, "Read the rest first.")
        self._commit(self.workspace.tree.without([path]))
        return ToolResult(f"Deleted {path}.")

    def _select(self, written: str) -> list[str]:
        """Return the paths of a file, of those below a folder, or of those that match a glob."""
        tree, path = self.workspace.visible, _normalize(written)
        paths = [other for other in tree if other == path or is_inside(other, path)]
        if path and not paths and is_glob(path):
            paths = list(tree.matching([path]))
        if path and not paths:
            raise ToolError(f"No file matches {path}.{self._similar_paths(path)}")
        return paths

    def _existing_text(self, written: str) -> str:
        tree, path = self.workspace.visible, _normalize(written)
        if path not in tree:
            path = path.partition("::")[0]  # the prompt names a suspect as `path::name`
        if not path or path in tree.folders:
            raise ToolError(f"{path or '.'} is a folder. Use list_files.")
        if path not in tree:
            raise ToolError(f"There is no file {path}.{self._similar_paths(path)}")
        if not tree.is_text(path):
            what = f"a link to {tree[path].data.decode(errors='replace')}" if tree[path].link else "not text"
            raise ToolError(f"{path} is {what}.")
        return path

    def _similar_paths(self, path: str) -> str:
        tree, name = self.workspace.visible, posixpath.basename(path)
        similar = [other for other in tree if posixpath.basename(other) == name]
        similar = similar or difflib.get_close_matches(path[:300], tree, cutoff=0.8)
        return f" Did you mean {' or '.join(similar[:3])}?" if similar else ""

    def _find(self, pattern: str, paths: Iterable[str]) -> Iterator[tuple[str, int, str]]:
        import regex  # unlike `re`, it can time out

        tree, deadline = self.workspace.tree, time.monotonic() + _SEARCH_SECONDS
        try:
            # A large count is unrolled when it is compiled, which has no timeout.
            compiled = None if re.search(r"\{\d{3}|(?:\{\d.*){4}", pattern) else regex.compile(pattern, regex.M)
        except (regex.error, RecursionError, OverflowError):
            return

        def matches(text: str) -> bool:
            return bool(compiled and compiled.search(text, timeout=max(deadline - time.monotonic(), 0.001)))

        try:
            for path in paths:
                if matches(text := tree.text(path)):
                    lines = enumerate(_split(self.mask(text)), 1)
                    yield from ((path, number, line) for number, line in lines if matches(line))
        except TimeoutError:
            raise ToolError("The search took too long. Use a simpler pattern, or a narrower path.") from None

    def _report(self, headline: str, lines: Sequence[str]) -> str:
        shown = list(self._within_limit(lines))
        more = [f"... and {len(lines) - len(shown):,} more. Ask for less."] if len(shown) < len(lines) else []
        return "\n".join([f"{headline}{':' if lines else '.'}", *shown, *more])

    def _within_limit(self, lines: Iterable[str]) -> Iterator[str]:
        """Yield the lines that fit in a result, and at least one."""
        size = 0
        for line in lines:
            if size and size + len(line) > self.max_bytes:
                return
            size += len(line.encode(errors="replace")) + 1
            yield line

    def _numbered_lines(self, path: str, start: int, end: int) -> tuple[list[str], list[str]]:
        """Return the lines from `start` to `end` that fit in a result, and the real text of those that are not cut."""
        text = self.workspace.tree.text(path)
        masked = enumerate(_split(self.mask(text))[start - 1 : end], start)
        lines = list(self._within_limit(f"{number}\t{truncate(line, _MAX_LINE)}" for number, line in masked))
        return lines, [line for line in _split(text)[start - 1 :][: len(lines)] if len(line) <= _MAX_LINE]

    def _closest(self, path: str, old: str) -> str:
        """Quote the place that `old` most resembles."""
        lines = [line.strip() for line in _split(self.workspace.tree.text(path))]
        wanted = [re.sub(r"^\d+\t", "", line).strip() for line in _split(old)]
        block = difflib.SequenceMatcher(None, lines, wanted).find_longest_match()
        start = block.a - block.b
        if not any(wanted[block.b : block.b + block.size]):
            longest = max(wanted, key=len)
            if not (close := difflib.get_close_matches(longest[:_MAX_MATCH_LINE], lines, n=1)):
                return " Read the file again."
            start = lines.index(close[0]) - wanted.index(longest)
        quoted, _ = self._numbered_lines(path, max(start, 1), start + min(len(wanted), 2 * _MAX_ECHOED_LINES) + 1)
        return "\n".join([" The closest lines are:", *quoted])

    def _check_not_frozen(self, path: str) -> None:
        if refusal := self.workspace.refuse_frozen(path):
            raise ToolError(refusal)

    def _check_seen(self, path: str, advice: str) -> None:
        lines, seen = _split(self.workspace.tree.text(path)), self.seen.get(path, ())
        if unseen := [number for number, line in enumerate(lines, 1) if line.strip() and line not in seen]:
            raise ToolError(f"You do not have all of {path} in view (lines {unseen[0]}-{unseen[-1]}). {advice}")

    def _check_complete(self, old: str, new: str) -> None:
        placeholder = REMOVED if REMOVED in new and REMOVED not in old else find_placeholder(old, ReplyBlock(new))
        # Code may well speak of what stays unchanged, and a stub may take the place of a body.
        is_code = placeholder and (placeholder[0].isalnum() or (placeholder == "..." and old.count("\n") < 5))
        if placeholder and not is_code:
            raise ToolError(f"`{truncate(placeholder, 120)}` stands in for text. Write that text in full.")

    def _write(self, path: str, text: str) -> str:
        """Give a file its new text. Return a warning if it no longer parses, or else ""."""
        before, language = self.workspace.tree, self.workspace.task.language
        if "\0" in text and "\0" not in before.text(path):
            raise ToolError(render("refusals", reason="binary"))
        try:
            after = (
                before.with_text(path, text) if before.is_text(path) else before.without([path]).with_text(path, text)
            )
        except UnicodeEncodeError as error:
            raise ToolError(render("refusals", reason="encoding", path=path, encoding=error.encoding)) from None
        self._commit(after)
        broken = next((each for each in language.outline_file(after, path).statements if each.broken), None)
        return f" It has a syntax error in lines {broken.start + 1}-{broken.end}." if broken else ""

    def _commit(self, tree: Tree) -> None:
        if refusals := self.workspace.find_refusals(tree):
            raise ToolError(" ".join(refusals.values()))
        self.workspace.tree = tree


def _normalize(written: str) -> str:
    """Return a path as the tree has it, where "" is the top."""
    path = posixpath.normpath(written.strip().replace("\\", "/"))
    return "" if path in (".", "/", _SANDBOX_FOLDER) else path.removeprefix(f"{_SANDBOX_FOLDER}/")


def _split(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []
