"""`python without_posix.py COMMANDS` runs selfcorrect without the modules and names that Windows lacks.

Libraries keep everything, since they choose by `sys.platform` for themselves.
"""

import builtins
import importlib
import json
import pkgutil
import re
import sys

POSIX_MODULES = {"crypt", "fcntl", "grp", "posix", "pty", "pwd", "readline", "resource", "syslog", "termios", "tty"}
POSIX_NAMES = {
    "os": r"fork\w*|killpg|[gs]et\w*(uid|gid|sid|pgrp|groups)|[fl]?chown|fchmod|fchdir|mkfifo|nice|openpty|pipe2"
    r"|p(read|write)|O_(NOFOLLOW|NONBLOCK|CLOEXEC|DIRECTORY|NOCTTY|SYNC)|W[A-Z]+|wait(|3|4|id)|sched_\w+"
    r"|sysconf|f?statvfs|uname|[gs]et_blocking|getloadavg|register_at_fork|lockf|memfd_create|\w+xattr|posix_\w+",
    "signal": r"SIG(?!ABRT|FPE|ILL|INT|SEGV|TERM|_DFL|_IGN)\w+|Signals|alarm|pause|[gs]etitimer"
    r"|pthread_\w+|sig\w*wait\w*",
    "socket": r"AF_UNIX",
    "select": r"\w+",  # there, it takes no pipes
    "time": r"tzset|clock_\w+",
}
# These run in a sandbox, or supervise a coding agent on a POSIX host.
POSIX_ONLY_CODE = re.compile(r"\.(drivers\.|runner\.|installer\.|(reaper|jail|pack|child|__main__)$)")


class RestrictedModule:
    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        if re.fullmatch(POSIX_NAMES[self._module.__name__], name):
            raise AttributeError(f"Windows has no {self._module.__name__}.{name}")
        return getattr(self._module, name)


def restricted_import(name, globals=None, locals=None, fromlist=(), level=0, real_import=builtins.__import__):
    is_ours = level == 0 and (globals or {}).get("__name__", "").startswith("selfcorrect")
    if is_ours and name in POSIX_MODULES:
        raise ModuleNotFoundError(f"Windows has no {name}")
    module = real_import(name, globals, locals, fromlist, level)
    return RestrictedModule(module) if is_ours and name in POSIX_NAMES else module


if __name__ == "__main__":
    del sys.path[0]  # its `docker.py` is not the library
    builtins.__import__ = restricted_import
    for package in ("selfcorrect", "selfcorrect_sandboxes", "selfcorrect_prompts"):
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            if not POSIX_ONLY_CODE.search(module.name) and ".embedded." not in module.name:
                importlib.import_module(module.name)
    execute = importlib.import_module("selfcorrect.cli.app").execute
    json.dump([execute(command) for command in json.loads(sys.argv[1])], sys.stdout)
