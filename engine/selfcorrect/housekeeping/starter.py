"""`init`: a settings file or a template to start from. Nothing is ever overwritten."""

import json
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from selfcorrect.core.config import NO_PROJECT, PROJECT_FILE, load_settings
from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.setting_types import format_size
from selfcorrect.core.settings import Settings
from selfcorrect.core.settings_files import project_source
from selfcorrect.core.templates import template_advice, templates_folder
from selfcorrect.core.text import plural
from selfcorrect.housekeeping.survey import Recipe, Survey, survey
from selfcorrect.project.locate import project_folder
from selfcorrect.project.reader import read_project
from selfcorrect_prompts import built_in


def write_settings(folder: Path) -> tuple[Path, Survey]:
    root = project_folder(folder, may_create=True)
    if source := project_source(root):
        raise UsageError(f"The project has its settings in {source.origin} already. Edit them there.")
    found = survey(read_project(root).tree)
    return _create(root / PROJECT_FILE, _settings_text(found)), found


def copy_template(name: str) -> Path:
    file = f"{name.lower().removesuffix('.j2')}.j2"
    if file not in built_in():
        raise UsageError(f"There is no template {name}. {template_advice(name)}")
    return _create(templates_folder(load_settings(NO_PROJECT, {})) / file, built_in()[file])


def _settings_text(found: Survey) -> str:
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"toml": json.dumps, "size": format_size}
    return environment.from_string((files(__package__) / "starter.toml.j2").read_text(encoding="utf-8")).render(
        found=found,
        recipe=found.recipe or Recipe("sh run-tests.sh"),
        tests=plural(found.test_files, "test file"),
        defaults=Settings(),
    )


def _create(path: Path, text: str) -> Path:
    is_ours = False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            is_ours = True
            file.write(text)
    except FileExistsError as error:
        raise UsageError(f"{error.filename} exists already. Edit it, or move it away first.") from None
    except OSError as error:
        with suppress(OSError):
            if is_ours:  # half a file would stand in the way of the next try
                path.unlink()
        raise EnvironmentFailure(f"Cannot write {path}: {error.strerror}. Check the disk and permissions.") from None
    return path
