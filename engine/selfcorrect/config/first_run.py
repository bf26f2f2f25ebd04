"""The notice that a user gets once, before generated code first runs on their machine."""

from contextlib import suppress

from selfcorrect.config.field_types import format_size
from selfcorrect.config.load import user_state_dir
from selfcorrect.config.schema import Settings
from selfcorrect_sandboxes import SandboxKind

_CONFINEMENTS = {"docker": "a Docker container", "local": "Linux namespaces"}


def first_run_notice(sandbox: SandboxKind, settings: Settings) -> list[str]:
    """Return the lines of the notice and record that it was shown. Return no lines if it was shown before."""
    marker = user_state_dir() / "welcomed"
    if marker.exists():
        return []
    with suppress(OSError):
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    if sandbox in _CONFINEMENTS:
        network = "the network" if settings.network else "no network"
        confinement = (
            f"It is confined by {_CONFINEMENTS[sandbox]}: a copy of the project, none of your other files or "
            f"variables, {network}, {format_size(settings.memory)} of memory and {settings.timeout:g} s a check."
        )
    else:
        confinement = "Nothing confines it: it can do whatever you can."
    return [
        "Code that a model writes is about to run on this machine.",
        confinement,
        "`--autonomy confirm` shows each change before it runs. `selfcorrect undo` restores your files.",
    ]
