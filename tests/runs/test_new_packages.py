"""A package that is neither well known nor in the request is not downloaded or written without the user's consent."""

import io
from contextlib import closing, nullcontext
from types import SimpleNamespace

import pytest
from rich.console import Console

from selfcorrect.cli.interactive import TerminalDecider
from selfcorrect.core.interaction import Decision
from selfcorrect.dependencies.indexes import IndexConfig
from tests.support.coding_agents import Operator, goal
from tests.support.packages import Index
from tests.support.project import Script, block
from tests.support.samples import BROKEN, PROMPT, RIGHT, WORKING, WRONG

DOCS = "docs/requirements.txt"  # the sandbox does not install it, which keeps these tests fast


def adding(package, path=DOCS, code=RIGHT):
    return block(code, "calc.py") + block(package, path, "text")


class Answers:
    def __init__(self, *actions):
        self.actions, self.asked = list(actions), []

    def allow_package(self, name, file):
        self.asked.append(name)
        return Decision(self.actions.pop(0))

    def hint(self, reason):
        return None


@pytest.mark.no_search
def test_an_invented_package_is_not_downloaded_and_the_model_does_without_it(project, monkeypatch):
    with closing(Index()) as index:
        index.add_wheel("made-up")
        monkeypatch.setattr(
            IndexConfig, "from_user_config", lambda: IndexConfig(pip=(("index-url", f"{index.url}/simple"),))
        )
        result = project.write(BROKEN).fix(Script([adding("made-up", "requirements.txt"), block(RIGHT)]))
    assert (result.status, result.changed, result.new_packages, index.requests) == ("passed", ("calc.py",), (), [])
    assert "made-up (requirements.txt) is neither a well-known package" in project.prompts()[-1]


def test_a_refused_package_is_neither_kept_nor_in_a_patch(project):
    result = project.develop(PROMPT, Script(adding("made-up")), max_attempts=2, keep_best=True)
    assert (result.passed, result.patch, list(project.files())) == (False, None, ["prompt.md"])
    assert "--new-packages 'known,made-up'" in result.message


def test_a_well_known_package_and_one_from_the_request_are_written_and_reported(project):
    result = project.develop(f"{PROMPT}\nUse the made-up package.", Script(adding("Sphinx\nmade_up")))
    assert (result.status, result.to_dict()["new_packages"]) == ("passed", ["made-up", "sphinx"])
    assert project.read(DOCS) == "Sphinx\nmade_up\n"


@pytest.mark.no_search
def test_the_user_is_asked_once_for_a_package_even_across_a_resume(project):
    replies = [adding("refused"), adding("refused", code=WRONG), adding("allowed\nlater")]
    first, second = Answers("reject", "accept", "stop"), Answers("accept")
    stopped = project.write(BROKEN).fix(Script(replies), decider=first)
    assert (stopped.status, first.asked) == ("interrupted", ["refused", "allowed", "later"])
    assert DOCS not in project.files()
    result = project.resume(Script(), decider=second)
    assert (result.status, result.new_packages, second.asked) == ("passed", ("allowed", "later"), ["later"])


@pytest.mark.parametrize(("typed", "action"), [("what?\nY\n", "accept"), ("\n", "reject"), ("", "stop")])
def test_only_a_yes_at_the_terminal_allows_a_package(monkeypatch, typed, action):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed.encode()), "utf-8"))
    decider = TerminalDecider(Console(file=(screen := io.StringIO())), SimpleNamespace(paused=nullcontext))
    assert decider.allow_package("made-up", DOCS).action == action
    assert "Allow made-up?" in screen.getvalue()


def test_an_agent_is_told_and_only_the_known_package_is_committed(project, tmp_path):
    operator = Operator(project, tmp_path / "agent").set_up(BROKEN, goal())
    steps = ({"calc.py": RIGHT, "web/package.json": f'{{"dependencies": {{"{name}": "1"}}}}'} for name in ("mad", "ms"))
    result = operator.run(*steps)
    assert (result.status, result.new_packages) == ("passed", ("ms",))
    assert "mad (web/package.json) is neither" in operator.prompts[1]
    assert "mad" not in operator.committed(result, "web/package.json")


def test_the_gate_fails_a_branch_until_the_user_allows_its_package(project):
    project.write(WORKING).git("init")
    for files, branch in ((WORKING, "base"), ({DOCS: "made-up\nsphinx", "prompt.md": "Use `made-up`."}, "work")):
        project.write(files).git("switch", "-c", branch)
        project.git("add", "-A")
        project.git("commit", "-m", "Change")
    result = project.validate(base="base")
    assert (result.status, result.failure, result.new_packages) == ("failed", "dependency", ("made-up", "sphinx"))
    assert [finding.message.split()[0] for finding in result.findings] == ["made-up"]
    result = project.validate(base="base", new_packages="known,made-up")
    assert (result.status, result.new_packages) == ("passed", ("made-up", "sphinx"))
