"""Every state of a session."""

import pytest

from tests.support.agents import delivers, fails, outcomes
from tests.support.stand_in import Fault
from tests.support.world import GOOD


def closes(work):
    """Its pull request is noticed, and costs no validation."""
    work.open_pull(GOOD, state="closed")
    work.complete()


def test_agents_follow_one_another_and_their_work_is_merged(world):
    started = world.clock.now()
    last = world.run(delivers(GOOD), delivers({"more.txt": "More.\n"}, draft=True), git_url=None)
    first, second = world.jules.sessions
    assert (last["status"], last["merged"], world.origin.read("more.txt")) == ("done", 2, "More.")
    assert first.request["prompt"] == "Do something interesting in this codebase"
    assert first.request["automationMode"] == "AUTO_CREATE_PR"
    assert first.created - started < 30
    assert 0 <= second.created - first.pull.merges[0][0] < 30
    assert [request.body["sha"] for request in world.github.seen("PUT")] == [first.pull.head, second.pull.head]
    assert [len(work.pull.comments) for work in (first, second)] == [1, 1]
    assert [status["state"] for status in world.github.statuses[first.pull.head]] == ["success"]
    assert last["history"][1] | {"pr": 2, "commit": world.origin.tip(), "status": "completed"} == last["history"][1]


def test_sessions_that_wait_for_a_person_are_sent_on(world):
    def plan(state):
        def script(work):
            work.state = state
            work.act("planGenerated", {"plan": {"id": "p", "steps": [{"title": "Think"}]}})
            yield lambda: work.approved
            closes(work)

        return script

    def question(state):
        def script(work):
            for number in range(2):
                work.state = state
                work.act("agentMessaged", {"agentMessage": f"Question {number}?"})
                work.act("somethingNew", {})
                yield work.message()
                yield 100  # it is slow to leave the state
            closes(work)

        return script

    def paused(work):
        work.state = "PAUSED"
        yield work.message()
        yield 100
        closes(work)

    world.jules.page_size = 2
    scripts = (
        plan("AWAITING_PLAN_APPROVAL"),
        plan("COMPLETED"),
        question("AWAITING_USER_FEEDBACK"),
        question("COMPLETED"),
    )
    assert outcomes(world.run(*scripts, paused)) == ["closed"] * 5
    assert [len(work.messages) for work in world.jules.sessions] == [0, 0, 2, 2, 1]
    assert world.logged("question")[0].message == "It asks: Question 0?"


def test_odd_states_early_404s_and_late_pull_requests_are_waited_out(world):
    def odd(work):
        work.hidden_until = work.created + 60
        for work.state in (None, "STATE_UNSPECIFIED", "PLANNING", "DAYDREAMING", 7, "QUEUED"):
            yield 100
        work.outputs.append({"somethingNew": {}})
        work.complete()
        yield 60
        closes(work)

    def unannounced(work):
        work.github.open_pull(GOOD, f"fork-{work.id}", repo="stranger/widget")
        work.open_pull(GOOD, announce=False)
        work.github.open_pull(GOOD)
        work.complete()
        yield 0

    world.jules.source, world.jules.page_size, world.github.page_size = "sources/github-acme-widget", 1, 1
    last = world.run(odd, unannounced)
    assert [(agent["outcome"], agent["pr"]) for agent in last["history"]] == [("closed", 1), ("merged", 3)]


def test_agents_that_bring_nothing_are_passed_over_with_the_reason(world):
    def breaks_down(work):
        work.open_pull(GOOD)
        work.act("sessionFailed", {"reason": "The VM \x1b[31mbroke."})
        work.state = "FAILED"
        yield 0

    def pesters(work):
        while True:
            work.state = "AWAITING_USER_FEEDBACK"
            work.act("agentMessaged", {"agentMessage": "Sure?"})
            yield work.message()

    def vanishes(work):
        yield 30
        work.deleted = True

    def points_at(url):
        def script(work):
            work.outputs.append({"pullRequest": {"url": url}})
            work.complete()
            yield 0

        return script

    elsewhere = "https://github.com/acme/other/pull/1", "https://example.invalid/acme/widget/pull/1"
    last = world.run(breaks_down, pesters, vanishes, *map(points_at, elsewhere))
    assert [(agent["outcome"], agent["reason"]) for agent in last["history"]] == [
        ("failed", "Jules says: The VM broke."),
        ("failed", "It keeps asking for a person. It last asked: Sure?"),
        ("failed", "The session has been deleted."),
        *[("no-pr", "It finished without a pull request.")] * 2,
    ]
    assert (len(world.jules.sessions[1].messages), world.github.seen("PUT")) == (3, [])


@pytest.mark.parametrize(("timeout", "seconds"), [(None, 3600), ("20", 1200)])
def test_a_timeout_moves_on_and_the_late_pull_request_is_never_merged(world, timeout, seconds):
    def fruitless(work):
        yield 900
        work.complete()

    last = world.run(delivers(GOOD, seconds=seconds + 100), fruitless, agent_timeout=timeout, poll=70)
    late, following = world.jules.sessions
    assert outcomes(last) == ["timeout", "no-pr"]
    assert [entry.session for entry in world.logged("agent_timeout")] == [late.id]
    assert following.created - late.created == pytest.approx(seconds, abs=1)
    assert (late.archived, late.pull.state, world.github.seen("pulls/1")) == (True, "open", [])


@pytest.mark.parametrize(("faults", "outcome"), [(4, "closed"), (1000, "timeout")])
def test_past_its_deadline_a_session_gets_one_more_chance_to_be_read(world, faults, outcome):
    def wake(entry):
        if entry.event == "agent_created":
            world.clock.sleep(8 * 3600)
            world.jules.on(r"GET .*/sessions/\d+$", Fault(), times=faults)

    world.on_entry = wake
    assert outcomes(world.run(delivers(GOOD, state="closed"))) == [outcome]


def test_activities_are_put_in_order_by_their_times_and_not_their_spelling(world):
    def asks(work):
        work.state = "AWAITING_USER_FEEDBACK"
        for question, seconds in (("Last?", "00.120000001"), ("First?", "00"), ("Between?", "00.119")):
            work.act("agentMessaged", {"agentMessage": question})
            work.activities[-1]["createTime"] = f"2026-03-01T09:00:{seconds}Z"
        yield work.message()
        closes(work)

    world.run(asks)
    assert [entry.message for entry in world.logged("question")] == ["It asks: Last?"]


def test_many_fruitless_agents_pause_the_loop(world):
    last = world.run(fails, max_sessions=50)
    assert (last["status"], last["pause"]["cause"], len(world.jules.sessions)) == ("paused", "failures", 10)
