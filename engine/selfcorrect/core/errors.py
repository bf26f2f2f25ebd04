"""The exception hierarchy. Each message is one line, and says what to do."""


class SelfcorrectError(Exception):
    """A run could not be carried out. Code that fails its checks gives a `Result`, never an exception."""

    exit_code = 3


class UsageError(SelfcorrectError):
    """Bad usage, settings or input."""

    exit_code = 2


class EnvironmentFailure(SelfcorrectError):
    """The sandbox, the model's server, a credential or the disk failed."""
