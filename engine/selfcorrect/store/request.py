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

from selfcorrect.config.load import user_state_dir, validate_settings
from selfcorrect.config.schema import PROJECT_KEYS, Ceiling
from selfcorrect.core.host_inputs import parse_env_entries
from selfcorrect.core.secrets import find_secrets_in_setting


@dataclass(frozen=True)
class GoalSeries:
    """The place of a run among the goals of one `operate`."""

    id: str
    number: int
    """From 0."""
    goals: tuple[Mapping[str, Any], ...]
    """All of them, so that any run of the series can go on to the next."""


@dataclass(frozen=True)
class RunRequest:
    command: str
    goal: str
    prompt_file: str | None
    new_work: bool
    flags: Mapping[str, Any]
    """The settings that were given as options. The other sources are read again."""
    is_own: bool = True
    """False if this user did not store it: a project may arrive with a store of somebody's making."""
    series: GoalSeries | None = None


def dump_signed_request(orders: RunRequest) -> tuple[str, str]:
    """As JSON without secrets, and its signature."""
    flags = {key: value for key, value in orders.flags.items() if value is not None and key != "api_key"}
    if "env" in flags:
        flags["env"] = strip_env_secrets(flags["env"])
    address = urlsplit(str(flags.get("api_base", "")))
    if address.username or address.query:
        flags["api_base"] = address._replace(netloc=address.netloc.rpartition("@")[2], query="").geturl()
    text = json.dumps({**asdict(replace(orders, flags={})), "flags": flags}, default=str)
    return text, _signature(text)


def load_signed_request(text: str, signature: str) -> RunRequest:
    values = json.loads(text)
    series = values.pop("series", None)
    orders = RunRequest(**values, series=series and GoalSeries(**series))
    if signature and hmac.compare_digest(signature, _signature(text)):
        return orders
    harmless = PROJECT_KEYS - Ceiling.model_fields.keys()
    return replace(orders, flags={key: value for key, value in orders.flags.items() if key in harmless}, is_own=False)


def _signature(text: str) -> str:
    """Empty where the user has no place for a key."""
    path = user_state_dir() / "signing-key"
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


def strip_env_secrets(given: object) -> list[str]:
    """Return the option `env` with each secret value left out, so that a resumed run takes it from the host."""
    variables = parse_env_entries(validate_settings({"env": given}, "the options")["env"])
    return [
        name if value is None or find_secrets_in_setting(name, value) else f"{name}={value}"
        for name, value in variables.items()
    ]
