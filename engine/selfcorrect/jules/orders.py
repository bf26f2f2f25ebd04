"""What the user has asked for, with the credentials to do it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from selfcorrect.core.settings import Settings
from selfcorrect.gate.remote.access import Access, checked_url, credential, own_settings
from selfcorrect.jules.alerts import Alerts
from selfcorrect.jules.feedback import has_model
from selfcorrect.llm import check_models


@dataclass(frozen=True)
class Orders:
    settings: Settings
    flags: Mapping[str, object]
    """For checks, the sandbox and the model. They outrank the settings of each base."""
    access: Access
    jules_url: str
    jules_key: str = field(repr=False)
    alerts: Alerts
    redact: Callable[[str], str]

    @classmethod
    def read(cls, table_flags: Mapping[str, object], flags: Mapping[str, object]) -> "Orders":
        settings = own_settings(flags, table_flags)
        table = settings.jules
        jules_url, access = checked_url(table.jules_url, "--jules-url"), Access.of(table, to_write=True)
        key = credential("JULES_API_KEY", "api_key", table.api_key)
        urls = [url.get_secret_value() for url in table.alerts]
        if has_model(settings):
            check_models(settings)
        return cls(settings, flags, access, jules_url, key, Alerts(urls), access.redactor(key, *urls))
