"""The product as it is shipped: in Docker, from a wheel, with no network, and with a real model."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from selfcorrect import SelfcorrectError
from selfcorrect.config.schema import Settings
from selfcorrect.llm import open_models
from tests.support.docker import require_docker, require_namespaces
from tests.support.model_server import ModelServer
from tests.support.needs import missing
from tests.support.project import Script, block
from tests.support.samples import PROMPT, RIGHT, WRONG

REPOSITORY = Path(__file__).resolve().parents[2]
SMALL_MODEL = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct"
# A network namespace starts with loopback down, and `ip` may not be installed.
ONLY_LOOPBACK = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 1))
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.docker
def test_an_installed_wheel_develops_in_docker(project, tmp_path):
    require_docker()
    uv = shutil.which("uv") or missing("uv is not installed")
    subprocess.run([uv, "build", "--quiet", "--wheel", "--out-dir", tmp_path, REPOSITORY], check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    environment = {"PYTHONPATH": str(tmp_path / "site"), "SELFCORRECT_SANDBOX": "auto", "PYTHONVERBOSE": "1"}
    with ModelServer(Script([block(WRONG), block(RIGHT)])) as server:
        arguments = ["develop", "prompt.md", "--json", "--model", "openai/scripted", "--api-base", server.url]
        done = project.write({"prompt.md": PROMPT}).cli(*arguments, env=environment)
    assert (done.code, done.json["sandbox"], project.read("calc.py")) == (0, "docker", RIGHT)
    assert not any(str(REPOSITORY / root / "selfcorrect") in done.stderr for root in ("engine", "sandboxes", "prompts"))
    assert (project.root / "calc.py").stat().st_uid == os.getuid()


@pytest.mark.real_model
def test_the_real_model_solves_an_example_offline_with_only_loopback(project):
    require_namespaces()
    try:
        with open_models(Settings(model=SMALL_MODEL, offline=not os.environ.get("CI")), lambda event: None):
            pass
    except SelfcorrectError as error:
        missing(f"{error} To get it, run the README's example with --model {SMALL_MODEL}.")
    shutil.copy(REPOSITORY / "examples/palindrome/prompt.md", project.root)
    isolated = ["unshare", "--user", "--map-root-user", "--net", sys.executable, "-c", ONLY_LOOPBACK]
    arguments = ["develop", "prompt.md", "--json", "--offline", "--seed", "1", "--model", SMALL_MODEL]
    done = project.cli(*arguments, "--max-attempts", "10", prefix=isolated)
    assert (done.code, done.json["evidence"], done.json["changed"]) == (0, "prompt-examples", ["palindrome.py"]), (
        done.stderr
    )
    unseen = "from palindrome import is_palindrome as p\ndef test_unseen():\n    assert p('No, on!') and not p('ab')\n"
    assert project.write({"test_unseen.py": unseen}).validate().passed
