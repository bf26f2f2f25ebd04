"""One block of a reply, applied to one file without losing anything in it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from selfcorrect.authors.base import Task
from selfcorrect.authors.model.refusal import Refusal
from selfcorrect.authors.model.replies import Block
from selfcorrect.authors.model.splice import splice
from selfcorrect.core.proposal import Target
from selfcorrect.core.text import clip
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.project.secrets import is_hidden_from_models
from selfcorrect.validator.parsers.tracebacks import WANTS_INPUT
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
_SEARCH = re.compile(r"^<{5,} SEARCH\n(.*?)^={5,}\n(.*?)^>{5,} REPLACE$", re.S | re.M)
_ASKS = re.compile(r"\binput\(")


@dataclass(frozen=True)
class Rewriter:
    task: Task
    start: Tree
    """As it was before the reply, and as it stays if the reply is refused."""
    targets: Sequence[Target]
    findings: Sequence[Finding]
    notes: list[str] = field(default_factory=list)

    def rewrite(self, tree: Tree, path: str, block: Block) -> Tree:
        before = tree.text(path)
        if "\0" in block.code:  # the file would no longer count as text
            raise Refusal("binary")
        if elision := next(
            (match[0].strip() for match in _ELISION.finditer(block.code) if match[0].strip() not in before), None
        ):
            raise Refusal("elision", line=elision)
        if changes := _SEARCH.findall(block.code):
            after = self._searched(path, before, changes)
        elif self.task.toolchain.is_source(path) and self.task.toolchain.has_outline:
            after = self._spliced(tree, path, block)
        else:
            after = self._replaced(path, before, block.code)
        wants_input = any(finding.hint == WANTS_INPUT for finding in self.findings)
        if wants_input and _ASKS.search(before) and not _ASKS.search(after):
            raise Refusal("question", path=path)
        try:
            return tree.with_text(path, after) if after != before or path not in tree else tree
        except UnicodeEncodeError as error:
            raise Refusal("encoding", path=path, encoding=error.encoding) from None

    def delete(self, tree: Tree, target: Target) -> Tree:
        outline = self.task.toolchain.outline(tree.text(target.path))
        found = outline.definitions().get(target.name or "")
        if target.path not in tree or (target.name and not found):
            raise Refusal("unknown", target=target, current=self._current(target.path))
        self.notes.append(f"Deleted {target}, as the reply asked.")
        return tree.with_text(target.path, outline.without(found)) if found else tree.without([target.path])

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
        spliced = splice(old, new, blamed, meant)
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

    def _replaced(self, path: str, before: str, after: str) -> str:
        had, has = before.count("\n"), after.count("\n")
        if had > 10 and has < had / 2 and path in self.task.contract.base:
            raise Refusal("shrunk", path=path, had=had, has=has)
        if has < had:
            self.notes.append(f"{path} went from {had} lines to {has}.")
        return after

    def _searched(self, path: str, text: str, changes: list[tuple[str, str]]) -> str:
        """Search and replace is never asked for, but some models are trained to answer so."""
        for old, new in changes:
            if (times := text.count(old)) != 1:
                raise Refusal("mismatch", path=path, wanted=clip(old, 400), times=times, current=self._current(path))
            text = text.replace(old, new)
        return text

    def _current(self, path: str) -> str:
        is_hidden = path in self.start and is_hidden_from_models(path, self.start[path].data)
        return "" if is_hidden else clip(self.start.text(path), 1500)
