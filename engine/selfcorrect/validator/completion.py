"""Whether a tree whose checks are green has also done what the request asks for."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding, Verdict
from selfcorrect.validator.checks.acceptance import is_acceptance
from selfcorrect.validator.checks.scripts import WITH_ARGUMENTS
from selfcorrect.validator.contract import Contract
from selfcorrect.validator.parsers.prompt import parse_examples
from selfcorrect.validator.parsers.request import ParsedRequest, parse_request, with_criteria
from selfcorrect.validator.relevance import checks_text, defined_names, mentions, shared_words
from selfcorrect.validator.toolchains.unfinished import unfinished

NO_CHECK = "no check fails without the requested work, so none can show it done: add a test or a >>> example"
_DECLARATIONS = ("function", "class", "import", "docstring")


def unmet_request(tree: Tree, verdict: Verdict, contract: Contract) -> tuple[Finding, ...]:
    """Return why a passing verdict does not show the request done, as `no-tests` findings.

    A finding that names a file is for the author to put right. One that names none needs a better check.
    """
    audit = _Audit(tree, verdict, contract)
    faults = [*audit.hidden_errors()]
    if contract.policy.has_request:
        faults += [*audit.files(), *audit.names()]
    if contract.policy.new_work:
        faults += [*audit.stubs(), *audit.untouched_code(), *audit.untouched_topics()]
    findings = [Finding("no-tests", message, file=path) for path, message in faults]
    if not findings and contract.policy.new_work and (reason := audit.weak_evidence()):
        findings.append(Finding("no-tests", reason))
    return tuple(findings)


def files_called(name: str, tree: Tree) -> list[str]:
    """Return the files that a request may mean by `name`, which can lack its folder, or its suffix as README does."""
    suffix = "" if "." in name else r"(?:\.(?:md|rst|txt))?"
    pattern = re.compile(rf"(?:^|/){re.escape(name)}{suffix}$", re.I)
    return [name] if name in tree else [path for path in tree if pattern.search(path)]


@dataclass(frozen=True)
class _Audit:
    """Each rule yields the file at fault and a sentence."""

    tree: Tree
    verdict: Verdict
    contract: Contract

    def hidden_errors(self) -> Iterator[tuple[str, str]]:
        """Where a clean exit is all that is checked, a handler that hides the crash would pass."""
        if not self._rests_on_exit_codes:
            return
        has_crashed = any(found.kind == "runtime" for found in self.contract.baseline.findings)
        for path in self._changed_code:
            found = unfinished(path, self._base.text(path), self.tree.text(path))
            silent = [line for line in found.swallowed if has_crashed and _is_silent(self.tree.text(path), line)]
            for line in (*found.broad, *silent)[:1]:
                yield (
                    path,
                    f"the handler at {path}:{line} hides errors, so a clean run shows nothing: "
                    "correct the cause of the error, or add a test of the output",
                )

    def files(self) -> Iterator[tuple[str, str]]:
        earlier = self._earlier_request
        planned = Tree.of_empty(self.contract.policy.planned)
        for name in self._wanted.files:
            paths = files_called(name, self.tree)
            is_open = bool(paths) and self.contract.frozen.keys().isdisjoint(paths)
            must_change = is_open and name in self._wanted.edited_files and name not in earlier.edited_files
            if not paths and not files_called(name, self._base) and not self._is_private(name):
                yield (
                    next(iter(files_called(name, planned)), name),
                    f"the request asks for {name}, which was not written",
                )
            elif must_change and self._is_first_time and self._changed.isdisjoint(paths):
                yield paths[0], f"the request asks for a change to {name}, which is as it was"
        for name in self._wanted.deleted_files:
            if name in self.tree:
                yield name, f"the request asks to delete {name}, which is still there"

    def names(self) -> Iterator[tuple[str, str]]:
        """A name that the base had may have been renamed or removed on request."""
        for name in self._wanted.names:
            if not (name in self._homes or mentions(self._base_code, name) or self._is_brought_in(name)):
                yield self._main_file, f"the request asks for `{name}`, which the code does not define"

    def stubs(self) -> Iterator[tuple[str, str]]:
        for name, paths in self._homes.items():
            if all(name in _last_parts(unfinished(path, "", self.tree.text(path)).stubs) for path in paths):
                yield paths[0], f"`{name}` in {paths[0]} is a stub: give it a body that does what is asked"
        for path in self._changed_code if self._rests_on_exit_codes else ():
            for name in unfinished(path, self._base.text(path), self.tree.text(path)).stubs:
                if name.rpartition(".")[2] not in self._homes:
                    yield path, f"`{name}` in {path} is a stub: give it a body that does what is asked"

    def untouched_code(self) -> Iterator[tuple[str, str]]:
        """A model's own tests can pass on new code that stands beside the fault."""
        request, policy = self._request, self.contract.policy
        if not self._is_first_time or self.verdict.evidence not in ("model-tests", "ran-only"):
            return
        is_correction = (
            request.is_correction if policy.prompt_file else request.is_correction or not request.is_new_work
        )
        if request.is_respelling and (homes := self._misspelled()):
            quote, path = homes
            yield path, f"{path} still has {quote!r}, which the request asks to correct"
        elif is_correction and not request.is_new_work and self._base_code and self._only_adds_unused_code():
            known = defined_names(self._base, policy.toolchain, request.mentioned_names)
            yield (
                next((paths[0] for paths in known.values()), self._main_file),
                "the request is about existing code, but the change only adds new code beside it",
            )

    def untouched_topics(self) -> Iterator[tuple[str, str]]:
        """A request may be about several functions, and its examples or the model's tests about only one."""
        contract, toolchain = self.contract, self.contract.policy.toolchain
        if not self._is_first_time or not self._changed or self.verdict.evidence == "user-tests":
            return
        examples = (example.source for example in parse_examples(contract.policy.goal))
        checked = "\n".join((checks_text(contract, contract.witnesses), *examples))
        topics = [name for name in self._request.topics if name not in self._earlier_request.topics]
        for name, paths in defined_names(self._base, toolchain, topics).items():
            before, after = (self._definitions(tree, paths, name) for tree in (self._base, self.tree))
            if before and before == after and not mentions(checked, name):
                yield paths[0], f"the request is about `{name}`, which is as it was: change it, or add a test of it"

    def weak_evidence(self) -> str | None:
        """Return why the checks themselves say too little about the request."""
        contract, evidence = self.contract, self.verdict.evidence
        if evidence == "model-tests":
            text = checks_text(contract, contract.witnesses)
            shared, total = shared_words(contract.policy.goal, text)
            names = self._request.names
            is_about_others = bool(contract.policy.unrelated) and total > 0 and not shared
            if not any(mentions(text, name) for name in names) if names else is_about_others:
                return "the model's tests do not exercise what the request asks for: add a test or a >>> example"
        if evidence != "ran-only":
            return None
        new = contract.witnesses or self.verdict.green - contract.baseline.green - contract.policy.unrelated
        if not new:
            return NO_CHECK
        if all(test.endswith("::import") for test in new):
            return "the new code was only imported, and nothing ran it: add a test or a >>> example"
        scripts = (test.removesuffix("::run") for test in new if test.endswith("::run"))
        if not contract.witnesses and not any(map(self._does_work, scripts)):
            return "the script starts, but that runs none of what was asked for: add a test or a `$` example"
        return None

    @property
    def _base(self) -> Tree:
        return self.contract.base

    @cached_property
    def _request(self) -> ParsedRequest:
        return parse_request(self.contract.policy.goal)

    @cached_property
    def _wanted(self) -> ParsedRequest:
        return with_criteria(self._request, self.contract.policy.criteria)

    @property
    def _earlier_request(self) -> ParsedRequest:
        return parse_request(self.contract.policy.earlier_goal)

    @cached_property
    def _changed(self) -> frozenset[str]:
        return frozenset(self.tree.changes_from(self._base))

    @cached_property
    def _changed_code(self) -> list[str]:
        return sorted(path for path in self._changed if path in self.tree and self._is_code(path))

    @cached_property
    def _base_code(self) -> str:
        return "\n".join(self._base.text(path) for path in self._base if self._is_code(path))

    @cached_property
    def _homes(self) -> dict[str, list[str]]:
        return defined_names(self.tree, self.contract.policy.toolchain, self._wanted.names)

    @property
    def _main_file(self) -> str:
        policy = self.contract.policy
        return next(iter((*self._changed_code, *policy.planned)), policy.toolchain.default_file)

    @property
    def _is_first_time(self) -> bool:
        """False if an earlier run did this work, so that nothing needs to change now."""
        return not self.contract.policy.witnesses

    @property
    def _rests_on_exit_codes(self) -> bool:
        witnesses = self.contract.witnesses
        return self.verdict.evidence == "ran-only" or (bool(witnesses) and all(map(is_acceptance, witnesses)))

    def _is_code(self, path: str) -> bool:
        return self.contract.policy.toolchain.is_source(path) and path not in self.contract.frozen

    def _definitions(self, tree: Tree, paths: Iterable[str], name: str) -> list[str]:
        """Return the text of each function or class called `name` in `paths`."""
        outlines = [self.contract.policy.toolchain.outline(tree.text(path)) for path in paths]
        return [
            outline.text(found)
            for outline in outlines
            for dotted, found in outline.definitions().items()
            if dotted.rpartition(".")[2] == name
        ]

    def _is_private(self, name: str) -> bool:
        return bool(files_called(name, Tree.of_empty(self.contract.policy.private_files)))

    def _is_brought_in(self, name: str) -> bool:
        """Whether the change imports or exports the name, or defines it in another language, as in a page's script."""
        lines = (line for path in self._changed if path not in self.contract.frozen for line in self._lines(path))
        return any(re.search(rf"\b(?:import|export|exports|function)\b.*\b{re.escape(name)}\b", line) for line in lines)

    def _lines(self, path: str) -> list[str]:
        return [line for line in self.tree.text(path).splitlines() if not line.lstrip().startswith(("#", "//"))]

    def _misspelled(self) -> tuple[str, str] | None:
        """Return a quoted text that the project still has, unless one of the request's quotations is gone."""
        named = [path for name in self._request.files for path in files_called(name, self._base)]
        paths = named or [path for path in self._base if self._is_code(path)]
        remaining = []
        for quote in (*self._request.quotes, *self._request.mentioned_names):
            had = [path for path in paths if quote.encode() in self._base[path].data]
            had = [path for path in had if mentions(self._base.text(path), quote)]
            has = [path for path in had if mentions(self.tree.text(path), quote)]
            if had and not has:
                return None
            remaining += [(quote, path) for path in has[:1] if quote in self._request.quotes]
        return next(iter(remaining), None)

    def _only_adds_unused_code(self) -> bool:
        """Whether all that changed is new files and definitions which no earlier code refers to."""
        toolchain, added = self.contract.policy.toolchain, set[str]()
        for path in self._changed - self.contract.frozen.keys():
            after = toolchain.outline(self.tree.text(path)).statements if self._is_code(path) else ()
            if path in self._base:
                before = toolchain.outline(self._base.text(path)).statements if self._is_code(path) else ()
                shapes, earlier = {each.shape for each in after}, {each.shape for each in before}
                after = tuple(each for each in after if each.shape not in earlier)
                if not after or not earlier <= shapes or not all(each.names for each in after):
                    return False
            added |= {name for each in after for name in each.names if each.kind != "import" or path in self._base}
        return bool(self._changed) and not any(mentions(self._base_code, name) for name in added)

    def _does_work(self, path: str) -> bool:
        """Whether a script that ran cleanly reached beyond its definitions and its `--help`."""
        if any(case.id == f"{path}::run{WITH_ARGUMENTS}" for case in self.verdict.cases):
            return False
        code = "\n".join(line for each in self.tree if self._is_code(each) for line in self._lines(each))
        calls = set(re.findall(r"(?<!def )(?<!function )(?<!class )(?<![\w$])([\w$]+)\(", code))
        if self._request.names and calls.isdisjoint(self._request.names):
            return False
        outline = self.contract.policy.toolchain.outline(self.tree.text(path))
        return any("(" in outline.text(each) for each in outline.statements if each.kind not in _DECLARATIONS)


def _last_parts(names: Iterable[str]) -> set[str]:
    return {name.rpartition(".")[2] for name in names}


def _is_silent(code: str, line: int) -> bool:
    """Whether the handler that starts on `line` only passes, prints or leaves, and supplies no value."""
    lines = code.split("\n")[line - 1 :]
    indent = len(lines[0]) - len(lines[0].lstrip())
    body = takewhile(lambda each: not each.strip() or len(each) - len(each.lstrip()) > indent, lines[1:])
    return not re.search(r"^\s*(?:[\w.\[\], ]+[-+]?=|return \S)", "\n".join((lines[0].partition(":")[2], *body)), re.M)
