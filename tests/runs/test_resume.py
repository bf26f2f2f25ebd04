import multiprocessing
import os
import random
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

import selfcorrect
from selfcorrect import EnvironmentFailure, UsageError
from tests.support.docker import require_namespaces
from tests.support.model_server import ModelServer, Scripted
from tests.support.project import Project, Script, block, prompt_of, purpose_of
from tests.support.samples import BROKEN, RIGHT, WRONG, returning

FILES = {
    "prompt.md": "Correct calc.py, and write cli.py with twice(x).\n\n>>> twice(2)\n4\n",
    "calc.py": f"# Mine.\r\n{WRONG}".encode(),
    "notes.txt": "Mine too.",
}


def steady_model(request):
    """Give the same reply to the same prompt, however often the run is killed."""
    replies = {"plan": "calc.py\ncli.py", "analyze": "Use a sum.\nTarget: add", "repair": block(RIGHT, "calc.py")}
    is_cli = "`cli.py`" in prompt_of(request).splitlines()[-1]
    draft = block("def twice(x):\n    return add(x, x)") if is_cli else returning("a * b + 1")
    return Scripted(replies.get(purpose_of(request), draft), delay=0.05)


def run_until_killed(project, server, **moment):
    """Return what the run reported before it died: each finished prompt, then its totals if it lived."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.victim"])
    from tests.support import victim

    receiver, sender = context.Pipe(duplex=False)
    # Ollama needs no litellm, in whose import most moments would fall.
    settings = {"model": "ollama/scripted", "api_base": server.root, "sandbox": project.sandbox}
    child = context.Process(
        target=victim.develop, args=(project.root, settings, dict(os.environ), sender), kwargs=moment
    )
    child.start()
    sender.close()
    reports = []
    with suppress(EOFError):
        while True:
            reports.append(receiver.recv())
    child.join()
    return reports, settings


@pytest.mark.no_search
@pytest.mark.parametrize("fifth", range(5 if os.environ.get("ALL_KILL_MOMENTS") else 1))
def test_a_run_killed_at_any_moment_resumes_to_the_same_result(project, tmp_path, fifth):
    before = project.write(FILES).files()
    with ModelServer(steady_model, kind="ollama") as server:
        (*prompts, (seconds, operations)), _ = run_until_killed(project, server)
        expected, after = selfcorrect.resume(dir=project.root), project.files()
        assert (expected.status, expected.attempts, expected.changed) == ("passed", 2, ("calc.py", "cli.py"))
        chance = random.Random(1)
        # Clock times mostly fall in waits. The last file operations are those that write the result.
        moments = [{"seconds": chance.uniform(0, seconds)} for _ in range(20)]
        moments += [{"operations": chance.randint(1, operations)} for _ in range(18)]
        moments += [{"operations": number} for number in chance.sample(range(operations - 20, operations + 1), 12)]
        for number, moment in enumerate(moments[fifth::5]):
            victim = Project(tmp_path / str(number), project.sandbox).write(FILES)
            finished, settings = run_until_killed(victim, server, **moment)
            assert all(data in (before.get(name), after.get(name)) for name, data in victim.files().items()), moment
            assert victim.files().keys() >= before.keys(), moment
            asked = []
            try:
                result = selfcorrect.resume(dir=victim.root, on_event=asked.append)
            except UsageError as error:  # it died before there was a run
                assert ("no run yet" in str(error), finished) == (True, []), moment  # noqa: PT017
                result = selfcorrect.develop(victim.root / "prompt.md", **settings)
            repeated = [
                each.prompt for each in asked if getattr(each, "recalled", True) is False and each.prompt in finished
            ]
            assert (result.status, result.attempts, result.changed) == ("passed", 2, expected.changed), moment
            assert (victim.files(), repeated) == (after, []), moment
    assert len(prompts) == 6


def interrupted(project):
    with pytest.raises(EnvironmentFailure):
        project.write(BROKEN).fix(["It subtracts.", Scripted("no such key", status=401)])
    return project


@pytest.mark.no_search
def test_a_run_that_the_server_failed_goes_on_where_it_was(project):
    assert (interrupted(project).resume(Script(block(RIGHT))).status, project.purposes) == ("passed", ["repair"])


@pytest.mark.no_search
def test_an_edit_made_since_the_interruption_is_not_overwritten(project):
    interrupted(project).write({"calc.py": "# mine\n"})
    assert (project.resume(Script(block(RIGHT))).status, project.read("calc.py")) == ("conflict", "# mine\n")


@pytest.mark.no_search
def test_a_store_of_somebody_elses_making_does_not_choose_the_sandbox(project, monkeypatch, tmp_path):
    require_namespaces()
    with pytest.raises(EnvironmentFailure):
        project.write(BROKEN).fix([Scripted("no such key", status=401)], sandbox="unconfined")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    monkeypatch.setenv("SELFCORRECT_SANDBOX", "local")
    assert project.resume(Script(block(RIGHT)), sandbox=None).sandbox == "local"


def test_with_no_run_there_is_nothing_to_resume(project):
    done = project.cli("resume")
    assert (done.code, "There is no run yet" in done.stderr, list(project.root.iterdir())) == (2, True, [])


FULL_DISK = """
import os, pathlib, shutil, subprocess, sys
import selfcorrect
from selfcorrect.core.events import Judged
source, disk, url, moment = sys.argv[1:]
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], check=True)
root, filler = pathlib.Path(shutil.copytree(source, disk + "/project")), pathlib.Path(disk, "filler")
def fill(event):
    if isinstance(event, Judged) and event.attempt == int(moment):
        subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=1k", "count=4096"], capture_output=True)
try:
    selfcorrect.fix(root, on_event=fill, model="openai/scripted", api_base=url, sandbox="unconfined")
except selfcorrect.EnvironmentFailure:
    print(repr((root / "calc.py").read_text()), sorted(os.listdir(root)))
filler.unlink()
print(selfcorrect.resume(dir=root).status, repr((root / "calc.py").read_text()))
"""


@pytest.mark.no_search
@pytest.mark.parametrize("moment", [0, 1], ids=["at the start", "just before writing"])
def test_a_full_disk_loses_nothing(project, tmp_path, moment):
    require_namespaces()
    (disk := tmp_path / "disk").mkdir()
    with ModelServer(Script(block(RIGHT))) as server:
        isolated = [shutil.which("unshare"), "--user", "--map-root-user", "--mount", sys.executable, "-c", FULL_DISK]
        done = subprocess.run(
            [*isolated, project.write(BROKEN).root, disk, server.url, str(moment)], capture_output=True, text=True
        )
    expected = f"{WRONG!r} ['.selfcorrect', 'calc.py', 'test_calc.py']\npassed {RIGHT!r}\n"
    assert done.stdout == expected, done.stderr
