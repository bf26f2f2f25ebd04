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

_CLUTTER = ("thumbs.db", "desktop.ini")
_RETIRED = ("choose.j2",)
"""No longer used. A user's copy is ignored, so that an upgrade stops no run."""


def templates_folder(settings: Settings) -> Path:
    folder = os.path.expanduser(settings.templates) if settings.templates else user_config_file().with_name("templates")
    return Path(folder).absolute()


@contextmanager
def use_custom_templates(settings: Settings) -> Iterator[list[str]]:
    """Inside, and in this thread only, they replace the built-in ones. Gives their file names."""
    folder = templates_folder(settings)
    if settings.templates and not folder.is_dir():
        raise UsageError(f"`templates` names {folder}, which is not a folder. Create it, or correct the setting.")
    sources = {path.name: _read(path) for path in _files(folder) if path.name not in _RETIRED}
    try:
        with override_templates(sources):
            yield list(sources)
    except InvalidTemplate as error:
        place = f"{folder / error.name}{f', line {error.line}' if error.line else ''}"
        raise UsageError(
            f"The template {place}: {error}. Mend it, or move it away and get a copy of the built-in one with "
            f"`selfcorrect init --template {Path(error.name).stem}`."
        ) from None


def check_templates(settings: Settings) -> list[str]:
    with use_custom_templates(settings) as names:
        return names


def suggest_template_name(name: str) -> str:
    near = closest_match(name.partition(".")[0], builtin_templates())
    return f"Did you mean {near}?" if near else f"They are {', '.join(builtin_templates())}."


def _files(folder: Path) -> list[Path]:
    """Without what editors and file managers leave."""
    try:
        names = sorted(os.listdir(folder)) if folder.is_dir() else []
    except OSError as error:
        raise UsageError(f"Cannot read the templates in {folder}: {error.strerror}. Make it readable.") from None
    return [folder / name for name in names if name[0] not in ".#" and name[-1] != "~" and name.lower() not in _CLUTTER]


def _read(path: Path) -> str:
    if path.name not in builtin_templates():
        raise UsageError(f"{path} has the name of no template. {suggest_template_name(path.name)} Rename or remove it.")
    return read_document(path, "template")
