"""How the runner gets into a sandbox: a one-line Python command reads it from stdin."""

from functools import cache
from importlib.resources import files

from .protocol import Limits
from .runner.wire import Settings

ARGUMENTS = ("-c", "import sys; exec(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))")

# Python reads these only as it starts, so warm jobs have them only if the runner does.
ENVIRONMENT = {
    "LANG": "C.UTF-8",
    "PYTHONUTF8": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONFAULTHANDLER": "1",
}

# The writable file systems of a confined sandbox.
ROOT, OUT, TMP, SHM = "/sandbox", "/out", "/tmp", "/dev/shm"


def program(settings: Settings) -> bytes:
    """What the command of `ARGUMENTS` expects on stdin."""
    modules = _modules()
    source = f"{modules['boot']}\nboot({modules!r}, {settings!r})\n".encode()
    return b"%d\n%b" % (len(source), source)


def settings(limits: Limits, *, root: str = ROOT, out: str = OUT, confined: bool = True) -> Settings:
    return Settings(
        root=root,
        out=out,
        shared=[TMP, SHM] if confined else [],
        confined=confined,
        memory=limits.memory,
        processes=limits.processes,
        disk=limits.disk,
        output=limits.output,
        artifacts=limits.artifacts,
    )


def tmpfs_options(size: int) -> str:
    # Empty files take no blocks but do take memory, so their number needs a cap too.
    return f"size={max(size, 4096)},nr_inodes={max(size // 4096, 4096)},mode=1777"


@cache
def _modules() -> dict[str, str]:
    sources = files("selfcorrect_sandboxes.runner").iterdir()
    return {path.name[:-3]: path.read_text(encoding="utf-8") for path in sources if path.name.endswith(".py")}
