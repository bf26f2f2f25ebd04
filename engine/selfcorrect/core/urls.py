"""Questions about URLs that several clients ask."""

import ipaddress
from urllib.parse import urlsplit


def is_loopback(url: str) -> bool:
    """Judged by the spelling alone: a name that merely resolves to this machine may stop doing so."""
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
