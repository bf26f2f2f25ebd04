"""Every parser of text that comes from outside, with the fragments that its input is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from selfcorrect.authors.external.agent import find_denied_lines
from selfcorrect.authors.external.output import LineBuffer, OutputParser
from selfcorrect.authors.external.profile import Profile
from selfcorrect.authors.review import parse_review
from selfcorrect.authors.stepwise.diagnosis import is_diagnosis_complete, parse_diagnosis
from selfcorrect.authors.stepwise.patches import PatchError, parse_diff, parse_replacements
from selfcorrect.authors.stepwise.reply_parser import parse_blocks, parse_deletions
from selfcorrect.authors.stepwise.stop_conditions import (
    cut_after_cause,
    cut_after_function,
    is_code_complete,
    is_repeating,
)
from selfcorrect.authors.stepwise.written_calls import split_written_calls
from selfcorrect.config.load import load_settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.proposal import RepairTarget
from selfcorrect.core.redaction import Redactor
from selfcorrect.core.text import strip_control_codes
from selfcorrect.core.tree import Tree
from selfcorrect.execution.shell import split_commands
from selfcorrect.languages import detect_language
from selfcorrect.languages.go import failures as go
from selfcorrect.languages.java import failures as java
from selfcorrect.languages.javascript.failures import parse_failure
from selfcorrect.languages.javascript.reports import parse_jest_report, parse_reporter_log
from selfcorrect.languages.python.nearby_inputs import find_literal_calls, generate_calls
from selfcorrect.languages.rust import failures as rust
from selfcorrect.languages.rust.cargo_output import parse_cargo_output
from selfcorrect.languages.test_syntax.evaluation import find_written_assertions
from selfcorrect.languages.test_syntax.reader import read_file
from selfcorrect.llm.reasoning import extract_answer, is_looping
from selfcorrect.parsers import issue
from selfcorrect.parsers.compiler_output import parse_compile_errors, parse_diagnostics
from selfcorrect.parsers.http_examples import parse_http_examples
from selfcorrect.parsers.junit import UnreadableReportError, parse_junit
from selfcorrect.parsers.prompt import find_file_names, parse_examples
from selfcorrect.parsers.refactoring import parse_refactoring
from selfcorrect.parsers.request import parse_request
from selfcorrect.parsers.shell_examples import parse_shell_examples
from selfcorrect.parsers.tap import parse_tap
from selfcorrect.parsers.tracebacks import parse_stack_dump, parse_traceback
from selfcorrect.project.credentials import extract_secret_values
from selfcorrect.workflows.iterate.backends.local_tasks import parse_proposals
from selfcorrect.workflows.operator.goals import read_goals
from selfcorrect_sandboxes import File

TREE = Tree({"a.py": File(b"def f():\n    return 1\n"), "b.js": File(b"expect(f(1)).toBe(2);\n")})
_PYTHON, _TARGET = detect_language(TREE.without(["b.js"])), RepairTarget("a.py", "f")
_COMMON = (
    "\n", " ", "\t", "\r", "a", "1", "9" * 12, ".", ":", "/", "../", "\\", "'", '"', "(", ")", "\0", "é", "\x1b[",
)  # fmt: skip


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


def _saved(name, read):
    """For a reader of files."""

    def reading(text):
        with TemporaryDirectory() as folder:
            (path := Path(folder, name)).write_bytes(text.encode())
            return read(path)

    return reading


def _agent_output(text):
    data = text.encode()
    for profile in _PROFILES:
        stream, parser = LineBuffer(), OutputParser(profile)
        size = len(data) // 7 + 1  # so that reads fall within characters and codes
        lines = [line for start in range(0, len(data), size) for line in stream.feed(data[start : start + size])]
        for output in (*(each for line in (*lines, stream.flush()) for each in parser.parse(line)), *parser.finish()):
            assert output.content == strip_control_codes(output.content), "it would steer the user's terminal"
    return find_denied_lines(text, ())


def _issue(text):
    marked = issue.mark_as_issue(text, TREE)
    readers = (issue.is_feature_request, issue.keep_expected_examples, issue.without_evidence, parse_request)
    return (
        issue.looks_like_issue(text, is_from_file=True),
        issue.without_reporter_files(marked, TREE),
        _all(*readers)(marked),
    )


def _test_source(text):
    files = (read_file(path, text) for path in ("test_a.py", "a.test.ts", "a_test.go", "tests/a.rs", "ATest.java"))
    return [len(find_written_assertions(test)) for file in filter(None, files) for test in file.tests(())]


def _example_calls(text):
    return generate_calls("f", find_literal_calls(Tree(), text, "f"), 20)


def _toml(*lines):
    """Whole lines mostly, since hardly any other mixture is TOML."""
    values = ("true\n", "-1\n", "inf\n", "nan\n", "''\n", "[]\n", "[[1]]\n", "{}\n", "{a = 1}\n", "1979-05-27\n")
    return (*(f"{line}\n" for line in lines), *(f"{line.partition('=')[0]}= " for line in lines), *values, "[", "{a=")


_PROFILES = [Profile(command="agent"), *map(Profile.load, ("aider", "mini-swe-agent", "codebuff", "selfcorrect"))]
_AGENT_OUTPUT = (
    "\x1b[2K", "\x1b[1G", "\x1b(B", "\x1b]", "\x07", "32m", "\b", "⠋", "45%", "|", "██", "Error: ", "Tokens: 1 sent, ",
    "$ ", "Running ", "git -c ", "rm -r ", "curl ", ";", "```\n", "mini-swe-agent (step 1\n", "System:\n", "Tool:\n",
    '{"type":', '{"status":', '"error"', '"tool_call"', ',"input":{"command":', ',"text":', '"\\u001b"', "[", "]", "}",
)  # fmt: skip
_GOALS = _toml(
    *("[[goal]]\ntype = 'bugfix'\ndescription = 'a'", "[goal]", "goals = 1", "format = 1", "type = 'Bug Fix'"),
    *("description = ' '", "acceptance = ['$ a', '$a -b']", "max_attempts = 2", "allow = ['!', '[', 'a\\']"),
)
_PROFILE = _toml(
    *("command = 'a {prompt}'", "command = ['a', ['b']]", "format = 1", "idle = '('", "idle = 'a{99999999999}'"),
    *("settle = 1", "files = {'..' = ''}", "env = {a = ''}", "[[rules]]", "match = 'a'", "[[answers]]", "[json_lines]"),
    *("types = {a = 'error'}", "deny = '(?i'", "litter = ['!']"),
)
_SETTINGS = _toml(
    *("timeout = '5m'", "memory = '1g'", "cpus = 1", "frozen = ['!']", "packages = 'a,b'", "lint = 'a'", "tool = 1"),
    *("[tool.selfcorrect]", "[[checks]]", "command = 'a'", "[server]", "[[server.requests]]", "path = '/'"),
    *("headers = {a = 'b'}", "body = 1", "[ceiling]", "[jules]", "new_packages = 'deny'"),
)
REPLY = (
    *("```", "```python\n", "\n```\n", "~~~", "a.py\n", "### ", "**", "# ", "path/to/", "/etc/b.py\n", "../b.py\n"),
    *("def f():\n", "    return 2\n", "class C:\n", "    ", "import os\n", "...", '"""', "@d\n", "<think>", "</think>"),
    *("DELETE a.py", "::f", "<<<<<<< SEARCH\n", "=======\n", ">>>>>>> REPLACE\n", "Target: ", "{", '"cause": ', "}"),
)
_SOURCE = (
    "def f", "class C", "type T", "[", "]", " = ", ":\n", "    ", "@d\n", "except A", ", B", 'f"', "t'", '"""', "#",
    "{", "}", "function f() ", "=> ", "export ", "`", "/**", "*/", ";",
)  # fmt: skip
_PYTHON_FAILURE = (
    "Traceback (most recent call last):\n", '  File "a.py", line ', '  File "../a.py", line 1', ", in f\n", "a.py:1:",
    "E   ", "assert ", " == ", "AssertionError: ", "SyntaxError", "+  where ", " = ", "[", "]", "<function f at 0x1>",
    "Failed example:\n", "Expected:\n", "Got:\n", "    1\n", "Current thread 1 (most recent call first):\n", "| ", "> ",
)  # fmt: skip
_JS_FAILURE = (
    *("    at ", "b.js:1:1", "file://", "Error: ", "AssertionError [ERR_ASSERTION]: ", "Expected: ", "Received: "),
    *("- Expected\n+ Received\n\n", "- ", "+ ", "expected ", " to be ", " !== ", "Cannot find module ", "❯ ", "● "),
)
_PROMPT = (
    ">>> ", "... ", "$ ", "```", "> ", "    ", "curl ", "localhost:80", " -d ", "GET /", " -> 200", "HTTP/1.1 200 OK",
    "<<E\n", "E\n", "|", "# exit ", "a.py", "{", "}", "`",
)  # fmt: skip
_XML = (
    "<testsuite>", "</testsuite>", "<testsuites>", "</testsuites>", "<testcase ", "name='a'", "/>", ">", "</testcase>",
    "<failure/>", "<skipped/>", "&#x1B;", "&#", ";", "<![CDATA[", "]]>", "<!ENTITY", "<?xml encoding='", "utf-16",
    "rot13",
)  # fmt: skip
_JSON = (
    *("{", "}", "[", "]", ",", '"testResults":', '"assertionResults":', '"name":', '"status":', '"failed"', "null"),
    *('["case","b.js",[', '["called","b.js",[],{"b.js":', '["begin","b.js"]\n', '["end","b.js"]\n'),
)
_REQUEST = (
    "Add ", "Rename ", "Move ", "delete ", "the function ", "`f`", "f(1)", "a.py", " to ", " and ", ". ", "not ",
    "```\n", "### Expected\n", "Actual:\n", "**Steps to reproduce**\n", ">>> f(1)\n",
    "Traceback (most recent call last):\n", "<!--",
)  # fmt: skip
_ANSWER = (
    "<think>", "</think>", "<|channel|>", "analysis", "final", "<|message|>", "[THINK]", "```\n", "Missing: ", "- ",
    "Complete", "Function: f(", "Behavior: ", "<write_file>", "</write_file>", "<tool_call>", '{"name": ', '"path"',
    "}",
)  # fmt: skip
_DIFF = (
    "--- a/a.py\n", "+++ b/a.py\n", "@@ -1,2 +1 @@\n", "@@\n", "+", "-", "diff --git a/a b/b\n", "rename to ",
    "/dev/null", "*** Begin Patch\n", "*** Add File: ", "*** Move to: ", "<<<<<<< SEARCH\n", "=======\n",
    ">>>>>>> REPLACE\n",
)  # fmt: skip
_TAP = (
    "TAP version 13\n", "ok 1", "not ok ", " - ", "1..", "    ", "# Subtest: ", " # SKIP", "  ---\n", "  ...\n",
    "  at: ", "  expected: ", "[", "&", "*", " {\n", "}\n", "Bail out!",
)  # fmt: skip
_COMPILED_FAILURE = (
    "panic: ", "goroutine 1 [running]:\n", "a.go:1:2: ", "\ta.go:1 +0x1\n", "got ", " want ", "Error Trace:",
    "expected: ", "error[E0308]: ", " --> a.rs:1:2\n", "thread 'a' panicked at ", "  left: ", " right: ",
    "running 1 test\n", "test a ... ", "---- a stdout ----\n", "     Running ", "[ERROR] ", "A.java:[1,2] ",
    "\tat a.A.f(A.java:1)\n", "Caused by: ", "<", ">",
)  # fmt: skip
_TEST_SOURCE = (
    "def test_a():\n    ", "assert ", "f(1)", " == ", "for a in [1]:\n        ", "@pytest.mark.skip\n",
    "it('a', () => {", "expect(", ").toBe(", "func TestA(t *testing.T) {", "if ", " != ", "t.Fatal()",
    "#[test]\nfn a() {", "assert_eq!(", "class ATest { @Test void a() {", "assertEquals(", ",", ";", "{", "}", "}\n",
)  # fmt: skip
_ARGUMENTS = ("", "1", "1, 2.5", "[]", "[[1], 'a']", "(1, 2)", "{}", "{1: None}", "{1}", "a=''", "*[1]", "1e999", "b''")
_EXAMPLES = tuple(f">>> f({arguments})\n" for arguments in _ARGUMENTS)

PARSERS = {
    "reply": Parser(
        _all(
            parse_blocks,
            parse_deletions,
            is_diagnosis_complete,
            is_repeating,
            lambda text: parse_diagnosis(text, [_TARGET]),
            cut_after_cause,
            lambda text: cut_after_function("", ["f"], text),
            lambda text: is_code_complete(_TARGET, _PYTHON, text),
        ),
        REPLY,
    ),
    "answer": Parser(
        _all(extract_answer, is_looping, parse_review, split_written_calls, lambda text: list(parse_proposals(text))),
        _ANSWER,
    ),
    "diff": Parser(_all(parse_diff, parse_replacements), _DIFF, (PatchError,)),
    "request": Parser(_all(parse_request, parse_refactoring, _issue), _REQUEST),
    "example calls": Parser(_example_calls, _EXAMPLES),
    "command": Parser(split_commands, ("a ", "&&", "|", ";", "$(", "`", "<<E\n", "2>&1", "A=1 ", "#")),
    "credentials": Parser(
        lambda text: [extract_secret_values(path, text.encode()) for path in (".env", ".npmrc", ".netrc", "a.json")],
        ("TOKEN", "=", "password ", "export ", "https://", "@", "#", "{", "}", "_authToken"),
    ),
    "test source": Parser(_test_source, _TEST_SOURCE),
    "tap": Parser(parse_tap, _TAP),
    "compiled failure": Parser(
        _all(parse_cargo_output, lambda text: [each.parse_failure(text, TREE) for each in (go, java, rust)]),
        _COMPILED_FAILURE,
    ),
    "source": Parser(_all(_PYTHON.outline, detect_language(TREE.without(["a.py"])).outline), _SOURCE),
    "traceback": Parser(
        _all(lambda text: parse_traceback(text, TREE), lambda text: parse_stack_dump(text, TREE)), _PYTHON_FAILURE
    ),
    "javascript failure": Parser(lambda text: parse_failure(text, TREE), _JS_FAILURE),
    "linter": Parser(
        _all(lambda text: parse_diagnostics(text, TREE), lambda text: parse_compile_errors(text, TREE)),
        ("a.py", "b.js", ":1:2: ", "(1,2): ", "error", "warning", " --> ", "  1:2  error  "),
    ),
    "prompt": Parser(
        _all(parse_examples, find_file_names, parse_shell_examples, parse_http_examples), _PROMPT, (UsageError,)
    ),
    "junit": Parser(lambda text: parse_junit(text.encode()), _XML, (UnreadableReportError,)),
    "jest": Parser(lambda text: parse_jest_report(text.encode()), _JSON, (UnreadableReportError,)),
    "journal": Parser(lambda text: parse_reporter_log(text.encode(), str), _JSON),
    "agent's output": Parser(_agent_output, _AGENT_OUTPUT),
    "goals": Parser(_saved("GOALS.toml", read_goals), _GOALS, (UsageError,)),
    "profile": Parser(_saved("agent.toml", lambda path: Profile.load(str(path))), _PROFILE, (UsageError,)),
    "settings": Parser(
        _saved("selfcorrect.toml", lambda path: load_settings(path.parent, {})), _SETTINGS, (UsageError,)
    ),
    "output": Parser(
        _all(strip_control_codes, Redactor(()).redact_text),
        ("\x1b]", "\x07", "31m", "sk-", "Bearer ", "https://", "@", "eyJ", "-----BEGIN PRIVATE KEY-----", "A" * 20),
    ),
}
