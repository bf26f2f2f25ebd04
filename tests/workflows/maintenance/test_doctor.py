import shlex

import pytest

from selfcorrect.llm import gpu, local_servers
from tests.llm.stand_in_hub import StandInHub
from tests.support.docker import require_docker
from tests.support.model_server import ModelServer
from tests.support.packages import Index


@pytest.fixture
def doctor(project, command, monkeypatch):
    monkeypatch.setattr(local_servers, "default_addresses", list)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def run(*arguments, code=0):
        report = command("doctor", *arguments, code=code)
        assert report["status"] == ("error" if code else "done")
        assert "hunter2" not in str(report)
        return {check["name"]: check for check in report["checks"]}

    return run


def test_the_limits_are_tried(doctor, confined):
    with ModelServer() as server:
        found = doctor("--sandbox", confined, "--api-base", server.url)
    assert found["limits"]["detail"].startswith("Seen to hold: time, memory, processes, disk, network.")
    assert (found["model"]["state"], found["dependencies"]["state"], server.requests) == ("ok", "ok", [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "text", "advice"),
    [
        (
            "0000:01:00.0/information",
            "Model: \t\t NVIDIA RTX A4000\nIRQ: 1\n",
            "your NVIDIA RTX A4000. Install its CUDA",
        ),
        ("card0/device/mem_info_vram_total", f"{16 * 2**30}\n", "your AMD card. Install its ROCm"),
        ("card0/device/mem_info_vram_total", f"{2**29}\n", None),
    ],
    ids=["nvidia", "amd", "integrated"],
)
def test_a_gpu_that_the_built_in_server_cannot_use_is_a_warning(doctor, monkeypatch, tmp_path, path, text, advice):
    (card := tmp_path / "cards" / path).parent.mkdir(parents=True)
    card.write_text(text)
    (model := tmp_path / "model.gguf").write_bytes(b"GGUF")
    for name in ("_NVIDIA_CARDS", "_DRM_CARDS"):
        monkeypatch.setattr(gpu, name, tmp_path / "cards")
    found = doctor("--model", str(model))["model"]
    assert found["state"] == ("warning" if advice else "ok")
    assert (advice or "on the built-in llama.cpp") in found["detail"]


def test_it_builds_and_downloads_nothing(doctor, daemon, cache):
    found = doctor()
    assert [found[name]["state"] for name in ("engine", "image", "limits")] == ["ok", "warning", "skipped"]
    assert found["image"]["mend"] == found["model"]["mend"]
    assert found["model"]["mend"].startswith("selfcorrect doctor --fetch")
    found = doctor("--offline", "--sandbox", "docker", "--model", "hf:org/name", code=3)
    assert (found["engine"]["state"], found["model"]["state"]) == ("problem", "problem")
    assert (daemon.changes, cache.exists()) == ([], False)


@pytest.mark.docker
def test_it_pulls_no_image(doctor):
    require_docker()
    found = doctor("--image", "selfcorrect-test-absent:1")["dependencies"]
    assert (found["state"], "is not pulled" in found["detail"]) == ("warning", True)


def test_every_problem_is_listed_with_its_command(doctor, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    monkeypatch.setenv("SELFCORRECT_API_KEY", "hunter2")
    with ModelServer(kind="ollama") as server:
        found = doctor("--model", "ollama/coder", "--api-base", server.root.replace("//", "//me:hunter2@"), code=3)
    assert (found["engine"]["mend"], found["model"]["mend"]) == ("unset DOCKER_HOST", "ollama pull coder")
    with ModelServer(key="another") as server:
        found = doctor("--model", "openai/scripted", "--api-base", server.url, code=3)
    assert "SELFCORRECT_API_KEY" in found["model"]["mend"]


def test_bad_settings_and_no_git(workdir, doctor, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    workdir.write({"selfcorrect.toml": "timout = 3"})
    found = doctor(code=3)
    assert "Did you mean `timeout`?" in found["settings"]["detail"]
    assert (found["model"]["state"], found["git"]["state"]) == ("skipped", "warning")


def test_after_its_own_command_everything_works_offline(project, tmp_path):
    project.write({"requirements.txt": "tiny", "test_it.py": "import tiny\n\ndef test_it():\n    assert tiny.VERSION"})
    index = Index()
    index.add_wheel("tiny")
    index.add_installed("pytest")
    with StandInHub() as hub:
        hub.repos["org/name"] = {"name-Q4_K_M.gguf": b"GGUF"}
        own = {"PIP_INDEX_URL": f"{index.url}/simple", "HF_ENDPOINT": hub.root, "HF_HOME": str(tmp_path / "hub")}
        offline = ("doctor", "--offline", "--json", "--model", "hf:org/name")
        before = project.cli(*offline, env=own)
        [fix_command] = {check["mend"] for check in before.json["checks"] if check["state"] == "problem"}
        assert (before.code, index.requests, hub.paths) == (3, [], [])
        fetched = project.cli(*shlex.split(fix_command)[1:], env=own)
        assert fetched.code == 0, fetched.stdout
    index.close()
    assert project.cli(*offline, env=own).code == 0
    assert project.cli("validate", "--offline", "--json", env=own).json["tests"]["passed"] == 1
