"""Whatever litellm raises, as one line that says what to do."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime

from selfcorrect.core.errors import EnvironmentFailure, SelfcorrectError, UsageError
from selfcorrect.core.text import strip_control_codes
from selfcorrect.llm.endpoint import PLACEHOLDER_API_KEY, ModelEndpoint, redact_url

_TOO_LONG = re.compile(r"context[ _-]?(window|length|size)|(prompt|input) is too long|too many tokens", re.I)
_NO_KEY = re.compile(
    r"(missing|no|set|invalid|incorrect)\b.{0,40}(api[ _-]?key|credentials)|api_key.*must be set", re.I
)
_NO_CREDIT = re.compile(r"insufficient_quota|exceeded your current quota|credit balance", re.I)
_MESSAGE = re.compile(r"""["'](?:message|error)["']: ?(["'])(.+?)(?<!\\)\1""")
_WRAPPING = re.compile(r"^(?:(?:litellm\.)?\w*(?:Error|Exception|Timeout)(?::| -) )+")


class BrokenStream(Exception):
    """The connection ended before the server said that the reply had."""


def unreachable_error(base: str, *, ollama: bool = False) -> EnvironmentFailure:
    start = "Start it with `ollama serve`" if ollama else "Start it"
    return EnvironmentFailure(f"No model server answers at {redact_url(base)}. {start}, or correct --api-base.")


class ModelFailure:
    """One failed request."""

    def __init__(self, error: Exception, endpoint: ModelEndpoint, timeout: float) -> None:
        self._endpoint, self._timeout = endpoint, timeout
        self._causes = list(_causes(error))
        self._text = str(error)
        self._kinds = {type(cause).__name__ for cause in self._causes}
        self._status = self._http_status()
        self.error, self.is_transient = self._explain()

    def rejects_parameter(self, parameter: str) -> bool:
        about_it = re.search(rf"\b{parameter}\b", self._text) and not _TOO_LONG.search(self._text)
        return self._status in (400, 422) and bool(about_it)

    @property
    def retry_after(self) -> float | None:
        for cause in self._causes:
            headers = getattr(getattr(cause, "response", None), "headers", None) or {}
            if value := headers.get("retry-after"):
                with suppress(ValueError):
                    return max(0.0, float(value))
                with suppress(ValueError):
                    return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
        return None

    def _http_status(self) -> int | None:
        """The server's own status is innermost: litellm maps some to others."""
        responses = (getattr(cause, "response", None) for cause in reversed(self._causes))
        statuses = [getattr(holder, "status_code", None) for holder in (*responses, *self._causes)]
        return next((status for status in statuses if isinstance(status, int) and status >= 400), None)

    def _explain(self) -> tuple[SelfcorrectError, bool]:
        endpoint, name, status = self._endpoint, self._endpoint.name, self._status
        if self._kinds & {"ConnectError", "ConnectTimeout"}:
            if endpoint.base_url:
                return unreachable_error(endpoint.base_url, ollama=endpoint.is_ollama), True
            return EnvironmentFailure(f"Cannot reach {name}: {self._detail()}. Check the network connection."), True
        if self._kinds & {"ReadTimeout", "WriteTimeout"}:
            advice = "Raise the setting model_timeout, or use a smaller model."
            return EnvironmentFailure(f"{name} timed out after {self._timeout:g} s of silence. {advice}"), False
        if self._kinds & {"BrokenStream", "RemoteProtocolError", "ReadError"} or "Stream ended before" in self._text:
            return EnvironmentFailure(f"The reply of {name} broke off. Check its server's log, and try again."), True
        if status in (401, 403) or _NO_KEY.search(self._text):
            return self._bad_key(), False
        if status == 402 or _NO_CREDIT.search(self._text):
            return EnvironmentFailure(f"The account for {name} is out of credit. Top it up, or change --model."), False
        if status == 429:
            return EnvironmentFailure(f"{name} is rate limited: {self._detail()}. Try again later."), True
        if refusal := self._refusal():
            return refusal, False
        return EnvironmentFailure(f"{name} failed: {self._detail()}. Check its server, and try again."), True

    def _refusal(self) -> UsageError | None:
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

    def _bad_key(self) -> EnvironmentFailure:
        """Without the server's words, which often quote part of the key."""
        provider, where = self._endpoint.provider, "SELFCORRECT_API_KEY"
        if not self._endpoint.base_url:
            known = provider in ("openai", "anthropic", "gemini", "groq", "mistral", "deepseek", "openrouter", "xai")
            where += f" or {provider.upper()}_API_KEY" if known else f" or litellm's variables for {provider}"
        return EnvironmentFailure(f"The API key for {self._endpoint.name} is missing or was refused. Set {where}.")

    def _detail(self) -> str:
        text = self._text
        secrets = [value for name, value in os.environ.items() if re.search("KEY|TOKEN|SECRET|PASSWORD", name)]
        for secret in {self._endpoint.key or PLACEHOLDER_API_KEY, *(value for value in secrets if len(value) >= 8)} - {
            PLACEHOLDER_API_KEY
        }:
            text = text.replace(secret, "***")
        text = re.sub(
            r"https?://[^\s'\"]+", lambda url: redact_url(url[0]), re.split("Traceback|Original exception", text)[0]
        )
        message = match[2] if (match := _MESSAGE.search(text)) else _WRAPPING.sub("", text)
        return " ".join(strip_control_codes(message).split())[:200].rstrip(".") or "no reason given"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(16):  # chains can be circular
        if error is None:
            return
        yield error
        error = getattr(error, "original_exception", None) or error.__cause__ or error.__context__
