"""The folder of downloaded models. A model's folder appears there whole or not at all."""

import errno
import shutil
from pathlib import Path

import platformdirs

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.events import Emit, Step
from selfcorrect.llm.choice import Hub


class Unavailable(UsageError):
    """The hub will not give us this model, or we may not ask."""


def models_folder() -> Path:
    return platformdirs.user_cache_path("selfcorrect", appauthor=False) / "models"


def stored(model: Hub) -> Path | None:
    """The file to load: of a split model, the first."""
    try:
        return min(_folder(model).glob("*.gguf"), default=None)
    except OSError:
        return None


def obtain(model: Hub, offline: bool, emit: Emit) -> Path:
    if path := stored(model):
        return path
    from filelock import FileLock, Timeout

    folder = _folder(model)
    lock = FileLock(f"{folder}.lock")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            emit(Step(f"Waiting for another run to download {model.repo}"))
            lock.acquire()
        return stored(model) or _install(model, folder, offline, emit)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise EnvironmentFailure(
            f"Cannot store {model.repo} in {folder.parent}: {error.strerror or error}. "
            f"{'Free some space' if full else 'Make that folder writable'}, or set XDG_CACHE_HOME to another place."
        ) from None
    finally:
        lock.release()


def _install(model: Hub, folder: Path, offline: bool, emit: Emit) -> Path:
    from selfcorrect.llm.embedded.fetch import fetch  # loads the hub's client, which most runs never need

    work = Path(f"{folder}.partial")
    result = work / "result"
    shutil.rmtree(work, ignore_errors=True)  # left by a run that was killed
    try:
        result.mkdir(parents=True)
        fetch(model, work / "downloads", result, offline, emit)
        result.rename(folder)
    finally:
        shutil.rmtree(work, ignore_errors=True)
    return min(folder.glob("*.gguf"))


def _folder(model: Hub) -> Path:
    return models_folder() / "--".join(filter(None, [*model.repo.split("/"), model.quantisation]))
