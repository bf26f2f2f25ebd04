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
# These fields hold ids and fixed words, which must stay readable even if a password happens to equal one.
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
        """Every value to mask, in each of its encoded forms."""
        return self._own | known_secrets()

    def redact_text(self, text: str) -> str:
        """Replace each secret in a text by `MASK`."""
        return mask_secrets(text, self.secrets)

    def redact_data(self, value: Value) -> Value:
        """Mask every string in a dataclass, or in a value that is bound for JSON."""
        known = self.secrets
        return map_strings(value, lambda text: mask_secrets(text, known), _FIXED_FIELDS)

    def seal(self, text: str, salt: str) -> str:
        """Replace each secret by a salted hash, for text that must come back exactly."""
        return _replace_secrets(text, self.secrets, lambda secret: f"[sealed:{_salted_hash(secret, salt)}]")

    def unseal(self, text: str, salt: str, sources: Callable[[], Iterable[str]] = tuple) -> str | None:
        """Restore the secrets that `seal` replaced.

        Args:
            text: The sealed text.
            salt: The salt that it was sealed with.
            sources: Returns texts to search for secrets. It is called only if the known secrets are not enough.

        Returns:
            The original text, or None if one of its secrets cannot be found.
        """
        hashes = set(_SEAL.findall(text))
        if not hashes:
            return text
        known = self.secrets

        def candidates() -> Iterable[str]:
            yield from known
            for source in sources():
                for start, end in find_secrets(source, known):
                    yield source[start:end]

        secrets = {}
        for secret in candidates():
            secrets[_salted_hash(secret, salt)] = secret
            if hashes <= secrets.keys():
                return _SEAL.sub(lambda match: secrets[match[1]], text)
        return None


def redact(text: str) -> str:
    """Mask every secret that this process knows or can recognise."""
    return mask_secrets(text, known_secrets())


def sanitize(text: str) -> str:
    """Make text safe to display: mask secrets, drop colour codes and escape invisible characters."""
    return make_printable(redact(text))


def mask_secrets(text: str, known: Iterable[str], mask: Callable[[str], str] = lambda _: MASK) -> str:
    """Replace each secret by its `mask`. Colour codes are dropped only where they could hide one."""
    uncoloured = strip_colours(text)
    masked = _replace_secrets(uncoloured, known, mask)
    if masked != uncoloured or uncoloured == text:
        return masked
    return _replace_secrets(text, known, mask)


def map_strings(value: Value, change: Callable[[str], str], keep: Collection[object] = ()) -> Value:
    """Apply `change` to each string in nested dataclasses, mappings, lists and tuples.

    A string is left as it is if its field name or key is in `keep`.
    """

    def walk(item: Any, name: object = None) -> Any:
        if isinstance(item, str):
            return item if name in keep else change(item)
        if is_dataclass(item) and not isinstance(item, type):
            return replace(item, **{field.name: walk(getattr(item, field.name), field.name) for field in fields(item)})
        if isinstance(item, Mapping):
            return {key: walk(inner, key) for key, inner in item.items()}
        if isinstance(item, list):
            return list(map(walk, item))
        if isinstance(item, tuple):
            return tuple(map(walk, item))
        return item

    changed: Value = walk(value)
    return changed


def redactable_length(text: str) -> int:
    """Return how many characters of a partly streamed text can be redacted now.

    That prefix consists of whole lines, and does not end inside a private key.
    """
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
