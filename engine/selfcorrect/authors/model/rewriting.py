"""One block of a reply, applied to one file without losing anything in it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from selfcorrect.authors.base import Task
from selfcorrect.authors.model.contents import lost_content, placeholder_in
from selfcorrect.authors.model.patches import apply_hunks, is_search_and_replace, parse_hunks, parse_replacements
from selfcorrect.authors.model.refusal import Refusal
from selfcorrect.authors.model.replies import Block
from selfcorrect.authors.model.splice import splice
from selfcorrect.authors.model.visibility import Visibility
from selfcorrect.core.proposal import Target
from selfcorrect.core.text import clip
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.project.secrets import is_hidden_from_models
from selfcorrect.validator.parsers.tracebacks import WANTS_INPUT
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
_ASKS = re.compile(r"\binput\(")


@dataclass(frozen=True)
class Rewriter:
    task: Task
    start: Tree
    """As it was before the reply, and as it stays if the reply is refused."""
    targets: Sequence[Target]
    findings: Sequence[Finding]
    visibility: Visibility
    notes: list[str] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)
    unseen: list[Target] = field(default_factory=list)

    def rewrite(self, tree: Tree, path: str, block: Block) -> Tree:
        before, toolchain, visibility = tree.text(path), self.task.toolchain, self.visibility
        has_outline = toolchain.is_source(path) and toolchain.has_outline
        is_edit = is_search_and_replace(block.code) and not path.endswith((".diff", ".patch"))
        is_allowed = visibility.may_edit(path) if has_outline or is_edit else visibility.may_replace(path)
        if not is_allowed and (is_edit or not visibility.only_adds_dependencies(path, block.code)):
            if block.code.strip() != before.strip():
                self._leave_unseen(path, self._names_touched(path, block.code))
            return tree
        if elision := next(
            (match[0].strip() for match in _ELISION.finditer(block.code) if match[0].strip() not in before), None
        ):
            raise Refusal("elision" if has_outline else "incomplete", path=path, line=elision)
        if is_edit:
            after = self._searched(path, before, block.code)
        elif has_outline:
            after = self._spliced(tree, path, block)
        else:
            after = self._replaced(path, before, block)
        return self._written(tree, path, after)

    def patch(self, tree: Tree, path: str, diff: str) -> Tree:
        """Applies a diff's hunks to one file, or leaves the file and records why."""
        hunks, visibility = parse_hunks(diff), self.visibility
        after = apply_hunks(tree.text(path), hunks)
        removed = (line for hunk in hunks for line in hunk.old if line.strip() and line not in hunk.new)
        is_seen = after is None or all(visibility.has_seen(path, line) for line in removed)
        if not visibility.may_edit(path) or not is_seen:
            self._leave_unseen(path, [None])
            return tree
        if after is None:
            if self.task.toolchain.is_source(path):  # the reply's other code may depend on it
                raise Refusal("bad-diff", path=path)
            self.notes.append(f"Left {path} as it is: the reply's diff does not match it.")
            self.objections.append(render("refusals", reason="bad-diff", path=path))
            return tree
        return self._written(tree, path, after)

    def delete(self, tree: Tree, target: Target) -> Tree:
        path, visibility = target.path, self.visibility
        outline = self.task.toolchain.outline(tree.text(path))
        found = outline.definitions().get(target.name or "")
        if found:
            unseen = visibility.unseen(path, outline)
            is_seen = not any(each.start < found.end and found.start < each.end for each in unseen)
        else:
            is_seen = visibility.may_edit(path) if target.name else visibility.may_replace(path)
        if not is_seen or not visibility.may_edit(path):
            self._leave_unseen(path, [target.name])
            return tree
        if path not in tree or (target.name and not found):
            raise Refusal("unknown", target=target, current=self._current(path))
        self.notes.append(f"Deleted {target}, as the reply asked.")
        return tree.with_text(path, outline.without(found)) if found else tree.without([path])

    def postpone(self, tree: Tree, target: Target) -> Tree:
        """Records that a deletion was not made."""
        self.notes.append(f"Kept {target}, which the reply deleted: other parts of the reply were left out.")
        self.objections.append(render("refusals", reason="not-deleted", target=target))
        return tree

    def _written(self, tree: Tree, path: str, after: str) -> Tree:
        before = tree.text(path)
        if "\0" in after and "\0" not in before:  # the file would no longer count as text
            raise Refusal("binary")
        wants_input = any(finding.hint == WANTS_INPUT for finding in self.findings)
        if wants_input and _ASKS.search(before) and not _ASKS.search(after):
            raise Refusal("question", path=path)
        try:
            return tree.with_text(path, after) if after != before or path not in tree else tree
        except UnicodeEncodeError as error:
            raise Refusal("encoding", path=path, encoding=error.encoding) from None

    def _leave_unseen(self, path: str, names: Sequence[str | None]) -> None:
        targets = [Target(path, name) for name in dict.fromkeys(names)]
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
        if not self.task.toolchain.is_source(path):
            return [None]
        old, new = (self.task.toolchain.outline(text).definitions() for text in (self.start.text(path), code))
        return [*(name for name in old if name in new), None]

    def _spliced(self, tree: Tree, path: str, block: Block) -> str:
        toolchain, before = self.task.toolchain, tree.text(path)
        code = block.code
        if path not in self.task.contract.frozen and path not in toolchain.test_files(tree.with_text(path, code)):
            code = self._without_copied_tests(code, before)
            code = toolchain.tidy(code, path, before, imported=not self.task.contract.policy.clean_run)
        if not code.strip() and not path.endswith("__init__.py"):
            raise Refusal("no-code")
        old, new = toolchain.outline(before), toolchain.outline(code)
        if dots := next((each for each in new.statements if each.hollow and not each.is_definition), None):
            raise Refusal("elision", line=new.text(dots).strip())
        if block.name and block.name.rpartition(".")[2] not in {name.rpartition(".")[2] for name in new.definitions()}:
            raise Refusal("unknown", target=Target(path, block.name), current=self._current(path))
        meant = (
            [block.name]
            if block.name
            else [target.name for target in self.targets if target.path == path and target.name]
        )
        blamed = {finding.line for finding in self.findings if finding.file == path and finding.line}
        # What an earlier block of this reply wrote is no longer the text that was withheld.
        start = self.start.text(path)
        unseen = {each for each in self.visibility.unseen(path, old) if old.text(each).rstrip("\n") in start}
        spliced = splice(old, new, blamed, meant, unseen)
        if spliced.withheld:
            self._leave_unseen(path, spliced.withheld)
        self.notes.extend(f"Removed from {path}: {clip(line, 80)}" for line in spliced.removed)
        # Small models forget imports, and asking for one again would cost an attempt.
        imports = toolchain.forgotten_imports(tree.with_files({path: File(spliced.text.encode())}), path)
        return splice(toolchain.outline(spliced.text), toolchain.outline(imports)).text if imports else spliced.text

    def _without_copied_tests(self, code: str, before: str) -> str:
        """Small models go on to copy the test file, helpers and all. What the code itself uses stays."""
        toolchain = self.task.toolchain
        definitions = [each for each in toolchain.outline(code).statements if each.is_definition]
        names = {each.names[0] for each in definitions}
        names -= toolchain.outline(before).definitions().keys()
        texts = map(self.start.text, toolchain.test_files(self.start)) if len(names) > 1 else ()
        likely = (toolchain.outline(text) for text in texts if any(name in text for name in names))
        shapes = {each.shape for tests in likely for each in tests.statements if each.is_definition}
        for copy in reversed(definitions):
            if copy.shape in shapes and copy.names[0] in names:
                rest = toolchain.outline(code).without(copy)
                code = code if re.search(rf"\b{re.escape(copy.names[0])}\b", rest) else rest
        return code

    def _replaced(self, path: str, before: str, block: Block) -> str:
        after = block.code
        if line := placeholder_in(before, block):
            raise Refusal("incomplete", path=path, line=line)
        had, has = before.count("\n"), after.count("\n")
        if path in self.task.contract.base:
            if had > 10 and has < had / 2:
                raise Refusal("shrunk", path=path, had=had, has=has)
            users = self.task.contract.base.text(path)
            if lost := [each for each in lost_content(path, before, after, self.task.goal) if each in users]:
                raise Refusal("lost", path=path, line=lost[0])
        if has < had:
            self.notes.append(f"{path} went from {had} lines to {has}.")
        return after

    def _searched(self, path: str, text: str, edit: str) -> str:
        """Search and replace is never asked for, but some models are trained to answer so."""
        if not (changes := parse_replacements(edit)):
            raise Refusal("bad-diff", path=path)
        before = text
        for old, new in changes:
            if (times := text.count(old)) != 1:
                raise Refusal("mismatch", path=path, wanted=clip(old, 400), times=times, current=self._current(path))
            text = text.replace(old, new)
        kept = set(text.split("\n"))
        if not all(self.visibility.has_seen(path, line) for line in before.split("\n") if line and line not in kept):
            self._leave_unseen(path, [None])
            return before
        return text

    def _current(self, path: str) -> str:
        is_hidden = path in self.start and is_hidden_from_models(path, self.start[path].data)
        return "" if is_hidden else clip(self.start.text(path), 1500)
