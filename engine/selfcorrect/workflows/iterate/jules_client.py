"""The Jules API, v1alpha.

What is read from Jules's answers. They leave out every default, and may hold kinds that are new.
"""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from typing import Any

from pydantic import AliasPath, BaseModel, Field, TypeAdapter

from selfcorrect.github.http_service import ApiResponse, HttpService
from selfcorrect.github.retry import RetryPolicy, ServiceUnavailable, UserActionRequired


class JulesSource(BaseModel):
    name: str
    owner: str = Field("", validation_alias=AliasPath("githubRepo", "owner"))
    repo: str = Field("", validation_alias=AliasPath("githubRepo", "repo"))


class JulesOutput(BaseModel):
    pull_request: str | None = Field(None, validation_alias=AliasPath("pullRequest", "url"))


class JulesSession(BaseModel):
    name: str = Field(pattern=r"^sessions/[\w-]+$")
    state: str | int = ""
    title: str = ""
    prompt: str = ""
    url: str | None = None
    source: str = Field("", validation_alias=AliasPath("sourceContext", "source"))
    created: datetime | None = Field(None, validation_alias="createTime")
    outputs: list[JulesOutput] = []

    @property
    def id(self) -> str:
        return self.name.removeprefix("sessions/")


class JulesActivity(BaseModel):
    name: str
    created: datetime | None = Field(None, validation_alias="createTime")
    question: str | None = Field(None, validation_alias=AliasPath("agentMessaged", "agentMessage"))
    message: str | None = Field(None, validation_alias=AliasPath("userMessaged", "userMessage"))
    failure: str | None = Field(None, validation_alias=AliasPath("sessionFailed", "reason"))
    # These can be empty, so only None means that the activity is of another kind.
    plan: Any = Field(None, validation_alias="planGenerated")
    approval: Any = Field(None, validation_alias="planApproved")
    completion: Any = Field(None, validation_alias="sessionCompleted")


class JulesPage(BaseModel):
    sources: list[JulesSource] = []
    sessions: list[JulesSession] = []
    activities: list[JulesActivity] = []
    next: str | None = Field(None, validation_alias="nextPageToken")


_MOST_PAGES = 50
_SOURCE, _SESSION, _PAGE = TypeAdapter(JulesSource), TypeAdapter(JulesSession), TypeAdapter(JulesPage)


class JulesRateLimited(ServiceUnavailable):
    """For now, Jules takes no more. Nothing was done."""

    def __init__(self, answer: ApiResponse) -> None:
        super().__init__(f"Jules refuses {answer.request} for now ({answer.status}: {answer.message}).", answer.status)
        self.retry_after = min(answer.numeric_header("retry-after") or 0, 24 * 3600)


class JulesClient:
    """`create` and `send` are sent once, since Jules cannot tell a repeat. Everything else is retried."""

    def __init__(self, url: str, key: str, patience: RetryPolicy) -> None:
        self._service, self._retry = HttpService("Jules", url, {"X-Goog-Api-Key": key}, patience), patience

    def close(self) -> None:
        self._service.close()

    def find_source(self, repo: str) -> str:
        """Its name has two forms, so it is taken as Jules gives it."""
        if (answer := self._call("GET", f"/sources/github/{repo}", accept=(404,))).ok:
            return answer.parse(_SOURCE).name
        for page in self._pages("/sources"):
            for source in page.sources:
                if f"{source.owner}/{source.repo}".lower() == repo.lower():
                    return source.name
        raise UserActionRequired("repository", f"Jules has no access to {repo}. Connect it in the Jules web app.")

    def create_session(self, source: str, branch: str, prompt: str, title: str) -> JulesSession:
        body = {
            "prompt": prompt,
            "title": title,
            "sourceContext": {"source": source, "githubRepoContext": {"startingBranch": branch}},
            "automationMode": "AUTO_CREATE_PR",
            "requirePlanApproval": False,
        }
        return self._once("POST", "/sessions", body).parse(_SESSION)

    def get_session(self, id: str) -> JulesSession | None:
        """None if it is deleted, or too new."""
        answer = self._call("GET", f"/sessions/{id}", accept=(404,))
        return answer.parse(_SESSION) if answer.ok else None

    def list_sessions(self) -> Iterator[JulesSession]:
        """Of the whole account, in no promised order."""
        return (session for page in self._pages("/sessions") for session in page.sessions)

    def list_activities(self, id: str) -> list[JulesActivity]:
        """The oldest first."""
        pages = self._pages(f"/sessions/{id}/activities", accept=(404,))
        found = list({each.name: each for page in pages for each in page.activities}.values())
        if all(each.created for each in found):
            found.sort(key=lambda each: each.created.timestamp() if each.created else 0)
        return found

    def approve_plan(self, id: str) -> bool:
        return self._call("POST", f"/sessions/{id}:approvePlan", {}, accept=(400, 404, 409)).ok

    def send_message(self, id: str, text: str) -> bool:
        return self._once("POST", f"/sessions/{id}:sendMessage", {"prompt": text}, accept=(400, 404, 409)).ok

    def archive_session(self, id: str) -> None:
        """The nearest thing to stopping it."""
        self._call("POST", f"/sessions/{id}:archive", {}, accept=(400, 404, 409))

    def _pages(self, path: str, accept: Collection[int] = ()) -> Iterator[JulesPage]:
        query: dict[str, Any] = {"pageSize": 100}
        for _ in range(_MOST_PAGES):
            if not (answer := self._call("GET", path, query=query, accept=accept)).ok:
                return
            yield (page := answer.parse(_PAGE))
            if not page.next:
                return
            query["pageToken"] = page.next

    def _call(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Mapping[str, Any] | None = None,
        accept: Collection[int] = (),
    ) -> ApiResponse:
        return self._retry.call(lambda: self._once(method, path, body, query, accept))

    def _once(
        self, method: str, path: str, body: object, query: Mapping[str, Any] | None = None, accept: Collection[int] = ()
    ) -> ApiResponse:
        answer = self._service.send(method, path, body, query)
        said = f"{answer.status} to {answer.request}: {answer.message}"
        if answer.status in (401, 403) or "API_KEY_INVALID" in str(answer.error.get("details")):
            raise UserActionRequired(
                "credentials", f"Jules does not accept JULES_API_KEY ({said}). Give it a valid key."
            )
        if answer.ok or answer.status in accept:
            return answer
        if answer.status == 429 or answer.error.get("status") == "FAILED_PRECONDITION":
            raise JulesRateLimited(answer)
        advice = "Check --jules-url, and that the repository and branch are still connected to Jules"
        raise UserActionRequired("request", f"Jules refuses a request ({said}). {advice}.")
