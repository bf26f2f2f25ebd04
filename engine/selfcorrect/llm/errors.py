"""Errors of model requests and downloads, and their translation into one line that says what to do."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from selfcorrect.core.errors import EnvironmentFailure, SelfcorrectError, UsageError
from selfcorrect.core.text import strip_control_codes
from selfcorrect.llm.endpoint import PLACEHOLDER_API_KEY, ModelEndpoint, redact_url

_TOO_LONG = re.compile(r"context[ _-]?(window|length|size)|(prompt|input) is too long|too many tokens", re.I)
_NO_KEY = re.compile(
    r"(missing|no|set|invalid|incorrect)\b.{0,40}(api[ _-]?key|credentials)|api_key.*must be set", re.I
)
_NO_CREDIT = re.compile(r"insufficient_quota|exceeded your current quota|credit balance", re.I)
# Gemini words every rate limit as an exceeded quota. Only a daily one, or one of zero, outlasts a wait.
_GOOGLE_QUOTA = re.compile("RESOURCE_EXHAUSTED|RetryInfo|generativelanguage|ai.google.dev")
_LASTING_QUOTA = re.compile(r"per ?day|limit: 0\b", re.I)
_WAIT_IN_MESSAGE = re.compile(r"(?:retryDelay\W+|(?:retry|try again) in )(?:(\d+)m(?!s))?(\d+(?:\.\d+)?) ?(m?s)", re.I)
_NO_TOOLS = re.compile(
    r"(not|n't|that) support.{0,20}(tool|function)|(unsupported|unrecognized|unknown).{0,40}\btools\b|"
    r"\b(tools?|function call\w*)\b.{0,40}(not (supported|enabled|allowed|permitted)|unsupported|requires --)",
    re.I,
)
_BAD_TOOL_CALL = re.compile(r"(error parsing|failed to parse) tool call|tool_use_failed|XML syntax error", re.I)
_REPLY_TOO_LONG = re.compile(
    r"max_?(completion_|output_?)?tokens.{0,80}(too large|less than|at most|maximum|range|exceed|<=)", re.I
)
_PROVIDERS_WITH_KEY_VARIABLE = ("openai", "anthropic", "gemini", "groq", "mistral", "deepseek", "openrouter", "xai")
_BEARER_TOKEN = re.compile(r"""\bBearer\s+[^\s'"]+""", re.I)
_JSON_MESSAGE = re.compile(r"""["'](?:message|error)["']: ?(["'])(.+?)(?<!\\)\1""")
_EXCEPTION_PREFIX = re.compile(r"^(?:(?:litellm\.)?\w*(?:Error|Exception|Timeout)(?::| -) )+")


class BrokenStream(Exception):
    """The connection closed before the server said that the reply was complete."""


class StalledStream(Exception):
    """The server sent no part of the reply for too long, though it may have sent keep-alives."""


@dataclass(frozen=True)
class ErrorSummary:
    """What `ModelFailure` needs to know of an exception and its causes, as values that can leave a process."""

    text: str
    cause_types: frozenset[str]
    status: int | None
    """The server's HTTP status."""
    retry_after: str | None
    """The server's `Retry-After` header."""


class RequestFailed(Exception):
    """A request failed in litellm's process."""

    def __init__(self, summary: ErrorSummary) -> None:
        super().__init__(summary)
        self.summary = summary


class ModelUnavailable(UsageError):
    """A model cannot be downloaded, because Hugging Face refuses it or `--offline` forbids the download."""


def unreachable_error(base_url: str, *, ollama: bool = False) -> EnvironmentFailure:
    """Return the error for a model server that does not answer at `base_url`."""
    start = "Start it with `ollama serve`" if ollama else "Start it"
    return EnvironmentFailure(f"No model server answers at {redact_url(base_url)}. {start}, or correct --api-base.")


class ModelFailure(Exception):
    """A failed request, classified from the exception that litellm or httpx raised.

    Attributes:
        error: The error to show to the user.
        is_transient: Whether a retry may succeed.
    """

    def __init__(self, error: Exception, endpoint: ModelEndpoint, timeout: float) -> None:
        super().__init__()
        self._endpoint = endpoint
        self._timeout = timeout
        summary = error.summary if isinstance(error, RequestFailed) else summarize_error(error)
        self._text, self._cause_types, self._status = summary.text, summary.cause_types, summary.status
        self._retry_after = summary.retry_after
        self.error, self.is_transient = self._classify()

    def rejects(self, pattern: str) -> bool:
        """Return whether the server rejected the request because of a parameter or field that matches `pattern`."""
        text = re.sub(rf"\b{re.escape(self._endpoint.model)}\b", "", self._text)  # it may be named `qwen3-thinking`
        return self._status in (400, 422) and not _TOO_LONG.search(text) and bool(re.search(rf"\b({pattern})\b", text))

    @property
    def rejects_tools(self) -> bool:
        """Whether the server or the model has no native tool calls."""
        return self._status in (400, 404, 422, 500, 501) and bool(_NO_TOOLS.search(self._text))

    @property
    def rejects_reply_length(self) -> bool:
        """Whether the request allowed a longer reply than the model can give."""
        return self._status in (400, 422) and bool(_REPLY_TOO_LONG.search(self._text))

    @property
    def unreadable_tool_call(self) -> str:
        """What to tell the model if the server failed to parse its tool call, or "" for any other failure."""
        return f"The server could not read the call: {self._detail()}." if _BAD_TOOL_CALL.search(self._text) else ""

    @property
    def is_rate_limit(self) -> bool:
        """Whether the provider is rate limited or overloaded, which may take a minute to pass."""
        return self._status in (429, 529)

    @property
    def retry_after(self) -> float | None:
        """The seconds to wait according to the server's `Retry-After` header or its message, if either says."""
        if value := self._retry_after:
            with suppress(ValueError):
                return max(0.0, float(value))
            with suppress(ValueError):
                return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
        if wait := _WAIT_IN_MESSAGE.search(self._text):
            return 60 * int(wait[1] or 0) + float(wait[2]) / (1000 if wait[3].lower() == "ms" else 1)
        return None

    def _classify(self) -> tuple[SelfcorrectError, bool]:
        """Return the error for the user, and whether the failure is transient."""
        endpoint, name, status = self._endpoint, self._endpoint.name, self._status
        if self._cause_types & {"ConnectError", "ConnectTimeout"}:
            if endpoint.base_url:
                return unreachable_error(endpoint.base_url, ollama=endpoint.is_ollama), True
            return EnvironmentFailure(f"Cannot reach {name}: {self._detail()}. Check the network connection."), True
        if self._cause_types & {"ReadTimeout", "WriteTimeout", "StalledStream"}:
            advice = "Raise the setting model_timeout, or use a smaller model."
            return EnvironmentFailure(f"{name} timed out: it wrote nothing for {self._timeout:g} s. {advice}"), False
        if (
            self._cause_types & {"BrokenStream", "RemoteProtocolError", "ReadError"}
            or "Stream ended before" in self._text
        ):
            return EnvironmentFailure(f"The reply of {name} broke off. Check its server's log, and try again."), True
        if status in (401, 403) or _NO_KEY.search(self._text):
            return self._key_error(), False
        if quota_error := self._quota_error():
            return quota_error, False
        if status == 429:
            return EnvironmentFailure(f"{name} is rate limited: {self._detail()}. Try again later."), True
        if usage_error := self._usage_error():
            return usage_error, False
        return EnvironmentFailure(f"{name} failed: {self._detail()}. Check its server, and try again."), True

    def _quota_error(self) -> EnvironmentFailure | None:
        name = self._endpoint.name
        if self._status == 429 and _GOOGLE_QUOTA.search(self._text):
            message = f"The account has no quota left for {name} today. Raise its quota, or change --model."
            return EnvironmentFailure(message) if _LASTING_QUOTA.search(self._text) else None
        if self._status == 402 or _NO_CREDIT.search(self._text):
            return EnvironmentFailure(f"The account for {name} is out of credit. Top it up, or change --model.")
        return None

    def _usage_error(self) -> UsageError | None:
        endpoint, name = self._endpoint, self._endpoint.name
        if self._status == 413 or _TOO_LONG.search(self._text):
            advice = "Set context_window to what the model's server really takes."
            return UsageError(f"The prompt is too long for {name}: {self._detail()}. {advice}")
        if self._status == 404:
            advice = f"Run `ollama pull {endpoint.model}`" if endpoint.is_ollama else "Check --api-base"
            return UsageError(f"The model {name} was not found: {self._detail()}. {advice}, or correct --model.")
        if self._status in (400, 405, 422):
            return UsageError(f"{name} refused the request: {self._detail()}. Check --model and --api-base.")
        return None

    def _key_error(self) -> EnvironmentFailure:
        """Return the error for a missing or wrong key. It omits the server's message, which often quotes the key."""
        provider = self._endpoint.provider
        if self._endpoint.base_url:
            variables = "SELFCORRECT_API_KEY"
        elif provider in _PROVIDERS_WITH_KEY_VARIABLE:
            variables = f"SELFCORRECT_API_KEY or {provider.upper()}_API_KEY"
        else:
            variables = f"SELFCORRECT_API_KEY or litellm's variables for {provider}"
        return EnvironmentFailure(f"The API key for {self._endpoint.name} is missing or was refused. Set {variables}.")

    def _detail(self) -> str:
        """Return the server's message as one short line without secrets."""
        text = self._text
        for secret in self._secrets():
            text = text.replace(secret, "***")
        text = _BEARER_TOKEN.sub("Bearer ***", text)
        text = re.split("Traceback|Original exception", text)[0]
        text = re.sub(r"https?://[^\s'\"]+", lambda url: redact_url(url[0]), text)
        json_message = _JSON_MESSAGE.search(text)
        message = json_message[2] if json_message else _EXCEPTION_PREFIX.sub("", text)
        return " ".join(strip_control_codes(message).split())[:200].rstrip(".") or "no reason given"

    def _secrets(self) -> set[str]:
        secrets = {
            value.strip()
            for name, value in os.environ.items()
            if re.search("KEY|TOKEN|SECRET|PASSWORD", name) and len(value.strip()) >= 8
        }
        if self._endpoint.key and self._endpoint.key != PLACEHOLDER_API_KEY:
            secrets.add(self._endpoint.key)
        return secrets


def summarize_error(error: Exception) -> ErrorSummary:
    """Return the summary of an exception that litellm or httpx raised."""
    causes = list(_walk_causes(error))
    responses = [getattr(cause, "response", None) for cause in causes]
    # The innermost response comes first, because litellm changes some statuses.
    statuses = [getattr(holder, "status_code", None) for holder in (*reversed(responses), *causes)]
    waits = [(getattr(response, "headers", None) or {}).get("retry-after") for response in responses]
    return ErrorSummary(
        text=str(error),
        cause_types=frozenset(type(cause).__name__ for cause in causes),
        status=next((int(status) for status in statuses if isinstance(status, int) and status >= 400), None),
        retry_after=next(filter(None, waits), None),
    )


def _walk_causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(16):  # chains can be circular
        if error is None:
            return
        yield error
        error = getattr(error, "original_exception", None) or error.__cause__ or error.__context__
