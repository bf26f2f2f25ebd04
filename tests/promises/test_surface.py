"""Programs rely on the names in surface.txt, so none may go. `RECORD_SURFACE=1 pytest tests/promises` adds new ones."""

import os
import re
import shutil
import textwrap
from pathlib import Path

from tests.promises.stores import batch_options, unpack
from tests.promises.surface import declared, keys_of
from tests.support.model_server import ModelServer

RECORD = Path(__file__).with_name("surface.txt")
JULES_STATE = Path(__file__).parents[1] / "workflows/iterate/state-format-1.json"


def recorded():
    parts = re.findall(r"^(\S.*)\n((?:    .*\n)*)", RECORD.read_text(encoding="utf-8"), re.M)
    return {heading: set(names.split()) for heading, names in parts}


def record(surface):
    indent = {"initial_indent": "    ", "subsequent_indent": "    ", "break_on_hyphens": False}
    parts = (f"{heading}\n{textwrap.fill(' '.join(sorted(names)), 120, **indent)}\n" for heading, names in surface)
    RECORD.write_text("".join(parts), encoding="utf-8")


def lacking(surface, wanted):
    missing = {heading: sorted(names - surface.get(heading, set())) for heading, names in wanted.items()}
    return {heading: names for heading, names in missing.items() if names}


def printed(project, command, folder):
    """Run the commands whose JSON is not a plain result."""
    shutil.copy(JULES_STATE, folder / "jules-state.json")
    with ModelServer() as server:
        batch = command("batch", "prompt.md", *batch_options(server), "--search-time=1", "--json").json
    lines = {
        "runs": [],
        "show": [],
        "clean": ["--runs", "--older-than", "0", "--dry-run"],
        "undo": [],
        "init": [],
        "doctor": ["--memory", "lots"],  # with bad settings it starts nothing
        "jules status": ["--state-dir", folder],
        "jules resume": ["--state-dir", folder],
    }
    objects = {name: command(*name.split(), *options, "--json").json for name, options in lines.items()}
    return {f"JSON of {name}": set(keys_of(value)) for name, value in {"batch": batch, **objects}.items()}


def test_no_name_is_gone_and_each_new_one_is_recorded(project, command, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    now = declared() | printed(unpack("finished", project), command, tmp_path)
    assert lacking(now, recorded()) == {}, "These were promised. Keep the old name working beside a new one."
    if os.environ.get("RECORD_SURFACE"):
        record(now.items())
    assert lacking(recorded(), now) == {}, "To promise these, run this test with RECORD_SURFACE=1."
