"""A private copy of a repository's objects. Nothing is ever checked out from it, or pushed."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.text import strip_control_codes
from selfcorrect.github.auth import GitHubAccess
from selfcorrect.github.retry import RetryPolicy, ServiceUnavailable, UserActionRequired
from selfcorrect.project.git.scratch import last_error_line

_SECONDS = 1800
_INHERITED = re.compile(r"PATH|HOME|SYSTEMROOT|TMPDIR|SSH_AUTH_SOCK|\w+_PROXY|SSL_CERT_\w+|GIT_SSL_CA\w+", re.I)
_DENIED = re.compile(r"could not read Username|Authentication failed|returned error: 40[13]|Permission denied \(", re.I)
_GONE = re.compile(r"repository .*not found|does not appear to be a git repository|returned error: 30\d", re.I)
_NETWORK_ERROR = re.compile(r"unable to access|remote|RPC failed|early EOF|disconnect", re.I)
_CONFIG = {
    "credential.helper": "",
    "core.hooksPath": os.devnull,
    "http.followRedirects": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "60",
    # Each fetch is kept as a pack, and every twenty are made one, without what was never merged.
    "fetch.unpackLimit": "1",
    "gc.autoPackLimit": "20",
    "gc.autoDetach": "false",
    "gc.pruneExpire": "now",
}


class RepositoryMirror:
    def __init__(self, folder: Path, access: GitHubAccess, patience: RetryPolicy) -> None:
        self.folder = folder
        self._git_dir, self._access, self._retry = folder / ".git", access, patience

    def fetch(self, branch: str, number: int | None = None) -> list[str]:
        """The branch's tip, and then the pull request's head. Two refs serve for all, so that nothing piles up."""
        refs = {"refs/fetched/base": f"refs/heads/{branch}"}
        refs |= {"refs/fetched/head": f"refs/pull/{number}/head"} if number else {}

        def attempt() -> list[str]:
            if not (self._git_dir / "objects").exists():
                self.folder.mkdir(parents=True, exist_ok=True)
                self._git("init", "--bare", "--template=")
            specs = (f"+{theirs}:{ours}" for ours, theirs in refs.items())
            self._git("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--", self._access.git_url, *specs)
            return self._git("rev-parse", *refs).split()

        return self._retry.call(attempt)

    def changed_paths(self, base: str, head: str) -> list[str]:
        """Both names of a renamed file."""
        return self._git("diff", "--name-only", "--no-renames", "-z", f"{base}...{head}", "--").split("\0")[:-1]

    def find_commit_by_tree(self, tree: str, branch: str, *, since: str) -> str | None:
        [tip] = self.fetch(branch)
        lines = self._git("log", "--first-parent", "--ignore-missing", "--format=%T %H", tip, f"^{since}", "--")
        return dict(map(str.split, lines.splitlines())).get(tree)

    def _git(self, *arguments: str) -> str:
        """Not through GitPython, which cannot keep our own environment from git."""
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                ["git", *arguments], env=self._environment(), stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
            )
        except FileNotFoundError:
            raise EnvironmentFailure("Pull requests need git, and none runs here. Install git 2.38 or later.") from None
        with process:
            try:
                output, errors = process.communicate(timeout=_SECONDS)
            except subprocess.TimeoutExpired:
                raise ServiceUnavailable(f"git {arguments[0]} took more than {_SECONDS // 60} minutes.") from None
            finally:
                _terminate(process)
        if process.returncode:
            raise self._failure(arguments[0], strip_control_codes(errors.decode(errors="replace")))
        return os.fsdecode(output)

    def _failure(self, command: str, errors: str) -> EnvironmentFailure:
        url = self._access.git_url
        if denied := _DENIED.search(errors):
            advice = "Check that GITHUB_TOKEN may read the repository's contents"
            return UserActionRequired(
                "credentials", f"Git is not let in at {url} ({denied[0].rstrip(' (')}). {advice}."
            )
        if _GONE.search(errors):
            return UserActionRequired("repository", f"Git finds no repository at {url}. Check --repo and --git-url.")
        if not _NETWORK_ERROR.search(errors):
            # It may be this copy that is damaged, as by a lock that a killed git left behind.
            shutil.rmtree(self._git_dir, ignore_errors=True)
        return ServiceUnavailable(f"git {command} failed: {last_error_line(errors)}.")

    def _environment(self) -> dict[str, str]:
        """The token is in no argument and no file, and goes to the one address only."""
        config, access = dict(_CONFIG), self._access
        if access.token and access.git_url.startswith("http"):
            config[f"http.{access.git_url}.extraHeader"] = f"Authorization: Basic {access.basic_auth}"
        variables = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
        for index, (key, value) in enumerate(config.items()):
            variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return variables | {
            "GIT_DIR": str(self._git_dir),
            "GIT_CONFIG_COUNT": str(len(config)),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_SSH_COMMAND": "ssh -o BatchMode=yes",
            "LC_ALL": "C",
        }


def _terminate(process: "subprocess.Popen[bytes]") -> None:
    """With its helpers, which would go on downloading."""
    if process.poll() is None:
        with suppress(psutil.Error):
            for helper in psutil.Process(process.pid).children(recursive=True):
                helper.terminate()
        process.terminate()
