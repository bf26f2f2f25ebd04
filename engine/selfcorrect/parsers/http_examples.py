"""Parsing of a prompt's HTTP examples: requests with their expected responses, and `$ curl` commands.

The sandbox has no curl, so a curl command is parsed into a request and never run.
"""

import base64
import getopt
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NoReturn
from urllib.parse import urlsplit

from selfcorrect.core.errors import UsageError
from selfcorrect.parsers.code_blocks import parse_code_blocks
from selfcorrect.parsers.shell_examples import ShellExample

_REQUEST = r"(?P<method>GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) +(?P<target>(?:/|http://)\S*)"
_OPENING = re.compile(rf"{_REQUEST}|HTTP/\d")
_REQUEST_LINE = re.compile(rf"{_REQUEST}(?: HTTP/[\d.]+)?")
_ONE_LINE = re.compile(rf"{_REQUEST}(?P<body> .*?)? (?:->|=>|→) +(?P<status>[1-5]\d\d)(?: (?P<reply>.*))?")
_STATUS_LINE = re.compile(r"HTTP/[\d.]+ (?P<full>[1-5]\d\d)(?: .*)?|(?P<short>[1-5]\d\d)(?: [A-Z][A-Za-z ]*)?")
_HEADER = re.compile(r"([A-Za-z][A-Za-z0-9-]*): (.*)")
_REASON = re.compile(r"(?:OK|Created|Accepted|No Content|Bad Request|Unauthorized|Forbidden|Not Found|Conflict)\b ?")
_PLACEHOLDER = re.compile(r"[{<]|/:")
_LOOPBACK = frozenset({"localhost", "127.0.0.1", "0.0.0.0", "::1"})

_CURL_SHORT_OPTIONS = "sSfiILGkX:H:d:u:o:w:A:b:"
_CURL_LONG_OPTIONS = {
    "silent": "s", "show-error": "S", "fail": "f", "include": "i", "head": "I", "location": "L", "get": "G",
    "request=": "X", "header=": "H", "data=": "d", "data-raw=": "d", "data-binary=": "d", "json=": "j", "user=": "u",
    "output=": "o", "write-out=": "w", "user-agent=": "A", "cookie=": "b",
}  # fmt: skip
_CURL_OPTION_LETTERS = {f"--{name.rstrip('=')}": f"-{letter}" for name, letter in _CURL_LONG_OPTIONS.items()}
_CURL = re.compile(r"curl\s")
_LOCAL = re.compile(r"localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]")
_PRETTY_PRINTER = re.compile(r"\| ?(?:jq(?: '?\.'?)?|python3? -m json\.tool|json_pp)$")
_MAX_COMMAND_LENGTH = 20_000


@dataclass(frozen=True)
class ExampleRequest:
    """The HTTP request of an example."""

    method: str
    path: str
    headers: Mapping[str, str] = field(default_factory=dict)
    body: str = ""
    follow: bool = False
    """Follow redirects."""

    def __str__(self) -> str:
        return " ".join(f"{self.method} {self.path} {self.body}".split())


@dataclass(frozen=True)
class ExpectedResponse:
    """The response that an example expects. A field that is None is not checked."""

    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    body: str | None = None


@dataclass(frozen=True)
class HttpExample:
    """A request with its expected response, and the line of the prompt where it appears."""

    request: ExampleRequest
    response: ExpectedResponse
    line: int = 0
    port: int | None = None


def parse_http_examples(prompt: str) -> list[HttpExample]:
    """Return the examples written as HTTP messages, or as one line such as `GET /ping -> 200 pong`.

    A request and its response may be in one block or in two.
    """
    blocks = parse_code_blocks(prompt, _OPENING)
    examples = [example for block in blocks for example in _one_liners(block.line, block.lines)]
    messages = [message for block in blocks for message in _messages(block.line, block.lines)]
    for (line, request_lines), (_, response_lines) in pairwise(messages):
        if (start := _REQUEST_LINE.fullmatch(request_lines[0])) and (response := parse_http_response(response_lines)):
            headers, body = _headers_and_body(request_lines[1:])
            request = ExampleRequest(start["method"], "", headers, body)
            examples += resolve_example_url(start["target"], HttpExample(request, response, line))
    return [example for example in examples if not _PLACEHOLDER.search(example.request.path)]


def parse_http_response(lines: Sequence[str]) -> ExpectedResponse | None:
    """Parse a status line, headers and body. Return None if the first line is not a status line."""
    if not lines or not (start := _STATUS_LINE.fullmatch(lines[0].strip())):
        return None
    headers, body = _headers_and_body(lines[1:])
    return ExpectedResponse(int(start["full"] or start["short"]), headers, body or None)


def resolve_example_url(target: str, example: HttpExample) -> list[HttpExample]:
    """Return the example with the path and port of `target`, or no example if `target` is not on localhost."""
    headers = example.request.headers
    if target.startswith("/"):
        target = next((value for name, value in headers.items() if name.lower() == "host"), "localhost") + target
    try:
        url = urlsplit(re.sub(r":\$\{?PORT\}?", "", target if "://" in target else f"http://{target}"))
        port = url.port
    except ValueError:
        return []
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    resolved = replace(example, request=replace(example.request, path=path), port=port)
    return [resolved] if url.scheme == "http" and url.hostname in _LOOPBACK else []


def _one_liners(first_line: int, lines: Sequence[str]) -> Iterator[HttpExample]:
    for number, line in enumerate(lines, first_line):
        if len(line) < 2000 and (match := _ONE_LINE.fullmatch(line.strip())):
            body, text = (match["body"] or "").strip(), match["reply"] or ""
            reason = _REASON.match(text)
            request = ExampleRequest(match["method"], "", body=body)
            response = ExpectedResponse(int(match["status"]), body=text[reason.end() if reason else 0 :] or None)
            yield from resolve_example_url(match["target"], HttpExample(request, response, number))


def _messages(first_line: int, lines: Sequence[str]) -> list[tuple[int, list[str]]]:
    """Split a block into HTTP messages, each with the number of its first line."""
    messages: list[tuple[int, list[str]]] = []
    for number, line in enumerate((line.rstrip() for line in lines), first_line):
        # A body may be a bare number, so the short form of a status line counts only right after a request.
        is_awaited = not messages or bool(_REQUEST_LINE.fullmatch(messages[-1][1][0]))
        status = _STATUS_LINE.fullmatch(line)
        is_status = status and (status["full"] or (is_awaited and " " in line))
        if is_status or _OPENING.match(line):
            messages.append((number, [line]))
        elif messages and line != "###":
            messages[-1][1].append(line)
    return messages


def _headers_and_body(lines: Sequence[str]) -> tuple[dict[str, str], str]:
    headers: dict[str, str] = {}
    for index, line in enumerate(lines):
        if not (header := _HEADER.fullmatch(line)):
            return headers, "\n".join(lines[index:]).strip()
        headers[header[1]] = header[2].strip()
    return headers, ""


def is_curl_example(example: ShellExample) -> bool:
    """Return whether a shell example is a curl command."""
    return bool(_CURL.match(example.command))


def parse_curl_example(example: ShellExample) -> list[HttpExample]:
    """Return the HTTP example that a curl command shows, or no example if it is for another host.

    Raises:
        UsageError: The command cannot be checked. Dropping it silently would weaken the checks.
    """
    if not _LOCAL.search(example.command):
        return []
    command = _PRETTY_PRINTER.sub("", example.command[:_MAX_COMMAND_LENGTH].replace("\\\n", " "))
    try:
        words = shlex.split(command, comments=True)
        pairs, targets = getopt.gnu_getopt(words[1:], _CURL_SHORT_OPTIONS, list(_CURL_LONG_OPTIONS))
    except (ValueError, getopt.GetoptError) as error:
        _reject_curl_example(example, str(error).lower())
    options = [(_CURL_OPTION_LETTERS.get(name, name), value) for name, value in pairs]
    if len(targets) != 1:
        _reject_curl_example(example, "it has a pipe, a redirection or several addresses")
    if any(name in ("-d", "-j") and value.startswith("@") for name, value in options):
        _reject_curl_example(example, "it reads its body from a file")
    request, target = _curl_request(options), targets[0]
    if "-G" in dict(options):
        request, target = replace(request, method="GET", body=""), f"{target}?{request.body}"
    return resolve_example_url(target, HttpExample(request, _curl_response(example, dict(options)), example.line))


def _curl_request(options: list[tuple[str, str]]) -> ExampleRequest:
    values = dict(options)
    body = "&".join(value for name, value in options if name in ("-d", "-j"))
    headers = {}
    if body:
        headers["Content-Type"] = "application/json" if "-j" in values else "application/x-www-form-urlencoded"
    for name, value in options:
        if name == "-H":
            key, _, text = value.partition(":")
            headers[key.strip().title()] = text.strip()
        elif name == "-u":
            headers["Authorization"] = f"Basic {base64.b64encode(value.encode()).decode()}"
        elif name in ("-A", "-b"):
            headers["User-Agent" if name == "-A" else "Cookie"] = value
    if values.get("-X"):
        method = values["-X"]
    elif "-I" in values:
        method = "HEAD"
    else:
        method = "POST" if body else "GET"
    return ExampleRequest(method.upper(), "", headers, body, follow="-L" in values)


def _curl_response(example: ShellExample, options: dict[str, str]) -> ExpectedResponse:
    output = example.output
    if output.startswith("HTTP/") and (response := parse_http_response(output.split("\n"))):
        return response
    status = None
    if "-w" in options and output:
        if options["-w"].replace("\\n", "").strip() != "%{http_code}" or not re.search(r"[1-5]\d\d$", output):
            _reject_curl_example(example, "of -w, only %{http_code} is understood")
        output, status = output[:-3].strip(), int(output[-3:])
    return ExpectedResponse(status, body=output if output and "-o" not in options else None)


def _reject_curl_example(example: ShellExample, reason: str) -> NoReturn:
    raise UsageError(
        f"The curl example on line {example.line} of the prompt cannot be checked: {reason}. "
        "Simplify it, or drop its `$` if it is no example."
    )
