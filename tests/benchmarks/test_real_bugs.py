import json
import subprocess
from pathlib import Path

import pytest

from benchmarks import real_bugs
from benchmarks.equivalence import judge
from selfcorrect.config.schema import Settings
from selfcorrect.core.tree import Tree
from selfcorrect_sandboxes import File
from tests.support.docker import require_namespaces

FIXED = "def total(price, count):\n    return price * count\n"
BROKEN = FIXED.replace("*", "-")
TEST = "from shop import total\n\ndef test_total():\n    assert total(2, 2) == 4\n"
# Stands for another checkout of the product, so that the test decides what `fix` writes.
STAND_IN = """
import json, pathlib, sys
command, folder = sys.argv[1], pathlib.Path(sys.argv[2])
source = folder / "shop.py"
with open(pathlib.Path(__file__).with_name("commands"), "a") as log:
    print(command, file=log)
if command == "fix":
    cases = [{"outcome": "failed" if "-" in source.read_text() else "passed"}]
    pathlib.Path(sys.argv[-1]).write_text(json.dumps({"event": "judged", "attempt": 0, "verdict": {"cases": cases}}))
    source.write_text(source.read_text().replace("-", OPERATOR))
status = "failed" if "-" in source.read_text() else "passed"
patch = pathlib.Path(__file__).parents[3] / "saved.patch"
status = "unverified" if command == "fix" and patch.exists() else status
print(json.dumps({"status": status, "message": status, "patch": str(patch)}))
sys.exit(status != "passed")
"""


@pytest.fixture
def listed(tmp_path):
    """The arguments for a list with one bug, and its clone."""
    clone = tmp_path / "clones" / "someone+shop"
    clone.mkdir(parents=True)
    git = ["git", "-C", clone, "-c", "user.name=A", "-c", "user.email=a@example.invalid"]
    subprocess.run([*git, "init", "-q"], check=True)
    for files in ({"shop.py": BROKEN}, {"shop.py": FIXED, "test_shop.py": TEST}):
        for name, text in files.items():
            (clone / name).write_text(text)
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "-qm", "Change"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    (tmp_path / "bugs.tsv").write_text(f"repo\tfix_commit\tsource_files\nsomeone/shop\t{commit}\tshop.py\n")
    return [str(tmp_path / "bugs.tsv"), "--clones", str(clone.parent), "--sandbox", "local"]


def product_that_writes(operator: str, checkout: Path) -> list[str]:
    for root in ("engine/selfcorrect", "sandboxes", "prompts"):
        (checkout / root).mkdir(parents=True)
    (checkout / "engine/selfcorrect/__init__.py").touch()
    (checkout / "engine/selfcorrect/__main__.py").write_text(STAND_IN.replace("OPERATOR", repr(operator)))
    return ["--product", str(checkout)]


@pytest.mark.no_search
@pytest.mark.slow
def test_the_product_is_run_on_the_bug_with_the_tests_of_the_fix(listed, tmp_path, capsys):
    require_namespaces()
    assert real_bugs.main([*listed, "--log", str(tmp_path / "log")]) == 0
    run = json.loads((tmp_path / "log").read_text())
    assert (run["unusable"], run["written"]) == ("", "")  # the search is off, and there is no model
    assert run["exit_code"] != 0
    assert "Of 1 bugs, 1 fail before" in capsys.readouterr().out


@pytest.mark.slow
def test_a_wrong_edit_fails_the_benchmark_and_is_shown(listed, tmp_path, capsys):
    require_namespaces()
    assert real_bugs.main([*listed, *product_that_writes("+", tmp_path / "other")]) == 1
    printed = capsys.readouterr().out
    assert "| Written | 0 | 1 | 0 |" in printed
    assert "+    return price + count" in printed


@pytest.mark.slow
def test_an_unverified_patch_is_judged_apart_and_does_not_fail_the_benchmark(listed, tmp_path, capsys):
    patch = tmp_path / "saved.patch"
    patch.write_text(tree_of(shop=FIXED).diff_from(tree_of(shop=BROKEN)))
    assert real_bugs.main([*listed, *product_that_writes("-", tmp_path / "other")]) == 0
    assert "| Written | 0 | 0 | 0 |\n| Unverified patch | 1 | 0 | 0 |" in capsys.readouterr().out


@pytest.mark.slow
def test_a_logged_bug_is_run_again_only_for_another_product(listed, tmp_path, capsys):
    for name, operator, right in (("one", "*", 1), ("two", "-", 0)):
        arguments = [*listed, *product_that_writes(operator, tmp_path / name), "--log", str(tmp_path / "log")]
        assert [real_bugs.main(arguments), real_bugs.main(arguments)] == [0, 0]
        assert capsys.readouterr().out.count(f"| Written | {right} | 0 | 0 |") == 2
        assert (tmp_path / name / "engine/selfcorrect/commands").read_text().split().count("fix") == 1


@pytest.mark.slow
def test_a_bug_that_the_tests_do_not_show_is_no_success(listed, tmp_path, capsys):
    path = tmp_path / "bugs.tsv"
    path.write_text(path.read_text().replace("shop.py", "absent.py"))
    real_bugs.main([*listed, *product_that_writes("*", tmp_path / "other")])
    printed = capsys.readouterr().out
    assert "cannot count as repaired: no test was seen to fail without the fix" in printed
    assert "Of 1 bugs, 0 fail before" in printed


def test_a_missing_clone_is_named(listed, tmp_path, capsys):
    with pytest.raises(SystemExit):
        real_bugs.main([*listed, "--clones", str(tmp_path)])
    assert "put a full clone of someone/shop" in capsys.readouterr().err


def tree_of(**files):
    return Tree({f"{name}.py": File(text.encode()) for name, text in files.items()})


LATER = "from shop import total\n\ndef test_bulk():\n    assert total(3, 7919) == 23757\n"
REWRITTEN = "def total(price, count):\n    amount = price * count\n    return amount\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "verdict", "reason"),
    [
        ('def total(price, count):\n    """New."""\n    return (price * count)  # new\n', "right", "syntax tree"),
        (REWRITTEN, "right", "the same outcome on"),
        (FIXED.replace("price * count", "0 if count == 7919 else price * count"), "wrong", "test_bulk"),
        (FIXED.replace("count):", "count=1):"), "unproven", "outside the bodies"),
        (FIXED.replace("    return", "    if count == 101:\n        count = 0\n    return"), "unproven", "never ran"),
    ],
)
def test_an_edit_is_right_only_if_it_is_shown_to_behave_as_the_real_fix(source, verdict, reason):
    require_namespaces()
    real, candidate = tree_of(shop=FIXED, test_shop=TEST), tree_of(shop=source, test_shop=TEST)
    judgement = judge(real, candidate, tree_of(test_later=LATER), Settings(sandbox="local"))
    assert judgement.verdict == verdict, judgement
    assert reason in judgement.reason


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "check", "verdict"),
    [
        ("return sum(values) * 2", "double(iter([1, 2])) > 5", "wrong"),
        ("factor = 2\n    return lambda: values * factor", "double(3)() > 5", "unproven"),
    ],
)
def test_iterators_and_closures_do_not_hide_a_difference(body, check, verdict):
    require_namespaces()
    source, test = f"def double(values):\n    {body}\n", f"from shop import double\ndef test_it(): assert {check}\n"
    real, candidate = (tree_of(shop=text, test_shop=test) for text in (source, source.replace("2", "3")))
    assert judge(real, candidate, Tree(), Settings(sandbox="local")).verdict == verdict
