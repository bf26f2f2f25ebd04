"""The folder in which one repository's loop keeps its state."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.settings_files import user_state
from selfcorrect.jules.state import FORMAT, Pause, State

_STATE, _RESUME, _LOCK = "jules-state.json", "jules-resume", "jules.lock"
_LOCK_SECONDS = 2  # `jules status` holds it for a moment


@dataclass(frozen=True)
class Folder:
    path: Path

    @classmethod
    def of(cls, state_dir: str | None, repo: str | None) -> "Folder":
        """With neither, the only loop that there is."""
        if state_dir:
            return cls(Path(state_dir).expanduser().absolute())
        if repo:
            return cls(_home() / repo.lower())
        found = sorted(path.parent for path in _home().glob(f"*/*/{_STATE}"))
        if len(found) != 1:
            names = ", ".join(path.relative_to(_home()).as_posix() for path in found)
            problem = f"There are several loops: {names}" if found else f"There is no loop in {_home()}"
            raise UsageError(f"{problem}. Name one with --repo or --state-dir, or start one with `jules run`.")
        return cls(found[0])

    @property
    def log(self) -> Path:
        return self.path / "jules-events.jsonl"

    @property
    def mirror(self) -> Path:
        return self.path / "jules-mirror"

    @contextmanager
    def owned(self, repo: str) -> Iterator[None]:
        """The repository is locked too, so that another --state-dir does not make room for a second loop."""
        with ExitStack() as stack:
            for folder in dict.fromkeys(path.resolve() for path in (self.path, _home() / repo.lower())):
                with _writing_in(folder):
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    try:
                        stack.enter_context(filelock.FileLock(folder / _LOCK, timeout=_LOCK_SECONDS))
                    except filelock.Timeout:
                        raise UsageError(
                            f"Another loop is running on {repo} or in {self.path}. Stop it first."
                        ) from None
            yield

    def is_in_use(self) -> bool:
        try:
            with filelock.FileLock(self.path / _LOCK, timeout=0):
                return False
        except OSError as error:
            return isinstance(error, filelock.Timeout)

    def load(self, repo: str | None) -> State | None:
        file = self.path / _STATE
        try:
            values = json.loads(file.read_bytes())
            if values["format"] > FORMAT:
                raise UsageError(f"{file} was written by a newer selfcorrect. Upgrade.")
            state = State.model_validate(values)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise EnvironmentFailure(
                f"Cannot read {file}: {getattr(error, 'strerror', 'it is damaged')}. Restore it, or move it away to "
                "start afresh; the quota and the current agent are then forgotten."
            ) from None
        if repo and state.repo.lower() != repo.lower():
            raise UsageError(f"{self.path} holds the loop of {state.repo}. Give {repo} a --state-dir of its own.")
        return state

    def save(self, state: State) -> None:
        self._replace(_STATE, json.dumps(state.model_dump(mode="json"), separators=(",", ":")))

    def lift(self, pause: Pause) -> None:
        """Only the loop writes its state, so the request is a file of its own, which names the one pause."""
        self._replace(_RESUME, pause.id)

    def is_lifted(self, pause: Pause) -> bool:
        with suppress(OSError):
            return (self.path / _RESUME).read_bytes() == pause.id.encode()
        return False

    def _replace(self, name: str, text: str) -> None:
        """Whole or not at all, and on the disk before anything is done on the strength of it."""
        draft = self.path / f"{name}.new"
        with _writing_in(self.path):
            with draft.open("w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path / name)
        with suppress(OSError), ExitStack() as stack:  # not every system can do this to a folder
            stack.callback(os.close, handle := os.open(self.path, os.O_RDONLY))
            os.fsync(handle)


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EnvironmentFailure(
            f"Cannot write in {folder}: {error.strerror}. Check the disk and permissions."
        ) from None


def _home() -> Path:
    return user_state() / "jules"
