"""What a run was asked to do, kept so that it can be resumed."""

import hashlib
import hmac
import json
import secrets
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock

from selfcorrect.core.host import storable_env
from selfcorrect.core.settings import PROJECT_KEYS, Ceiling
from selfcorrect.core.settings_files import user_state


@dataclass(frozen=True)
class Series:
    """The place of a run among the goals of one `operate`."""

    id: str
    number: int
    """From 0."""
    goals: tuple[Mapping[str, Any], ...]
    """All of them, so that any run of the series can go on to the next."""


@dataclass(frozen=True)
class Orders:
    command: str
    goal: str
    prompt_file: str | None
    new_work: bool
    flags: Mapping[str, Any]
    """The settings that were given as options. The other sources are read again."""
    is_own: bool = True
    """False if this user did not store it: a project may arrive with a store of somebody's making."""
    series: Series | None = None


def seal(orders: Orders) -> tuple[str, str]:
    """As JSON without secrets, and its signature."""
    flags = {key: value for key, value in orders.flags.items() if value is not None and key != "api_key"}
    if "env" in flags:
        flags["env"] = storable_env(flags["env"])
    address = urlsplit(str(flags.get("api_base", "")))
    if address.username or address.query:
        flags["api_base"] = address._replace(netloc=address.netloc.rpartition("@")[2], query="").geturl()
    text = json.dumps({**asdict(replace(orders, flags={})), "flags": flags}, default=str)
    return text, _signature(text)


def unseal(text: str, signature: str) -> Orders:
    values = json.loads(text)
    series = values.pop("series", None)
    orders = Orders(**values, series=series and Series(**series))
    if signature and hmac.compare_digest(signature, _signature(text)):
        return orders
    harmless = PROJECT_KEYS - Ceiling.model_fields.keys()
    return replace(orders, flags={key: value for key, value in orders.flags.items() if key in harmless}, is_own=False)


def _signature(text: str) -> str:
    """Empty where the user has no place for a key."""
    path = user_state() / "signing-key"
    try:
        if not path.exists() or not path.stat().st_size:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):  # the runs of a batch all come here at once
                path.touch(0o600)
                if not path.stat().st_size:
                    path.write_bytes(secrets.token_bytes(32))
        return hmac.new(path.read_bytes(), text.encode(), hashlib.sha256).hexdigest()
    except OSError:
        return ""
