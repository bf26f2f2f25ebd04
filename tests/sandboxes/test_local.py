"""The local sandbox shows the interpreter, wherever that lives, and nothing beside it."""

import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

import selfcorrect_sandboxes
from tests.support.docker import require_namespaces

HOST = """
import sys
sys.path.insert(0, sys.argv[1])
from selfcorrect_sandboxes import Job, Limits, choose_backend
sandbox = choose_backend("local", notify=print).start(Limits())
for _ in range(2):
    result = sandbox.run(Job({}, ("sh", "-c", sys.argv[2])))
    print(result.stdout + result.stderr, end="")
sandbox.close()
"""


@pytest.mark.slow
@pytest.mark.parametrize("symlinks", [True, False], ids=["linked", "copied"])
def test_a_venv_that_is_the_project_shows_only_its_packages(tmp_path, symlinks):
    require_namespaces()
    project = tmp_path / "my project"
    venv.create(project, symlinks=symlinks)
    Path(sysconfig.get_path("purelib", "venv", {"base": project}), "installed.py").write_text("print('imported')")
    for secret in (".env", "bin/deploy.sh", "lib/private.py"):
        (project / secret).write_text("hunter2")
    command = (
        f"python -c 'import installed'; grep -rls hunter2 '{project}'; touch '{project}/x' 2>/dev/null && echo wrote"
    )
    source = Path(selfcorrect_sandboxes.__file__).parents[1]
    output = subprocess.check_output([project / "bin/python", "-c", HOST, source, command], text=True, cwd=os.sep)
    assert output == "imported\n" * 2
