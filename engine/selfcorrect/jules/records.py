"""What is read from Jules's answers. They leave out every default, and may hold kinds that are new."""

from datetime import datetime
from typing import Any

from pydantic import AliasPath, BaseModel, Field


class Source(BaseModel):
    name: str
    owner: str = Field("", validation_alias=AliasPath("githubRepo", "owner"))
    repo: str = Field("", validation_alias=AliasPath("githubRepo", "repo"))


class Output(BaseModel):
    pull_request: str | None = Field(None, validation_alias=AliasPath("pullRequest", "url"))


class Session(BaseModel):
    name: str = Field(pattern=r"^sessions/[\w-]+$")
    state: str | int = ""
    title: str = ""
    prompt: str = ""
    url: str | None = None
    source: str = Field("", validation_alias=AliasPath("sourceContext", "source"))
    created: datetime | None = Field(None, validation_alias="createTime")
    outputs: list[Output] = []

    @property
    def id(self) -> str:
        return self.name.removeprefix("sessions/")


class Activity(BaseModel):
    name: str
    created: datetime | None = Field(None, validation_alias="createTime")
    question: str | None = Field(None, validation_alias=AliasPath("agentMessaged", "agentMessage"))
    message: str | None = Field(None, validation_alias=AliasPath("userMessaged", "userMessage"))
    failure: str | None = Field(None, validation_alias=AliasPath("sessionFailed", "reason"))
    # These can be empty, so only None means that the activity is of another kind.
    plan: Any = Field(None, validation_alias="planGenerated")
    approval: Any = Field(None, validation_alias="planApproved")
    completion: Any = Field(None, validation_alias="sessionCompleted")


class Page(BaseModel):
    sources: list[Source] = []
    sessions: list[Session] = []
    activities: list[Activity] = []
    next: str | None = Field(None, validation_alias="nextPageToken")
