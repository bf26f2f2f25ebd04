"""The driver that calls a module's functions with literal arguments, and reports what each call does."""

import importlib
import json
from typing import Any

from .calls import signature
from .differential import HANGS, describe_behaviour, forbid_side_effects
from .forks import ReportValue, TimeLimit, run_in_fork
from .progress_log import artifact_path, put_project_on_path

_SECONDS_PER_CALL = 0.05
_MAX_HANGS = 10
_MAX_MEMORY = 256 * 2**20


def main(args: dict[str, Any]) -> int:
    """Make `args["calls"]` in `args["module"]`, and write their behaviours in order. "" stands for an unknown one."""
    put_project_on_path(args["roots"])
    module = importlib.import_module(args["module"])

    def work(report: ReportValue) -> None:
        effects, hangs = forbid_side_effects(), 0
        for call in args["calls"]:
            effects.clear()
            behaviour = _describe_call(module, call) if hangs < _MAX_HANGS else ""
            hangs += behaviour == HANGS
            report("" if effects else behaviour)

    with open(artifact_path("calls.json"), "w", encoding="utf-8") as stream:
        json.dump(run_in_fork(work, TimeLimit(1, 0), _MAX_MEMORY).reports, stream)
    return 0


def _describe_call(module: object, call: str) -> str:
    name = call.partition("(")[0]
    try:
        function = getattr(module, name)
        arguments = eval(call, {name: signature(function).bind}).arguments
    except Exception:
        return ""
    return describe_behaviour(function, arguments, _SECONDS_PER_CALL)
