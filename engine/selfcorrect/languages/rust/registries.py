"""The user's registries, mirrors and tokens, read from the places where cargo looks for them."""

import json
import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from selfcorrect.core.errors import UsageError
from selfcorrect.core.secrets import register_index_urls
from selfcorrect.dependencies.indexes import IndexConfig, strip_url_credentials
from selfcorrect.languages.rust.manifests import Table, table
from selfcorrect_sandboxes import IndexAccess

_SOURCE_KEYS = ("replace-with", "registry", "local-registry", "directory", "git", "branch", "tag", "rev")


@dataclass(frozen=True)
class Registries:
    """Where crates come from."""

    config: dict[str, dict[str, dict[str, str]]]
    """The `source` and `registries` tables of cargo's configuration, without secrets."""
    access: IndexAccess = field(repr=False)


def read_user_registries(indexes: IndexConfig) -> Registries:
    """Return the user's settings. A token goes only to an address that the user's own settings give for it."""
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    config, secrets = _read(home, "config"), _read(home, "credentials")
    addresses = {
        name: str(entry["index"]) for name, entry in table(config, "registries").items() if "index" in table(entry)
    }
    for variable, value in os.environ.items():
        if match := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_INDEX", variable):
            addresses[match[1].lower().replace("_", "-")] = value
    sources = {
        name: {key: strip_url_credentials(str(entry[key])) for key in _SOURCE_KEYS if key in entry}
        for name, entry in table(config, "source").items()
        if table(entry)
    }
    register_index_urls((*addresses.values(), *(entry.get("registry", "") for entry in sources.values())))
    credentials = {}
    for name, address in addresses.items():
        from_files = (table(each, "registries", name).get("token") for each in (secrets, config))
        token = os.environ.get(f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}_TOKEN") or next(
            filter(None, from_files), None
        )
        if token and address.startswith("sparse+"):
            credentials[strip_url_credentials(address.removeprefix("sparse+"))] = str(token)
    # The installer puts a relay's address in `relayed`. It leaves an address that follows a `+` as it is.
    relays = [{"address": f"sparse+{url}", "relayed": url} for url in credentials]
    proxy = table(config, "http").get("proxy")
    # A crate's download address may have another path than the index.
    by_origin = {"/".join(url.split("/")[:3]) + "/": token for url, token in credentials.items()}
    variables = {"SELFCORRECT_CARGO_INDEXES": json.dumps(relays)}
    variables |= {name: os.environ[name] for name in ("RUSTUP_DIST_SERVER",) if name in os.environ}
    registries = {name: {"index": strip_url_credentials(address)} for name, address in addresses.items()}
    access = indexes.network_access(by_origin | credentials, variables, proxy if isinstance(proxy, str) else None)
    return Registries({"source": sources, "registries": registries}, access)


def _read(home: Path, name: str) -> Table:
    for path in (home / name, home / f"{name}.toml"):
        try:
            return tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except OSError:
            continue
        except ValueError as error:
            # Going on without a mirror would send the names of private crates to crates.io.
            raise UsageError(f"{path} cannot be read ({error}). Correct it.") from None
    return {}
