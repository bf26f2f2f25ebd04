"""`python -m benchmarks.overhead` prints selfcorrect's own overhead, each figure beside a baseline.

The two are measured alternately, so that a busy machine slows both. The model is scripted, and answers at once.
"""

import argparse
import compileall
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import docker

from benchmarks import aider
from benchmarks.product import print_heading, print_row, selfcorrect, written_out
from selfcorrect.core.tree import Tree
from selfcorrect_sandboxes.docker import image
from tests.support import model_server, project, samples

ATTEMPTS = 5
TEST = "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n"
BROKEN = Tree().with_text("calc.py", samples.WRONG).with_text("test_calc.py", TEST)

_support: Any = (model_server.ModelServer, project.Script, project.block)  # they have no annotations
_Server, _Script, _block = _support
_LITELLM = "import os; os.environ['LITELLM_LOCAL_MODEL_COST_MAP'] = 'true'; import litellm; os._exit(0)"
# A child's peak starts at its parent's size, so the parent must be small.
_PEAK = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss / 1024)"

Samples = Iterator[tuple[str, float]]


@contextmanager
def _model(wrong: int) -> Iterator[tuple[str, list[float]]]:
    """Serve a model that gives `wrong` distinct wrong replies, then a right one. Yield its URL and request times."""
    sums = [*(f"a + b + {wrong - number}" for number in range(wrong)), "a + b"]
    script, times = _Script([_block(f"def add(a, b):\n    return {each}", "calc.py") for each in sums]), []

    def answer(request: dict[str, Any]) -> Any:
        times.append(time.time())
        return script(request)

    with _Server(answer) as server:
        yield server.url, times


def _passing(command: str, folder: Path, url: str, sandbox: str, *more: str) -> Any:
    """Run a command that must pass. The edit search is off, or it would find the fix before the model."""
    settings = {"model": "openai/scripted", "api_base": url, "sandbox": sandbox, "search": False}
    finished = selfcorrect(command, folder, settings, *more)
    if finished.result["status"] != "passed":
        raise SystemExit(f"`{command}` did not pass: {finished.result['message']}")
    return finished


def _seconds(*command: str, expected: int = 0) -> float:
    start = time.monotonic()
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode != expected:
        raise SystemExit(f"`{shlex.join(command)}` ended with {done.returncode}: {done.stdout}{done.stderr}")
    return time.monotonic() - start


def _ours(sandbox: str) -> Samples:
    with written_out(BROKEN) as folder, _model(ATTEMPTS - 1) as (url, times), tempfile.NamedTemporaryFile() as log:
        launched = time.time()
        _passing("fix", folder, url, sandbox, "--events", log.name)
        *failing, passing = (each for each in map(json.loads, log) if each["event"] == "judged" and each["attempt"])
    yield "launch", times[0] - launched
    yield "passing", passing["seconds"]
    yield from (("failing", each["seconds"]) for each in failing)
    yield from (("round", after["time"] - before["time"]) for before, after in pairwise(failing))


def _aider(_: str) -> Samples:
    """Time aider's repair rounds. It runs pytest on the host, which is safe because the replies are scripted here."""
    pytest = shlex.join(["env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", sys.executable, "-B", "-m", "pytest", "-q"])
    with written_out(BROKEN) as folder, _model(ATTEMPTS - 1) as (url, times), tempfile.TemporaryDirectory() as home:
        peer = aider.Aider(aider.install(), Path(home), "scripted", url)
        peer.run(folder, "Make the test pass.", ["calc.py", "--read", "test_calc.py"], pytest, ATTEMPTS)
    yield from (("aider", after - before) for before, after in pairwise(times[1:]))


def _docker_run(_: str) -> Samples:
    runner = image.ensure_runner_image(docker.from_env().api, network=None, offline=True, notify=print)
    with written_out(BROKEN) as folder:
        folder.chmod(0o755)
        run = ("docker", "run", "--rm", "--pull", "never", "--network", "none", "-v", f"{folder}:/p:ro", "-w", "/p")
        pytest = ("python", "-m", "pytest", "-q", "-p", "no:cacheprovider")
        yield "docker", _seconds(*run, runner, *pytest, expected=1)


def _litellm(_: str) -> Samples:
    yield "litellm", _seconds(sys.executable, "-c", _LITELLM)


def _starting(sandbox: str) -> Samples:
    def peak(*arguments: str) -> float:
        command = [sys.executable, "-S", "-c", _PEAK, sys.executable, *arguments]
        return float(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])

    yield "help", _seconds(sys.executable, "-m", "selfcorrect", "--help")
    yield "python", _seconds(sys.executable, "-c", "")
    with written_out(BROKEN.with_text("calc.py", samples.RIGHT)) as folder:
        yield "memory", peak("-m", "selfcorrect", "validate", str(folder), "--sandbox", sandbox)
    yield "python's memory", peak("-c", "")


_PARTS: dict[str, tuple[Callable[[str], Samples], ...]] = {
    "validation": (_ours, _docker_run),
    "round": (_ours, _aider),
    "launch": (_ours, _litellm),
    "start": (_starting,),
}
_ROWS = (
    ("One validation that fails", "failing", "`docker run` of pytest", "docker"),
    ("One that passes, and is confirmed in a fresh sandbox", "passing", "`docker run` of pytest", "docker"),
    ("A repair round: analyse, repair, validate", "round", "aider with `--auto-test`", "aider"),
    ("Launch to first request", "launch", "importing litellm", "litellm"),
    ("`--help`", "help", "starting Python", "python"),
    ("Peak memory of `validate`", "memory", "Python alone", "python's memory"),
)


def _print_ratios(parts: list[str], repeats: int, sandbox: str) -> None:
    measured = defaultdict(list)
    for measure in [*dict.fromkeys(measure for part in parts for measure in _PARTS[part])] * repeats:
        for name, value in measure(sandbox):
            measured[name].append(value)
    print_heading("Measure", "Ours", "Against", "That", "Ratio")
    for title, ours, yardstick, theirs in (row for row in _ROWS if row[1] in measured and row[3] in measured):
        a, b = median(measured[ours]), median(measured[theirs])
        template = "{:.0f} MiB" if ours == "memory" else "{:.2f} s"
        ratio = f"{b / a:.1f}× faster" if a < b else f"{a / b:.2f}×, {template.format(a - b)} more"
        print_row(title, template.format(a), yardstick, template.format(b), ratio)


def _print_batches(sizes: list[int], sandbox: str) -> None:
    print_heading("Command", "Seconds", "A job", "CPU seconds a job", "Peak MiB", "Against `fix` for each")
    alone = 0.0
    for size in (1, *sizes):
        tree = Tree({f"{number}/{path}": file for number in range(size) for path, file in BROKEN.items()})
        with written_out(tree) as folder, _model(0) as (url, _):
            first, *others = sorted(folder.iterdir())
            run = _passing("batch" if alone else "fix", first, url, sandbox, *map(str, others))
        title, alone = f"`batch`, {size} jobs" if alone else "`fix`", alone or run.seconds
        each = (f"{seconds / size:.2f}" for seconds in (run.seconds, run.cpu_seconds))
        print_row(
            title, f"{run.seconds:.1f}", *each, f"{run.peak_mib:.0f}", f"{alone * size / run.seconds:.1f}× faster"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*_PARTS, "batch"], default=[*_PARTS, "batch"])
    parser.add_argument("--repeats", type=int, default=3, help="each figure is a median")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10, 100], help="of the batches")
    parser.add_argument("--sandbox", choices=("docker", "local"), default="docker")
    args = parser.parse_args()
    # Compile as an install does: the baselines have bytecode, and PYTHONDONTWRITEBYTECODE would leave us without.
    for package in ("selfcorrect", "selfcorrect_sandboxes", "selfcorrect_prompts"):
        compileall.compile_dir(import_module(package).__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as own, written_out(BROKEN) as folder:
        os.environ.update(XDG_CONFIG_HOME=own, XDG_STATE_HOME=own)
        # The first run builds the image.
        selfcorrect("validate", folder, {"sandbox": "docker" if "validation" in args.only else args.sandbox})
        if parts := [part for part in args.only if part != "batch"]:
            _print_ratios(parts, args.repeats, args.sandbox)
            print()
        if "batch" in args.only:
            _print_batches(args.sizes, args.sandbox)


if __name__ == "__main__":
    main()
