"""What the host tells the installer."""

from typing import TypedDict


class InstallSpec(TypedDict):
    product: str
    steps: list[tuple[list[str], dict[str, str]]]  # a command, and the files to write before it
    variables: dict[str, str]
    credentials: dict[str, str]
    certificates: str
    disk: int
