"""The safeguards on an agent's change: clean terminal output, every kind of check, and undo."""

import json
import shutil
from pathlib import Path

import pytest

from selfcorrect import HeadlessClient, Profile
from selfcorrect.authors.external.output import OutputParser
from tests.support.coding_agents import goal, program
from tests.support.samples import BROKEN, RIGHT, WRONG

ROOT = Path(__file__).parents[3]


def test_the_agent_gets_a_plain_terminal_and_the_callers_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    command = program(tmp_path, "import json, os; print('\\x1b[1m' + json.dumps(list(os.environ.items())))")
    with HeadlessClient(Profile.from_command(command), tmp_path, env={"MINE": "yes"}) as client:
        [output] = client.send("go")
    plain = {"NO_COLOR": "true", "TERM": "dumb", "FORCE_COLOR": "0", "COLUMNS": "80", "LINES": "24"}
    assert dict(json.loads(output.content)).items() >= {**plain, "NO_CLEAR_LINE": "true", "MINE": "yes"}.items()
    assert output.raw == f"\x1b[1m{output.content}"


@pytest.mark.parametrize(
    ("line", "kind", "metadata"),
    [
        ("I will change add().", "ai-response", {}),
        ("Applied edit to calc.py", "tool-call", {"path": "calc.py"}),
        ("Commit 1a2b3c4 Fix add", "status", {}),
        ("Tokens: 794 sent, 57 received.", "status", {"sent": "794", "received": "57"}),
        ("litellm.BadRequestError: no", "error", {}),
        ("Model openai/x has hit a token limit!", "error", {}),
        ("Only 3 reflections allowed, stopping.", "error", {}),
    ],
)
def test_aiders_lines_are_typed(line, kind, metadata):
    [output] = OutputParser(Profile.load("aider")).parse(line)
    assert (output.type, output.metadata) == (kind, metadata)


def test_types_and_the_projects_own_rules_are_checked_and_the_commit_can_be_reverted(operator, project):
    rules = """
        typecheck = "! grep -H untyped calc.py"

        [[checks]]
        name = "no-todo"
        command = "! grep TODO calc.py"
    """
    operator.set_up({**BROKEN, "selfcorrect.toml": rules}, goal(max_attempts=3))
    result = operator.run(*({"calc.py": f"{RIGHT}{tail}"} for tail in ("# untyped\n", "# TODO\n", "")))
    assert (result.status, result.attempts) == ("passed", 3)
    assert ("# untyped" in operator.prompts[1], "# TODO" in operator.prompts[2]) == (True, True)
    project.git("merge", "-q", result.branch)
    project.git("revert", "--no-edit", result.goals[0].commit)
    assert project.read("calc.py") == WRONG


def test_the_shipped_goal_is_reached_on_our_own_source(operator, project):
    """Without the manifest, so that nothing is installed."""
    for folder in ("engine", "sandboxes", "prompts"):
        shutil.copytree(ROOT / folder, project.root / folder, ignore=shutil.ignore_patterns("__pycache__"))
    operator.set_up({}, (ROOT / "examples/operator/GOALS.toml").read_text())
    path, start = "engine/selfcorrect/cli/app.py", "def execute(arguments: list[str]) -> int:\n"
    logging = '    import logging\n\n    logging.getLogger(__name__).debug("Command received")\n'
    result = operator.run({path: project.read(path).replace(start, start + logging)})
    assert (result.status, result.changed) == ("passed", (path,))
    assert logging in operator.committed(result, path)
