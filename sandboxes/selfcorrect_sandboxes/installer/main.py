"""Runs the steps, and keeps the credentials from them."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from .relay import CredentialRelays
from .spec import InstallSpec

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
    if sys.platform == "linux":  # steps run as the same user, and must not read this process's memory
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, *map(ctypes.c_ulong, (0, 0, 0, 0)))
    orders: InstallSpec = json.load(sys.stdin)
    product, home = Path(orders["product"]), Path(os.environ["HOME"])
    scratch = product / ".scratch"  # on disk: the sandbox's own folders are in memory
    scratch.mkdir()
    os.environ.update(TMPDIR=str(scratch), npm_config_cache=str(scratch / "npm"))
    if orders["certificates"]:
        (home / "authorities.pem").write_text(orders["certificates"], encoding="ascii")
        os.environ.update(dict.fromkeys(CA_BUNDLE_VARIABLES, str(home / "authorities.pem")))
    relays = CredentialRelays(orders["credentials"])
    os.environ.update(relays.reroute_variables(orders["variables"]))
    relays.write_auth_files(home)

    for command, files in orders["steps"]:
        for name, text in files.items():
            (product / name).parent.mkdir(parents=True, exist_ok=True)
            (product / name).write_text(relays.reroute(text), encoding="utf-8")
        _run(command, product, orders["disk"])
    shutil.rmtree(scratch, ignore_errors=True)


def _run(command: list[str], product: Path, disk: int) -> None:
    command = [word.replace("${SANDBOX_PYTHON}", sys.executable) for word in command]
    try:
        process = subprocess.Popen(command, cwd=product, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT)
    except OSError as error:
        sys.exit(f"`{command[0]}` cannot be run ({error.strerror}): install it, or use an image that has it")
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(DISK_POLL_INTERVAL)
        if _size(product) > disk:
            process.kill()
            sys.exit(f"ERROR: they take more than {disk // 2**20} MiB: install less, or use an image that has them")
    if process.returncode:
        sys.exit(process.returncode)


def _size(top: Path) -> int:
    total = 0
    for folder, _, names in os.walk(top):
        for name in names:
            with suppress(OSError):  # the step is still at work
                total += os.lstat(f"{folder}/{name}").st_size
    return total
