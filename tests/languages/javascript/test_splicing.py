"""A reply goes into a file, and nothing that it leaves out is lost."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfcorrect.authors.stepwise.code_merge import merge_code
from selfcorrect.authors.stepwise.reply_parser import InvalidReply
from selfcorrect.languages.javascript import JavaScript

JS = JavaScript()
OLD, NEW = "add(a, b) {\n  return a - b;\n}\n", "add(a, b) {\n  return a + b;\n}\n"
SUB = "\nfunction sub(a, b) {\n  return b;\n}\n"
STACK = """export class Stack extends Base {
  static #made = 0;

  /** The newest. */
  @logged
  top(): number {
    return this.items[0];
  }

  get size() {
    return 1;
  }
}
"""


def applied(before, reply):
    return merge_code(JS.outline(before), JS.outline(JS.clean_model_code(reply, "calc.js", before, imported=True))).text


@pytest.mark.parametrize(
    "before",
    [
        f"/** Adds. */\nexport function {OLD}{SUB}",
        f"export default function {OLD}",
        f'"use strict";\nconst fs = require("fs");\n\nfunction {OLD}{SUB}\nmodule.exports = {{ add, sub }};\n',
        f"function {OLD}{SUB}\nexport {{ add, sub as minus }};\n",
        f"exports.add = function {OLD}{SUB}exports.sub = sub;\n",
    ],
)
@pytest.mark.parametrize(
    "reply",
    [
        f"function {NEW}",
        f"function {NEW}module.exports = {{ add }};\n",
        f"function {NEW}export {{ add }};\n",
        f'const {{ add }} = require("./calc");\nfunction {NEW}console.log(add(1, 2));\ntest("a", () => {{}});\n',
    ],
)
def test_only_the_function_changes(before, reply):
    assert applied(before, reply) == before.replace("a - b", "a + b")


@pytest.mark.parametrize(
    ("wrong", "right"), [("return\n    a + b;", "return a + b;"), ("if (a);\n  return b;", "if (a)\n  return b;")]
)
def test_where_a_statement_ends_may_be_the_fix(wrong, right):
    before, reply = (f"function add(a, b) {{\n  {body}\n}}\n" for body in (wrong, right))
    assert applied(before, reply) == reply


def test_a_reply_that_differs_only_in_style_changes_nothing():
    before = "function add(a, b) {\n  log('x')\n  return a + b\n}\n"
    assert applied(before, 'function add(a, b) {\n  log("x");\n  return a + b;\n}\n') == before


def test_an_export_is_written_in_the_files_own_style():
    before = f"function {OLD}\nmodule.exports = {{ add }};\n"

    after = applied(before, "export const mul = (a, b) => a * b;\n")

    assert after.endswith("module.exports = { add, mul };\n")
    assert after.index("\nconst mul") < after.index("module.exports")


def test_the_form_of_a_lone_export_may_be_the_fix():
    after = applied(f"function {OLD}module.exports = add;\n", "module.exports = { add };\n")

    assert after == f"function {OLD}module.exports = {{ add }};\n"


def test_a_rewritten_script_keeps_its_exports():
    before = f"export const LIMIT = 3;\nfunction {OLD}start(1);\n"

    assert "export const LIMIT = 3;" in applied(before, f"function {NEW}await launch();\n")


@pytest.mark.parametrize(
    "reply",
    [
        "top(): number {\n  return this.items.at(-1);\n}\n",
        "export class Stack {\n  top(): number {\n    return this.items.at(-1);\n  }\n}\n",
    ],
)
def test_a_method_goes_into_its_class(reply):
    assert applied(STACK, reply) == STACK.replace("items[0]", "items.at(-1)")


def test_a_function_that_does_not_parse_is_replaced_alone():
    assert applied(f"function add(a, b {{\n  return (a;\n{SUB}", f"function {NEW}") == f"function {NEW}{SUB}"


@pytest.mark.parametrize("body", ["...", "// as before"])
def test_a_placeholder_never_replaces_a_body(body):
    with pytest.raises(InvalidReply):
        applied(f"function {OLD}", f"function add(a, b) {{\n  {body}\n}}\n")


def test_definitions_in_every_form():
    text = f"const f = async <T,>(x: T) => <b>{{x}}</b>;\nA.prototype.g = function () {{}};\n{STACK}"

    assert list(JS.outline(text).definitions()) == ["f", "A.prototype.g", "Stack", "Stack.top", "Stack.size"]


@pytest.mark.slow
@settings(deadline=None, max_examples=200)
@given(st.lists(st.sampled_from([*f"{STACK}function {OLD}".splitlines(True), "`", "/*", "module.exports = ", "é;\r"])))
def test_any_text_has_an_outline_whose_statements_do_not_overlap(pieces):
    text = "".join(pieces)
    shape = JS.outline(text)
    bounds = [bound for each in shape.statements for bound in (each.start, each.end)]

    assert "".join(shape.lines) == text
    assert bounds == sorted(bounds)
    assert isinstance(JS.clean_model_code(text, "calc.js", text + STACK, imported=True), str)
