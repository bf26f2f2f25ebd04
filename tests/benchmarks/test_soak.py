import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks import soak
from selfcorrect.core.verdict import Verdict
from tests.support.docker import require_namespaces

pytestmark = pytest.mark.slow

SHORT = ["--count", "20", "--sandbox", "local"]


def test_a_short_soak_finds_nothing():
    require_namespaces()
    command = [sys.executable, "-m", "benchmarks.soak", *SHORT]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["No wrong verdict, and no growth."]), done


def test_it_would_notice_a_wrong_verdict_and_a_leak(monkeypatch, capsys):
    require_namespaces()
    with ExitStack() as leaked:
        monkeypatch.setattr(soak, "validate", lambda *_: leaked.enter_context(Path(__file__).open()) and Verdict())
        assert soak.main(SHORT) == 1
    printed = capsys.readouterr().out
    assert "(good) gave None" in printed
    assert "Growth in `Files`" in printed
