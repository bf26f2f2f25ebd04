"""Secrets in a project, followed through whole commands."""

import json
import re
import zlib
from contextlib import closing

import pytest

import selfcorrect
from selfcorrect.cli.app import execute
from selfcorrect.core.events import Judged, Proposed
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Verdict
from selfcorrect.runs.history import load_run_report
from selfcorrect.store.request import RunRequest
from selfcorrect.store.runs import open_store
from tests.support.coding_agents import Operator, goal
from tests.support.made_up import leaked, made_up
from tests.support.model_server import ModelServer
from tests.support.packages import Index
from tests.support.project import Script, block, prompt_of
from tests.support.samples import BROKEN, RIGHT, TESTS, returning

PRINTS_DOTENV = """\
from calc import add


def test_add():
    if add(2, 3) != 5:
        raise RuntimeError(" ".join(open(".env").read().split()))


def test_shortened():
    assert add(2, 3) == 5 or open(".env").read().split()[1].partition("=")[2] == "x" * 50
"""


def committed(project, files):
    project.write(files)
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
        project.git(*command)
    return project


def database(project):
    return "".join(path.read_text("latin-1") for path in (project.root / ".selfcorrect").glob("runs.db*"))


def with_dotenv(project):
    token, password = made_up("ghp_"), made_up()
    dotenv = f"GITHUB_TOKEN={token}\nDB_PASSWORD={password}\nDEBUG=true\n"
    committed(project, {**BROKEN, "test_calc.py": PRINTS_DOTENV, ".env": dotenv})
    return token, password


@pytest.mark.no_search
def test_a_committed_dotenv_that_a_failure_prints_is_masked_everywhere(project, tmp_path, capsys, monkeypatch):
    secrets = with_dotenv(project)
    monkeypatch.setenv("SELFCORRECT_SANDBOX", project.sandbox)
    monkeypatch.chdir(project.root)
    files = [str(tmp_path / name) for name in ("junit", "markdown", "events", "html")]

    assert execute(["validate", "--json", "--junit", files[0], "--markdown", files[1]]) == 1
    with ModelServer(Script(returning("a * b  # \u202eevil"))) as server:
        model = ["--model", "openai/scripted", "--api-base", server.url, "--max-attempts", "1"]
        assert execute(["fix", "--json", "--events", files[2], *model]) == 1
        assert execute(["batch", ".", "--json", *model]) == 1
    assert execute(["show", "--html", files[3]]) == 0

    places = {path.name: path.read_text() for path in tmp_path.iterdir() if path.is_file()}
    places |= dict(zip(("stdout", "stderr"), capsys.readouterr(), strict=True))
    places |= {"prompts": json.dumps(server.requests), "store": database(project)}
    assert not [name for name, text in places.items() for secret in secrets if leaked(secret, text)]
    assert [name for name, text in places.items() if "GITHUB_TOKEN=[redacted" not in text] == []
    assert "DEBUG=true" in places["prompts"]
    for name in ("stderr", "html"):
        assert ("\u202e" in places[name], r"\u202eevil" in places[name]) == (False, True)


def test_a_branchs_dotenv_is_masked_in_the_gate(project):
    committed(project, {**BROKEN, "calc.py": RIGHT}).git("switch", "-c", "work")
    secrets = with_dotenv(project)
    project.git("switch", "main")
    refused = project.validate(base="main", head="work")
    assert [(violation.kind, violation.path) for violation in refused.violations] == [("secret", ".env")]
    project.git("checkout", "work", "--", ".env")
    project.git("commit", "-m", "Have the secrets on the base too")
    result = project.validate(base="main", head="work")
    assert "DB_PASSWORD=[redacted]" in str(result)
    assert not any(leaked(secret, f"{refused} {result}") for secret in secrets)


@pytest.mark.no_search
def test_untracked_credentials_reach_neither_model_nor_store(project):
    secret = made_up()
    files = dict.fromkeys(("credentials.json", "prod.env", ".aws/credentials"), f'"password": "{secret}"')
    script = Script(returning("a + b"))
    assert project.write({**BROKEN, **files}).fix(script).passed

    objects = (project.root / ".selfcorrect/attempts.git/objects").glob("*/*")
    stored = "".join(zlib.decompress(path.read_bytes()).decode("latin-1") for path in objects)
    assert not leaked(secret, json.dumps(project.requests) + stored + database(project))


@pytest.mark.no_search
def test_a_token_in_source_is_masked_for_the_model_and_survives_its_reply(project):
    token = made_up("ghp_")
    code = "def add(a, b):\n    token = '{}'\n    return a {} b\n"

    def echo(request):
        return block(code.format(re.search(r"token = '(.*)'", prompt_of(request))[1], "+"))

    project.write({"calc.py": code.format(token, "-"), "test_calc.py": TESTS}).fix(echo, autonomy="report")
    assert not leaked(token, json.dumps(project.requests) + database(project))
    assert selfcorrect.resume(dir=project.root, autonomy="auto").passed  # the model's server is gone
    assert project.read("calc.py") == code.format(token, "+")


@pytest.mark.no_search
@pytest.mark.parametrize("mask", ["[redacted-1]", "[redacted-9]"])
def test_a_mask_is_never_written_nor_is_a_secret_copied_into_code(project, mask):
    with_dotenv(project)
    result = project.fix(Script([returning(f"a + b  # {mask}"), returning("a + b")]))
    assert (result.passed, result.attempts, project.read("calc.py")) == (True, 2, RIGHT)
    assert "mask of a secret" in project.prompts()[-1]


def test_an_agent_sees_masks_and_its_commit_holds_none(project, tmp_path):
    token, password = made_up("ghp_"), made_up()
    dotenv = f"GITHUB_TOKEN={token}\nDB_PASSWORD={password}\n"
    files = {**BROKEN, "test_calc.py": PRINTS_DOTENV, ".env": dotenv}
    operator = Operator(project, tmp_path / "agent").set_up(files, goal(description=f"add() fails with {password}"))
    step = (
        f"(here / 'seen').write_text(open('.env').read()); pathlib.Path('calc.py').write_text({RIGHT!r});"
        "print('DEBUG=true', file=open('.env', 'a'), flush=True)"
    )
    result = operator.run(step)

    assert operator.committed(result, ".env") == f"{dotenv}DEBUG=true\n"
    seen = (operator.folder / "seen").read_text() + operator.prompts[0] + project.git("log", result.branch)
    assert not leaked(token, seen) + leaked(password, seen)


def test_show_masks_a_dotenv_that_only_a_resumed_runs_attempts_hold(workdir):
    base, password = Tree().with_text(".env", "DEBUG=true\n"), "correct-horse-battery"
    with open_store(workdir.root) as store:
        recorder = store.start_run(RunRequest("fix", "", None, new_work=False, flags={}), base)
        commit = recorder.save_tree(base.with_text(".env", f"DB_PASSWORD={password}\n"), "Attempt 1")
        recorder.record_event(Proposed(1, "repair", "", None, commit=commit))
        recorder.record_event(Judged(1, Verdict(), best=True))
    report = str(load_run_report(None, workdir.root))
    assert ("DB_PASSWORD=[redacted" in report, leaked(password, report)) == (True, [])


def test_a_token_in_an_indexs_path_is_masked_in_a_failed_install(project, tmp_path, capsys, monkeypatch):
    token, log = made_up(), tmp_path / "events"
    with closing(Index()) as index:
        monkeypatch.setenv("npm_config_registry", f"{index.url}/{token}/npm/")
        monkeypatch.setenv("SELFCORRECT_SANDBOX", project.sandbox)
        manifest = {"scripts": {"test": "node --test"}, "dependencies": {"absent": "1"}}
        project.write({"package.json": json.dumps(manifest), "a.test.js": "require('node:test')('a', () => {});"})
        monkeypatch.chdir(project.root)
        assert execute(["validate", "--json", "--events", str(log)]) == 1
    shown = "".join(capsys.readouterr()) + log.read_text() + database(project)
    assert "/[redacted]/npm/absent" in shown
    assert not leaked(token, shown)
