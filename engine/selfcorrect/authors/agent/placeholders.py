"""Filling in a profile. A value is put in once and never read again, so a prompt may hold any text."""

import re
from collections.abc import Iterator, Mapping, Sequence

from selfcorrect.authors.agent.profile import Profile
from selfcorrect.core.errors import UsageError

Values = Mapping[str, str | None]

NAMES = (
    "prompt", "prompt_line", "prompt_file", "scratch", "python", "model", "api_base", "api_key", "sandbox",
    "acceptance", "context_window",
)  # fmt: skip
_PLACEHOLDER = re.compile(rf"\{{({'|'.join(NAMES)})\}}")


def filled(text: str, values: Values) -> str | None:
    """None if a placeholder in it has no value. Other braces are text."""
    if any(values.get(name) is None for name in _PLACEHOLDER.findall(text)):
        return None
    return _PLACEHOLDER.sub(lambda found: values[found[1]] or "", text)


def filled_table(table: Mapping[str, str], values: Values) -> dict[str, str]:
    return {key: value for key, text in table.items() if (value := filled(text, values)) is not None}


def arguments(profile: Profile, values: Values, files: Sequence[str]) -> Iterator[str]:
    for part in profile.command:
        if part == "{files}":
            yield from (f"./{path}" if path.startswith(("-", "@")) else path for path in files)
        elif isinstance(part, str):
            yield required(part, values, profile)
        elif None not in (words := [filled(word, values) for word in part]):
            yield from map(str, words)


def required(text: str, values: Values, profile: Profile) -> str:
    if (result := filled(text, values)) is None:
        name = next(name for name in _PLACEHOLDER.findall(text) if values.get(name) is None)
        source = "the goal a `$ command`" if name == "acceptance" else f"--{name.replace('_', '-')}"
        raise UsageError(f"The agent {profile.name} needs a value for {{{name}}}. Give {source}.")
    return result
