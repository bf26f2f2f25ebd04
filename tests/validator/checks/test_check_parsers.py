"""Tools' messages, and prompts that only look as if they held examples."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfcorrect.config.schema import Settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.tree import Tree
from selfcorrect.languages import detect_language
from selfcorrect.parsers.compiler_output import parse_compile_errors, parse_diagnostics
from selfcorrect.validator.checks.factory import build_prompt_checks

FILES = {"a.py", "my a.py", "src/a.ts", "src/a.c", "src/a.rs", "a.go"}
FORMATS = {
    "ruff": ("F401 [*] `os` imported but unused\n --> a.py:3:8\n  |\n3 | import os\nhelp: Remove it", "a.py", "F401"),
    "ruff-concise": ("a.py:3:8: F401 [*] `os` imported but unused\nFound 1 error.", "a.py", "F401"),
    "flake8": ("./my a.py:3:1: E302 expected 2 blank lines", "my a.py", "E302"),
    "mypy": ("a.py:3: error: Bad type  [assignment]\na.py:3: note: See the docs", "a.py", "error: Bad type"),
    "pyright": ("a.py\n  a.py:3:5 - error: Bad type", "a.py", "error: Bad type"),
    "tsc": ("src/a.ts(3,7): error TS2322: Bad type.", "src/a.ts", "error TS2322"),
    "eslint": (
        "\nsrc/a.ts\n  1:1  warning  Hm  x\n  3:7  error  Unused  no-unused-vars\n",
        "src/a.ts",
        "error: Unused",
    ),
    "gcc": (
        "../src/a.c:1:1: warning: hm\n../src/a.c:3:9: error: expected ';'\n    3 | x",
        "src/a.c",
        "error: expected",
    ),
    "assert": ("calc: src/a.c:3: main: Assertion `0' failed.", "src/a.c", "main: Assertion"),
    "rustc": ("error[E0308]: mismatched types\n --> src/a.rs:3:5\nnote: here\n --> src/a.rs:1:4", "src/a.rs", "error["),
    "panic": ("thread 'adds' panicked at src/a.rs:3:5:\nassertion failed", "src/a.rs", "assertion failed"),
    "go": ("# calc\n./a.go:3:2: undefined: x\n/usr/lib/go/b.go:1:1: other", "a.go", "undefined: x"),
}


def checks_in(prompt):
    return build_prompt_checks(prompt, Settings(), detect_language(Tree()))


@pytest.mark.parametrize("tool", FORMATS)
def test_messages_are_located(tool):
    text, file, start = FORMATS[tool]
    (finding,) = parse_diagnostics(text, FILES)
    assert finding.location == f"{file}:3"
    assert finding.message.startswith(start)


def test_only_errors_are_compile_errors():
    found = {
        tool for tool in ("gcc", "rustc", "go", "assert", "panic") if parse_compile_errors(FORMATS[tool][0], FILES)
    }
    assert found == {"gcc", "rustc", "go"}


@pytest.mark.parametrize(
    "prompt",
    [
        "It costs\n$ 5 a month\nor less.",
        'Use this API:\n\n    $ curl https://api.example.invalid/a\n    {"a": 1}',
        "Write a client for my server.\n\nGET /a -> 200 ok",
        "A server:\n\n```\nGET /notes/{id}\nHTTP/1.1 200 OK\n```",
        "$ python app.py\nServing on http://localhost:8000",
        "A server:\n\n```\n$ python app.py\n$ curl localhost:8000/a\n```",
    ],
)
def test_what_is_no_example_gives_no_check(prompt):
    assert checks_in(prompt) == []


@pytest.mark.parametrize(
    "piece", ["$ a '\n", "$ a <<E\n", "`", " ", "GET / ", "GET /\n", '\\"', "a:1", "> ", "# exit "]
)
def test_long_hostile_text_is_read_to_its_end(piece):
    text = piece * (40_000 // len(piece))
    assert len(checks_in(f"```\n$ b\n1\n```\n$ a {text}\n{text}")) == 1
    assert parse_diagnostics(text, FILES) == []


PIECES = [
    "$ ",
    "a",
    "curl ",
    "localhost",
    ":",
    "/",
    "\n",
    "```",
    "'",
    "<<E",
    "GET /",
    " -> 200",
    "HTTP/1.1 200",
    " -d",
    "|",
]


@settings(deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_prompt_gives_checks_or_one_line(prompt):
    try:
        outcome = checks_in(prompt)
    except UsageError as error:
        outcome = str(error).splitlines()
    assert len(outcome) <= (1 if outcome and isinstance(outcome[0], str) else 2)
