"""Package index settings: the user's index URLs, proxies, certificates and credentials.

They are read from the places where pip, uv and the Node package managers look for them.
"""

import base64
import configparser
import netrc
import os
import re
import shutil
import ssl
import sys
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from selfcorrect.core.secrets import register_index_urls
from selfcorrect.core.tree import Tree
from selfcorrect_sandboxes import File, IndexAccess

OptionPairs = tuple[tuple[str, str], ...]

_CA_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_LOGIN_VARIABLE = re.compile(r"(?:UV_INDEX|POETRY_HTTP_BASIC)_\w+_(?:USERNAME|PASSWORD)")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\r\n]+-----END CERTIFICATE-----")


@dataclass(frozen=True)
class IndexConfig:
    """The user's settings for reaching package indexes. They are read once, so all candidates get the same."""

    pip: OptionPairs = field(default=(), repr=False)
    npm: OptionPairs = field(default=(), repr=False)
    proxies: OptionPairs = field(default=(), repr=False)
    netrc_headers: OptionPairs = field(default=(), repr=False)
    """Host names from `.netrc`, each with its header."""
    certificates: str = field(default="", repr=False)
    index_logins: OptionPairs = field(default=(), repr=False)
    """The variables in which uv and Poetry find the user name and password of an index with a given name."""
    project_files: Tree = field(default_factory=Tree, repr=False, compare=False)
    """The project's files with registry settings that its tree lacks, because they are ignored or private."""
    home_files: Tree = field(default_factory=Tree, repr=False, compare=False)
    """The user's own settings files of Yarn and Bun, under the names that they have in a project."""
    yarn_variables: OptionPairs = field(default=(), repr=False)

    @classmethod
    def from_user_config(cls) -> "IndexConfig":
        """Read the settings from the user's configuration files and environment variables."""
        pip, npm = _pip_options() | _uv_options(), _npm_options()
        register_index_urls((*pip.values(), *npm.values()))
        names = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
        proxies = {name: value for name in names if (value := os.environ.get(name) or os.environ.get(name.upper()))}
        bundles = [*map(os.environ.get, _CA_BUNDLE_VARIABLES), pip.get("cert"), npm.get("cafile")]
        texts = [_read(Path(path).expanduser()) for path in {_system_ca_bundle(), *bundles} if path]
        # Keep only the certificates: a bundle may hold a private key as well.
        blocks = _CERTIFICATE.findall("".join(texts) + npm.get("ca", "").replace("\\n", "\n"))
        certificates = "".join(f"{certificate}\n" for certificate in sorted(set(blocks)))
        return cls(
            pip=tuple(pip.items()),
            npm=tuple(npm.items()),
            proxies=tuple(proxies.items()),
            netrc_headers=tuple(_netrc_headers()),
            certificates=certificates,
            index_logins=tuple(item for item in os.environ.items() if _LOGIN_VARIABLE.fullmatch(item[0])),
            home_files=_yarn_and_bun_files(),
            yarn_variables=tuple(item for item in os.environ.items() if item[0].startswith("YARN_") and item[1]),
        )

    def network_access(self, credentials: dict[str, str], variables: dict[str, str], proxy: str | None) -> IndexAccess:
        """Return what an installer needs to reach the indexes.

        Args:
            credentials: The authorization header for each origin.
            variables: Environment variables for the installer.
            proxy: The package manager's own proxy setting, which overrides the environment's.
        """
        proxies = dict(self.proxies) | (dict.fromkeys(("http_proxy", "https_proxy"), proxy) if proxy else {})
        return IndexAccess(tuple((proxies | variables).items()), tuple(credentials.items()), self.certificates)

    def with_login(self, name: str, url: str) -> str:
        """Add the credentials that the user has set for the index called `name` to its URL."""
        return _with_login(name, url, dict(self.index_logins))

    def credentials(self, urls: Iterable[str]) -> dict[str, str]:
        """Map each origin in `urls` to its authorization header, taken from the URL or else from `.netrc`."""
        from_url, from_netrc = {}, {}
        for parts in map(urlsplit, urls):
            origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/"
            if parts.username and "${" not in parts.netloc:
                from_url[origin] = basic_auth_header(unquote(parts.username), unquote(parts.password or ""))
            elif header := dict(self.netrc_headers).get(parts.hostname or ""):
                from_netrc[origin] = header
        return from_netrc | from_url


def basic_auth_header(user: str, password: str) -> str:
    """Return the value of an `Authorization` header for HTTP Basic authentication."""
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def strip_url_credentials(text: str) -> str:
    """Remove the user name and password from every HTTP URL in `text`."""
    # A password may hold an apostrophe. One that closes a string ends the URL: `url='https://a.b',mail='c@d'`.
    return re.sub(r"""(https?://)(?:[^/\s"']|'(?![,;)\]}]))*@""", r"\1", text)


def is_http_url(url: str) -> bool:
    """Return whether `url` is a well-formed HTTP or HTTPS URL."""
    try:
        return urlsplit(url).scheme in ("http", "https")
    except ValueError:
        return False


def parse_npmrc(text: str) -> dict[str, str]:
    """Return the options in the text of an `.npmrc` file."""
    lines = (line.partition("=") for line in text.splitlines() if not line.lstrip().startswith(("#", ";")))
    return {name.strip(): value.strip().strip("\"'") for name, _, value in lines if value}


def _pip_options() -> dict[str, str]:
    home, config_file = Path.home(), os.environ.get("PIP_CONFIG_FILE")
    files = [Path(folder, "pip/pip.conf") for folder in os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    files += [Path("/etc/pip.conf"), home / ".pip/pip.conf", home / "Library/Application Support/pip/pip.conf"]
    files += [_config_home() / "pip/pip.conf", _config_home() / "pip/pip.ini", Path(sys.prefix, "pip.conf")]
    if config_file == os.devnull:  # pip's way to turn all configuration files off
        files = []
    elif config_file:
        files.append(Path(config_file))
    parser = configparser.RawConfigParser(strict=False)
    for path in files:
        with suppress(configparser.Error):
            parser.read_string(_read(path))
    options = [item for section in ("global", "install") if section in parser for item in parser.items(section)]
    options += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_") and value]
    return {name.lower().replace("_", "-"): value for name, value in options}


def _uv_options() -> dict[str, str]:
    """Return uv's index settings, under pip's option names with the prefix `uv-`."""
    main, extra, links = [], [], []
    strategy = os.environ.get("UV_INDEX_STRATEGY", "")
    with suppress(tomllib.TOMLDecodeError, KeyError, TypeError, AttributeError):
        config = tomllib.loads(_read(_config_home() / "uv/uv.toml"))
        main, extra = [config.get("index-url", "")], [*config.get("extra-index-url", ())]
        strategy = strategy or config.get("index-strategy", "")
        for index in (index for index in config.get("index", ()) if not index.get("explicit")):
            (main if index.get("default") else extra).append(_with_login(index.get("name", ""), index["url"]))
    for variable, urls in {"INDEX_URL": main, "DEFAULT_INDEX": main, "EXTRA_INDEX_URL": extra, "INDEX": extra}.items():
        for entry in os.environ.get(f"UV_{variable}", "").split():
            named = re.fullmatch(r"([\w-]+)=(.*)", entry)
            urls.append(_with_login(named[1], named[2]) if named else entry)
    links += os.environ.get("UV_FIND_LINKS", "").split(",")
    options = {"index-url": main[-1] if main else "", "extra-index-url": " ".join(extra), "find-links": " ".join(links)}
    options |= {"trusted-host": os.environ.get("UV_INSECURE_HOST", ""), "index-strategy": strategy}
    return {f"uv-{name}": value for name, value in options.items() if value}


def _with_login(name: str, url: str, variables: Mapping[str, str] = os.environ) -> str:
    """Add the credentials from uv's or Poetry's environment variables to the URL of the index called `name`."""
    for tool in ("UV_INDEX", "POETRY_HTTP_BASIC"):
        prefix = f"{tool}_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
        login = ":".join(quote(variables.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
        if login != ":":
            return url.replace("://", f"://{login}@", 1)
    return url


def _system_ca_bundle() -> str:
    """Return the file of certificate authorities that this Python trusts. Some have none, as on Windows."""
    if path := ssl.get_default_verify_paths().cafile:
        return path
    import certifi

    return certifi.where()


def _npm_options() -> dict[str, str]:
    from_environment = {
        name[11:]: value for name, value in os.environ.items() if name.lower().startswith("npm_config_")
    }
    from_environment = {
        name if name[:2] == "//" else re.sub(r"(?!^)_", "-", name.lower()): value
        for name, value in from_environment.items()
    }
    node = shutil.which("node")
    prefix = Path(node).resolve().parent.parent if node else Path("/usr/local")
    files = (
        from_environment.get("globalconfig", prefix / "etc/npmrc"),
        *(folder / "pnpm" / name for folder in _pnpm_config_folders() for name in ("rc", "auth.ini")),
        from_environment.get("userconfig", Path.home() / ".npmrc"),
    )
    text = "\n".join(_read(Path(path)) for path in files)
    return parse_npmrc(re.sub(r"\$\{(\w+)\??\}", lambda match: os.environ.get(match[1], ""), text)) | from_environment


def _pnpm_config_folders() -> tuple[Path, ...]:
    return Path.home() / "Library/Preferences", _config_home()


def _yarn_and_bun_files() -> Tree:
    home = Path.home()
    texts = {name: _read(home / name) for name in (".yarnrc", ".yarnrc.yml")}
    texts["bunfig.toml"] = _read(_config_home() / ".bunfig.toml") or _read(home / ".bunfig.toml")
    return Tree({name: File(text.encode()) for name, text in texts.items() if text})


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
