"""A project that has been read, with the settings that hold for it."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from selfcorrect.config.documents import decode_document
from selfcorrect.config.load import load_settings
from selfcorrect.config.schema import Settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Notice
from selfcorrect.core.host_inputs import HostInputs
from selfcorrect.core.secrets import register_secrets
from selfcorrect.core.typography import normalize_typography
from selfcorrect.execution.sandbox_manager import SandboxManager, open_sandbox_manager
from selfcorrect.languages import detect_language
from selfcorrect.project.credentials import register_project_secrets
from selfcorrect.project.host_inputs import read_host_inputs
from selfcorrect.project.reader import ProjectSnapshot, read_project
from selfcorrect.store.runs import find_model_tests
from selfcorrect.validator.checks import factory
from selfcorrect.validator.contract import ValidationPolicy


@dataclass(frozen=True)
class LoadedProject:
    snapshot: ProjectSnapshot
    settings: Settings
    emit: Emit
    host: HostInputs | None = None
    """Given where the snapshot's root is not the user's folder: on a cluster's worker, and for a pull request."""

    def __post_init__(self) -> None:
        register_project_secrets(self.snapshot.root, self.snapshot.tree)
        if key := self.settings.api_key:
            register_secrets([key.get_secret_value()])

    @classmethod
    def load(cls, root: Path, flags: Mapping[str, object], emit: Emit) -> "LoadedProject":
        settings = load_settings(root, flags)
        snapshot = read_project(root)
        if snapshot.private_files:
            emit(Notice(f"Kept from the model and the sandbox, as private: {', '.join(snapshot.private_files[:5])}"))
        return cls(snapshot, settings, emit)

    def open_sandboxes(self) -> "closing[SandboxManager]":
        if advice := factory.missing_report_advice(self.settings):
            self.emit(Notice(advice))
        return open_sandbox_manager(self.settings, self.snapshot.tree, self.emit, self.load_host_inputs())

    def load_host_inputs(self) -> HostInputs:
        """Read what `include` and `env` name, and have its secrets masked from now on."""
        host = self.host or read_host_inputs(self.snapshot.root, self.snapshot.tree, self.settings, self.emit)
        register_secrets(host.secrets)
        return host

    def build_policy(
        self, goal: str = "", prompt_file: str | None = None, *, new_work: bool = False
    ) -> ValidationPolicy:
        root, tree = self.snapshot.root, self.snapshot.tree
        goal, notes = normalize_typography(goal)
        for note in notes:
            self.emit(Notice(note, warning=True))
        language = detect_language(tree, goal, self.settings.exclude)
        policy = ValidationPolicy(self.settings, language, goal, prompt_file, new_work, find_model_tests(root, tree))
        policy = replace(policy, private_files=self.snapshot.private_files)
        policy.build_checks(tree)  # bad examples are refused before anything is started
        return policy

    def build_default_policy(self) -> ValidationPolicy:
        """With no tests of the user's, the prompt that the project was built from still holds its examples."""
        plain, tree = self.build_policy(), self.snapshot.tree
        has_tests = any(plain.test_origin(tree, path) == "user-tests" for path in plain.language.find_test_files(tree))
        usual = None if has_tests else next((path for path in tree if path.lower() == "prompt.md"), None)
        if not (name := self.settings.prompt or usual):
            return plain
        # Taken from the tree, so that a project's settings cannot point at a file outside it.
        if (name := Path(name).as_posix()) not in tree or tree[name].link:
            raise UsageError(
                f"The prompt {name} is not a text file in the project. Give its path from the project's root."
            )
        return self.build_policy(decode_document(tree[name].data, f"prompt {name}"), name)


def relative_to_root(root: Path, path: Path) -> str:
    """From the project's root, if it lies there."""
    real = path.resolve()
    return (real.relative_to(root) if real.is_relative_to(root) else real).as_posix()
