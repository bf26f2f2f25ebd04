"""What the user can read of a loop: its status, its log and its alerts."""

import json
from contextlib import closing
from datetime import datetime

from selfcorrect.workflows.iterate.event_log import AlertSender, IterateLog, read_log
from selfcorrect.workflows.iterate.state import StateFolder
from selfcorrect.workflows.iterate.status import format_status, read_status
from tests.support.agents import delivers, fails
from tests.support.stand_in import Fault
from tests.support.world import BAD, GOOD


def seconds(timestamp):
    return datetime.fromisoformat(timestamp).timestamp()


def test_the_stored_status_follows_an_agent_from_pending_to_completed(world):
    seen = []

    def look():
        seen.append(read_status({"state_dir": str(world.state_dir)}, world.clock.now()))

    world.jules.on("POST", look)
    world.jules.on(r"GET .*/sessions/\d+$", look)
    last = world.run(delivers(GOOD))
    [work], [agent] = world.jules.sessions, last["history"]
    assert [each["agent"]["status"] for each in seen] == ["pending", "running"]
    assert (agent["status"], agent["session"], agent["prompt"]) == ("completed", work.id, work.request["prompt"])
    assert seconds(agent["started"]) <= work.created < seconds(agent["ended"]) <= world.clock.now()
    quota = last["quota"]
    assert (quota["limit"], quota["used"], quota["remaining"]) == (100, 1, 99)
    assert (quota["updated"], seconds(quota["resets"])) == (agent["started"], seconds(agent["started"]) + 24 * 3600)


def test_the_log_and_the_screen_say_what_became_of_each_agent(world):
    world.jules.on("POST", Fault(500, {"error": {"message": "Out of order"}}))
    last = world.run(delivers(GOOD), delivers(BAD), max_revisions=0)
    log = [json.loads(line) for line in StateFolder(world.state_dir).log_path.read_text().splitlines()]
    first, second = (work.id for work in world.jules.sessions)
    main = [each for each in log if each["event"] in ("error", "agent_created", "pr_merged", "pr_rejected")]
    assert [(each["event"], each["agent"], each["session"], each["pr"]) for each in main] == [
        ("error", 1, None, None),
        ("agent_created", 1, first, None),
        ("pr_merged", 1, first, 1),
        ("agent_created", 2, second, None),
        ("pr_rejected", 2, second, 2),
    ]
    assert "500: Out of order" in main[0]["error"]
    assert seconds(main[1]["time"]) == world.jules.sessions[0].created // 1
    screen = "\n".join(format_status(last))
    assert all(words in screen for words in ("1 merged, 1 rejected", "#1, merged", "#2, rejected", "checks::greets"))


def test_an_alert_that_does_not_arrive_is_said_and_stops_nothing(world):
    world.github.on("POST /alerts", Fault(500))
    last = world.run(fails, max_failures=1, alerts=[f"json://127.0.0.1:{world.github.port}/alerts"])
    assert (last["status"], len(world.github.seen("/alerts"))) == ("paused", 1)
    assert "could not be delivered" in world.entries[-1].message


def test_the_log_keeps_its_newest_lines_in_bounded_files_and_survives_a_cut_one(world, tmp_path):
    (folder := tmp_path / "log").mkdir()
    with closing(
        IterateLog(path := folder / "events", "a/b", world.clock, str, AlertSender(()), lambda entry: None)
    ) as log:
        for number in range(1, 801):
            log.write("notice", "x" * 1000, (number, None, None))
    path.write_bytes(path.read_bytes()[:-9])
    kept = [entry.agent for entry in read_log(path)]
    assert kept == list(range(kept[0], 800))
    assert 4 * 128 < sum(file.stat().st_size for file in folder.iterdir()) / 1024 <= 5 * 128
