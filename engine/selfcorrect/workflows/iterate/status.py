"""`jules status` and `jules resume`. Neither needs a credential or the network."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from selfcorrect.config.load import load_user_settings
from selfcorrect.core.errors import UsageError
from selfcorrect.workflows.iterate.event_log import IterateLogEntry, format_timestamp, read_log
from selfcorrect.workflows.iterate.state import AgentState, IterateState, StateFolder

_SHOWN = 10
_EVENTS = 20


def read_status(jules_flags: Mapping[str, object], now: float) -> dict[str, Any]:
    folder, state = _find(jules_flags)
    return build_status(folder, state, now, is_running=folder.is_locked())


def resume_loop(jules_flags: Mapping[str, object]) -> dict[str, Any]:
    folder, state = _find(jules_flags)
    is_running = folder.is_locked()
    if state.pause:
        folder.request_resume(state.pause)
    what = f"The pause of {state.repo} is lifted." if state.pause else f"The loop of {state.repo} is not paused."
    then = "It is running." if is_running else "Start it with `selfcorrect jules run`."
    return {"repo": state.repo, "resumed": bool(state.pause), "running": is_running, "message": f"{what} {then}"}


def build_status(folder: StateFolder, state: IterateState, now: float, *, is_running: bool) -> dict[str, Any]:
    pause = None if not state.pause or folder.is_resume_requested(state.pause) else state.pause
    wait = state.wait if is_running and state.wait and state.wait.until > now else None
    quota, used = state.quota, state.quota.used(now)
    return {
        "repo": state.repo,
        "base": state.base,
        "state": "paused" if pause else "waiting" if wait else "running" if is_running else "stopped",
        "running": is_running,
        "pause": pause and {"time": format_timestamp(pause.time), "cause": pause.cause, "message": pause.message},
        "wait": wait and {"until": format_timestamp(wait.until), "reason": wait.reason},
        "agent": state.agent and _agent(state.agent),
        "quota": {
            "limit": quota.limit,
            "period": quota.period,
            "used": len(used),
            "remaining": max(0, quota.limit - len(used)),
            "resets": format_timestamp(max(quota.next_available_time(now), used[0] + quota.period)) if used else None,
            "updated": quota.updated and format_timestamp(quota.updated),
        },
        "merged": state.totals.get("merged", 0),
        "rejected": state.totals.get("rejected", 0),
        "totals": state.totals,
        "history": [_agent(agent) for agent in state.history],
        "events": [asdict(entry) for entry in deque(read_log(folder.log_path), _EVENTS)],
        "log": str(folder.log_path),
    }


def format_status(data: Mapping[str, Any]) -> Iterator[str]:
    pause, wait, agent, quota = data["pause"], data["wait"], data["agent"], data["quota"]
    yield f"{data['repo']} ({data['base'] or 'never started'}): {data['state']}"
    facts = {
        "Paused": pause and f"since {pause['time']}. {pause['message']} Then run `selfcorrect jules resume`.",
        "Waiting": wait and f"until {wait['until']}: {wait['reason']}",
        "Agent": agent and _describe(agent),
        "Quota": f"{quota['used']} of {quota['limit']} used"
        + (f"; the next frees at {quota['resets']}" if quota["resets"] else ""),
        "Outcomes": ", ".join(f"{n} {name}" for name, n in {"merged": 0, "rejected": 0, **data["totals"]}.items()),
        "Last event": data["events"] and IterateLogEntry(**data["events"][-1]),
        "Log": data["log"],
    }
    yield from (f"{label:<12}{value}" for label, value in facts.items() if value)
    merged = [each for each in data["history"] if each["outcome"] == "merged"]
    others = [each for each in data["history"] if each["outcome"] != "merged"]
    for title, agents in (("Last merged", merged[-3:]), ("Last not merged", others[-_SHOWN:])):
        yield from ["", title] if agents else []
        yield from (f"  {each['ended']} agent {_describe(each)}: {each['reason']}" for each in agents)


def _describe(agent: Mapping[str, Any]) -> str:
    pull, link = agent["pr"] and f"#{agent['pr']}", None if agent["outcome"] else agent["url"]
    doing = agent["outcome"] or f"{agent['phase']} since {agent['started']}"
    return ", ".join(filter(None, (str(agent["number"]), pull, doing, link)))


def _agent(agent: AgentState) -> dict[str, Any]:
    shown = {"number", "session", "url", "prompt", "phase", "state", "pr", "revisions", "outcome", "reason", "commit"}
    times = {"started": format_timestamp(agent.started), "ended": agent.ended and format_timestamp(agent.ended)}
    return {**agent.model_dump(include=shown), "status": agent.status, **times}


def _find(jules_flags: Mapping[str, object]) -> tuple[StateFolder, IterateState]:
    table = load_user_settings({}, jules_flags).jules
    folder = StateFolder.locate(table.state_dir, table.repo)
    # A --state-dir speaks for itself, whatever repository the settings name.
    repo = table.repo if jules_flags.get("repo") or not jules_flags.get("state_dir") else None
    if not (state := folder.load(repo)):
        raise UsageError(f"No loop has run in {folder.path}. Check --repo and --state-dir, or use `jules run`.")
    return folder, state
