"""The arm that runs selfcorrect, through its command line."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.humaneval.arena import Answers, Arena, own_environment
from benchmarks.humaneval.judge import TIMEOUT
from benchmarks.humaneval.tasks import PROMPT, Task
from benchmarks.product import written_out
from selfcorrect.config.schema import Settings
from selfcorrect.project.reader import read_project

CHECKOUT = Path(__file__).resolve().parents[2]
DEFAULT_ATTEMPTS = Settings().max_attempts
_ROOTS = ("engine", "sandboxes", "prompts")


def run_ours(arena: Arena, checkout: Path, words: Sequence[str], jobs: int) -> Answers:
    """Run the selfcorrect in `checkout` on every task. `words` are flags, or `name=value` for other settings."""
    source = _frozen(checkout, arena.work)
    folder = arena.enter("ours", source.name, words)
    print(f"  projects and results: {folder}", file=sys.stderr)
    named = dict(word.split("=", 1) for word in words if re.match(r"\w+=", word))
    settings = {
        "model": f"hosted_vllm/{arena.model}",
        "api_base": arena.proxy.url,
        "api_key": arena.proxy.key,
        "seed": arena.seed,
        "keep_best": True,  # so that an `unverified` patch can be scored
        "sandbox": arena.sandbox.kind,
        "timeout": TIMEOUT,
        **({} if arena.attempts == DEFAULT_ATTEMPTS else {"max_attempts": arena.attempts}),
        **named,
    }
    environment = own_environment(folder) | {f"SELFCORRECT_{key.upper()}": str(settings[key]) for key in settings}
    environment["PYTHONPATH"] = os.pathsep.join(str(source / root) for root in _ROOTS)
    flags = [word for word in words if not re.match(r"\w+=", word)]

    def run(*arguments: str) -> Any:
        return _command([*arguments, *flags], folder, environment)

    if any(source.glob("engine/selfcorrect/**/batch/__init__.py")):
        if not (laid_out := folder / "laid-out").exists():
            for task in arena.tasks:
                task.lay_out(folder / task.name)
            laid_out.touch()
        for task, result in zip(arena.tasks, run("batch", *map(_path, arena.tasks), f"-j{jobs}")["jobs"], strict=True):
            (folder / f"{task.name}.json").write_text(json.dumps(result))
    else:  # a checkout from before `batch`
        for task in (task for task in arena.tasks if not (folder / f"{task.name}.json").exists()):
            task.lay_out(folder / task.name)
            result = run("fix" if task.buggy else "develop", _path(task))
            (folder / f"{task.name}.json").write_text(json.dumps(result))
    statuses = {task.number: json.loads((folder / f"{task.name}.json").read_text())["status"] for task in arena.tasks}
    return Answers(
        {task.number: read_project(folder / task.name).tree for task in arena.tasks},
        frozenset(number for number, status in statuses.items() if status != "passed"),
    )


def _path(task: Task) -> str:
    return task.name if task.buggy else f"{task.name}/{PROMPT}"


def _command(arguments: list[str], folder: Path, environment: dict[str, str]) -> Any:
    """Run a command and return its JSON. An error stops the benchmark, rather than count as an unsolved task."""
    command = [sys.executable, "-P", "-m", "selfcorrect", *arguments, "--json"]
    quiet = None if arguments[0] == "batch" else subprocess.DEVNULL
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=quiet
    ) as process:
        try:
            result = json.loads(process.communicate()[0])
        except KeyboardInterrupt:
            process.terminate()
            process.communicate()
            raise
    if process.returncode not in (0, 1):
        raise SystemExit(f"`selfcorrect {arguments[0]}` ended with {process.returncode}: {result['message']}")
    if quiet:
        print(f"  {arguments[1]}: {result['status']}", file=sys.stderr)
    return result


def _frozen(checkout: Path, work: Path) -> Path:
    """Copy the source to a folder named by its hash, because the checkout may be edited while the arm runs."""
    if not (checkout / "engine/selfcorrect").is_dir():
        raise SystemExit(f"{checkout} is not a checkout of selfcorrect.")
    tree = read_project(checkout).tree.matching([*(f"/{root}/" for root in _ROOTS), "/Dockerfile.runner"])
    copy = work / "sources" / tree.digest[:12]
    if not copy.exists():
        with written_out(tree) as folder:
            staged = shutil.copytree(folder, copy.with_suffix(f".{os.getpid()}"))
        staged.rename(copy)
    return copy
