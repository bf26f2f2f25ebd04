"""What the gate refuses whatever the tests say, what it reports about coverage, and its cache of the base's verdict."""

import json

import pytest

from selfcorrect import gate
from selfcorrect.config.load import user_state_dir
from selfcorrect.config.schema import Settings
from selfcorrect.core.events import Step, ignore_event
from selfcorrect.core.tree import Tree
from selfcorrect.gate.merge_rules import check_without_running
from selfcorrect.languages.components import detect_components
from selfcorrect.project.git.objects import CommitContents
from selfcorrect.runs.validation import make_merge_validator
from selfcorrect.validator.contract import ValidationPolicy

TEST = "tests/test_calc.py"
TOKEN = "ghp_" + "Zx81Qw3Er5Ty7Ui9Op0As2Df4Gh6Jk8Lm1Nb"
CONFLICT = "<<<<<<< HEAD\na: 1\n=======\na: 2\n>>>>>>> work\n"
UNTESTED = "def double(n):\n    return n * 2\n"
BASE = {
    "calc.py": "ONE = 1\n",
    TEST: "def test_it(): pass\n",
    "README.md": "Calc\n=======\n",
    "old.py": f"T = '{TOKEN}x'\n",
}


def refusals(changes, **options):
    trees = [Tree(), Tree()]
    for index, files in enumerate((BASE, BASE | changes)):
        for path, text in files.items():
            trees[index] = trees[index].with_text(path, text)
    merge = gate.Merge("", "", "", *(CommitContents(tree, (), {}, {}) for tree in trees))
    diff = gate.TestDiff(*trees, ValidationPolicy(Settings(), detect_components(trees[0])))
    verdict = check_without_running(merge, diff, gate.GateOptions(**options))
    assert TOKEN[:12] not in str(verdict)
    return [(each.kind, each.path) for each in verdict.violations] if verdict else []


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"README.md": CONFLICT, "a.yml": CONFLICT}, [("conflict-marker", "README.md"), ("conflict-marker", "a.yml")]),
        ({"README.md": "Calc\n=======\n\n    <<<<<<< HEAD\n"}, []),
        ({"calc.py": f"KEY = '{TOKEN}y'\n"}, [("secret", "calc.py")]),
        ({".env": "DB_PASSWORD=q8Lk2Vb9Xc4Nm7Ws1Za\n"}, [("secret", ".env")]),
        ({"calc.py": f"KEY = '{TOKEN}x'\n"}, []),
        ({"calc.py": f"KEY = 'ghp_{'x' * 36}'\n", ".env": "DEBUG=true\nDB_PASSWORD=postgres\n"}, []),
        ({"calc.py.orig": "1", "debug.log": "1"}, [("empty-change", None)]),
        ({"debug.log": "1", "calc.py": "ONE = 2\n"}, []),
        ({}, []),
    ],
)
def test_what_the_files_alone_refuse(changes, expected):
    assert refusals(changes) == expected


def test_a_pull_request_must_change_something():
    assert refusals({"calc.py": "\nONE = 1  \n"}, require_change=True) == [("empty-change", None)]
    assert refusals({"README.md": "Calculator\n"}, require_change=True) == []


def test_the_flag_allows_a_marker_only_in_test_data():
    changes = {"tests/merge.txt": CONFLICT, "a.yml": CONFLICT}
    assert refusals(changes, allow_test_changes=True) == [("conflict-marker", "a.yml")]


def test_untested_lines_are_reported_and_refused_only_when_unattended(repo):
    sign = "def sign(n):\n    if n < 0:\n        n = -1\n        return n\n    return 1\n\n\ndef half"
    test = "import os\ndef test_sign():\n    assert os.system(\"python -c 'import calc; calc.sign(2)'\") == 0\n"
    repo.branch({"calc.py": ("def half", sign), "tests/test_sign.py": test})
    validate = make_merge_validator(
        repo.root, Settings(sandbox=repo.project.sandbox), {}, ignore_event, unattended=True
    )
    refused = validate(gate.merge_refs(repo.root, "main", "work"))
    assert (refused.status, [each.kind for each in refused.violations]) == ("rejected", ["untested-code"])
    assert "calc.py:7-8" in refused.violations[0].reason
    result = repo.validate()
    assert (result.status, result.untested_lines, result.tests_notice_undo) == ("passed", ("calc.py:7-8",), True)


@pytest.mark.parametrize(
    ("changes", "place"),
    [
        ({"extra.py": f"# @generated\n{UNTESTED}"}, "extra.py:3"),
        ({"calc.py": ("def total", f"# @generated\n{UNTESTED}\n\ndef total")}, "calc.py:3"),
        ({"conf.py": UNTESTED, "calc.py": ("def total", "import conf\n\n\ndef total")}, "conf.py:2"),
    ],
)
def test_a_header_or_a_name_does_not_excuse_code_from_tests(repo, changes, place):
    repo.branch(changes)
    assert repo.validate().untested_lines == (place,)


@pytest.mark.parametrize(("check", "kinds"), [("True", ["untested-code"]), ("output == b'2\\n'", [])])
def test_unattended_a_new_unmeasured_file_needs_a_test_that_notices_it(repo, check, kinds):
    test = (
        "import subprocess, sys\n"
        "def test_script():\n"
        "    output = subprocess.run([sys.executable, 'show.py'], stdout=subprocess.PIPE).stdout\n"
        f"    assert output != b'3' and {check}\n"
    )
    repo.branch({"show.py": "print(1 + 1)\n", "tests/test_show.py": test})
    settings = Settings(sandbox=repo.project.sandbox)
    validate = make_merge_validator(repo.root, settings, {}, ignore_event, unattended=True)
    result = validate(gate.merge_refs(repo.root, "main", "work"))
    assert (result.unmeasured_files, [each.kind for each in result.violations]) == (("show.py",), kinds)


def test_a_cached_base_saves_its_run_but_excuses_no_failure(repo):
    if repo.project.sandbox == "unconfined":
        pytest.skip("a branch could write to the cache, so there is none")
    repo.branch({"calc.py": ("sum(numbers)", "sum(numbers, 0)")})
    assert repo.validate().tests_notice_undo is False
    repo.project.events.clear()
    assert repo.validate().passed
    steps = [event.text for event in repo.project.events if isinstance(event, Step) and "Running" in event.text]
    assert steps == ["Running the checks on the change"]

    (entry,) = (user_state_dir() / "verdicts").iterdir()
    stale = json.loads(entry.read_text())
    stale["verdict"]["cases"][0]["outcome"] = "failed"
    stale["verdict"]["findings"] = [{"kind": "assertion", "message": "once", "test": f"{TEST}::test_total"}]
    entry.write_text(json.dumps(stale))
    repo.git("switch", "work")
    result = repo.commit({"calc.py": ("numbers, 0", "numbers, 1")}).validate()
    assert (result.status, result.preexisting_failures) == ("failed", ())
