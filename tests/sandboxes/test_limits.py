"""Runaway programs. Each would also end by itself."""

import sys
import tracemalloc

import pytest

from selfcorrect_sandboxes import KIB, MIB


@pytest.fixture
def watched(backend):
    if backend.kind == "unconfined" and sys.platform != "linux":
        pytest.skip("without /proc the runner cannot watch its processes")


def until_started(python, source, **options):
    """A short deadline, and a long one if the machine was too busy to start the program."""
    result = python(source, timeout=0.7, **options)
    return result if result.stdout else python(source, timeout=10, **options)


def test_timeout_keeps_output_and_names_the_line(python, warm):
    source = "import time; end = time.time() + 60; print('so far')\nwhile time.time() < end: pass"
    result = until_started(python, source, warm=warm)
    assert (result.exceeded, result.stdout) == ("time", "so far\n")
    assert 'main.py", line 2' in result.stderr


def test_ignoring_the_signal_does_not_help(python):
    source = "import signal, time; signal.signal(signal.SIGABRT, signal.SIG_IGN); print('deaf'); time.sleep(60)"
    result = until_started(python, source)
    assert (result.exceeded, result.exit_code) == ("time", -9)


def test_memory(python, watched, warm):
    result = python("import time; kept = [b'x' * 2**20 for _ in range(1024)]; time.sleep(30)", warm=warm)
    assert (result.exceeded, result.exit_code) == ("memory", -9)


def test_a_kill_alone_is_not_out_of_memory(python):
    result = python("import os; os.kill(os.getpid(), 9)")
    assert (result.exceeded, result.exit_code) == (None, -9)


def test_many_small_hogs_do_not_take_the_runner_down(python, watched):
    result = python("""
        import os, time
        for _ in range(4): os.fork()
        kept = b"x" * (12 << 20)
        time.sleep(30)
    """)
    assert result.exceeded == "memory"
    assert python("print('alive')").stdout == "alive\n"


def test_threads_and_shared_pages_are_not_hogs(python):
    result = python("""
        import os, threading, time
        shared = b"x" * (30 << 20)
        for _ in range(6):
            if not os.fork():
                time.sleep(0.3)
                os._exit(0)
        for _ in range(16): threading.Thread(target=time.sleep, args=[0.3]).start()
    """)
    assert (result.exit_code, result.exceeded) == (0, None)


def test_too_many_processes(python, watched):
    result = python("""
        import subprocess, time
        try: [subprocess.Popen(["sleep", "30"]) for _ in range(100)]
        finally: time.sleep(30)
    """)
    assert result.exceeded == "processes"


@pytest.mark.parametrize("place", [".", "/tmp", "/dev/shm"])
def test_a_full_disk_does_not_lose_the_report(confined, python, place):
    result = python(
        """
        import os, sys
        try:
            with open(sys.argv[1] + "/big", "wb") as file:
                for _ in range(200): file.write(bytes(1 << 20))
        except OSError as error:
            open(os.environ["SANDBOX_OUT"] + "/report", "w").write(error.strerror)
        """,
        place,
    )
    assert (result.exceeded, result.artifacts) == ("disk", {"report": b"No space left on device"})


def test_too_many_files(confined, python):
    assert python("for n in range(50_000): open(str(n), 'w').close()").exceeded == "disk"


def test_the_default_disk_fills_before_memory_runs_out(confined, start, script):
    job = script("file = open('big', 'wb')\nfor _ in range(600): file.write(bytes(1 << 20))")
    assert start().run(job).exceeded == "disk"


def test_cpu(confined, start, script):
    job = script("""
        import os, time
        began = time.monotonic()
        children = [os.fork() for _ in range(2)]
        while time.monotonic() < began + 1: pass
        for child in children[::-1]:
            if not child: os._exit(0)
            os.waitpid(child, 0)
        print(sum(os.times()[:4]) / (time.monotonic() - began))
    """)
    assert float(start(cpus=1).run(job).stdout) < 1.4  # load can only lower it


def test_more_cpus_than_the_machine_has(start, script):
    assert start(cpus=4096).run(script("print('ran')")).stdout == "ran\n"


def test_a_flood_is_cut_and_the_traceback_survives(python, warm):
    tracemalloc.start()
    try:
        result = python(
            """
            import sys
            print("first")
            for _ in range(100):
                print("x" * 2**20)
                print("y" * 2**20, file=sys.stderr)
            raise ValueError("the end")
            """,
            warm=warm,
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (result.exit_code, result.exceeded) == (1, None)
    assert result.stdout.startswith("first\n")
    assert "bytes cut" in result.stdout
    assert result.stderr.endswith("ValueError: the end\n")
    assert max(len(result.stdout), len(result.stderr)) < 17 * KIB
    assert peak < 8 * MIB
