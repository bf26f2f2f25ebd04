"""Which of a candidate's test ids stand for ids of the base that change from run to run."""

import pytest

from selfcorrect.execution.stable_ids import ChangingIds


@pytest.mark.parametrize(
    ("first", "again", "now", "matches"),
    [
        (
            ["t[a-17]", "t[b-52]"],
            ["t[b-9]", "t[a-3]"],
            ["t[b-4]", "t[a-8]"],
            {"t[a-8]": "t[a-17]", "t[b-4]": "t[b-52]"},
        ),
        (["t[17]", "t[52]"], ["t[9]", "t[3]"], ["t[4]"], {"t[4]": "t[17]"}),
        (["t[2020-01-01]", "t[17]"], ["t[2020-01-01]", "t[9]"], ["t[2021-01-01]", "t[4]"], {"t[2021-01-01]": "t[17]"}),
        (["t[2020-01-01]"], ["t[2020-01-01]"], ["t[2021-01-01]"], {}),
        (["t[a-17]"], ["t[a-9]"], ["t[b-4]", "u[a-4]"], {}),
        (["t[17]", "t[52]"], ["t[9]"], ["t[4]", "t[5]"], {}),
        (["at 1:05 > ok"], ["at 1:06 > ok"], ["at 1:07 > no", "at 1:07 > ok"], {"at 1:07 > ok": "at 1:05 > ok"}),
        (["t[x+/=-k]"], ["t[yz-k]"], ["t[q/-j]", "t[q/-k]"], {"t[q/-k]": "t[x+/=-k]"}),
    ],
)
def test_an_id_stands_for_one_that_changed_in_the_same_place_on_the_base(first, again, now, matches):
    first, again, now = ([f"file::{name}" for name in names] for names in (first, again, now))
    ids = ChangingIds()
    ids.learn(first, again)
    assert ids.match(first, now) == {f"file::{new}": f"file::{old}" for new, old in matches.items()}
