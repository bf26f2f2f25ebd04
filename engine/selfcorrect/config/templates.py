"""The user's own prompt templates."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from selfcorrect.config.documents import read_document
from selfcorrect.config.load import closest_match, user_config_file
from selfcorrect.config.schema import Settings
from selfcorrect.core.errors import UsageError
from selfcorrect_prompts import InvalidTemplate, builtin_templates, override_templates

_FILE_MANAGER_FILES = ("thumbs.db", "desktop.ini")
_RETIRED = ("choose.j2",)
"""Templates that are no longer used. A user's copy is ignored, so that an upgrade stops no run."""


def templates_folder(settings: Settings) -> Path:
    """Return the folder of the user's templates. By default it is beside the user's settings file."""
    folder = os.path.expanduser(settings.templates) if settings.templates else user_config_file().with_name("templates")
    return Path(folder).absolute()


@contextmanager
def use_custom_templates(settings: Settings) -> Iterator[list[str]]:
    """Replace built-in templates with the user's, in this block and this thread only. Yield their file names."""
    folder = templates_folder(settings)
    if settings.templates and not folder.is_dir():
        raise UsageError(f"`templates` names {folder}, which is not a folder. Create it, or correct the setting.")
    sources = {path.name: _read_template(path) for path in _list_template_files(folder) if path.name not in _RETIRED}
    try:
        with override_templates(sources):
            yield list(sources)
    except InvalidTemplate as error:
        line = f", line {error.line}" if error.line else ""
        raise UsageError(
            f"The template {folder / error.name}{line}: {error}. Fix it, or move it away and get a copy of the "
            f"built-in one with `selfcorrect init --template {Path(error.name).stem}`."
        ) from None


def check_templates(settings: Settings) -> list[str]:
    """Return the file names of the user's templates. Raise `UsageError` if one is invalid."""
    with use_custom_templates(settings) as names:
        return names


def suggest_template_name(name: str) -> str:
    """Return a sentence that names the template closest to `name`, or else lists them all."""
    match = closest_match(name.partition(".")[0], builtin_templates())
    return f"Did you mean {match}?" if match else f"They are {', '.join(builtin_templates())}."


def _list_template_files(folder: Path) -> list[Path]:
    """List the files in `folder`, except those that editors and file managers leave."""
    try:
        names = sorted(os.listdir(folder)) if folder.is_dir() else []
    except OSError as error:
        raise UsageError(f"Cannot read the templates in {folder}: {error.strerror}. Make it readable.") from None
    return [
        folder / name
        for name in names
        if name[0] not in ".#" and name[-1] != "~" and name.lower() not in _FILE_MANAGER_FILES
    ]


def _read_template(path: Path) -> str:
    if path.name not in builtin_templates():
        raise UsageError(f"{path} has the name of no template. {suggest_template_name(path.name)} Rename or remove it.")
    return read_document(path, "template")
