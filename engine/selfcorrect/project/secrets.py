"""Files that must reach neither model, sandbox nor store."""

import re
from pathlib import PurePosixPath

_KEY_STORES = frozenset({".p12", ".pfx", ".jks", ".keystore", ".ppk"})
_CREDENTIALS = frozenset({".netrc", ".pypirc", ".npmrc", ".git-credentials"})
_TEST_FOLDERS = frozenset({"test", "tests", "testdata", "fixtures"})
# The heading alone also stands in code that handles keys; a key has its Base64 after it.
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----(?:[^\n]*\n){0,6}?[^\n]{0,9}[\w+/]{40}")
_KEY_FILE = re.compile(rb"\s*-----BEGIN [A-Z ]*PRIVATE KEY")


def is_secret(path: str, data: bytes, *, tracked: bool) -> bool:
    name = PurePosixPath(path)
    if name.name.lower().startswith(".env") or name.name in _CREDENTIALS:
        return not tracked
    is_key = name.suffix.lower() in _KEY_STORES or bool(_KEY_FILE.match(data) or _PRIVATE_KEY.search(data))
    # A key that is committed among the tests is a fixture.
    return is_key and not (tracked and _TEST_FOLDERS.intersection(name.parts))
