import pytest

from selfcorrect.authors.stepwise.diagnosis import is_diagnosis_complete, parse_diagnosis
from selfcorrect.core.proposal import RepairTarget

ADD, TOTAL, TEST = (
    RepairTarget("calc.py", "add"),
    RepairTarget("cart.py", "Cart.total"),
    RepairTarget("test_calc.py", "test_add"),
)


@pytest.mark.parametrize(
    ("reply", "cause", "targets"),
    [
        ("Cause: It skips one.\nTarget: cart.py::Cart.total", "It skips one.", [TOTAL]),
        ("It skips one.\n**Target:** `cart.py`", "It skips one.", [TOTAL]),
        ("`total` calls `add` wrongly.", "`total` calls `add` wrongly.", [ADD, TOTAL]),
        ('Sure!\n```json\n{"root_cause": "It skips one.", "targets": ["total"]}\n```\nDone', "It skips one.", [TOTAL]),
        ("<think>add?</think>It skips one. Here is the code:\n```python\ndef add(): ...\n```", "It skips one.", []),
        ("The test is wrong.\nTarget: test_calc.py::test_add", "The test is wrong.", [TEST]),
        ("test_add fails.", "test_add fails.", []),
        ("{not json", "{not json", []),
        ("", "", []),
    ],
)
def test_an_analysis_is_read_in_whatever_form_it_comes(reply, cause, targets):
    diagnosis = parse_diagnosis(reply, [ADD, TOTAL], [TEST])
    assert (diagnosis.cause, list(diagnosis.targets)) == (cause, targets)


def test_an_analysis_ends_where_code_is_announced():
    cause = "The loop starts at the second item, so the first is never added. Start it at the first one."
    assert not is_diagnosis_complete(f"{cause}\n\nHere, the")
    assert is_diagnosis_complete(reply := f"{cause}\n\nHere's how")
    assert parse_diagnosis(reply, [ADD]).cause == cause
