"""Turns a prompt into code that passes its checks in a sandbox, or says plainly why it could not."""

from importlib import import_module
from typing import TYPE_CHECKING

from selfcorrect.core.errors import EnvironmentFailure, SelfcorrectError, UsageError

if TYPE_CHECKING:
    from selfcorrect.api import (
        AgentTimeout,
        HeadlessClient,
        OperatorResult,
        Profile,
        UnansweredQuestion,
        develop,
        fix,
        operate,
        resume,
        validate,
    )
    from selfcorrect.core.result import Result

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


def __getattr__(name: str) -> object:
    """The engine loads on first use, so that `--help` is quick."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("selfcorrect.api"), name)
