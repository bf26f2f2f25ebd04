"""The user's own indexes, proxies, authorities and passwords, as their own tools would find them."""

import base64
import configparser
import netrc
import os
import re
import shutil
import ssl
import sys
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from selfcorrect_sandboxes import IndexAccess

OptionPairs = tuple[tuple[str, str], ...]

_CA_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\r\n]+-----END CERTIFICATE-----")


@dataclass(frozen=True)
class IndexConfig:
    """Read once, so that every candidate is judged with the same."""

    pip: OptionPairs = field(default=(), repr=False)
    npm: OptionPairs = field(default=(), repr=False)
    proxies: OptionPairs = field(default=(), repr=False)
    netrc_headers: OptionPairs = field(default=(), repr=False)
    """Host names from `.netrc`, each with its header."""
    certificates: str = field(default="", repr=False)

    @classmethod
    def from_user_config(cls) -> "IndexConfig":
        pip, npm = _pip_options() | _uv_options(), _npm_options()
        names = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
        proxies = {name: value for name in names if (value := os.environ.get(name) or os.environ.get(name.upper()))}
        bundles = [*map(os.environ.get, _CA_BUNDLE_VARIABLES), pip.get("cert"), npm.get("cafile")]
        texts = [_read(Path(path).expanduser()) for path in {ssl.get_default_verify_paths().cafile, *bundles} if path]
        # Only the certificates: a bundle may hold a private key as well.
        found = _CERTIFICATE.findall("".join(texts) + npm.get("ca", "").replace("\\n", "\n"))
        certificates = "".join(f"{certificate}\n" for certificate in sorted(set(found)))
        return cls(
            tuple(pip.items()), tuple(npm.items()), tuple(proxies.items()), tuple(_netrc_headers()), certificates
        )

    def network_access(self, credentials: dict[str, str], variables: dict[str, str], proxy: str | None) -> IndexAccess:
        """`proxy` is the tool's own setting, which wins."""
        proxies = dict(self.proxies) | (dict.fromkeys(("http_proxy", "https_proxy"), proxy) if proxy else {})
        return IndexAccess(tuple((proxies | variables).items()), tuple(credentials.items()), self.certificates)

    def credentials(self, urls: Iterable[str]) -> dict[str, str]:
        """For each server among `urls` that has a password, in its address or in `.netrc`."""
        written, remembered = {}, {}
        for parts in map(urlsplit, urls):
            origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/"
            if parts.username and "${" not in parts.netloc:
                written[origin] = basic_auth_header(unquote(parts.username), unquote(parts.password or ""))
            elif header := dict(self.netrc_headers).get(parts.hostname or ""):
                remembered[origin] = header
        return remembered | written


def basic_auth_header(user: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def strip_url_credentials(text: str) -> str:
    return re.sub(r"(https?://)[^/\s\"]*@", r"\1", text)


def is_http_url(url: str) -> bool:
    try:
        return urlsplit(url).scheme in ("http", "https")
    except ValueError:
        return False


def parse_npmrc(text: str) -> dict[str, str]:
    lines = (line.partition("=") for line in text.splitlines() if not line.lstrip().startswith(("#", ";")))
    return {name.strip(): value.strip().strip("\"'") for name, _, value in lines if value}


def _pip_options() -> dict[str, str]:
    home, chosen = Path.home(), os.environ.get("PIP_CONFIG_FILE")
    files = [Path(folder, "pip/pip.conf") for folder in os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    files += [Path("/etc/pip.conf"), home / ".pip/pip.conf", home / "Library/Application Support/pip/pip.conf"]
    files += [_config_home() / "pip/pip.conf", _config_home() / "pip/pip.ini", Path(sys.prefix, "pip.conf")]
    parser = configparser.RawConfigParser(strict=False)
    for path in [] if chosen == os.devnull else [*files, *([Path(chosen)] if chosen else [])]:
        with suppress(configparser.Error):
            parser.read_string(_read(path))
    options = [item for section in ("global", "install") if section in parser for item in parser.items(section)]
    options += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_") and value]
    return {name.lower().replace("_", "-"): value for name, value in options}


def _uv_options() -> dict[str, str]:
    """Under pip's names."""
    main, more, links = [], [], []
    with suppress(tomllib.TOMLDecodeError, KeyError, TypeError, AttributeError):
        config = tomllib.loads(_read(_config_home() / "uv/uv.toml"))
        main, more = [config.get("index-url", "")], [*config.get("extra-index-url", ())]
        for index in config.get("index", ()):
            (main if index.get("default") else more).append(_uv_login(index.get("name", ""), index["url"]))
    for variable, urls in {"INDEX_URL": main, "DEFAULT_INDEX": main, "EXTRA_INDEX_URL": more, "INDEX": more}.items():
        for entry in os.environ.get(f"UV_{variable}", "").split():
            named = re.fullmatch(r"([\w-]+)=(.*)", entry)
            urls.append(_uv_login(named[1], named[2]) if named else entry)
    links += os.environ.get("UV_FIND_LINKS", "").split(",")
    options = {"index-url": main[-1] if main else "", "extra-index-url": " ".join(more), "find-links": " ".join(links)}
    options["trusted-host"] = os.environ.get("UV_INSECURE_HOST", "")
    return {f"uv-{name}": value for name, value in options.items() if value}


def _uv_login(name: str, url: str) -> str:
    prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
    login = (quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    return url.replace("://", f"://{joined}@", 1) if (joined := ":".join(login)) != ":" else url


def _npm_options() -> dict[str, str]:
    given = {name[11:]: value for name, value in os.environ.items() if name.lower().startswith("npm_config_")}
    given = {name if name[:2] == "//" else re.sub(r"(?!^)_", "-", name.lower()): value for name, value in given.items()}
    prefix = Path(node).resolve().parent.parent if (node := shutil.which("node")) else Path("/usr/local")
    files = given.get("globalconfig", prefix / "etc/npmrc"), given.get("userconfig", Path.home() / ".npmrc")
    text = "\n".join(_read(Path(path)) for path in files)
    return parse_npmrc(re.sub(r"\$\{(\w+)\??\}", lambda match: os.environ.get(match[1], ""), text)) | given


def _netrc_headers() -> Iterator[tuple[str, str]]:
    with suppress(OSError, netrc.NetrcParseError, UnicodeError):
        for host, (user, _, password) in netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts.items():
            yield host, basic_auth_header(user, password or "")


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.environ.get("APPDATA") or Path.home() / ".config")


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
