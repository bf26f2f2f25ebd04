"""From a reply to a new tree: all of its edits, or none."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from selfcorrect.authors.base import Task
from selfcorrect.authors.model.paths import resolve_path
from selfcorrect.authors.model.refusal import Refusal
from selfcorrect.authors.model.replies import Block, comment_label, parse_blocks, parse_deletions, without_reasoning
from selfcorrect.authors.model.rewriting import Rewriter
from selfcorrect.core.proposal import Target
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.llm import Reply
from selfcorrect.validator.parsers.prompt import named_files

_SHORT_NAMES = {"py": "python", "python3": "python", "js": "javascript", "mjs": "javascript", "ts": "typescript"}


@dataclass(frozen=True)
class Edited:
    tree: Tree
    notes: tuple[str, ...]


def apply_reply(
    reply: Reply, task: Task, tree: Tree, targets: Sequence[Target], findings: Sequence[Finding] = ()
) -> Edited:
    """Code with no file name goes to one of `targets`. Raises `Refusal`."""
    return _Edits(task, tree, targets, Rewriter(task, tree, targets, findings)).apply(reply)


@dataclass(frozen=True)
class _Edits:
    task: Task
    tree: Tree
    targets: Sequence[Target]
    rewriter: Rewriter

    def apply(self, reply: Reply) -> Edited:
        blocks = [part for block in parse_blocks(reply.text) or self._bare_code(reply) for part in self._split(block)]
        edits = list(self._addressed(blocks))
        deletions = [Target(self._resolve(path), name) for path, name in parse_deletions(reply.text)]
        unfinished = [block for block in blocks if not block.closed]
        if any(block.path for block in unfinished) or (not edits and (unfinished or reply.cut_off)):
            raise Refusal("cut-off", tokens=reply.reply_tokens)
        if not edits and not deletions:
            raise Refusal("no-code")
        tree = self.tree
        for path, block in edits:
            tree = self.rewriter.rewrite(tree, path, block)
        for target in deletions:
            tree = self.rewriter.delete(tree, target)
        uninvited = [path for path in self.task.toolchain.test_files(tree) if path not in self.tree]
        notes = [*self.rewriter.notes, *(f"Left out {path}: new tests were not asked for." for path in uninvited)]
        return Edited(tree.without(uninvited), tuple(notes))

    def _bare_code(self, reply: Reply) -> list[Block]:
        text = without_reasoning(reply.text).strip("\n") + "\n"
        statements = self.task.toolchain.outline(text).statements
        is_code = any(each.is_definition for each in statements) and not any(each.broken for each in statements)
        return [Block(text, closed=not reply.cut_off)] if is_code else []

    def _split(self, block: Block) -> Iterator[Block]:
        """One block may hold several files, each under a comment with its name."""
        known = {*self.tree, *self.task.contract.policy.planned}
        part, lines = block, list[str]()
        for line in block.code.splitlines(keepends=True) if self._is_in_language(block) else ():
            if not line[0].isspace() and (path := comment_label(line)) in known and path != part.path:
                if "".join(lines).strip():
                    yield replace(part, code="".join(lines).strip("\n") + "\n", closed=True)
                part, lines = replace(block, path=path, name=None), []
            else:
                lines.append(line)
        yield block if part is block else replace(part, code="".join(lines).strip("\n") + "\n")

    def _addressed(self, blocks: list[Block]) -> Iterator[tuple[str, Block]]:
        closed = [block for block in blocks if block.closed]
        labelled = [(self._resolve(block.path), block) for block in closed if block.path]
        yield from labelled
        # Most other blocks show how to call the code, or what it prints.
        rest = [block for block in closed if not block.path and block.code.strip() and self._could_be_meant(block)]
        defining = [block for block in rest if self._defines(block) or "<<<<<<< SEARCH" in block.code]
        for block in defining or rest[:1]:
            path = self._home_of(block)
            if all(path != taken for taken, _ in labelled) and (defining or not labelled):
                yield path, block

    def _could_be_meant(self, block: Block) -> bool:
        if not self.task.toolchain.is_source(self.targets[0].path):
            return True
        return self._is_in_language(block) and not block.code.lstrip().startswith((">>>", "$ "))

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
