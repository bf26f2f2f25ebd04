"""How the loop, the gate and the store treat inputs that the sandbox withheld."""

import json

import pytest

from selfcorrect.store.request import RunRequest, dump_signed_request, load_signed_request
from tests.gate.conftest import Repository
from tests.support.coding_agents import Operator
from tests.support.project import Script, block
from tests.validator.test_withheld_inputs import RATE, TEST_ADD, TEST_RATE


@pytest.mark.no_search
def test_a_need_that_a_repair_uncovers_is_not_the_authors(project):
    code = "import os\ndef key(n):\n    return n + len(os.environ['APP_SECRET'])\ndef add(a, b):\n    return key(a.b)\n"
    script = Script(block(code.replace("a.b", "a + b"), "calc.py"))
    result = project.write({"calc.py": code, "test_calc.py": TEST_ADD}).fix(script)
    assert (result.status, result.failure, result.attempts) == ("failed", "environment", 1)
    assert project.read("calc.py") == code


def test_a_test_that_lacks_a_file_on_the_base_too_excuses_no_branch(project):
    repo = Repository(project).commit({".gitignore": "local.cfg\n", "shop.py": RATE, "tests/test_shop.py": TEST_RATE})
    repo.branch({"shop.py": ("return 7", "return 8")})
    project.write({"local.cfg": "7"})
    result = repo.validate()
    assert (result.status, result.failure) == ("failed", "environment")
    assert "--include local.cfg" in result.findings[0].hint
    assert repo.validate(include="local.cfg").failure == "assertion"


def test_a_need_that_a_branch_brings_in_is_its_own_fault(project):
    needy = ("return sum(numbers)", "import os; return sum(numbers) + len(os.environ['APP_SECRET'])")
    assert Repository(project).branch({"calc.py": needy}).validate().failure == "runtime"


def test_stored_orders_hold_no_secret_and_a_strangers_bring_nothing_in():
    text, _ = dump_signed_request(
        RunRequest("fix", "", None, False, {"env": {"API_KEY": "k3y-of-the-shop"}, "include": [".env"]})
    )
    assert json.loads(text)["flags"] == {"env": ["API_KEY"], "include": [".env"]}
    assert load_signed_request(text, "not the user's signature").flags == {}


def test_develop_asks_no_model_while_the_checks_lack_a_file(project):
    project.write({".gitignore": "local.cfg\n", "local.cfg": "7", "shop.py": RATE, "test_shop.py": TEST_RATE})
    result = project.develop("Add `double()` to shop.py.\n\n>>> double()\n14\n", Script())
    assert (result.status, result.failure, project.requests) == ("failed", "environment", [])


def test_operate_calls_no_agent_while_the_checks_lack_a_file(project, tmp_path):
    files = {".gitignore": "local.cfg\n", "local.cfg": "7", "shop.py": RATE, "test_shop.py": TEST_RATE}
    operator = Operator(project, tmp_path / "agent").set_up(files)
    result = operator.run({"shop.py": "def rate():\n    return 7\n"})
    assert (result.failure, operator.calls, operator.branches) == ("environment", [], [])
