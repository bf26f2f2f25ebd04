"""Masking secrets in what is shown, reported and stored."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from typing import Any, TypeVar

from selfcorrect.core.config import NO_PROJECT, load_settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.secrets import find_secrets, known_secrets, private_keys, spellings
from selfcorrect.core.text import visible, without_colours

Value = TypeVar("Value")

MASK = "[redacted]"
_SEAL = re.compile(r"\[sealed:([0-9a-f]{32})\]")
# Our own words, which must read back even if somebody's password is one of them.
_FIXED_FIELDS = frozenset({
    "kind", "status", "failure", "evidence", "origin", "outcome", "move", "commit", "run", "patch", "base", "head",
    "merged_tree",
})  # fmt: skip


class Redactor:
    """Masks `secrets`, the known secrets of the process and whatever has the shape of a credential.

    The number of lines stays the same. Values that are registered later are masked too.
    """

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._own = spellings(secrets)

    @classmethod
    def for_user(cls, api_key: object = None) -> "Redactor":
        """Also knows the key in the user's settings, and `api_key`."""
        secrets = []
        for flags in ({}, {"api_key": api_key}):
            with suppress(UsageError):  # history can be read while the settings are broken
                if key := load_settings(NO_PROJECT, flags).api_key:
                    secrets.append(key.get_secret_value())
        return cls(secrets)

    @property
    def known(self) -> frozenset[str]:
        return self._own | known_secrets()

    def text(self, text: str) -> str:
        return masked(text, self.known)

    def data(self, value: Value) -> Value:
        """Mask every string in a dataclass, or in a value that is bound for JSON."""
        known = self.known
        return map_strings(value, lambda text: masked(text, known), _FIXED_FIELDS)

    def seal(self, text: str, salt: str) -> str:
        """Replace each secret by a salted hash, for text that must come back exactly."""
        return _replaced(text, self.known, lambda secret: f"[sealed:{_mark(secret, salt)}]")

    def unseal(self, text: str, salt: str, sources: Callable[[], Iterable[str]] = tuple) -> str | None:
        """Undo `seal`. None if a sealed value is neither known nor found in one of the texts of `sources`."""
        if not (marks := set(_SEAL.findall(text))):
            return text
        known = self.known

        def candidates() -> Iterable[str]:
            yield from known
            yield from (source[start:end] for source in sources() for start, end in find_secrets(source, known))

        secrets = {}
        for secret in candidates():
            secrets[_mark(secret, salt)] = secret
            if marks <= secrets.keys():
                return _SEAL.sub(lambda found: secrets[found[1]], text)
        return None


def redact(text: str) -> str:
    """Mask every secret that this process knows or can recognise."""
    return masked(text, known_secrets())


def shown(text: str) -> str:
    """Text as a person may see it: no secrets, no colour codes, and escapes for invisible characters."""
    return visible(redact(text))


def masked(text: str, known: Iterable[str], mask: Callable[[str], str] = lambda _: MASK) -> str:
    """Replace each secret by its `mask`. Colour codes are dropped only where they could hide one."""
    bare = without_colours(text)
    result = _replaced(bare, known, mask)
    return result if result != bare or bare == text else _replaced(text, known, mask)


def map_strings(value: Value, change: Callable[[str], str], keep: Collection[object] = ()) -> Value:
    """Apply `change` to the strings in nested dataclasses, mappings, lists and tuples, but for the fields `keep`."""

    def walk(item: Any, name: object = None) -> Any:
        if isinstance(item, str):
            return item if name in keep else change(item)
        if is_dataclass(item) and not isinstance(item, type):
            return replace(item, **{each.name: walk(getattr(item, each.name), each.name) for each in fields(item)})
        if isinstance(item, Mapping):
            return {key: walk(inner, key) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return (list if isinstance(item, list) else tuple)(map(walk, item))
        return item

    changed: Value = walk(value)
    return changed


def settled_length(text: str) -> int:
    """How much of a text that is still growing can be redacted now: whole lines, and no part of a private key."""
    end = text.rfind("\n") + 1
    for start, stop, is_closed in reversed(private_keys(text)):
        if start < end and (not is_closed or stop > end):
            end = text.rfind("\n", 0, start) + 1
    return end


def _replaced(text: str, known: Iterable[str], mask: Callable[[str], str]) -> str:
    parts, position = list[str](), 0
    for start, end in find_secrets(text, known):
        parts += text[position:start], mask(text[start:end])
        position = end
    return "".join(parts) + text[position:]


@lru_cache(maxsize=1024)
def _mark(secret: str, salt: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(secret), salt.encode(), 100_000, 16).hex()
