import json
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from benchmarks.humaneval import proxy as proxy_module
from benchmarks.humaneval.plot import solved_over_time
from benchmarks.humaneval.proxy import Proxy
from benchmarks.humaneval.replies import Account, Cache, Cost, chunk_of, text_of
from benchmarks.humaneval.table import Score, paired_interval, wilson
from tests.support.model_server import ModelServer, Scripted
from tests.support.project import block, prompt_of

ROOT = Path(__file__).parents[2]


def record(number, function, example, hidden):
    def check(line):
        return f"def check({function}):\n    assert {line}\n\ncheck({function})"

    return {
        "task_id": f"Python/{number}",
        "entry_point": function,
        "prompt": f'def {function}(x):\n    """Do as the name says."""\n',
        "example_test": check(example),
        "test": check(hidden),
    }


@pytest.mark.no_search
def test_arms_are_scored_on_hidden_tests_and_nothing_is_paid_for_twice(project):
    records = [
        record(0, "double", "double(2) == 4", "double(31) == 62"),
        record(4, "square", "square(2) == 4", "square(31) == 961"),
        record(2, "unseen", "unseen(2)", "unseen(31)"),
    ]
    project.write({"data.jsonl": "\n".join(map(json.dumps, records))})

    def answer(request):
        return block(f"def {'double' if 'double' in prompt_of(request) else 'square'}(x):\n    return x + x")

    with ModelServer(answer) as server:
        options = ["--model", "scripted", "--api-base", server.url, "--work", project.root / "work"]
        command = [sys.executable, "-m", "benchmarks.humaneval", project.root / "data.jsonl", *options]
        command += ["--sandbox", "local" if project.sandbox == "local" else "auto"]
        first = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
        asked = json.dumps(server.requests)
        second = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    rows = [line.split(" | ")[:3] for line in first.splitlines()[-3:]]
    assert rows == [[f"| {arm}", "2", "1 of 2 (50%)"] for arm in ("ours", "one-shot", "resampling")]
    assert "(31)" not in asked
    assert "unseen" not in asked
    assert json.dumps(server.requests) == asked
    assert second.splitlines()[-3] == first.splitlines()[-3]


def read(proxy, until=None):
    request = {"model": "scripted", "messages": [{"role": "user", "content": "Count."}], "stream": True}
    headers, text = {"Authorization": f"Bearer {proxy.key}"}, ""
    with httpx.stream("POST", f"{proxy.url}/chat/completions", json=request, headers=headers, trust_env=False) as reply:
        for line in reply.iter_lines():
            if (text := text + text_of(chunk_of(line))) == until:
                break
    return text


@pytest.mark.slow
def test_a_reply_that_was_not_read_to_its_end_serves_only_those_who_stop_there_too(tmp_path, monkeypatch):
    cache = Cache(tmp_path)
    with ModelServer(lambda _: "one\ntwo\n") as server, Proxy(server.url, None, "m", cache).serving() as proxy:
        proxy.account = Account(tmp_path / "account")
        assert read(proxy) == read(proxy) == "one\ntwo\n"
        assert (len(server.requests), proxy.spent().requests, proxy.spent().reply_tokens) == (1, 1, 2)

        [kept] = tmp_path.glob("*.json")
        whole = json.loads(kept.read_text())
        kept.write_text(json.dumps({**whole, "lines": whole["lines"][:1], "is_whole": False}))
        assert read(proxy, until="one\n") == "one\n"
        assert (len(server.requests), proxy.spent().reply_tokens) == (1, 1)

        monkeypatch.setattr(proxy_module, "PATIENCE", 0)
        assert [read(proxy), read(proxy)] == ["one\n", "one\ntwo\n"]
        assert len(server.requests) == 2


def test_a_reply_that_failed_or_broke_off_is_not_kept(tmp_path):
    script = [Scripted("busy", status=503), Scripted("on", finish_reason=None), "one"]
    with ModelServer(script) as server, Proxy(server.url, None, "m", Cache(tmp_path)).serving() as proxy:
        assert [read(proxy) for _ in range(4)] == ["", "on", "one", "one"]


@pytest.mark.parametrize(("counts", "interval"), [((81, 263), (0.2553, 0.3662)), ((0, 20), (0, 0.1611))])
def test_wilson_intervals(counts, interval):
    assert wilson(*counts) == pytest.approx(interval, abs=1e-4)


def test_the_interval_of_a_paired_difference():
    # Agresti's example of two surveys of 1,600 people, whose Wald interval is 0.021 to 0.059.
    assert paired_interval(150, 86, 1600) == pytest.approx((0.021, 0.059), abs=5e-4)


def test_a_task_counts_as_solved_from_the_limit_that_lets_it_finish():
    score = Score("arm", frozenset(), frozenset({1, 3}), Cost(), {1: 2, 2: 5, 3: 9})
    assert solved_over_time(score) == [(0, 0), (6, 1), (12, 1), (16, 2)]
