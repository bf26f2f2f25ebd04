"""`python without_posix.py COMMANDS` runs the product with what Windows lacks taken away from it.

Libraries keep everything, since they choose by `sys.platform` for themselves.
"""

import builtins
import importlib
import json
import pkgutil
import re
import sys

MODULES = {"crypt", "fcntl", "grp", "posix", "pty", "pwd", "readline", "resource", "syslog", "termios", "tty"}
NAMES = {
    "os": r"fork\w*|killpg|[gs]et\w*(uid|gid|sid|pgrp|groups)|[fl]?chown|fchmod|fchdir|mkfifo|nice|openpty|pipe2"
    r"|p(read|write)|O_(NOFOLLOW|NONBLOCK|CLOEXEC|DIRECTORY|NOCTTY|SYNC)|W[A-Z]+|wait(|3|4|id)|sched_\w+"
    r"|sysconf|f?statvfs|uname|[gs]et_blocking|getloadavg|register_at_fork|lockf|memfd_create|\w+xattr|posix_\w+",
    "signal": r"SIG(?!ABRT|FPE|ILL|INT|SEGV|TERM|_DFL|_IGN)\w+|Signals|alarm|pause|[gs]etitimer"
    r"|pthread_\w+|sig\w*wait\w*",
    "socket": r"AF_UNIX",
    "select": r"\w+",  # there, it takes no pipes
    "time": r"tzset|clock_\w+",
}
# These run in a sandbox, or keep a coding agent on a POSIX host.
ELSEWHERE = re.compile(r"\.(drivers\.|runner\.|installer\.|(reaper|jail|pack|child|__main__)$)")


class Lacking:
    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        if re.fullmatch(NAMES[self._module.__name__], name):
            raise AttributeError(f"Windows has no {self._module.__name__}.{name}")
        return getattr(self._module, name)


def restricted(name, globals=None, locals=None, fromlist=(), level=0, usual=builtins.__import__):
    is_ours = level == 0 and (globals or {}).get("__name__", "").startswith("selfcorrect")
    if is_ours and name in MODULES:
        raise ModuleNotFoundError(f"Windows has no {name}")
    module = usual(name, globals, locals, fromlist, level)
    return Lacking(module) if is_ours and name in NAMES else module


if __name__ == "__main__":
    del sys.path[0]  # its `docker.py` is not the library
    builtins.__import__ = restricted
    for package in ("selfcorrect", "selfcorrect_sandboxes", "selfcorrect_prompts"):
        for found in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            if not ELSEWHERE.search(found.name) and ".embedded." not in found.name:
                importlib.import_module(found.name)
    execute = importlib.import_module("selfcorrect.cli.app").execute
    json.dump([execute(command) for command in json.loads(sys.argv[1])], sys.stdout)
