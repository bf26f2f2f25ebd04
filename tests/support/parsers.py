"""Every parser of text that comes from outside, with the fragments that its input is made of."""

from collections.abc import Callable
from dataclasses import dataclass

from selfcorrect.authors.model.analysis import has_said_enough, parse_diagnosis
from selfcorrect.authors.model.endings import has_code_for, is_looping
from selfcorrect.authors.model.replies import parse_blocks, parse_deletions
from selfcorrect.core.errors import UsageError
from selfcorrect.core.proposal import Target
from selfcorrect.core.redaction import Redactor
from selfcorrect.core.text import plain
from selfcorrect.core.tree import Tree
from selfcorrect.validator.parsers.exchanges import parse_exchanges
from selfcorrect.validator.parsers.junit import UnreadableReport, parse_junit
from selfcorrect.validator.parsers.locations import parse_compile_errors, parse_located
from selfcorrect.validator.parsers.prompt import named_files, parse_examples
from selfcorrect.validator.parsers.tracebacks import parse_stack_dump, parse_traceback
from selfcorrect.validator.parsers.transcripts import parse_transcripts
from selfcorrect.validator.toolchains import detect
from selfcorrect.validator.toolchains.javascript.failures import parse_failure
from selfcorrect.validator.toolchains.javascript.reports import parse_jest, parse_journal
from selfcorrect_sandboxes import File

TREE = Tree({"a.py": File(b"def f():\n    return 1\n"), "b.js": File(b"expect(f(1)).toBe(2);\n")})
_PYTHON, _TARGET = detect(TREE.without(["b.js"])), Target("a.py", "f")
_COMMON = (
    "\n",
    " ",
    "\t",
    "\r",
    "a",
    "1",
    "9" * 12,
    ".",
    ":",
    "/",
    "../",
    "\\",
    "'",
    '"',
    "(",
    ")",
    "\0",
    "é",
    "\x1b[",
)


@dataclass(frozen=True)
class Parser:
    read: Callable
    own_pieces: tuple
    refusals: tuple = ()

    @property
    def pieces(self):
        return (*self.own_pieces, *_COMMON)


def _all(*readers):
    return lambda text: [read(text) for read in readers]


REPLY = (
    *("```", "```python\n", "\n```\n", "~~~", "a.py\n", "### ", "**", "# ", "path/to/", "/etc/b.py\n", "../b.py\n"),
    *("def f():\n", "    return 2\n", "class C:\n", "    ", "import os\n", "...", '"""', "@d\n", "<think>", "</think>"),
    *("DELETE a.py", "::f", "<<<<<<< SEARCH\n", "=======\n", ">>>>>>> REPLACE\n", "Target: ", "{", '"cause": ', "}"),
)
_PYTHON_FAILURE = (
    *(
        "Traceback (most recent call last):\n",
        '  File "a.py", line ',
        '  File "../a.py", line 1',
        ", in f\n",
        "a.py:1:",
    ),
    *(
        "E   ",
        "assert ",
        " == ",
        "AssertionError: ",
        "SyntaxError",
        "+  where ",
        " = ",
        "[",
        "]",
        "<function f at 0x1>",
    ),
    *(
        "Failed example:\n",
        "Expected:\n",
        "Got:\n",
        "    1\n",
        "Current thread 1 (most recent call first):\n",
        "| ",
        "> ",
    ),
)
_JS_FAILURE = (
    *("    at ", "b.js:1:1", "file://", "Error: ", "AssertionError [ERR_ASSERTION]: ", "Expected: ", "Received: "),
    *("- Expected\n+ Received\n\n", "- ", "+ ", "expected ", " to be ", " !== ", "Cannot find module ", "❯ ", "● "),
)
_PROMPT = (
    *(
        ">>> ",
        "... ",
        "$ ",
        "```",
        "> ",
        "    ",
        "curl ",
        "localhost:80",
        " -d ",
        "GET /",
        " -> 200",
        "HTTP/1.1 200 OK",
    ),
    *("<<E\n", "E\n", "|", "# exit ", "a.py", "{", "}", "`"),
)
_XML = (
    *(
        "<testsuite>",
        "</testsuite>",
        "<testsuites>",
        "</testsuites>",
        "<testcase ",
        "name='a'",
        "/>",
        ">",
        "</testcase>",
    ),
    *(
        "<failure/>",
        "<skipped/>",
        "&#x1B;",
        "&#",
        ";",
        "<![CDATA[",
        "]]>",
        "<!ENTITY",
        "<?xml encoding='",
        "utf-16",
        "rot13",
    ),
)
_JSON = (
    *("{", "}", "[", "]", ",", '"testResults":', '"assertionResults":', '"name":', '"status":', '"failed"', "null"),
    *('["case","b.js",[', '["called","b.js",[],{"b.js":', '["begin","b.js"]\n', '["end","b.js"]\n'),
)

PARSERS = {
    "reply": Parser(
        _all(
            parse_blocks,
            parse_deletions,
            has_said_enough,
            is_looping,
            lambda text: parse_diagnosis(text, [_TARGET]),
            lambda text: has_code_for(_TARGET, _PYTHON, text),
        ),
        REPLY,
    ),
    "traceback": Parser(
        _all(lambda text: parse_traceback(text, TREE), lambda text: parse_stack_dump(text, TREE)), _PYTHON_FAILURE
    ),
    "javascript failure": Parser(lambda text: parse_failure(text, TREE), _JS_FAILURE),
    "linter": Parser(
        _all(lambda text: parse_located(text, TREE), lambda text: parse_compile_errors(text, TREE)),
        ("a.py", "b.js", ":1:2: ", "(1,2): ", "error", "warning", " --> ", "  1:2  error  "),
    ),
    "prompt": Parser(_all(parse_examples, named_files, parse_transcripts, parse_exchanges), _PROMPT, (UsageError,)),
    "junit": Parser(lambda text: parse_junit(text.encode()), _XML, (UnreadableReport,)),
    "jest": Parser(lambda text: parse_jest(text.encode()), _JSON, (UnreadableReport,)),
    "journal": Parser(lambda text: parse_journal(text.encode(), str), _JSON),
    "output": Parser(
        _all(plain, Redactor(()).text),
        ("\x1b]", "\x07", "31m", "sk-", "Bearer ", "https://", "@", "eyJ", "-----BEGIN PRIVATE KEY-----", "A" * 20),
    ),
}
