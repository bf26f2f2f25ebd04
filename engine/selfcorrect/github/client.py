"""GitHub's REST API, for one repository.

What is read from GitHub's answers. All else in them is ignored.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TypeVar
from urllib.parse import quote

from pydantic import AliasPath, BaseModel, Field, TypeAdapter

from selfcorrect.config.schema import MergeMethod
from selfcorrect.github.auth import GitHubAccess
from selfcorrect.github.http_service import ApiResponse, HttpService
from selfcorrect.github.retry import RetryPolicy, ServiceUnavailable, UserActionRequired


class GitHubRepository(BaseModel):
    default_branch: str
    archived: bool = False
    disabled: bool = False
    may_push: bool = Field(True, validation_alias=AliasPath("permissions", "push"))
    # Shown only to a token that may write, so their absence says nothing.
    allow_squash_merge: bool | None = None
    allow_merge_commit: bool | None = None
    allow_rebase_merge: bool | None = None

    @property
    def merge_methods(self) -> list[MergeMethod]:
        allowed: dict[MergeMethod, bool | None] = {
            "squash": self.allow_squash_merge,
            "merge": self.allow_merge_commit,
            "rebase": self.allow_rebase_merge,
        }
        return [method for method, is_allowed in allowed.items() if is_allowed is not False]


class BranchRule(BaseModel):
    type: str
    reviews: int = Field(0, validation_alias=AliasPath("parameters", "required_approving_review_count"))
    merge_methods: list[str] | None = Field(None, validation_alias=AliasPath("parameters", "allowed_merge_methods"))

    def allows(self, method: MergeMethod) -> bool:
        is_ruled_out = self.type == "required_linear_history" and method == "merge"
        return not is_ruled_out and (not self.merge_methods or method in self.merge_methods)


class PullRequest(BaseModel):
    number: int
    state: str
    node_id: str = ""
    draft: bool = False
    merged: bool = False
    mergeable: bool | None = None
    mergeable_state: str = "unknown"
    merge_commit_sha: str | None = None
    head: str = Field(validation_alias=AliasPath("head", "sha"), pattern=r"^[0-9a-f]{40,64}$")
    branch: str = Field("", validation_alias=AliasPath("head", "ref"))
    head_repo: str = Field("", validation_alias=AliasPath("head", "repo", "full_name"))
    base: str = Field(validation_alias=AliasPath("base", "ref"))

    @property
    def is_open(self) -> bool:
        return self.state == "open"

    def is_from(self, repo: str) -> bool:
        return self.head_repo.lower() == repo.lower()


class IssueComment(BaseModel):
    id: int
    body: str | None = None
    author: str = Field("", validation_alias=AliasPath("user", "login"))


class GitObjectIds(BaseModel):
    """A ref, with its commit, or a commit, with its tree."""

    commit: str = Field("", validation_alias=AliasPath("object", "sha"))
    tree: str = Field("", validation_alias=AliasPath("tree", "sha"))


T = TypeVar("T")

STATUS_CONTEXT = "selfcorrect"
_MOST_PAGES = 30
_SECONDS_BETWEEN_WRITES = 1
_READY = "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { pullRequest { isDraft } } }"
_REPOSITORY, _RULES, _POINTER = TypeAdapter(GitHubRepository), TypeAdapter(list[BranchRule]), TypeAdapter(GitObjectIds)
_PULL, _PULLS, _COMMENTS = TypeAdapter(PullRequest), TypeAdapter(list[PullRequest]), TypeAdapter(list[IssueComment])


class GitHubClient:
    """`merge` and `add_comment` are sent once. Everything else is harmless to repeat, and is retried."""

    def __init__(self, access: GitHubAccess, patience: RetryPolicy) -> None:
        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        headers |= {"Authorization": f"Bearer {access.token}"} if access.token else {}
        self.repo, self.hosts = access.repo, access.hosts
        self.token_expiry: str | None = None
        self._access, self._retry, self._root = access, patience, f"/repos/{access.repo}"
        self._service = HttpService("GitHub", access.api_url, headers, patience)
        self._last_write = 0.0
        self._limited = 0

    def close(self) -> None:
        self._service.close()

    def get_repository(self) -> GitHubRepository:
        return self._call("GET", self._root).parse(_REPOSITORY)

    def list_branch_rules(self, branch: str) -> list[BranchRule]:
        """Empty also where the token may not know."""
        answer = self._call("GET", f"{self._root}/rules/branches/{quote(branch)}", accept=(403, 404))
        return answer.parse(_RULES) if answer.ok else []

    def get_branch_head(self, branch: str) -> str | None:
        answer = self._find(f"/git/ref/heads/{quote(branch)}")
        return answer.parse(_POINTER).commit if answer else None

    def require_branch(self, branch: str) -> None:
        if not self.get_branch_head(branch):
            raise UserActionRequired("repository", f"The branch {branch} of {self.repo} is gone. Restore it.")

    def get_tree_id(self, commit: str) -> str:
        return self._call("GET", f"{self._root}/git/commits/{quote(commit)}").parse(_POINTER).tree

    def get_pull(self, number: int) -> PullRequest | None:
        answer = self._find(f"/pulls/{number}")
        return answer.parse(_PULL) if answer else None

    def list_open_pulls(self) -> Iterator[PullRequest]:
        return self._pages("/pulls", _PULLS)

    def list_comments(self, number: int) -> Iterator[IssueComment]:
        return self._pages(f"/issues/{number}/comments", _COMMENTS)

    @cached_property
    def login(self) -> str | None:
        """An app's token has none."""
        answer = self._call("GET", "/user", accept=(403, 404))
        return answer.data.get("login") if answer.ok else None

    def is_own_comment(self, comment: IssueComment) -> bool:
        """An app cannot learn its own name, so any app's comment will do for it."""
        return comment.author == self.login if self.login else comment.author.endswith("[bot]")

    def add_comment(self, number: int, body: str) -> ApiResponse:
        return self._once("POST", f"{self._root}/issues/{number}/comments", {"body": body}, accept=(403, 422))

    def edit_comment(self, comment: IssueComment, body: str) -> ApiResponse:
        return self._call("PATCH", f"{self._root}/issues/comments/{comment.id}", {"body": body}, accept=(403, 404, 422))

    def set_status(self, commit: str, state: str, description: str) -> None:
        body = {"state": state, "context": STATUS_CONTEXT, "description": description[:140]}
        self._call("POST", f"{self._root}/statuses/{commit}", body)

    def mark_ready(self, pull: PullRequest) -> str | None:
        """Why it could not be done. GraphQL says that under a 200."""
        answer = self._call("POST", self._access.graphql_url, {"query": _READY, "variables": {"id": pull.node_id}})
        with suppress(LookupError, TypeError):
            return str(answer.data["errors"][0]["message"])
        return None

    def merge_pull(self, number: int, head: str, method: str) -> ApiResponse:
        body = {"sha": head, "merge_method": method}
        return self._once("PUT", f"{self._root}/pulls/{number}/merge", body, accept=(405, 409, 422))

    def close_pull(self, number: int) -> None:
        self._call("PATCH", f"{self._root}/pulls/{number}", {"state": "closed"}, accept=(422,))

    def throttle_writes(self) -> None:
        """Until GitHub welcomes another write."""
        self._retry.sleep(self._last_write + _SECONDS_BETWEEN_WRITES - self._retry.now())

    def _find(self, path: str) -> ApiResponse | None:
        answer = self._call("GET", self._root + path, accept=(404, 409))  # 409: it has no commit yet
        if not answer.ok:
            self.get_repository()  # a repository that is gone answers 404 to everything
        return answer if answer.ok else None

    def _pages(self, path: str, shape: TypeAdapter[list[T]]) -> Iterator[T]:
        page = f"{self._root}{path}?per_page=100"
        for _ in range(_MOST_PAGES):
            answer = self._call("GET", page)
            yield from answer.parse(shape)
            if not answer.next_page:
                return
            page = answer.next_page

    def _call(self, method: str, path: str, body: object = None, accept: Collection[int] = ()) -> ApiResponse:
        return self._retry.call(lambda: self._once(method, path, body, accept))

    def _once(self, method: str, path: str, body: object, accept: Collection[int]) -> ApiResponse:
        if method != "GET":
            self.throttle_writes()
            self._last_write = self._retry.now()
        answer = self._service.send(method, path, body)
        self.token_expiry = answer.headers.get("github-authentication-token-expiration", self.token_expiry)
        if (seconds := self._rate_limit(answer)) is not None:
            self._limited += 1
            self._retry.log("rate_limited", f"GitHub's rate limit is reached. Waiting {seconds:.0f} s.")
            self._retry.sleep(seconds)
            # Not simply sent again: what a write was decided on may have changed meanwhile.
            raise ServiceUnavailable(f"GitHub put off {answer.request}: {answer.message}.")
        self._limited = 0
        lacks_permission = method != "GET" and "not accessible" in answer.message.lower()
        if answer.ok or (answer.status in accept and not lacks_permission):
            return answer
        raise self._refusal(answer)

    def _rate_limit(self, answer: ApiResponse) -> float | None:
        if answer.status not in (403, 429):
            return None
        if (seconds := answer.numeric_header("retry-after")) is not None:
            return min(seconds, 3600)
        if answer.numeric_header("x-ratelimit-remaining") == 0 and (
            reset := answer.numeric_header("x-ratelimit-reset")
        ):
            return min(max(reset - self._retry.now(), 0), 3600) + 1
        is_limit = answer.status == 429 or "rate limit" in answer.message.lower()
        return 60 * 2.0 ** min(self._limited, 4) if is_limit else None

    def _refusal(self, answer: ApiResponse) -> UserActionRequired:
        said = f"{answer.status} to {answer.request}: {answer.message}"
        if answer.status == 401:
            return UserActionRequired(
                "credentials", f"GitHub does not accept GITHUB_TOKEN ({said}). Give it a valid token."
            )
        if answer.status == 403:
            needed = answer.headers.get("x-accepted-github-permissions", "write access to the repository")
            return UserActionRequired("credentials", f"GITHUB_TOKEN lacks a permission ({said}). Give it {needed}.")
        if answer.status in (404, 410):
            advice = "Check the name, and that GITHUB_TOKEN can see it"
            return UserActionRequired("repository", f"The repository {self.repo} is gone or hidden ({said}). {advice}.")
        if 300 <= answer.status < 400:
            return UserActionRequired(
                "repository", f"The repository {self.repo} has moved ({said}). Give --repo its new name."
            )
        return UserActionRequired(
            "request", f"GitHub refuses a request ({said}). Check --github-url and the repository."
        )
