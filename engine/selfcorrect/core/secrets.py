"""Finding secrets in text, by their shape and by their value.

Known values are kept for the whole process, so every thread of a batch masks the secrets of every job.
"""

import json
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, unquote

Span = tuple[int, int]

_MIN_LENGTH = 8  # a shorter value would match ordinary text, unless it mixes letters with other characters
_MIN_MIXED_LENGTH = 6
_MIN_FRAGMENT_LENGTH = 5
_LONG_FRAGMENT_LENGTH = 16
_MAX_REPEATED = 100

_SECRET_NAME = re.compile(
    r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(?:_|$|\d)|(?:^|_)(?:PASS|PWD|PW|PAT|AUTH|SALT)$"
)
_HARMLESS_NAME = re.compile(
    r"^PWD$|^GIT_CONFIG_|(?:^|_)(?:PUBLIC|SORT|CACHE|PARTITION|FOREIGN)_KEY$"
    r"|_(?:FILE|PATH|DIR|BUDGET|TOKENS|URL|URI|ENDPOINT|HOST|NAME|TYPE|HEADER|PREFIX|FIELD|ALGORITHM|BACKEND|PROVIDER"
    r"|LENGTH|SIZE|LIMIT|TTL|TIMEOUT|EXPIRY|LIFETIME|SECONDS|MINUTES|HOURS|DAYS|ENABLED|REQUIRED)$"
)
# An example, a common default or a reference to the real value. Such words also appear in ordinary code.
_PLACEHOLDER = re.compile(
    r"""password | passwd | pass | pwd | pw | secret | token | username | user | admin | root | guest | postgres(?:ql)?
    | mysql | redis | localhost | development | production | test(?:ing)? | example | default | required | disabled
    | (?:your|change|replace|insert|example|placeholder|dummy)[-_ ]?(?:(?:me|this|it|api|access|client|secret|token|key
        |password|value|goes|here|in|production|please)[-_ ]?){0,8} | your[-_ ][a-z_ -]+
    | [x*.]+ | \$\{.*\} | \$\(.*\) | \$(?-i:[A-Z_]+) | \{.*\} | <.*> | %(?:\(\w+\))?s | %\w+% | \[redacted.*""",
    re.I | re.X,
)
_CLASS_CHANGE = re.compile(r"[a-z](?=[A-Z])|[A-Za-z](?=\d)|\d(?=[A-Za-z])")
# A token starts a word, or follows an escape that a `repr` has spelled out: \n, or a colour's [31m.
_TOKEN = re.compile(
    r"""(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=[\d\[]m))(?:
        sk-(?=[\w-]{0,60}[0-9A-Z])[\w-]{20,} | [sr]k_(?:live|test)_\w{16,} | whsec_[\w+/]{24,}
        | gh[pousr]_\w{30,} | github_pat_\w{30,} | gl(?:pat|rt|dt|ptt)-[\w-]{20,} | pypi-[\w-]{50,}
        | (?:hf|npm|gsk|r8|shpat|shpss|lin_api|do[opr]_v1|ntn|sbp)_[A-Za-z0-9]{30,} | (?:xai|pplx)-[A-Za-z0-9]{40,}
        | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{35} | ya29\.[\w-]{20,} | GOCSPX-[\w-]{20,}
        | (?:xox[abeprs]|xapp)-[\w-]{10,} | SG\.[\w-]{20,24}\.[\w-]{40,} | dckr_pat_[\w-]{20,} | hv[sb]\.[\w-]{24,}
        | dapi[0-9a-f]{32} | \d{8,10}:AA[\w-]{32,} | AGE-SECRET-KEY-1[A-Z0-9]{50,}
        | eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]{8,}
        # As a test runner shortens them.
        | (?:gh[pousr]_|github_pat_|glpat-|sk-(?:proj|ant)-|[sr]k_live_|xox[abeprs]-)[\w-]{1,30}\.\.\.[\w-]{4,}
    ) | (?<=Bearer\ )(?=[\w.~+/-]{0,60}\d)[\w.~+/-]{20,}=*
      | (?<=hooks\.slack\.com/services/)[\w/]{20,} | (?<=discord\.com/api/webhooks/)\d+/[\w-]{20,}""",
    re.X | re.A,
)
_URL_PASSWORD = re.compile(r"://[^\s/:@'\"]{0,200}:([^\s/'\"]{1,200})(?=@)")
# The places where well-known package hosts take a token in the path.
_PATH_TOKEN = re.compile(
    r"""(?:dl\.cloudsmith\.io | \.fury\.io | packagecloud\.io/priv | conda[\w.-]{0,60}/t | prefix\.dev/t
    | myget\.org/F/[\w.-]{1,100}/auth) / (?![a-z_.-]+/)([\w-]{16,200})(?=/)""",
    re.X | re.A,
)
_INDEX_VARIABLE = re.compile(r"INDEX|REGISTR|PROXY|MIRROR|REPOSITOR|FIND_LINKS|CHANNEL|DIST_SERVER|GOSUMDB", re.I)
_URL_PATH = re.compile(r"https?://[^/\s,|]*(/[^\s,|]*)")
_HEX_TOKEN = re.compile(r"(?=[\d-]*[a-f])(?:[\da-f]{16,}|(?:\w\w-)?[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})", re.I)
# A labelled value counts only if it looks random, so that `token = get_token()` stays readable.
_LABELLED = re.compile(
    r"""(?:(?:secret|token|passw(?:or)?d|(?:api|access|secret|private|account)[_-]?key|[?&]sig(?:nature)?)
        \\?["']?\]?\ {0,3}(?:[:=]|:\ str\ =)\ {0,3}\\?["']? | authorization["']?:\ ["']?(?:basic|token)\ )
        ([\w+/~-]{20,}+=*)(?![(.\[]\w|\() | ://([\w-]{20,200}+)@""",
    re.X | re.I | re.A,
)
_KEY_BLOCK = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----(.*?)(-----END |\Z)", re.S)
_BASE64_LINE = re.compile(r"[A-Za-z0-9/][A-Za-z0-9+/]{39,}=*")
_BASE64_REST = re.compile(r"(?<![\w\[])[A-Za-z0-9/][A-Za-z0-9+/]{3,}=*")
_CUT_AFTER = re.compile(r"""['"]? ?\[?(?:\.\.\.|…|\d+ chars\])""")
_CUT_BEFORE = ("...", "…", "...] ", " chars]")

_lock = threading.Lock()
_registered: frozenset[str] = frozenset()


def register_secrets(values: Iterable[str]) -> None:
    """Mask these values in every prompt, report and store from now on. Short ones and placeholders are ignored."""
    global _registered
    new = encoded_forms(value for value in values if not is_placeholder(value))
    with _lock:
        _registered |= new


def register_secret_variables(variables: Mapping[str, str]) -> None:
    """Register the values that look secret by their name or their shape. `DEBUG=true` does not."""
    register_secrets(secret for name, value in variables.items() for secret in find_secrets_in_setting(name, value))


def register_index_urls(texts: Iterable[str]) -> None:
    """Register the tokens in the paths of package indexes' addresses. A text may list several addresses."""
    register_secrets(token for text in texts for token in _path_tokens(text))


def known_secrets() -> frozenset[str]:
    """Return the registered secrets, and the values of this process's secret-looking environment variables."""
    return _registered | _host_secrets(tuple(os.environ.items()))


@lru_cache(maxsize=1)
def _host_secrets(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    # A random look is not enough here: CI systems keep commit hashes and run ids in variables.
    named = [value for name, value in variables if is_secret_name(name) and _could_be_secret(value)]
    tokens = (token for name, value in variables if _INDEX_VARIABLE.search(name) for token in _path_tokens(value))
    return encoded_forms([*named, *tokens, *(password for _, value in variables for password in _url_passwords(value))])


def find_secrets_in_setting(name: str, value: str) -> list[str]:
    """Return the secrets in one environment variable or one entry of a credential file."""
    is_secret = (is_secret_name(name) and _could_be_secret(value)) or looks_random(value)
    tokens = _path_tokens(value) if _INDEX_VARIABLE.search(name) else []
    return [value] if is_secret else [*_url_passwords(value), *tokens, *find_secrets_by_pattern(value)]


def is_secret_name(name: str) -> bool:
    """Return whether a variable's name suggests a secret: `API_KEY` does, and `API_KEY_FILE` does not."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name).upper()
    return bool(_SECRET_NAME.search(name)) and not _HARMLESS_NAME.search(name)


def is_placeholder(value: str) -> bool:
    """Return whether a value is an example, a common default or a reference, such as `changeme` or `${TOKEN}`."""
    return bool(_PLACEHOLDER.fullmatch(value.strip()))


def looks_random(value: str) -> bool:
    """Return whether a value looks generated: one long word that often switches between digits and letter cases."""
    if not re.fullmatch(r"(?=.*\d)[\w+/.~-]{16,}=*", value, re.A) or _is_path(value):
        return False
    return len(_CLASS_CHANGE.findall(value)) >= max(4, len(value) // 8)


def _could_be_secret(value: str) -> bool:
    return not is_placeholder(value) and not _is_path(value)


def _is_path(value: str) -> bool:
    return bool(re.fullmatch(r"(?:~|\.{0,2})/[a-z.][a-z_.-]*(?:/[\w.-]+)+", value))


def _url_passwords(value: str) -> list[str]:
    passwords = map(unquote, _URL_PASSWORD.findall(value))
    return [password for password in passwords if not is_placeholder(password)]


def _path_tokens(text: str) -> list[str]:
    """Return the generated parts of the paths and queries of the URLs in a text."""
    parts = [part for path in _URL_PATH.findall(text) for part in re.split(r"[/?&=;#]", path)]
    tokens = [part for part in parts if _is_generated(unquote(part))]
    return [*tokens, *map(unquote, tokens), *_PATH_TOKEN.findall(text)]


def _is_generated(part: str) -> bool:
    """Return whether a part of a path is a token. Unlike `looks_random`, it takes `rocm6.2-py3.11-x86_64` for words."""
    changes = len(_CLASS_CHANGE.findall(part))
    is_name = re.fullmatch(r"[a-z\d]{1,10}(?:[-_.][a-z\d]{1,10})+|(?:[A-Z][a-z]{2,}|[A-Z]\d\d?[A-Z])+", part)
    is_dense = not is_name and len(part) >= 12 and changes >= max(4, len(part) / 5)
    return is_dense or bool(_HEX_TOKEN.fullmatch(part)) or (part.isalnum() and looks_random(part))


def encoded_forms(secrets: Iterable[str]) -> frozenset[str]:
    """Return the strings to search for: each line of each secret, plain, JSON-escaped and URL-escaped.

    Lines that are short enough to match ordinary text are left out.
    """
    lines = {line.strip() for secret in secrets for line in secret.splitlines() if not line.startswith("-----")}
    kept = (line for line in lines if len(line) >= (_MIN_MIXED_LENGTH if _is_mixed(line) else _MIN_LENGTH))
    return frozenset(
        form for line in kept for form in (line, json.dumps(line)[1:-1], quote(line, safe="", errors="replace"))
    )


def _is_mixed(value: str) -> bool:
    return bool(re.search(r"[A-Za-z]", value) and re.search(r"[^A-Za-z_. -]", value))


def has_token(text: str) -> bool:
    """Return whether the text holds a token in the format of a well-known service."""
    return bool(_TOKEN.search(text))


def find_secrets_by_pattern(text: str) -> list[str]:
    """Return the parts of a text that have the shape of a credential."""
    return [text[start:end] for start, end in _merge_spans(_pattern_spans(text))]


def find_secrets(text: str, known: Iterable[str]) -> list[Span]:
    """Return the spans of the `known` secrets and of credential-shaped values in a text.

    The spans are in order, do not overlap and hold no line break.
    """
    spans = list(_pattern_spans(text))
    # A value that is recognised by its context in one place is masked wherever else it appears.
    repeated = dict.fromkeys(filter(looks_random, (text[start:end] for start, end in spans)))
    for secret in (*known, *list(repeated)[:_MAX_REPEATED]):
        if secret[:_MIN_FRAGMENT_LENGTH] in text or secret[-_MIN_FRAGMENT_LENGTH:] in text:
            spans += _occurrences(secret, text)
    return _merge_spans(spans)


def _pattern_spans(text: str) -> Iterator[Span]:
    yield from (match.span() for match in _TOKEN.finditer(text))
    yield from (match.span(1) for match in _URL_PASSWORD.finditer(text) if not is_placeholder(match[1]))
    yield from (match.span(1) for match in _PATH_TOKEN.finditer(text))
    for match in _LABELLED.finditer(text):
        yield from (match.span(group) for group in (1, 2) if looks_random(match[group] or ""))
    for block in _KEY_BLOCK.finditer(text):
        # The BEGIN line alone is no secret: code that handles keys contains it too.
        lines = [match.span() for match in _BASE64_LINE.finditer(text, *block.span(1))]
        yield from lines
        if lines and block[2]:
            yield from (match.span() for match in _BASE64_REST.finditer(text, *block.span(1)))


def _occurrences(secret: str, text: str) -> Iterator[Span]:
    """Yield the spans of a secret, and of its start or end where a program has shortened it: 'ghp_Zx81...Qw3'."""
    pattern = re.escape(secret) if len(secret) >= _MIN_LENGTH else rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
    yield from (match.span() for match in re.finditer(pattern, text))
    if len(secret) <= _MIN_LENGTH:
        return
    min_unmarked_length = _LONG_FRAGMENT_LENGTH if looks_random(secret) else len(secret)
    for start, end in _prefixes(secret, text):
        if end - start >= min_unmarked_length or _CUT_AFTER.match(text, end):
            yield start, end
    for start, end in _prefixes(secret[::-1], text[::-1]):
        if end - start >= min_unmarked_length or text.endswith(_CUT_BEFORE, 0, len(text) - end):
            yield len(text) - end, len(text) - start


def _prefixes(secret: str, text: str) -> Iterator[Span]:
    end = 0
    while (start := text.find(secret[:_MIN_FRAGMENT_LENGTH], end)) >= 0:
        end = start + len(os.path.commonprefix([secret, text[start : start + len(secret)]]))  # noqa: RUF071
        yield start, end


def _merge_spans(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def find_private_keys(text: str) -> list[tuple[int, int, bool]]:
    """Return the start and end of each PEM private key, and whether its END marker is present."""
    return [(*block.span(), bool(block[2])) for block in _KEY_BLOCK.finditer(text)]
