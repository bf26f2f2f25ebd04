"""A job sees nothing of the host, nor of the jobs before it."""

import os
import socket
import sys
from pathlib import Path

import pytest

from selfcorrect_sandboxes import File, Job

CONNECT = """
    import socket, sys
    family, address = (socket.AF_INET, ("127.0.0.1", int(sys.argv[1]))) if sys.argv[1].isdigit() else (1, sys.argv[1])
    print(socket.socket(family).connect_ex(address) == 0)
"""


@pytest.fixture
def host_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield str(server.getsockname()[1])


def test_no_host_environment(start, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hunter2")
    result = start().run(Job({}, ("sh", "-c", "env")))
    assert "SANDBOX_WORK=" in result.stdout
    assert "hunter2" not in result.stdout


def test_no_host_files(confined, python, tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    paths = [tmp_path / "secret", Path(__file__), *(path for path in Path.home().iterdir() if path.is_file())]
    paths = [str(path) for path in paths if path.name not in (".bashrc", ".profile")]  # an image has its own
    source = "import os, sys; print([path for path in sys.argv[1:] if os.access(path, os.R_OK)])"
    assert python(source, *paths, "/etc/shadow", "/etc/ssh", "/etc/ssl/private").stdout == "[]\n"


def test_the_system_is_read_only_and_jobs_have_no_privileges(confined, python, warm):
    result = python(
        """
        import os, sys, pytest
        places = ["/", "/etc", "/usr/bin", "/proc/sys", sys.executable, os.__file__, pytest.__file__]
        print([place for place in places if not os.statvfs(place).f_flag & os.ST_RDONLY])
        status = dict(line.split(":", 1) for line in open("/proc/self/status"))
        print(os.getuid() != 0, int(status["CapPrm"], 16), int(status["NoNewPrivs"]))
        print(os.access("/proc/1/fd/3", os.F_OK))
        """,
        warm=warm,
    )
    assert result.stdout == "[]\nTrue 0 1\nFalse\n"


def test_no_other_scratch_folder_could_carry_files_to_the_next_job(confined, python):
    source = "import os; print([place for place in ('/var/tmp', '/run', '/run/lock', '/dev') if os.access(place, 2)])"
    assert python(source).stdout == "[]\n"


def test_no_network(confined, python, host_port):
    assert python(CONNECT, host_port).stdout == "False\n"


@pytest.mark.skipif(sys.platform != "linux", reason="socket paths are too long elsewhere")
def test_no_host_sockets(confined, python, tmp_path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp_path / "s"))
        server.listen()
        assert python(CONNECT, str(tmp_path / "s")).stdout == "False\n"


def test_the_network_can_be_asked_for(confined, start, script, host_port):
    sandbox = start(network=True)
    shared = any("network is shared" in gap for gap in sandbox.unenforced)
    assert sandbox.run(script(CONNECT, host_port)).stdout == f"{shared}\n"
    source = """
        import os, socket, ssl
        print(socket.gethostbyname("localhost"), os.path.exists("/etc/resolv.conf"))
        paths = ssl.get_default_verify_paths()
        print(bool(paths.cafile or os.listdir(paths.capath)))
    """
    assert sandbox.run(script(source)).stdout == "127.0.0.1 True\nTrue\n"


def test_a_server_answers_on_loopback_and_its_port_is_free_again(confined, python):
    source = """
        import socket
        server = socket.socket()
        server.bind(("localhost", 8000))
        server.listen()
        client = socket.create_connection(("localhost", 8000))
        with server.accept()[0] as peer: peer.send(b"pong")
        print(client.recv(4))
    """
    assert [python(source).stdout for _ in range(2)] == ["b'pong'\n"] * 2


def test_signalling_the_runner_does_nothing(confined, python, warm):
    source = "import os\nfor number in range(1, 32): os.kill(os.getppid(), number)\nprint('sent'); os.kill(0, 9)"
    assert python(source, warm=warm).stdout == "sent\n"
    assert python("print('alive')").stdout == "alive\n"


@pytest.mark.skipif(sys.platform != "linux", reason="unconfined can only kill a process group elsewhere")
def test_a_daemon_ends_with_its_job(python):
    pid = python("import subprocess; print(subprocess.Popen(['sleep', '60'], start_new_session=True).pid)").stdout
    assert python(f"import os; print(os.path.exists('/proc/{int(pid)}'))").stdout == "False\n"


def test_the_workspace_is_a_writable_copy(python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "import os; os.mkdir('out'); open('out/result.txt', 'w'); open('main.py', 'w')"
    assert python(source).exit_code == 0
    assert os.listdir(tmp_path) == []


def test_files_left_behind_are_wiped(python):
    mess = """
        import os
        places = [os.environ[name] for name in ("SANDBOX_WORK", "HOME", "TMPDIR", "SANDBOX_OUT", "SANDBOX_TOOLS")]
        # An interpreter that is installed under /tmp is mounted there.
        print([[name for name in os.listdir(place) if not os.path.ismount(f"{place}/{name}")] for place in places])
        for place in places:
            os.chdir(place)
            for _ in range(1100 if place == places[0] else 2):
                os.mkdir("deeper")
                os.chdir("deeper")
            open("file", "w").close()
            os.chmod(".", 0)
            os.chmod(place + "/deeper", 0)
    """
    first, second = python(mess), python(mess)
    assert (first.exit_code, second.exit_code) == (0, 0)
    assert second.stdout == "[['main.py'], [], [], [], []]\n"


def test_shared_memory_and_queues_are_wiped(confined, python):
    source = """
        import ctypes, os
        libc = ctypes.CDLL(None)
        tables = [len(open(f"/proc/sysvipc/{kind}").readlines()) - 1 for kind in ("shm", "msg", "sem")]
        print(tables, os.listdir("/dev/shm"), os.listdir("/dev/mqueue"))
        assert min(libc.shmget(1, 4096, 0o1000), libc.msgget(1, 0o1000), libc.semget(1, 1, 0o1000)) >= 0
        for place in ("/dev/shm", "/dev/mqueue"): os.open(place + "/left", os.O_CREAT)
    """
    assert python(source).exit_code == 0
    assert python(source).stdout == "[0, 0, 0] [] []\n"


@pytest.mark.parametrize(
    "damage",
    [
        "mmap.mmap(os.open('d/a', os.O_RDWR), 0)[:] = b'evil'",
        "os.chmod('d/a', 0)",
        "os.remove('d/b'); os.link('d/a', 'd/b')",
        "os.rename('d', 'e'); os.symlink('e', 'd')",
        "os.remove('d/a'); os.mkfifo('d/a')",
        "os.mkdir('../.store')",
    ],
)
def test_damage_does_not_reach_the_next_job(python, damage):
    files = {"d/a": File(b"good"), "d/b": File(b"good")}
    assert python(f"import mmap, os; {damage}", files=files).exit_code == 0
    source = "import os; open('d/b', 'w'); print(open('d/a').read(), sorted(os.listdir()))"
    assert python(source, files=files).stdout == "good ['d', 'main.py']\n"


def test_a_fix_of_the_same_size_is_not_hidden_by_old_bytecode(python, warm):
    source = "import os, sys; sys.dont_write_bytecode = False; os.utime('m.py', (1, 1)); import m; print(m.x)"
    outputs = [python(source, files={"m.py": File(code)}, warm=warm).stdout for code in (b"x = 3-2", b"x = 3+2")]
    assert outputs == ["1\n", "5\n"]
