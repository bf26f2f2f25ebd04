"""JSON over HTTP. Nothing is repeated behind the caller's back, and no redirect is followed."""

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

_SECONDS = 30


@dataclass(frozen=True)
class ApiResponse:
    request: str
    status: int
    headers: httpx.Headers
    data: Any
    next_page: str | None

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def error(self) -> Mapping[str, Any]:
        """Google nests it, and GitHub does not."""
        found = self.data.get("error", self.data) if isinstance(self.data, dict) else None
        return found if isinstance(found, dict) else {}

    @property
    def message(self) -> str:
        return truncate(
            " ".join(strip_control_codes(str(self.error.get("message", "no reason given"))).split()).rstrip("."), 300
        )

    def numeric_header(self, header: str) -> float | None:
        value = self.headers.get(header, "")
        return float(value) if value.isdecimal() else None

    def parse(self, shape: TypeAdapter[T]) -> T:
        try:
            return shape.validate_python(self.data)
        except ValidationError:
            raise ServiceUnavailable(f"The answer to {self.request} does not have the expected form.") from None


class HttpService:
    def __init__(self, name: str, url: str, headers: Mapping[str, str], patience: RetryPolicy) -> None:
        self._name, self._url, self._patience = name, url, patience
        self._http = httpx.Client(
            headers={"User-Agent": "selfcorrect", **headers},
            timeout=_SECONDS,
            trust_env=not is_loopback(url),
            verify=url.startswith("https:"),  # loading the certificates is slow
        )

    def close(self) -> None:
        self._http.close()

    def send(self, method: str, path: str, body: object = None, query: Mapping[str, Any] | None = None) -> ApiResponse:
        """One request, to a path or a whole address. No answer, a 5xx and a garbled success are `Unavailable`."""
        url = httpx.URL(self._url + path if path.startswith("/") else path)
        request, shutdown = f"{method} {url.path}", self._patience.shutdown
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
        answer = ApiResponse(request, response.status_code, response.headers, data, _next_page(response))
        if answer.status >= 500 or answer.status == 408 or (answer.ok and data is None):
            raise ServiceUnavailable(
                f"{self._name} answered {request} with {answer.status}: {answer.message}.", answer.status
            )
        return answer


def _next_page(response: httpx.Response) -> str | None:
    """The credentials go with it, so it must be on the same server."""
    here, link = response.url, response.links.get("next", {}).get("url")
    there = here.join(link) if link else None
    return str(there) if there and (there.scheme, there.netloc) == (here.scheme, here.netloc) else None
