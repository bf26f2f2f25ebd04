"""Checks that a user spells out in the settings."""

from pydantic import BaseModel, ConfigDict


class CommandSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    command: str


class ServerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    command: str
