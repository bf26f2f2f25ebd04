"""The registries, credentials and install settings of a workspace, from the user's files and the trusted tree's."""

import base64
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from selfcorrect.core.errors import UsageError
from selfcorrect.core.redaction import map_strings
from selfcorrect.core.secrets import register_index_urls
from selfcorrect.dependencies.environment import DependencyError, manifest_errors
from selfcorrect.dependencies.indexes import (
    IndexConfig,
    basic_auth_header,
    is_http_url,
    parse_npmrc,
    strip_url_credentials,
)
from selfcorrect.languages.javascript.dependencies.manifests import YARN_SETTINGS, NpmManifests, folder_and_parents

DEFAULT_REGISTRY = "https://registry.npmjs.org/"
YARN_REGISTRY = "https://registry.yarnpkg.com/"  # another name for the default registry

_UNSET_REGISTRY = "https://registry-is-not-set.invalid/"
_REGISTRY_SETTING = re.compile(r"(?:@[\w.-]+:)?registry")
_YARN_VARIABLES = {
    "YARN_REGISTRY": "npmRegistryServer",
    "YARN_NPM_REGISTRY_SERVER": "npmRegistryServer",
    "YARN_NPM_AUTH_TOKEN": "npmAuthToken",
    "YARN_NPM_AUTH_IDENT": "npmAuthIdent",
}
_USER_SETTINGS = ("legacy-peer-deps", "install-strategy")
# Those that decide which packages are installed, and where. Paths, programs and passwords are left out.
_PROJECT_SETTING = re.compile(
    r"(?:[\w-]*(?:hoist|peer|dedupe|workspace-packages|release-age|built-dependencies)[\w-]*|install-strategy|force"
    r"|before|node-linker|resolution-mode|exclude-links-from-lockfile|allow-(?:git|remote|scripts))(?:\[\])?"
)


@dataclass(frozen=True)
class Registries:
    """Where a workspace's packages come from, and how they are to be installed."""

    urls: dict[str, str]
    """The registries that are set, under npm's names: `registry` and `@scope:registry`."""
    credentials: dict[str, str] = field(repr=False)
    """`Authorization` headers by URL prefix."""
    settings: tuple[str, ...]
    """Other lines for `.npmrc`."""
    ignores_scripts: bool

    @classmethod
    def read(cls, trusted: NpmManifests, indexes: IndexConfig, tool: str) -> "Registries":
        """Combine the user's settings with the workspace's own, which take precedence.

        Args:
            tool: The command of the workspace's package manager.
        """
        trusted = replace(trusted, tree=trusted.tree.with_files(indexes.project_files))
        npmrc = trusted.text(".npmrc")
        with manifest_errors(trusted.path(".npmrc")):
            project: dict[str, str] = {}
            for folder in reversed(folder_and_parents(trusted.root) if tool == "yarn" else [trusted.root]):
                level = replace(trusted, root=folder)  # Yarn also reads its files in the folders above
                project |= parse_npmrc(npmrc if folder == trusted.root else "") | dict(_yarn_classic_options(level))
                project |= _yarn_options(level.settings(YARN_SETTINGS))
            project |= _bun_options(tomllib.loads(trusted.text("bunfig.toml")))
            user = _user_options(indexes, project, tool)
            # A project's file may not read the user's variables, which it could send to a registry of its choice.
            options = user | {name: value for name, value in project.items() if "$" not in value}
            # A registry whose address cannot be used must not fall back to the public one.
            urls = {
                name: options[name] if is_http_url(options.get(name, "")) else _UNSET_REGISTRY
                for name in filter(_REGISTRY_SETTING.fullmatch, user | project)
                if user.get(name) or project.get(name)
            }
            in_use = list(({"registry": DEFAULT_REGISTRY} | urls).values())
            credentials = indexes.credentials(url for url in in_use if "@" in url) | _credentials(options, in_use)
        if any(prefix.startswith(DEFAULT_REGISTRY) for prefix in credentials):
            urls.setdefault("registry", DEFAULT_REGISTRY)  # only a named registry is sent through the relay
        register_index_urls(urls.values())
        lines = (line.strip() for line in npmrc.splitlines() if "${" not in line)
        settings = [f"{name}={user[name]}" for name in _USER_SETTINGS if name in user]
        settings += [line for line in lines if _PROJECT_SETTING.fullmatch(line.partition("=")[0].strip())]
        ignores_scripts = "true" in (user.get("ignore-scripts"), project.get("ignore-scripts"))
        urls = {name: strip_url_credentials(url) for name, url in sorted(urls.items())}
        return cls(urls, credentials, tuple(settings), ignores_scripts)

    def url_for(self, package: str) -> str:
        """Return the registry of a package, without a final slash."""
        scoped = self.urls.get(f"{package.partition('/')[0]}:registry")
        return (scoped or self.urls.get("registry", DEFAULT_REGISTRY)).rstrip("/")

    def npmrc(self) -> str:
        """Return the text of the install's `.npmrc`."""
        return "".join(f"{line}\n" for line in (*map("=".join, self.urls.items()), *self.settings))

    def yarn_settings(self) -> dict[str, Any]:
        """Return the same registries as settings of Yarn Berry, which does not read `.npmrc`."""

        def server(url: str) -> dict[str, Any]:
            is_relayed = any(prefix.split("/")[:3] == url.split("/")[:3] for prefix in self.credentials)
            login = {"npmAuthToken": "${RELAY_TOKEN:-}", "npmAlwaysAuth": True} if is_relayed else {}
            return {"npmRegistryServer": url.rstrip("/"), **login}

        def host(url: str) -> str:
            return url.split("/")[2].partition(":")[0]

        scopes = {name[1:].partition(":")[0]: server(url) for name, url in self.urls.items() if name != "registry"}
        plain_hosts = {host(url) for url in self.urls.values() if url.startswith("http://")}
        return server(self.url_for("")) | {
            "npmScopes": scopes,
            "unsafeHttpWhitelist": sorted({"127.0.0.1", *plain_hosts}),
        }


def _user_options(indexes: IndexConfig, project: dict[str, str], tool: str) -> dict[str, str]:
    """Return the user's settings for all package managers as npm options. Those for `tool` take precedence.

    Raises:
        UsageError: A file cannot be read. Going on without it could send private names to the public registry.
    """
    home, npm, name = NpmManifests(indexes.home_files), dict(indexes.npm), "~/.bunfig.toml"
    try:
        bun = dict(_bun_options(map_strings(tomllib.loads(home.text("bunfig.toml")), _expand_bun_variables)))
        name = f"~/{YARN_SETTINGS}"
        settings = map_strings(home.settings(YARN_SETTINGS), _expand_yarn_variables)
        settings |= {_YARN_VARIABLES[key]: value for key, value in indexes.yarn_variables if key in _YARN_VARIABLES}
        yarn = {key: url for key, url in _yarn_classic_options(home) if f"{url.rstrip('/')}/" != YARN_REGISTRY}
        others = bun | yarn | npm | dict(_yarn_options(settings)) | project

        def is_public(setting: str) -> bool:
            url = others.get(setting) or others.get("registry", DEFAULT_REGISTRY)
            return f"{url.rstrip('/')}/" in (DEFAULT_REGISTRY, YARN_REGISTRY)

        yarn |= _yarn_options(settings, is_public)
    except (DependencyError, ValueError, TypeError, AttributeError):
        raise UsageError(f"{name} cannot be read. Correct it.") from None  # the parser's message may quote a token
    return bun | yarn | npm | {"yarn": yarn, "bun": bun}.get(tool, {})


def _expand_yarn_variables(text: str) -> str:
    """Expand `${NAME}`, `${NAME-default}` and `${NAME:-default}`. One that has no value stays."""

    def value(match: re.Match[str]) -> str:
        found = os.environ.get(match[1])
        if found or (found is not None and not match[2]):
            return found
        return match[0] if match[3] is None else match[3]

    return re.sub(r"\$\{(\w+)(?:(:)?-([^}]*))?\}", value, text)


def _expand_bun_variables(text: str) -> str:
    return re.sub(r"^\$(\w+)$", lambda match: os.environ.get(match[1], match[0]), text)


def _yarn_classic_options(manifests: NpmManifests) -> list[tuple[str, str]]:
    """Return the registries in `.yarnrc` as npm options."""
    return re.findall(r'^"?((?:@[\w.-]+:)?registry|ignore-scripts)"? +"?([^\s"]+)', manifests.text(".yarnrc"), re.M)


def _yarn_options(
    settings: dict[str, Any], is_public: Callable[[str], bool] = lambda setting: False
) -> Iterator[tuple[str, str]]:
    """Yield the registries and logins in the content of a `.yarnrc.yml` as npm options.

    Args:
        is_public: Whether a setting such as `@scope:registry` leads to the public registry. A login that names no
            registry goes only there, and never to one that another file has chosen.
    """
    scopes = {f"@{scope}:registry": table or {} for scope, table in (settings.get("npmScopes") or {}).items()}
    logins = {
        _npm_prefix(url): _yarn_login(table or {}) for url, table in (settings.get("npmRegistries") or {}).items()
    }
    for name, table in {"registry": settings, **scopes}.items():
        url = re.sub(r"\$\{\w+:?-([^}]+)\}", r"\1", table.get("npmRegistryServer") or "")  # a variable's default
        if url and url.rstrip("/") != YARN_REGISTRY.rstrip("/"):
            yield name, url
        if not url and not is_public(name):
            continue
        prefix, own = _npm_prefix(url or DEFAULT_REGISTRY), _yarn_login(table) if table is not settings else None
        if own and logins.get(prefix) not in (None, own):  # the scopes of one registry may have different tokens
            prefix += name.partition(":")[0]
        logins[prefix] = own or logins.get(prefix) or _yarn_login(settings)
    yield from ((f"{prefix}:{login[0]}", login[1]) for prefix, login in logins.items() if login)


def _yarn_login(table: dict[str, Any]) -> tuple[str, str] | None:
    """Return the name and value of the npm option for the token or the password in a table of Yarn's settings."""
    token, ident = (str(table.get(key) or "") for key in ("npmAuthToken", "npmAuthIdent"))
    if token and "${" not in token:
        return "_authToken", token
    if ident and "${" not in ident:
        return "_auth", base64.b64encode(ident.encode()).decode() if ":" in ident else ident
    return None


def _npm_prefix(url: str) -> str:
    """Return a registry's address as the names of npm's options have it: `//host/path/`."""
    prefix = f"//{strip_url_credentials(url).partition('//')[2].rstrip('/')}/"
    return DEFAULT_REGISTRY.removeprefix("https:") if f"https:{prefix}" == YARN_REGISTRY else prefix


def _bun_options(settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the registries and logins in the content of a `bunfig.toml` as npm options."""
    install = settings.get("install", {})
    scopes = {f"@{scope.lstrip('@')}:registry": entry for scope, entry in install.get("scopes", {}).items()}
    for name, entry in {"registry": install.get("registry", {}), **scopes}.items():
        table = {"url": entry} if isinstance(entry, str) else entry
        if url := table.get("url"):
            yield name, url
            if token := table.get("token"):
                yield f"{_npm_prefix(url)}:_authToken", token
            elif "password" in table and "$" not in (login := f"{table.get('username', '')}:{table['password']}"):
                yield f"{_npm_prefix(url)}:_auth", base64.b64encode(login.encode()).decode()


def _credentials(options: dict[str, str], registries: list[str]) -> dict[str, str]:
    """Map URL prefixes to `Authorization` headers, from npm options such as `//host/path/:_authToken`."""
    headers = {}
    for registry in map(strip_url_credentials, registries):
        scheme, _, host, *_ = registry.split("/")
        for prefix in {name.rpartition(":")[0] for name in options if re.match(rf"//{re.escape(host)}(/|:[_u])", name)}:
            token, login, user, password = (
                options.get(f"{prefix}:{key}") for key in ("_authToken", "_auth", "username", "_password")
            )
            if token or login:
                headers[scheme + prefix] = f"Bearer {token}" if token else f"Basic {login}"
            elif user and password:
                headers[scheme + prefix] = basic_auth_header(user, base64.b64decode(password).decode())
    return headers
