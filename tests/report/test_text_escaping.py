import pytest

from selfcorrect.core.result import Result
from selfcorrect.core.text import make_printable
from selfcorrect.core.verdict import Finding, Verdict
from selfcorrect.report.markdown import render_result_markdown
from selfcorrect.report.terminal import render_diff, render_result


@pytest.mark.parametrize(
    "escape",
    [
        *(r"\u202e", r"\u2066", r"\u200f", r"\u061c", r"\u200b", r"\u200d", r"\u2060", r"\ufeff", r"\xad", r"\u2028"),
        *(r"\u3164", r"\ufe0f", r"\U000e0041", r"\U000e0100", r"\x08", r"\x9b", r"\r"),
    ],
)
def test_an_invisible_character_is_shown_as_an_escape(escape):
    assert make_printable(f"a{escape.encode().decode('unicode_escape')}b") == f"a{escape}b"


@pytest.mark.parametrize(
    "text",
    [
        "\u05e9\u05dc\u05d5\u05dd \u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645 \u0915\u094d\u200d\u0937",
        "\U0001f469\U0001f3fd\u200d\U0001f4bb \u2764\ufe0f\u200d\U0001f525 1\ufe0f\u20e3",
        "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
        "a\tb\nnaïve",
    ],
    ids=["scripts", "emoji", "flag", "white space"],
)
def test_ordinary_text_stays(text):
    assert make_printable(text) == text


def test_a_diff_hides_nothing():
    lines = render_diff("+a\u202e\r\n+b = '\x1b]'; launch(); '\x07\x1b[8m'\n")
    assert [line.plain for line in lines] == [r"  +a\u202e", r"  +b = '\x1b]'; launch(); '\x07\x1b[8m'"]


def test_names_and_output_are_escaped_on_the_screen_and_in_markdown():
    result = Result.from_verdict(Verdict(findings=(Finding("runtime", "bad\u202eword", file="a\u2066.py"),)))
    for report in ("\n".join(line.plain for line in render_result(result)), render_result_markdown(result)):
        assert r"bad\u202eword" in report
        assert r"a\u2066.py" in report


def test_an_unverified_result_is_yellow_and_names_its_patch_and_packages():
    result = Result(status="unverified", message="Add a test.", run="r1", patch="r1.patch", new_packages=("httpx",))
    first, *rest = render_result(result)
    screen = "\n".join(line.plain for line in rest)

    assert (first.plain, first.spans[0].style) == ("UNVERIFIED Add a test.", "bold yellow")
    assert "`selfcorrect apply r1` writes it" in screen
    assert "httpx" in screen
    assert "This is not a pass" in render_result_markdown(result)
    assert "### New packages (1)\n\n- `httpx`" in render_result_markdown(result)
