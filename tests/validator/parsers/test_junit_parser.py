import json
from dataclasses import asdict

import pytest

from selfcorrect.core.verdict import Counts
from selfcorrect.validator.parsers.junit import UnreadableReport, parse_junit
from tests.support.shared import shared_data


def outcomes(xml):
    return [(case.name, case.outcome) for case in parse_junit(xml.encode())]


def test_reports_of_real_tools_are_counted_right():
    folder = shared_data("junit")
    expected = {
        name: counts
        for name, counts in json.loads((folder / "expected.json").read_text()).items()
        if name.endswith(".xml")
    }
    found = {
        name: asdict(Counts.of(case.outcome for case in parse_junit((folder / name).read_bytes()))) for name in expected
    }
    assert found == expected
    assert {path.name for path in folder.glob("*.xml")} - expected.keys() == {"truncated.xml"}
    with pytest.raises(UnreadableReport):
        parse_junit((folder / "truncated.xml").read_bytes())


@pytest.mark.parametrize(
    "shape",
    [
        '<testsuite tests="9">{a}{b}</testsuite>',
        '<testsuites><testsuite failures="0">{a}<testsuite>{b}</testsuite></testsuite></testsuites>',
        "<testsuites>{a}{b}</testsuites>",
    ],
)
def test_j1_every_case_counts_once_whatever_the_shape(shape):
    xml = shape.format(a='<testcase name="a"/>', b='<testcase name="b"><failure/></testcase>')
    assert outcomes(xml) == [("a", "passed"), ("b", "failed")]


@pytest.mark.parametrize("escape", ["\x1b", "&#x1B;", "&#27;"])
def test_j2_characters_that_xml_forbids_do_not_hide_a_failure(escape):
    text = f"{escape}[31mwrong\x00&#0;&#xD800; &lt;&#233;"
    xml = f'<testsuite><testcase name="a"><failure>{text}</failure></testcase></testsuite>'
    [case] = parse_junit(xml.encode())
    assert (case.outcome, case.text) == ("failed", "wrong <é")


@pytest.mark.parametrize(
    "data",
    [b"", b"  \n", b"<testsuite><testcase", b"<html/>", b'<!DOCTYPE a [<!ENTITY b "c">]><testsuite>&b;</testsuite>'],
)
def test_j2_an_unreadable_report_is_not_an_empty_one(data):
    with pytest.raises(UnreadableReport):
        parse_junit(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-1"])
def test_the_declared_encoding_is_used(encoding):
    xml = f'<?xml version="1.0" encoding="{encoding}"?><testsuite><testcase name="naïve"/></testsuite>'
    assert parse_junit(xml.encode(encoding))[0].name == "naïve"
