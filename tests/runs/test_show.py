import json
import os
import re
import shutil
import subprocess
import zlib
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from selfcorrect import SelfcorrectError
from selfcorrect.core.interaction import Decision
from selfcorrect.report.event_log import open_event_log
from selfcorrect.report.run_report import AttributedLine, fold_unchanged_lines
from tests.conftest import _quickest_sandbox
from tests.support.model_server import Scripted
from tests.support.needs import missing
from tests.support.project import Project, Script, block
from tests.support.samples import BROKEN, returning

pytestmark = pytest.mark.slow

OWN_SECRET, API_KEY, TOKEN = "correct-horse-battery", "a-key-given-as-an-option", "ghp_" + "a1B2" * 9
SECRETS = (OWN_SECRET, API_KEY, TOKEN, "hunter2")
MARKUP = "<script>document.title='ran'</script><img src=x> [bold]x[/bold] ``` “naïve” → ✓"
FOUND = '"""Sums."""\n\n\ndef zero():\n    return 0\n'
TESTS = """
from calc import add, half


def test_zero():
    assert add(1, 0) == 1


def test_add():
    assert add(2, 3) == 5


def test_half():
    assert half(3) == 1.5
"""


def version(add, half):
    return block(f"{FOUND}\n\ndef add(a, b):\n    return {add}\n\n\ndef half(a):\n    return {half}")


class ScriptedUser:
    def __init__(self, *decisions):
        self._decisions = list(decisions)

    def confirm(self):
        return self._decisions.pop(0) if self._decisions else Decision("accept")

    def hint(self, reason):
        return None


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    """One run with every part of a report: tests, a draft, a rejection, a step back, two fixes, and hostile text."""
    project = Project(tmp_path_factory.mktemp("told") / "project", _quickest_sandbox()).write({"calc.py": FOUND})
    raises = f"int({MARKUP!r} + chr(27) + '[31m' + 'ghp_' + 'a1B2' * 9)"
    script = Script(
        [
            version("a - b", "a // 2"),
            version("5", "a // 2"),
            version("a + b", "a // 2"),
            version(raises, "a // 2"),
            version("a + b", "a / 2"),
        ],
        tests=block(TESTS),
        analyze=f"It is \x1b[2Jwrong: {MARKUP} {OWN_SECRET} {API_KEY}",
    )
    user = ScriptedUser(Decision("accept"), Decision("accept"), Decision("reject", "Do not hard-code it."))
    prompt = "# Sums and halves\n\nPut add(a, b) and half(a) in calc.py. See postgres://me:hunter2@db/sums.\n"
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_STATE_HOME", "XDG_CONFIG_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp("home")))
        patch.setenv("DEPLOY_PASSWORD", OWN_SECRET)
        settings = {"autonomy": "confirm", "decider": user, "api_key": API_KEY}
        assert project.develop(prompt, script, **settings).passed
    return project


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.addresses = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_the_story_has_each_attempt_and_each_lines_author(told, command):
    story = command(told, "show", "--json").json
    attempts = [step for step in story["steps"] if step["attempt"]]

    assert (story["schema"], story["status"], story["outcome"], story["attempts"]) == (1, "done", "passed", 5)
    assert [step["checks"] and step["checks"]["passing"] for step in attempts] == [1, None, 2, 0, 3]
    assert [step["attempt"] for step in attempts if step["kept"]] == [1, 3, 5]
    assert attempts[1]["decisions"] == [{"attempt": 2, "action": "reject", "hint": "Do not hard-code it."}]
    assert attempts[1]["diagnosis"].startswith("It is wrong")
    assert "+    return a + b" in attempts[2]["diff"]
    assert "Do not hard-code it." in attempts[2]["calls"][-1]["prompt"]
    assert attempts[3]["checks"]["failure"] == "runtime"
    files = {file["path"]: {line["text"]: line["author"] for line in file["lines"]} for file in story["files"]}
    assert set(files["test_calc.py"].values()) == {"model's tests"}
    lines = ("    return 0", "def add(a, b):", "    return a + b", "    return a / 2")
    assert [files["calc.py"][line] for line in lines] == ["user", "first draft", "fix 2", "fix 4"]


@pytest.mark.parametrize(
    "form", [["--full"], ["--json"], ["--markdown", "-"], ["--html", "-"]], ids=lambda form: form[0]
)
def test_every_form_tells_it_all_without_secrets_or_escapes(told, command, form):
    shown = command(told, "show", *form).stdout

    for part in ("Attempt 5: fix 4", "Do not hard-code it.", "return a / 2", "root cause", "[bold]x[/bold]"):
        assert part in shown
    assert "postgres://me:[redacted]@db/sums" in shown
    assert not [each for each in (*SECRETS, "\x1b", "\\u001b") if each in shown]


def test_lines_far_from_a_change_are_folded():
    lines = [AttributedLine(number, "fix 1" if number == 6 else "user", "") for number in range(1, 21)]
    assert [(is_folded, len(passage)) for is_folded, passage in fold_unchanged_lines(lines)] == [(False, 9), (True, 11)]


def test_markdown_keeps_program_text_as_text(told, command):
    page = Page(MarkdownIt().render(command(told, "show", "--markdown", "-").stdout))
    assert page.tags <= {"h1", "h2", "h3", "p", "ul", "li", "em", "strong", "code", "pre"}
    assert MARKUP in page.text


def test_no_key_reaches_the_store(told):
    files = [path for path in (told.root / ".selfcorrect").rglob("*") if path.is_file()]
    stored = b"".join(zlib.decompress(p.read_bytes()) if "objects" in p.parts else p.read_bytes() for p in files)
    assert b"Do not hard-code it." in stored
    assert not [secret for secret in (OWN_SECRET, API_KEY, TOKEN) if secret.encode() in stored]


@pytest.mark.no_search
def test_a_code_page_neither_crashes_nor_spoils_the_files(told, tmp_path):
    code_page = {"PYTHONIOENCODING": "cp1252", "PYTHONUTF8": "0"}
    assert told.cli("show", env=code_page).code == 0
    assert told.cli("show", "--markdown", tmp_path / "run.md", env=code_page).code == 0
    assert "“naïve” → ✓" in (tmp_path / "run.md").read_text("utf-8")


def test_the_page_in_a_browser(told, command, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or missing("Chromium is not installed")
    assert command(told, "show", "--html", tmp_path / "run.html").code == 0
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update" + " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    program = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]

    dom = subprocess.run([*program, (tmp_path / "run.html").as_uri()], capture_output=True, timeout=120).stdout.decode()

    page = Page(dom)
    assert "<title>passed: Sums and halves</title>" in dom
    assert MARKUP in page.text
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert {f"#{anchor}" for anchor in re.findall(r' id="(.*?)"', dom)} >= set(page.addresses) != set()
    assert re.findall(r"<b>(\d)</b> of 3", dom) == ["1", "2", "0", "3"]


@pytest.mark.no_search
def test_a_run_at_work_and_one_that_errored(project, command):
    seen = []

    def script(request):
        seen.append([command(project, name, "--json").json for name in ("runs", "show")])
        return returning("a * b") if len(seen) == 1 else Scripted("It broke.", status=400)

    with pytest.raises(SelfcorrectError):
        project.write(BROKEN).fix(script, analyze="never")

    listing, story = seen[1]
    assert [(run["outcome"], run["attempts"]) for run in listing["runs"]] == [("running", 1)]
    assert [step["move"] for step in story["steps"]] == ["found", "repair"]
    assert command(project, "show").stdout.splitlines()[1].startswith("ERROR ")
    assert "It broke." in command(project, "show", "--html", "-").stdout


def test_no_runs_an_unknown_run_and_two_reports_on_stdout(project, told, command):
    assert command(project, "runs", "--json").json == {"schema": 1, "status": "done", "runs": []}
    assert [command(project, name).code for name in ("show", "undo")] == [2, 2]
    assert not (project.root / ".selfcorrect").exists()
    assert "No runs match `nope`" in command(told, "show", "nope").stderr
    assert command(told, "show", "--json", "--html", "-").json["status"] == "error"


def test_the_event_file_of_a_run_is_redacted(told, tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_PASSWORD", OWN_SECRET)
    monkeypatch.setenv("SELFCORRECT_API_KEY", API_KEY)
    with open_event_log(tmp_path / "events") as log:
        for event in told.events:
            log(event)

    text = (tmp_path / "events").read_text()
    assert {json.loads(line)["event"] for line in text.splitlines()} >= {"streamed", "replied", "judged", "decided"}
    assert not [secret for secret in SECRETS if secret in text]
