"""Recognises credential files, which are withheld from the model, the sandbox and the store, and extracts their
secrets.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from selfcorrect.core import source
from selfcorrect.core.secrets import (
    find_secrets_by_pattern,
    find_secrets_in_setting,
    has_token,
    is_placeholder,
    is_secret_name,
    looks_random,
    register_secrets,
)
from selfcorrect.core.tree import Tree
from selfcorrect_sandboxes import File

_MAX_SCANNED_BYTES = 256 * 1024
"""The largest file that is searched for secrets. A larger one is assumed to be data."""

_KEY_STORES = frozenset({".p12", ".pfx", ".jks", ".keystore", ".ppk", ".kdbx", ".keytab"})
_TEST_FOLDERS = frozenset({"test", "tests", "testdata", "test_data", "fixtures", "__fixtures__", "__tests__", "spec"})
# In these folders, a name such as `credentials.json` or `secrets.yml` describes the file's topic, not its content.
_TOPIC_FOLDERS = frozenset({"locales", "locale", "i18n", "lang", "translations", "workflows", "schemas", "templates"})
_DATA_SUFFIXES = frozenset({
    "", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".config", ".cnf", ".properties", ".xml", ".txt",
    ".csv", ".pickle", ".pkl", ".key", ".token", ".secret", ".secrets", ".credentials", ".bak", ".local",
})  # fmt: skip
_CODE_OR_PROSE = re.compile(r"\.(?:pyi?|[cm]?[jt]sx?|go|rs|java|kt|rb|php|c|h|cpp|cs|md|rst|html)$")
_TEMPLATE = re.compile(r"(?:^|[._-])(?:example|sample|template|tmpl|tpl|dist|schema|j2)s?(?:$|[._-])")
_DOTENV = re.compile(r"(?:^|/)(?:\.env(?:rc)?(?:[._-][^/]*)?|[^/]+\.env(?:\.[^/]+)?|\.flaskenv|\.dev\.vars|\.envs/.+)$")
_TOOL_FILE = re.compile(
    r"""(?:^|/)(?:
        [._]netrc | \.pypirc | \.npmrc | \.git-credentials | \.pgpass | pgpass\.conf | \.pg_service\.conf
        | \.?htpasswd | \.htdigest | \.my\.cnf | \.s3cfg | \.boto | \.dockercfg | \.vault[-_](?:token|pass)[^/]*
        | \.terraformrc | \.databrickscfg | rclone\.conf | master\.key | [^/]*kubeconfig(?:\.ya?ml)?
        | [^/]+\.tfvars(?:\.json)? | [^/]+\.tfstate(?:\.[^/]+)? | id_(?:rsa|dsa|ecdsa|ed25519)
        | \.docker/config\.json | \.config/(?:gh/hosts\.yml|gcloud/.+) | \.(?:aws|ssh|kube|gnupg|azure|secrets)/.+
    )$""",
    re.X,
)
_CREDENTIAL_STEM = re.compile(
    r"(?:^|(?<!reset)(?<!forgot)(?<!change)(?<!common)[._-])"
    r"(?:credentials?|creds|secrets?|passwords?|api[_-]?keys?|access[_-]?keys|service[_-]?account[_-]?key)(?:$|\.|[_-](?:prod|production|dev|local|staging|\d))"
)
# These names are also used for harmless data, such as a lexer's tokens, so the content decides.
_TOKEN_STEM = re.compile(
    r"(?:^|[._-])(?:tokens?|o?auth2?|keys?|pat|secrets?|credentials?|service[_-]?account)(?:$|[._-])"
)
_TOKEN_FOLDERS = frozenset({"secrets", "credentials", "tokens"})
# A project may not build without these, so a secret in one is masked and the file is kept.
_MANIFEST = re.compile(
    r"(?:^|/)(?:package(?:-lock)?\.json|pnpm-[\w-]+\.yaml|(?:pyproject|selfcorrect|cargo|uv|goals)\.toml|setup\.cfg"
    r"|(?:tox|pytest)\.ini|pom\.xml|(?:docker-)?compose[^/]*|[a-z]+file|[^/]*requirements[^/]*"
    r"|(?:readme|changelog|changes|metadata|pkg-info)(?:\.txt)?)$"
)
_CREDENTIAL_FIELD = re.compile(
    r"(?:(?:client|api|app|consumer)[_-]?secret|(?:refresh|access|auth|api)[_-]?token|password|^auth|client-key-data"
    r"|(?:api|secret|access|private|account)[_-]?key)$",
    re.I,
)
# A fast first filter on lower-cased bytes, since a project may hold thousands of data files.
_SECRET_ASSIGNMENT = re.compile(
    rb"""(?:secret|token|password|key|auth|key-data)["']?[ \t]*[:=>][ \t]*["']?[^\s"']{12}"""
)
_SETTING = re.compile(
    r"""(?<![\w.-])([\w.-]{1,100}+)["']?[ \t]*+[:=](?!//)[ \t]*+
        (?=(?:"((?:[^"\\]|\\.){0,8000}+)"|'([^']{0,8000}+)'|([^\s"'{\[][^\r\n]{0,600})))""",
    re.X,
)
_NETRC_PASSWORD = re.compile(r"\bpassword[ \t]+(\S+)")
_XML_SETTING = re.compile(r"<([\w.-]{1,100})>([^<\s]+)</")
# The header alone also appears in code that handles keys, so Base64 data must follow it.
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----(?:[^\n]*\n){0,6}?[^\n]{0,9}[\w+/]{40}")
_KEY_FILE = re.compile(rb"\s*-----BEGIN [A-Z ]*PRIVATE KEY")


def is_private_file(path: str, data: bytes, *, tracked: bool) -> bool:
    """Return whether a file must be withheld: it holds a private key, or it is an untracked credential file."""
    name = PurePosixPath(path.lower())
    if name.suffix in _KEY_STORES or _KEY_FILE.match(data) or _PRIVATE_KEY.search(data):
        # A key that is committed among the tests is a fixture.
        return not (tracked and _TEST_FOLDERS.intersection(name.parts))
    return not tracked and _holds_credentials(name, data)


def is_hidden_from_models(path: str, data: bytes) -> bool:
    """Return whether a file is kept from models even if the checks may read it, such as a committed `.env`."""
    name = PurePosixPath(path.lower())
    if _is_template_or_code(name):
        return False
    return bool(_DOTENV.search(str(name))) or (_has_credential_name(name) and bool(extract_secret_values(path, data)))


def extract_secret_values(path: str, data: bytes) -> list[str]:
    """Return the secrets in a credential file, leaving out ordinary settings such as `DEBUG=true`."""
    text, name = _scannable_text(data), PurePosixPath(path.lower())
    values = find_secrets_by_pattern(text)
    # DB_PASSWORD=shop beside DB_NAME=shop is a default, and masking "shop" would damage the code.
    ordinary = set()
    for key, value in _parse_settings(text):
        secrets = find_secrets_in_setting(key, value)
        values += secrets
        if not secrets:
            ordinary.add(value)
    if name.name.endswith("netrc"):
        values += _NETRC_PASSWORD.findall(text)
    elif "pgpass" in name.name or name.name.endswith(("htpasswd", "htdigest")):
        values += (line.rpartition(":")[2] for line in text.splitlines() if not line.startswith("#"))
    elif name.suffix == ".csv":
        values += filter(looks_random, re.split(r'[,;"\s]', text))
    elif re.fullmatch(r"[^\s=:{\[]{8,}=*", text.strip()) and not _DOTENV.search(str(name)):
        values.append(text.strip())  # a token file
    return [value for value in dict.fromkeys(values) if not is_placeholder(value) and value not in ordinary]


def is_credential_file(path: str, data: bytes) -> bool:
    """Return whether a file's name or content marks it as a credential file, tracked or not."""
    return _holds_credentials(PurePosixPath(path.lower()), data)


def register_file_secrets(path: str, data: bytes, project_paths: Collection[str] = ()) -> None:
    """Register the secrets in a credential file for masking.

    Other files are ignored. A value that is also a name in one of `project_paths` is not treated as a secret.
    """
    if is_credential_file(path, data):
        names = {name for project_path in project_paths for name in re.split(r"[/.]", project_path)}
        register_secrets(value for value in extract_secret_values(path, data) if value not in names)


def register_tree_secrets(files: Mapping[str, File]) -> None:
    """Register the secrets of all credential files among `files` for masking."""
    for path, file in files.items():
        if not file.link:
            register_file_secrets(path, file.data, files)


def register_project_secrets(root: Path, tree: Tree) -> None:
    """Register the secrets in `tree`, and in the ignored or withheld credential files beside it on disk."""
    register_tree_secrets(tree)
    for folder in ("", ".aws", ".docker", ".kube", ".secrets", ".streamlit", "secrets", *tree.folders):
        with suppress(OSError), os.scandir(root / folder) as entries:
            for entry in entries:
                path = f"{folder}/{entry.name}".lstrip("/")
                if path not in tree:
                    _register_entry(path, entry, tree)


def _register_entry(path: str, entry: os.DirEntry[str], tree: Tree) -> None:
    name = PurePosixPath(path.lower())
    with suppress(OSError):
        is_candidate = _has_credential_name(name) or _TOKEN_STEM.search(name.name)
        if is_candidate and entry.is_file() and entry.stat().st_size <= _MAX_SCANNED_BYTES:
            register_file_secrets(path, Path(entry).read_bytes(), tree)


def _holds_credentials(name: PurePosixPath, data: bytes) -> bool:
    if _is_template_or_code(name) or _MANIFEST.search(str(name)):
        return False
    is_named = _has_credential_name(name)
    if is_named and not (_TEST_FOLDERS | _TOPIC_FOLDERS).intersection(name.parts[:-1]):
        return True
    if not is_named and name.suffix not in _DATA_SUFFIXES:
        return False
    if is_named:  # a fixture is harmless as long as its values are plainly made up
        return any(looks_random(value) or has_token(value) for value in extract_secret_values(str(name), data))
    if _TEST_FOLDERS.intersection(name.parts[:-1]) or len(data) > _MAX_SCANNED_BYTES or data.startswith(b"#!"):
        return False
    is_token_file = bool(_TOKEN_STEM.search(name.name)) or name.parent.name in _TOKEN_FOLDERS
    if not is_token_file and not _SECRET_ASSIGNMENT.search(data.lower()):
        return False
    text = _scannable_text(data).strip()
    if is_token_file and (has_token(text) or (re.fullmatch(r"\S{12,}", text) and _is_bare_token(text))):
        return True
    return any(_is_credential(key, value, is_token_file) for key, value in _parse_settings(text))


def _is_bare_token(word: str) -> bool:
    return bool(re.fullmatch(r"[\w+/.~-]+=*", word)) and not is_placeholder(word)


def _is_credential(key: str, value: str, is_token_file: bool) -> bool:
    if re.search(r"client[_-]?secret|refresh[_-]?token|secret[_-]?access[_-]?key", key, re.I) and is_secret_name(key):
        return len(value) >= 12 and " " not in value and not is_placeholder(value)
    if _CREDENTIAL_FIELD.search(key) or (is_token_file and is_secret_name(key)):
        return looks_random(value) or has_token(value)
    return is_secret_name(key) and has_token(value)


def _has_credential_name(name: PurePosixPath) -> bool:
    if _DOTENV.search(str(name)) or _TOOL_FILE.search(str(name)):
        return True
    return name.suffix in _DATA_SUFFIXES and bool(_CREDENTIAL_STEM.search(name.name))


def _is_template_or_code(name: PurePosixPath) -> bool:
    return bool(_TEMPLATE.search(name.name) or _CODE_OR_PROSE.search(name.name))


def _scannable_text(data: bytes) -> str:
    return "" if source.is_binary(data) else source.decode(data)[:_MAX_SCANNED_BYTES]


def _parse_settings(text: str) -> Iterator[tuple[str, str]]:
    """Yield the names and values in dotenv, INI, JSON, YAML, TOML, HCL or XML text, even if it is malformed."""
    for match in _SETTING.finditer(text):
        unquoted = match[4] and re.split(r"\s#", match[4], maxsplit=1)[0].strip()
        yield match[1], match[2] or match[3] or unquoted or ""
    yield from _XML_SETTING.findall(text)
