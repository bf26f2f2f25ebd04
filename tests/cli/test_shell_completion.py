import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from selfcorrect.config.schema import Settings
from tests.support.needs import missing

# The `true` keeps bash from replacing itself with the program, which would hide which shell this is.
BASH = """
eval "$(selfcorrect --show-completion; true)"
for line; do
    read -ra COMP_WORDS <<< "selfcorrect $line"
    [[ $line == *" " ]] && COMP_WORDS+=("")
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
    _selfcorrect_completion selfcorrect
    echo "${COMPREPLY[*]}"
done
"""


@pytest.mark.slow
def test_bash_completes_commands_flags_and_choices():
    if not shutil.which("bash"):
        missing("needs bash")
    expected = {"doc": {"doctor"}, "clean --dr": {"--dry-run"}, "init --template sys": {"system"}}
    for name in ("sandbox", "autonomy", "analyze", "require_evidence"):
        expected[f"fix --{name.replace('_', '-')} "] = set(get_args(Settings.model_fields[name].annotation))
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", BASH, "bash", *expected], env=environment, capture_output=True, text=True)
    assert [set(line.split()) for line in done.stdout.splitlines()] == list(expected.values()), done.stderr
