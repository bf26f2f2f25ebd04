"""Turns a prompt into code that passes its checks in a sandbox, or says plainly why it could not."""

from importlib import import_module
from typing import TYPE_CHECKING

from selfcorrect.core.errors import EnvironmentFailure, SelfcorrectError, UsageError

if TYPE_CHECKING:
    from selfcorrect.api import develop, fix, operate, resume
    from selfcorrect.authors.external import AgentTimeout, HeadlessClient, Profile, UnansweredQuestion
    from selfcorrect.core.result import Result
    from selfcorrect.runs.validation import validate
    from selfcorrect.workflows.operator.result import OperatorResult

__all__ = [
    "AgentTimeout",
    "EnvironmentFailure",
    "HeadlessClient",
    "OperatorResult",
    "Profile",
    "Result",
    "SelfcorrectError",
    "UnansweredQuestion",
    "UsageError",
    "develop",
    "fix",
    "operate",
    "resume",
    "validate",
]
_HOMES = {
    **dict.fromkeys(("develop", "fix", "operate", "resume"), "api"),
    **dict.fromkeys(("AgentTimeout", "HeadlessClient", "Profile", "UnansweredQuestion"), "authors.external"),
    "OperatorResult": "workflows.operator.result",
    "Result": "core.result",
    "validate": "runs.validation",
}


def __getattr__(name: str) -> object:
    """Each part loads on first use, so that a command waits only for what it needs."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"selfcorrect.{_HOMES[name]}"), name)
