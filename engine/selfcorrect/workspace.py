"""A project that has been read, with the settings that hold for it."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from selfcorrect.core.config import load_settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Notice
from selfcorrect.core.host import Host
from selfcorrect.core.secrets import register_secrets
from selfcorrect.core.settings import Settings
from selfcorrect.core.text import decode_document
from selfcorrect.core.typography import as_typed
from selfcorrect.project.host import read_host
from selfcorrect.project.reader import Snapshot, read_project
from selfcorrect.project.secrets import register_project
from selfcorrect.store.runs import model_tests_in
from selfcorrect.validator import Bench, Policy, checks, open_bench
from selfcorrect.validator.toolchains import detect


@dataclass(frozen=True)
class Workspace:
    snapshot: Snapshot
    settings: Settings
    emit: Emit
    host: Host | None = None
    """Given where the snapshot's root is not the user's folder: on a cluster's worker, and for a pull request."""

    def __post_init__(self) -> None:
        register_project(self.snapshot.root, self.snapshot.tree)
        if key := self.settings.api_key:
            register_secrets([key.get_secret_value()])

    @classmethod
    def read(cls, root: Path, flags: Mapping[str, object], emit: Emit) -> "Workspace":
        settings = load_settings(root, flags)
        snapshot = read_project(root)
        if snapshot.secrets:
            emit(Notice(f"Kept from the model and the sandbox, as private: {', '.join(snapshot.secrets[:5])}"))
        return cls(snapshot, settings, emit)

    def bench(self) -> "closing[Bench]":
        if advice := checks.advice(self.settings):
            self.emit(Notice(advice))
        return open_bench(self.settings, self.snapshot.tree, self.emit, self.supplies())

    def supplies(self) -> Host:
        """Read what `include` and `env` name, and have its secrets masked from now on."""
        host = self.host or read_host(self.snapshot.root, self.snapshot.tree, self.settings, self.emit)
        register_secrets(host.secrets)
        return host

    def policy(self, goal: str = "", prompt_file: str | None = None, *, new_work: bool = False) -> Policy:
        root, tree = self.snapshot.root, self.snapshot.tree
        goal, notes = as_typed(goal)
        for note in notes:
            self.emit(Notice(note, warning=True))
        toolchain = detect(tree, goal, self.settings.exclude)
        policy = Policy(self.settings, toolchain, goal, prompt_file, new_work, model_tests_in(root, tree))
        policy = replace(policy, private_files=self.snapshot.secrets)
        policy.checks(tree)  # bad examples are refused before anything is started
        return policy

    def own_policy(self) -> Policy:
        """With no tests of the user's, the prompt that the project was built from still holds its examples."""
        plain, tree = self.policy(), self.snapshot.tree
        has_tests = any(plain.origin(tree, path) == "user-tests" for path in plain.toolchain.test_files(tree))
        usual = None if has_tests else next((path for path in tree if path.lower() == "prompt.md"), None)
        if not (name := self.settings.prompt or usual):
            return plain
        # Taken from the tree, so that a project's settings cannot point at a file outside it.
        if (name := Path(name).as_posix()) not in tree or tree[name].link:
            raise UsageError(
                f"The prompt {name} is not a text file in the project. Give its path from the project's root."
            )
        return self.policy(decode_document(tree[name].data, f"prompt {name}"), name)


def path_within(root: Path, path: Path) -> str:
    """From the project's root, if it lies there."""
    real = path.resolve()
    return (real.relative_to(root) if real.is_relative_to(root) else real).as_posix()
