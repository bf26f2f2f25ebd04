"""The access log of a diagnostic run: the files, variables and programs that the code looked for and did not find."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import resources
from typing import Literal, get_args

from selfcorrect.core.verdict import Frame
from selfcorrect_sandboxes import TOOLS, Execution, File, Job

AccessKind = Literal[
    "start",  # a process has loaded the hooks
    "file", "database", "module", "listing", "glob",  # a path that was looked for
    "written", "folder",  # a path that was written or removed, and a folder that was made
    "variable",  # a variable that is not set was read
    "fields",  # pydantic filled a settings class from all variables
    "changed",  # a variable was set or removed
    "program", "lookup",  # a missing program was run, or searched for on PATH
    "repository",  # git was run in the project
    "unwatched",  # a program was run that loads no hooks
]  # fmt: skip

_PYTHON_HOOKS = f"{TOOLS}/hooks"
_NODE_HOOKS = f"--require={TOOLS}/hooks/access_hooks.cjs"


@dataclass(frozen=True)
class ResourceAccess:
    """One entry of the access log."""

    kind: AccessKind
    name: str
    """A path from the project's root, a variable or a program."""
    test: str = ""
    """The pytest test that was running, if any."""
    frames: tuple[Frame, ...] = ()
    """The stack within the project, innermost last."""
    is_direct: bool = True
    """Whether the project's own code made the access, rather than a library on its behalf."""


@dataclass
class AccessLog:
    """The accesses and scripts of all jobs of one diagnostic run."""

    accesses: list[ResourceAccess] = field(default_factory=list)
    scripts: list[str] = field(default_factory=list)
    """The shell scripts that were run."""

    def record(self, job: Job, execution: Execution) -> None:
        """Add the accesses that the job logged, and its shell script if it has one."""
        self.accesses += _read_accesses(execution)
        if script := job.tools.get("run.sh"):
            self.scripts.append(script.data.decode())


def with_access_hooks(job: Job) -> Job:
    """Return the job with the hooks loaded into each of its Python and Node.js processes."""
    env = {
        **job.env,
        "PYTHONPATH": ":".join(filter(None, (_PYTHON_HOOKS, job.env.get("PYTHONPATH")))),
        "NODE_OPTIONS": f"{_NODE_HOOKS} {job.env.get('NODE_OPTIONS', '')}",
    }
    tools = {**job.tools, **_hook_files()}
    if script := tools.get("run.sh"):
        tools["run.sh"] = replace(script, data=_preserve_hooks(script.data.decode()).encode())
    command = job.command
    if command[0] == "sh":
        command = (*command[:2], *map(_preserve_hooks, command[2:]))
    return replace(job, command=command, env=env, tools=tools)


def _read_accesses(execution: Execution) -> Iterator[ResourceAccess]:
    for line in execution.artifacts.get("accesses.jsonl", b"").splitlines():
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):  # the last line may have been cut short
            continue
        match entry:
            case [kind, str(name), str(test), list(stack), bool(is_direct)] if kind in get_args(AccessKind):
                yield ResourceAccess(kind, name, test, tuple(_frames(stack)), is_direct)


def _frames(stack: list[object]) -> Iterator[Frame]:
    for frame in stack:
        match frame:
            case [str(file), int(line), str(function)]:
                yield Frame(file, line, function)


def _preserve_hooks(script: str) -> str:
    """Add the hooks to assignments such as `PYTHONPATH=src pytest`, which would otherwise drop them."""
    script = re.sub(r"(?<![^\s;&(])PYTHONPATH=", f'PYTHONPATH="{_PYTHON_HOOKS}":', script)
    return re.sub(r"(?<![^\s;&(])NODE_OPTIONS=", f'NODE_OPTIONS="{_NODE_HOOKS} "', script)


@cache
def _hook_files() -> dict[str, File]:
    folder = resources.files("selfcorrect.execution.drivers")
    return {
        "hooks/sitecustomize.py": File(folder.joinpath("access_hooks.py").read_bytes()),
        "hooks/access_hooks.cjs": File(folder.joinpath("access_hooks.cjs").read_bytes()),
    }
