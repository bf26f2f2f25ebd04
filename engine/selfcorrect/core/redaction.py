"""Keeping credentials out of what is stored and reported."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from selfcorrect.core.config import NO_PROJECT, load_settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import plain

MASK = "[redacted]"
_SHORTEST = 8  # anything shorter would match ordinary text
_SECRET_NAME = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL)S?(?:_|$)|(?:^|_)(?:PASS|PWD|PAT|AUTH)$")
_HARMLESS_NAME = re.compile(r"^PWD$|_(?:FILE|PATH|DIR|BUDGET|TOKENS)$|^GIT_CONFIG_")
# A token starts a word, or follows an escape that a `repr` has spelled out: \n, or a colour's [31m.
_TOKEN = re.compile(
    r"""(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=[\d\[]m))(?:
        sk-(?=[\w-]{0,60}[0-9A-Z])[\w-]{20,} | [sr]k_(?:live|test)_\w{16,}
        | gh[pousr]_\w{30,} | github_pat_\w{30,} | glpat-[\w-]{20,} | (?:hf|npm|gsk)_[A-Za-z0-9]{30,} | pypi-[\w-]{50,}
        | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{35} | ya29\.[\w-]{20,} | xox[abeprs]-[\w-]{10,}
        | eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]{8,}
    ) | (?<=Bearer\ )(?=[\w.~+/-]{0,60}\d)[\w.~+/-]{20,}=*""",
    re.X | re.A,
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@'\"]{0,200}:)[^\s/'\"]{1,200}(?=@)")
_KEY_BLOCK = re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----)(.*?)(-----END |\Z)", re.S)
_BASE64_LINE = re.compile(r"[A-Za-z0-9/][A-Za-z0-9+/]{39,}=*")
_BASE64_REST = re.compile(r"(?<![\w\[])[A-Za-z0-9/][A-Za-z0-9+/]{3,}=*")
_SEAL = re.compile(r"\[sealed:([0-9a-f]{32})\]")
# Our own words, which must read back even if somebody's password is one of them.
_FIXED_FIELDS = frozenset({"kind", "status", "failure", "evidence", "origin", "outcome", "move", "commit", "run"})


class Redactor:
    """Masks known values and whatever has the shape of a credential. The number of lines stays the same."""

    def __init__(self, secrets: Iterable[str]) -> None:
        lines = {line.strip() for secret in secrets for line in secret.splitlines() if not line.startswith("-----")}
        self._known = sorted((line for line in lines if len(line) >= _SHORTEST), key=len, reverse=True)

    @classmethod
    def for_user(cls, api_key: object = None) -> "Redactor":
        """Knows the user's secret-looking variables, their configured key, and `api_key`."""
        names = (name for name in os.environ if _SECRET_NAME.search(name.upper()))
        secrets = [os.environ[name] for name in names if not _HARMLESS_NAME.search(name.upper())]
        for flags in ({}, {"api_key": api_key}):
            with suppress(UsageError):  # history can be read while the settings are broken
                if key := load_settings(NO_PROJECT, flags).api_key:
                    secrets.append(key.get_secret_value())
        return cls(secrets)

    def text(self, text: str) -> str:
        """Colour codes are dropped only where they could hide a secret."""
        shown = plain(text)
        masked = self._masked(shown)
        return masked if masked != shown or shown == text else self._masked(text)

    def data(self, value: Any) -> Any:
        """Every string in a value that is bound for JSON."""
        if isinstance(value, Mapping):
            return {
                key: item if key in _FIXED_FIELDS and isinstance(item, str) else self.data(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def seal(self, text: str, salt: str) -> str:
        """For text that must come back exactly: known values become marks that only their owner can read."""
        for secret in self._known:
            if secret in text:
                text = text.replace(secret, f"[sealed:{_mark(secret, salt)}]")
        return text

    def unseal(self, text: str, salt: str) -> str | None:
        """None if a sealed value is no longer known."""
        if not (marks := set(_SEAL.findall(text))):
            return text
        secrets = {_mark(secret, salt): secret for secret in self._known}
        return _SEAL.sub(lambda found: secrets[found[1]], text) if marks <= secrets.keys() else None

    def _masked(self, text: str) -> str:
        text = _KEY_BLOCK.sub(_without_key, text)
        for secret in self._known:
            text = text.replace(secret, MASK)
        return _URL_PASSWORD.sub(rf"\1{MASK}", _TOKEN.sub(MASK, text))


def settled_length(text: str) -> int:
    """How much of a text that is still growing can be redacted now: whole lines, and no part of a private key."""
    end = text.rfind("\n") + 1
    for block in reversed(list(_KEY_BLOCK.finditer(text))):
        if block.start() < end and (not block[3] or block.end() > end):
            end = text.rfind("\n", 0, block.start()) + 1
    return end


def _without_key(block: re.Match[str]) -> str:
    """The heading alone also stands in code that handles keys."""
    body, lines = _BASE64_LINE.subn(MASK, block[2])
    return block[1] + (_BASE64_REST.sub(MASK, body) if lines and block[3] else body) + block[3]


def _mark(secret: str, salt: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(secret), salt.encode(), 100_000, 16).hex()
