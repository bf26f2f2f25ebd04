import subprocess
import sys

import pytest
from filelock import FileLock

from selfcorrect.core.tree import Tree
from selfcorrect.project.writer import WriteFootprint
from selfcorrect.store.request import RunRequest
from selfcorrect.store.runs import find_model_tests, open_store
from selfcorrect_sandboxes.docker import labels

pytestmark = [
    pytest.mark.usefixtures("daemon"),
    pytest.mark.skipif(sys.platform != "linux", reason="only on Linux does XDG_CACHE_HOME surely move the cache"),
]

KEY = "a" * 24
RUNNER, BASE, ENVIRONMENT = (f"selfcorrect-{role}:{KEY}" for role in ("runner", "base", "environment"))
SHARED = Tree().with_text("pkg/shared.py", "in every run").with_text("test_model.py", "a model's")


@pytest.fixture
def machine(daemon, cache):
    daemon.add_image("python", 100, "python:3.13-slim")
    daemon.add_image("step", 115, parent="python")
    daemon.add_image("runner", 120, RUNNER, role="runner", parent="step")
    daemon.add_image("packing", 150, role="base", parent="runner", step="/bin/sh -c mkdir -p -m 1777 /mounts/work")
    daemon.add_image("node", 200, "node:22-slim")
    daemon.add_image("base", 240, BASE, role="base", parent="node")
    daemon.add_image("environment", 290, ENVIRONMENT, role="environment", parent="base")
    daemon.add_image("derived", 500, "theirs:latest", role="runner", parent="runner")
    daemon.add_image("dangling", 500, role="base", parent="base", step="their own step")
    daemon.add_container("stale", "created", {"selfcorrect": "sandbox"})
    daemon.add_container("theirs", "exited", {"selfcorrect": "runner"})
    files = {
        "models/org--name/model.gguf": 1000,
        "models/org--name.lock": 0,
        "models/org--other.partial/part": 7,
        "models/org--other.lock": 0,
        "models/their--own/model.gguf": 1,
        f"environments/{KEY}/ready": 60,
        "../huggingface/blob": 5000,
    }
    for name, size in files.items():
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_bytes(b"x" * size)
    (cache / "models/org--name/borrowed.gguf").hardlink_to(cache / "../huggingface/blob")
    (cache / f"environments/{KEY}/link").symlink_to(cache / "../huggingface")
    return lambda: {name for name, size in files.items() if size and (cache / name).exists()}


def sizes(entries):
    return {entry["name"].rpartition("/")[2]: entry["bytes"] for entry in entries}


def record_run(project, text, days_ago):
    with open_store(project.root) as store:
        run = store.start_run(RunRequest("fix", "", None, False, {}), SHARED)
        attempt = run.save_tree(SHARED.with_text("pkg/own.py", f"attempt {text}"), "Attempt 1")
        run.record_write(SHARED.with_text("pkg/own.py", text), WriteFootprint(("pkg/own.py",)), ["test_model.py"], {})
        run.journal.record("question", {"text": text})
        run.save_patch(text)
        store.database.execute("UPDATE runs SET started = started - ? WHERE id = ?", (days_ago * 86400, run.id))
    return run.id, attempt


def git(project, *arguments):
    command = ["git", "--git-dir", project.root / ".selfcorrect/attempts.git", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_a_plain_clean_costs_no_download(command, daemon, machine):
    before, said = machine(), command("clean")
    assert sizes(said["removed"]) == {"stale": 0, "org--other.partial": 7}
    assert (daemon.changes, before - machine()) == (["stale"], {"models/org--other.partial/part"})
    assert sizes(said["kept"])["org--name"] == 1000


def test_all_removes_ours_and_nothing_else(command, daemon, machine):
    before, planned = machine(), command("clean", "--all", "--dry-run")
    assert (machine(), daemon.changes) == (before, [])
    assert command("clean", "--all")["removed"] == planned["removed"]
    assert daemon.changes == ["stale", ENVIRONMENT, "packing", BASE, RUNNER]
    assert [sizes(planned["removed"])[name] for name in daemon.changes] == [0, 50, 30, 40, 20]
    assert machine() == {"models/their--own/model.gguf", "../huggingface/blob"}


def test_a_flag_chooses_its_kind(command, daemon, machine):
    assert sizes(command("clean", "--models")["removed"]).keys() == {"org--name", "org--other.partial"}
    assert daemon.changes == []


def test_what_a_live_run_needs_stays(project, command, daemon, machine, cache):
    record_run(project, "old", 99)
    daemon.add_container("live", "running", labels.owner_labels())
    sandbox = [sys.executable, "-c", "input()", cache / f"environments/{KEY}/product"]
    with (
        open_store(project.root),
        FileLock(cache / "models/org--other.lock"),
        subprocess.Popen(sandbox, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL),
    ):
        said = command("clean", "--all")
    assert sizes(said["removed"]).keys() == {"stale", "org--name"}
    assert {RUNNER, KEY, "org--other.partial"} <= sizes(said["in_use"]).keys()
    assert "Another run is in progress" in said["notes"][0]


def test_a_refusal_is_reported_and_stops_nothing_else(command, daemon, machine):
    daemon.refused.add(BASE)
    [failed] = command("clean", "--images", code=3)["failed"]
    assert (failed["name"], failed["reason"], daemon.changes[-1]) == (BASE, "a container is using it", RUNNER)


def test_old_runs_go_with_their_trees_but_not_who_wrote_a_test(project, command):
    (old, _), (new, attempt) = record_run(project, "old", 31), record_run(project, "new", 29)
    assert command("clean")["removed"][0]["name"] == old
    with open_store(project.root) as store:
        assert store.find(None).id == new
        assert store.snapshots.read(attempt).text("pkg/own.py") == "attempt new"
        assert store.database.execute("SELECT DISTINCT run FROM journal").fetchall() == [(new,)]
    assert git(project, "fsck", "--unreachable") == ""
    assert git(project, "branch", "--format=%(refname:short)").split() == [new]
    assert [path.stem for path in project.root.glob(".selfcorrect/*.patch")] == [new]

    assert command("clean", "--runs", "--older-than", "4w")["removed"][0]["name"] == new
    assert git(project, "count-objects").startswith("0 objects")
    assert find_model_tests(project.root, SHARED) == {"test_model.py": True}


def test_without_docker_or_a_store(project, command, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    assert "absent.sock" in command("clean")["notes"][0]
    assert list(project.root.iterdir()) == []
    assert "not an age" in command("clean", "--older-than", "1m", code=2)["message"]
