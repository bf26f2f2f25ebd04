import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from selfcorrect import UsageError
from selfcorrect.config.load import load_settings, user_config_file
from selfcorrect.config.schema import Settings
from selfcorrect.config.templates import check_templates, use_custom_templates
from selfcorrect_prompts import builtin_templates, render
from tests.support.project import Script, block

PROMPT = "Write one.py.\n\n>>> one()\n1\n"
CODE = block("def one():\n    return 1")


def folder_with(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(folder)


def test_a_copy_is_edited_and_reaches_the_model_for_that_run_only(project):
    copy = Path(project.cli("init", "--template", "system", "--json").json["path"])
    assert (copy.parent.parent, copy.read_text()) == (user_config_file().parent, builtin_templates()["system.j2"])
    copy.write_bytes("Terse {{ language }}.\r\n".encode("utf-16"))
    assert project.develop(PROMPT, Script(CODE)).status == "passed"
    assert project.requests[0]["messages"][0]["content"] == "Terse Python."
    assert render("system", language="C").startswith("You are")
    assert "exists already" in project.cli("init", "--template", "system").stderr


def test_every_built_in_template_is_a_valid_replacement(tmp_path):
    folder = folder_with(
        tmp_path, {**builtin_templates(), ".DS_Store": b"\0", "system.j2~": "{{", "choose.j2": "{{ changes }}"}
    )
    assert check_templates(Settings(templates=folder)) == list(builtin_templates())


def test_runs_on_other_threads_keep_their_own(tmp_path):
    both_inside = threading.Barrier(2, timeout=60)

    def run(name):
        with use_custom_templates(Settings(templates=folder_with(tmp_path / name, {"system.j2": name}))):
            both_inside.wait()
            rendered = render("system")
            both_inside.wait()
            return rendered

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, "ab")) == ["a", "b"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"repair.j2": "ok\n{% if %}"}, "repair.j2, line 2: Expected an expression"),
        ({"repair.j2": "{{ gaol }}"}, "no variable `gaol`; it has .*goal.*init --template repair"),
        ({"repair.j2": "{{ goal | shout }}"}, "No filter named 'shout'"),
        ({"repair.j2": "{% include 'mine.j2' %}"}, "no template mine.j2"),
        ({"Repiar.j2.txt": ""}, r"Did you mean repair\.j2\?"),
        ({"notes.md": ""}, "They are agent.j2, analyze.j2"),
        ({"system.j2": "\n{{ language.nope }}"}, "system.j2, line 2: .*nope"),
        ({"parts.j2": ""}, "parts.j2: .*task"),
    ],
)
def test_a_bad_template_gets_one_line(project, tmp_path, files, cause):
    with pytest.raises(UsageError, match=cause) as refusal:
        project.develop(PROMPT, Script(CODE), templates=folder_with(tmp_path / "own", files))
    assert "\n" not in str(refusal.value)
    assert project.requests == []


def test_a_project_cannot_supply_templates(workdir):
    folder_with(user_config_file().parent, {"config.toml": "templates = 'mine'"})
    settings = load_settings(workdir.root, {})
    assert settings.templates == str(user_config_file().with_name("mine"))
    with pytest.raises(UsageError, match="not a folder"):
        check_templates(settings)
    with pytest.raises(UsageError, match="may not set `templates`"):
        load_settings(workdir.write({"selfcorrect.toml": "templates = '.'"}).root, {})
