"""`develop`, `fix` and `validate`: the one place where the parts are wired together."""

import os
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from selfcorrect import gate
from selfcorrect.authors.model import ModelAuthor, Session
from selfcorrect.core.config import Committed, load_settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Event, Notice, Replied, Step
from selfcorrect.core.result import Result
from selfcorrect.core.settings import Settings
from selfcorrect.core.text import read_document
from selfcorrect.delivery import deliver
from selfcorrect.llm import check_models, open_models
from selfcorrect.loop import Briefing, Loop, Workshop, held_to
from selfcorrect.project.locate import project_folder
from selfcorrect.project.reader import Snapshot, read_project
from selfcorrect.store.runs import model_tests_in, open_store
from selfcorrect.validator import Bench, Policy, open_bench, prepare
from selfcorrect.validator.toolchains import detect

Location = str | os.PathLike[str]


def develop(prompt: Location, dir: Location | None = None, *, on_event: Emit | None = None, **settings: Any) -> Result:
    """Build what the file `prompt` asks for, in `dir` or else in the prompt's folder."""
    path = Path(prompt).expanduser()
    goal = _read_prompt(path)
    root = project_folder(path.absolute().parent if dir is None else Path(dir), may_create=True)
    project = _open(root, settings, on_event)
    return _correct("develop", project, project.policy(goal, path, new_work=True))


def fix(dir: Location = ".", goal: str | None = None, *, on_event: Emit | None = None, **settings: Any) -> Result:
    """Make the checks in `dir` pass, and reach `goal` if there is one."""
    if goal is not None and not goal.strip():
        raise UsageError("The goal is empty. Say what should change, or leave --goal out.")
    project = _open(project_folder(Path(dir)), settings, on_event)
    return _correct("fix", project, project.policy(goal, None, new_work=True) if goal else project.own_policy())


def validate(
    dir: Location = ".",
    *,
    base: str | None = None,
    head: str | None = None,
    allow_test_changes: bool = False,
    on_event: Emit | None = None,
    **settings: Any,
) -> Result:
    """Judge `dir` as it is, or the merge of `head` (HEAD) onto `base`. Nothing is written, and no model is used."""
    if base is not None:
        merge = gate.merge(root := project_folder(Path(dir)), base, "HEAD" if head is None else head)
        if isinstance(merge, gate.Conflict):
            return merge.result
        trusted = load_settings(Committed(merge.before.tree, f"the base {base}"), settings)
        project = _Project(Snapshot(root, merge.before.tree), trusted, on_event or (lambda event: None))
        return _judge_merge(merge, project, allow_test_changes)
    if head is not None or allow_test_changes:
        raise UsageError("--head and --allow-test-changes are for a branch. Name what it merges into with --base REF.")
    project = _open(project_folder(Path(dir)), settings, on_event)
    policy = project.own_policy()
    with project.bench() as bench:
        project.emit(Step("Running the checks"))
        return replace(Result.of(prepare(project.snapshot.tree, policy, bench).baseline), sandbox=bench.backend.kind)


@dataclass(frozen=True)
class _Project:
    snapshot: Snapshot
    settings: Settings
    emit: Emit

    def bench(self) -> "closing[Bench]":
        return open_bench(self.settings, self.snapshot.tree, self.emit)

    def policy(self, goal: str, prompt: Path | None, *, new_work: bool) -> Policy:
        root, tree = self.snapshot.root, self.snapshot.tree
        real = prompt.resolve() if prompt else None
        prompt_file = (real.relative_to(root) if real.is_relative_to(root) else real).as_posix() if real else None
        toolchain = detect(tree, goal)
        toolchain.examples(goal)  # bad examples are refused before anything is started
        return Policy(self.settings, toolchain, goal, prompt_file, new_work, model_tests_in(root, tree))

    def own_policy(self) -> Policy:
        """With no tests of the user's, the prompt that the project was built from still holds its examples."""
        plain, tree = self.policy("", None, new_work=False), self.snapshot.tree
        has_tests = any(plain.origin(tree, path) == "user-tests" for path in plain.toolchain.test_files(tree))
        usual = None if has_tests else next((path for path in tree if path.lower() == "prompt.md"), None)
        if not (name := self.settings.prompt or usual):
            return plain
        # Taken from the tree, so that a project's settings cannot point at a file outside it.
        if not tree.is_text(name := Path(name).as_posix()):
            raise UsageError(
                f"The prompt {name} is not a text file in the project. Give its path from the project's root."
            )
        return self.policy(tree.text(name), self.snapshot.root / name, new_work=False)


def _open(root: Path, flags: dict[str, Any], emit: Emit | None) -> _Project:
    emit = emit or (lambda event: None)
    settings = load_settings(root, flags)
    snapshot = read_project(root)
    if snapshot.secrets:
        emit(Notice(f"Kept from the model and the sandbox, as private: {', '.join(snapshot.secrets[:5])}"))
    return _Project(snapshot, settings, emit)


def _read_prompt(path: Path) -> str:
    goal = read_document(path, "prompt")
    if not goal.strip():
        raise UsageError(f"The prompt {path} is empty. Describe in it what the code should do.")
    return goal


def _judge_merge(merge: gate.Merge, project: _Project, allow_test_changes: bool) -> Result:
    """`project` is the base, the tree that is trusted."""
    policy = project.own_policy()
    with project.bench() as bench:
        result = gate.judge(merge, policy, bench, project.emit, allow_test_changes=allow_test_changes)
        return replace(result, sandbox=bench.backend.kind)


def _correct(command: str, project: _Project, policy: Policy) -> Result:
    snapshot, settings = project.snapshot, project.settings
    check_models(settings)
    holdout = snapshot.tree.matching(settings.holdout)
    if settings.holdout and not holdout:
        raise UsageError(f"`holdout` matches no file: {', '.join(settings.holdout)}. Correct the glob, or remove it.")
    snapshot = replace(snapshot, tree=snapshot.tree.without(holdout))
    with ExitStack() as stack:
        bench = stack.enter_context(project.bench())
        store = stack.enter_context(open_store(snapshot.root))
        earlier = store.earlier_run(policy.goal, policy.prompt_file)
        run = stack.enter_context(store.begin(command, policy.goal, policy.prompt_file, settings, snapshot.tree))
        used: list[str] = []

        def emit(event: Event) -> None:
            run.record(event)
            used.extend([event.model] if isinstance(event, Replied) and event.purpose != "analyze" else [])
            project.emit(event)

        models = cache(lambda: stack.enter_context(open_models(settings, emit)))
        from_scratch = command == "develop" and not (earlier and earlier.goal == policy.goal)
        workshop = Workshop(
            ModelAuthor(Session(models, emit, settings.seed)), bench, emit, snapshot.reserves, from_scratch
        )
        contract = Briefing(workshop, earlier).settle(snapshot.tree, policy)
        outcome = held_to(holdout, Loop(contract, workshop, run.commit).run(), workshop)
        result = deliver(outcome, snapshot, run, emit, keeps_new_files=command == "develop")
        return run.finish(replace(result, sandbox=bench.backend.kind, model=next(iter(used), None), run=run.id))
