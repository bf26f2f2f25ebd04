"""Checking that a sandbox enforces its limits, by asking a small one to exceed each by a harmless margin."""

from collections.abc import Mapping
from contextlib import closing

from selfcorrect_sandboxes import MIB, PYTHON, Job, Limits, SandboxBackend

_PROBE_LIMITS = Limits(memory=128 * MIB, processes=16, disk=16 * MIB)
_STARTED, _ESCAPED = "started", "escaped"

# Python code that exceeds each limit. Some end with a sleep, so that a sandbox that polls has time to notice.
_PROBES: Mapping[str, str] = {
    "time": "time.sleep(3)",
    "memory": "held = b'x' * (256 * 2**20); time.sleep(2)",
    "processes": "for _ in range(32):\n    if not os.fork():\n        time.sleep(2); os._exit(0)\ntime.sleep(2)",
    "disk": "for name in 'abcd':\n    with open(name, 'wb') as file: file.write(b'x' * 8 * 2**20)\ntime.sleep(2)",
    # This one only reads the routing table. It opens no connection.
    "network": "assert sys.platform != 'linux' or open('/proc/net/route').readlines()[1:]",
}


def probe_limits(backend: SandboxBackend) -> tuple[dict[str, bool], tuple[str, ...]]:
    """Return whether each limit held, and the limits that the sandbox itself says it does not enforce."""
    with closing(backend.start(_PROBE_LIMITS)) as sandbox:
        held = {}
        for name, code in _PROBES.items():
            program = f"import os, sys, time\nprint({_STARTED!r}, flush=True)\n{code}\nprint({_ESCAPED!r})"
            execution = sandbox.run(Job({}, (PYTHON, "-c", program), timeout=0.5 if name == "time" else 30))
            was_tried = _STARTED in execution.stdout or execution.exceeded == name
            held[name] = was_tried and _ESCAPED not in execution.stdout
        return held, sandbox.unenforced
