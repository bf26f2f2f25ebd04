"""Our own model and authors as a back end. It also repairs the changes that other agents could not."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.outline import Outline
from selfcorrect.project.writer import write_changes
from selfcorrect.runs.launcher import RunLauncher
from selfcorrect.runs.project import LoadedProject
from selfcorrect.workflows.iterate.backends.local_tasks import open_planner
from selfcorrect.workflows.iterate.backends.workspace import TurnFailed, WorkspaceBackend, rank_source_files
from selfcorrect.workflows.iterate.state import AgentState

_MAX_FILES_TO_TEST = 5
_MAX_FUNCTIONS_TO_TEST = 3


@dataclass(kw_only=True)
class LocalBackend(WorkspaceBackend):
    """Has the model choose one small task, and then runs `fix --goal` on it."""

    flags: Mapping[str, object]
    """The user's flags for the model, the checks and the sandbox."""

    name = "local"

    def edit(self, agent: AgentState, project: LoadedProject) -> str:
        agent.since = self.retry.now()
        if agent.untested:
            return self._add_tests(agent, project)
        if agent.phase != "working":
            self._fix(agent, project, goal=None)
            return "Repair the checks that failed"
        if agent.wants_tests:
            return self._add_tests(agent, project)
        if not (agent.task and agent.summary):
            with open_planner(project, self._seconds_left(agent)) as planner:
                task = planner.choose_task(agent, self.store.state.history)
            agent.task, agent.summary = map(self.store.log.sanitize, (task.goal, task.summary))
            self.store.save_and_log("task_chosen", agent.task)
        self._fix(agent, project, agent.task)
        return agent.summary

    def _seconds_left(self, agent: AgentState) -> float:
        return max(self.deadline(agent) - self.retry.now(), 1)

    def _fix(self, agent: AgentState, project: LoadedProject, goal: str | None) -> None:
        """Run `fix` in the checkout, which writes the files only if they pass."""
        settings, seconds = project.settings, self._seconds_left(agent)
        flags = {
            **self.flags,
            "autonomy": "auto",
            "keep_best": False,
            "max_time": min(seconds, settings.max_time or seconds),
        }
        if settings.max_time is None:  # one hopeless task must not take the agent's whole time
            flags["max_attempts"] = settings.max_attempts
        if goal and settings.new_packages == "known":  # that allows what the goal names, and a model wrote this one
            flags["new_packages"] = "deny"
        launcher = RunLauncher(flags, project.emit)
        run = launcher.build_fix_run(project.snapshot.root, goal)
        result = launcher.start(replace(run, project=replace(run.project, host=project.host)))
        if result.status == "interrupted":
            raise KeyboardInterrupt
        if result.status == "error":
            raise EnvironmentFailure(result.message)
        if not result.passed:
            is_late = self.retry.now() >= self.deadline(agent)
            raise TurnFailed(f"Its run ended as {result.status}: {result.message}", "timeout" if is_late else "failed")

    def _add_tests(self, agent: AgentState, project: LoadedProject) -> str:
        """Add tests of the code as it is: of the lines that the gate found untested, or else of the next file."""
        tree, policy = project.snapshot.tree, project.build_policy()
        untested = _group_by_file(agent.untested)
        subjects = {
            path: names
            for path in untested or rank_source_files(tree, policy, agent)
            if path in tree
            and (names := _choose_functions(policy.language.outline_file(tree, path), untested.get(path)))
        }
        paths = list(subjects)[: _MAX_FILES_TO_TEST if untested else 1]
        if not paths:
            raise TurnFailed("It found no function that it could write tests for.")
        with open_planner(project, self._seconds_left(agent)) as planner:
            for path in paths:
                tree = planner.add_tests(tree, path, subjects[path], untested.get(path, ()), agent.revisions)
        write_changes(project.snapshot, tree)
        return f"Add tests for {', '.join(paths)}"


def _group_by_file(places: Iterable[str]) -> dict[str, list[int]]:
    """Return the first line of each place such as `calc.py:4-6`, by file. A place may be only a file."""
    lines: dict[str, list[int]] = {}
    for place in places:
        match = re.fullmatch(r"(.*):(\d+)(?:-\d+)?", place)
        lines.setdefault(match[1] if match else place, []).extend([int(match[2])] if match else [])
    return lines


def _choose_functions(outline: Outline, lines: Sequence[int] | None) -> list[str]:
    """Return the definitions that hold `lines`, or without any, the first public ones."""
    if lines:
        names = list(dict.fromkeys(filter(None, map(outline.name_at, lines))))
    else:
        names = [name for name in outline.definitions() if "." not in name and name[0] != "_" and name != "main"]
    return names[:_MAX_FUNCTIONS_TO_TEST]
