"""Web servers, from the settings and from a prompt."""

import socket
from pathlib import Path

import pytest

from selfcorrect.core.errors import UsageError
from tests.support.project import Script, block, dedent

EXAMPLES = Path(__file__).parents[3] / "examples"
SERVER = dedent("""
    import json, os, threading, time
    from http.server import BaseHTTPRequestHandler, HTTPServer

    notes = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/crash":
                raise KeyError("boom")
            if self.path == "/hang":
                time.sleep(60)
            body = {"/ping": "pong", "/notes": json.dumps({"notes": notes, "ok": True})}.get(self.path)
            self.reply(302 if self.path == "/old" else 200 if body else 404, body or "")

        def do_POST(self):
            notes.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.reply(201, json.dumps({"id": len(notes)}))

        def reply(self, status, body):
            self.send_response(status)
            self.send_header("Content-Type", "application/json; charset=utf-8")
            self.send_header("Location", "/ping")
            self.end_headers()
            self.wfile.write(body.encode())

    if __name__ == "__main__":
        threading.Timer(60, os._exit, [1]).start()
        HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
""")


def check(project, examples, code=SERVER, **settings):
    return project.write({"prompt.md": f"Write a web server.\n\n{examples}\n", "app.py": code}).validate(**settings)


def test_a_server_that_answers_is_a_success_and_is_stopped(project):
    deaf = "import signal\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\n" + SERVER
    result = project.write({"app.py": deaf, "selfcorrect.toml": '[server]\nhealth = "/ping"'}).validate()
    assert (result.status, result.evidence, result.tests.passed) == ("passed", "ran-only", 1)


@pytest.mark.no_search
def test_develop_repairs_a_server_from_its_examples(project):
    if project.sandbox == "unconfined":
        pytest.skip("the example's fixed port needs a network of its own")
    script = Script([block(SERVER.replace("pong", "ping"), "server.py"), block(SERVER, "server.py")])
    result = project.develop((EXAMPLES / "ping-server/prompt.md").read_text(), script)
    assert (result.status, result.evidence, result.attempts) == ("passed", "prompt-examples", 2)
    assert "`GET /ping` must give `pong`, but gave `ping`" in project.prompts("repair")[0]


@pytest.mark.parametrize(
    "examples",
    [
        """```\n$ python app.py &\n$ curl -sX POST localhost:$PORT/notes \\\n  --json '"a"'
{"id":1}\n$ curl http://localhost/notes | jq .\n{\n  "ok": true,\n  "notes": ["a"]\n}\n```""",
        """```http\nPOST /notes HTTP/1.1\n\n"a"\n```\ngets\n```http\nHTTP/1.1 201 Created
Content-Type: application/json\nDate: Monday\n\n{"id": "..."}\n```\nThen:\n\n    GET /nope\n\n    404 Not Found""",
        'Start it with `python app.py`.\n\nGET /ping -> 200 pong\nPOST /notes "a" -> 201 Created {"id": 1}',
        "  $ curl -L localhost/old\n  pong\n  $ curl -o /dev/null -w '%{http_code}' localhost/nope\n  404",
    ],
)
def test_ways_that_people_write_requests(project, examples):
    result = check(project, examples)
    assert (result.status, result.evidence, result.tests.passed) == ("passed", "prompt-examples", 2)


def test_status_headers_and_json_are_each_compared(project):
    result = check(
        project,
        'GET /nope -> 200\nGET /notes -> 200 {"notes": [], "ok": 1}\n\n```\nGET /ping\nHTTP/1.1 200 OK\nX-Id: 7\n```',
    )
    assert [finding.actual for finding in result.findings] == [
        "status 404",
        '{"notes": [], "ok": true}',
        "no such header",
    ]


def test_configured_requests_are_the_users_tests(project):
    settings = """
        [server]
        command = "python app.py"

        [[server.requests]]
        method = "POST"
        path = "/notes"
        body = { text = "a" }
        status = 201
        reply = { id = 1 }
    """
    result = project.write({"app.py": SERVER, "selfcorrect.toml": settings}).validate()
    assert (result.status, result.evidence) == ("passed", "user-tests")


def test_a_crash_in_a_handler_gives_its_traceback(project):
    result = check(project, "GET /crash -> 200\nGET /ping -> 200 pong")
    (finding,) = result.findings
    assert (finding.message, finding.location, finding.call) == ("KeyError: 'boom'", "app.py:9", "GET /crash")
    assert result.tests.passed == 1


@pytest.mark.parametrize(
    ("code", "path", "failure", "message", "line"),
    [
        ("x = 1\nx / 0", "/ping", "runtime", "ZeroDivisionError", 2),
        ("x = 1", "/ping", "runtime", "exited without serving", None),
        ("import time\ntime.sleep(60)", "/ping", "timeout", "did not answer on port", 2),
        (SERVER, "/hang", "timeout", "no whole reply came", 11),
    ],
    ids=["crashes", "exits", "never-listens", "hangs"],
)
def test_a_server_that_does_not_serve_says_why(project, code, path, failure, message, line):
    (finding,) = check(project, f"GET {path} -> 200", code, timeout=6).findings
    assert (finding.kind, finding.line) == (failure, line)
    assert message in finding.message


def test_a_server_file_that_the_prompt_names_is_not_asked_for_again(project):
    prompt = "Write `app.py`.\n\n```http\nGET /ping\n\nHTTP/1.1 200 OK\n\npong\n```\n"
    [finding] = project.write({"prompt.md": prompt}).validate().findings
    assert (finding.message, finding.hint) == ("app.py does not exist yet", None)


def test_the_wrong_port_is_named(project):
    code = SERVER.replace('int(os.environ["PORT"])', "0")
    assert check(project, "GET /ping -> 200", code).passed
    result = check(project, "On port 18473:\n\nGET /ping -> 200", code, timeout=10)
    assert "but must listen on port 18473" in result.findings[0].message


def test_a_port_that_another_program_holds_is_left_alone(project):
    with socket.create_server(("127.0.0.1", 0)) as other:
        examples = f"$ curl localhost:{other.getsockname()[1]}/ping\npong"
        assert check(project, examples, sandbox="unconfined").failure == "environment"


def test_a_curl_example_that_cannot_be_played_is_refused(project):
    with pytest.raises(UsageError, match="curl example on line 3"):
        check(project, "$ curl -F a=b localhost/ping\npong")
