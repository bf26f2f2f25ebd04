"""What a job means, in every sandbox."""

import json
import os
from dataclasses import replace

import pytest

from selfcorrect_sandboxes import MIB, OUT, TOOLS, WORK, File, Job, JobRefused

DRIVER = File(b"import sys, pytest\nsys.exit(pytest.main(['-s', '-p', 'no:cacheprovider', *sys.argv[1:]]))")


def pytest_job(source, **options):
    return Job(
        {"test_it.py": File(source.encode())},
        ("python", f"{TOOLS}/drive.py", f"--junitxml={OUT}/junit.xml"),
        tools={"drive.py": DRIVER},
        env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        **options,
    )


def test_streams_and_exit_code(python, warm):
    result = python("import sys; print('out', end=''); print('err', file=sys.stderr); sys.exit(3)", warm=warm)
    assert (result.exit_code, result.stdout, result.stderr, result.exceeded) == (3, "out", "err\n", None)


def test_a_signal_is_a_negative_exit_code(python, warm):
    assert python("import os; os.kill(os.getpid(), 15)", warm=warm).exit_code == -15


@pytest.mark.parametrize(("command", "code"), [("no-such-command", 127), ("./data", 126), ("nul\0", 126)])
def test_a_command_that_cannot_run_is_a_result(sandbox, command, code):
    result = sandbox.run(Job({"data": File(b"")}, (command,)))
    assert result.exit_code == code
    assert result.stderr.startswith(command)


def test_files_keep_modes_and_links_and_python_is_on_the_path(sandbox):
    files = {
        "bin/go": File(b"#!/usr/bin/env python\nimport pytest; print(open('alias').read())", executable=True),
        "deep/er/data": File(b"hello"),
        "twin": File(b"hello", executable=True),
        "alias": File(b"deep/er/data", link=True),
    }
    result = sandbox.run(Job(files, ("sh", "-c", "bin/go && test -x twin && test ! -x alias && pytest --version")))
    assert result.exit_code == 0
    assert result.stdout.startswith("hello\n")


def test_environment(python, warm):
    result = python(
        """
        import json, os, sys, tempfile
        open(os.path.expanduser("~/x"), "w").close()
        assert tempfile.gettempdir() == os.environ["TMPDIR"]
        assert sys.dont_write_bytecode and sys.flags.utf8_mode and not sys.flags.hash_randomization
        print(json.dumps([os.getcwd(), os.environ["SANDBOX_WORK"], os.environ["MINE"], sys.argv[1], os.listdir()]))
        """,
        WORK,
        env={"MINE": WORK},
        tools={"hidden.py": File(b"")},
        warm=warm,
    )
    assert json.loads(result.stdout) == [*[result.workdir] * 4, ["main.py"]]


def test_stdin_larger_than_a_pipe(python, warm):
    data = bytes(range(256)) * 8192
    check = "import sys; print(sys.stdin.buffer.read() == bytes(range(256)) * 8192)"
    assert python(check, stdin=data, warm=warm).stdout == "True\n"
    assert python("print('unread')", stdin=data, warm=warm).stdout == "unread\n"


def test_a_question_ends_at_once(python, warm):
    result = python("city = input('City? ')", warm=warm)
    assert (result.stdout, result.exceeded) == ("City? ", None)
    assert "EOFError" in result.stderr
    assert python("print(input('City? '))", stdin=b"Oslo\n", warm=warm).stdout == "City? Oslo\n"


def test_text_is_utf8(python, warm):
    text = "“naïve” → ✓"
    source = f"import os; print(open('{text}').read(), input(), os.environ['T'], flush=True); os.write(1, b'\\xff')"
    result = python(source, files={text: File(text.encode())}, stdin=text.encode(), env={"T": text}, warm=warm)
    assert result.stdout == f"{text} {text} {text}\n\ufffd"


def test_the_report_comes_back(sandbox, warm):
    result = sandbox.run(pytest_job("def test_good(): pass\ndef test_bad(): assert 1 + 1 == 3", warm=warm))
    assert result.exit_code == 1
    assert b'tests="2"' in result.artifacts["junit.xml"]
    assert b"assert (1 + 1) == 3" in result.artifacts["junit.xml"]


def test_leaving_early_gives_no_report_rather_than_an_old_one(sandbox, warm):
    assert sandbox.run(pytest_job("def test_good(): pass", warm=warm)).artifacts
    result = sandbox.run(pytest_job("import os; os._exit(0)", warm=warm))
    assert (result.exit_code, result.artifacts) == (0, {})


def test_a_hung_test_is_named_with_its_line(sandbox):
    job = pytest_job("import time\ndef test_hangs():\n    time.sleep(60)", warm=True)
    for timeout in (1, 10):  # a busy machine may not reach the test in a second
        result = sandbox.run(replace(job, timeout=timeout))
        if "test_hangs" in result.stderr:
            break
    assert result.exceeded == "time"
    assert 'test_it.py", line 3 in test_hangs' in result.stderr


def test_artifacts_are_regular_files_within_the_limit(python):
    result = python("""
        import os
        os.chdir(os.environ["SANDBOX_OUT"])
        os.mkdir("sub")
        open("sub/kept", "w").write("yes")
        os.symlink("/etc/passwd", "link")
        os.symlink("/etc", "folder")
        os.mkfifo("fifo")
        open("sparse", "w").truncate(8 << 20)
    """)
    assert (result.exit_code, result.exceeded, result.artifacts) == (0, "artifacts", {"sub/kept": b"yes"})


@pytest.mark.parametrize(
    "files",
    [
        *({path: File(b"x")} for path in ("../x", "/x", "a/../../x", "", "a\0b", "n" * 300)),
        {"up": File(b"..", link=True), "up/x": File(b"x")},
        {"a": File(b""), "a/b": File(b"")},
        {"empty-link": File(b"", link=True)},
    ],
    ids=lambda files: ascii(list(files)[-1][:12]),
)
def test_bad_paths_are_refused_and_the_sandbox_lives(sandbox, files):
    with pytest.raises(JobRefused):
        sandbox.run(Job(files, ("true",)))
    assert sandbox.run(Job({}, ("ls", "-A"))).stdout == ""


def test_files_that_cannot_fit_are_refused(sandbox):
    with pytest.raises(JobRefused, match="33 MiB"):
        sandbox.run(Job({"big": File(bytes(33 * MIB))}, ("true",)))


def test_unchanged_files_are_sent_once(sandbox, monkeypatch):
    data = File(os.urandom(8 * MIB))
    sandbox.run(Job({"data": data}, ("true",)))
    sent, send = [], sandbox._transport.send
    monkeypatch.setattr(sandbox._transport, "send", lambda chunk: (sent.append(len(chunk)), send(chunk)))
    result = sandbox.run(Job({"moved/data": data, "new": File(b"new")}, ("wc", "-c", "moved/data")))
    assert result.stdout.split()[0] == str(8 * MIB)
    assert sum(sent) < 2000
