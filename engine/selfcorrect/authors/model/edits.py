"""Turns a reply into a new tree."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from selfcorrect.authors.base import Task
from selfcorrect.authors.model.contents import is_illustration
from selfcorrect.authors.model.patches import is_diff, is_marked_up_copy, is_search_and_replace, split_diff
from selfcorrect.authors.model.paths import resolve_path
from selfcorrect.authors.model.refusal import Refusal
from selfcorrect.authors.model.replies import (
    Block,
    comment_label,
    is_document,
    parse_blocks,
    parse_deletions,
    prose,
    without_reasoning,
)
from selfcorrect.authors.model.rewriting import Rewriter
from selfcorrect.authors.model.visibility import Shown, Visibility
from selfcorrect.core.proposal import Target
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.llm import Reply
from selfcorrect.validator.parsers.prompt import named_files

_SHORT_NAMES = {"py": "python", "python3": "python", "js": "javascript", "mjs": "javascript", "ts": "typescript"}
_PATCH_FILES = (".diff", ".patch")
_BARE_DIFF = re.compile(
    r"^\*\*\* Begin Patch\n.*?^\*\*\* End Patch|\A(?:diff --git |--- \S[^\n]*\n\+\+\+ ).*", re.S | re.M
)


@dataclass(frozen=True)
class Edited:
    tree: Tree
    notes: tuple[str, ...]
    """For the user."""
    objections: tuple[str, ...] = ()
    """Why parts of the reply were left out, in words for the model."""
    unseen: tuple[Target, ...] = ()
    """What the reply would have changed, had the request shown it."""


def apply_reply(
    reply: Reply,
    task: Task,
    tree: Tree,
    targets: Sequence[Target],
    findings: Sequence[Finding] = (),
    shown: Shown | None = None,
) -> Edited:
    """Applies a reply's edits, but for those to what was not `shown`. Code with no file name goes to one of `targets`.

    Raises `Refusal` if the reply cannot be used at all.
    """
    rewriter = Rewriter(task, tree, targets, findings, Visibility(task, tree, shown))
    return _Edits(task, tree, targets, rewriter).apply(reply)


@dataclass(frozen=True)
class _Edits:
    task: Task
    tree: Tree
    targets: Sequence[Target]
    rewriter: Rewriter

    def apply(self, reply: Reply) -> Edited:
        found = parse_blocks(reply.text, self.targets[0].path) or self._bare_code(reply)
        diffs = [block for block in found if self._is_diff(block)]
        blocks = [part for block in found if block not in diffs for part in self._split(block)]
        edits = list(self._addressed(blocks, reply))
        deletions = [Target(self._resolve(path), name) for path, name in parse_deletions(reply.text)]
        patches = list(self._patches(diffs, [path for path, _ in edits], deletions))
        unfinished = [block for block in (*blocks, *diffs) if not block.closed]
        if any(block.path for block in unfinished) or (not edits and not patches and (unfinished or reply.cut_off)):
            raise Refusal("cut-off", tokens=reply.reply_tokens)
        rewriter, tree = self.rewriter, self.tree
        if not edits and not patches and not deletions:
            raise Refusal("no-code")
        for path, block in edits:
            tree = rewriter.rewrite(tree, path, block)
        for path, hunks in patches:
            tree = rewriter.patch(tree, path, hunks)
        # A deletion may be half of a move, whose other half was left out.
        is_incomplete = bool(rewriter.objections)
        for target in deletions:
            tree = rewriter.postpone(tree, target) if is_incomplete else rewriter.delete(tree, target)
        uninvited = [path for path in self.task.toolchain.test_files(tree) if path not in self.tree]
        notes = [*rewriter.notes, *(f"Left out {path}: new tests were not asked for." for path in uninvited)]
        return Edited(tree.without(uninvited), tuple(notes), tuple(rewriter.objections), tuple(rewriter.unseen))

    def _bare_code(self, reply: Reply) -> list[Block]:
        text = without_reasoning(reply.text).strip("\n") + "\n"
        if diff := _BARE_DIFF.search(text):
            return [Block(diff[0], "diff", closed=not reply.cut_off)]
        statements = self.task.toolchain.outline(text).statements
        is_code = any(each.is_definition for each in statements) and not any(each.broken for each in statements)
        return [Block(text, closed=not reply.cut_off)] if is_code else []

    def _is_diff(self, block: Block) -> bool:
        is_program = block.language and self._is_in_language(block)  # further down, it may hold a diff as data
        text = "".join(block.code.splitlines(keepends=True)[:5]) if is_program else block.code
        path = block.path or self.targets[0].path
        is_marked_up = is_marked_up_copy(block.code, self.tree.text(path))
        return not path.endswith(_PATCH_FILES) and (is_marked_up or is_diff(text, block.language))

    def _patches(self, diffs: list[Block], written: list[str], deletions: list[Target]) -> Iterator[tuple[str, str]]:
        """Yields each file's hunks, and adds to `deletions`. A diff beside the file's new code only explains it."""
        for block in (block for block in diffs if block.closed):
            parts = split_diff(block.code)
            for part in parts:
                named = (block.path if len(parts) == 1 else None) or part.path
                path = self._resolve(named) if named else self._home_of(block)
                if path in written or (written and not named):
                    continue
                if part.deletes:
                    deletions.append(Target(path))
                else:
                    yield path, part.hunks

    def _split(self, block: Block) -> Iterator[Block]:
        """One block may hold several files, each under a comment with its name."""
        known = {*self.tree, *self.task.contract.policy.planned}
        part, lines = block, list[str]()
        is_code = self._is_in_language(block) and not is_document(block.path or self.targets[0].path)
        for line in block.code.splitlines(keepends=True) if is_code else ():
            if not line[0].isspace() and (path := comment_label(line)) in known and path != part.path:
                if "".join(lines).strip():
                    yield replace(part, code="".join(lines).strip("\n") + "\n", closed=True)
                part, lines = replace(block, path=path, name=None), []
            else:
                lines.append(line)
        yield block if part is block else replace(part, code="".join(lines).strip("\n") + "\n")

    def _addressed(self, blocks: list[Block], reply: Reply) -> Iterator[tuple[str, Block]]:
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
            path = self._home_of(block)
            if all(path != taken for taken, _ in labelled) and (defining or not labelled):
                yield path, block

    def _is_illustration(self, path: str, block: Block) -> bool:
        is_source = self.task.toolchain.is_source(path)
        return not is_search_and_replace(block.code) and is_illustration(path, block, is_source=is_source)

    def _could_be_meant(self, block: Block, reply: Reply) -> bool:
        path = self.targets[0].path
        if is_search_and_replace(block.code):
            return True
        if self._is_illustration(path, block):
            return False
        if self.task.toolchain.is_source(path):
            return self._is_in_language(block)
        if is_document(path) and not block.language:
            # Under a title, it is a block inside a document that came with no fence of its own.
            return not re.search(r"^# ", prose(reply.text), re.M)
        return not (block.language and self._is_in_language(block) and self._defines(block))

    def _is_in_language(self, block: Block) -> bool:
        language = _SHORT_NAMES.get(block.language, block.language)
        return language in ("", *self.task.toolchain.fences)

    def _defines(self, block: Block) -> set[str]:
        names = self.task.toolchain.outline(block.code).definitions()
        return {
            name for name, found in names.items() if found.role != "test" and not re.match(r"test_|Test[A-Z_]", name)
        }

    def _home_of(self, block: Block) -> str:
        paths = list(dict.fromkeys(target.path for target in self.targets))
        mentioned = [path for path in named_files(block.lead) if path in (*paths, *self.task.contract.policy.planned)]
        if len(mentioned) == 1:
            return mentioned[0]
        names = {name.rpartition(".")[2] for name in self._defines(block)}

        def overlap(path: str) -> int:
            defined = self.task.toolchain.outline(self.tree.text(path)).definitions()
            return len(names & {name.rpartition(".")[2] for name in defined})

        return max(paths, key=overlap)

    def _resolve(self, path: str) -> str:
        planned = [*(target.path for target in self.targets), *self.task.contract.policy.planned]
        return resolve_path(path, self.task, self.tree, dict.fromkeys(planned))
