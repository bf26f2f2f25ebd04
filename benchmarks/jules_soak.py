"""`python -m benchmarks.jules_soak` prints what the Jules loop's process and folders hold over 1,000 agents."""

import argparse
import multiprocessing
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from benchmarks.product import print_heading, print_row
from selfcorrect.github.retry import Clock, ShutdownHandler
from selfcorrect.workflows.iterate import runner
from selfcorrect.workflows.iterate.event_log import IterateLogEntry
from selfcorrect.workflows.iterate.state import StateFolder
from tests.support import agents as scripts
from tests.support import world as stand_ins


def _kib(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file()) // 1024


def _loop(table: Mapping[str, Any], sandbox: str, clock: Clock, root: Path, agents: int) -> None:
    """In a process of its own, so that what the stand-ins remember is not counted."""
    (scratch := root / "scratch").mkdir()
    os.environ |= {f"XDG_{use}_HOME": str(root / use) for use in ("STATE", "CONFIG")}
    os.environ |= {**stand_ins.CREDENTIALS, "TMPDIR": str(scratch)}
    tempfile.tempdir = None
    me, folder = psutil.Process(), StateFolder(Path(table["state_dir"]))

    def measure(entry: IterateLogEntry) -> None:
        if entry.event == "agent_created" and entry.agent and entry.agent % max(1, agents // 10) == 0:
            held = f"{me.memory_info().rss / 2**20:.1f}", me.num_fds(), me.num_threads(), len(me.children())
            mirror = _kib(folder.mirror_path)
            print_row(entry.agent, *held, _kib(folder.path) - mirror, mirror, _kib(scratch))

    print_heading("Agent", "MiB", "Files", "Threads", "Children", "State and log KiB", "Mirror KiB", "Temporary KiB")
    last = runner.run_loop({**table, "max_sessions": agents}, {"sandbox": sandbox}, measure, clock, ShutdownHandler())
    print(f"\n{last['status']}: {last['totals']}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=1000)
    parser.add_argument("--sandbox", default="local")
    given = parser.parse_args()
    untyped: Any = stand_ins
    delivers: Any = scripts.delivers

    def agent(work: Any) -> Any:
        """Every twentieth is rejected, so that there are objects to throw away."""
        broken = {"greet.sh": f"echo {work.id}\n"}
        return delivers(broken if int(work.id) % 20 == 19 else {"notes.txt": work.id}, seconds=60)(work)

    with (
        tempfile.TemporaryDirectory(prefix="selfcorrect-benchmark-") as folder,
        untyped.World(Path(folder), given.sandbox) as world,
    ):
        world.jules.scripts = [agent]
        table = {**world.table, "poll": 60, "max_revisions": 0}
        arguments = table, given.sandbox, world.clock, Path(folder), given.agents
        process = multiprocessing.get_context("forkserver").Process(target=_loop, args=arguments)
        process.start()
        process.join()
        history = world.origin.git("rev-list", "--count", "main")
        print(f"The base has {history} commits.")
    raise SystemExit(process.exitcode)


if __name__ == "__main__":
    main()
