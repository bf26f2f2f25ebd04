"""`python -m benchmarks.authors LIST... --clones FOLDER --model NAME --api-base URL` compares authors on real bugs.

Each author gets the same bugs, model and time: selfcorrect's two, without the edit search, and mini-swe-agent. The
lists and clones are those of `benchmarks.real_bugs`. mini-swe-agent needs Docker and uv.
"""

import argparse
import json
import shutil
import statistics
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import httpx

from benchmarks.mini_swe_agent import run_agent
from benchmarks.product import print_heading, print_row, selfcorrect
from benchmarks.real_bugs import (
    TEST_PATTERNS,
    Bug,
    add_bug_arguments,
    judge_diff,
    repository,
    select_bugs,
    uncommitted_diff,
)
from selfcorrect.core.tree import Tree

AUTHORS = ("stepwise", "tools", "mini-swe-agent")
_TASK = "These tests fail. Make them pass by correcting the code, not the tests. Run them with `pytest`.\n\n{}"


@dataclass(frozen=True)
class Outcome:
    """What one author did with one bug. It is one line of the log."""

    bug: str
    author: str
    ending: str
    passes: bool
    verdict: str
    """For a pass, how it compares with the real fix: right, wrong or unproven."""
    seconds: float
    diff: str


def _run_ours(bug: Bug, author: str, args: argparse.Namespace) -> tuple[str, bool, float, str]:
    settings = {name: getattr(args, name) for name in ("sandbox", "model", "api_base", "max_time")}
    with repository(bug.broken()) as folder:
        run = selfcorrect("fix", folder, settings | {"author": author, "search": False})
        if args.keep_runs:
            shutil.copytree(folder, args.keep_runs / f"{bug.commit[:8]}-{author}", symlinks=True, dirs_exist_ok=True)
        return run.result["status"], run.exit_code == 0, run.seconds, uncommitted_diff(folder)


def _run_peer(bug: Bug, failures: str, args: argparse.Namespace) -> tuple[str, bool, float, str]:
    broken = bug.broken()
    with repository(broken) as folder:
        run = run_agent(broken, folder, _TASK.format(failures), args.model, args.api_base, args.max_time)
        if not (changed := _write_sources(run.tree, broken, folder)):
            return run.ending, False, run.seconds, ""
        print(f"mini-swe-agent changed {', '.join(changed)}", file=sys.stderr)
        passes = selfcorrect("validate", folder, {"sandbox": args.sandbox}).exit_code == 0
        return run.ending, passes, run.seconds, uncommitted_diff(folder)


def _write_sources(after: Tree, before: Tree, folder: Path) -> list[str]:
    """Write the changed files other than tests, and return their paths."""
    tests = before.matching(TEST_PATTERNS)
    changed = [path for path in after.changes_from(before) if path not in tests]
    for path in changed:
        (folder / path).write_bytes(after[path].data)
    return changed


def _describe_failures(bug: Bug, sandbox: str) -> str:
    """Return the failing tests with their messages. This installs the packages before any time is counted."""
    with repository(bug.broken()) as folder:
        result = selfcorrect("validate", folder, {"sandbox": sandbox}).result
    lines = [f"{each['test']}: {each['message'][:300]}" for each in result["findings"] if each["test"]]
    if not lines:
        raise SystemExit(f"No test shows the bug {bug.name}: {result['message']}")
    return "\n".join(lines[:5])


def _measure(bug: Bug, author: str, failures: str, args: argparse.Namespace) -> Outcome:
    # A server may go on with the request of a run that was stopped. This one waits behind it.
    request = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
    request["model"] = args.model.partition("/")[2]
    httpx.post(f"{args.api_base}/chat/completions", json=request, timeout=900, trust_env=False).raise_for_status()
    is_peer = author == "mini-swe-agent"
    ending, passes, seconds, diff = _run_peer(bug, failures, args) if is_peer else _run_ours(bug, author, args)
    verdict = judge_diff(bug, diff, args.sandbox)[0] if passes else ""
    return Outcome(bug.name, author, ending, passes, verdict, round(seconds), diff)


def _print_table(outcomes: Sequence[Outcome]) -> None:
    print_heading("Author", "Tests pass", "Right", "Wrong", "Unproven", "Out of time", "Median seconds")
    for author in dict.fromkeys(each.author for each in outcomes):
        own = [each for each in outcomes if each.author == author]
        verdicts = Counter(each.verdict for each in own)
        print_row(
            author,
            f"{sum(each.passes for each in own)} of {len(own)}",
            *(verdicts[verdict] for verdict in ("right", "wrong", "unproven")),
            sum(each.ending == "budget" for each in own),
            f"{statistics.median(each.seconds for each in own):.0f}",
        )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_bug_arguments(parser)
    parser.add_argument("--model", required=True, help="its name for litellm, such as openai/NAME")
    parser.add_argument("--api-base", required=True, help="an OpenAI-compatible server that needs no key")
    parser.add_argument("--max-time", type=int, default=600, metavar="SECONDS", help="for each bug and author")
    parser.add_argument("--author", choices=AUTHORS, nargs="+", default=AUTHORS)
    parser.add_argument("--log", type=Path, required=True, help="JSON lines. What it holds is not measured again.")
    parser.add_argument("--keep-runs", type=Path, metavar="FOLDER", help="gets each project with selfcorrect's run")
    args = parser.parse_args(arguments)
    bugs = select_bugs(parser, args)
    args.log.touch()
    setup = {"model": args.model, "max_time": args.max_time}
    lines = map(json.loads, args.log.read_text(encoding="utf-8").splitlines())
    logged = (Outcome(**line) for line in lines if line.pop("setup") == setup)
    outcomes = {(each.bug, each.author): each for each in logged}
    for bug in bugs:
        authors = [author for author in args.author if (bug.name, author) not in outcomes]
        failures = _describe_failures(bug, args.sandbox) if authors else ""
        for author in authors:
            outcome = outcomes[bug.name, author] = _measure(bug, author, failures, args)
            with args.log.open("a", encoding="utf-8") as log:
                print(json.dumps({**asdict(outcome), "setup": setup}), file=log)
            print(f"{bug.name}, {author}: {outcome.ending} {outcome.verdict}", file=sys.stderr)
    _print_table([outcomes[bug.name, author] for bug in bugs for author in args.author])


if __name__ == "__main__":
    main()
