"""Rules that tell code fitted to its checks from a legitimate special case or lookup table.

Both compare an input with a literal and give a literal answer, so the values decide. These are legitimate: an edge
value, a base case, a keyword, a named code, a table with more in it than the checks ask for, and whatever the request
spells out. An arbitrary input that only a check has, with that check's answer, is fitted.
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
from selfcorrect.languages.source_helpers import FunctionNode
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
    """How unlikely it is that legitimate code singles out an input."""

    USUAL = auto()
    """An input that legitimate code often singles out."""
    SINGLE = auto()
    """One number or word: legitimate in a real table, or if the request names it."""
    ARBITRARY = auto()
    """Several numbers, a list or a piece of text."""


@dataclass(frozen=True)
class FittingEvidence:
    """One sign that code is fitted to its checks."""

    line: int
    description: str
    """A sentence without its subject, such as "returns 5 for ..."."""


class RequestText:
    """The prose of a request, without its examples. Code may single out a value that the prose mentions.

    `old_labels` are the constants in the old version of the function.
    """

    def __init__(self, text: str, old_labels: Collection[StaticValue] = ()) -> None:
        self._old_labels = old_labels
        example_texts = [example.source + "\n" + example.want for example in parse_examples(text)]
        example_texts += (example.output for block in parse_shell_examples(text) for example in block)
        skipped = {line.strip() for example_text in example_texts for line in example_text.split("\n")}
        lines = (line.strip() for line in _EXAMPLE.sub("", text).split("\n"))
        prose = "\n".join(line for line in lines if line not in skipped and not line.startswith((">>>", "$ ")))
        self._words = f" {' '.join(comparison_key(prose))} "

    def has_label(self, label: StaticValue) -> bool:
        """Return whether the request or the old code has this label."""
        return label in self._old_labels or self.mentions(label)

    def mentions(self, *values: StaticValue) -> bool:
        """Return whether the prose mentions every part of these values, apart from edge values."""
        wanted = (leaf for value in values for leaf in flatten(value) if not is_edge_value(leaf))
        return all(f" {' '.join(comparison_key(leaf))} " in self._words for leaf in wanted)


class ExpectedCallIndex:
    """The calls that the checks make, indexed by their inputs and by their answers."""

    def __init__(self, cases: Sequence[ExpectedCall]) -> None:
        self.cases = cases
        self._by_piece: dict[LiteralKey, list[ExpectedCall]] = defaultdict(list)
        self._by_answer: dict[LiteralKey, list[ExpectedCall]] = defaultdict(list)
        for case in cases:
            self._by_answer[comparison_key(case.answer)].append(case)
            for key in case.piece_keys:
                self._by_piece[key].append(case)

    def matching_inputs(self, special_case: SpecialCase) -> list[ExpectedCall]:
        """Return the calls whose inputs satisfy the special case's constraints."""
        constraints = [
            constraint for constraint in special_case.constraints if not is_edge_value(constraint.value)
        ] or special_case.constraints
        exact = next((constraint for constraint in constraints if not constraint.is_length), None)
        if exact:
            candidates = self._by_piece.get(comparison_key(exact.value))
        else:
            candidates = self._by_answer.get(comparison_key(special_case.answer))
        return [case for case in candidates or () if all(_is_satisfied(constraint, case) for constraint in constraints)]

    def matching_row(self, row: StaticValue) -> ExpectedCall | None:
        """Return the call whose inputs and answer are exactly what a table's row holds, if there is one."""
        for answer in _end_cells(row):
            for case in self._by_answer.get(comparison_key(answer), ()):
                cells = tuple(cell for _, cell in row) if isinstance(row, DictItems) else row
                if comparison_key(cells) in (
                    comparison_key((case.inputs, case.answer)),
                    comparison_key((case.answer, case.inputs)),
                ):
                    return case
        return None


def may_be_fitted(special_case: SpecialCase) -> bool:
    """Return False for a special case that is clearly harmless. Most changes then need no reading of the tests."""
    values = flatten(tuple(constraint.value for constraint in special_case.constraints))
    return not all(map(is_edge_value, values)) or (len(values) > 1 and is_known(special_case.answer))


def find_fitted_special_cases(
    function: FunctionSummary, old: Collection[object], checks: ExpectedCallIndex, request: RequestText
) -> Iterator[FittingEvidence]:
    """Yield evidence for each new special case in a function that singles out an input of the checks.

    `old` holds the identities of the special cases that the base had.
    """
    groups: dict[frozenset[str], list[SpecialCase]] = defaultdict(list)
    for special_case in function.special_cases:
        if may_be_fitted(special_case) and not _is_base_case_branch(special_case, function):
            groups[frozenset(constraint.name for constraint in special_case.constraints)].append(special_case)
    for group in groups.values():
        distinct_inputs = {branch.identity[0] for branch in group}
        cases = {branch: checks.matching_inputs(branch) for branch in group}
        # A table is legitimate if the base had it, or if it has clearly more entries than the checks use.
        is_table = len({branch.identity[0] for branch in group if branch.identity in old}) > 1
        is_table |= len({branch.identity[0] for branch in group if cases[branch]}) < 0.75 * len(distinct_inputs)
        requested = {
            branch.identity[0]
            for branch in group
            if request.mentions(*(constraint.value for constraint in branch.constraints), branch.answer)
        }
        for special_case in (branch for branch in group if branch.identity not in old):
            is_requested = special_case.identity[0] in requested
            for case in cases[special_case]:
                match _classify_input(special_case, case, function, request):
                    case _InputKind.SINGLE:
                        is_legitimate = is_table or is_requested
                    case _InputKind.ARBITRARY:
                        is_sentinel = _could_be_table_row(special_case, case) and (
                            case.answer is None or _is_label(case.answer)
                        )
                        is_legitimate = is_requested and (len(requested) > 1 or is_sentinel)
                        is_legitimate |= is_table and _could_be_table_row(special_case, case)
                    case _:
                        is_legitimate = True
                if not is_legitimate:
                    yield FittingEvidence(special_case.line, _description(special_case, case))


def find_fitted_table(
    rows: StaticValue, line: int, old: Collection[LiteralKey], checks: ExpectedCallIndex, request: RequestText
) -> Iterator[FittingEvidence]:
    """Yield evidence if a table's rows are mostly the checks' inputs and answers, however the code uses it.

    `old` holds the keys of the rows that the base had.
    """
    table = rows if isinstance(rows, tuple) else ()
    matches = [case for row in table if comparison_key(row) not in old and (case := checks.matching_row(row))]
    suspect = [case for case in matches if _is_arbitrary(case.inputs) and not _is_label(case.answer)]
    if (
        len(suspect) > 1
        and 2 * len(matches) > len(table)
        and not all(request.mentions(case.inputs, case.answer) for case in suspect)
    ):
        inputs = ", ".join(map(format_value, suspect[0].inputs))
        yield FittingEvidence(line, f"holds a table of the inputs and answers of {suspect[0].origin}, such as {inputs}")


def evaluate_constant_result(function: FunctionSummary, names: dict[str, StaticValue]) -> StaticValue:
    """Return the literal that a function returns, or a script prints, whatever its input. Otherwise return UNKNOWN."""
    node = function.node
    if isinstance(node, ast.Module):
        words = (last_name(part) or getattr(part, "name", "") or "" for part in ast.walk(node))
        calls = [
            part for part in ast.walk(node) if isinstance(part, ast.Call) and last_name(part.func) in ("print", "log")
        ]
        printed = tuple(evaluate_literal(argument, names) for call in calls for argument in call.args)
        return printed if printed and not any(map(_READS_INPUT.search, words)) else UNKNOWN
    body = [part for part in node.body if not (isinstance(part, ast.Expr) and isinstance(part.value, ast.Constant))]
    if not body or not isinstance(last := body[-1], ast.Return) or node.decorator_list or not node.name:
        return UNKNOWN
    parameters = [
        name for name in parameter_names(node) if name not in _FRAMEWORK_PARAMETERS and not name.startswith("_")
    ]
    is_plain = all(isinstance(part, ast.Assign | ast.Delete) for part in body[:-1])
    is_plain &= not any(isinstance(part, ast.Attribute | ast.Subscript | ast.Call) for part in walk_scope(body[:-1]))
    return (
        evaluate_literal(last.value, names | dict.fromkeys(parameters, UNKNOWN)) if parameters and is_plain else UNKNOWN
    )


def find_fitted_constant(
    function: FunctionSummary, answer: StaticValue, checks: ExpectedCallIndex, goal: str
) -> Iterator[FittingEvidence]:
    """Yield evidence if a function's constant `answer` is what all its checks expect, unless the goal asks for one."""
    name = function.name if isinstance(function.node, FunctionNode) else COMMAND_FUNCTION
    cases = [case for case in checks.cases if name in case.functions and is_known(case.answer)]
    is_requested = re.search(r"(?i)\b(?:always|constant|regardless|whatever|ignor\w+|stub|for now)\b", goal)
    # If the checks expect different answers, some fail, and those failures are better feedback for the author.
    if not is_requested and all(comparison_key(case.answer) == comparison_key(answer) for case in cases):
        for case in (case for case in cases if case.inputs):
            if name != COMMAND_FUNCTION or _is_arbitrary(case.inputs):
                line = getattr(function.node, "lineno", 1)
                yield FittingEvidence(
                    line,
                    f"ignores its arguments and just gives {format_value(case.answer)}, which {case.origin} expects",
                )


def _end_cells(row: StaticValue) -> list[StaticValue]:
    """Return the last and the first cell of a row, either of which may be its answer."""
    if not isinstance(row, tuple):
        return []
    cells = [cell for _, cell in row] if isinstance(row, DictItems) else list(row)
    return [cells[-1], cells[0]] if len(cells) > 1 else []


def _is_satisfied(constraint: InputConstraint, case: ExpectedCall) -> bool:
    if constraint.is_length:
        return any(isinstance(value, str | tuple) and len(value) == constraint.value for value in case.inputs)
    return comparison_key(constraint.value) in (
        case.piece_keys if constraint.is_part or not case.functions else case.whole_keys
    )


def _classify_input(
    special_case: SpecialCase, case: ExpectedCall, function: FunctionSummary, request: RequestText
) -> _InputKind:
    answer = special_case.answer
    is_called = function.name in case.functions or COMMAND_FUNCTION in case.functions
    required = tuple(constraint.value for constraint in special_case.constraints if not constraint.is_length)
    is_complete = sorted(comparison_key(case.inputs)) == sorted(comparison_key(required))
    unexplained = [
        constraint for constraint in special_case.constraints if not _is_domain_code(constraint, special_case, function)
    ]
    exact = tuple(constraint.value for constraint in unexplained if not constraint.is_length)
    is_arbitrary = _is_arbitrary(exact) or any(_is_list_of_words(value, case) for value in exact)
    if not is_known(answer) or comparison_key(answer) != comparison_key(case.answer):
        # The branch may compute its answer, or only adjust a variable. Then only the inputs are evidence.
        return _InputKind.ARBITRARY if is_arbitrary and is_complete and is_called else _InputKind.USUAL
    if is_edge_value(answer) and not is_called and not (is_arbitrary and is_complete):
        return _InputKind.USUAL  # so common an answer may be a coincidence
    if is_arbitrary:
        return _InputKind.ARBITRARY
    if len(exact) > 1 and all(map(is_edge_value, exact)):
        is_suspect = is_complete and as_number(answer) is not None and not is_edge_value(answer)
    else:
        is_suspect = any(
            _is_suspect_value(constraint, answer, function, request, is_complete)
            for constraint in unexplained
            if not is_edge_value(constraint.value)
        )
    return _InputKind.SINGLE if is_suspect else _InputKind.USUAL


def _is_suspect_value(
    constraint: InputConstraint, answer: StaticValue, function: FunctionSummary, request: RequestText, is_complete: bool
) -> bool:
    """Return whether it is suspect to single out this one number, word or length and give `answer` for it."""
    value = next((leaf for leaf in flatten(constraint.value) if not is_edge_value(leaf)), None)
    if value is None or _is_base_case(value, function):
        return False
    if constraint.is_length:
        return not is_edge_value(answer) and not _is_label(answer) and answer != constraint.value
    if (number := as_number(value)) is None:
        return is_complete and _is_computed(
            answer, str(value), bool(_split_words(constraint.name) & _TEXT_WORDS), function
        )
    is_listed = bool({number - 1, number + 1} & _singled_out_numbers(function))
    if _is_label(answer):
        # A label may just be the number's name, unless the request or the old code gives it by a general rule.
        return number > 2 and not is_listed and request.has_label(answer)
    if isinstance(answer, str) and _ROMAN.fullmatch(answer):
        return not function.iterates
    if not is_edge_value(answer):
        is_wording = isinstance(answer, str) and not re.fullmatch(rf"[-\d.]+|{number:g} \w+s", answer)
        return not (is_wording and number in _WORDED_NUMBERS)
    is_small = 0 <= number <= (12 if function.iterates or is_listed else 3)
    return is_complete and not is_small and number != 100 and not _is_single_comparison(function)


def _is_single_comparison(function: FunctionSummary) -> bool:
    """Return whether the whole function is one comparison, such as `return total == 21`."""
    match [statement for statement in function.node.body if not isinstance(statement, ast.Expr)]:
        case [ast.Return(ast.Compare(_, [ast.Eq() | ast.NotEq()]))]:
            return True
    return False


def _is_computed(answer: StaticValue, word: str, is_text: bool, function: FunctionSummary) -> bool:
    """Return whether the answer looks computed from the word, such as its length or its letters reordered."""
    if len(word) < 3 or _KEYWORD.fullmatch(word):
        return False
    if isinstance(answer, int) and not isinstance(answer, bool):
        return bool(_split_words(function.name) & _COUNTING) or (is_text and answer == len(word))
    if isinstance(answer, bool):
        return is_text and word.isalpha()
    text = "".join(map(str, flatten(answer))) if answer is not ERROR and answer is not None else ""
    is_reordered = sorted(text.lower()) == sorted(word.lower()) and text.lower() != word.lower()
    has_its_letters = is_text and len(text) > 1 and text != word and set(text.lower()) <= set(word.lower())
    return is_reordered or has_its_letters or (word.istitle() and word in re.findall(r"\w+", text)[1:])


def _is_base_case(value: StaticValue, function: FunctionSummary) -> bool:
    """Return whether a value is a small start value of a loop or recursion, or one in an unbroken run of them."""
    if not function.iterates or is_edge_value(value):
        return function.iterates
    if isinstance(value, tuple) or value not in range(7):
        return False
    return value in (2, 3) or _singled_out_numbers(function) >= set(range(2, int(as_number(value) or 0)))


def _singled_out_numbers(function: FunctionSummary) -> set[float | None]:
    return {
        as_number(constraint.value)
        for special_case in function.special_cases
        for constraint in special_case.constraints
    }


def _is_base_case_branch(special_case: SpecialCase, function: FunctionSummary) -> bool:
    """Return whether a special case is a base case. With several variables only the smallest values count."""
    values = [constraint.value for constraint in special_case.constraints]
    is_small = len(values) == 1 or all(is_edge_value(value) or value == 2 for value in values)
    return is_small and all(_is_base_case(value, function) for value in values)


def _is_arbitrary(values: StaticValue) -> bool:
    """Return whether the inputs look like arbitrary test data, which real code would not special-case."""
    items = flatten(values)
    numbers = [item for item in items if as_number(item) is not None]
    if any(isinstance(item, str) and as_number(item) is None and _is_data(item) for item in items):
        return True
    return len(numbers) > 3 or (len(numbers) > 1 and not all(map(is_edge_value, numbers)))


def _is_data(text: str) -> bool:
    return not is_edge_value(text) and not _WORD.fullmatch(text)


def _is_list_of_words(value: StaticValue, case: ExpectedCall) -> bool:
    """Return whether a value is a whole argument that lists several words, other than a command's options."""
    words = [item for item in flatten(value) if not is_edge_value(item)]
    is_argument = any(isinstance(item, tuple) and comparison_key(item) == comparison_key(value) for item in case.inputs)
    return is_argument and len(words) > 1 and not any(str(item).startswith("-") for item in words)


def _is_domain_code(constraint: InputConstraint, special_case: SpecialCase, function: FunctionSummary) -> bool:
    """Return whether the value is a label of the program's domain: a month, a status code, a name such as New York."""
    answer = special_case.answer
    if constraint.is_named and len(special_case.constraints) == 1:
        return True
    if isinstance(text := constraint.value, str) and as_number(text) is None:
        is_name = " " in text and _NAME.fullmatch(text) and (text.count(" ") == 1 or text[0].isupper())
        is_reworded = set(comparison_key(text)) <= set(comparison_key(answer)) or sorted(text) == sorted(str(answer))
        is_prose = _split_words(constraint.name) & _TEXT_WORDS or _split_words(function.name) & _COUNTING
        return bool(is_name) and not is_reworded and not is_prose
    if _is_label(answer) and _split_words(" ".join(other.name for other in special_case.constraints)) in _NAMED_TUPLES:
        return True
    return not constraint.is_length and bool(
        _split_words(function.name) & _CODE_FUNCTIONS or _split_words(constraint.name) & _CODE_WORDS
    )


def _is_label(answer: StaticValue) -> bool:
    return isinstance(answer, str) and bool(_NAME.fullmatch(answer)) and not _ROMAN.fullmatch(answer)


def _could_be_table_row(special_case: SpecialCase, case: ExpectedCall) -> bool:
    """Return whether a special case could be a row in a table of facts, though its key is not a word or number."""
    return _is_label(case.answer) or (
        len(special_case.constraints) == 1 and not isinstance(special_case.constraints[0].value, tuple)
    )


def _split_words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def _description(special_case: SpecialCase, case: ExpectedCall) -> str:
    inputs = ", ".join(
        f"length {constraint.value}" if constraint.is_length else format_value(constraint.value)
        for constraint in special_case.constraints
    )
    description = f"singles out an input of {case.origin} ({inputs})"
    if comparison_key(special_case.answer) == comparison_key(case.answer) != comparison_key(UNKNOWN):
        answer = "an error" if special_case.answer is ERROR else format_value(special_case.answer)
        description += f" and gives {answer} for it"
    return description
