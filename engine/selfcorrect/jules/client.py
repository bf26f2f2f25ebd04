"""The Jules API, v1alpha."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import TypeAdapter

from selfcorrect.gate.remote.errors import NeedsPerson, Unavailable
from selfcorrect.gate.remote.patience import Patience
from selfcorrect.gate.remote.service import Answer, Service
from selfcorrect.jules.records import Activity, Page, Session, Source

_MOST_PAGES = 50
_SOURCE, _SESSION, _PAGE = TypeAdapter(Source), TypeAdapter(Session), TypeAdapter(Page)


class Refused(Unavailable):
    """For now, Jules takes no more. Nothing was done."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(f"Jules refuses {answer.request} for now ({answer.status}: {answer.message}).", answer.status)
        self.retry_after = min(answer.number("retry-after") or 0, 24 * 3600)


class Jules:
    """`create` and `send` are sent once, since Jules cannot tell a repeat. Everything else is retried."""

    def __init__(self, url: str, key: str, patience: Patience) -> None:
        self._service, self._patience = Service("Jules", url, {"X-Goog-Api-Key": key}, patience), patience

    def close(self) -> None:
        self._service.close()

    def source(self, repo: str) -> str:
        """Its name has two forms, so it is taken as Jules gives it."""
        if (answer := self._call("GET", f"/sources/github/{repo}", accept=(404,))).ok:
            return answer.read(_SOURCE).name
        for page in self._pages("/sources"):
            for source in page.sources:
                if f"{source.owner}/{source.repo}".lower() == repo.lower():
                    return source.name
        raise NeedsPerson("repository", f"Jules has no access to {repo}. Connect it in the Jules web app.")

    def create(self, source: str, branch: str, prompt: str, title: str) -> Session:
        body = {
            "prompt": prompt,
            "title": title,
            "sourceContext": {"source": source, "githubRepoContext": {"startingBranch": branch}},
            "automationMode": "AUTO_CREATE_PR",
            "requirePlanApproval": False,
        }
        return self._once("POST", "/sessions", body).read(_SESSION)

    def session(self, id: str) -> Session | None:
        """None if it is deleted, or too new."""
        answer = self._call("GET", f"/sessions/{id}", accept=(404,))
        return answer.read(_SESSION) if answer.ok else None

    def sessions(self) -> Iterator[Session]:
        """Of the whole account, in no promised order."""
        return (session for page in self._pages("/sessions") for session in page.sessions)

    def activities(self, id: str) -> list[Activity]:
        """The oldest first."""
        pages = self._pages(f"/sessions/{id}/activities", accept=(404,))
        found = list({each.name: each for page in pages for each in page.activities}.values())
        if all(each.created for each in found):
            found.sort(key=lambda each: each.created.timestamp() if each.created else 0)
        return found

    def approve_plan(self, id: str) -> bool:
        return self._call("POST", f"/sessions/{id}:approvePlan", {}, accept=(400, 404, 409)).ok

    def send(self, id: str, text: str) -> bool:
        return self._once("POST", f"/sessions/{id}:sendMessage", {"prompt": text}, accept=(400, 404, 409)).ok

    def archive(self, id: str) -> None:
        """The nearest thing to stopping it."""
        self._call("POST", f"/sessions/{id}:archive", {}, accept=(400, 404, 409))

    def _pages(self, path: str, accept: Collection[int] = ()) -> Iterator[Page]:
        query: dict[str, Any] = {"pageSize": 100}
        for _ in range(_MOST_PAGES):
            if not (answer := self._call("GET", path, query=query, accept=accept)).ok:
                return
            yield (page := answer.read(_PAGE))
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
    ) -> Answer:
        return self._patience.retrying(lambda: self._once(method, path, body, query, accept))

    def _once(
        self, method: str, path: str, body: object, query: Mapping[str, Any] | None = None, accept: Collection[int] = ()
    ) -> Answer:
        answer = self._service.send(method, path, body, query)
        said = f"{answer.status} to {answer.request}: {answer.message}"
        if answer.status in (401, 403) or "API_KEY_INVALID" in str(answer.error.get("details")):
            raise NeedsPerson("credentials", f"Jules does not accept JULES_API_KEY ({said}). Give it a valid key.")
        if answer.ok or answer.status in accept:
            return answer
        if answer.status == 429 or answer.error.get("status") == "FAILED_PRECONDITION":
            raise Refused(answer)
        advice = "Check --jules-url, and that the repository and branch are still connected to Jules"
        raise NeedsPerson("request", f"Jules refuses a request ({said}). {advice}.")
