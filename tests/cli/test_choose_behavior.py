"""The question at the terminal about a call on which passing drafts differ."""

import io

import pytest
from rich.console import Console

from selfcorrect.cli.interactive import TerminalDecider
from selfcorrect.report.progress import ProgressView


@pytest.mark.parametrize(
    ("typed", "answer"),
    [
        ("B\n", "raises ValueError"),
        ("[1,2]\n", "returns [1, 2]"),
        ('hello\n"hello"\n', "returns 'hello'"),
        ("\n", None),
        ("", None),
    ],
)
def test_the_user_picks_an_outcome_types_a_value_or_skips(monkeypatch, typed, answer):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed.encode()), "utf-8"))
    console = Console(file=(shown := io.StringIO()))
    decider = TerminalDecider(console, ProgressView(console))
    assert decider.choose_behavior("f([])", ["returns [bold]", "raises ValueError"]) == answer
    assert "f([]):\n  a) returns [bold]\n  b) raises ValueError\n" in shown.getvalue()
