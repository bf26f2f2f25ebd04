"""Settings of the coding CLI that the operator drives."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from selfcorrect.core.setting_types import Duration, Size, Strict, Words


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"give a regular expression ({error})") from None
    return text


def _names(names: tuple[str, ...]) -> tuple[str, ...]:
    if not all(re.fullmatch(r"[A-Za-z_]\w*", name) for name in names):
        raise ValueError("give the names of variables, without values")
    return names


Pattern = Annotated[str, AfterValidator(_pattern)]
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
"""For a list whose items may hold commas."""


class AgentSettings(Strict):
    agent: str | None = None
    """A profile's name or file."""
    agent_command: str | None = None
    agent_on_host: bool = False
    agent_image: str | None = None
    agent_network: str = "none"
    agent_env: Annotated[Words, AfterValidator(_names)] = ()
    """Variables that go into the agent's container."""
    agent_memory: Size = 2 * 2**30
    agent_timeout: Duration = 1800
    agent_interval: Annotated[float, Field(ge=0, le=1e6)] = 2
    """The least time between two prompts, in seconds."""
    agent_deny: Annotated[tuple[Pattern, ...], OneOrMore] = ()
    """Tool commands that stop the agent."""
    agent_log: str | None = None


_INSTEAD_OF: dict[str, dict[str, object]] = {
    "agent": {"agent_command": ""},
    "agent_command": {"agent": ""},
    "agent_image": {"agent_on_host": False},
    "agent_on_host": {"agent_image": "", "agent_network": "none"},
}


def decisive(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given. One that chooses the agent or its place also overrides the other way to choose."""
    given = {key: value for key, value in flags.items() if value is not None}
    return {
        key: value for chosen in _INSTEAD_OF if given.get(chosen) for key, value in _INSTEAD_OF[chosen].items()
    } | given
