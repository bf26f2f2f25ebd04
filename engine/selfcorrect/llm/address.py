"""Where a model's server is, and whether that is this machine."""

import ipaddress
import os
import re
from urllib.parse import urlsplit

from selfcorrect.core.errors import UsageError

OLLAMA_PORT = 11434


def is_loopback(url: str) -> bool:
    """Judged by the spelling alone: a name that merely resolves to this machine may stop doing so."""
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def shown(url: str) -> str:
    """Without the parts that may hold a secret."""
    return re.sub(r"^(\w+://)?.*@|[?#].*", r"\1", url)


def root_of(url: str) -> str:
    return re.sub(r"/(v1|api(/chat|/generate)?)$", "", url)


def checked_base(url: str, setting: str = "api_base") -> str:
    url = url.strip()
    if not _well_formed(url):
        example = f"http://{shown(url)}" if re.match(r"[\w.-]+:\d{1,5}(/|$)", url) else "http://localhost:8080/v1"
        raise UsageError(f"{setting} {shown(url)!r} is not an http or https address. Write it like {example}")
    return url.rstrip("/").removesuffix("/chat/completions")


def ollama_address() -> str:
    """OLLAMA_HOST as Ollama reads it: scheme and port are optional, and "every interface" includes loopback."""
    given = os.environ.get("OLLAMA_HOST", "").strip().rstrip("/")
    if "://" not in given:
        given = f"http://{given}" if re.search(r":\d+$", given) else f"http://{given}:{OLLAMA_PORT}"
    return checked_base(re.sub(r"://(0\.0\.0\.0|\[::\]|)(?=:|$)", "://127.0.0.1", given), "OLLAMA_HOST")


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
