"""An install runs once, apart from the jobs, and jobs can only read what it installed."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from selfcorrect_sandboxes import (
    PYTHON,
    Environment,
    FailureCause,
    File,
    IndexAccess,
    Install,
    InstallFailed,
    InstallStep,
    Job,
    Limits,
    SandboxUnavailable,
    choose_backend,
)
from tests.support.environments import DOCKER, installing_backend, shell
from tests.support.packages import Index

FETCH = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1], timeout=5).status)"


@pytest.fixture(scope="module", params=[DOCKER, "local", "unconfined"])
def backend(request, tmp_path_factory):
    with installing_backend(request.param, tmp_path_factory.mktemp("cache")) as backend:
        yield backend


def making(script, **options):
    step = InstallStep(("sh", "-ec", f"mkdir out; cd out; {script}"))
    return Environment(install=Install("things", (step,), overlays=("out",), path=("out",), **options))


def test_an_offline_step_and_those_after_it_cannot_reach_the_index(backend):
    with closing(Index()) as index:
        steps = tuple(
            InstallStep((PYTHON, "-c", FETCH, f"{index.url}/{name}"), optional=True, offline=name == "offline")
            for name in ("before", "offline", "after")
        )
        last = InstallStep(("sh", "-c", "echo ran > out"))
        environment = Environment(install=Install("things", (*steps, last), overlays=("out",)))
        assert shell(backend, environment, "cat out") == "ran\n"
        assert index.requests == ["/before"]


def test_runs_at_the_same_time_share_one_install_which_then_serves_offline(backend):
    environment = making("od -An -N8 -x /dev/urandom > stamp")
    offline = choose_backend(backend.kind, offline=True, notify=lambda line: None)
    with pytest.raises(InstallFailed, match="without --offline"):
        offline.start(Limits(), environment)
    with ThreadPoolExecutor() as pool:
        stamps = set(pool.map(lambda _: shell(backend, environment, "cat out/stamp"), range(3)))
    elsewhere = replace(environment.install, access=IndexAccess(variables=(("https_proxy", "http://proxy.invalid"),)))
    assert stamps == {shell(offline, Environment(install=elsewhere), "cat out/stamp")}
    assert len(stamps.pop().split()) == 4


def test_jobs_can_add_to_an_overlay_but_change_nothing_installed(backend, confined):
    environment = making("printf '#!/bin/sh\\necho real' > tool; chmod +x tool")
    command = "out/tool; tool; echo > out/tool || echo refused; ls out; mkdir out/.cache && echo added"
    job = Job({"out/tool": File(b"planted"), "out/other": File(b"")}, ("sh", "-c", command))
    with closing(backend.start(Limits(), environment)) as sandbox:
        assert [sandbox.run(job).stdout.split() for _ in range(2)] == [["real", "real", "refused", "tool", "added"]] * 2


def test_the_install_has_the_network_and_nothing_else_and_jobs_have_neither(backend, confined, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    (tmp_path / "secret").write_text("hunter2")
    with closing(Index()) as index:
        index.add_wheel("tiny")
        fetch = f'"$SANDBOX_PYTHON" -c "{FETCH}" {index.url}/simple/tiny/'
        environment = making(f"{fetch} > seen; env >> seen; cat {tmp_path}/secret >> seen || true")
        output = shell(backend, environment, f"cat out/seen; {fetch}")
    assert output.startswith("200\n")
    assert "hunter2" not in output
    assert len(index.requests) == 1


def test_a_relay_serves_only_the_holder_of_its_token(backend):
    with closing(Index()) as index:
        index.authorization = "Bearer hunter2"
        index.add_wheel("tiny")
        environment = making(
            f'"$SANDBOX_PYTHON" -c "{FETCH}" $SOURCE/simple/tiny/ 2> seen || true',
            variables=(("SOURCE", index.url),),
            access=IndexAccess(credentials=((f"{index.url}/", index.authorization),)),
        )
        assert "HTTP Error 401" in shell(backend, environment, "cat out/seen")
    assert index.requests == []


def test_a_failed_install_is_one_line_and_is_not_cached(backend):
    environment = making(
        "echo chatter; echo 'nope==1 is gone'; false",
        explain=lambda output: FailureCause("no release of nope==1 fits", "nope==1") if "is gone" in output else None,
    )
    for _ in range(2):
        with pytest.raises(InstallFailed, match=r"^[^\n]*no release of nope==1 fits[^\n]*$") as failure:
            backend.start(Limits(), environment)
    assert (failure.value.package, failure.value.unreachable) == ("nope==1", False)
    assert "chatter" in failure.value.output


@pytest.mark.parametrize(
    ("script", "limit", "reason"),
    [
        ("sleep 60", {"timeout": 0.5}, "time limit"),
        ("head -c 600000 /dev/zero | tee a > b", {"disk": 2**20}, "install less"),
    ],
    ids=["time", "disk"],
)
def test_an_install_has_limits(backend, script, limit, reason):
    with pytest.raises(InstallFailed, match=reason):
        backend.start(Limits(), making(script, **limit))


def test_an_installed_python_that_cannot_carry_the_runner_runs_jobs_cold(backend):
    environment = making("printf '#!/bin/sh\\necho ancient' > python; chmod +x python", python="out/python")
    files = {"main.py": File(b"print('modern')")}
    with closing(backend.start(Limits(), environment)) as sandbox:
        results = [sandbox.run(Job(files, (python, "main.py"), warm=True)) for python in ("python", PYTHON)]
    assert [result.stdout for result in results] == ["ancient\n", "modern\n"]


def test_site_files_are_on_both_paths_warm_or_cold(backend, warm):
    site = {"sitecustomize.py": File(b"print('first')"), "bin/greet": File(b"#!/bin/sh\necho hello", executable=True)}
    job = Job({"main.py": File(b"import os; os.system('greet')")}, ("python", "main.py"), warm=warm)
    with closing(backend.start(Limits(), Environment(site=tuple(site.items())))) as sandbox:
        assert sandbox.run(job).stdout == "first\nhello\n"


@pytest.mark.parametrize("backend", ["local", "unconfined"], indirect=True)
class TestWithoutImages:
    def test_an_image_is_refused(self, backend):
        with pytest.raises(SandboxUnavailable, match="cannot run the image gcc:14: use Docker"):
            backend.start(Limits(), Environment("gcc:14"))

    def test_a_missing_program_is_named(self, backend):
        with pytest.raises(SandboxUnavailable, match="needs `no-such-tool`"):
            backend.start(Limits(), Environment("gcc:14", ("no-such-tool",)))

    def test_a_program_comes_with_its_libraries(self, backend, tmp_path, monkeypatch):
        prefix = tmp_path / "versions/v1"
        for folder in ("bin", "lib"):
            (prefix / folder).mkdir(parents=True)
        (prefix / "lib/data").write_text("found")
        (prefix / "bin/tool").write_text(f"#!/bin/sh\ncat {prefix}/lib/data")
        (prefix / "bin/tool").chmod(0o755)
        monkeypatch.setenv("PATH", str(prefix / "bin"), prepend=":")
        assert shell(backend, Environment("any", ("tool",)), "tool") == "found"
