"""A private local copy of a GitHub repository's objects. Nothing is checked out or pushed from it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.github.auth import GitHubAccess
from selfcorrect.github.retry import RetryPolicy, ServiceUnavailable, UserActionRequired
from selfcorrect.project.git.bare import BareRepository, GitCommandFailed, GitTimedOut

_DENIED = re.compile(r"could not read Username|Authentication failed|returned error: 40[13]|Permission denied \(", re.I)
_NOT_FOUND = re.compile(r"repository .*not found|does not appear to be a git repository|returned error: 30\d", re.I)
_NETWORK_ERROR = re.compile(r"unable to access|remote|RPC failed|early EOF|disconnect", re.I)


class RepositoryMirror:
    """Fetches branches and pull requests into `folder`, with retries.

    A failure of git is raised as `ServiceUnavailable` or `UserActionRequired`.
    """

    def __init__(self, folder: Path, access: GitHubAccess, retry: RetryPolicy) -> None:
        self.folder = folder
        self._url = access.git_url
        self._retry = retry
        authorization = f"Basic {access.basic_auth}" if access.token else None
        self._repository = BareRepository(folder / ".git", access.git_url, authorization)

    def fetch(self, branch: str, number: int | None = None) -> list[str]:
        """Fetch `branch` and return its tip, followed by the head of pull request `number` if one is given."""
        # Every fetch reuses the same two local refs, so that old objects can be pruned.
        refs = {"refs/fetched/base": f"refs/heads/{branch}"}
        if number:
            refs["refs/fetched/head"] = f"refs/pull/{number}/head"

        def attempt() -> list[str]:
            with self._translate_errors():
                return self._repository.fetch(refs)

        return self._retry.call(attempt)

    def changed_paths(self, base: str, head: str) -> list[str]:
        """Return the paths that `head` changed since it left `base`, with both names of a renamed file."""
        with self._translate_errors():
            return self._repository.changed_paths(base, head)

    def find_commit_by_tree(self, tree: str, branch: str, *, since: str) -> str | None:
        """Fetch `branch`, and return its commit after `since` that has the tree id `tree`, if any."""
        [tip] = self.fetch(branch)
        with self._translate_errors():
            return self._repository.find_commit_by_tree(tree, tip, since=since)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except GitTimedOut as error:
            raise ServiceUnavailable(str(error)) from None
        except GitCommandFailed as error:
            raise self._handle_failure(error) from None

    def _handle_failure(self, error: GitCommandFailed) -> EnvironmentFailure:
        """Return the error to raise, and delete the local copy if it may be the cause."""
        if denied := _DENIED.search(error.stderr):
            reason = denied[0].rstrip(" (")
            advice = "Check that GITHUB_TOKEN may read the repository's contents"
            return UserActionRequired("credentials", f"Git is denied access to {self._url} ({reason}). {advice}.")
        if _NOT_FOUND.search(error.stderr):
            return UserActionRequired(
                "repository", f"Git finds no repository at {self._url}. Check --repo and --git-url."
            )
        if not _NETWORK_ERROR.search(error.stderr):
            # The local copy may be damaged, for example by a lock that a killed git left behind.
            self._repository.delete()
        return ServiceUnavailable(str(error))
