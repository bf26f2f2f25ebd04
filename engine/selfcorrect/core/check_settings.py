"""Checks that a user spells out in the settings."""

from typing import Annotated

from pydantic import AfterValidator, Field, JsonValue

from selfcorrect.core.setting_types import Strict
from selfcorrect.core.typography import culprit


def _command(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("give a shell command")
    if character := culprit(text):
        raise ValueError(f"it has {character}; type the plain character, or put it in straight quotes")
    return text


def _path(text: str) -> str:
    if not text.startswith("/") or not text.isprintable():
        raise ValueError("give a path that starts with a slash, such as /health")
    return text


def _inside(text: str) -> str:
    if not text.strip() or text.startswith("/") or ".." in text.split("/"):
        raise ValueError("give a path or glob inside the project, such as build/junit.xml")
    return text


Command = Annotated[str, AfterValidator(_command)]
UrlPath = Annotated[str, AfterValidator(_path)]
ProjectGlob = Annotated[str, AfterValidator(_inside)]
Headers = dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], Annotated[str, Field(pattern=r"^[^\r\n]*$")]]


class CommandSettings(Strict):
    """One entry of `[[checks]]`."""

    command: Command
    name: str | None = None
    stdin: str = ""
    output: str | None = None
    """What it must print. `...` stands for any text."""
    exit_code: Annotated[int, Field(ge=0, le=255)] = 0

    @property
    def is_example(self) -> bool:
        """It says what the program must do, beyond not failing."""
        return self.output is not None or self.exit_code != 0


class RequestSettings(Strict):
    """One entry of `[[server.requests]]`. A table or a list as `body` or `reply` stands for JSON."""

    path: UrlPath
    method: Annotated[str, Field(pattern=r"^[A-Za-z]+$")] = "GET"
    headers: Headers = Field(default_factory=dict)
    body: JsonValue = None
    status: Annotated[int, Field(ge=100, le=599)] | None = None
    reply_headers: Headers = Field(default_factory=dict)
    reply: JsonValue = None


class ServerSettings(Strict):
    command: Command | None = None
    """By default, the project's main file is run."""
    port: Annotated[int, Field(ge=1024, le=65535)] | None = None
    """Also given to the server as `PORT`. By default, whichever port it listens on."""
    health: UrlPath | None = None
    requests: tuple[RequestSettings, ...] = ()
