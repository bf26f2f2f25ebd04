"""The `[jules]` table of the user's settings. `validate --repo` reads what it says about GitHub."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from selfcorrect.core.setting_types import AnyCase, Count, Duration, Globs, Positive, Strict

MergeMethod = Literal["squash", "merge", "rebase"]


def _repository(text: str) -> str:
    name = re.sub(r"^(?:https://github\.com/|git@github\.com:)|(?:\.git)?/?$", "", text.strip())
    if not re.fullmatch(r"\w[\w-]*/(?!\.\.?$)[\w.-]+", name, re.A):
        raise ValueError("give it as OWNER/NAME")
    return name


def _branch(text: str) -> str:
    if not text or not text.isprintable() or re.search(r"[ ~^:?*\[\\]|\.\.|@\{|//|^[-/.]|[/.]$", text):
        raise ValueError("give the name of a branch, such as main")
    return text


def _words(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; say what Jules should do")
    return text


def _minutes(value: object) -> object:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h)", str(value).strip().lower())
    return float(match[1]) * {"s": 1 / 60, "m": 1, "h": 60}[match[2][0]] if match else value


def _addresses(value: object) -> object:
    """Not at commas, which an address may hold."""
    return value.split() if isinstance(value, str) else value


Times = Annotated[int, Field(ge=0, le=100)]


class JulesSettings(Strict):
    repo: Annotated[str, AfterValidator(_repository)] | None = None
    base: Annotated[str, AfterValidator(_branch)] | None = None
    prompt: Annotated[str, AfterValidator(_words)] = "Do something interesting in this codebase"
    api_key: SecretStr | None = None
    github_token: SecretStr | None = None
    jules_url: str = "https://jules.googleapis.com/v1alpha"
    github_url: str = "https://api.github.com"
    git_url: str | None = None
    state_dir: str | None = None
    alerts: Annotated[tuple[SecretStr, ...], BeforeValidator(_addresses)] = ()

    quota: Count = 100
    quota_period: Duration = 24 * 3600
    max_sessions: Count | None = None
    agent_timeout: Annotated[Positive, BeforeValidator(_minutes)] = 60
    """In minutes."""
    poll: Duration = 10
    grace: Duration = 120
    """How long something that Jules has done may take to show."""
    max_replies: Times = 3

    merge: bool = True
    merge_method: Annotated[MergeMethod, AnyCase] | None = None
    merge_wait: Duration | None = None
    other_checks: Annotated[Literal["wait", "ignore"], AnyCase] = "wait"
    protected: Globs = ()
    allow_untested: bool = False
    allow_test_changes: bool = False
    max_revisions: Times = 2
    on_reject: Annotated[Literal["close", "leave"], AnyCase] = "close"

    max_rejections: Count = 5
    max_failures: Count = 10
    wait: bool = False
    retries: Times = 3
    backoff: Duration = 2
    cooldown: Duration = 300
