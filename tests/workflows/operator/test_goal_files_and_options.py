"""Goals, profiles and options as people write them."""

import pytest

import selfcorrect
from selfcorrect import Profile, UsageError
from selfcorrect.config.load import user_config_file
from selfcorrect.workflows.operator.goals import read_goals
from tests.support.coding_agents import goal
from tests.support.samples import BROKEN


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_goals_are_read_as_people_save_them(tmp_path, encoding):
    text = (
        "[[Goals]]\nType = 'Bug Fix'\ndescription = ' Naïve sum '\nacceptance = ' $\u00a0make, now'\nMax-Attempts = 2\n"
    )
    (path := tmp_path / "GOALS.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    [found] = read_goals(path)
    assert (found.type, found.slug, found.commands, found.max_attempts) == ("bugfix", "naive-sum", ("make, now",), 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no goal"),
        ("type = 'bugfix'", "belongs to no goal"),
        ("format = 2\n" + goal(), "reads 1"),
        (goal() + goal("chore"), "`type` in goal 2 .* 'bugfix', 'feature' or 'refactor'"),
        (goal(description=" "), "`description` .* empty"),
        (goal(acceptence=[]), "Did you mean `acceptance`"),
        (goal(acceptance=["$ "]), "give a shell command"),
        (goal(acceptance=["$ grep “a” b"]), "curly quote"),
        (goal(acceptance=["fine", "$pytest"]), r"`acceptance\[2\]` .* starts with `\$` and a space"),
        (goal(acceptance="$ a\n$ b"), "an item of its own"),
        (goal(allow=[]), "leave it out to allow all"),
        (goal(allow=["src\\*.py"]), "forward slashes"),
        (goal() + goal(max_attempts=99), "goal 2 is above your ceiling"),
        (goal() + goal().replace("[[goal]]", "[[goals]]"), "loses their order"),
    ],
)
def test_a_bad_goal_is_refused_before_any_is_begun(operator, project, text, cause):
    with pytest.raises(UsageError, match=cause):
        operator.set_up(BROKEN, text).run({})
    assert (operator.calls, (project.root / ".selfcorrect").exists()) == ([], False)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"agent_on_host": None}, "--agent-image IMAGE .* --agent-on-host"),
        ({"agent_command": None}, "Name one agent"),
        ({"agent": "aidr"}, "Did you mean aider"),
        ({"agent_command": "no-such-agent {prompt}"}, "not found"),
        ({"agent_command": "sh -c 'agent {prompt}'"}, "would be run as code"),
        ({"agent_command": "bash -lc 'agent {prompt_line}'"}, "would be run as code"),
        ({"agent_command": "agent 'x"}, "no closing quotation"),
        ({"agent_command": "true --key {api_key}"}, "process list"),
        ({"agent_command": "true --model {model}"}, "Give --model"),
        ({"agent_deny": "("}, "regular expression"),
        ({"agent_deny": "a{99999999999}"}, "regular expression"),
        ({"agent_network": "host"}, "is for a container"),
        ({"agent_image": "any", "agent_env": "NOT_SET_ANYWHERE"}, "not set"),
        ({"agent_image": "any", "agent_env": "KEY=hunter2"}, "without values"),
    ],
)
def test_bad_options_are_refused(operator, settings, cause):
    with pytest.raises(UsageError, match=cause):
        operator.set_up(BROKEN).run({}, **settings)


def test_it_needs_a_repository(operator, project):
    project.write({**BROKEN, "GOALS.toml": goal()})
    with pytest.raises(UsageError, match="`operate` needs a git repository"):
        operator.run({})


def test_a_project_cannot_choose_the_agent(operator, project):
    operator.set_up({**BROKEN, "selfcorrect.toml": "agent_command = 'true'\nagent_on_host = true"})
    with pytest.raises(UsageError, match="A project may not set"):
        selfcorrect.operate(project.root / "GOALS.toml")


def test_a_users_profile_is_found_by_name_and_beats_the_default_command(operator, project):
    (folder := user_config_file().with_name("agents")).mkdir(parents=True)
    (folder / "Mine.toml").write_text(f"Command = '''{operator.command}'''", encoding="utf-16")
    user_config_file().write_text("agent_command = 'no-such-agent'\nagent_image = 'no-such-image'")
    operator.set_up(BROKEN, goal(max_attempts=1)).run({}, agent="mine")
    assert len(operator.calls) == 1


@pytest.mark.parametrize("name", ["aider", "mini-swe-agent", "codebuff", "selfcorrect"])
def test_the_built_in_profiles_pass_the_prompt_on(name):
    assert Profile.load(name).command.count("{prompt}") == 1
