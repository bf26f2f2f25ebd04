"""Alerts beyond the terminal, through apprise."""

import logging
from collections.abc import Sequence

from selfcorrect.core.errors import UsageError


class Alerts:
    def __init__(self, urls: Sequence[str]) -> None:
        self._apprise = None
        if not urls:
            return
        try:
            import apprise
        except ImportError:
            raise UsageError(
                "Alerts need apprise. Install selfcorrect with its extra: `selfcorrect[alerts]`."
            ) from None
        logging.getLogger("apprise").disabled = True  # its lines can hold the addresses, which hold secrets
        # Without threads of its own, which would hold up a shutdown.
        self._apprise = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
        for number, url in enumerate(urls, 1):
            if not self._apprise.add(url):
                raise UsageError(f"apprise does not know alert address {number}. Write it like ntfys://HOST/TOPIC.")

    def send(self, title: str, text: str) -> bool:
        """False if any did not arrive."""
        return self._apprise is None or bool(self._apprise.notify(text, title, "warning", body_format="text"))
