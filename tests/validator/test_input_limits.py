"""Input past a limit of docs/reference/limits.md is refused by a process that has too little memory to hold it."""

import os
import sys

import pytest

from tests.support.samples import WORKING

CAP = 160 * 2**20
CAPPED = [
    sys.executable,
    "-c",
    f"import os, resource as r, sys; r.setrlimit(r.RLIMIT_DATA, ({CAP}, {CAP})); os.execv(sys.argv[1], sys.argv[1:])",
]


def refusal(project, *arguments):
    done = project.cli(*arguments, "--json", prefix=CAPPED)
    assert done.code == 2, done.stderr
    return done.json["message"]


def grow(path, size):
    path.touch()
    os.truncate(path, size)  # it takes no room on disk


@pytest.mark.parametrize(
    ("path", "arguments", "reason"),
    [
        ("data.bin", ["validate"], "200 MiB"),
        ("pyproject.toml", ["validate"], "MiB"),
        ("selfcorrect.toml", ["validate"], "larger than 1 MiB"),
        (".gitignore", ["validate"], "larger than 1 MiB"),
        ("prompt.md", ["develop", "prompt.md"], "larger than 1 MiB"),
    ],
)
def test_a_huge_file(project, path, arguments, reason):
    grow(project.write(WORKING).root / path, 2**33)
    assert reason in refusal(project, *arguments)


def test_too_many_files(project):
    for number in range(20_001):
        os.close(os.open(project.root / str(number), os.O_CREAT))
    assert "20,000 files" in refusal(project, "validate")


def test_a_huge_commit(project):
    project.write(WORKING).git("init")
    project.git("add", ".")
    project.git("commit", "-m", "Base")
    grow(project.root / "part", 2**20)
    blob = project.git("hash-object", "-w", "part")
    entries = (word for number in range(201) for word in ("--cacheinfo", f"100644,{blob},part{number}"))
    project.git("update-index", "--add", *entries)
    project.git("commit", "-m", "Huge")
    assert "200 MiB" in refusal(project, "validate", "--base", "HEAD~")


def test_findings_past_a_hundred_are_left_out_and_still_counted(project):
    tests = "import pytest\n@pytest.mark.parametrize('n', range(101))\ndef test_it(n):\n    pytest.fail('no', False)\n"
    result = project.write({"test_it.py": tests}).validate()
    assert (len(result.findings), result.tests.failed) == (100, 101)
