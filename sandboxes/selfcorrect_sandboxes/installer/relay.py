"""Loopback stand-ins for the indexes and proxies that want a password.

An installer runs its packages' scripts with all that it knows, so it is never told a password. It gets a relay's
address, and a ticket that is worthless once the install has ended.
"""

import base64
import re
import secrets
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .handlers import Handler, IndexHandler, ProxyHandler

LOOPBACK = "127.0.0.1"


class Relays:
    def __init__(self, credentials: dict[str, str]) -> None:
        self._ticket = secrets.token_hex(16)  # the loopback may be the whole machine's
        self._routes: dict[str, str] = {}
        for origin in {"/".join(prefix.split("/")[:3]) for prefix in credentials}:
            address = self._serve(IndexHandler, origin=origin, credentials=credentials, relays=self)
            self._routes[origin] = f"http://{address}"

    def reroute(self, text: str) -> str:
        for origin, relay in self._routes.items():
            text = re.sub(rf"(?<!\+){re.escape(origin)}(?![\w.:@-])", relay, text)  # git+https:// is not for us
        return text

    def reroute_variables(self, variables: dict[str, str]) -> dict[str, str]:
        rerouted = {}
        for name, value in variables.items():
            if name.lower().endswith("_proxy") and "@" in value:
                proxy = urlsplit(value if "://" in value else f"http://{value}")
                value = f"http://ticket:{self._ticket}@{self._serve(ProxyHandler, proxy=proxy)}"
            rerouted[name] = self.reroute(value)
        if self._routes:
            direct = ",".join(filter(None, [variables.get("no_proxy"), LOOPBACK]))
            rerouted |= {"no_proxy": direct, "NO_PROXY": direct}
        return rerouted

    def introduce(self, home: Path) -> None:
        """Leave the ticket where pip and npm look for passwords."""
        if self._routes:
            (home / ".netrc").write_text(f"machine {LOOPBACK} login ticket password {self._ticket}\n")
            (home / ".netrc").chmod(0o600)
            addresses = (relay.removeprefix("http:") for relay in self._routes.values())
            (home / ".npmrc").write_text("".join(f"{address}/:_authToken={self._ticket}\n" for address in addresses))

    def _serve(self, kind: type[Handler], **attributes: Any) -> str:
        basic = base64.b64encode(f"ticket:{self._ticket}".encode()).decode()
        tickets = (f"Basic {basic}", f"Bearer {self._ticket}")
        server = ThreadingHTTPServer((LOOPBACK, 0), type(kind.__name__, (kind,), {"tickets": tickets, **attributes}))
        server.socket.listen(128)  # npm opens many connections at once
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"{LOOPBACK}:{server.server_port}"
