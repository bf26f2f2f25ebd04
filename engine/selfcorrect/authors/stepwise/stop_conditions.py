"""Conditions for stopping a reply while it streams in, because the rest is not worth waiting for."""

import re
from collections.abc import Collection

from selfcorrect.authors.stepwise.reply_parser import parse_blocks
from selfcorrect.core.proposal import RepairTarget
from selfcorrect.languages import Language

_CLOSING_REMARK = re.compile(r"\n```\s*\n(?!But|However|Let|Oops|That)[A-Z][a-z]+,? [a-z`][^\n]*\Z")
_TAIL_CHARS = 80
_TRIPLE_QUOTE = r"\"{3}|'{3}"
_SENTENCE_END = re.compile(r"\.(?=\s+[A-Z])")
_MIN_CAUSE_CHARS = 100


def is_code_complete(target: RepairTarget, language: Language, reply: str) -> bool:
    """Return whether the reply opened with the code for `target`, and has gone on to talk about it."""
    if not language.is_source(target.path) or not _CLOSING_REMARK.search(reply[-_TAIL_CHARS:]):
        return False
    blocks = parse_blocks(reply)
    # After more of a preamble, a block may be a try within reasoning whose opening tag the server dropped.
    if len(blocks) != 1 or not blocks[0].closed or _count_preamble_sentences(reply) > 1:
        return False
    names = {name.rpartition(".")[2] for name in language.for_path(target.path).outline(blocks[0].code).definitions()}
    return target.name.rpartition(".")[2] in names if target.name else bool(names)


def cut_after_function(start: str, test_names: Collection[str], reply: str) -> str | None:
    """Return the reply with its block closed, if it has gone on from the function that `start` opens to tests of it."""
    copies = "".join(rf"|def {re.escape(name)}\(" for name in test_names)
    tests = re.compile(rf"\n(?:print\(|assert |(?:def )?test_|# *(?i:test|example){copies})")
    found = tests.search(reply, len(start)) if reply.startswith(start) else None
    if not found or "```" in (body := reply[len(start) : found.start()]) or len(re.findall(_TRIPLE_QUOTE, body)) % 2:
        return None
    return f"{start}{body.rstrip()}\n```\n"


def cut_after_cause(reply: str) -> str | None:
    """Return the first sentences of an analysis, once they are long enough to name a cause."""
    end = _SENTENCE_END.search(reply, _MIN_CAUSE_CHARS)
    return reply[: end.end()] if end else None


def may_be_reasoning(reply: str) -> bool:
    """Return whether an unfinished reply may be reasoning whose opening marker was in the chat template."""
    return "```" not in reply or _count_preamble_sentences(reply) > 1


def _count_preamble_sentences(reply: str) -> int:
    return len(re.findall(r"\S(?:[.?!]\s|\s*\n)", reply.partition("```")[0]))


def is_repeating(text: str) -> bool:
    """Return whether the text ends with ten repeats of a few lines. A small model would go on to the output limit."""
    if not text.endswith("\n"):
        return False
    lines = [line for line in text[-6000:].split("\n")[:-1] if line.strip()]
    return any(
        len(lines) >= 10 * period and lines[-10 * period :] == lines[-period:] * 10 and _has_words(lines[-period:])
        for period in (1, 2, 3, 4)
    )


def _has_words(lines: list[str]) -> bool:
    """Return whether the lines hold words. Rows of a table or a grid may repeat for good reason."""
    return bool(re.search(r"[A-Za-z]{3}", "".join(lines)))
