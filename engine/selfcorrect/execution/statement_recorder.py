"""Finds out which of some Python statements the jobs of a run execute. `drivers/line_probes.py` does the recording."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from importlib import resources

from selfcorrect.core.tree import Tree
from selfcorrect_sandboxes import TOOLS, Execution, File, Job

Place = tuple[int, int]
"""The line and the column at which a statement starts."""

_FOLDER = f"{TOOLS}/probes"


class StatementRecorder:
    """Watches the statements at `places` in the files of `tree`."""

    def __init__(self, tree: Tree, places: Mapping[str, Collection[Place]]) -> None:
        self._tree, self._places = tree, places
        self.log: set[str] = set()
        """The lines that any probes have logged, those of `languages.probes` too."""
        # Files with the same name and content cannot be told apart, and share a number.
        keys = {path: (path.rpartition("/")[2], tree[path].data) for path in places}
        numbers = {key: number for number, key in enumerate(keys.values())}
        self._numbers = {path: numbers[key] for path, key in keys.items()}

    def with_probes(self, job: Job) -> Job:
        """Return the job with the probes loaded into each of its Python processes."""
        if not self._places or job.warm or not job.runs_code:
            return job
        driver = resources.files("selfcorrect.execution.drivers").joinpath("line_probes.py").read_bytes()
        tools = {**job.tools, "probes/sitecustomize.py": File(driver)}
        for path, number in self._numbers.items():
            words = (path.rpartition("/")[2], *(f"{line}:{column}" for line, column in self._places[path]))
            tools[f"probes/watched/{number}/source"] = File(self._tree[path].data)
            tools[f"probes/watched/{number}/places"] = File(os.fsencode("/".join(words)))
        if script := tools.get("run.sh"):  # `PYTHONPATH=src pytest` would drop the probes
            data = re.sub(rb"(?<![^\s;&(])PYTHONPATH=", f'PYTHONPATH="{_FOLDER}":'.encode(), script.data)
            tools["run.sh"] = replace(script, data=data)
        python_path = ":".join(filter(None, (_FOLDER, job.env.get("PYTHONPATH"))))
        return replace(job, env={**job.env, "PYTHONPATH": python_path}, tools=tools)

    def record(self, execution: Execution) -> None:
        """Add what a job has logged."""
        self.log.update(execution.artifacts.get("probes.log", b"").decode(errors="replace").splitlines())

    def find_unrun(self, path: str) -> list[Place] | None:
        """Return the watched statements of a file that did not run, or None if that is not known.

        It is not known if the test runner did not load the probes, or if the file ran as a script or an import hook
        compiled it.
        """
        number = self._numbers[path]
        unrun = [(line, column) for line, column in self._places[path] if f"{number} {line}:{column}" not in self.log]
        is_known = "runner" in self.log and f"unprobed {number}" not in self.log
        return unrun if is_known or not unrun else None
