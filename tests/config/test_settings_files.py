"""Settings as people save and spell them: the right value, or a line that names the cause."""

import re
from pathlib import Path

import pytest

from selfcorrect import UsageError
from selfcorrect.config.load import CommittedProject, load_settings, parse_pyproject_settings, user_config_file
from selfcorrect.config.schema import PROJECT_KEYS, Settings
from selfcorrect.project.reader import read_project

TEXT = "[tool.selfcorrect]\r\nstdin = 'naïve € 上'\r\n"


@pytest.fixture(params=["folder", "commit"])
def load(request, workdir):
    def run(files):
        root = workdir.write(files).root
        return load_settings(
            root if request.param == "folder" else CommittedProject(read_project(root).tree, "main"), {}
        )

    return run


@pytest.mark.parametrize("name", ["selfcorrect.toml", "pyproject.toml"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_any_form_of_unicode(load, name, encoding):
    assert load({name: TEXT.encode(encoding)}).stdin == "naïve € 上"


@pytest.mark.parametrize("name", ["selfcorrect.toml", "pyproject.toml"])
@pytest.mark.parametrize("heading", ["Tool.SelfCorrect", "tool.self-correct", "selfcorrect"])
def test_any_spelling_of_the_heading(load, name, heading):
    text = f"[{heading}]\nmaxAttempts = 3"
    assert load({name: text}).max_attempts == 3
    # The guard that freezes the table must see a change under this heading too.
    assert parse_pyproject_settings(text) != parse_pyproject_settings(text.replace("3", "4"))


def test_nested_keys_are_respelled_but_data_is_not(load):
    settings = load({"selfcorrect.toml": """
        [[Checks]]
        Command = "x"
        Exit-Code = 2
        [[Server.Requests]]
        PATH = "/"
        Headers = { X-Api-Key = "k" }
        Body = { User-Name = true }
    """})  # fmt: skip
    [request] = settings.server.requests
    assert (settings.checks[0].exit_code, request.path) == (2, "/")
    assert (request.headers, request.body) == ({"X-Api-Key": "k"}, {"User-Name": True})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# ok\nstdin = 'café'".encode("cp1252"), "Windows-1252, not in Unicode (line 2)"),
        (b"cpus = 1\r\n" + "timeout = 30\r\n".encode("utf-16-le"), "mixes UTF-16"),
        (b"{\\rtf1\\ansi timeout = 3}", "RTF"),
        ("lint = “ruff”", "curly quote"),
        ("lint = 'ruff “a b”'", "curly quote"),
        ("timeout\u00a0= 3", "no-break space"),
        ("test_command = 'make\u00a0test'", "no-break space"),
        ("```toml\ntimeout = 3\n```", "Invalid statement (at line 1, column 1)"),
        ("timeout: 3", "Expected '=' after a key in a key/value pair (at line 1, column 8)"),
        ("memory = 1g", "(at line 1, column 11). * with text in 'quotes'"),
        ('junit_path = "out\\junit.xml"', "Unescaped '\\' in a string (at line 1"),
        ("timeout = true", "give a number"),
        ("frozen = ['[z-a]']", "give globs as in a .gitignore"),
        pytest.param("cpus = " + "[" * 3000, "too many brackets", id="deep"),
        pytest.param("cpus = " + "9" * 5000, "too long", id="long number"),
        pytest.param(f"memory = '{'9' * 400}g'", "give a size", id="long size"),
        ("timeout = 1\ntimeout = 2", "Cannot overwrite a value * Give each key once"),
        ("max-attempts = 1\nMax_Attempts = 2", "as `max-attempts` and `Max_Attempts`"),
        ("[server]\nport = 8000\nPort = 9000", "`server.port` is given twice"),
        ("[[checks]]\ncommand = 'x'\n[[checks]]\ncomand = 'y'", "`checks[2].comand` in *. Did you mean `command`?"),
        ("[server]\nhelth = '/'", "Did you mean `health`?"),
        ("[[server.requests]]\npath = '/'\nstaus = 200", "Did you mean `status`?"),
        ("[[checks]]\nname = 'x'", "`checks[1].command` in *: it is missing"),
        ("[checks]\ncommand = 'x'", "[[checks]]"),
        ("[server]\ntimeout = 3", "`server.timeout` in * go above the first [heading]"),
        ("[limits]\ntimeout = 3", "`limits` in * go above the first [heading]"),
        ("cpus = 1\n[tool.selfcorrect]\ntimeout = 3", "`cpus` in * is outside"),
    ],
)
def test_a_mistake_is_named(load, text, cause):
    with pytest.raises(UsageError, match=re.escape(cause).replace(r"\*", ".*")):
        load({"selfcorrect.toml": text})


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"Selfcorrect.toml": "cpus = 1"}, "Rename it to selfcorrect.toml"),
        ({"selfcorrect.toml.txt": "cpus = 1"}, "Rename it to selfcorrect.toml"),
        ({".selfcorrect.toml": "cpus = 1"}, "Rename it to selfcorrect.toml"),
        ({"PyProject.toml": TEXT}, "Rename it to pyproject.toml"),
        ({"pyproject.toml": "[tool.selfcorect]\ncpus = 1"}, "Did you mean"),
        ({"pyproject.toml": "[tools.selfcorrect]\ncpus = 1"}, "Did you mean"),
        ({"pyproject.toml": f"{TEXT}[Tool.SelfCorrect]\ncpus = 1"}, "given twice"),
        ({"pyproject.toml": TEXT, "selfcorrect.toml": "cpus = 1"}, "both hold settings"),
    ],
)
def test_no_settings_are_ignored(load, files, cause):
    with pytest.raises(UsageError, match=cause):
        load(files)


def test_what_is_not_meant_for_us_is_left_alone(load):
    files = {"selfcorrect.toml.example": "x", "pyproject.toml": "[broken", "selfcorrect.toml": "cpus = 1"}
    assert load(files).cpus == 1


def test_a_line_of_a_gitignore_that_is_no_glob_is_passed_over(workdir):
    workdir.write({".gitignore": "[z-a]\n*.log\n", "a.log": ""})
    assert list(read_project(workdir.root).tree) == [".gitignore"]


def test_the_users_file_is_read_by_the_same_rules(workdir):
    user_config_file().parent.mkdir(parents=True)
    misnamed = user_config_file().with_name("config.toml.txt")
    misnamed.write_bytes("[Ceiling]\r\nMax-Attempts = 50\r\n".encode("utf-16-le"))
    with pytest.raises(UsageError, match=r"Rename it to config\.toml"):
        load_settings(workdir.root, {})
    misnamed.rename(user_config_file())
    assert load_settings(workdir.root, {}).ceiling.max_attempts == 50


@pytest.mark.parametrize(
    "line",
    [
        "api_key = sk-hunter2",
        "api_key = “sk-hunter2”",
        "api_key = ['sk-hunter2']",
        "apikye = 'sk-hunter2'",
        "api_key = 'sk-hunter2'\nAPI-KEY = 'sk-hunter2'",
        "sandbox = 'sk-hunter2'",
        "sk-hunter2-0123456789abcdefghij = 'api_key'",
        "[[server.requests]]\npath = '/'\nheaders = { 'Authorization: hunter2' = '' }",
    ],
)
def test_an_error_shows_no_secret(workdir, line):
    user_config_file().parent.mkdir(parents=True)
    user_config_file().write_bytes(line.encode())
    with pytest.raises(UsageError) as refusal:
        load_settings(workdir.root, {})
    assert "hunter2" not in str(refusal.value)


def test_a_variable_given_twice(workdir, monkeypatch):
    monkeypatch.setenv("SELFCORRECT_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("SELFCORRECT_MAXATTEMPTS", "2")
    with pytest.raises(UsageError, match="given twice"):
        load_settings(workdir.root, {})


def test_the_reference_lists_every_setting_and_who_may_set_it():
    page = "".join(path.read_text(encoding="utf-8") for path in (Path(__file__).parents[2] / "docs").rglob("*.md"))
    listed = dict(re.findall(r"^\| `(\w+)` \|.*\| (yes|capped|no|only with a value) \|$", page, re.M))
    capped = dict(Settings().ceiling)
    assert listed == {
        name: "capped" if name in capped else "yes" if name in PROJECT_KEYS else "no" for name in Settings.model_fields
    } | {"env": "only with a value"}
