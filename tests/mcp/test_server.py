"""The official client drives the server: over stdio where work is done, and in this process where it is refused."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import asynccontextmanager

import psutil
import pytest
from mcp import Client, StdioServerParameters

from selfcorrect.config.load import user_state_dir
from selfcorrect.config.schema import Settings
from selfcorrect.core.events import Progress
from selfcorrect.mcp import worker
from selfcorrect.mcp.server import build_server
from tests.support.made_up import made_up
from tests.support.model_server import ModelServer, Scripted
from tests.support.project import Project, Script, block
from tests.support.samples import BROKEN, PROMPT, RIGHT, TESTS, WORKING, WRONG

TOOLS = {"validate", "run_command", "fix", "develop", "list_runs", "show_run"}


class Session:
    def __init__(self, client):
        self.client, self.progress = client, []

    async def call(self, tool, **arguments):
        """Return the reply's data and its text."""
        reply = await self._send(tool, arguments)
        assert not reply.is_error, reply.content[0].text
        return reply.structured_content, reply.content[0].text

    async def refusal(self, tool, **arguments):
        reply = await self._send(tool, arguments)
        assert reply.is_error, reply
        return reply.content[0].text

    async def cancel(self, tool, *, when, **arguments):
        call = asyncio.ensure_future(self._send(tool, arguments))
        while not when():
            assert not call.done(), call.result()
            await asyncio.sleep(0.02)
        call.cancel()
        await asyncio.wait([call])

    async def _send(self, tool, arguments):
        self.progress, numbers = [], []

        async def on_progress(number, total, message):
            numbers.append(number)
            self.progress.append(message)

        reply = await self.client.call_tool(tool, arguments, progress_callback=on_progress)
        assert numbers == sorted(set(numbers))
        return reply


def server_arguments(project, *flags):
    return ["-m", "selfcorrect", "mcp", str(project.root), "--sandbox", project.sandbox, *flags]


@asynccontextmanager
async def over_stdio(project, *flags, **client):
    server = StdioServerParameters(command=sys.executable, args=server_arguments(project, *flags), env=dict(os.environ))
    async with Client(server, **client) as connected:
        yield Session(connected)


def in_process(root, use):
    """Call `use` with a session. There is no worker, so a call that is not refused at once fails."""

    async def main():
        async with Client(build_server(root, {}, None)) as client:
            return await use(Session(client))

    return asyncio.run(main())


def sleeping():
    """Return the `sleep` commands below this process."""
    found = []
    for child in psutil.Process().children(recursive=True):
        try:
            found += [child] if child.cmdline()[:1] == ["sleep"] else []
        except psutil.Error:
            continue
    return found


@pytest.mark.no_search
def test_the_client_drives_every_tool(project):
    secret = made_up("ghp_")
    project.write({**BROKEN, "new/prompt.md": PROMPT, ".gitignore": "new/\n"}).git("init", "-q")
    project.git("add", "-A")
    project.git("commit", "-qm", "Start")
    project.write({".env": f"TOKEN={secret}\n"})
    model = ModelServer(Script(block(RIGHT), plan="calc.py", tests=block(TESTS)), kind="ollama")

    async def main():
        async with over_stdio(project, "--model", "ollama/scripted", "--api-base", model.root, "--verbose") as session:
            result, text = await session.call("validate")
            assert (result["status"], result["tests"]["failed"], result["sandbox"]) == ("failed", 1, project.sandbox)
            assert text.startswith("FAILED")
            assert "test_calc.py::test_add" in text
            assert "Running the checks" in session.progress

            command = f"ls -A; python -c 'import calc; print(calc.add(5, 3))'; echo {secret}; touch left; exit 7"
            ran, text = await session.call("run_command", command=command)
            assert (ran["exit_code"], ran["output"].split()[-2:]) == (7, ["2", "[redacted]"])
            assert ".env" not in ran["output"]
            assert secret not in text
            assert (await session.call("run_command", command="ls left"))[0]["exit_code"] != 0
            assert "left" not in project.files()

            fixed, _ = await session.call("fix", files=["calc.py"])
            assert (fixed["status"], fixed["changed"], project.read("calc.py")) == ("passed", ["calc.py"], RIGHT)
            assert any(message.startswith("Attempt 1") for message in session.progress)
            assert [run["run"] for run in (await session.call("list_runs"))[0]["runs"]] == [fixed["run"]]
            shown, text = await session.call("show_run", run=fixed["run"])
            assert shown["summary"]["outcome"] == "passed"
            assert "+    return a + b" in text

            project.write({"calc.py": WRONG, "test_calc.py": TESTS.replace("add(2, 3) == 5", "True")})
            (project.root / ".env").unlink()
            assert (await session.call("validate", base="main"))[0]["status"] == "rejected"

            built, _ = await session.call("develop", prompt_file="new/prompt.md")
            assert (built["status"], project.read("new/calc.py")) == ("passed", RIGHT)
            return set(psutil.Process().children(recursive=True)) - earlier

    earlier = set(psutil.Process().children(recursive=True))
    with model:
        started = asyncio.run(main())
    assert psutil.wait_procs(started, timeout=60)[1] == []
    [text] = (log.read_text(encoding="utf-8") for log in user_state_dir().glob("logs/*"))
    assert "sandbox: a spare" in text
    assert "sandbox: reused" in text
    assert secret not in text


@pytest.mark.no_search
def test_a_cancelled_call_stops_its_work_and_the_server_goes_on(project):
    project.write(BROKEN)
    model = ModelServer(lambda request: Scripted("Thinking", hold=True), kind="ollama")
    flags = ("--model", "ollama/scripted", "--api-base", model.root, "--timeout", "1h", "--model-timeout", "1h")

    async def main():
        async with over_stdio(project, *flags, mode="legacy") as session:
            await session.cancel("run_command", command="sleep 3600; :", when=sleeping)
            await session.cancel("fix", when=lambda: model.requests)
            assert (await session.call("run_command", command="echo alive"))[0]["output"] == "alive"
            assert sleeping() == []
            assert (await session.call("show_run"))[0]["summary"]["outcome"] == "interrupted"

    with model:
        asyncio.run(main())
    assert project.read("calc.py") == WRONG


@pytest.mark.parametrize(("ending", "code"), [("stdin", 0), ("signal", 130)])
def test_the_server_ends_its_sandboxes_and_writes_only_the_protocol(project, ending, code):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "run_command", "arguments": {"command": "sleep 3600; :"}}},
    ]
    command = [sys.executable, *server_arguments(project.write(WORKING), "--timeout", "1h")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        server.stdin.writelines(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)
        server.stdin.flush()
        while not sleeping():
            assert server.poll() is None
            threading.Event().wait(0.05)
        started = psutil.Process(server.pid).children(recursive=True)
        server.stdin.close() if ending == "stdin" else server.send_signal(signal.SIGTERM)
        assert server.wait() == code
        assert {json.loads(line)["jsonrpc"] for line in server.stdout} == {"2.0"}
    assert psutil.wait_procs(started, timeout=60)[1] == []


def test_the_tools_are_typed_and_take_no_setting(workdir):
    async def use(session):
        assert "has no argument `sandbox`" in await session.refusal("validate", sandbox="unconfined")
        assert "has no argument `allow_test_changes`" in await session.refusal("validate", allow_test_changes=True)
        assert "has no argument `api_base`" in await session.refusal("fix", api_base="http://127.0.0.1:1")
        assert "command" in await session.refusal("run_command")
        assert "There is no run yet" in await session.refusal("show_run")
        assert await session.call("list_runs") == ({"runs": [], "total": 0}, "There is no run yet.")
        return {tool.name: tool for tool in (await session.client.list_tools()).tools}

    tools = in_process(workdir.root, use)
    assert tools.keys() == TOOLS
    assert not tools["validate"].input_schema.get("required")
    for tool in tools.values():
        assert tool.output_schema["properties"]
        assert tool.input_schema["additionalProperties"] is False
        assert tool.input_schema["properties"].keys() & Settings.model_fields.keys() <= {"refactor"}
        assert all(argument["description"] for argument in tool.input_schema["properties"].values())


def test_no_path_leads_out_of_the_folder(workdir, tmp_path):
    (outside := tmp_path / "project-2").mkdir()
    (outside / "prompt.md").write_text(PROMPT)
    root = workdir.write({"prompt.md": PROMPT, ".env": "A=1\n", ".git/config": "", "part/a.py": ""}).root
    (root / "link").symlink_to(outside)
    (root / "link.md").symlink_to(outside / "prompt.md")
    (root / "loop").symlink_to("loop")
    (root / "part/selfcorrect.toml").symlink_to(outside / "prompt.md")
    required = {"run_command": {"command": "ls"}, "develop": {"prompt_file": "prompt.md"}}

    async def use(session):
        for tool in TOOLS:
            for folder in ("..", "../project-2", str(outside), "link", "link/new", "loop/../link", "part"):
                assert "inside" in await session.refusal(tool, dir=folder, **required.get(tool, {})), (tool, folder)
        for name in ("link.md", "link/prompt.md", "../project-2/prompt.md"):
            assert "inside" in await session.refusal("develop", prompt_file=name)
            assert "inside" in await session.refusal("fix", files=[name])
        assert "not part of the project" in await session.refusal("develop", prompt_file="prompt.md", dir=".git/hooks")
        assert "holds credentials" in await session.refusal("develop", prompt_file=".env")
        assert "is not a file" in await session.refusal("develop", prompt_file="missing.md")
        assert "is not a path" in await session.refusal("validate", dir="a\0b")

    in_process(root, use)
    assert os.listdir(outside) == ["prompt.md"]


def test_a_folder_below_may_not_be_another_repository_or_hold_credentials(workdir, tmp_path):
    other = Project(tmp_path / "other", None)
    for repository in (workdir, other):
        repository.git("init", "-q")
        repository.git("commit", "-qm", "Start", "--allow-empty")
    root = workdir.write({"linked/a.py": "", "named/.git": f"gitdir: {other.root}/.git\n", ".kube/config": ""}).root
    (root / "linked/.git").symlink_to(other.root / ".git")
    other.git("worktree", "add", "-q", str(root / "theirs"))
    workdir.git("worktree", "add", "-q", "ours")
    workdir.git("init", "-q", "nested")

    async def use(session):
        for folder in ("linked", "named", "named/deeper", "theirs"):
            assert "repository inside" in await session.refusal("validate", dir=folder, changes=True), folder
        for folder in (".kube", ".aws/sso", ".envs"):
            assert "holds credentials" in await session.refusal("run_command", dir=folder, command="ls"), folder
        for folder in ("ours", "nested"):
            assert (await session.call("list_runs", dir=folder))[0]["total"] == 0

    in_process(root, use)


def test_a_crash_is_an_error_without_secrets(workdir, monkeypatch):
    secret = made_up("ghp_")
    monkeypatch.setattr("selfcorrect.runs.history.list_runs", lambda folder: {}[secret])
    message = in_process(workdir.root, lambda session: session.refusal("list_runs"))
    assert message.startswith("Unexpected KeyError: '[redacted]'")


def test_a_silent_call_still_reports_progress(monkeypatch):
    monkeypatch.setattr(worker, "HEARTBEAT_SECONDS", 0)
    calls, heard, messages = worker.Worker(), threading.Event(), []

    async def report(number, total, message):
        messages.append(message)
        if messages.count("Reading the project") == 3:
            heard.set()
        await asyncio.sleep(0)

    (thread := threading.Thread(target=calls.run, daemon=True)).start()
    assert asyncio.run(calls.call(lambda emit, cancel: heard.wait(), report)) is True
    calls.stop()
    thread.join()


def test_progress_that_says_nothing_new_is_not_sent(monkeypatch):
    monkeypatch.setattr(worker, "HEARTBEAT_SECONDS", 3600)
    calls, messages = worker.Worker(), []

    async def report(number, total, message):
        messages.append(message)

    (thread := threading.Thread(target=calls.run, daemon=True)).start()
    asyncio.run(calls.call(lambda emit, cancel: [emit(Progress("Getting", n, 1000)) for n in range(20)], report))
    calls.stop()
    thread.join()
    assert messages == ["Reading the project", "Getting: 0%", "Getting: 1%"]
