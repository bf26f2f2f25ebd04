"""Neither side waits for ever on the other, and nothing outlives the host."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest

from selfcorrect_sandboxes import Job, Limits, SandboxDied, connection

HOST = """
import sys
from selfcorrect_sandboxes import Job, Limits, choose_backend
sandbox = choose_backend(sys.argv[1], notify=print).start(Limits())
try:
    print("workdir", sandbox.run(Job({}, ("true",))).workdir, flush=True)
    sandbox.run(Job({}, ("sh", "-c", "sleep 300 & sleep 300"), timeout=300))
finally:
    sandbox.close()
"""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return value


def containers(backend, pid):
    return backend.daemon.api.containers(all=True, filters={"label": f"selfcorrect.pid={pid}"})


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_nothing_outlives_the_host(backend, name):
    # A background shell passes SIGINT on as ignored.
    source = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{HOST}"
    with psutil.Popen([sys.executable, "-c", source, backend.kind], stdout=subprocess.PIPE, text=True) as host:
        try:
            workdir = next(line for line in host.stdout if line.startswith("workdir")).split()[1]
            if backend.kind == "docker":
                (container,) = containers(backend, host.pid)
                assert eventually(lambda: len(backend.daemon.api.top(container["Id"])["Processes"]) >= 3)
            else:
                assert eventually(lambda: [child.name() for child in host.children(True)].count("sleep") == 2)
            started = host.children(recursive=True)
            host.send_signal(getattr(signal, name))
            host.wait(60)
        finally:
            with suppress(psutil.NoSuchProcess):
                host.kill()
    assert eventually(lambda: all(map(is_gone, started)))
    assert eventually(lambda: not os.path.exists(workdir))
    if backend.kind == "docker":
        assert eventually(lambda: not containers(backend, host.pid))


def test_close_is_idempotent_and_final(start):
    sandbox = start()
    sandbox.close()
    sandbox.close()
    with pytest.raises(SandboxDied, match="closed"):
        sandbox.run(Job({}, ("true",)))


def test_close_ends_a_job_on_another_thread(start):
    sandbox = start()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sandbox.run, Job({}, ("sleep", "120"), timeout=120))
        assert eventually(running.running)
        sandbox.close()
        assert isinstance(running.exception(60), SandboxDied)


def test_a_sandbox_outlives_the_thread_that_started_it(backend):
    with ThreadPoolExecutor() as pool:
        sandbox = pool.submit(backend.start, Limits()).result()
    with closing(sandbox):
        assert sandbox.run(Job({}, ("sh", "-c", "sleep 0.2; echo alive"))).stdout == "alive\n"


@pytest.mark.parametrize("fate", ["frozen", "killed"])
def test_a_frozen_or_killed_sandbox_is_reported(backend, start, fate, monkeypatch):
    sandbox = start()
    if backend.kind == "docker":
        api = backend.daemon.api
        (api.pause if fate == "frozen" else api.kill)(sandbox._transport._container)
    else:
        os.killpg(sandbox._transport._process.pid, signal.SIGSTOP if fate == "frozen" else signal.SIGKILL)
    monkeypatch.setattr(connection, "SILENCE_TIMEOUT", 0.3)
    with pytest.raises(SandboxDied, match="stopped"):
        sandbox.run(Job({}, ("true",), timeout=0.1))
