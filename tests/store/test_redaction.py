import json

import pytest

import selfcorrect
from selfcorrect.config.load import user_redactor
from selfcorrect.core.events import Replied, Streamed
from selfcorrect.core.redaction import Redactor
from selfcorrect.report.event_log import open_event_log
from tests.support.project import Script
from tests.support.samples import BROKEN, returning

KEY = "-----BEGIN RSA PRIVATE KEY-----\n" + "MIIEow+/" * 8 + "\nAoGBAKx9==\n-----END RSA PRIVATE KEY-----\n"
MASKED_KEY = "-----BEGIN RSA PRIVATE KEY-----\n[redacted]\n[redacted]\n-----END RSA PRIVATE KEY-----\n"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("key=sk-proj-" + "Ab1" * 10, "key=[redacted]"),
        ("'AKIA" + "ABCD1234" * 2 + "'", "'[redacted]'"),
        ("Authorization: Bearer " + "abc123" * 5, "Authorization: Bearer [redacted]"),
        ("https://me:p@ss@host/a@b", "https://me:[redacted]@host/a@b"),
        ("open \x1b[1mses\x1b[0mame now", "[redacted] now"),
        (KEY, MASKED_KEY),
    ],
    ids=["token", "aws", "bearer", "url", "coloured", "private key"],
)
def test_secrets_are_masked(text, masked):
    assert Redactor(["open sesame"]).redact_text(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "task-runner-with-a-very-long-name-1 http://localhost:8000/a@b \x1b[31mred",
        'HEAD = "-----BEGIN PRIVATE KEY-----"\nTAIL = "-----END PRIVATE KEY-----"\n',
    ],
)
def test_ordinary_text_stays(text):
    assert Redactor(["short"]).redact_text(text + "short") == text + "short"


def test_which_variables_count_as_secret(monkeypatch):
    secret = ["OPENAI_API_KEY", "PGPASSWORD", "GH_TOKEN", "AWS_SECRET_ACCESS_KEY", "DB_PASS"]
    harmless = ["PWD", "TOKENIZERS_PARALLELISM", "SSH_AUTH_SOCK", "API_KEY_FILE", "KEYBOARD"]
    for name in (*secret, *harmless):
        monkeypatch.setenv(name, f"value-of-{name.lower()}")
    redactor = user_redactor()
    assert [
        name for name in (*secret, *harmless) if "value" not in redactor.redact_text(f"value-of-{name.lower()}")
    ] == secret


@pytest.mark.parametrize("size", [1, 7, 50])
def test_pieces_of_a_stream_cannot_split_a_secret(tmp_path, monkeypatch, size):
    monkeypatch.setenv("MY_TOKEN", "open sesame")
    reply = f"Say open sesame.\n{KEY}Again: open sesame"
    with open_event_log(tmp_path / "events") as log:
        for start in range(0, len(reply), size):
            log(Streamed(reply[start : start + size]))
        log(Replied("draft", "model", "prompt", reply, 1, 1, 0, None))

    *pieces, whole = map(json.loads, (tmp_path / "events").read_text().splitlines())
    assert "".join(piece["text"] for piece in pieces) == whole["reply"]
    assert whole["reply"] == f"Say [redacted].\n{MASKED_KEY}Again: [redacted]"


@pytest.mark.no_search
def test_a_reply_with_a_secret_in_it_is_recalled_exactly(project, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "open sesame")
    project.write(BROKEN).fix(Script(returning("a + b  # open sesame")), autonomy="report")
    assert b"open sesame" not in (project.root / ".selfcorrect/runs.db").read_bytes()

    assert selfcorrect.resume(dir=project.root, autonomy="auto").passed  # the model's server is gone
    assert project.read("calc.py").endswith("a + b  # open sesame\n")


def test_a_sealed_value_is_of_no_use_without_the_secret():
    sealed = Redactor(["open sesame"]).seal("Say open sesame.", "run")
    assert Redactor(["another one"]).unseal(sealed, "run") is None
