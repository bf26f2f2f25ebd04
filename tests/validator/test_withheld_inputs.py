"""A failure caused by a withheld input is blamed on the environment, and a real bug is not."""

import pytest

from tests.support.project import Script, block

CALC = "def add(a, b):\n    return a - b\n"
TEST_ADD = "from calc import add\ndef test_add():\n    assert add(2, 3) == 5\n"
HOST = {
    ".gitignore": ".env\nlocal*\ndata/\nout/\n*.db\n*.log\n",
    ".env": "FROM_DOTENV='dotenv value 71'\n",
    ".gitmodules": '[submodule "lib"]\n\tpath = vendor/lib\n\turl = ../lib\n',
    "local.cfg": "[shop]\nrate = 7\n",
    "local_settings.py": "RATE = 7\n",
    "local.json": '{"rate": 7}\n',
    "data/a.csv": "7\n",
    "out/report.txt": "old\n",
    "shop.db": "rows",
    "debug.log": "old\n",
}
IMPORTS = "import configparser, functools, glob, os, pathlib, shutil, sqlite3, subprocess, sys\n"
NEEDS = {
    "exists": ("return 7 if os.path.exists('local.cfg') else 0", "--include local.cfg"),
    "open": ("return int(open('data/a.csv').read())", "--include data/a.csv"),
    "pathlib": ("return 7 * (pathlib.Path(__file__).parent / 'local.cfg').is_file()", "--include local.cfg"),
    "library": ("return len(configparser.ConfigParser().read('local.cfg')) * 7", "--include local.cfg"),
    "glob": ("return 7 * len(glob.glob('data/*.csv'))", "--include 'data/*.csv'"),
    "rglob": ("return 7 * len(list(pathlib.Path().rglob('*.csv')))", "--include '**/*.csv'"),
    "listdir": ("return 7 * sum(name.endswith('.cfg') for name in os.listdir())", "--include local.cfg"),
    "walk": ("return 7 * len(list(os.walk('data')))", "--include data"),
    "module": ("import local_settings; return local_settings.RATE", "--include local_settings.py"),
    "sqlite": ("return sqlite3.connect('shop.db').execute('select * from rates')", "--include shop.db"),
    "shell": ("return int(os.environ.get('FROM_SHELL', 0))", "--env FROM_SHELL"),
    "dotenv": ("return 7 * ('FROM_DOTENV' in os.environ)", "set in .env"),
    "nowhere": ("return os.environ['APP_SECRET']", "--env APP_SECRET=VALUE"),
    "none": ("return os.getenv('APP_SECRET').encode()", "--env APP_SECRET=VALUE"),
    "program": ("return subprocess.run(['rate-tool']).returncode", "`rate-tool`"),
    "piped": ("return len(subprocess.getoutput('echo 1 | rate-tool 2>/dev/null'))", "`rate-tool`"),
    "which": ("return 7 if shutil.which('host-only-tool') else 0", "`host-only-tool`"),
    "submodule": ("sys.path.append('vendor/lib'); import rates; return rates.RATE", "submodule vendor/lib"),
    "child": ("return subprocess.call([sys.executable, '-c', 'open(\"local.cfg\")']) or 7 + 1", "local.cfg"),
}
BUGS = {
    "delenv": ("return os.environ['FROM_SHELL']", "monkeypatch.delenv('FROM_SHELL', raising=False)"),
    "by_fixture": ("return os.environ['APP_SECRET']", "request.getfixturevalue('clean')"),
    "cleared": ("return os.environ['FROM_SHELL']", "request.getfixturevalue('emptied')"),
    "popped": ("return os.environ['FROM_SHELL']", "[os.environ.pop(name, None) for name in NAMES]"),
    "elsewhere": ("return open('local.cfg')", "monkeypatch.chdir(tmp_path)"),
    "nowhere": ("return open('data/absent.csv')", "pass"),
    "default": ("return int(os.environ.get('SHOP_RATE', 0))", "pass"),
    "terminal": ("return shutil.get_terminal_size() and os.environ.get('NO_COLOR')", "pass"),
    "library": ("import gettext, getpass, netrc; return gettext.find('shop')", "pass"),
    "output": (
        "os.path.exists('out/report.txt'); os.makedirs('out', exist_ok=True); open('out/report.txt', 'w').close()",
        "pass",
    ),
    "cleanup": ("glob.glob('out/*.txt'); os.makedirs('out', exist_ok=True); open('out/new.txt', 'w').close()", "pass"),
    "log": ("return os.path.exists('debug.log')", "pass"),
    "root": ("return len(os.listdir()) * 0", "pass"),
    "schema": ("return sqlite3.connect('shop.db').execute('select 8').fetchone()[0]", "pass"),
    "optional": ("return 7 if shutil.which('no-such-tool') else 0", "pass"),
    "hidden": ("return subprocess.run(['ls']).returncode", "monkeypatch.setenv('PATH', '')"),
}
FIXTURES = """
import os, pytest, shop
from unittest import mock
NAMES = ['FROM_SHELL']
@pytest.fixture
def clean(monkeypatch):
    monkeypatch.delenv('APP_SECRET', raising=False)
@pytest.fixture
def emptied():
    with mock.patch.dict(os.environ, clear=True):
        yield
"""


@pytest.fixture(autouse=True)
def _host(monkeypatch, tmp_path):
    monkeypatch.setenv("FROM_SHELL", "7")
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("LANGUAGE", "en")
    monkeypatch.delenv("APP_SECRET", raising=False)
    (folder := tmp_path / "bin").mkdir()
    (folder / "host-only-tool").touch(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")


def hints(result):
    """For each failing test, its hint if the environment is blamed, and else None."""
    return {
        found.test.rpartition("::")[2].removeprefix("test_"): found.hint if found.kind == "environment" else None
        for found in result.findings
    }


def assert_names(result, expected):
    found = hints(result)
    assert found.keys() == expected.keys()
    assert {name: hint for name, hint in found.items() if (expected[name] or "None") not in str(hint)} == {}


@pytest.mark.parametrize("settings", [{}, {"test_command": "PYTHONPATH=. pytest"}], ids=["pytest", "test_command"])
def test_each_kind_of_access_is_named_and_no_provoked_or_incidental_one_is(project, settings):
    code, tests = IMPORTS, FIXTURES
    for name, (body, _) in NEEDS.items():
        code += f"def {name}_rate():\n    {body}\n"
        tests += f"def test_{name}():\n    assert shop.{name}_rate() == 7\n"
    for name, (body, setup) in BUGS.items():
        code += f"def {name}_bug():\n    {body}\n"
        tests += (
            f"def test_bug_{name}(monkeypatch, tmp_path, request):\n    {setup}\n    assert shop.{name}_bug() == 7\n"
        )
    result = project.write({**HOST, "shop.py": code, "test_shop.py": tests}).validate(**settings)
    assert_names(result, {name: hint for name, (_, hint) in NEEDS.items()} | {f"bug_{name}": None for name in BUGS})


def test_a_value_read_at_import_time_excuses_only_the_tests_that_it_reaches(project):
    files = {
        "config.py": "import os\na = os.path.exists('local.cfg')\nRATE = 7 if a else 0\nNAME = 'shop'\n",
        "shop.py": f"""
import functools, os
from config import NAME, RATE as BASE
DOUBLE = BASE * 2
class Cart:
    def tax(self):
        return DOUBLE
    def title(self):
        return NAME
@functools.cache
def level():
    return int(os.getenv('FROM_SHELL', 0))
{CALC}""",
        "test_shop.py": """
            from shop import Cart, add, level
            def test_tax():
                assert Cart().tax() == 14
            def test_title():
                assert Cart().title() == "Shop"
            def test_add():
                assert add(2, 3) == 5
            def test_first():
                assert level() == 7
            def test_cached():
                assert level() > 0
        """,
    }
    expected = {"tax": "local.cfg", "title": None, "add": None, "first": "FROM_SHELL", "cached": "FROM_SHELL"}
    assert_names(project.write(HOST | files).validate(), expected)


RATE = "import os\ndef rate():\n    if os.path.exists('local.cfg'):\n        return 7\n    return 0\n"
TEST_RATE = "from shop import rate\ndef test_rate():\n    assert rate() == 7\n"
PRINTS = f"{RATE}if __name__ == '__main__':\n    print(rate())\n"


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"shop.py": RATE, "prompt.md": "In shop.py:\n\n>>> rate()\n7\n"}, "local.cfg"),
        ({"shop.py": PRINTS, "prompt.md": "```\n$ python shop.py\n7\n```\n"}, "local.cfg"),
        ({"main.py": "import os\nrate = int(os.getenv('FROM_SHELL', 0))\nprint(1 / rate)\n"}, "FROM_SHELL"),
        ({"shop.py": "import os\nKEY = os.environ['APP_SECRET']\n", "test_shop.py": TEST_RATE}, "APP_SECRET"),
        ({"shop.py": PRINTS, "selfcorrect.toml": "[[checks]]\ncommand = 'python shop.py'\noutput = '7'"}, "local.cfg"),
        ({"check.sh": 'test "$FROM_SHELL" = 7\n', "selfcorrect.toml": "test_command = 'sh check.sh'"}, "FROM_SHELL"),
        ({"selfcorrect.toml": "test_command = 'grep -q 7 data/a.csv'"}, "data/a.csv"),
    ],
    ids=["example", "transcript", "script", "collection", "command", "shell variable", "message"],
)
def test_every_kind_of_check_is_covered(project, files, name):
    result = project.write(HOST | files).validate()
    assert result.failure == "environment"
    assert name in result.findings[0].hint


def test_no_author_sees_it_and_nothing_changes_until_it_is_supplied(project):
    project.write({**HOST, "shop.py": RATE, "test_shop.py": TEST_RATE}).git("init")
    before = project.files()
    for result in (project.fix(Script()), project.resume(Script())):
        assert (result.status, result.failure, project.requests) == ("failed", "environment", [])
        assert "--include local.cfg" in result.findings[0].hint
    assert project.resume(Script(), include="local.cfg").passed
    assert project.files() == before


@pytest.mark.no_search
def test_a_need_that_the_author_brings_in_is_the_authors_to_fix(project):
    needy = "import os\ndef add(a, b):\n    return a + b + int(os.environ['FROM_SHELL'])\n"
    replies = [block(needy, "calc.py"), block(CALC.replace("-", "+"), "calc.py")]
    result = project.write({**HOST, "calc.py": CALC, "test_calc.py": TEST_ADD}).fix(Script(replies))
    assert (result.status, result.attempts) == ("passed", 2)
