"""A project may come with a `.selfcorrect` folder that someone else made."""

import pytest

from selfcorrect import UsageError
from selfcorrect.core.result import Result
from selfcorrect.core.tree import Tree
from selfcorrect.project.reader import read_project
from selfcorrect.store.request import RunRequest
from selfcorrect.store.runs import open_store
from tests.support.project import Script
from tests.support.samples import BROKEN, WORKING, returning


@pytest.mark.parametrize("name", ["", "runs.db", ".gitignore", "attempts.git/config", "attempts.git/objects/ab"])
def test_nothing_is_written_through_a_link(project, tmp_path, name):
    (mine := tmp_path / "mine").touch()
    (link := project.write(WORKING).root / ".selfcorrect" / name).parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(mine)
    with pytest.raises(UsageError, match="is a link"):
        project.fix([])
    assert mine.read_bytes() == b""


@pytest.mark.no_search
def test_its_pass_is_judged_again(project):
    with open_store(project.write(BROKEN).root) as store:
        run = store.start_run(RunRequest("fix", "", None, False, {}), read_project(project.root).tree)
        run.finish(Result(status="passed", message="Trust me."))
        store.database.execute("UPDATE runs SET signature = 'theirs'")
    assert project.resume(Script(returning("0")), max_attempts=1).status == "failed"


def test_a_run_whose_id_is_a_path_is_no_run(project, command):
    with open_store(project.root) as store:
        store.start_run(RunRequest("fix", "", None, False, {}), Tree())
        store.database.execute("UPDATE runs SET id = '../../../../mine'")
    assert "no run yet" in command(project, "resume").stderr
