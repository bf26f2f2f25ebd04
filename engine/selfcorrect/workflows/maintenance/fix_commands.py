"""The shell commands that `doctor` suggests for the problems that it finds."""

import shutil
import sys

_INSTALLERS = {
    "brew": "brew install",
    "apt-get": "sudo apt-get install",
    "dnf": "sudo dnf install",
    "pacman": "sudo pacman -S",
    "apk": "sudo apk add",
    "winget": "winget install",
}


def suggest_fix_command(problem: str) -> str | None:
    """Return the command that fixes an error of the sandbox or the model, or None if no single command does."""
    if "set by DOCKER_HOST" in problem:
        return "unset DOCKER_HOST"
    if "Docker context" in problem or "set by the context" in problem:
        return "docker context use default"
    if "Docker does not answer" in problem:
        return _start_docker_command(problem)
    if "The local sandbox cannot start" in problem or "sandbox cannot run the image" in problem:
        return "export SELFCORRECT_SANDBOX=docker"
    if "the image could not be built" in problem:
        return "export SELFCORRECT_BUILD_NETWORK=host"
    quoted_commands = (
        part for part in problem.split("`")[1::2] if part.startswith(("docker ", "ollama ", "pip ", "selfcorrect "))
    )
    return next(quoted_commands, None)


def _start_docker_command(problem: str) -> str | None:
    if ".sock: Permission denied" in problem:
        return 'sudo usermod -aG docker "$USER"'
    if not shutil.which("docker"):
        return install_command("docker.io" if shutil.which("apt-get") else "docker")
    return "sudo systemctl start docker" if sys.platform == "linux" else "docker desktop start"


def install_command(package: str) -> str | None:
    """Return the command that installs a system package, or None if no known package manager is here."""
    return next((f"{command} {package}" for program, command in _INSTALLERS.items() if shutil.which(program)), None)
