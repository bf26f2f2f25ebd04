"""Reads the mirrors, repositories, passwords and proxy in the user's `~/.m2/settings.xml`."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from selfcorrect.core import source
from selfcorrect.core.errors import UsageError
from selfcorrect.core.secrets import register_index_urls
from selfcorrect.dependencies.indexes import IndexConfig, basic_auth_header, is_http_url, strip_url_credentials
from selfcorrect.languages.java.pom import parse_xml, text_of
from selfcorrect_sandboxes import IndexAccess

_ENCRYPTED = re.compile(r"\{[A-Za-z0-9+/=]+\}")
_MIRROR_FIELDS = ("id", "mirrorOf", "url", "blocked")
_REPOSITORY_FIELDS = ("id", "url", "releases/enabled", "snapshots/enabled")


@dataclass(frozen=True)
class MavenSettings:
    """The user's Maven settings, split into what a build may read and what only the install's relay gets."""

    xml: str
    """A `settings.xml` with the mirrors and repositories, and no password."""
    access: IndexAccess = field(repr=False)
    notices: tuple[str, ...]


def read_user_settings(indexes: IndexConfig) -> MavenSettings:
    """Return the user's Maven settings, or the defaults if there are none.

    Raises:
        UsageError: The file cannot be read. Going on without its mirror could send private names to a public index.
    """
    settings = _parse(Path.home() / ".m2" / "settings.xml")
    public = Element("settings")
    mirrors, profile = SubElement(public, "mirrors"), SubElement(SubElement(public, "profiles"), "profile")
    SubElement(profile, "id").text = SubElement(SubElement(public, "activeProfiles"), "activeProfile").text = "user"
    sources = settings.findall("mirrors/mirror")
    mirrors.extend(_copy_fields(mirror, _MIRROR_FIELDS) for mirror in sources)
    for kind in ("repositories", "pluginRepositories"):
        repositories = {
            text_of(each, "id"): each for own in _active_profiles(settings) for each in own.iterfind(f"{kind}/*")
        }
        SubElement(profile, kind).extend(_copy_fields(each, _REPOSITORY_FIELDS) for each in repositories.values())
        sources += repositories.values()

    urls = [(text_of(each, "id"), text_of(each, "url")) for each in sources if is_http_url(text_of(each, "url"))]
    register_index_urls(url for _, url in urls)
    credentials, notices = indexes.credentials(url for _, url in urls), []
    servers = {text_of(server, "id"): server for server in settings.iterfind("servers/server")}
    for name, url in urls:
        server = servers.get(name, Element("server"))
        if _ENCRYPTED.fullmatch(text_of(server, "password")):
            notices.append(f"The encrypted password of the Maven server {name} is not used: write it as ${{env.NAME}}.")
        elif header := _authorization(server):
            credentials[f"{strip_url_credentials(url).rstrip('/')}/"] = header
    proxy_url, variables = _proxy(settings)
    access = indexes.network_access(credentials, variables, proxy_url)
    return MavenSettings(ElementTree.tostring(public, encoding="unicode"), access, tuple(notices))


def _parse(path: Path) -> Element:
    try:
        settings = parse_xml(source.decode(path.read_bytes())) if path.is_file() else Element("settings")
    except (OSError, ElementTree.ParseError) as error:
        raise UsageError(f"{path} cannot be read ({error}). Correct it.") from None
    for element in settings.iter():
        element.text = re.sub(r"\$\{env\.(\w+)\}", lambda name: os.environ.get(name[1], name[0]), element.text or "")
    return settings


def _active_profiles(settings: Element) -> Iterator[Element]:
    active = {(name.text or "").strip() for name in settings.iterfind("activeProfiles/activeProfile")}
    for profile in settings.iterfind("profiles/profile"):
        if text_of(profile, "id") in active or text_of(profile, "activation/activeByDefault") == "true":
            yield profile


def _copy_fields(element: Element, fields: tuple[str, ...]) -> Element:
    copy = Element(element.tag)
    for path in fields:
        if value := text_of(element, path):
            child = copy
            for tag in path.split("/"):
                child = SubElement(child, tag)
            child.text = strip_url_credentials(value)
    return copy


def _authorization(server: Element) -> str | None:
    for header in server.iterfind("configuration/httpHeaders/property"):
        if text_of(header, "name").lower() == "authorization":
            return text_of(header, "value")
    user = text_of(server, "username")
    return basic_auth_header(user, text_of(server, "password")) if user else None


def _proxy(settings: Element) -> tuple[str | None, dict[str, str]]:
    """Return the address of the first active proxy, and the variable that lists the hosts to reach without it."""
    for proxy in settings.iterfind("proxies/proxy"):
        if text_of(proxy, "active") != "false" and (host := text_of(proxy, "host")):
            login = ":".join(quote(text_of(proxy, part), safe="") for part in ("username", "password"))
            direct = ",".join(name.strip().lstrip("*") for name in re.split(r"[|,]", text_of(proxy, "nonProxyHosts")))
            address = f"http://{'' if login == ':' else f'{login}@'}{host}:{text_of(proxy, 'port') or 8080}"
            return address, {"no_proxy": direct} if direct else {}
    return None, {}
