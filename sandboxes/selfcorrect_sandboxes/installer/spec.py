"""The description of an install that the host sends to the installer."""

from typing import TypedDict


class InstallSpec(TypedDict):
    """An `Install` as JSON, sent on the installer's stdin."""

    install_dir: str
    steps: list[tuple[list[str], dict[str, str]]]  # a command, and the files to write before it
    variables: dict[str, str]
    credentials: dict[str, str]
    certificates: str
    disk: int
