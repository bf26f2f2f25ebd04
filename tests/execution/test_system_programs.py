"""The record of the Debian packages that were added to an environment."""

import os

from selfcorrect.dependencies.indexes import IndexConfig
from selfcorrect.execution.system_programs import SystemPrograms
from selfcorrect_sandboxes import Environment, Install, InstallStep


def test_the_record_is_written_only_when_it_changes(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    environment = Environment(install=Install("things", (InstallStep(("true",)),)))
    programs = SystemPrograms(can_install=True, indexes=IndexConfig())

    def remember(program):
        programs.missing.add(program)
        programs.add_missing()
        programs.remember(environment)
        return next(tmp_path.rglob("packages"))

    os.utime(remember("make"), (0, 0))
    assert remember("make").stat().st_mtime == 0
    assert remember("jq").read_text() == "jq make"
