"""Runs the steps, and keeps the credentials from them."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from .orders import Orders
from .relay import Relays

PR_SET_DUMPABLE = 4
LOOK_EVERY = 2.0
AUTHORITIES = (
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
    orders: Orders = json.load(sys.stdin)
    product, home = Path(orders["product"]), Path(os.environ["HOME"])
    scratch = product / ".scratch"  # on disk: the sandbox's own folders are in memory
    scratch.mkdir()
    os.environ.update(TMPDIR=str(scratch), npm_config_cache=str(scratch / "npm"))
    if orders["certificates"]:
        (home / "authorities.pem").write_text(orders["certificates"], encoding="ascii")
        os.environ.update(dict.fromkeys(AUTHORITIES, str(home / "authorities.pem")))
    relays = Relays(orders["credentials"])
    os.environ.update(relays.reroute_variables(orders["variables"]))
    relays.introduce(home)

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
            process.wait(LOOK_EVERY)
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
