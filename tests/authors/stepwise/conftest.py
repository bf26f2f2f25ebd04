import pytest

from selfcorrect.authors import Task
from selfcorrect.authors.model.edits import apply_reply
from selfcorrect.core.proposal import Target
from selfcorrect.core.settings import Settings
from selfcorrect.core.verdict import Verdict
from selfcorrect.llm import Reply
from selfcorrect.project.reader import read_project
from selfcorrect.validator import Contract, Policy
from selfcorrect.validator.toolchains import detect


@pytest.fixture
def edit(workdir):
    """Applies a reply to the files given, and returns the text of each file that it changed."""

    def apply(files, reply, target="tally.py", *, findings=(), cut_off=False, goal=""):
        snapshot = read_project(workdir.write(files).root)
        contract = Contract(snapshot.tree, Policy(Settings(), detect(snapshot.tree), goal), {}, Verdict())
        task = Task(contract, False, snapshot.reserves, lambda tree: {})
        edited = apply_reply(
            Reply(reply, cut_off, 0, 64, 0), task, snapshot.tree, [Target(*target.split("::"))], findings
        )
        apply.notes = edited.notes
        changes = edited.tree.changes_from(snapshot.tree)
        return {path: edited.tree[path].data.decode("latin-1") if path in edited.tree else None for path in changes}

    return apply
