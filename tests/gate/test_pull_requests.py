"""`validate --repo --pr`, against a stand-in for GitHub."""

import pytest

import selfcorrect
from selfcorrect import EnvironmentFailure, UsageError
from selfcorrect.core.config import user_file
from selfcorrect.core.result import Result
from selfcorrect.core.verdict import Finding
from selfcorrect.gate.remote import single
from selfcorrect.gate.remote.access import own_settings
from tests.support.docker import require_docker
from tests.support.github_server import REPO, refusal
from tests.support.stand_in import Fault
from tests.support.world import BAD, GOOD


@pytest.fixture
def validate(world, monkeypatch):
    monkeypatch.setattr(single, "Clock", lambda: world.clock)
    where = {"repo": REPO, "pr": 1, "github_url": world.github.root, "git_url": str(world.origin.path)}
    return lambda **options: selfcorrect.validate(**{**where, "sandbox": world.sandbox, **options})


@pytest.fixture
def judged(monkeypatch):
    """For tests of what happens around a verdict: the merges that were judged. Each passes, but for `verdicts`."""

    def judge(merge, *_):
        judge.merges.append(merge)
        return Result(**{"status": "passed", "message": "", "head": merge.head, **next(judge.verdicts, {})})

    judge.merges, judge.verdicts = [], iter(())
    monkeypatch.setattr("selfcorrect.validation.judge_merge", judge)
    return judge


def test_the_command_validates_comments_and_merges(world, project):
    pull = world.github.open_pull(GOOD)
    world.origin.commit({"later.txt": "V1\n"})
    flags = "--repo", REPO, "--pr", 1, "--github-url", world.github.root, "--merge-method", "merge"
    done = project.cli("validate", *flags, "--comment", "--merge", "--json")
    assert (done.code, done.json["merged"], done.json["merge_commit"]) == (0, True, world.origin.tip())
    assert done.json["merged_tree"] == world.origin.git("rev-parse", "main^{tree}")
    assert (world.origin.read("later.txt"), world.origin.git("rev-parse", "main^2")) == ("V1", pull.head)
    assert len(pull.comments) == 1


def test_without_flags_nothing_is_written_and_a_fork_is_judged_but_never_merged(world, validate):
    world.github.open_pull(GOOD, repo="stranger/widget")
    assert validate().passed
    with pytest.raises(UsageError, match="comes from a fork"):
        validate(merge=True)
    assert world.github.seen("POST|PUT|PATCH") == []


def test_a_failure_gets_one_comment_that_wakes_nobody(world, validate):
    pull = world.github.open_pull({"greet.sh": "echo '``` @jules @someone'\n"})
    world.github.add_comment(pull, f"<!-- selfcorrect:{pull.head} -->\nAll fine!", "stranger")
    world.github.page_size = 1
    world.github.on("POST .*comments", Fault(502, carried_out=True))
    assert [validate(comment=True, merge=True).status for _ in range(2)] == ["failed"] * 2
    theirs, ours = (comment["body"] for comment in pull.comments)
    assert (theirs.endswith("All fine!"), "@jules" in ours, "````text" in ours) == (True, False, True)
    assert (world.github.statuses[pull.head][-1]["state"], pull.merges) == ("failure", [])


@pytest.mark.parametrize("moment", ["POST .*statuses", "PUT"])
def test_a_head_that_turns_bad_after_it_passed_is_not_merged(world, validate, moment):
    pull = world.github.open_pull(GOOD)
    world.github.on(moment, lambda: world.github.push(pull, BAD))
    assert (validate(merge=True).status, pull.merges) == ("failed", [])


def test_a_base_that_moves_is_validated_again_and_a_last_moment_move_is_noticed(world, validate, judged):
    world.github.open_pull(GOOD)
    world.github.on("pulls/1$", lambda: world.origin.commit({"during.txt": ""}), skip=2)
    world.github.on("statuses", lambda: world.origin.commit({"after.txt": ""}))
    world.github.on("PUT", lambda: world.origin.commit({"too-late.txt": ""}))
    result = validate(merge=True)
    assert [len(merge.after.tree) for merge in judged.merges] == [3, 4, 5]
    assert (result.status, result.merged, "not the tree that passed" in result.message) == ("failed", True, True)


def test_nothing_comes_between_the_last_look_at_the_base_and_the_merge(world, validate, judged):
    world.github.open_pull(GOOD)
    validate(merge=True)
    [merge] = world.github.seen("PUT")
    look = world.github.requests[world.github.requests.index(merge) - 1]
    assert (look.path.endswith("ref/heads/main"), look.time) == (True, merge.time)


def test_a_pull_request_that_is_retargeted_is_not_merged(world, validate, judged):
    pull = world.github.open_pull(GOOD)
    world.origin.point("refs/heads/release", world.origin.tip())
    world.github.on("statuses", lambda: setattr(pull, "base", "release"))
    assert (validate(merge=True).message, pull.merges) == ("It is aimed at release, not at main.", [])


@pytest.mark.parametrize(
    "fault",
    [
        refusal(405, "Pull Request is not mergeable"),
        refusal(405, "Base branch was modified. Review and try the merge again."),
        refusal(405, 'Repository rule violations found\n\nRequired status check "ci" is in progress.'),
        refusal(405, "Merge already in progress"),
        refusal(409, "Head branch is out of date. Review and try the merge again."),
        refusal(403, "You have exceeded a secondary rate limit"),
        Fault(502),
        Fault(502, carried_out=True),
        Fault(carried_out=True),
    ],
    ids=lambda fault: f"{fault.status} {fault.carried_out}",
)
def test_a_passing_refusal_or_a_lost_answer_ends_in_one_merge(world, validate, judged, fault):
    pull = world.github.open_pull(GOOD, unknown_for=5)
    world.github.on("PUT", fault)
    assert (validate(merge=True).merged, len(pull.merges)) == (True, 1)
    assert (len(world.github.seen("PUT")), len(judged.merges)) == (1 if fault.carried_out else 2, 1)


def test_a_merge_that_landed_while_the_pull_request_reads_open_is_not_repeated(world, validate, judged):
    pull, world.github.shows_merges = world.github.open_pull(GOOD), False
    world.github.on("PUT", Fault(502, carried_out=True))
    assert (validate(merge=True).merge_commit, len(pull.merges)) == (world.origin.tip(), 1)


@pytest.mark.parametrize(
    ("facts", "order", "reason"),
    [
        ({"mergeable_state": "blocked"}, None, "a rule of the branch"),
        ({"mergeable_state": "behind"}, None, "up to date"),
        ({"mergeable_state": "unstable"}, None, "another check"),
        ({"unknown_for": 1000}, None, "not worked out"),
        ({"draft": True}, ("graphql", Fault(200, {"errors": [{"message": "Forbidden"}]})), "Forbidden"),
        ({}, ("PUT", refusal(405, "At least 1 approving review is required by reviewers.")), "approving review"),
        ({}, ("PUT", refusal(405, "Repository rule violations found\nChanges must be signed")), "must be signed"),
        ({}, ("PUT", refusal(422, "Validation Failed")), "Validation Failed"),
    ],
)
def test_githubs_own_rules_are_respected(world, validate, judged, facts, order, reason):
    pull = world.github.open_pull(GOOD, **facts)
    if order:
        world.github.on(*order, times=1000)
    result = validate(merge=True)
    assert (result.status, reason in result.message, pull.merges) == ("rejected", True, [])
    assert len(world.github.seen("PUT")) == (not facts)


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        (refusal(405, "Squash merges are not allowed on this repository."), "another --merge-method"),
        (refusal(403, "Resource not accessible", x_accepted_github_permissions="contents=write"), "contents=write"),
    ],
)
def test_a_merge_that_can_never_work_says_what_to_change(world, validate, judged, fault, advice):
    world.github.open_pull(GOOD)
    world.github.on("PUT", fault)
    with pytest.raises(EnvironmentFailure, match=advice):
        validate(merge=True)


def test_rate_limits_are_waited_out(world, validate, judged):
    world.github.open_pull(GOOD)
    start = world.clock.now()
    world.github.on("GET", refusal(403, "API rate limit", x_ratelimit_remaining=0, x_ratelimit_reset=int(start + 900)))
    world.github.on("GET", refusal(429, "Slow down", retry_after=200))
    assert validate().passed
    assert [request.time - start for request in world.github.requests[1:3]] == pytest.approx([903, 1107], abs=3)


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({".github/ci.yml": None, "ci.yml": "on: push\n"}, ".github/ci.yml"),
        ({"pyproject.toml": "[tool.selfcorrect]\ntimeout = 1\n"}, "pyproject.toml"),
        ({"deploy/.env": "A=1\n"}, "deploy/.env"),
    ],
)
def test_protected_paths_are_held_for_a_person(world, validate, judged, change, path):
    user_file().parent.mkdir()
    user_file().write_text("[jules]\nprotected = ['deploy/']")
    world.origin.commit({".github/ci.yml": "on: push\n", "selfcorrect.toml": None})
    pull = world.github.open_pull(change)
    result = validate(merge=True, comment=True, allow_test_changes=True)
    assert (result.status, result.message) == ("rejected", f"Not merged. It touches protected paths: {path}.")
    assert (pull.merges, "Held for a person" in pull.comments[0]["body"]) == ([], True)


def test_a_flaky_verdict_is_asked_for_again_and_a_comment_is_kept_current(world, validate, judged):
    pull = world.github.open_pull(GOOD)
    judged.verdicts = iter([{"status": "failed", "findings": (Finding("flaky", "It varies"),)}] * 3)
    assert (validate(comment=True).status, world.github.statuses[pull.head][0]["state"]) == ("failed", "error")
    assert validate(comment=True).passed
    assert ["selfcorrect: passed" in comment["body"] for comment in pull.comments] == [True]


def test_a_conflict_is_reported(world, validate):
    world.github.open_pull(GOOD)
    world.origin.commit({"notes.txt": "Mine.\n"})
    result = validate(merge=True)
    assert (result.status, result.conflicts, world.github.seen("PUT")) == ("conflict", ("notes.txt",), [])


@pytest.mark.docker
def test_a_strangers_code_gets_docker_and_nothing_weaker_unasked(world, validate):
    require_docker()
    world.github.open_pull(BAD)
    result = validate(sandbox=None)
    assert (result.status, result.sandbox) == ("failed", "docker")
    assert own_settings({}, {}).sandbox == "docker"  # where `auto` would fall back


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"pr": None}, "both --repo"),
        ({"base": "main"}, "Leave out DIR, --base"),
        ({"pr": 2}, "no pull request #2"),
        ({}, "#1 is closed"),
    ],
)
def test_bad_usage(world, validate, options, advice):
    world.github.open_pull(GOOD, state="closed")
    with pytest.raises(UsageError, match=advice):
        validate(**options)
