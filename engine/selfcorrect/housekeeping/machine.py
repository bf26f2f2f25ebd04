"""What `doctor` knows of the machine: git, and the commands that mend things here."""

import shlex
import shutil
import sys
from pathlib import Path

from selfcorrect.housekeeping.diagnosis import Diagnosis
from selfcorrect.project.repository import git_in

_INSTALLERS = {
    "brew": "brew install",
    "apt-get": "sudo apt-get install",
    "dnf": "sudo dnf install",
    "pacman": "sudo pacman -S",
    "apk": "sudo apk add",
    "winget": "winget install",
}


def examine_git(root: Path) -> Diagnosis:
    if not shutil.which("git"):
        return Diagnosis("git", "warning", "Not installed. Only --branch and --base need it.", _install("git"))
    git = git_in(root)
    from git.exc import CommandError

    try:
        version = git.version().removeprefix("git version ")
        code, top, complaint = git.rev_parse("--show-toplevel", with_extended_output=True, with_exceptions=False)
    except CommandError:
        return Diagnosis("git", "warning", "It does not run. Only --branch and --base need it.", _install("git"))
    if not code:
        return Diagnosis("git", "ok", f"Version {version}, in the repository {top}.")
    if "safe.directory" in complaint:
        command = f"git config --global --add safe.directory {shlex.quote(str(root))}"
        return Diagnosis("git", "warning", "It refuses this repository, which belongs to another user.", command)
    return Diagnosis("git", "ok", f"Version {version}. There is no repository here; only --branch and --base need one.")


def mend_for(problem: str) -> str | None:
    """The command for a message of the sandbox's or the model's, where one command does it."""
    if "set by DOCKER_HOST" in problem:
        return "unset DOCKER_HOST"
    if "Docker context" in problem or "set by the context" in problem:
        return "docker context use default"
    if "Docker does not answer" in problem:
        return _start_docker(problem)
    if "The local sandbox cannot start" in problem or "sandbox cannot run the image" in problem:
        return "export SELFCORRECT_SANDBOX=docker"
    if "the image could not be built" in problem:
        return "export SELFCORRECT_BUILD_NETWORK=host"
    named = (
        part for part in problem.split("`")[1::2] if part.startswith(("docker ", "ollama ", "pip ", "selfcorrect "))
    )
    return next(named, None)


def _start_docker(problem: str) -> str | None:
    if ".sock: Permission denied" in problem:
        return 'sudo usermod -aG docker "$USER"'
    if not shutil.which("docker"):
        return _install("docker.io" if shutil.which("apt-get") else "docker")
    return "sudo systemctl start docker" if sys.platform == "linux" else "docker desktop start"


def _install(package: str) -> str | None:
    return next((f"{command} {package}" for program, command in _INSTALLERS.items() if shutil.which(program)), None)
