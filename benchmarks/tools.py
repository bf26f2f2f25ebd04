"""Installs the programs that selfcorrect is compared with, each in its own virtual environment."""

import subprocess
import sys
from pathlib import Path

import platformdirs

HOME = platformdirs.user_cache_path("selfcorrect-benchmarks", appauthor=False)


def install_tool(package: str, version: str, python_versions: str) -> Path:
    """Install a package unless it is installed, and return the path of its Python."""
    folder = HOME / f"{package}-{version}"
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        print(f"Installing {package} {version} in {folder}", file=sys.stderr)
        try:
            subprocess.run(["uv", "venv", "-q", "--clear", "--python", python_versions, folder], check=True)
            packages = ["--compile-bytecode", "--python", str(python), f"{package}=={version}"]
            subprocess.run(["uv", "pip", "install", "-q", *packages], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise SystemExit(f"Cannot install {package} with uv: {error}") from None
        (folder / "installed").touch()
    return python
