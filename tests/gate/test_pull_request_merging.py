"""From a pass to a merge on GitHub: only what passed, only as its rules allow, and once."""

import pytest

from selfcorrect import EnvironmentFailure
from selfcorrect.config.load import user_config_file
from tests.support.github_server import refusal
from tests.support.stand_in import Fault
from tests.support.world import BAD, GOOD


@pytest.mark.parametrize("moment", ["POST .*statuses", "PUT"])
def test_a_head_that_turns_bad_after_it_passed_is_not_merged(world, validate, moment):
    pull = world.github.open_pull(GOOD)
    world.github.on(moment, lambda: world.github.push(pull, BAD))
    assert (validate(merge=True).status, pull.merges) == ("failed", [])


def test_a_base_that_moves_is_validated_again_and_a_last_moment_move_is_noticed(world, validate, validator):
    world.github.open_pull(GOOD)
    world.github.on("pulls/1$", lambda: world.origin.commit({"during.txt": ""}), skip=2)
    world.github.on("statuses", lambda: world.origin.commit({"after.txt": ""}))
    world.github.on("PUT", lambda: world.origin.commit({"too-late.txt": ""}))
    result = validate(merge=True)
    assert [len(merge.after.tree) for merge in validator.merges] == [3, 4, 5]
    assert (result.status, result.merged, "not the tree that passed" in result.message) == ("failed", True, True)


def test_nothing_comes_between_the_last_look_at_the_base_and_the_merge(world, validate, validator):
    world.github.open_pull(GOOD)
    validate(merge=True)
    [merge] = world.github.seen("PUT")
    look = world.github.requests[world.github.requests.index(merge) - 1]
    assert (look.path.endswith("ref/heads/main"), look.time) == (True, merge.time)


def test_a_pull_request_that_is_retargeted_is_not_merged(world, validate, validator):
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
def test_a_passing_refusal_or_a_lost_answer_ends_in_one_merge(world, validate, validator, fault):
    pull = world.github.open_pull(GOOD, unknown_for=5)
    world.github.on("PUT", fault)
    assert (validate(merge=True).merged, len(pull.merges)) == (True, 1)
    assert (len(world.github.seen("PUT")), len(validator.merges)) == (1 if fault.carried_out else 2, 1)


def test_a_merge_that_landed_while_the_pull_request_reads_open_is_not_repeated(world, validate, validator):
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
def test_githubs_own_rules_are_respected(world, validate, validator, facts, order, reason):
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
def test_a_merge_that_can_never_work_says_what_to_change(world, validate, validator, fault, advice):
    world.github.open_pull(GOOD)
    world.github.on("PUT", fault)
    with pytest.raises(EnvironmentFailure, match=advice):
        validate(merge=True)


@pytest.mark.parametrize(("state", "other_checks"), [("has_hooks", "wait"), ("unstable", "ignore")])
def test_what_github_can_merge_is_merged(world, validate, validator, state, other_checks):
    user_config_file().parent.mkdir()
    user_config_file().write_text(f"[jules]\nother_checks = '{other_checks}'")
    world.github.open_pull(GOOD, mergeable_state=state)
    assert validate(merge=True).merged


def test_a_head_that_the_api_does_not_show_yet_is_waited_for(world, validate, validator):
    pull = world.github.open_pull(GOOD)
    old, new = pull.head, world.github.push(pull, {"more.txt": ""}).head
    pull.head = old
    world.github.on("pulls/1$", lambda: setattr(pull, "head", new), skip=3)
    assert validate(merge=True).merged
    assert [merge.head for merge in validator.merges] == [new]


def test_a_base_that_never_rests_is_given_up(world, validate, validator):
    pull = world.github.open_pull(GOOD)
    world.github.on("statuses", lambda: world.origin.commit({"log.txt": str(len(validator.merges))}), times=1000)
    result = validate(merge=True)
    assert (result.status, len(validator.merges), pull.merges) == ("rejected", 8, [])
