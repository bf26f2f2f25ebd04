"""Prompts that have been through another editor, a word processor or a web page."""

import pytest

from selfcorrect import UsageError
from selfcorrect.core.events import Notice
from selfcorrect.core.typography import normalize_typography
from tests.support.project import Script, block

CODE = "import sys\n\ndef pair(a, b):\n    return [a, b]\n\nif __name__ == '__main__':\n    print(len(sys.argv), 'é')\n"
PROMPT = """Write pair.py.

    >>> pair("a b", 2)
    ['a b', 2]

    $ python pair.py "a b"
    2 é
"""
CURLED = PROMPT.replace('"a b"', "“a b”").replace("'a b'", "‘a b’")


@pytest.mark.parametrize(
    "saved",
    [
        PROMPT.replace("\n", "\r\n").encode("utf-8-sig"),
        PROMPT.encode("utf-16-be"),
        PROMPT.replace(" ", "\u00a0").encode(),
        PROMPT.replace(">>> ", ">>>\u200b ").encode(),
        CURLED.encode("utf-16"),
    ],
    ids=["BOM and CRLF", "UTF-16 without a mark", "no-break spaces", "zero-width space", "curly quotes"],
)
def test_both_examples_count_and_pass(project, saved):
    result = project.write({"prompt.md": saved, "pair.py": CODE}).validate()
    assert (result.status, result.evidence, result.to_dict()["tests"]["passed"]) == ("passed", "prompt-examples", 2)


def test_the_model_sees_what_was_typed_and_the_user_is_told(project):
    assert project.develop(CURLED, Script(block(CODE))).status == "passed"
    assert 'pair("a b", 2)' in project.prompts("draft")[0]
    assert any("Curly quotes" in event.text for event in project.events if isinstance(event, Notice))


@pytest.mark.parametrize(
    ("saved", "cause"),
    [(CURLED.encode("cp1252"), "Windows-1252"), ("Go.\n$ pair –verbose\n1\n", "line 2 of the prompt has a long dash")],
)
def test_what_is_ambiguous_is_refused(project, saved, cause):
    with pytest.raises(UsageError, match=cause):
        project.write({"prompt.md": saved, "pair.py": CODE}).validate()


@pytest.mark.parametrize(
    "prompt",
    [
        "It’s “prose” –really,\u00a0with no example.",
        ">>> curl('\"a\"')  # it’s “fine”\n'“a”'",
        ">>> print(curl('a'))\n“a”",
        ">>> money(1000)\n'1\u00a0000'",
        "$ echo it’s\nit’s ‘quoted’ –ok",
    ],
)
def test_what_is_data_is_kept(prompt):
    assert normalize_typography(prompt)[0] == prompt
