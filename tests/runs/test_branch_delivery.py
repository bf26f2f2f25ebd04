import os

import pytest

import selfcorrect
from selfcorrect import UsageError
from selfcorrect.store.recorder import RunRecorder
from tests.support.project import Project, Script, block
from tests.support.samples import BROKEN, PROMPT, RIGHT, TESTS, WRONG, returning

pytestmark = pytest.mark.no_search

THREE_TESTS = TESTS + "\n\ndef test_more():\n    assert add(2, 2) == 4\n"


@pytest.fixture(autouse=True)
def _no_identity(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.delenv(f"GIT_{name}", raising=False)


def committed(project, files, **settings):
    project.write(files).git("init")
    for key, value in settings.items():
        project.git("config", key.replace("_", "."), value)
    project.git("add", ".")
    project.git("commit", "-m", "Start")
    return project


def subjects(project, branch="work"):
    return project.git("log", "--reverse", "--format=%s", f"main..{branch}").splitlines()


def test_a_commit_for_each_attempt_that_the_result_builds_on(project, command):
    committed(project, {**BROKEN, "test_calc.py": THREE_TESTS, ".gitignore": "*.log\n", "README": "old\n"})
    project.write({"README": "staged\n", ".env": "A=1\n", "debug.log": "ignored\n", "notes.txt": "mine\n"})
    project.git("add", "README")
    for hook in ("reference-transaction", "post-index-change", "pre-commit"):
        project.write({f".git/hooks/{hook}": f"#!/bin/sh\ntouch {project.root}/hook-ran\n"})
        (project.root / ".git/hooks" / hook).chmod(0o755)
    before = project.files(), (project.root / ".git/index").read_bytes()
    replies = [returning("a + b if b < 3 else 0"), returning("None"), returning("a + b")]

    result = project.fix(Script(replies, analyze="<think>Musing.</think>It is \x1b[31mwrong."), branch="work")

    assert (result.status, result.branch, result.changed) == ("passed", "work", ("calc.py",))
    assert (project.files(), (project.root / ".git/index").read_bytes()) == before
    assert project.git("branch", "--show-current") == "main"
    assert subjects(project) == ["Repair calc.py", "Redraft calc.py"]
    log = project.git("log", "--format=%an %B", "main..work")
    assert f"Attempt 3 of selfcorrect run {result.run}. It passes: 3 passed." in log
    assert log.startswith("selfcorrect ")
    assert not any(word in log for word in ("Attempt 2", "Musing", "\x1b"))
    assert project.git("diff", "--name-only", "main", "work") == "calc.py"
    assert project.git("show", "work:calc.py") == RIGHT.strip()
    assert "not on the branch: README, notes.txt." in result.notes[-1]

    project.git("branch", "merged", "work")
    assert "on merged too" in command(project, "undo").stdout
    project.git("branch", "-f", "merged", "main")
    project.git("worktree", "add", str(project.root.parent / "other"), "work")
    assert "is checked out" in command(project, "undo").stdout
    project.git("worktree", "remove", str(project.root.parent / "other"))
    tip = project.git("rev-parse", "work")
    project.git("branch", "-f", "work", "work~")
    assert command(project, "undo", "--json").json["status"] == "conflict"
    project.git("branch", "-f", "work", tip)
    assert command(project, "undo", "--json").json["branches"] == ["work"]
    assert project.git("branch", "--list", "work") == ""


def test_a_subfolder_with_autocrlf_and_uncommitted_work(project):
    inner = Project(project.root / "app", project.sandbox)
    inner.write({name: text.replace("\n", "\r\n").encode() for name, text in BROKEN.items()})
    committed(project, {"top.txt": "top\n"}, core_autocrlf="true", user_name="Ada", user_email="ada@example.invalid")
    inner.write({"calc.py": f"# Mine.\n{WRONG}".replace("\n", "\r\n").encode()})

    result = inner.fix(Script(block(f"# Mine.\n{RIGHT}")), branch="work")

    assert subjects(project) == ["Keep uncommitted changes to calc.py", "Repair calc.py"]
    assert project.git("diff", "--numstat", "work~", "work") == "1\t1\tapp/calc.py"
    assert project.git("cat-file", "-s", "work:app/calc.py") == str(len(f"# Mine.\n{RIGHT}"))
    assert project.git("log", "-1", "--format=%an", "work") == "Ada"
    assert result.notes[1:] == ("The branch's first commit holds your uncommitted changes to calc.py.",)


def test_a_failed_run_commits_its_new_files_and_resume_moves_its_own_branch(project, command):
    committed(project, {"prompt.md": PROMPT})
    script = Script([returning("a - b"), returning("a + b")])
    failed = project.develop(PROMPT, script, branch="work", max_attempts=1)
    assert (failed.status, failed.branch, subjects(project)) == ("failed", "work", ["Draft calc.py"])
    project.write({"later.txt": "later\n"}).git("add", "later.txt")
    project.git("commit", "-m", "Later")

    resumed = project._with_model(
        script, {"max_attempts": 2}, lambda **given: selfcorrect.resume(dir=project.root, **given)
    )

    assert (resumed.status, subjects(project)) == ("passed", ["Draft calc.py", "Repair calc.py"])
    assert project.git("rev-parse", "work~2") == project.git("rev-parse", "main~")
    assert "calc.py" not in project.files()


def test_a_run_that_dies_after_making_its_branch_resumes(project, monkeypatch):
    committed(project, BROKEN)
    with monkeypatch.context() as patch:
        patch.setattr(RunRecorder, "finish", lambda *_: exit())
        with pytest.raises(SystemExit):
            project.fix(Script(returning("a + b")), branch="work")
    assert subjects(project) == ["Repair calc.py"]

    assert selfcorrect.resume(dir=project.root).status == "passed"
    assert subjects(project) == ["Repair calc.py"]


def test_a_failed_fix_makes_no_branch(project):
    result = committed(project, BROKEN).fix(Script(returning("a * b")), branch="work", max_attempts=1)
    assert (result.status, result.branch, project.git("branch", "--list", "work")) == ("failed", None, "")


def test_a_file_that_needs_a_filter_is_left_as_a_patch(project):
    committed(project, {**BROKEN, ".gitattributes": "calc.py filter=crypt\n"})
    project.git("config", "filter.crypt.clean", f"touch {project.root}/filter-ran; cat")

    result = project.fix(Script(returning("a + b")), branch="work")

    assert (result.status, project.git("branch", "--list", "work")) == ("conflict", "")
    assert result.patch
    assert "filter-ran" not in project.files()


@pytest.mark.parametrize("name", ["", "-x", "a b", "a..b", "HEAD", "refs/heads/x", "main", "MAIN", "main/x", "topic"])
def test_a_bad_or_taken_name_is_refused_before_anything_starts(project, name):
    committed(project, BROKEN).git("branch", "topic/one")
    with pytest.raises(UsageError, match=r"cannot name a branch|exists already"):
        project.fix(Script(), branch=name)
    assert not (project.root / ".selfcorrect").exists()


def test_a_project_that_git_has_no_commit_of_is_refused(project):
    with pytest.raises(UsageError, match="needs a git repository"):
        project.write(BROKEN).fix(Script(), branch="work")
    project.git("init")
    with pytest.raises(UsageError, match="needs a commit"):
        project.fix(Script(), branch="work")
    committed(project, {".gitignore": "private/\n"})
    with pytest.raises(UsageError, match="Git ignores"):
        Project(project.root / "private", project.sandbox).write(BROKEN).fix(Script(), branch="work")
