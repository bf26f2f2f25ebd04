"""`python -m benchmarks.humaneval DATA` prints what each arm solves, and at what cost. Run it again to resume."""

import argparse
import os
import shlex
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks.humaneval.arena import Answers, Arena
from benchmarks.humaneval.judge import open_sandbox, passes
from benchmarks.humaneval.ours import CHECKOUT, DEFAULT_ATTEMPTS, run_ours
from benchmarks.humaneval.peer import run_aider
from benchmarks.humaneval.plot import draw_plot
from benchmarks.humaneval.proxy import Proxy
from benchmarks.humaneval.replies import Cache
from benchmarks.humaneval.sampling import run_sampling
from benchmarks.humaneval.table import Score, print_table
from benchmarks.humaneval.tasks import DATA_FILE, SLICES, SUITES, load_tasks
from benchmarks.tools import HOME
from selfcorrect import SelfcorrectError
from selfcorrect.config.schema import Settings
from selfcorrect.core.events import ignore_event
from selfcorrect.llm.embedded import run_embedded
from selfcorrect.llm.model_spec import ServedModel, parse_model_specs
from selfcorrect_sandboxes import SandboxError

_ARMS = """`ours`, with flags and name=value settings if you like ('ours --analyze never'); `ours@CHECKOUT`, the same
for another checkout; `one-shot`; `resampling`, with as much model time as the first arm used; `aider`.
Default: ours, one-shot and resampling"""


def _arm(text: str) -> str:
    kind, *words = shlex.split(text) or [""]
    if kind.partition("@")[0] != "ours" and (words or kind not in ("one-shot", "resampling", "aider")):
        raise argparse.ArgumentTypeError(f"there is no arm {text!r}")
    return text


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"{DATA_FILE}, or its folder")
    parser.add_argument("--suite", choices=SUITES, default="write")
    parser.add_argument("--slice", choices=SLICES, default="tune", help="tune: 0 mod 4; report: 2 mod 4; held-out: odd")
    parser.add_argument("--tasks", type=int, nargs="+", metavar="N", help="these, in place of a slice")
    parser.add_argument("--arm", type=_arm, action="append", help=_ARMS)
    parser.add_argument("--model", help="a .gguf file or hf:ORG/NAME to start, or a model's name at --api-base")
    parser.add_argument("--api-base", help="an OpenAI-compatible server; its key is taken from SELFCORRECT_API_KEY")
    parser.add_argument("--attempts", type=int, default=DEFAULT_ATTEMPTS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--budget", type=float, help="the model's seconds for resampling")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw tasks solved against model time (matplotlib)")
    parser.add_argument("--jobs", type=int, default=1, help="for `batch`; the model still answers one at a time")
    parser.add_argument("--sandbox", choices=("auto", "docker", "local"), default="auto")
    parser.add_argument("--work", type=Path, default=HOME / "humaneval", help="for the cache and the arms' projects")
    args = parser.parse_args()
    args.arm = args.arm or ["ours", "one-shot", "resampling"]
    if args.api_base and not args.model:
        parser.error("--api-base needs --model, since replies are cached under the model's name")
    if args.arm[0] == "resampling" and args.budget is None:
        parser.error("resampling takes its budget from the first arm: put another before it, or give --budget")
    return args


def _proxy(args: argparse.Namespace, stack: ExitStack) -> tuple[Proxy, str]:
    """Return the caching proxy for the chosen model, and the name by which the server knows that model."""
    cache = Cache(args.work / "replies")
    if args.api_base:
        return Proxy(args.api_base, os.environ.get("SELFCORRECT_API_KEY"), args.model, cache), args.model
    choice = parse_model_specs(settings := Settings(model=args.model))[0]
    if isinstance(choice, ServedModel):
        raise SystemExit(f"{args.model} is no .gguf file or hf:ORG/NAME. Give its server with --api-base.")
    endpoint = stack.enter_context(run_embedded(choice, settings, ignore_event))
    return Proxy(str(endpoint.base_url), endpoint.key, endpoint.name, cache), endpoint.model


def _run(arm: str, arena: Arena, budget: float, jobs: int) -> Answers:
    kind, *words = shlex.split(arm)
    if kind == "aider":
        return run_aider(arena)
    if kind in ("one-shot", "resampling"):
        return run_sampling(arena, budget if kind == "resampling" else 0)
    return run_ours(arena, Path(kind.partition("@")[2] or CHECKOUT).expanduser().resolve(), words, jobs)


def _score(arm: str, answers: Answers, arena: Arena) -> Score:
    trees = answers.trees
    visible = {task.number for task in arena.tasks if passes(trees[task.number], task.visible, arena.sandbox)}
    solved = {task.number for task in arena.tasks if passes(trees[task.number], task.hidden, arena.sandbox)}
    print(f"  solved {len(solved)}: {' '.join(map(str, sorted(solved)))}", file=sys.stderr)
    cost, account = arena.proxy.spent(), arena.proxy.account
    seconds = account.seconds_by_task() if account else {}
    return Score(arm, frozenset(visible - answers.withheld), frozenset(solved), cost, seconds)


def main() -> None:
    args = _options()
    if not (tasks := load_tasks(args.data, args.suite, args.tasks or SLICES[args.slice])):
        raise SystemExit("No task is left of that choice.")
    scores: list[Score] = []
    with ExitStack() as stack:
        sandbox = stack.enter_context(open_sandbox(args.sandbox))
        proxy, model = _proxy(args, stack)
        stack.enter_context(proxy.serving())
        arena = Arena(tasks, proxy, model, sandbox, args.attempts, args.seed, args.work.resolve())
        for arm in args.arm:
            print(arm, file=sys.stderr)
            budget = args.budget or (scores[0].cost.seconds if scores else 0)
            scores.append(_score(arm, _run(arm, arena, budget, args.jobs), arena))
    print(f"{proxy.paid} requests reached the model.", file=sys.stderr)
    chosen = "chosen tasks" if args.tasks else f"slice {args.slice}"
    print(f"Suite {args.suite}, {chosen}, {proxy.model}, {args.attempts} attempts, seed {args.seed}\n")
    print_table(scores, len(tasks))
    if args.plot:
        draw_plot(scores, f"{proxy.model}, {len(tasks)} HumanEval tasks", args.plot)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except (SelfcorrectError, SandboxError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        print("Stopped. The same command continues from here.", file=sys.stderr)
        sys.exit(130)
