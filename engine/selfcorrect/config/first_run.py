"""What a user is told once, before generated code first runs on their machine."""

from contextlib import suppress

from selfcorrect.config.field_types import format_size
from selfcorrect.config.load import user_state_dir
from selfcorrect.config.schema import Settings
from selfcorrect_sandboxes import SandboxKind

_PLACES = {"docker": "a Docker container", "local": "Linux namespaces"}


def first_run_notice(sandbox: SandboxKind, settings: Settings) -> list[str]:
    mark = user_state_dir() / "welcomed"
    if mark.exists():
        return []
    with suppress(OSError):
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    reach = "the network" if settings.network else "no network"
    confinement = (
        f"It is confined by {_PLACES[sandbox]}: a copy of the project, none of your other files or variables, {reach}, "
        f"{format_size(settings.memory)} of memory and {settings.timeout:g} s a check."
        if sandbox in _PLACES
        else "Nothing confines it: it can do whatever you can."
    )
    return [
        "Code that a model writes is about to run on this machine.",
        confinement,
        "`--autonomy confirm` shows each change before it runs. `selfcorrect undo` takes back what was written.",
    ]
