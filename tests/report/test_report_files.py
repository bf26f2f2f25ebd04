from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from junitparser import JUnitXml
from markdown_it import MarkdownIt

from selfcorrect.core.result import Result
from selfcorrect.core.verdict import Case, Finding, Verdict, Violation
from selfcorrect.report.junit import render_junit
from selfcorrect.report.markdown import MAX_REPORT_BYTES, render_result_markdown

NASTY = ["`", "```", "\n", "\r", "<b>", "@all", "[a](b)", "#1", "\x1b[31m", "\0", "\ud800", "\uffff", "]]>", " ", "\\"]
texts = st.lists(st.sampled_from(NASTY) | st.text(max_size=3), max_size=12).map("".join)
SUITE = """
    import pytest
    def test_good(): pass
    def test_bad(): raise ValueError("\\x1b[31m<naïve>\\x00")
    @pytest.mark.skip
    def test_later(): pass
"""


def result_with(text, count=1):
    tests = [f"{text}::{number}" for number in range(count)]
    verdict = Verdict(
        tuple(Case(test, "failed", "user-tests") for test in tests),
        tuple(Finding("assertion", text, test, text, 1, hint=text, detail=text) for test in tests),
        (Violation("dropped-test", text, text),) * count,
    )
    lists = dict.fromkeys(("conflicts", "preexisting_failures", "notes", "dropped_tests"), (text,) * count)
    return replace(Result.from_verdict(verdict), message=text, **lists)


def outcomes(xml):
    return {
        case.name: [type(each).__name__ for each in case.result] for suite in JUnitXml.fromstring(xml) for case in suite
    }


def outside_code(markdown):
    """Return the parts of the Markdown that a renderer does not treat as code."""
    tokens = (each for token in MarkdownIt().parse(markdown) for each in token.children or [token])
    return [(each.type, each.content) for each in tokens if each.type not in ("fence", "code_inline")]


@settings(deadline=None, database=None)
@given(texts)
@example("`" * 300)
def test_markdown_keeps_names_and_output_as_text(text):
    assert outside_code(render_result_markdown(result_with(f"{text}x{text}"))) == outside_code(
        render_result_markdown(result_with("x"))
    )


@pytest.mark.slow
def test_markdown_is_bounded_and_cut_outside_its_fences():
    report = render_result_markdown(result_with("✓ @all\n```\n" * 1000, count=500))
    assert len(report.encode()) <= MAX_REPORT_BYTES
    prose = " ".join(content for _, content in outside_code(report))
    assert "The report was cut here" in prose
    assert "@all" not in prose


@settings(deadline=None, database=None)
@given(texts)
def test_junit_is_valid_whatever_was_printed(text):
    assert JUnitXml.fromstring(render_junit(result_with(text))).failures == 3


def test_junit_has_every_case_though_the_json_does_not():
    result = result_with("x", count=150)
    assert JUnitXml.fromstring(render_junit(result)).tests == 450
    assert (len(result.to_dict()["findings"]), "verdict" in result.to_dict()) == (100, False)


def test_junit_of_a_pass_shows_old_failures_as_skipped():
    cases = (Case("t.py::a[x::y]", "passed", "user-tests"), Case("t.py::b", "failed", "user-tests"))
    result = replace(Result.from_verdict(Verdict(cases)), preexisting_failures=("t.py::b",))
    assert outcomes(render_junit(result)) == {"a[x::y]": [], "b": ["Skipped"]}


def test_junit_fails_for_a_finding_that_belongs_to_no_test():
    verdict = Verdict((Case("t.py::a", "passed", "user-tests"),), (Finding("syntax", "bad", file="a.py", line=3),))
    assert outcomes(render_junit(Result.from_verdict(verdict))) == {"a": [], "a.py:3": ["Failure"]}


def test_validate_writes_both_reports(project, tmp_path):
    done = project.write({"test_it.py": SUITE}).cli("validate", "--junit", tmp_path / "new/j.xml", "--markdown", "-")
    assert (done.code, done.stdout.splitlines()[0]) == (1, "## selfcorrect: failed")
    assert "<naïve>" in done.stdout
    assert "FAILED" in done.stderr
    found = outcomes((tmp_path / "new/j.xml").read_bytes())
    assert found == {"test_good": [], "test_bad": ["Failure"], "test_later": ["Skipped"]}


def test_an_error_replaces_an_earlier_report(project, tmp_path):
    (tmp_path / "j.xml").write_text("<testsuite><testcase name='old'/></testsuite>")
    assert project.cli("validate", "--head", "main", "--junit", tmp_path / "j.xml").code == 2
    assert outcomes((tmp_path / "j.xml").read_bytes()) == {"error": ["Error"]}


@pytest.mark.parametrize(
    ("flags", "advice"), [(("--markdown", "-"), "Only one of"), (("--junit", "."), "Cannot write the report")]
)
def test_a_bad_place_for_a_report_is_refused_before_the_run(project, flags, advice):
    done = project.cli("validate", "--json", *flags)
    assert (done.code, len(done.stderr.splitlines())) == (2, 1)
    assert advice in done.json["message"]
