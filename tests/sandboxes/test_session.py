"""The host does not trust what a runner sends."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from selfcorrect_sandboxes import Job, Limits, SandboxDied, bootstrap
from selfcorrect_sandboxes.connection import SandboxConnection


class Scripted:
    stderr_tail = ""
    closed = False

    def __init__(self, replies):
        self.receive = io.BytesIO(replies).read

    def send(self, data):
        pass

    def close(self):
        self.closed = True


def frame(**message):
    data = json.dumps(message).encode()
    return len(data).to_bytes(4) + data


def outcome(artifacts):
    return frame(exit_code=0, stdout="", stderr="", seconds=0, exceeded=None, artifacts=artifacts)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (b"\xff\xff\xff\xff", "over the limit"),
        (b"\0\0\0\1?", "Expecting value"),
        (outcome({"huge": 2**40}), "more artifacts"),
        (outcome({"../up": 0}), "malformed"),
        (outcome({"short": 5}) + b"abc", "closed"),
    ],
    ids=["long", "garbled", "huge", "escaping", "cut-off"],
)
def test_a_bad_reply_ends_the_sandbox(reply, reason):
    transport = Scripted(frame(workdir="/w") + frame(missing=[]) + reply)
    sandbox = SandboxConnection("docker", transport, bootstrap.build_runner_settings(Limits()), ())
    with pytest.raises(SandboxDied, match=reason):
        sandbox.run(Job({}, ("true",)))
    assert transport.closed


values = st.recursive(
    st.none() | st.integers() | st.floats() | st.text("a./", max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("a./", max_size=5), inner, max_size=2),
    max_leaves=4,
)


@pytest.mark.slow
@given(values.map(outcome) | st.binary(max_size=12))
def test_any_reply_is_a_result_with_paths_inside_or_ends_the_sandbox(reply):
    transport = Scripted(frame(workdir="/w") + frame(missing=[]) + reply + b"content")
    try:
        done = SandboxConnection("docker", transport, bootstrap.build_runner_settings(Limits()), ()).run(
            Job({}, ("true",))
        )
    except SandboxDied:
        assert transport.closed
    else:
        assert all(part not in ("", "..") for name in done.artifacts for part in name.split("/"))
