"""What a failed assertion expected, and what it got."""

import re
import textwrap
from dataclasses import dataclass

from selfcorrect.core.text import clip

_DOCTEST = re.compile(
    r"^(?:Failed example:\n(?P<call>(?: {4}.*\n)+))?"
    r"Expected(?::\n(?P<expected>(?: {4}.*\n)+)| nothing\n)Got(?::\n(?P<actual>(?: {4}.*\n?)+)| nothing)",
    re.M,
)
_PYTEST = re.compile(r"^(?:E +)?(?:AssertionError: )?assert (.+)$", re.M)
_SOURCE = re.compile(r"^[> ] +assert (.+)\n(?:[ ~^]+\n)?E ", re.M)
_UNITTEST = re.compile(r"^(?:E +)?AssertionError: (?:\w+ differ: )?(.+)$", re.M)
_WHERE = re.compile(r"^E? +\+  (?:where|and  ) (.+)$", re.M)
_NOT_RAISED = re.compile(r"DID NOT RAISE (?:<class ')?([\w.]+)|AssertionError: (\w+) not raised")
_FUNCTION = re.compile(r"<(?:function|bound method) ([\w.<>]+) (?:at 0x[0-9a-f]+|of <[^<>]*>)>")
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[()\[\]{}]| (?:==|!=|is(?! not)) """)
_LONGEST = 400


@dataclass(frozen=True)
class Comparison:
    expected: str
    actual: str
    call: str | None = None


def parse_comparison(text: str) -> Comparison | None:
    found = _doctest(text) or _pytest(text) or _not_raised(text) or _unittest(text)
    return found and Comparison(
        clip(found.expected, _LONGEST), clip(found.actual, _LONGEST), found.call and clip(found.call, _LONGEST)
    )


def _doctest(text: str) -> Comparison | None:
    if not (match := _DOCTEST.search(text)):
        return None
    expected, actual, call = (textwrap.dedent(match[part] or "").strip() for part in ("expected", "actual", "call"))
    return Comparison(expected or "nothing", actual or "nothing", call or None)


def _pytest(text: str) -> Comparison | None:
    if not (claims := _PYTEST.findall(text)):
        return None
    origins = _WHERE.findall(text)

    def call_for(value: str) -> str | None:
        calls = (origin.removeprefix(f"{value} = ") for origin in origins if origin.startswith(f"{value} = "))
        return next((_FUNCTION.sub(r"\1", call) for call in calls), None)

    claim = claims[-1]
    if sides := _split(claim, (" == ", " is ")):
        # pytest says where a value came from only if it shows no diff. Then the test's own line says it.
        written = _split("".join(_SOURCE.findall(text)[-1:]), (" == ", " is ")) or ("", "")
        left, right = (call_for(side) or _as_call(source) for side, source in zip(sides, written, strict=True))
        # Some write the expected value first: the side that came from a call is the actual one.
        return Comparison(*sides, right) if right and not left else Comparison(sides[1], sides[0], left)
    value = claim.removeprefix("not ")
    call = call_for(value)
    return Comparison("a true value" if value == claim else "a false value", value, call) if call else None


def _as_call(source: str) -> str | None:
    return source if re.fullmatch(r"(?!pytest\.|approx\()[\w.]+\(.*\)", source) else None


def _not_raised(text: str) -> Comparison | None:
    match = _NOT_RAISED.search(text)
    return Comparison(f"raises {match[1] or match[2]}", "no exception") if match else None


def _unittest(text: str) -> Comparison | None:
    match = _UNITTEST.search(text)
    sides = _split(match[1], (" != ",)) if match else None
    return Comparison(re.split(r" within | : ", sides[1])[0], sides[0]) if sides else None


def _split(claim: str, operators: tuple[str, ...]) -> tuple[str, str] | None:
    """At the first operator that is in no string or bracket."""
    depth = 0
    for token in _TOKEN.finditer(claim[: 10 * _LONGEST]):
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        if depth == 0 and token[0] in operators:
            return claim[: token.start()], claim[token.end() :]
    return None
