"""Whether a server's reply is the one that an example shows."""

import json
from collections.abc import Mapping

from selfcorrect.core.verdict import Finding
from selfcorrect.validator.checks.outputs import mismatch, reads_as, tidy
from selfcorrect.validator.parsers.exchanges import Exchange

# These come with a pasted reply, and say nothing of the program.
_INCIDENTAL = frozenset({"date", "server", "content-length", "connection", "keep-alive", "transfer-encoding"})


def compare_reply(exchange: Exchange, status: int, headers: Mapping[str, str], body: str) -> Finding | None:
    """Names in `headers` are in lower case."""
    call, want = str(exchange.request)[:400], exchange.reply
    # Where only a body is shown, it may well be that of a refusal.
    first_bad = 400 if want.body is None else 500
    if status != want.status if want.status else status >= first_bad:
        expected = f"status {want.status or ('200' if want.body is None else 'below 500')} {want.body or ''}"
        return mismatch(call, expected.strip(), f"status {status} {tidy(body)}".strip())
    if want.body is not None and not _same_body(want.body, body):
        return mismatch(call, want.body, tidy(body) if status < 300 else f"status {status} {tidy(body)}".strip())
    for name, value in want.headers.items():
        got = headers.get(name.lower())
        if name.lower() not in _INCIDENTAL and (got is None or not _same_header(name, value, got)):
            return mismatch(call, f"the header {name}: {value}", "no such header" if got is None else f"{name}: {got}")
    return None


def _same_header(name: str, want: str, got: str) -> bool:
    if name.lower() != "content-type":
        return reads_as(want, got)
    wanted, given = ({part.strip() for part in value.lower().split(";")} for value in (want, got))
    return wanted <= given


def _same_body(want: str, got: str) -> bool:
    try:
        return _same_json(json.loads(want), json.loads(got))
    except (ValueError, RecursionError):
        is_sketch = "..." in want and want.startswith(("{", "["))
        return reads_as("".join(want.split()), "".join(got.split())) if is_sketch else reads_as(want, got)


def _same_json(want: object, got: object) -> bool:
    match want, got:
        case "...", _:
            return True
        case dict(wanted), dict(given):
            return wanted.keys() == given.keys() and all(_same_json(wanted[key], given[key]) for key in wanted)
        case list(wanted), list(given):
            return len(wanted) == len(given) and all(map(_same_json, wanted, given))
    return want == got and isinstance(want, bool) == isinstance(got, bool)
