"""URL helpers that the model client and the GitHub client share."""

import ipaddress
from urllib.parse import urlsplit


def is_loopback(url: str) -> bool:
    """Return whether the URL's host is `localhost` or a loopback IP address.

    Host names are not resolved: a name that resolves to this machine now may resolve elsewhere later.
    """
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
