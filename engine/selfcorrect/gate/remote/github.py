"""GitHub's REST API, for one repository."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TypeVar
from urllib.parse import quote

from pydantic import TypeAdapter

from selfcorrect.gate.remote.access import Access
from selfcorrect.gate.remote.errors import NeedsPerson, Unavailable
from selfcorrect.gate.remote.patience import Patience
from selfcorrect.gate.remote.records import Comment, Pointer, Pull, Repository, Rule
from selfcorrect.gate.remote.service import Answer, Service

T = TypeVar("T")

STATUS_CONTEXT = "selfcorrect"
_MOST_PAGES = 30
_SECONDS_BETWEEN_WRITES = 1
_READY = "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { pullRequest { isDraft } } }"
_REPOSITORY, _RULES, _POINTER = TypeAdapter(Repository), TypeAdapter(list[Rule]), TypeAdapter(Pointer)
_PULL, _PULLS, _COMMENTS = TypeAdapter(Pull), TypeAdapter(list[Pull]), TypeAdapter(list[Comment])


class GitHub:
    """`merge` and `add_comment` are sent once. Everything else is harmless to repeat, and is retried."""

    def __init__(self, access: Access, patience: Patience) -> None:
        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        headers |= {"Authorization": f"Bearer {access.token}"} if access.token else {}
        self.repo, self.hosts = access.repo, access.hosts
        self.token_expiry: str | None = None
        self._access, self._patience, self._root = access, patience, f"/repos/{access.repo}"
        self._service = Service("GitHub", access.api_url, headers, patience)
        self._last_write = 0.0
        self._limited = 0

    def close(self) -> None:
        self._service.close()

    def repository(self) -> Repository:
        return self._call("GET", self._root).read(_REPOSITORY)

    def rules(self, branch: str) -> list[Rule]:
        """Empty also where the token may not know."""
        answer = self._call("GET", f"{self._root}/rules/branches/{quote(branch)}", accept=(403, 404))
        return answer.read(_RULES) if answer.ok else []

    def tip(self, branch: str) -> str | None:
        answer = self._find(f"/git/ref/heads/{quote(branch)}")
        return answer.read(_POINTER).commit if answer else None

    def require_branch(self, branch: str) -> None:
        if not self.tip(branch):
            raise NeedsPerson("repository", f"The branch {branch} of {self.repo} is gone. Restore it.")

    def tree_of(self, commit: str) -> str:
        return self._call("GET", f"{self._root}/git/commits/{quote(commit)}").read(_POINTER).tree

    def pull(self, number: int) -> Pull | None:
        answer = self._find(f"/pulls/{number}")
        return answer.read(_PULL) if answer else None

    def open_pulls(self) -> Iterator[Pull]:
        return self._pages("/pulls", _PULLS)

    def comments(self, number: int) -> Iterator[Comment]:
        return self._pages(f"/issues/{number}/comments", _COMMENTS)

    @cached_property
    def login(self) -> str | None:
        """An app's token has none."""
        answer = self._call("GET", "/user", accept=(403, 404))
        return answer.data.get("login") if answer.ok else None

    def has_written(self, comment: Comment) -> bool:
        """An app cannot learn its own name, so any app's comment will do for it."""
        return comment.author == self.login if self.login else comment.author.endswith("[bot]")

    def add_comment(self, number: int, body: str) -> Answer:
        return self._once("POST", f"{self._root}/issues/{number}/comments", {"body": body}, accept=(403, 422))

    def edit_comment(self, comment: Comment, body: str) -> Answer:
        return self._call("PATCH", f"{self._root}/issues/comments/{comment.id}", {"body": body}, accept=(403, 404, 422))

    def set_status(self, commit: str, state: str, description: str) -> None:
        body = {"state": state, "context": STATUS_CONTEXT, "description": description[:140]}
        self._call("POST", f"{self._root}/statuses/{commit}", body)

    def mark_ready(self, pull: Pull) -> str | None:
        """Why it could not be done. GraphQL says that under a 200."""
        answer = self._call("POST", self._access.graphql_url, {"query": _READY, "variables": {"id": pull.node_id}})
        with suppress(LookupError, TypeError):
            return str(answer.data["errors"][0]["message"])
        return None

    def merge(self, number: int, head: str, method: str) -> Answer:
        body = {"sha": head, "merge_method": method}
        return self._once("PUT", f"{self._root}/pulls/{number}/merge", body, accept=(405, 409, 422))

    def close_pull(self, number: int) -> None:
        self._call("PATCH", f"{self._root}/pulls/{number}", {"state": "closed"}, accept=(422,))

    def pace(self) -> None:
        """Until GitHub welcomes another write."""
        self._patience.sleep(self._last_write + _SECONDS_BETWEEN_WRITES - self._patience.now())

    def _find(self, path: str) -> Answer | None:
        answer = self._call("GET", self._root + path, accept=(404, 409))  # 409: it has no commit yet
        if not answer.ok:
            self.repository()  # a repository that is gone answers 404 to everything
        return answer if answer.ok else None

    def _pages(self, path: str, shape: TypeAdapter[list[T]]) -> Iterator[T]:
        page = f"{self._root}{path}?per_page=100"
        for _ in range(_MOST_PAGES):
            answer = self._call("GET", page)
            yield from answer.read(shape)
            if not answer.next_page:
                return
            page = answer.next_page

    def _call(self, method: str, path: str, body: object = None, accept: Collection[int] = ()) -> Answer:
        return self._patience.retrying(lambda: self._once(method, path, body, accept))

    def _once(self, method: str, path: str, body: object, accept: Collection[int]) -> Answer:
        if method != "GET":
            self.pace()
            self._last_write = self._patience.now()
        answer = self._service.send(method, path, body)
        self.token_expiry = answer.headers.get("github-authentication-token-expiration", self.token_expiry)
        if (seconds := self._rate_limit(answer)) is not None:
            self._limited += 1
            self._patience.note("rate_limited", f"GitHub's rate limit is reached. Waiting {seconds:.0f} s.")
            self._patience.sleep(seconds)
            # Not simply sent again: what a write was decided on may have changed meanwhile.
            raise Unavailable(f"GitHub put off {answer.request}: {answer.message}.")
        self._limited = 0
        lacks_permission = method != "GET" and "not accessible" in answer.message.lower()
        if answer.ok or (answer.status in accept and not lacks_permission):
            return answer
        raise self._refusal(answer)

    def _rate_limit(self, answer: Answer) -> float | None:
        if answer.status not in (403, 429):
            return None
        if (seconds := answer.number("retry-after")) is not None:
            return min(seconds, 3600)
        if answer.number("x-ratelimit-remaining") == 0 and (reset := answer.number("x-ratelimit-reset")):
            return min(max(reset - self._patience.now(), 0), 3600) + 1
        is_limit = answer.status == 429 or "rate limit" in answer.message.lower()
        return 60 * 2.0 ** min(self._limited, 4) if is_limit else None

    def _refusal(self, answer: Answer) -> NeedsPerson:
        said = f"{answer.status} to {answer.request}: {answer.message}"
        if answer.status == 401:
            return NeedsPerson("credentials", f"GitHub does not accept GITHUB_TOKEN ({said}). Give it a valid token.")
        if answer.status == 403:
            needed = answer.headers.get("x-accepted-github-permissions", "write access to the repository")
            return NeedsPerson("credentials", f"GITHUB_TOKEN lacks a permission ({said}). Give it {needed}.")
        if answer.status in (404, 410):
            advice = "Check the name, and that GITHUB_TOKEN can see it"
            return NeedsPerson("repository", f"The repository {self.repo} is gone or hidden ({said}). {advice}.")
        if 300 <= answer.status < 400:
            return NeedsPerson(
                "repository", f"The repository {self.repo} has moved ({said}). Give --repo its new name."
            )
        return NeedsPerson("request", f"GitHub refuses a request ({said}). Check --github-url and the repository.")
