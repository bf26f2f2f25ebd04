import pytest

from selfcorrect import UsageError
from selfcorrect.config.documents import read_document
from selfcorrect.config.load import load_settings, user_config_file


def as_user(text):
    user_config_file().parent.mkdir(parents=True)
    user_config_file().write_text(text)


def test_a_flag_beats_a_variable_beats_the_project_beats_the_user(project, monkeypatch):
    as_user("timeout = 1\ncpus = 1\nmax_attempts = 1\nprocesses = 10")
    project.write({"pyproject.toml": "[tool.selfcorrect]\ntimeout = 2\ncpus = 2\nmax-attempts = 2"})
    monkeypatch.setenv("SELFCORRECT_TIMEOUT", "3")
    monkeypatch.setenv("SELFCORRECT_CPUS", "3")
    settings = load_settings(project.root, {"timeout": "4", "cpus": None})
    assert (settings.timeout, settings.cpus, settings.max_attempts, settings.processes) == (4, 3, 2, 10)


@pytest.mark.parametrize(
    "line",
    ["model = 'x'", "api_base = 'x'", "network = true", "sandbox = 'local'", "keep_best = true", "ceiling.cpus = 99"],
)
def test_a_project_does_not_say_where_code_goes(workdir, line):
    with pytest.raises(UsageError, match="A project may not set"):
        load_settings(workdir.write({"selfcorrect.toml": line}).root, {})


@pytest.mark.parametrize("name", ["timeout", "model_timeout", "max_time", "search_time", "agent_timeout"])
def test_every_time_takes_a_unit(workdir, name):
    assert [getattr(load_settings(workdir.root, {name: given}), name) for given in ("5m", 300)] == [300, 300]


def test_a_project_is_held_to_the_users_ceiling(workdir):
    workdir.write({"selfcorrect.toml": "memory = '8g'"})
    with pytest.raises(UsageError, match="above your ceiling of 4g"):
        load_settings(workdir.root, {})
    assert load_settings(workdir.root, {"memory": "1g"}).memory == 2**30
    as_user("[ceiling]\nmemory = '16g'")
    assert load_settings(workdir.root, {}).memory == 8 * 2**30


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_are_read_as_people_save_them(workdir, encoding, newline):
    text = "[tool.selfcorrect]\nRequire-Evidence = 'User-Tests'\nstdin = 'naïve'\n"
    workdir.write({"selfcorrect.toml": text.replace("\n", newline).encode(encoding)})
    settings = load_settings(workdir.root, {})
    assert (settings.require_evidence, settings.stdin) == ("user-tests", "naïve")
    assert read_document(workdir.root / "selfcorrect.toml", "file") == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("start", ["Add", "Напиши", "一个", "“Add”"])
def test_utf16_without_a_mark_may_start_in_any_script(workdir, encoding, start):
    text = f"{start} add.py\n>>> add(1, 2)\n3\n"
    assert read_document(workdir.write({"prompt.md": text.encode(encoding)}).root / "prompt.md", "prompt") == text
