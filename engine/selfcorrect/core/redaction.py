"""Masking secrets in what is shown, reported and stored."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from typing import Any, TypeVar

from selfcorrect.core.secrets import encoded_forms, find_private_keys, find_secrets, known_secrets
from selfcorrect.core.text import make_printable, strip_colours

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
        self._own = encoded_forms(secrets)

    @property
    def secrets(self) -> frozenset[str]:
        return self._own | known_secrets()

    def redact_text(self, text: str) -> str:
        return mask_secrets(text, self.secrets)

    def redact_data(self, value: Value) -> Value:
        """Mask every string in a dataclass, or in a value that is bound for JSON."""
        known = self.secrets
        return map_strings(value, lambda text: mask_secrets(text, known), _FIXED_FIELDS)

    def seal(self, text: str, salt: str) -> str:
        """Replace each secret by a salted hash, for text that must come back exactly."""
        return _replace_secrets(text, self.secrets, lambda secret: f"[sealed:{_salted_hash(secret, salt)}]")

    def unseal(self, text: str, salt: str, sources: Callable[[], Iterable[str]] = tuple) -> str | None:
        """Undo `seal`. None if a sealed value is neither known nor found in one of the texts of `sources`."""
        if not (marks := set(_SEAL.findall(text))):
            return text
        known = self.secrets

        def candidates() -> Iterable[str]:
            yield from known
            yield from (source[start:end] for source in sources() for start, end in find_secrets(source, known))

        secrets = {}
        for secret in candidates():
            secrets[_salted_hash(secret, salt)] = secret
            if marks <= secrets.keys():
                return _SEAL.sub(lambda found: secrets[found[1]], text)
        return None


def redact(text: str) -> str:
    """Mask every secret that this process knows or can recognise."""
    return mask_secrets(text, known_secrets())


def sanitize(text: str) -> str:
    """Text as a person may see it: no secrets, no colour codes, and escapes for invisible characters."""
    return make_printable(redact(text))


def mask_secrets(text: str, known: Iterable[str], mask: Callable[[str], str] = lambda _: MASK) -> str:
    """Replace each secret by its `mask`. Colour codes are dropped only where they could hide one."""
    bare = strip_colours(text)
    result = _replace_secrets(bare, known, mask)
    return result if result != bare or bare == text else _replace_secrets(text, known, mask)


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


def redactable_length(text: str) -> int:
    """How much of a text that is still growing can be redacted now: whole lines, and no part of a private key."""
    end = text.rfind("\n") + 1
    for start, stop, is_closed in reversed(find_private_keys(text)):
        if start < end and (not is_closed or stop > end):
            end = text.rfind("\n", 0, start) + 1
    return end


def _replace_secrets(text: str, known: Iterable[str], mask: Callable[[str], str]) -> str:
    parts, position = list[str](), 0
    for start, end in find_secrets(text, known):
        parts += text[position:start], mask(text[start:end])
        position = end
    return "".join(parts) + text[position:]


@lru_cache(maxsize=1024)
def _salted_hash(secret: str, salt: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(secret), salt.encode(), 100_000, 16).hex()
