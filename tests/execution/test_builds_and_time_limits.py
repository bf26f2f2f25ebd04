"""What the sandbox manager adds to a job: the build's outputs, a fallback environment, and a time limit that fits."""

import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from selfcorrect.config.schema import Settings
from selfcorrect.core.events import Step
from selfcorrect.core.tree import Tree
from selfcorrect.dependencies.environment import Build, DefaultLimits, EnvironmentSpec
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect_sandboxes import Environment, File, Install, InstallStep, Job, SandboxUnavailable
from tests.support.docker import require_namespaces

pytestmark = pytest.mark.slow

BASE = Tree({"app/in.txt": File(b"one"), "app/test.txt": File(b"the test"), "app/notes.txt": File(b"")})
BUILD = "grep -q . in.txt || { echo 'in.txt:1: error: it is empty'; exit 1; }; cp in.txt out.txt; echo x > test.txt"


@pytest.fixture
def events():
    return []


@pytest.fixture
def start(monkeypatch, tmp_path, events):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return lambda **settings: closing(SandboxManager(require_namespaces(), Settings(**settings), BASE, events.append))


def shell(sandboxes, script, tree=BASE):
    return sandboxes.run(Job(tree, ("sh", "-c", script)))


def built(tree, request):
    inputs = tree.without(["app/notes.txt"])
    return EnvironmentSpec(
        Environment(), build=Build(("sh", "-c", BUILD), inputs, "app", protected=frozenset({"app/test.txt"}))
    )


def test_a_build_runs_again_only_when_its_inputs_change(start, events):
    def outputs(sandboxes, tree):
        assert sandboxes.ensure_environment(tree, built) is None
        errors = sandboxes.ensure_built(tree)
        builds = events.count(Step("Building the project"))
        return errors or shell(sandboxes, "cat app/out.txt app/test.txt", tree).stdout, builds

    with start() as sandboxes:
        assert outputs(sandboxes, BASE) == ("onethe test", 1)
        assert outputs(sandboxes, BASE.with_text("app/notes.txt", "new")) == ("onethe test", 1)
        assert outputs(sandboxes, BASE.with_text("app/in.txt", "two")) == ("twothe test", 2)
        [error], _ = outputs(sandboxes, BASE.with_text("app/in.txt", ""))
        assert (error.kind, error.location, error.message) == ("syntax", "app/in.txt:1", "error: it is empty")
        assert shell(sandboxes, "cat app/out.txt").exit_code == 1
    with start() as sandboxes:
        assert outputs(sandboxes, BASE) == ("onethe test", 3)


def test_what_a_build_deletes_is_gone_unless_it_is_protected(start, events):
    script = "rm in.txt test.txt notes.txt; mkdir notes.txt; touch notes.txt/new"
    build = Build(("sh", "-c", script), BASE, "app", protected=frozenset({"app/test.txt"}))
    for _ in range(2):  # the second run reads the cache on disk
        with start() as sandboxes:
            sandboxes.ensure_environment(BASE, lambda *_: EnvironmentSpec(Environment(), build=build))
            assert sandboxes.ensure_built(BASE) == ()
            assert shell(sandboxes, "find app -type f | sort").stdout.split() == ["app/notes.txt/new", "app/test.txt"]
    assert events.count(Step("Building the project")) == 1


def test_a_fallback_that_worked_is_used_at_once_the_next_time(start):
    def installing(script, **options):
        return EnvironmentSpec(Environment(install=Install("things", (InstallStep(("sh", "-c", script)),))), **options)

    def resolve(tree, request):
        second = installing("echo with gcc > result")
        return installing("echo no gcc; false", fallback=lambda output: second if "no gcc" in output else None)

    for _ in range(2):
        with start() as sandboxes:
            assert sandboxes.ensure_environment(BASE, resolve) is None
            assert shell(sandboxes, "cat $SANDBOX_DEPS/result").stdout == "with gcc\n"
            failures = len(sandboxes._pool.failed_installs)
    assert failures == 0


def test_the_cache_lasts_between_attempts_but_not_into_the_confirming_run(start):
    with start() as sandboxes:
        sandboxes.ensure_environment(BASE, lambda *_: EnvironmentSpec(Environment(keeps_cache=True)))
        shell(sandboxes, "echo kept > $SANDBOX_CACHE/file")
        assert shell(sandboxes, "cat $SANDBOX_CACHE/file").stdout == "kept\n"
        with sandboxes.fresh_copy() as fresh:
            assert shell(fresh, "ls $SANDBOX_CACHE").stdout == ""
        sandboxes.ensure_environment(BASE, lambda *_: EnvironmentSpec(Environment()))
        shell(sandboxes, "echo lost > $SANDBOX_CACHE/file")
        assert shell(sandboxes, "ls $SANDBOX_CACHE").stdout == ""


@pytest.mark.parametrize("spare_fails", [False, True])
def test_the_confirming_run_takes_a_spare_and_none_is_left_running(start, monkeypatch, spare_fails):
    started, closed = [], []
    with start() as sandboxes:
        start_sandbox = type(sandboxes.backend).start

        def record_start(*arguments):
            is_spare = threading.current_thread() is not threading.main_thread()
            if is_spare and spare_fails:
                raise SandboxUnavailable("no room")
            started.append("spare" if is_spare else "own")
            sandbox = start_sandbox(*arguments)
            return SimpleNamespace(run=sandbox.run, unenforced=(), close=lambda: closed.append(sandbox.close()))

        monkeypatch.setattr(type(sandboxes.backend), "start", record_start)
        sandboxes.ensure_environment(BASE, lambda *_: EnvironmentSpec(Environment(keeps_cache=True)))
        shell(sandboxes, "echo kept > $SANDBOX_CACHE/file")
        sandboxes.prepare_fresh_copy()
        sandboxes.prepare_fresh_copy()
        with sandboxes.fresh_copy() as fresh:
            assert shell(fresh, "ls $SANDBOX_CACHE; echo ran").stdout == "ran\n"
        sandboxes.prepare_fresh_copy()
    assert started[:2] == ["own", "own" if spare_fails else "spare"]
    assert len(closed) == len(started)


SLOW = "for step in $(seq 20); do echo $step; sleep 0.1; done"


def impatient(tree, request):
    return EnvironmentSpec(Environment(), limits=DefaultLimits(timeout=0.5, memory=2**30))


def test_a_first_run_goes_on_while_it_makes_progress_and_later_runs_get_time_to_match(start):
    with start() as sandboxes:
        sandboxes.ensure_environment(BASE, impatient)
        with sandboxes.first_suite_run():
            assert shell(sandboxes, "sleep 30").exceeded == "time"
            assert shell(sandboxes, SLOW).exceeded is None
        assert sandboxes.timeout >= 6
        assert sandboxes.limits.memory == 2**30


def test_the_users_own_limits_always_hold(start):
    with start(timeout=0.5, memory="512m") as sandboxes:
        sandboxes.ensure_environment(BASE, impatient)
        with sandboxes.first_suite_run():
            assert shell(sandboxes, SLOW).exceeded == "time"
        assert sandboxes.limits.memory == 2**29
