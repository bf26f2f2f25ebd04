"""A JSON-over-HTTP client that sends each request exactly once and follows no redirect."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from selfcorrect.core.text import strip_control_codes, truncate
from selfcorrect.core.urls import is_loopback
from selfcorrect.github.retry import RetryPolicy, ServiceUnavailable

T = TypeVar("T")

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class ApiResponse:
    """A response with its JSON body decoded."""

    request: str
    """The method and path of the request, for messages."""
    status: int
    headers: httpx.Headers
    data: Any
    next_page: str | None

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def error(self) -> Mapping[str, Any]:
        """The error object in the body. Google nests it under "error", and GitHub does not."""
        error = self.data.get("error", self.data) if isinstance(self.data, dict) else None
        return error if isinstance(error, dict) else {}

    @property
    def message(self) -> str:
        """The server's error message, as one short line without a final period."""
        text = strip_control_codes(str(self.error.get("message", "no reason given")))
        return truncate(" ".join(text.split()).rstrip("."), 300)

    def numeric_header(self, header: str) -> float | None:
        """Return the value of a header, or None if it is missing or not a whole number."""
        value = self.headers.get(header, "")
        return float(value) if value.isdecimal() else None

    def parse(self, adapter: TypeAdapter[T]) -> T:
        """Validate the body with `adapter`, and raise `ServiceUnavailable` if it does not fit."""
        try:
            return adapter.validate_python(self.data)
        except ValidationError:
            raise ServiceUnavailable(f"The answer to {self.request} does not have the expected form.") from None


class HttpService:
    """A connection to the JSON API at `url`, which error messages call `name`."""

    def __init__(self, name: str, url: str, headers: Mapping[str, str], retry: RetryPolicy) -> None:
        self._name, self._url, self._retry = name, url, retry
        self._http = httpx.Client(
            headers={"User-Agent": "selfcorrect", **headers},
            timeout=_TIMEOUT_SECONDS,
            trust_env=not is_loopback(url),
            verify=url.startswith("https:"),  # loading the certificates is slow
        )

    def close(self) -> None:
        self._http.close()

    def send(self, method: str, path: str, body: object = None, query: Mapping[str, Any] | None = None) -> ApiResponse:
        """Send one request to a path below the service's URL, or to an absolute URL.

        A shutdown signal waits briefly for the response to a write.

        Raises:
            ServiceUnavailable: There was no response, a 5xx or 408, or a success whose body is not JSON.
        """
        url = httpx.URL(self._url + path if path.startswith("/") else path)
        request, shutdown = f"{method} {url.path}", self._retry.shutdown
        shutdown.raise_if_requested()
        try:
            with nullcontext() if method == "GET" else shutdown.defer_interrupt():
                response = self._http.request(method, url, json=body, params=query)
        except httpx.HTTPError as error:
            reason = str(error).rstrip(".") or type(error).__name__
            raise ServiceUnavailable(f"{self._name} did not answer {request}: {reason}.") from None
        try:
            data = response.json() if response.content else {}
        except ValueError:
            data = None
        api_response = ApiResponse(request, response.status_code, response.headers, data, _next_page(response))
        if api_response.status >= 500 or api_response.status == 408 or (api_response.ok and data is None):
            raise ServiceUnavailable(
                f"{self._name} answered {request} with {api_response.status}: {api_response.message}.",
                api_response.status,
            )
        return api_response


def _next_page(response: httpx.Response) -> str | None:
    """Return the URL of the next page, but only on the same server, because the credentials are sent to it."""
    current, link = response.url, response.links.get("next", {}).get("url")
    following = current.join(link) if link else None
    return (
        str(following)
        if following and (following.scheme, following.netloc) == (current.scheme, current.netloc)
        else None
    )
