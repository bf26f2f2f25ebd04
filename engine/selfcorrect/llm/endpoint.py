"""All that it takes to reach one model.

Where a model's server is, and whether that is this machine.
"""

import math
import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from selfcorrect.core.budget import TokenPrice
from selfcorrect.core.errors import UsageError
from selfcorrect.core.urls import is_loopback

OLLAMA_PORT = 11434


def redact_url(url: str) -> str:
    """Without the parts that may hold a secret."""
    return re.sub(r"^(\w+://)?.*@|[?#].*", r"\1", url)


def server_root(url: str) -> str:
    return re.sub(r"/(v1|api(/chat|/generate)?)$", "", url)


def validate_base_url(url: str, setting: str = "api_base") -> str:
    url = url.strip()
    if not _well_formed(url):
        example = f"http://{redact_url(url)}" if re.match(r"[\w.-]+:\d{1,5}(/|$)", url) else "http://localhost:8080/v1"
        raise UsageError(f"{setting} {redact_url(url)!r} is not an http or https address. Write it like {example}")
    return url.rstrip("/").removesuffix("/chat/completions")


def ollama_address() -> str:
    """OLLAMA_HOST as Ollama reads it: scheme and port are optional, and "every interface" includes loopback."""
    given = os.environ.get("OLLAMA_HOST", "").strip().rstrip("/")
    if "://" not in given:
        given = f"http://{given}" if re.search(r":\d+$", given) else f"http://{given}:{OLLAMA_PORT}"
    return validate_base_url(re.sub(r"://(0\.0\.0\.0|\[::\]|)(?=:|$)", "://127.0.0.1", given), "OLLAMA_HOST")


def bypass_proxies(url: str) -> None:
    """Keep requests to a loopback `url` away from proxies. Only the environment reaches all of litellm's clients."""
    from urllib.request import getproxies

    proxies = getproxies()
    exempt = [host for host in proxies.pop("no", "").split(",") if host]
    if not proxies or not is_loopback(url) or exempt == ["*"]:
        return
    for scheme, proxy in proxies.items():  # any variable would hide the proxies of the system's settings
        os.environ.setdefault(f"{scheme}_proxy", proxy)
    hosts = dict.fromkeys([*exempt, "localhost", "127.0.0.1", urlsplit(url).hostname or "localhost"])
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(hosts)


def _well_formed(url: str) -> bool:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return usable and not re.search(r"[\s\\\x00-\x1f]", url)


PLACEHOLDER_API_KEY = "none"  # given no key, litellm refuses, or sends one that it finds in the environment
_SMALL = 6 * 10**9
_BILLIONS = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)b\b", re.I)


@dataclass(frozen=True)
class ModelEndpoint:
    name: str
    """For people."""
    litellm_model: str
    """For litellm: `provider/model`."""
    base_url: str | None = None
    key: str | None = field(default=None, repr=False)
    window: int | None = None
    """The most that the server or the model can take, where that is known."""
    max_reply_tokens: int | None = None
    price: TokenPrice | None = None
    parameter_count: int | None = None
    """How many the server says that the model has."""
    is_llama_cpp: bool = False

    @property
    def is_small(self) -> bool:
        """By its server's word, or else by its name. Of a mixture of experts, the largest figure is the whole."""
        billions = [float(found) for found in _BILLIONS.findall(self.model)]
        size = self.parameter_count or max(billions, default=math.inf) * 10**9
        return size < _SMALL

    @property
    def provider(self) -> str:
        return self.litellm_model.partition("/")[0]

    @property
    def model(self) -> str:
        return self.litellm_model.partition("/")[2]

    @property
    def is_ollama(self) -> bool:
        return self.provider == "ollama_chat"
