from pathlib import Path
from typing import Annotated

import typer

from selfcorrect.cli.done import done
from selfcorrect.cli.options import Json


def _template_names() -> list[str]:
    from selfcorrect_prompts import built_in

    return [name.removesuffix(".j2") for name in built_in()]


def init(
    dir: Annotated[Path, typer.Option(help="The project.")] = Path(),
    template: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Instead, copy this built-in prompt template to your own folder, to edit.",
            autocompletion=_template_names,
        ),
    ] = None,
    json: Json = False,
) -> int:
    """Write a commented selfcorrect.toml for the project."""
    from selfcorrect.housekeeping.starter import copy_template, write_settings

    if template is not None:
        path = copy_template(template)
        return done({"path": str(path)}, [f"Wrote {path}. Your runs use it until you delete it."], as_json=json)
    path, found = write_settings(dir)
    facts = ", ".join(filter(None, (found.language, found.runner, *found.linters, *found.type_checkers)))
    lines = [
        f"Wrote {path} for {facts if found.language else 'a new project'}.",
        "It changes nothing until you uncomment a line. `selfcorrect doctor` checks the rest.",
    ]
    if found.language and not found.runner:
        lines.append("The project's tests run only once `test_command` is set there.")
    return done({"path": str(path), "language": found.language, "runner": found.runner}, lines, as_json=json)
