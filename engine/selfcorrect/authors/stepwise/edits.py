"""Turns a reply into a new tree.

One block of a reply, applied to one file without losing anything in it.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from selfcorrect.authors.base import Task
from selfcorrect.authors.stepwise.code_merge import merge_code
from selfcorrect.authors.stepwise.excerpts import EditScope, ShownCode
from selfcorrect.authors.stepwise.file_replacement import find_lost_content, find_placeholder, is_example_block
from selfcorrect.authors.stepwise.patches import (
    apply_hunks,
    is_diff,
    is_marked_up_copy,
    is_search_and_replace,
    parse_hunks,
    parse_replacements,
    split_diff,
)
from selfcorrect.authors.stepwise.reply_parser import (
    InvalidReply,
    ReplyBlock,
    extract_prose,
    is_document,
    parse_blocks,
    parse_deletions,
    parse_path_comment,
    resolve_path,
    strip_reasoning,
)
from selfcorrect.core.proposal import RepairTarget
from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.llm import ModelReply
from selfcorrect.parsers.prompt import find_file_names
from selfcorrect.parsers.tracebacks import WAITS_FOR_INPUT_HINT
from selfcorrect.project.credentials import is_hidden_from_models
from selfcorrect_prompts import render
from selfcorrect_sandboxes import File

_ELISION = re.compile(
    r"^[ \t]*(?:\.\.\.[ \t]*)?(?:#|//|/\*|<!--)[ \t(\[]*(?:(?:\.\.\.|…)(?:[ \t(].*)?$|"
    r"(?=.{0,80}\b(?:code|functions?|methods?|class(?:es)?|file|imports|content|implementation|everything)\b)"
    r"(?:(?:the )?rest of (?:the|your|this)|"
    r"(?:all )?(?:the )?(?:other|existing|remaining|previous|everything)\b"
    r".{0,60}\b(?:unchanged|same|omitted|as (?:is|before|they are)|here)\b|"
    r".{0,40}\b(?:remains?|stays?|is|are) (?:unchanged|the same|omitted)[ .)]*$).*)",
    re.I | re.M,
)
_INPUT_CALL = re.compile(r"\binput\(")


@dataclass(frozen=True)
class FileEditor:
    task: Task
    original: Tree
    """As it was before the reply, and as it stays if the reply is refused."""
    targets: Sequence[RepairTarget]
    findings: Sequence[Finding]
    visibility: EditScope
    notes: list[str] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)
    unseen: list[RepairTarget] = field(default_factory=list)

    def apply_block(self, tree: Tree, path: str, block: ReplyBlock) -> Tree:
        before, language, visibility = tree.text(path), self.task.language, self.visibility
        has_outline = language.is_source(path) and language.has_outline
        is_edit = is_search_and_replace(block.code) and not path.endswith((".diff", ".patch"))
        is_allowed = visibility.may_edit(path) if has_outline or is_edit else visibility.may_replace(path)
        if not is_allowed and (is_edit or not visibility.only_adds_dependencies(path, block.code)):
            if block.code.strip() != before.strip():
                self._leave_unseen(path, self._names_touched(path, block.code))
            return tree
        if elision := next(
            (match[0].strip() for match in _ELISION.finditer(block.code) if match[0].strip() not in before), None
        ):
            raise InvalidReply("elision" if has_outline else "incomplete", path=path, line=elision)
        if is_edit:
            after = self._searched(path, before, block.code)
        elif has_outline:
            after = self._spliced(tree, path, block)
        else:
            after = self._replaced(path, before, block)
        return self._written(tree, path, after)

    def apply_diff(self, tree: Tree, path: str, diff: str) -> Tree:
        """Applies a diff's hunks to one file, or leaves the file and records why."""
        hunks, visibility = parse_hunks(diff), self.visibility
        after = apply_hunks(tree.text(path), hunks)
        removed = (line for hunk in hunks for line in hunk.old if line.strip() and line not in hunk.new)
        is_seen = after is None or all(visibility.was_shown(path, line) for line in removed)
        if not visibility.may_edit(path) or not is_seen:
            self._leave_unseen(path, [None])
            return tree
        if after is None:
            if self.task.language.is_source(path):  # the reply's other code may depend on it
                raise InvalidReply("bad-diff", path=path)
            self.notes.append(f"Left {path} as it is: the reply's diff does not match it.")
            self.objections.append(render("refusals", reason="bad-diff", path=path))
            return tree
        return self._written(tree, path, after)

    def delete(self, tree: Tree, target: RepairTarget) -> Tree:
        path, visibility = target.path, self.visibility
        outline = self.task.language.outline(tree.text(path))
        found = outline.definitions().get(target.name or "")
        if found:
            unseen = visibility.unseen_statements(path, outline)
            is_seen = not any(each.start < found.end and found.start < each.end for each in unseen)
        else:
            is_seen = visibility.may_edit(path) if target.name else visibility.may_replace(path)
        if not is_seen or not visibility.may_edit(path):
            self._leave_unseen(path, [target.name])
            return tree
        if path not in tree or (target.name and not found):
            raise InvalidReply("unknown", target=target, current=self._current(path))
        self.notes.append(f"Deleted {target}, as the reply asked.")
        return tree.with_text(path, outline.text_without(found)) if found else tree.without([path])

    def skip_deletion(self, tree: Tree, target: RepairTarget) -> Tree:
        """Records that a deletion was not made."""
        self.notes.append(f"Kept {target}, which the reply deleted: other parts of the reply were left out.")
        self.objections.append(render("refusals", reason="not-deleted", target=target))
        return tree

    def _written(self, tree: Tree, path: str, after: str) -> Tree:
        before = tree.text(path)
        if "\0" in after and "\0" not in before:  # the file would no longer count as text
            raise InvalidReply("binary")
        wants_input = any(finding.hint == WAITS_FOR_INPUT_HINT for finding in self.findings)
        if wants_input and _INPUT_CALL.search(before) and not _INPUT_CALL.search(after):
            raise InvalidReply("question", path=path)
        try:
            return tree.with_text(path, after) if after != before or path not in tree else tree
        except UnicodeEncodeError as error:
            raise InvalidReply("encoding", path=path, encoding=error.encoding) from None

    def _leave_unseen(self, path: str, names: Sequence[str | None]) -> None:
        targets = [RepairTarget(path, name) for name in dict.fromkeys(names)]
        what = ", ".join(map(str, targets))
        if not self.visibility.may_edit(path):
            what = path
        elif None in names:
            what = f"parts of {path}"
        self.unseen.extend(targets)
        self.notes.append(f"Left out the reply's change to {what}, which the model was not shown.")
        self.objections.append(render("refusals", reason="unseen", target=what))

    def _names_touched(self, path: str, code: str) -> list[str | None]:
        """The file's definitions that `code` also has, and None for its top level."""
        if not self.task.language.is_source(path):
            return [None]
        old, new = (self.task.language.outline(text).definitions() for text in (self.original.text(path), code))
        return [*(name for name in old if name in new), None]

    def _spliced(self, tree: Tree, path: str, block: ReplyBlock) -> str:
        language, before = self.task.language, tree.text(path)
        code = block.code
        if path not in self.task.contract.frozen_files and path not in language.find_test_files(
            tree.with_text(path, code)
        ):
            code = self._without_copied_tests(code, before)
            code = language.clean_model_code(code, path, before, imported=not self.task.contract.policy.clean_run)
        if not code.strip() and not path.endswith("__init__.py"):
            raise InvalidReply("no-code")
        old, new = language.outline(before), language.outline(code)
        if dots := next((each for each in new.statements if each.is_stub and not each.is_definition), None):
            raise InvalidReply("elision", line=new.text(dots).strip())
        if block.name and block.name.rpartition(".")[2] not in {name.rpartition(".")[2] for name in new.definitions()}:
            raise InvalidReply("unknown", target=RepairTarget(path, block.name), current=self._current(path))
        meant = (
            [block.name]
            if block.name
            else [target.name for target in self.targets if target.path == path and target.name]
        )
        blamed = {finding.line for finding in self.findings if finding.file == path and finding.line}
        # What an earlier block of this reply wrote is no longer the text that was withheld.
        start = self.original.text(path)
        unseen = {each for each in self.visibility.unseen_statements(path, old) if old.text(each).rstrip("\n") in start}
        spliced = merge_code(old, new, blamed, meant, unseen)
        if spliced.withheld:
            self._leave_unseen(path, spliced.withheld)
        self.notes.extend(f"Removed from {path}: {truncate(line, 80)}" for line in spliced.removed)
        # Small models forget imports, and asking for one again would cost an attempt.
        imports = language.find_missing_imports(tree.with_files({path: File(spliced.text.encode())}), path)
        return merge_code(language.outline(spliced.text), language.outline(imports)).text if imports else spliced.text

    def _without_copied_tests(self, code: str, before: str) -> str:
        """Small models go on to copy the test file, helpers and all. What the code itself uses stays."""
        language = self.task.language
        definitions = [each for each in language.outline(code).statements if each.is_definition]
        names = {each.names[0] for each in definitions}
        names -= language.outline(before).definitions().keys()
        texts = map(self.original.text, language.find_test_files(self.original)) if len(names) > 1 else ()
        likely = (language.outline(text) for text in texts if any(name in text for name in names))
        shapes = {each.shape for tests in likely for each in tests.statements if each.is_definition}
        for copy in reversed(definitions):
            if copy.shape in shapes and copy.names[0] in names:
                rest = language.outline(code).text_without(copy)
                code = code if re.search(rf"\b{re.escape(copy.names[0])}\b", rest) else rest
        return code

    def _replaced(self, path: str, before: str, block: ReplyBlock) -> str:
        after = block.code
        if line := find_placeholder(before, block):
            raise InvalidReply("incomplete", path=path, line=line)
        had, has = before.count("\n"), after.count("\n")
        if path in self.task.contract.base:
            if had > 10 and has < had / 2:
                raise InvalidReply("shrunk", path=path, had=had, has=has)
            users = self.task.contract.base.text(path)
            if lost := [each for each in find_lost_content(path, before, after, self.task.goal) if each in users]:
                raise InvalidReply("lost", path=path, line=lost[0])
        if has < had:
            self.notes.append(f"{path} went from {had} lines to {has}.")
        return after

    def _searched(self, path: str, text: str, edit: str) -> str:
        """Search and replace is never asked for, but some models are trained to answer so."""
        if not (changes := parse_replacements(edit)):
            raise InvalidReply("bad-diff", path=path)
        before = text
        for old, new in changes:
            if (times := text.count(old)) != 1:
                raise InvalidReply(
                    "mismatch", path=path, wanted=truncate(old, 400), times=times, current=self._current(path)
                )
            text = text.replace(old, new)
        kept = set(text.split("\n"))
        if not all(self.visibility.was_shown(path, line) for line in before.split("\n") if line and line not in kept):
            self._leave_unseen(path, [None])
            return before
        return text

    def _current(self, path: str) -> str:
        is_hidden = path in self.original and is_hidden_from_models(path, self.original[path].data)
        return "" if is_hidden else truncate(self.original.text(path), 1500)


_SHORT_NAMES = {"py": "python", "python3": "python", "js": "javascript", "mjs": "javascript", "ts": "typescript"}
_PATCH_FILES = (".diff", ".patch")
_BARE_DIFF = re.compile(
    r"^\*\*\* Begin Patch\n.*?^\*\*\* End Patch|\A(?:diff --git |--- \S[^\n]*\n\+\+\+ ).*", re.S | re.M
)


@dataclass(frozen=True)
class AppliedReply:
    tree: Tree
    notes: tuple[str, ...]
    """For the user."""
    objections: tuple[str, ...] = ()
    """Why parts of the reply were left out, in words for the model."""
    unseen: tuple[RepairTarget, ...] = ()
    """What the reply would have changed, had the request shown it."""


def apply_reply(
    reply: ModelReply,
    task: Task,
    tree: Tree,
    targets: Sequence[RepairTarget],
    findings: Sequence[Finding] = (),
    shown: ShownCode | None = None,
) -> AppliedReply:
    """Applies a reply's edits, but for those to what was not `shown`. Code with no file name goes to one of `targets`.

    Raises `Refusal` if the reply cannot be used at all.
    """
    rewriter = FileEditor(task, tree, targets, findings, EditScope(task, tree, shown))
    return _ReplyApplier(task, tree, targets, rewriter).apply(reply)


@dataclass(frozen=True)
class _ReplyApplier:
    task: Task
    tree: Tree
    targets: Sequence[RepairTarget]
    rewriter: FileEditor

    def apply(self, reply: ModelReply) -> AppliedReply:
        found = parse_blocks(reply.text, self.targets[0].path) or self._bare_code(reply)
        diffs = [block for block in found if self._is_diff(block)]
        blocks = [part for block in found if block not in diffs for part in self._split(block)]
        edits = list(self._assign_paths(blocks, reply))
        deletions = [RepairTarget(self._resolve(path), name) for path, name in parse_deletions(reply.text)]
        patches = list(self._patches(diffs, [path for path, _ in edits], deletions))
        unfinished = [block for block in (*blocks, *diffs) if not block.closed]
        if any(block.path for block in unfinished) or (not edits and not patches and (unfinished or reply.cut_off)):
            raise InvalidReply("cut-off", tokens=reply.reply_tokens)
        rewriter, tree = self.rewriter, self.tree
        if not edits and not patches and not deletions:
            raise InvalidReply("no-code")
        for path, block in edits:
            tree = rewriter.apply_block(tree, path, block)
        for path, hunks in patches:
            tree = rewriter.apply_diff(tree, path, hunks)
        # A deletion may be half of a move, whose other half was left out.
        is_incomplete = bool(rewriter.objections)
        for target in deletions:
            tree = rewriter.skip_deletion(tree, target) if is_incomplete else rewriter.delete(tree, target)
        uninvited = [path for path in self.task.language.find_test_files(tree) if path not in self.tree]
        notes = [*rewriter.notes, *(f"Left out {path}: new tests were not asked for." for path in uninvited)]
        return AppliedReply(tree.without(uninvited), tuple(notes), tuple(rewriter.objections), tuple(rewriter.unseen))

    def _bare_code(self, reply: ModelReply) -> list[ReplyBlock]:
        text = strip_reasoning(reply.text).strip("\n") + "\n"
        if diff := _BARE_DIFF.search(text):
            return [ReplyBlock(diff[0], "diff", closed=not reply.cut_off)]
        statements = self.task.language.outline(text).statements
        is_code = any(each.is_definition for each in statements) and not any(each.broken for each in statements)
        return [ReplyBlock(text, closed=not reply.cut_off)] if is_code else []

    def _is_diff(self, block: ReplyBlock) -> bool:
        is_program = block.language and self._is_in_language(block)  # further down, it may hold a diff as data
        text = "".join(block.code.splitlines(keepends=True)[:5]) if is_program else block.code
        path = block.path or self.targets[0].path
        is_marked_up = is_marked_up_copy(block.code, self.tree.text(path))
        return not path.endswith(_PATCH_FILES) and (is_marked_up or is_diff(text, block.language))

    def _patches(
        self, diffs: list[ReplyBlock], written: list[str], deletions: list[RepairTarget]
    ) -> Iterator[tuple[str, str]]:
        """Yields each file's hunks, and adds to `deletions`. A diff beside the file's new code only explains it."""
        for block in (block for block in diffs if block.closed):
            parts = split_diff(block.code)
            for part in parts:
                named = (block.path if len(parts) == 1 else None) or part.path
                path = self._resolve(named) if named else self._infer_path(block)
                if path in written or (written and not named):
                    continue
                if part.deletes:
                    deletions.append(RepairTarget(path))
                else:
                    yield path, part.hunks

    def _split(self, block: ReplyBlock) -> Iterator[ReplyBlock]:
        """One block may hold several files, each under a comment with its name."""
        known = {*self.tree, *self.task.contract.policy.planned_files}
        part, lines = block, list[str]()
        is_code = self._is_in_language(block) and not is_document(block.path or self.targets[0].path)
        for line in block.code.splitlines(keepends=True) if is_code else ():
            if not line[0].isspace() and (path := parse_path_comment(line)) in known and path != part.path:
                if "".join(lines).strip():
                    yield replace(part, code="".join(lines).strip("\n") + "\n", closed=True)
                part, lines = replace(block, path=path, name=None), []
            else:
                lines.append(line)
        yield block if part is block else replace(part, code="".join(lines).strip("\n") + "\n")

    def _assign_paths(self, blocks: list[ReplyBlock], reply: ModelReply) -> Iterator[tuple[str, ReplyBlock]]:
        closed = [block for block in blocks if block.closed]
        labelled = []
        for path, block in ((self._resolve(block.path), block) for block in closed if block.path):
            if self._is_illustration(path, block):
                self.rewriter.notes.append(f"Left out a block under {path}: it holds commands, output or an example.")
            else:
                labelled.append((path, block))
        yield from labelled
        # Most other blocks show how to call the code, or what it prints.
        rest = [
            block for block in closed if not block.path and block.code.strip() and self._could_be_meant(block, reply)
        ]
        defining = [block for block in rest if self._defines(block) or is_search_and_replace(block.code)]
        for block in defining or rest[:1]:
            path = self._infer_path(block)
            if all(path != taken for taken, _ in labelled) and (defining or not labelled):
                yield path, block

    def _is_illustration(self, path: str, block: ReplyBlock) -> bool:
        is_source = self.task.language.is_source(path)
        return not is_search_and_replace(block.code) and is_example_block(path, block, is_source=is_source)

    def _could_be_meant(self, block: ReplyBlock, reply: ModelReply) -> bool:
        path = self.targets[0].path
        if is_search_and_replace(block.code):
            return True
        if self._is_illustration(path, block):
            return False
        if self.task.language.is_source(path):
            return self._is_in_language(block)
        if is_document(path) and not block.language:
            # Under a title, it is a block inside a document that came with no fence of its own.
            return not re.search(r"^# ", extract_prose(reply.text), re.M)
        return not (block.language and self._is_in_language(block) and self._defines(block))

    def _is_in_language(self, block: ReplyBlock) -> bool:
        language = _SHORT_NAMES.get(block.language, block.language)
        return language in ("", *self.task.language.fence_tags)

    def _defines(self, block: ReplyBlock) -> set[str]:
        names = self.task.language.outline(block.code).definitions()
        return {
            name for name, found in names.items() if found.role != "test" and not re.match(r"test_|Test[A-Z_]", name)
        }

    def _infer_path(self, block: ReplyBlock) -> str:
        paths = list(dict.fromkeys(target.path for target in self.targets))
        mentioned = [
            path
            for path in find_file_names(block.preceding_line)
            if path in (*paths, *self.task.contract.policy.planned_files)
        ]
        if len(mentioned) == 1:
            return mentioned[0]
        names = {name.rpartition(".")[2] for name in self._defines(block)}

        def overlap(path: str) -> int:
            defined = self.task.language.outline(self.tree.text(path)).definitions()
            return len(names & {name.rpartition(".")[2] for name in defined})

        return max(paths, key=overlap)

    def _resolve(self, path: str) -> str:
        planned = [*(target.path for target in self.targets), *self.task.contract.policy.planned_files]
        return resolve_path(path, self.task, self.tree, dict.fromkeys(planned))
