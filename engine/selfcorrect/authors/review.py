"""The review before a pass, in which a capable model compares the diff with the request."""

import re
from dataclasses import dataclass, field, replace

from selfcorrect.authors.base import Task
from selfcorrect.authors.stepwise.code_selection import CodeSelector
from selfcorrect.authors.stepwise.excerpts import OutlinedFile, Passage
from selfcorrect.authors.stepwise.prompts import Prompt
from selfcorrect.authors.stepwise.reply_parser import strip_reasoning
from selfcorrect.authors.stepwise.session import ModelSession
from selfcorrect.core.budget import RunHalted
from selfcorrect.core.errors import SelfcorrectError
from selfcorrect.core.events import Notice
from selfcorrect.core.outline import Outline
from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.parsers.code_blocks import split_fenced_blocks
from selfcorrect.parsers.prompt import find_file_names, parse_examples
from selfcorrect.project.credentials import is_hidden_from_models
from selfcorrect.validator.completion import find_files_named
from selfcorrect.validator.relevance import count_shared_words
from selfcorrect_prompts import render

_MAX_MISSING = 5
_MAX_FILES = 60
_MAX_TRIES = 2
_RETRY_TEMPERATURE = 0.5
_BULLET = r"\s*(?:[-*]|\d+[.)]) +"
# The things that are missing follow on the same line, or as a list below it.
_MISSING = re.compile(rf"^[\W\d]*missing[*_]*:[*_]*+ *(?:(\S.*)|((?:\n{_BULLET}.*)+))", re.I | re.M)
_NOTHING = re.compile(r"\W*(?:(?:none|nothing(?: is missing)?|n/a|no)\s*(?:(?:[.,;:(*—–]|- ).*)?)?", re.I)
_COMPLETE = re.compile(r"^\W*complete\W*$", re.I | re.M)
# The same answer with a label before it or a remark after it.
_APPROVAL = re.compile(r"\W*(?:(?:\w+ )?\w+\W*:\W*)?(?:complete|nothing is missing)[*_`]*(?: ?[.!:—–-].*)?", re.I)
_RESERVATION = re.compile(r"\b(?:but|except|however|although|though|apart|unless|if|no|not|false|never)\b|n't|\?", re.I)


@dataclass(frozen=True)
class Review:
    """What a review adds to a passing verdict."""

    missing: tuple[Finding, ...] = ()
    gaps: tuple[str, ...] = ()
    """If a review was due and gave no answer: why, and what would settle it."""


@dataclass
class RequestReviewer:
    """Asks the model which parts of the request a passing change leaves undone."""

    session: ModelSession
    original: Tree
    """The project as the run found it."""
    _missing: tuple[Finding, ...] = field(default=(), init=False)
    """What the last clear review found."""
    _reviewed: Tree = field(default_factory=Tree, init=False)

    def review(self, task: Task, tree: Tree) -> Review:
        """Return what is missing. Without a clear answer, earlier findings stand, and the change is never a pass."""
        if not _is_in_words(task.goal) or tree.digest == self.original.digest:
            return Review()
        changed = tree.changes_from(self._reviewed)
        undone = tuple(finding for finding in self._missing if finding.file not in changed)
        try:
            if not self._has_capable_model(task):
                return self._unanswered(undone, "The model is small.", "Run again") if self._missing else Review()
            missing = self._ask(task, tree, ends_run=not undone)
        except RunHalted as halt:
            return self._unanswered(undone, str(halt), "Use `resume` with a larger budget")
        except SelfcorrectError as error:
            return self._unanswered(undone, str(error), "Use `resume` once the model can answer")
        if missing is None:
            return self._unanswered(undone, "The model gave no clear answer.", "Use `resume` to ask again")
        self._missing, self._reviewed = tuple(self._finding(text, task, tree) for text in missing), tree
        return Review(self._missing)

    def _ask(self, task: Task, tree: Tree, *, ends_run: bool) -> list[str] | None:
        """Return what the model says is missing, or None if it gives no clear answer.

        Args:
            ends_run: Whether the run would end for lack of an answer. Unclear replies from the journal then use up no
                try, or `resume` could never settle it.
        """
        prompt, tries = self._prompt(task, tree), 0
        while tries < _MAX_TRIES:
            reply = self.session.ask(prompt)
            if (missing := parse_review(reply.text)) is not None:
                return missing
            tries += not (ends_run and reply.is_recalled)
            prompt = replace(
                prompt, variables={**prompt.variables, "was_unclear": True}, temperature=_RETRY_TEMPERATURE
            )
        return None

    def _unanswered(self, undone: tuple[Finding, ...], cause: str, remedy: str) -> Review:
        """Return the earlier findings that still give the author something to do, or else a gap."""
        problem = f"The change was not compared with the request. {' '.join(cause.split()).rstrip('.')}."
        if undone:
            self.session.emit(Notice(problem, warning=True))
            return Review(undone)
        earlier = (f"Before the last edit, {finding.message}." for finding in self._missing)
        return Review(gaps=(" ".join((problem, *earlier, f"{remedy}, or read the patch and `apply` it.")),))

    def _has_capable_model(self, task: Task) -> bool:
        """Return whether the run's model is not small. No model is looked for or downloaded only to review."""
        if self.session.model_name:
            return not self.session.is_small
        return bool(task.contract.policy.settings.model) and not self.session.get_models().author.is_small

    def _prompt(self, task: Task, tree: Tree) -> Prompt:
        changed = tree.changes_from(self.original)
        diffs = diff_passages(self.original, tree)
        variables = {
            "goal": render("goal", goal=task.goal, hints=task.hints),
            "language": task.language.name,
            "changed": changed,
            "earlier": [finding.message for finding in self._missing],
            "was_unclear": False,
        }
        edited = [path for path in changed[:_MAX_FILES] if path in self.original and path in tree]
        return Prompt(
            "review",
            "Comparing the change with the request",
            variables,
            passages=[*diffs, *CodeSelector(task, tree).for_files(edited)],
            subject=list(dict.fromkeys(passage.file.path for passage in diffs)),
            inputs={"goal": task.goal, "tree": tree.digest},
        )

    def _finding(self, text: str, task: Task, tree: Tree) -> Finding:
        """Return the finding for one missing thing. It needs a file, so that it counts as work for the author."""
        names = (*find_file_names(text), *re.findall(r"README|CHANGELOG", text))
        named = (path for name in names for path in find_files_named(name, tree))
        paths = (*named, *(path for path in tree.changes_from(self.original) if path in tree))
        path = next((path for path in paths if path not in task.contract.frozen_files), task.language.default_file)
        return Finding("no-tests", f"a review found this missing: {truncate(text, 400).rstrip('.')}", file=path)


def parse_review(reply: str) -> list[str] | None:
    """Return what a review says is missing, which may be nothing. Return None if it does not say."""
    text = split_fenced_blocks(strip_reasoning(reply))[0]
    lines = [
        each for line, items in _MISSING.findall(text) for each in re.split(rf"\n{_BULLET}", line or items) if each
    ]
    missing = [line.strip() for line in lines if not _NOTHING.fullmatch(line.strip())]
    is_clear = lines or _COMPLETE.search(text) or _is_approval(strip_reasoning(reply))
    return list(dict.fromkeys(missing))[:_MAX_MISSING] if is_clear else None


def _is_approval(reply: str) -> bool:
    """Return whether the first or last line calls the change complete, and the reply makes no reservation."""
    lines = [line.strip() for line in reply.split("\n") if line.strip() and not line.startswith("```")]
    return any(map(_APPROVAL.fullmatch, lines[:1] + lines[-1:])) and not _RESERVATION.search(reply)


def diff_passages(before: Tree, after: Tree) -> list[Passage]:
    """Return the diff of each changed file that a model may see, followed by their parts in case one does not fit."""
    files = []
    for path in after.changes_from(before)[:_MAX_FILES]:
        if all(_is_visible(tree, path) for tree in (before, after) if path in tree):
            old, new = (Tree({path: tree[path]} if path in tree else {}) for tree in (before, after))
            files.append(OutlinedFile(f"The diff of {path}", "diff", Outline.of_text(new.diff_from(old))))
    parts = (part for file in files for part in file.fragments(None, lambda _: 0))
    return [replace(passage, priority="essential") for passage in (*(file.whole() for file in files), *parts)]


def _is_visible(tree: Tree, path: str) -> bool:
    return tree.is_text(path) and not is_hidden_from_models(path, tree[path].data)


def _is_in_words(goal: str) -> bool:
    """Return whether a goal says more than its examples do, and more than "Make the tests pass"."""
    examples = {example.line for example in set(parse_examples(goal)) - set(parse_examples(goal, plain=False))}
    text = "\n".join(line for number, line in enumerate(goal.split("\n"), 1) if number not in examples)
    return count_shared_words(text, "")[1] > 0
