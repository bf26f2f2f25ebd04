"""The description of an install that the host sends to the installer."""

from typing import TypedDict


class StepSpec(TypedDict):
    """An `InstallStep` as JSON."""

    command: list[str]
    files: dict[str, str]
    folder: str
    optional: bool
    offline: bool


class InstallSpec(TypedDict):
    """An `Install` as JSON, sent on the installer's stdin."""

    install_dir: str
    steps: list[StepSpec]
    variables: dict[str, str]
    credentials: dict[str, str]
    certificates: str
    disk: int
