"""Extraction of the call examples (`>>> add(2, 3)`, `add(2, 3) -> 5`) and the file names in a prompt."""

import ast
import builtins
import re
from collections.abc import Iterator
from dataclasses import dataclass

from selfcorrect.parsers.code_blocks import starts_with_fence

_START = re.compile(r"(?P<margin>[ \t]*(?:> )*)>>>(?: |(?=\w))(?P<source>.*\S.*)")
_END = re.compile(r"""\s*(?:$|>>>|(?:\"\"\"|''')\s*$)""")
_FILE = re.compile(r"(?<![\w./\\:@-])(?:\./)?((?:[\w-][\w.-]*/)*[\w-][\w.-]*\.[A-Za-z]\w{0,7})(?![\w/(])")
_CALL = r"(?P<name>[A-Za-z_]\w+)\((?P<arguments>.+?)\)"
_ARROW = re.compile(rf"{_CALL};? *(?:(?:#|//) *)?(?:->|=>|→|(?<=[#/]) |(?<=[#/] )returns? )(?P<value>.+)")
_EQUATION = re.compile(rf"(?:assert )?{_CALL} *===?(?P<value>.+)")
_STATED = re.compile(rf"{_CALL} (?:should|must) (?:return|give|be|equal) (?P<value>.+)")
_SHOWS_A_FAULT = re.compile(r"\b(?:bug|fix|wrong|incorrect|currently|today|now|actual|instead|but)\b", re.I)
_DOCSTRING = re.compile(r"(\"\"\"|''').*?\1", re.S)
_CONSTANTS = {"true": "True", "false": "False", "null": "None"}


@dataclass(frozen=True)
class PromptExample:
    """One `>>>` statement, with its expected output in `want`."""

    source: str
    want: str
    line: int

    @property
    def id(self) -> str:
        return f"prompt::line {self.line}"

    @property
    def looks_like_code(self) -> bool:
        """Whether this is meant as an example. A quotation in an email can start with `>>>` too."""
        return bool(self.want or re.match(r"[\w.$]+\(", self.source))


def parse_examples(prompt: str, *, plain: bool = True) -> tuple[PromptExample, ...]:
    """Return a prompt's examples in order.

    Args:
        prompt: Its text.
        plain: Also take lines such as `add(2, 3) -> 5`, which have no `>>>`.
    """
    examples = [*_doctest_examples(prompt.split("\n"))]
    if plain:
        doctest_lines: set[int] = set()
        for example in examples:
            doctest_lines.update(range(example.line, example.line + example.want.count("\n") + 2))
        examples += (example for example in _plain_examples(prompt) if example.line not in doctest_lines)
    return tuple(sorted(examples, key=lambda example: example.line))


def _doctest_examples(lines: list[str]) -> list[PromptExample]:
    """Parse examples as doctest does, but end the output at a code fence, and accept uneven indentation."""
    examples = []
    for number, line in enumerate(lines):
        if not (start := _START.fullmatch(line)):
            continue
        source, want = [start["source"].strip()], list[str]()
        for index in range(number + 1, len(lines)):
            rest = lines[index].removeprefix(start["margin"])
            if _END.match(rest) or starts_with_fence(rest) or rest.strip() == start["margin"].strip():
                break
            if not want and rest.lstrip().startswith("...") and rest.lstrip()[3:4] in ("", " "):
                source.append(rest.lstrip()[4:])
            else:
                want.append(rest.rstrip())
        inline = None if want or len(source) > 1 else _call_and_value(_ARROW, source[0])
        code, output = inline or ("\n".join(source), "\n".join(want))
        examples.append(PromptExample(code, output, number + 1))
    return examples


def _plain_examples(prompt: str) -> Iterator[PromptExample]:
    """Yield each line that shows a call with literal arguments and its literal result.

    Prompts about classes are skipped, since a method needs an object. In a bug report only "should return" lines count,
    since the other forms may show the wrong result.
    """
    if re.search(r"\b(?:class|methods?)\b", prompt, re.I):
        return
    forms = (_STATED,) if _SHOWS_A_FAULT.search(prompt) else (_STATED, _ARROW, _EQUATION)
    # Examples in a function's docstring are often loosely written, so they are left out.
    outside = _DOCSTRING.sub(lambda docstring: "\n" * docstring[0].count("\n"), prompt)
    for number, line in enumerate(outside.split("\n"), 1):
        text = re.sub(r"^\s*(?:[-*+] )?", "", line[:500]).replace("`", "").rstrip(" .;")
        if call_and_value := next(filter(None, (_call_and_value(form, text) for form in forms)), None):
            yield PromptExample(*call_and_value, number)


def _call_and_value(form: re.Pattern[str], text: str) -> tuple[str, str] | None:
    match = form.fullmatch(text[:500])
    if not match or hasattr(builtins, match["name"]):
        return None
    call, value = f"{match['name']}({match['arguments']})", match["value"].strip()
    want = _CONSTANTS.get(value, value)
    return (call, want) if _is_literal(f"[{match['arguments']}]") and _is_literal(want) else None


def _is_literal(text: str) -> bool:
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return False
    return True


def find_file_names(prompt: str) -> list[str]:
    """Return every word that looks like a relative file name, in order of first mention."""
    return list(dict.fromkeys(name for word in prompt.split() if len(word) < 300 for name in _FILE.findall(word)))
