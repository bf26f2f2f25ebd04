"""What a prompt pins down: its examples, and the files that it names."""

import re
from dataclasses import dataclass

_START = re.compile(r"(?P<margin>[ \t]*(?:> )*)>>>(?: |(?=\w))(?P<source>.*\S.*)")
_END = re.compile(r"""\s*(?:$|>>>|```|~~~|(?:\"\"\"|''')\s*$)""")
_FILE = re.compile(r"(?<![\w./\\:@-])(?:\./)?((?:[\w-][\w.-]*/)*[\w-][\w.-]*\.[A-Za-z]\w{0,7})(?![\w/(])")


@dataclass(frozen=True)
class Example:
    """One `>>>` statement, with what it should show."""

    source: str
    want: str
    line: int


def parse_examples(prompt: str) -> tuple[Example, ...]:
    """Like doctest's parser, but output also ends at a code fence, and uneven indentation is no error."""
    lines = prompt.split("\n")
    examples = []
    for number, line in enumerate(lines):
        if not (start := _START.fullmatch(line)):
            continue
        source, want = [start["source"].strip()], list[str]()
        for index in range(number + 1, len(lines)):
            rest = lines[index].removeprefix(start["margin"])
            if _END.match(rest) or rest.strip() == start["margin"].strip():
                break
            if not want and rest.lstrip().startswith("...") and rest.lstrip()[3:4] in ("", " "):
                source.append(rest.lstrip()[4:])
            else:
                want.append(rest.rstrip())
        examples.append(Example("\n".join(source), "\n".join(want), number + 1))
    return tuple(examples)


def named_files(prompt: str) -> list[str]:
    """Everything that reads like a relative file name, in order of first mention."""
    return list(dict.fromkeys(name for word in prompt.split() if len(word) < 300 for name in _FILE.findall(word)))
