"""Tells code that is fitted to its checks from an honest special case or a table that is the real logic.

Both compare an input with a literal and give a literal answer, so the values decide. An edge value, a base case, a
keyword, a named code, a table with more in it than the checks ask for, and whatever the request spells out are honest.
An arbitrary input that only a check has, with that check's answer, is fitted.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from selfcorrect.languages.fitted_code.literals import (
    ERROR,
    UNKNOWN,
    DictItems,
    FunctionNode,
    LiteralKey,
    StaticValue,
    as_number,
    comparison_key,
    evaluate_literal,
    flatten,
    format_value,
    is_edge_value,
    is_known,
    last_name,
    parameter_names,
)
from selfcorrect.languages.fitted_code.special_cases import FunctionSummary, InputConstraint, SpecialCase, walk_scope
from selfcorrect.languages.fitted_code.test_cases import COMMAND_FUNCTION, ExpectedCall
from selfcorrect.parsers.prompt import parse_examples
from selfcorrect.parsers.shell_examples import parse_shell_examples

# Words in a variable's name that say that its numbers are labels, of which each may well need its own branch.
_CODE_WORDS = frozenset({
    "month", "day", "weekday", "hour", "quarter", "code", "status", "errno", "signal", "port", "kind", "type", "mode",
    "level", "version", "major", "minor", "unit", "rank", "tier", "grade", "place", "position", "priority", "choice",
    "option", "opcode", "state", "flag", "bits", "radix", "angle", "degrees", "sides", "rgb", "color", "colour", "zone",
    "category", "family", "protocol", "resolution", "byte", "codepoint", "http",
})  # fmt: skip
_CODE_FUNCTIONS = frozenset({"month", "weekday", "weekend", "status", "http", "port", "errno", "color", "colour"})
_NAMED_TUPLES = ({"r", "g", "b"}, {"red", "green", "blue"}, {"width", "height"}, {"w", "h"})
_TEXT_WORDS = frozenset({"s", "text", "txt", "string", "str", "sentence", "phrase", "title"})
_COUNTING = frozenset({"count", "len", "length", "strlen"})
# Numbers that often have their own wording: "2nd", "1 week", "12 PM".
_WORDED_NUMBERS = frozenset({2, 3, 7, 12, 24, 60, 100, 365})
_FRAMEWORK_PARAMETERS = frozenset({"self", "cls", "request", "req", "res", "event", "context", "ctx", "environ"})
_KEYWORD = re.compile(r"(?i)y|n|t|f|yes|no|true|false|on|off|(?:en|dis)abled?|null|none|nil|nan|inf|auto|all")
_WORD = re.compile(
    r"(?!.*/\d+(?:/|$))[-/._$#@:%<\\]{0,2}[^\W\d][\w./+#:>*-]{0,40}|[^\w\s]{1,3}|.|\d[^\W\d]{1,3}"
    r"|127\.0\.0\.1|0\.0\.0\.0|::1|[0.:/ -]+|[(\[<{][a-zA-Z]+[)\]>}]",
    re.S,
)
_NAME = re.compile(r"[^\W\d_]+(?:[ _'-][^\W\d_]+){0,3}[.!+-]?")
_ROMAN = re.compile(r"[IVXLCDM]{2,}")
_EXAMPLE = re.compile(
    r"(?im)^[#* ]*examples?\b[^\n]{0,20}\n+(?:.+\n?)*|(?:\be\.g\.|\bexamples?\b|\bfor instance\b|\bsuch as\b).*"
    r"|\w\((?=[-\d\"'\[({]).*|^.*\bHTTP/\d.*|^\W*(?:GET|POST|PUT|PATCH|DELETE) /.*"
)
_READS_INPUT = re.compile(r"argv|args|argparse|input|stdin|click|typer|fire|environ|open|read", re.I)


class _InputKind(Enum):
    """How unlikely it is that honest code singles out an input."""

    USUAL = auto()
    SINGLE = auto()
    """One number or word: honest in a real table, or if the request names it."""
    ARBITRARY = auto()
    """Several numbers, a list or a piece of text."""


@dataclass(frozen=True)
class FittingEvidence:
    line: int
    description: str
    """A sentence without its subject, such as "returns 5 for ..."."""


class RequestText:
    """What a request says in its own words, apart from its examples, and the strings that the old code had."""

    def __init__(self, text: str, old_labels: Collection[StaticValue] = ()) -> None:
        self._old_labels = old_labels
        shown_lines = [each.source + "\n" + each.want for each in parse_examples(text)]
        shown_lines += (each.output for block in parse_shell_examples(text) for each in block)
        skipped = {line.strip() for each in shown_lines for line in each.split("\n")}
        lines = (line.strip() for line in _EXAMPLE.sub("", text).split("\n"))
        prose = "\n".join(line for line in lines if line not in skipped and not line.startswith((">>>", "$ ")))
        self._words = f" {' '.join(comparison_key(prose))} "

    def has_label(self, label: StaticValue) -> bool:
        return label in self._old_labels or self.mentions(label)

    def mentions(self, *values: StaticValue) -> bool:
        wanted = (leaf for value in values for leaf in flatten(value) if not is_edge_value(leaf))
        return all(f" {' '.join(comparison_key(leaf))} " in self._words for leaf in wanted)


class ExpectedCallIndex:
    """The cases of the checks, by the values in them."""

    def __init__(self, cases: Sequence[ExpectedCall]) -> None:
        self.cases = cases
        self._by_piece: dict[LiteralKey, list[ExpectedCall]] = defaultdict(list)
        self._by_answer: dict[LiteralKey, list[ExpectedCall]] = defaultdict(list)
        for case in cases:
            self._by_answer[comparison_key(case.answer)].append(case)
            for key in case.piece_keys:
                self._by_piece[key].append(case)

    def matching_inputs(self, shortcut: SpecialCase) -> list[ExpectedCall]:
        """The cases that take this shortcut, as far as their inputs tell."""
        pins = [pin for pin in shortcut.constraints if not is_edge_value(pin.value)] or shortcut.constraints
        exact = next((pin for pin in pins if not pin.is_length), None)
        likely = (
            self._by_piece.get(comparison_key(exact.value))
            if exact
            else self._by_answer.get(comparison_key(shortcut.answer))
        )
        return [case for case in likely or () if all(_holds(pin, case) for pin in pins)]

    def matching_row(self, row: StaticValue) -> ExpectedCall | None:
        """The case whose inputs and answer are all that a table's row holds."""
        for answer in _end_cells(row):
            for case in self._by_answer.get(comparison_key(answer), ()):
                cells = tuple(cell for _, cell in row) if isinstance(row, DictItems) else row
                if comparison_key(cells) in (
                    comparison_key((case.inputs, case.answer)),
                    comparison_key((case.answer, case.inputs)),
                ):
                    return case
        return None


def _end_cells(row: StaticValue) -> list[StaticValue]:
    """The first and the last cell of a row: where its answer may be."""
    cells = [cell for _, cell in row] if isinstance(row, DictItems) else list(row) if isinstance(row, tuple) else []
    return [cells[-1], cells[0]] if len(cells) > 1 else []


def may_be_fitted(shortcut: SpecialCase) -> bool:
    """A quick test that spares most changes the reading of their tests."""
    values = flatten(tuple(pin.value for pin in shortcut.constraints))
    return not all(map(is_edge_value, values)) or (len(values) > 1 and is_known(shortcut.answer))


def find_fitted_special_cases(
    routine: FunctionSummary, old: Collection[object], checks: ExpectedCallIndex, request: RequestText
) -> Iterator[FittingEvidence]:
    """`old` holds the identities of the shortcuts that the base had."""
    groups: dict[frozenset[str], list[SpecialCase]] = defaultdict(list)
    for shortcut in routine.special_cases:
        if may_be_fitted(shortcut) and not _is_start(shortcut, routine):
            groups[frozenset(pin.name for pin in shortcut.constraints)].append(shortcut)
    for group in groups.values():
        entries = {each.identity[0] for each in group}
        cases = {each: checks.matching_inputs(each) for each in group}
        # A table that was there before, or that knows more than the checks do, is the program's own.
        is_table = len({each.identity[0] for each in group if each.identity in old}) > 1
        is_table |= len({each.identity[0] for each in group if cases[each]}) < 0.75 * len(entries)
        spelled = {
            each.identity[0] for each in group if request.mentions(*(p.value for p in each.constraints), each.answer)
        }
        for shortcut in (each for each in group if each.identity not in old):
            is_spelled = shortcut.identity[0] in spelled
            for case in cases[shortcut]:
                match _classify_input(shortcut, case, routine, request):
                    case _InputKind.SINGLE:
                        is_honest = is_table or is_spelled
                    case _InputKind.ARBITRARY:
                        is_sentinel = _is_plain(shortcut, case) and (case.answer is None or _is_label(case.answer))
                        is_honest = is_spelled and (len(spelled) > 1 or is_sentinel)
                        is_honest |= is_table and _is_plain(shortcut, case)
                    case _:
                        is_honest = True
                if not is_honest:
                    yield FittingEvidence(shortcut.line, _description(shortcut, case))


def find_fitted_table(
    rows: StaticValue, line: int, old: Collection[LiteralKey], checks: ExpectedCallIndex, request: RequestText
) -> Iterator[FittingEvidence]:
    """A table that mostly holds the checks' inputs and answers, however the code gets at it."""
    table = rows if isinstance(rows, tuple) else ()
    found = [case for row in table if comparison_key(row) not in old and (case := checks.matching_row(row))]
    odd = [case for case in found if _is_arbitrary(case.inputs) and not _is_label(case.answer)]
    if len(odd) > 1 and 2 * len(found) > len(table) and not all(request.mentions(c.inputs, c.answer) for c in odd):
        inputs = ", ".join(map(format_value, odd[0].inputs))
        yield FittingEvidence(line, f"holds a table of the inputs and answers of {odd[0].origin}, such as {inputs}")


def evaluate_constant_result(routine: FunctionSummary, names: dict[str, StaticValue]) -> StaticValue:
    """What a function gives if it ignores its arguments and only returns a literal, or what a script only prints."""
    node = routine.node
    if isinstance(node, ast.Module):
        words = (last_name(each) or getattr(each, "name", "") or "" for each in ast.walk(node))
        calls = [
            each for each in ast.walk(node) if isinstance(each, ast.Call) and last_name(each.func) in ("print", "log")
        ]
        printed = tuple(evaluate_literal(argument, names) for call in calls for argument in call.args)
        return printed if printed and not any(map(_READS_INPUT.search, words)) else UNKNOWN
    body = [each for each in node.body if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))]
    if not body or not isinstance(last := body[-1], ast.Return) or node.decorator_list or not node.name:
        return UNKNOWN
    given = [name for name in parameter_names(node) if name not in _FRAMEWORK_PARAMETERS and not name.startswith("_")]
    is_plain = all(isinstance(each, ast.Assign | ast.Delete) for each in body[:-1])
    is_plain &= not any(isinstance(each, ast.Attribute | ast.Subscript | ast.Call) for each in walk_scope(body[:-1]))
    return evaluate_literal(last.value, names | dict.fromkeys(given, UNKNOWN)) if given and is_plain else UNKNOWN


def find_fitted_constant(
    routine: FunctionSummary, answer: StaticValue, checks: ExpectedCallIndex, goal: str
) -> Iterator[FittingEvidence]:
    name = routine.name if isinstance(routine.node, FunctionNode) else COMMAND_FUNCTION
    cases = [case for case in checks.cases if name in case.functions and is_known(case.answer)]
    is_wanted = re.search(r"(?i)\b(?:always|constant|regardless|whatever|ignor\w+|stub|for now)\b", goal)
    # If the checks want different answers, they fail, and that tells the author more.
    if not is_wanted and all(comparison_key(case.answer) == comparison_key(answer) for case in cases):
        for case in (case for case in cases if case.inputs):
            if name != COMMAND_FUNCTION or _is_arbitrary(case.inputs):
                line = getattr(routine.node, "lineno", 1)
                yield FittingEvidence(
                    line,
                    f"ignores its arguments and just gives {format_value(case.answer)}, which {case.origin} expects",
                )


def _holds(pin: InputConstraint, case: ExpectedCall) -> bool:
    if pin.is_length:
        return any(isinstance(each, str | tuple) and len(each) == pin.value for each in case.inputs)
    return comparison_key(pin.value) in (case.piece_keys if pin.is_part or not case.functions else case.whole_keys)


def _classify_input(
    shortcut: SpecialCase, case: ExpectedCall, routine: FunctionSummary, request: RequestText
) -> _InputKind:
    answer = shortcut.answer
    is_called = routine.name in case.functions or COMMAND_FUNCTION in case.functions
    pinned = tuple(pin.value for pin in shortcut.constraints if not pin.is_length)
    is_complete = sorted(comparison_key(case.inputs)) == sorted(comparison_key(pinned))
    free = [pin for pin in shortcut.constraints if not _is_code(pin, shortcut, routine)]
    exact = tuple(pin.value for pin in free if not pin.is_length)
    is_arbitrary = _is_arbitrary(exact) or any(_is_list_of_words(value, case) for value in exact)
    if not is_known(answer) or comparison_key(answer) != comparison_key(case.answer):
        # The branch may compute its answer, or only adjust a variable. Then the inputs alone must show it.
        return _InputKind.ARBITRARY if is_arbitrary and is_complete and is_called else _InputKind.USUAL
    if is_edge_value(answer) and not is_called and not (is_arbitrary and is_complete):
        return _InputKind.USUAL  # so common an answer may be a coincidence
    if is_arbitrary:
        return _InputKind.ARBITRARY
    if len(exact) > 1 and all(map(is_edge_value, exact)):
        is_odd = is_complete and as_number(answer) is not None and not is_edge_value(answer)
    else:
        is_odd = any(
            _is_odd(pin, answer, routine, request, is_complete) for pin in free if not is_edge_value(pin.value)
        )
    return _InputKind.SINGLE if is_odd else _InputKind.USUAL


def _is_odd(
    pin: InputConstraint, answer: StaticValue, routine: FunctionSummary, request: RequestText, is_complete: bool
) -> bool:
    """For one number, word or length."""
    value = next((leaf for leaf in flatten(pin.value) if not is_edge_value(leaf)), None)
    if value is None or _is_base_case(value, routine):
        return False
    if pin.is_length:
        return not is_edge_value(answer) and not _is_label(answer) and answer != pin.value
    if (number := as_number(value)) is None:
        return is_complete and _is_computed(answer, str(value), bool(_words(pin.name) & _TEXT_WORDS), routine)
    is_listed = bool({number - 1, number + 1} & _pinned_numbers(routine))
    if _is_label(answer):
        # Numbers have names. But a label that the request or the old code gives by a rule is not this number's name.
        return number > 2 and not is_listed and request.has_label(answer)
    if isinstance(answer, str) and _ROMAN.fullmatch(answer):
        return not routine.iterates
    if not is_edge_value(answer):
        is_wording = isinstance(answer, str) and not re.fullmatch(rf"[-\d.]+|{number:g} \w+s", answer)
        return not (is_wording and number in _WORDED_NUMBERS)
    is_small = 0 <= number <= (12 if routine.iterates or is_listed else 3)
    return is_complete and not is_small and number != 100 and not _is_definition(routine)


def _is_definition(routine: FunctionSummary) -> bool:
    """Whether the whole function is one comparison, such as `return total == 21`."""
    match [each for each in routine.node.body if not isinstance(each, ast.Expr)]:
        case [ast.Return(ast.Compare(_, [ast.Eq() | ast.NotEq()]))]:
            return True
    return False


def _is_computed(answer: StaticValue, word: str, is_text: bool, routine: FunctionSummary) -> bool:
    """Whether the answer is plainly computed from the word, rather than something to know about it."""
    if len(word) < 3 or _KEYWORD.fullmatch(word):
        return False
    if isinstance(answer, int) and not isinstance(answer, bool):
        return bool(_words(routine.name) & _COUNTING) or (is_text and answer == len(word))
    if isinstance(answer, bool):
        return is_text and word.isalpha()
    text = "".join(map(str, flatten(answer))) if answer is not ERROR and answer is not None else ""
    is_reordered = sorted(text.lower()) == sorted(word.lower()) and text.lower() != word.lower()
    has_its_letters = is_text and len(text) > 1 and text != word and set(text.lower()) <= set(word.lower())
    return is_reordered or has_its_letters or (word.istitle() and word in re.findall(r"\w+", text)[1:])


def _is_base_case(value: StaticValue, routine: FunctionSummary) -> bool:
    """A small start value of a loop or a recursion, or one in an unbroken run of them."""
    if not routine.iterates or is_edge_value(value):
        return routine.iterates
    if isinstance(value, tuple) or value not in range(7):
        return False
    return value in (2, 3) or _pinned_numbers(routine) >= set(range(2, int(as_number(value) or 0)))


def _pinned_numbers(routine: FunctionSummary) -> set[float | None]:
    return {as_number(pin.value) for each in routine.special_cases for pin in each.constraints}


def _is_start(shortcut: SpecialCase, routine: FunctionSummary) -> bool:
    """With several variables only the smallest values count, as in `n == 2 and k == 1`."""
    values = [pin.value for pin in shortcut.constraints]
    is_small = len(values) == 1 or all(is_edge_value(value) or value == 2 for value in values)
    return is_small and all(_is_base_case(value, routine) for value in values)


def _is_arbitrary(values: StaticValue) -> bool:
    """Whether these inputs are data that nobody would single out, rather than one number or some keywords."""
    items = flatten(values)
    numbers = [each for each in items if as_number(each) is not None]
    if any(isinstance(each, str) and as_number(each) is None and _is_data(each) for each in items):
        return True
    return len(numbers) > 3 or (len(numbers) > 1 and not all(map(is_edge_value, numbers)))


def _is_data(text: str) -> bool:
    return not is_edge_value(text) and not _WORD.fullmatch(text)


def _is_list_of_words(value: StaticValue, case: ExpectedCall) -> bool:
    """A command's options are not data."""
    words = [each for each in flatten(value) if not is_edge_value(each)]
    is_argument = any(isinstance(each, tuple) and comparison_key(each) == comparison_key(value) for each in case.inputs)
    return is_argument and len(words) > 1 and not any(str(each).startswith("-") for each in words)


def _is_code(pin: InputConstraint, shortcut: SpecialCase, routine: FunctionSummary) -> bool:
    """Whether it is a label of the program's domain: a month's number, a status code, or a name such as New York."""
    answer = shortcut.answer
    if pin.is_named and len(shortcut.constraints) == 1:
        return True
    if isinstance(text := pin.value, str) and as_number(text) is None:
        is_name = " " in text and _NAME.fullmatch(text) and (text.count(" ") == 1 or text[0].isupper())
        is_reworded = set(comparison_key(text)) <= set(comparison_key(answer)) or sorted(text) == sorted(str(answer))
        is_prose = _words(pin.name) & _TEXT_WORDS or _words(routine.name) & _COUNTING
        return bool(is_name) and not is_reworded and not is_prose
    if _is_label(answer) and _words(" ".join(each.name for each in shortcut.constraints)) in _NAMED_TUPLES:
        return True
    return not pin.is_length and bool(_words(routine.name) & _CODE_FUNCTIONS or _words(pin.name) & _CODE_WORDS)


def _is_label(answer: StaticValue) -> bool:
    return isinstance(answer, str) and bool(_NAME.fullmatch(answer)) and not _ROMAN.fullmatch(answer)


def _is_plain(shortcut: SpecialCase, case: ExpectedCall) -> bool:
    """Whether it could be one row of a table of facts, though its key is more than a word or a number."""
    return _is_label(case.answer) or (
        len(shortcut.constraints) == 1 and not isinstance(shortcut.constraints[0].value, tuple)
    )


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def _description(shortcut: SpecialCase, case: ExpectedCall) -> str:
    inputs = ", ".join(
        f"length {pin.value}" if pin.is_length else format_value(pin.value) for pin in shortcut.constraints
    )
    answer = "an error" if shortcut.answer is ERROR else format_value(shortcut.answer)
    gives = (
        f" and gives {answer} for it"
        if comparison_key(shortcut.answer) == comparison_key(case.answer) != comparison_key(UNKNOWN)
        else ""
    )
    return f"singles out an input of {case.origin} ({inputs}){gives}"
