"""A warm job cannot be told from a new process."""

import pytest

from selfcorrect_sandboxes import WORK, File

PROGRAMS = {
    "identity": "import sys; print(sys.argv, sys.path, __name__, __file__, __spec__, hash('seed'))",
    "traceback": "def fail():\n    raise KeyError('k')\nfail()",
    "syntax": "def broken(:\n",
    "exit-message": "raise SystemExit('why')",
    "exit-code": "print(1); raise SystemExit(259)",
    "atexit": "import atexit; atexit.register(print, 'bye')",
    "thread": "import threading; threading.Timer(0.05, print, ['late']).start()",
    "unflushed": "out = open(1, 'w', closefd=False); out.write('buffered')",
    "pool": "from multiprocessing import Pool\ndef f(x): return -x\nif __name__ == '__main__':\n"
    "    with Pool(1) as pool: print(pool.map(f, [1]))",
    "pythonpath": "import helper; print(helper.__file__)",
    "shadowing": "import calendar; print(calendar.MINE)",
    "descriptors": "import os; print(os.listdir('/dev/fd'))",
    "signals": "import signal; print([signal.getsignal(n) for n in range(1, 32)], signal.set_wakeup_fd(-1))",
    "no-runner": "import sys; print([name for name in sys.modules if 'sandbox' in name]); import wire",
    "environment": "import os; print(sorted(os.environ.items()))",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_warm_and_cold_agree(python, name):
    files = {"lib/helper.py": File(b""), "calendar.py": File(b"MINE = 1")}
    cold, warm = (
        python(PROGRAMS[name], "argument", files=files, env={"PYTHONPATH": f"{WORK}/lib"}, warm=warm)
        for warm in (False, True)
    )
    assert cold.stdout or cold.stderr
    assert (warm.exit_code, warm.stdout, warm.stderr) == (cold.exit_code, cold.stdout, cold.stderr)


def test_only_warm_jobs_start_with_pytest(python, warm):
    assert python("import sys; print('pytest' in sys.modules)", warm=warm).stdout == f"{warm}\n"


def test_a_start_up_variable_gets_a_new_interpreter(python):
    assert python("print(__debug__)", env={"PYTHONOPTIMIZE": "1"}, warm=True).stdout == "False\n"


def test_a_job_cannot_change_the_runner(python):
    assert python("import pytest; pytest.main = None", warm=True).exit_code == 0
    assert python("import pytest; print(callable(pytest.main))", warm=True).stdout == "True\n"


FIXTURES = """
import pytest, sys
sys.exit(pytest.main(["--fixtures", "-v", "-p", "no:cacheprovider"][: int(sys.argv[1])]))
"""


@pytest.mark.parametrize("arguments", ["2", "4"], ids=["usual", "without a plugin"])
def test_a_preloaded_pytest_has_the_same_fixtures(python, arguments):
    cold, warm = (
        python(FIXTURES, arguments, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, warm=is_warm)
        for is_warm in (False, True)
    )
    assert "\ntmp_path " in cold.stdout
    assert warm.stdout.splitlines()[:-1] == cold.stdout.splitlines()[:-1]
