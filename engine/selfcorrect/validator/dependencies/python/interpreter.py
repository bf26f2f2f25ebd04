"""A Python that the project's `requires-python` admits."""

import platform

from packaging.specifiers import SpecifierSet

from selfcorrect_sandboxes import PYTHON, Environment, find_program

from ..request import DependencyError, Request, reading

RUNNER = 13  # the minor version in Dockerfile.runner
MINORS = (RUNNER, 12, 11, 14, 10, 9)  # the runner itself needs 3.11, so older ones have no warm jobs
LATEST_PATCH = 99


def choose(wanted: str, request: Request) -> tuple[Environment, str]:
    """The base, and the command that starts the Python in it."""
    if request.image:
        return Environment(request.image), "python3"
    with reading("requires-python"):
        admitted = SpecifierSet(wanted, prereleases=True)
    if request.sandbox == "docker":
        return _image(admitted)
    if admitted.contains(platform.python_version().rstrip("+")):
        return Environment(), PYTHON
    for name in (f"python3.{minor}" for minor in MINORS):
        if (program := find_program(name)) and admitted.contains(program.version):
            return Environment(programs=(name,)), name
    raise DependencyError(
        f"The project needs Python {admitted}, and this machine has none: install one, or use Docker."
    )


def _image(admitted: SpecifierSet) -> tuple[Environment, str]:
    if admitted.contains(f"3.{RUNNER}.{LATEST_PATCH}"):
        return Environment(), PYTHON
    series = [f"3.{minor}" for minor in MINORS if admitted.contains(f"3.{minor}.{LATEST_PATCH}")]
    patches = (f"3.{minor}.{patch}" for minor in MINORS for patch in reversed(range(LATEST_PATCH)))
    if version := series[0] if series else next(filter(admitted.contains, patches), None):
        return Environment(f"python:{version}-slim"), "python3"
    raise DependencyError(
        f"The project needs Python {admitted}, and 3.{min(MINORS)} to 3.{max(MINORS)} are known: name one with --image."
    )
