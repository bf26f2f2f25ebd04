"""Asking the model why the checks fail, and making sense of whatever it answers."""

import json
import re
from collections.abc import Sequence

from selfcorrect.authors.stepwise.reply_parser import extract_prose, strip_reasoning
from selfcorrect.core.proposal import Diagnosis, RepairTarget

_LONGEST = 600
_TARGET_LINE = re.compile(r"^[^\w\n]*targets?[^\w\n]*?:(.*)$", re.I | re.M)
_CODE_FOLLOWS = re.compile(r"```(?!json)\w*\n|\n\nHere(?:'s| is) (?:how|an?|the) ?\Z")
_HEADING = re.compile(r"^\W*(?:root )?cause\W*?:\W*? ", re.I)


def parse_diagnosis(reply: str, options: Sequence[RepairTarget], tests: Sequence[RepairTarget] = ()) -> Diagnosis:
    """Its targets are those of `options` that the answer points at. One of `tests` counts only if named outright."""
    cause, named = _from_json(strip_reasoning(reply)) or _from_text(_CODE_FOLLOWS.sub("", extract_prose(reply)))
    # An explanation often starts at the symptom, so its order counts for less than the ranking of the options.
    targets = _mentioned(named, [*options, *tests]) or sorted(_mentioned(cause, options), key=options.index)
    return Diagnosis(_shorten(" ".join(cause.split())), tuple(targets))


def is_diagnosis_complete(reply: str) -> bool:
    """After the explanation comes the code, which is asked for separately."""
    text = strip_reasoning(reply)
    if text.lstrip().startswith(("{", "```json")):
        return len(text) > 4 * _LONGEST
    is_complete = (line := _TARGET_LINE.search(text)) and text[line.end() :].strip("\n") == "" and text.endswith("\n")
    return bool(is_complete and len(text) > 80) or len(text) > 2 * _LONGEST or bool(_CODE_FOLLOWS.search(text, 80))


def _from_text(text: str) -> tuple[str, str]:
    return _HEADING.sub("", _TARGET_LINE.sub("", text).strip()), " ".join(_TARGET_LINE.findall(text))


def _from_json(text: str) -> tuple[str, str] | None:
    try:
        answer, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
    except (ValueError, RecursionError):
        return None
    causes = [str(value) for key, value in answer.items() if re.search("cause|fix|explanation|suggestion", key, re.I)]
    named = [str(value) for key, value in answer.items() if re.search("target|file|function", key, re.I)]
    return (" ".join(causes), " ".join(named)) if causes else None


def _mentioned(text: str, options: Sequence[RepairTarget]) -> list[RepairTarget]:
    """In the order of mention. A file's name alone stands for its likeliest option."""

    def position(word: str) -> int | None:
        match = re.search(rf"(?<![\w/]){re.escape(word)}(?!\w|\.[a-z]{{1,3}}\b)", text)
        return match.start() if match else None

    places = {
        option: position((option.name or option.path).rpartition(".")[2] if option.name else option.path)
        for option in options
    }
    found = sorted((option for option in options if places[option] is not None), key=lambda option: places[option] or 0)
    return found or [option for option in options if position(option.path) is not None][:1]


def _shorten(text: str) -> str:
    """To whole sentences, without the one that announces code."""
    if len(text) <= _LONGEST and not text.endswith(":"):
        return text
    ends = [match.end() for match in re.finditer(r"[.!?](?= )", text[: _LONGEST + 1])]
    return text[: ends[-1] if ends else _LONGEST]
