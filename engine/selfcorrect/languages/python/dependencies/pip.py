"""The steps that make a venv, and the settings that they run with."""

from collections.abc import Iterable
from dataclasses import replace

from selfcorrect.dependencies.environment import DependencyError, EnvironmentRequest, manifest_errors
from selfcorrect.dependencies.indexes import is_http_url, strip_url_credentials
from selfcorrect.languages.python.dependencies.requirements import PythonManifest, PythonRequirement
from selfcorrect.languages.python.dependencies.selection import RequirementSelection
from selfcorrect_sandboxes import Install, InstallStep

VENV_PYTHON = "python/bin/python"

# pip runs from the wheel that Python ships, which saves installing it into every venv.
_PIP = """\
import glob, importlib.util, os, runpy, sys

folders = os.path.join(os.path.dirname(os.__file__), "ensurepip/_bundled"), "/usr/share/python-wheels"
sys.path[:1] = [wheel for folder in folders for wheel in glob.glob(folder + "/pip-*.whl")][:1]
if not importlib.util.find_spec("pip"):
    sys.exit("this Python has no pip: install its venv package, such as python3-venv")
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""
_INSTALL = (VENV_PYTHON, "-c", _PIP, "install", "--no-input", "--no-cache-dir", "--disable-pip-version-check")
_LISTS = ("extra-index-url", "find-links", "trusted-host")
_PASSED_ON = ("default-timeout", "timeout", "retries")


def plan_pip_install(
    selection: RequirementSelection, needs: set[PythonRequirement], python: str, request: EnvironmentRequest
) -> Install:
    # What the user's image has installed is part of why they chose it.
    steps = [
        InstallStep(
            (python, "-m", "venv", "--without-pip", *(["--system-site-packages"] * bool(request.image)), "python")
        )
    ]
    if not selection.new:
        steps += _steps(needs, selection.manifest)
    else:
        # What is trusted may build from source, so it goes first, before anything new is there to take part.
        steps += _steps(needs - selection.new, selection.trusted)
        built = {need for need in needs if need.url}
        steps += _steps(needs - built, selection.manifest, "--only-binary=:all:")

    options = dict(request.indexes.pip)
    with manifest_errors("An index's address"):
        indexes = _indexes(options, selection.manifest)
        urls = [*" ".join(indexes.values()).split(), *(need.url for need in needs)]
        credentials = request.indexes.credentials(filter(is_http_url, urls))
    return Install(
        "Python packages",
        tuple(steps),
        variables=tuple((_variable(name), strip_url_credentials(value)) for name, value in indexes.items()),
        path=("python/bin",),
        python=VENV_PYTHON,
        access=request.indexes.network_access(
            credentials,
            {_variable(name): options[name] for name in _PASSED_ON if name in options},
            options.get("proxy"),
        ),
    )


def _steps(needs: set[PythonRequirement], declared: PythonManifest, *options: str) -> list[InstallStep]:
    hashed = {need for need in needs if need.hashes}
    pins = [pin for pin in declared.locked if pin.name not in {need.name for need in hashed}]
    versions, commits = {pin.name for pin in pins if not pin.url}, {pin.name: pin.url for pin in pins if pin.url}
    # The lock wins, even where the manifest has moved on.
    needs = {replace(need, specifier="") if need.name in versions else need for need in needs}
    needs = {replace(need, url=commits.get(need.name, need.url)) if need.url else need for need in needs}
    addressed = {need.name for need in needs if need.url}
    limits = {replace(pin, extras=()) for pin in (*declared.constraints, *pins) if not pin.url and pin.name != "."}
    limits = {pin for pin in limits if pin.name not in addressed}

    command = (*_INSTALL, *options, "-r", "requirements.txt")
    steps = []
    if hashed:  # pip wants hashes for all or for none, so the rest comes after
        steps.append(
            InstallStep((*command, "--require-hashes", "--no-deps"), (("requirements.txt", _text(hashed, True)),))
        )
    if needs:
        files = ("requirements.txt", _text(needs)), ("constraints.txt", _text(limits))
        steps.append(InstallStep((*command, "-c", "constraints.txt"), files))
    return steps


def _text(needs: Iterable[PythonRequirement], with_hashes: bool = False) -> str:
    lines = {str(need) + "".join(f" --hash={digest}" for digest in need.hashes if with_hashes) for need in needs}
    # pip reads options from anywhere in a line, even from inside a marker's quotes.
    if odd := [need for need in needs if " -" in str(need) or not str(need).isprintable()]:
        raise DependencyError(f"{odd[0].file} holds an option inside {odd[0].name}: remove it.", odd[0].file)
    return "".join(f"{line}\n" for line in sorted(lines))


def _indexes(options: dict[str, str], declared: PythonManifest) -> dict[str, str]:
    """The user's and the project's, but for folders of this machine, which the sandbox cannot see."""
    given = [(name, options.get(f"{tool}{name}", "")) for name in ("index-url", *_LISTS) for tool in ("uv-", "")]
    given += [(name, value) for name, value, _ in declared.indexes]
    indexes: dict[str, str] = {}
    for name, values in given:
        for value in values.split():
            if name == "trusted-host" or is_http_url(value):
                indexes[name] = f"{indexes[name]} {value}" if name in _LISTS and name in indexes else value
    return indexes | ({"no-index": options["no-index"]} if "no-index" in options else {})


def _variable(option: str) -> str:
    return f"PIP_{option.upper().replace('-', '_')}"
