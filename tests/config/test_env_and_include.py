"""The settings that bring variables and ignored files into the sandbox."""

import re

import pytest

from selfcorrect.config.load import load_settings, user_config_file
from selfcorrect.config.schema import Settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Notice
from selfcorrect.project.host_inputs import read_host_inputs
from selfcorrect.project.reader import read_project
from selfcorrect.runs.validation import load_base_project
from selfcorrect.store.request import strip_env_secrets
from tests.support.project import Script, block


@pytest.mark.parametrize(
    ("given", "entries"),
    [
        ("A, B", ("A", "B")),
        ("A,B=1", ("A", "B=1")),
        ("HOSTS=a,b", ("HOSTS=a,b",)),
        (["A,B", "LEVELS=INFO,WARN", "URL=x?a=1", "EMPTY="], ("A", "B", "LEVELS=INFO,WARN", "URL=x?a=1", "EMPTY=")),
        ({"PORT": 80, "DEBUG": True, "mode": "a,B", "A": None}, ("PORT=80", "DEBUG=true", "mode=a,B", "A")),
        (["A=1", "A=2"], ("A=2",)),
    ],
)
def test_the_forms_of_env(workdir, given, entries):
    assert load_settings(workdir.root, {"env": given}).env == entries


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ({"env": "A=hunter,B=2"}, "repeat --env"),
        ({"env": ["my hunter"]}, "NAME or NAME=value"),
        ({"env": ["=hunter"]}, "NAME or NAME=value"),
        ({"env": ["PATH"]}, "`image`"),
        ({"env": {"A": ["hunter"]}}, 'NAME = "value"'),
        ({"env": 3}, "give a list"),
        ({"include": "../hunter"}, "inside the project"),
    ],
)
def test_a_bad_value_is_refused_without_being_shown(workdir, flags, advice):
    with pytest.raises(UsageError, match=advice) as error:
        load_settings(workdir.root, flags)
    assert "hunter" not in str(error.value)


def test_variables_add_up_by_name_across_sources(project, monkeypatch):
    user_config_file().parent.mkdir()
    user_config_file().write_text('env = ["TOKEN", "A=user"]\ninclude = [".env"]')
    project.write({"selfcorrect.toml": '[env]\nA = "project"\nB = "project"\nC = "project"'})
    monkeypatch.setenv("SELFCORRECT_ENV", "B=variable")
    settings = load_settings(project.root, {"env": ["C=flag"]})
    assert (settings.env, settings.include) == (("TOKEN", "A=project", "B=variable", "C=flag"), (".env",))


@pytest.mark.parametrize("line", ['env = ["TOKEN"]', 'Env = "TOKEN,A=1"', 'include = [".env"]'])
def test_a_project_cannot_bring_in_anything_of_the_hosts(workdir, line):
    with pytest.raises(UsageError, match=r"A project may not bring .* --(env|include)"):
        load_settings(workdir.write({"selfcorrect.toml": line}).root, {})


def test_a_projects_value_is_never_expanded(workdir, monkeypatch):
    monkeypatch.setenv("TOKEN", "of the host")
    settings = load_settings(workdir.write({"selfcorrect.toml": 'env = ["A=${TOKEN}"]'}).root, {})
    assert host_of(workdir, env=settings.env).variables == {"A": "${TOKEN}"}


def test_secret_values_are_not_stored():
    given = ["A", "MODE=test", "API_KEY=k3y-of-the-shop", "DB=postgres://me:s3cr3t-word@db/shop"]
    assert strip_env_secrets(given) == ["A", "MODE=test", "API_KEY", "DB"]


def host_of(project, **settings):
    return read_host_inputs(project.root, read_project(project.root).tree, Settings(**settings), project.events.append)


def test_what_is_named_but_absent_is_said(workdir, monkeypatch):
    monkeypatch.delenv("ABSENT", raising=False)
    workdir.write({".gitignore": "data/\n", "data/a/b.csv": "1", "data/c.txt": "2", ".env": "export A='1 2'\n"})
    host = host_of(workdir, env="A,ABSENT", include=["*.csv,typo.cfg"])
    assert (list(host.files), host.variables) == (["data/a/b.csv"], {"A": "1 2"})
    assert [("typo.cfg" in each.text, "ABSENT" in each.text) for each in workdir.events] == [(1, 0), (0, 1)]


def test_include_follows_no_link_out_of_the_project(workdir, tmp_path):
    (tmp_path / "elsewhere").write_text("A=1")
    (workdir.write({".gitignore": ".env\n"}).root / ".env").symlink_to(tmp_path / "elsewhere")
    assert host_of(workdir, env="A").variables == {}
    with pytest.raises(UsageError, match="link to outside"):
        host_of(workdir, include=".env")


def test_a_pull_request_gets_files_only_from_the_option(workdir, monkeypatch, tmp_path):
    user_config_file().parent.mkdir()
    user_config_file().write_text('include = ["*.cfg"]')
    monkeypatch.chdir(workdir.write({".gitignore": "*.cfg\n", "local.cfg": "7"}).root)
    (tmp_path / "mirror").mkdir()
    tree = read_project(workdir.root).tree

    def files(**flags):
        return list(
            load_base_project(tmp_path / "mirror", tree, "main", flags, workdir.events.append).load_host_inputs().files
        )

    assert (files(), files(include=["local.cfg"])) == ([], ["local.cfg"])
    assert ["--include" in each.text for each in workdir.events if isinstance(each, Notice)] == [True]


SHOP = """
import os
def rate():
    seen = open("local.cfg").read(), os.environ["SHOP_REGION"], os.environ["SHOP_TOKEN"]
    print(seen)
    return seen if os.environ["MODE"] == "test" else None
"""
PRIVATE = ("a remark in the private file", "north-west-17", "t0ken-of-the-shop")


@pytest.mark.no_search
def test_supplies_reach_the_checks_and_nothing_else(project, monkeypatch):
    monkeypatch.setenv("SHOP_REGION", PRIVATE[1])
    project.write(
        {
            ".gitignore": "local.cfg\n",
            "local.cfg": f"{PRIVATE[0]}\n",
            ".env": f"SHOP_TOKEN={PRIVATE[2]}\n",
            "selfcorrect.toml": '[env]\nMODE = "test"\n',
            "shop.py": SHOP,
            "test_shop.py": "from shop import rate\ndef test_rate():\n    assert rate() == 3\n",
        }
    )
    flags = ["--include", "local.cfg", "--env", "SHOP_REGION", "--env", "SHOP_TOKEN"]
    shown = project.cli("validate", "--json", *flags)
    assert (shown.code, shown.json["failure"]) == (1, "assertion")

    script = Script(block(SHOP.replace("return seen", "return len(seen)"), "shop.py"))
    result = project.fix(script, include="local.cfg", env="SHOP_REGION,SHOP_TOKEN")
    assert (result.status, result.changed) == ("passed", ("shop.py",))
    store = project.root / ".selfcorrect"
    stored = b"".join(path.read_bytes() for path in store.rglob("*") if path.is_file()).decode(errors="replace")
    objects = project.git(f"--git-dir={store / 'attempts.git'}", "cat-file", "--batch-all-objects", "--batch-check")
    assert project.git("hash-object", "local.cfg") not in objects
    everything = f"{shown.stdout} {shown.stderr} {project.requests} {stored}"
    assert "[redacted]" in str(project.requests)
    ends = "|".join(f"{text[:8]}|{text[-8:]}" for text in PRIVATE)
    assert re.findall(rf".{{0,40}}(?:{ends}).{{0,40}}", everything) == []
