"""The branches of the user's repository. Its working tree, index and current branch are never touched."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.project.repository import git_in

# These would warn of line ends, or leave files of our own index in the repository.
_OFF = [f"{key}=false" for key in ("core.safecrlf", "core.splitIndex", "core.sparseCheckout", "index.sparse")]


class GitFailed(EnvironmentFailure):
    pass


class BranchRefused(UsageError):
    """The branch cannot be made or moved without harm."""


@dataclass(frozen=True)
class Repository:
    root: Path
    """The project, which may be a folder within the repository."""

    def git(self, *arguments: str, stdin: bytes = b"", **variables: str) -> bytes:
        """Run git, and return its output without the final newline."""
        return self._output(*arguments, stdin=stdin, **variables).removesuffix(b"\n")

    def blob(self, name: str) -> bytes:
        """Return the exact content of a stored file."""
        return self._output("cat-file", "blob", name, stdin=b"")

    def _output(self, *arguments: str, stdin: bytes, **variables: str) -> bytes:
        git = git_in(self.root)(c=[*_OFF, "user.useConfigOnly=true"])
        from git.exc import CommandError

        with TemporaryFile() as stream:
            stream.write(stdin)
            stream.seek(0)
            try:
                status, output, errors = getattr(git, arguments[0])(
                    *arguments[1:],
                    istream=stream,
                    env={"GIT_NO_LAZY_FETCH": "1", **variables},
                    stdout_as_string=False,
                    strip_newline_in_stdout=False,
                    with_extended_output=True,
                    with_exceptions=False,
                )
            except CommandError:
                raise GitFailed("--branch needs git, and none runs here. Install git.") from None
        if status:
            reason = errors.strip().partition("\n")[0].removeprefix("fatal: ").rstrip(".") or "it gave no reason"
            raise GitFailed(f"`git {arguments[0]}` failed in {self.root}: {reason}. Mend that, and try again.")
        return bytes(output)

    def ask(self, *arguments: str) -> str | None:
        """None is git's no."""
        try:
            return self.git(*arguments).decode(errors="surrogateescape")
        except GitFailed:
            return None

    @property
    def exists(self) -> bool:
        return any((folder / ".git").exists() for folder in (self.root, *self.root.parents))

    def commit_of(self, name: str) -> str | None:
        if not (self.root.is_dir() and self.exists):
            return None
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def tip(self, branch: str) -> str | None:
        return self.commit_of(f"refs/heads/{branch}")

    def holds(self, branch: str, commit: str) -> bool:
        """Whether `commit` is on the branch or, if that was merged and deleted, on the one that is checked out."""
        tip = self.tip(branch) or self.commit_of("HEAD")
        return tip is not None and self.ask("merge-base", "--is-ancestor", "--end-of-options", commit, tip) is not None

    def branches(self, *conditions: str) -> list[str]:
        listing = self.git("for-each-ref", "--format=%(refname:lstrip=2)", *conditions, "refs/heads")
        return listing.decode(errors="surrogateescape").splitlines()

    def is_checked_out(self, branch: str) -> bool:
        return f"branch refs/heads/{branch}" in (self.ask("worktree", "list", "--porcelain") or "").splitlines()

    def claim(self, branch: str, own_tips: Collection[str]) -> str | None:
        """Refuses unless `branch` is free, or is as the run itself left it. Then that is its tip."""
        is_plain = branch.isprintable() and not branch.startswith(("-", "refs/")) and branch not in ("HEAD", "@")
        if not is_plain or self.ask("check-ref-format", f"refs/heads/{branch}") is None:
            raise BranchRefused(f"{branch!r} cannot name a branch. Give --branch a name such as fix/totals.")
        if (tip := self.tip(branch)) and tip in own_tips:
            if self.is_checked_out(branch):
                raise BranchRefused(f"The branch {branch} is checked out. Leave it, or give --branch another name.")
            return tip
        for other in self.branches():
            # Branches are files: one cannot be another's folder, and letter case may not tell them apart.
            shorter, longer = sorted((f"{other.lower()}/", f"{branch.lower()}/"), key=len)
            if longer.startswith(shorter):
                raise BranchRefused(f"The branch {other} exists already. Give --branch another name.")
        return None

    def move(self, branch: str, old: str | None, new: str | None) -> None:
        """Fails if somebody else has made or moved the branch meanwhile."""
        change = (f"refs/heads/{branch}", new) if new else ("-d", f"refs/heads/{branch}")
        self.git("update-ref", "--no-deref", "-m", "selfcorrect", *change, old or "")
