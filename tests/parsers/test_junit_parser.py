import json
from dataclasses import asdict

import pytest

from selfcorrect.core.verdict import Counts
from selfcorrect.parsers.junit import UnreadableReportError, parse_junit
from tests.support.shared import shared_data


def outcomes(xml):
    return [(case.name, case.outcome) for case in parse_junit(xml.encode())]


# What each tool does differently from the rest, with the outcomes of its cases.
DIALECTS = {
    "surefire flaky": ('<testcase name="a"><flakyFailure message="once"/></testcase>', ["passed"]),
    "surefire rerun": ('<testcase name="a"><failure/><rerunFailure/><rerunFailure/></testcase>', ["failed"]),
    "surefire time": ('<testcase name="a" time="1,234.56"><failure/></testcase>', ["failed"]),
    "gotestsum rerun": ('<testcase name="a"><failure/></testcase><testcase name="a"/>', ["failed", "passed"]),
    "go build error": ('<testcase name="[build failed]"><error message="Build error"/></testcase>', ["error"]),
    "ctest": ('<testcase name="a" status="notrun"><skipped/><system-out/></testcase>', ["skipped"]),
    "failure and error": ('<testcase name="a"><error/><failure/></testcase>', ["failed"]),
    "skip and error": ('<testcase name="a"><skipped/><error/></testcase>', ["error"]),
    "astral text": ('<testcase name="\U0001d482"><failure>\U0001d483</failure></testcase>', ["failed"]),
    "counts without cases": ("", []),
}


@pytest.mark.parametrize("bom", ["", "\ufeff"], ids=["plain", "bom"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_tools_dialect_is_counted_right(dialect, bom):
    cases, expected = DIALECTS[dialect]
    xml = f'{bom}<?xml version="1.0" encoding="utf-8"?><testsuite tests="7" failures="3">{cases}</testsuite>'
    assert [outcome for _, outcome in outcomes(xml)] == expected


@pytest.mark.parametrize(
    "shape",
    [
        '<testsuite tests="9">{a}{b}</testsuite>',
        '<testsuites><testsuite failures="0">{a}<testsuite>{b}</testsuite></testsuite></testsuites>',
        "<testsuites>{a}{b}</testsuites>",
    ],
)
def test_every_case_counts_once_whatever_the_shape(shape):
    xml = shape.format(a='<testcase name="a"/>', b='<testcase name="b"><failure/></testcase>')
    assert outcomes(xml) == [("a", "passed"), ("b", "failed")]


@pytest.mark.parametrize("escape", ["\x1b", "&#x1B;", "&#27;"])
def test_characters_that_xml_forbids_do_not_hide_a_failure(escape):
    text = f"{escape}[31mwrong\x00&#0;&#xD800; &lt;&#233;"
    xml = f'<testsuite><testcase name="a"><failure>{text}</failure></testcase></testsuite>'
    [case] = parse_junit(xml.encode())
    assert (case.outcome, case.text) == ("failed", "wrong <é")


@pytest.mark.parametrize(
    "data",
    [b"", b"  \n", b"<testsuite><testcase", b"<html/>", b'<!DOCTYPE a [<!ENTITY b "c">]><testsuite>&b;</testsuite>'],
)
def test_an_unreadable_report_is_not_an_empty_one(data):
    with pytest.raises(UnreadableReportError):
        parse_junit(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf8", "utf-16", "utf-32", "iso-8859-1", "euc-jp"])
def test_the_declared_encoding_is_used(encoding):
    xml = f'<?xml version="1.0" encoding="{encoding}"?><testsuite><testcase name="naïve"/></testsuite>'
    assert parse_junit(xml.encode(encoding))[0].name == "naïve"


def test_raw_bytes_in_a_tests_output_do_not_spoil_the_report():
    [case] = parse_junit(
        b'<testsuite><testcase name="caf\xc3\xa9"><failure message="got \xff"/></testcase></testsuite>'
    )
    assert (case.name, case.outcome, case.message) == ("caf\xe9", "failed", "got \ufffd")


def test_a_utf16_report_may_not_define_entities_either():
    with pytest.raises(UnreadableReportError, match="entities"):
        parse_junit('<!DOCTYPE a [<!ENTITY b "c">]><testsuite>&b;</testsuite>'.encode("utf-16"))


def test_an_unknown_encoding_is_read_as_utf8():
    xml = '<?xml version="1.0" encoding="no-such-encoding"?><testsuite><testcase name="naïve"/></testsuite>'
    assert parse_junit(xml.encode())[0].name == "naïve"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_control_codes_are_removed_in_any_encoding(encoding):
    xml = '<testsuite><testcase name="a&#27;[31mb\x9bc"/></testsuite>'
    assert parse_junit(xml.encode(encoding))[0].name == "abc"


def test_reports_of_real_tools_are_counted_right():
    folder = shared_data("junit")
    expected = {
        name: counts
        for name, counts in json.loads((folder / "expected.json").read_text()).items()
        if name.endswith(".xml")
    }
    found = {
        name: asdict(Counts.from_outcomes(case.outcome for case in parse_junit((folder / name).read_bytes())))
        for name in expected
    }
    assert found == expected
    assert {path.name for path in folder.glob("*.xml")} - expected.keys() == {"truncated.xml"}
    with pytest.raises(UnreadableReportError):
        parse_junit((folder / "truncated.xml").read_bytes())
