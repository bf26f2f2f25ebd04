"""Run in the runner image as `pack.py HOME LOADER...`: copies Python, with every library that it loads, to HOME."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

UNNEEDED = ("site-packages", "test", "idlelib", "tkinter", "turtledemo", "_tkinter*", "config-*")


def pack(home: Path, loader: list[str]) -> None:
    stdlib = Path(sysconfig.get_path("stdlib"))
    shutil.copytree(stdlib, home / "lib" / stdlib.name, ignore=shutil.ignore_patterns(*UNNEEDED))
    for folder in ("bin", "libexec"):
        (home / folder).mkdir()
    shutil.copy(sys.executable, home / "libexec/python")

    modules = [stdlib / "lib-dynload" / module.name for module in home.glob("lib/*/lib-dynload/*.so")]
    listing = subprocess.run(["ldd", sys.executable, *modules], capture_output=True, text=True).stdout
    unwinder = Path("/usr/lib").glob("*/libgcc_s.so.1")  # glibc loads it by hand when a thread is ended
    for library in [*unwinder, *set(re.findall(r"=> (/\S+)", listing))]:
        shutil.copy(library, home / "lib")
    shutil.copy(re.findall(r"^\s+(/\S+) \(0x", listing, re.MULTILINE)[0], loader[0])

    for name in ("python", "python3"):
        script = home / "bin" / name
        script.write_text(f'#!/bin/sh\nunset PYTHONHOME\nexec {" ".join(loader)} "$0" {home}/libexec/python "$@"\n')
        script.chmod(0o755)


if __name__ == "__main__":
    pack(Path(sys.argv[1]), sys.argv[2:])
