"""How the runner gets into a sandbox: a one-line Python command reads it from stdin."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files

from .protocol import Install, Limits, Sandbox, SandboxDied
from .runner.wire import RunnerSettings, RunnerSetup

RUNNER_ARGUMENTS = ("-c", "import sys; exec(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))")

# Python reads these only as it starts, so warm jobs have them only if the runner does.
RUNNER_VARIABLES = {
    "LANG": "C.UTF-8",
    "PYTHONUTF8": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONFAULTHANDLER": "1",
}

# The writable file systems of a confined sandbox.
ROOT_DIR, OUT_DIR, TMP_DIR, SHM_DIR = "/sandbox", "/out", "/tmp", "/dev/shm"
INSTALL_DIR = "/deps"  # what an install made


def build_runner_source(settings: RunnerSettings) -> bytes:
    """What the command of `ARGUMENTS` expects on stdin."""
    modules = _modules()
    source = f"{modules['boot']}\nboot({modules!r}, {settings!r})\n".encode()
    return b"%d\n%b" % (len(source), source)


def build_runner_setup(install: Install | None = None, product: str = INSTALL_DIR) -> RunnerSetup:
    """For a runner on the sandbox's own Python."""
    return RunnerSetup(
        interpreter=[],
        native=not (install and install.python),
        path_first=[f"{product}/{folder}" for folder in install.path] if install else [],
        path_last=[],
        programs={},
        overlays={folder: f"{product}/{folder}" for folder in install.overlays} if install else {},
    )


def start_on_best_python(
    start: Callable[[Sequence[str], RunnerSetup], Sandbox],
    own: Sequence[str],
    usual: RunnerSetup,
    installed: str | None,
) -> Sandbox:
    """Warm jobs are forks of the runner, so it runs on the installed Python, unless that is too old or too noisy."""
    if installed:
        with suppress(SandboxDied):
            return start([installed], {**usual, "interpreter": [], "native": True})
    return start(own, usual)


def build_runner_settings(
    limits: Limits,
    chosen: RunnerSetup | None = None,
    *,
    root: str = ROOT_DIR,
    out: str = OUT_DIR,
    confined: bool = True,
) -> RunnerSettings:
    return RunnerSettings(
        setup=chosen or build_runner_setup(),
        root=root,
        out=out,
        shared=[TMP_DIR, SHM_DIR] if confined else [],
        confined=confined,
        memory=limits.memory,
        processes=limits.processes,
        disk=limits.disk,
        output=limits.output,
        artifacts=limits.artifacts,
    )


def tmpfs_options(size: int, *, count_files: bool = True) -> str:
    # Empty files take no blocks but do take memory, so their number needs a cap too.
    files = f",nr_inodes={max(size // 4096, 4096)}" if count_files else ""
    return f"size={max(size, 4096)},mode=1777{files}"


@cache
def _modules() -> dict[str, str]:
    sources = files("selfcorrect_sandboxes.runner").iterdir()
    return {path.name[:-3]: path.read_text(encoding="utf-8") for path in sources if path.name.endswith(".py")}
