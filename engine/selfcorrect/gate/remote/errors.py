"""The ways in which a service lets us down."""

from selfcorrect.core.errors import EnvironmentFailure


class Unavailable(EnvironmentFailure):
    """It may work later. If the request was a write, it may also have worked."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class NeedsPerson(EnvironmentFailure):
    """Trying again will not help."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause
