"""The installer's entry point, which runs the steps without letting them see the user's credentials."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from .network import disable_network
from .relay import CredentialRelays
from .spec import InstallSpec, StepSpec

PR_SET_DUMPABLE = 4
DISK_POLL_INTERVAL = 2.0
CA_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
)


def main() -> None:
    """Read an `InstallSpec` from stdin and run its steps. Exit with an error at the first that fails."""
    if sys.platform == "linux":  # steps run as the same user, and must not read this process's memory
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, *map(ctypes.c_ulong, (0, 0, 0, 0)))
    spec: InstallSpec = json.load(sys.stdin)
    install_dir, home = Path(spec["install_dir"]), Path(os.environ["HOME"])
    shutil.copytree(os.getcwd(), install_dir, symlinks=True, dirs_exist_ok=True)  # the job's files are the inputs
    scratch = install_dir / ".scratch"  # on disk: the sandbox's own folders are in memory
    scratch.mkdir()
    os.environ.update(TMPDIR=str(scratch), npm_config_cache=str(scratch / "npm"))
    if spec["certificates"]:
        (home / "authorities.pem").write_text(spec["certificates"], encoding="ascii")
        os.environ.update(dict.fromkeys(CA_BUNDLE_VARIABLES, str(home / "authorities.pem")))
    relays = CredentialRelays(spec["credentials"])
    variables = {name: _expand(value, install_dir) for name, value in spec["variables"].items()}
    os.environ.update(relays.reroute_variables(variables), SANDBOX_DEPS=str(install_dir))
    relays.write_auth_files(home)

    for step in spec["steps"]:
        if step["offline"]:
            disable_network()
        for name, text in step["files"].items():
            (install_dir / name).parent.mkdir(parents=True, exist_ok=True)
            (install_dir / name).write_text(relays.reroute(text), encoding="utf-8")
        _run_step(step, install_dir, spec["disk"])
    shutil.rmtree(scratch, ignore_errors=True)


def _expand(text: str, install_dir: Path) -> str:
    return text.replace("${SANDBOX_PYTHON}", sys.executable).replace("${SANDBOX_DEPS}", str(install_dir))


def _run_step(step: StepSpec, install_dir: Path, disk: int) -> None:
    command = [_expand(word, install_dir) for word in step["command"]]
    folder = install_dir / step["folder"]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT)
    except OSError as error:
        sys.exit(f"`{command[0]}` cannot be run ({error.strerror}): install it, or use an image that has it")
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(DISK_POLL_INTERVAL)
        if _folder_size(install_dir) > disk:
            process.kill()
            sys.exit(f"ERROR: they take more than {disk // 2**20} MiB: install less, or use an image that has them")
    if process.returncode and not step["optional"]:
        sys.exit(process.returncode)


def _folder_size(top: Path) -> int:
    total = 0
    for folder, _, names in os.walk(top):
        for name in names:
            with suppress(OSError):  # the step is still changing the folder
                status = os.lstat(f"{folder}/{name}")
                total += status.st_size // max(status.st_nlink, 1)  # uv links installed files to its cache
    return total
