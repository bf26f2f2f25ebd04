"""A `$ curl` example as a request and its reply. The sandbox has no curl, so the command is read, never run."""

import base64
import getopt
import re
import shlex
from dataclasses import replace
from typing import NoReturn

from selfcorrect.core.errors import UsageError
from selfcorrect.validator.parsers.exchanges import Exchange, Reply, Request, at_address, parse_reply
from selfcorrect.validator.parsers.transcripts import Shown

_SHORT = "sSfiILGkX:H:d:u:o:w:A:b:"
_LONG = {
    "silent": "s", "show-error": "S", "fail": "f", "include": "i", "head": "I", "location": "L", "get": "G",
    "request=": "X", "header=": "H", "data=": "d", "data-raw=": "d", "data-binary=": "d", "json=": "j", "user=": "u",
    "output=": "o", "write-out=": "w", "user-agent=": "A", "cookie=": "b",
}  # fmt: skip
_LETTERS = {f"--{name.rstrip('=')}": f"-{letter}" for name, letter in _LONG.items()}
_CURL = re.compile(r"curl\s")
_LOCAL = re.compile(r"localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]")
_PRETTY_PRINTER = re.compile(r"\| ?(?:jq(?: '?\.'?)?|python3? -m json\.tool|json_pp)$")
_LONGEST = 20_000


def is_curl(shown: Shown) -> bool:
    return bool(_CURL.match(shown.command))


def parse_curl(shown: Shown) -> list[Exchange]:
    """One exchange, or none if it is for another host. An example that cannot be played is refused, not dropped."""
    if not _LOCAL.search(shown.command):
        return []
    try:
        words = shlex.split(_PRETTY_PRINTER.sub("", shown.command[:_LONGEST].replace("\\\n", " ")), comments=True)
        pairs, targets = getopt.gnu_getopt(words[1:], _SHORT, list(_LONG))
    except (ValueError, getopt.GetoptError) as error:
        _refuse(shown, str(error).lower())
    options = [(_LETTERS.get(name, name), value) for name, value in pairs]
    if len(targets) != 1:
        _refuse(shown, "it has a pipe, a redirection or several addresses")
    if any(name in ("-d", "-j") and value.startswith("@") for name, value in options):
        _refuse(shown, "it reads its body from a file")
    request, target = _request(options), targets[0]
    if "-G" in dict(options):
        request, target = replace(request, method="GET", body=""), f"{target}?{request.body}"
    return at_address(target, Exchange(request, _reply(shown, dict(options)), shown.line))


def _request(options: list[tuple[str, str]]) -> Request:
    given = dict(options)
    body = "&".join(value for name, value in options if name in ("-d", "-j"))
    headers = {"Content-Type": "application/json" if "-j" in given else "application/x-www-form-urlencoded"}
    headers = headers if body else {}
    for name, value in options:
        if name == "-H":
            key, _, text = value.partition(":")
            headers[key.strip().title()] = text.strip()
        elif name == "-u":
            headers["Authorization"] = f"Basic {base64.b64encode(value.encode()).decode()}"
        elif name in ("-A", "-b"):
            headers["User-Agent" if name == "-A" else "Cookie"] = value
    method = given.get("-X") or ("HEAD" if "-I" in given else "POST" if body else "GET")
    return Request(method.upper(), "", headers, body, follow="-L" in given)


def _reply(shown: Shown, options: dict[str, str]) -> Reply:
    output = shown.output
    if output.startswith("HTTP/") and (reply := parse_reply(output.split("\n"))):
        return reply
    status = None
    if "-w" in options and output:
        if options["-w"].replace("\\n", "").strip() != "%{http_code}" or not re.search(r"[1-5]\d\d$", output):
            _refuse(shown, "of -w, only %{http_code} is understood")
        output, status = output[:-3].strip(), int(output[-3:])
    return Reply(status, body=output if output and "-o" not in options else None)


def _refuse(shown: Shown, reason: str) -> NoReturn:
    raise UsageError(
        f"The curl example on line {shown.line} of the prompt cannot be checked: {reason}. "
        "Simplify it, or drop its `$` if it is no example."
    )
