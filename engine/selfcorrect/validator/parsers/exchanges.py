"""HTTP requests in a prompt, each with the reply that it should get."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from urllib.parse import urlsplit

from selfcorrect.validator.parsers.blocks import parse_blocks

_REQUEST = r"(?P<method>GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) +(?P<target>(?:/|http://)\S*)"
_OPENING = re.compile(rf"{_REQUEST}|HTTP/\d")
_REQUEST_LINE = re.compile(rf"{_REQUEST}(?: HTTP/[\d.]+)?")
_ONE_LINE = re.compile(rf"{_REQUEST}(?P<body> .*?)? (?:->|=>|→) +(?P<status>[1-5]\d\d)(?: (?P<reply>.*))?")
_STATUS_LINE = re.compile(r"HTTP/[\d.]+ (?P<full>[1-5]\d\d)(?: .*)?|(?P<short>[1-5]\d\d)(?: [A-Z][A-Za-z ]*)?")
_HEADER = re.compile(r"([A-Za-z][A-Za-z0-9-]*): (.*)")
_REASON = re.compile(r"(?:OK|Created|Accepted|No Content|Bad Request|Unauthorized|Forbidden|Not Found|Conflict)\b ?")
_PLACEHOLDER = re.compile(r"[{<]|/:")
_LOOPBACK = frozenset({"localhost", "127.0.0.1", "0.0.0.0", "::1"})


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: Mapping[str, str] = field(default_factory=dict)
    body: str = ""
    follow: bool = False
    """Follow redirects."""

    def __str__(self) -> str:
        return " ".join(f"{self.method} {self.path} {self.body}".split())


@dataclass(frozen=True)
class Reply:
    """What is None is not checked."""

    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    body: str | None = None


@dataclass(frozen=True)
class Exchange:
    request: Request
    reply: Reply
    line: int = 0
    port: int | None = None


def parse_exchanges(prompt: str) -> list[Exchange]:
    """Pairs in HTTP's own form, in one block or in two, and lines such as `GET /ping -> 200 pong`."""
    blocks = parse_blocks(prompt, _OPENING)
    found = [exchange for block in blocks for exchange in _one_liners(block.line, block.lines)]
    messages = [message for block in blocks for message in _messages(block.line, block.lines)]
    for (line, asked), (_, answered) in pairwise(messages):
        if (start := _REQUEST_LINE.fullmatch(asked[0])) and (reply := parse_reply(answered)):
            headers, body = _headers_and_body(asked[1:])
            found += at_address(start["target"], Exchange(Request(start["method"], "", headers, body), reply, line))
    return [exchange for exchange in found if not _PLACEHOLDER.search(exchange.request.path)]


def parse_reply(lines: Sequence[str]) -> Reply | None:
    if not lines or not (start := _STATUS_LINE.fullmatch(lines[0].strip())):
        return None
    headers, body = _headers_and_body(lines[1:])
    return Reply(int(start["full"] or start["short"]), headers, body or None)


def at_address(target: str, exchange: Exchange) -> list[Exchange]:
    """With the path and port of `target`. Nothing for another host: that shows somebody else's server."""
    headers = exchange.request.headers
    if target.startswith("/"):
        target = next((value for name, value in headers.items() if name.lower() == "host"), "localhost") + target
    try:
        url = urlsplit(re.sub(r":\$\{?PORT\}?", "", target if "://" in target else f"http://{target}"))
        port = url.port
    except ValueError:
        return []
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    placed = replace(exchange, request=replace(exchange.request, path=path), port=port)
    return [placed] if url.scheme == "http" and url.hostname in _LOOPBACK else []


def _one_liners(first: int, lines: Sequence[str]) -> Iterator[Exchange]:
    for number, line in enumerate(lines, first):
        if len(line) < 2000 and (match := _ONE_LINE.fullmatch(line.strip())):
            body, text = (match["body"] or "").strip(), match["reply"] or ""
            reason = _REASON.match(text)
            request = Request(match["method"], "", body=body)
            reply = Reply(int(match["status"]), body=text[reason.end() if reason else 0 :] or None)
            yield from at_address(match["target"], Exchange(request, reply, number))


def _messages(first: int, lines: Sequence[str]) -> list[tuple[int, list[str]]]:
    messages: list[tuple[int, list[str]]] = []
    for number, line in enumerate((line.rstrip() for line in lines), first):
        # A body may be a bare number, so the short form of a status line counts only right after a request.
        is_awaited = not messages or bool(_REQUEST_LINE.fullmatch(messages[-1][1][0]))
        is_status = (status := _STATUS_LINE.fullmatch(line)) and (status["full"] or (is_awaited and " " in line))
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
